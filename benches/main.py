"""Runs the chosen parts, and prints their figures as a Markdown table."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import backup
import cost
import failover
import letters
import moves
import operating
import queues
import scale
import storage
from bench import Bench, Figure, machine_description
from harness import paths

Part = Callable[[Bench], Iterator[Figure]]
PARTS: dict[str, Part] = {
    part.__name__: part
    for part in (
        cost.start,
        scale.crowd,
        scale.backlog,
        scale.first_record,
        queues.spread,
        queues.key_order,
        letters.letters,
        backup.backup,
        backup.idle_archive,
        operating.kubernetes,
        operating.many_topics,
        failover.failover,
        moves.throttle,
        storage.long_log,
        storage.compaction,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="benches/run",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="parts:\n" + "\n".join(f"  {name:14}{part.__doc__}" for name, part in PARTS.items()),
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="all by default")
    parser.add_argument("--without-kafka", action="store_true", help="measure Guichet alone")
    parser.add_argument("--tenth", action="store_true", help="a tenth of each size, as a trial")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")

    trial = ", a tenth of each size" * options.tenth
    print(f"{paths.BINARIES.name} build{trial}; {machine_description()}\n")
    print("| Figure | Guichet | Kafka 4.4 | Target |\n|---|---|---|---|", flush=True)
    with ExitStack() as stack:
        # Not the temporary directory, which may be in memory and make syncs free.
        directory = stack.enter_context(tempfile.TemporaryDirectory(dir=paths.ROOT / "target"))
        bench = Bench(Path(directory), stack, not options.without_kafka, 10 if options.tenth else 1)
        for name in options.parts or PARTS:
            started = time.monotonic()
            for figure in PARTS[name](bench):
                print(figure, flush=True)
            print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
