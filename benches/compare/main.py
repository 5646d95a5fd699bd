"""Runs the chosen workloads, and prints their figures as a Markdown table."""

import argparse
import tempfile
from pathlib import Path

from bench import machine_description
from compare import machine, workloads
from compare.results import SYSTEMS, Results
from harness import paths


def main() -> None:
    described = (f"  {name:12}{each.__doc__}" for name, each in workloads.ALL.items())
    parser = argparse.ArgumentParser(
        prog="benches/compare/run",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="workloads:\n" + "\n".join(described),
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="all by default")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=5, help="of each measurement")
    parser.add_argument("--replicas", type=int, choices=[1, 3], action="append")
    parser.add_argument("--only", choices=SYSTEMS, action="append", default=[], metavar="SYSTEM")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draws the main figures as SVG")
    options = parser.parse_args()
    if unknown := set(options.workloads) - workloads.ALL.keys():
        parser.error(f"no such workload: {', '.join(unknown)}")

    results = Results()
    # Not the temporary directory, which may be in memory and make syncs free.
    with tempfile.TemporaryDirectory(dir=paths.ROOT / "target") as name:
        directory, sizes = Path(name), options.replicas or (1, 3)
        print(f"{machine_description()}. {machine.limits(directory)}\n", flush=True)
        run = workloads.Run(
            directory, results, options.repeats, options.seconds, sizes, options.only
        )
        try:
            for workload in options.workloads or workloads.ALL:
                workloads.ALL[workload](run)
        finally:
            print(results.table())
    if options.chart:
        options.chart.write_text(results.chart())


if __name__ == "__main__":
    main()
