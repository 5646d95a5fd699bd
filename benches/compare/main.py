"""Runs the chosen workloads, and prints their figures as a Markdown table."""

import argparse
import tempfile
from pathlib import Path

from bench import machine_description
from compare import costs, deep, machine, neighbours, sqs, workloads
from compare.results import SYSTEMS, Results
from compare.runner import Run
from harness import paths

WORKLOADS = {
    each.__name__: each
    for each in (
        *(workloads.jobs, workloads.bulk, workloads.start, workloads.failover),
        *(workloads.partitions, workloads.backlog, workloads.old_reader, workloads.transactions),
        *(deep.priorities, deep.tenants, deep.delays, deep.takeover),
        neighbours.neighbours,
        *(costs.topics, costs.idle_groups, costs.cold, costs.idle, costs.locks),
        *(sqs.sqs_jobs, sqs.sqs_latency, sqs.sqs_polls),
    )
}


def main() -> None:
    described = (f"  {name:13}{each.__doc__}" for name, each in WORKLOADS.items())
    parser = argparse.ArgumentParser(
        prog="benches/compare/run",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="workloads:\n" + "\n".join(described),
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="all by default")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=5, help="of each measurement")
    parser.add_argument("--replicas", type=int, choices=[1, 3], action="append")
    parser.add_argument("--only", choices=SYSTEMS, action="append", default=[], metavar="SYSTEM")
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="PROGRAM",
        help="another guichet, to run as one more system",
    )
    parser.add_argument("--idle", type=int, default=30_000, help="partitions in that workload")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draws the main figures as SVG")
    # Not the temporary directory, which may be in memory and make syncs free.
    parser.add_argument(
        "--directory", type=Path, default=paths.ROOT / "target", help="for the brokers' data"
    )
    options = parser.parse_args()
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"no such workload: {', '.join(unknown)}")

    results = Results()
    with tempfile.TemporaryDirectory(dir=options.directory) as name:
        directory, sizes = Path(name), options.replicas or (1, 3)
        print(f"{machine_description()}. {machine.limits(directory)}\n", flush=True)
        run = Run(
            directory,
            results,
            options.repeats,
            options.seconds,
            sizes,
            options.only,
            options.baseline and options.baseline.resolve(),
            options.idle,
        )
        try:
            for workload in options.workloads or WORKLOADS:
                WORKLOADS[workload](run)
        finally:
            print(results.table())
    if options.chart:
        options.chart.write_text(results.chart())


if __name__ == "__main__":
    main()
