"""Strikes three brokers with seeded faults under stock clients, then accounts for all their work.

Usage, under network.ISOLATED: campaign.py DIRECTORY SEED FAULTS MS-BETWEEN-TRANSACTIONS
"""

import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from chaos import faults, network, strikes
from chaos.jobs import GROUP, PARTITIONS, Jobs, job_in
from chaos.transactions import Transactions
from harness import aws
from harness.archive import await_point, cluster_with, points
from harness.cluster import Broker, Cluster
from harness.declared import Declared
from harness.service import Service
from harness.transactors import Transactors
from harness.workers import Crew

SQS_JOB_EVERY_S = 0.25


def check_restore(directory: Path, url: str, crew: Crew, figures: dict[str, int]) -> None:
    """The last point is made of uploads that the faults interrupted."""
    with cluster_with(directory, 1, "--restore-from", url) as cluster:
        queue = Declared(cluster, crew, partitions=PARTITIONS, **GROUP)
        queue.await_figures(**figures)
        stored = {
            job_in(record): (partition, record.offset)
            for partition in range(PARTITIONS)
            for record in cluster.client.read(queue.topic, partition)
        }
    assert stored == {job: (it.partition, it.offset) for job, it in crew.ledger.sent.items()}


def run(stack: ExitStack, directory: Path, seed: int, count: int, pause_ms: int) -> None:
    volumes, url = strikes.lay_hosts(stack, directory), f"file://{directory}/archive"

    def new_broker(id: int, directory: Path, token_file: Path) -> Broker:
        broker = network.broker_on_its_host(id, directory, token_file)
        broker.command += ["--archive", url, "--archive-interval=2s"]
        return broker

    cluster = stack.enter_context(Cluster(directory, strikes.BROKERS, new_broker, http=True))
    crew = stack.enter_context(Crew(directory / "clients", cluster.bootstrap))
    jobs = Jobs(cluster, crew)
    endpoint = f"http://{stack.enter_context(Service(cluster.brokers)).address}"
    jobs.workers.append(aws.share_workers(crew, endpoint, jobs.queue.group, count=2))
    drivers = stack.enter_context(Transactors(directory / "transactions", cluster.client))
    transactions = Transactions(drivers, cluster.client, pause_ms)

    def await_progress() -> None:
        commits = transactions.commits()
        jobs.await_progress()
        transactions.await_more_than(commits)

    # One more client makes a queue of its own, and sends to it too.
    with aws.Fleet(directory / "sqs", endpoint, ["go"]) as fleet:
        with fleet.fed(every_s=SQS_JOB_EVERY_S):
            fleet.await_progress()
            strikes.strike_all(cluster.brokers, volumes, faults.DECK, await_progress, seed, count)
            fleet.await_progress()
        transactions.finish()
        fleet.await_finished()
        with fleet.accounts() as accounts:
            sqs = accounts["go"]

    figures = jobs.finish()
    await_point(cluster)
    broken = [*transactions.broken_promises(), *sqs.broken_promises(), *jobs.broken_promises()]
    assert not broken, "\n".join(broken[:20])
    check_restore(directory / "restored", url, crew, figures)

    ledger = crew.ledger
    said = "".join(broker.log.read_text() for broker in cluster.brokers)
    outcomes = Counter(bool(delivery.error) for delivery in ledger.all_deliveries())
    print(
        f"seed {seed}: {count} faults, {len(ledger.sent)} jobs and no broken promise; "
        f"{outcomes[True]} of {outcomes.total()} acknowledgements failed, "
        f"and brokers ran out of disk {said.count('the disk is full')} times"
    )
    print(f"archive: restored from point {points(url)[0]['point']}")
    print(transactions.summary())
    shared = sum(count for worker, count in ledger.per_worker().items() if worker.startswith("sqs"))
    print(f"SQS: {shared} of those deliveries; on a queue of its own, {sqs.summary()}")


if __name__ == "__main__":
    with ExitStack() as stack:
        run(stack, Path(sys.argv[1]), *map(int, sys.argv[2:]))
