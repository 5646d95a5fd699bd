"""Strikes three brokers with seeded faults under stock clients, then accounts for all their work.

Usage, under network.ISOLATED: campaign.py DIRECTORY SEED FAULTS MS-BETWEEN-TRANSACTIONS
"""

import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from chaos import faults, network, replicas
from chaos.transactions import Transactions
from harness import aws, checker, paths, processes
from harness.batches import Record
from harness.cluster import Cluster
from harness.declared import Declared
from harness.ledger import Ledger
from harness.service import Service
from harness.transactors import Transactors
from harness.volumes import Volume
from harness.workers import Crew, Job

BROKERS, PARTITIONS, KEYS = 3, 3, 600
CLIENTS = ("go", "python")
KINDS_OF_WORKER = len(CLIENTS) + 1  # And those that speak SQS.
FIRST_PARTITION_LOG = 7
VOLUME_MIB = 192
# Most writes then need a new page, and so notice a full disk before the broker has measured it.
JOB_BYTES = 2000
# On both sides of the 1.5 s of silence that start an election.
DURATIONS_S = (0.1, 0.5, 1.4, 1.8, 2.2, 3.0, 4.5)
STRIKES_BETWEEN_CHECKS = 4
JOBS_PER_SECOND = 20
# On a starved machine so short a lock allows one record a fetch, and the workers fall behind.
JOBS_AHEAD = 60
SQS_JOB_EVERY_S = 0.25


def jobs_of(client: str) -> Callable[[int], Job]:
    def job(n: int) -> Job:
        action = {7: "reject", 19: "release:1", 31: "release:2"}.get(n % 50, "accept")
        delay = {"guichet-delay": "700ms"} if n % 20 == 3 else {}
        # Some keys come again at once, so that their records queue up behind each other.
        key = n % (6 if n % 10 < 2 else KEYS)
        return Job(f"{client}{n}", action, key % PARTITIONS, f"key{key}", delay)

    return job


def strikes(rng: random.Random, count: int) -> Iterator[list[faults.Fault]]:
    """Every kind comes once before any comes again. A third of the cuts meet a second fault."""
    deck: list[faults.Fault] = []
    while count:
        deck = deck or rng.sample(faults.DECK, len(faults.DECK))
        strike = [deck.pop()]
        if strike[0] in faults.OF_THE_NETWORK and count > 1 and rng.random() < 1 / 3:
            strike.append(rng.choice(faults.OF_PROCESSES))
        count -= len(strike)
        yield strike


def await_progress(crew: Crew, transactions: Transactions) -> None:
    """Until each producer writes to each partition, and each kind of worker settles new jobs."""
    before, commits = set(crew.ledger.sent), transactions.commits()

    def moved_on(ledger: Ledger) -> bool:
        done = ledger.accepted & ledger.sent.keys() - before
        written = {(job.rstrip("0123456789"), ledger.sent[job].partition) for job in done}
        working = {ledger.history(job)[-1].worker.partition("-")[0] for job in done}
        return (len(written), len(working)) == (len(CLIENTS) * PARTITIONS, KINDS_OF_WORKER)

    crew.until("work to go on", moved_on)
    transactions.await_more_than(commits)


def strike_all(
    queue: Declared, transactions: Transactions, volumes: Sequence[Volume], seed: int, count: int
) -> None:
    rng, brokers = random.Random(seed), queue.cluster.brokers
    for number, strike in enumerate(strikes(rng, count)):
        if number % STRIKES_BETWEEN_CHECKS == 0:
            await_progress(queue.crew, transactions)
        with ExitStack() as stack:
            for fault in strike:
                victim, *others = rng.sample(brokers, len(brokers))
                print(f"{time.strftime('%T', time.gmtime())} {fault.__name__} {victim.id}")
                stack.enter_context(fault(faults.Target(victim, volumes[victim.id], others)))
            time.sleep(rng.choice(DURATIONS_S))
        time.sleep(rng.choice((0, 0.3, 1)))
    await_progress(queue.crew, transactions)


def job_in(record: Record) -> str:
    return (record.value or b"").split()[0].decode()


def what_brokers_hold(queue: Declared) -> Iterator[checker.Event]:
    """Stops them, to read each replica from its own files."""
    cluster = queue.cluster
    cluster.await_in_sync()
    dead = cluster.client.topic(f"{queue.group}-dead")
    for index in range(dead.partitions):
        for letter in cluster.client.read(dead.name, index):
            yield {"event": "dead_lettered", "job": job_in(letter)}
    for broker in cluster.brokers:
        broker.stop()
        processes.run([paths.GUICHET, "verify", "--data-dir", broker.data])
    for index in range(PARTITIONS):
        name = checker.partition_name(queue.topic, index)
        settings = {"key_order": True, "dead_letters": True, "archived": 0}
        yield {"event": "drained", "partition": name, **settings}
        for broker in cluster.brokers:
            held = replicas.records(broker.data / "logs" / str(FIRST_PARTITION_LOG + index))
            jobs = ((record.offset or 0, job_in(record)) for record in held)
            yield checker.copy(name, f"broker {broker.id}", jobs)


def run(stack: ExitStack, directory: Path, seed: int, count: int, pause_ms: int) -> None:
    network.lay(BROKERS)
    links = (directory / f"broker-{id}" for id in range(BROKERS))
    volumes = [stack.enter_context(Volume(link, VOLUME_MIB)) for link in links]
    cluster = stack.enter_context(
        Cluster(directory, BROKERS, network.broker_on_its_host, http=True)
    )
    crew = stack.enter_context(Crew(directory / "clients", cluster.bootstrap))
    queue = Declared(
        cluster,
        crew,
        partitions=PARTITIONS,
        topic_spec={"config": {"segment.bytes": 2**20}},
        ordering="Key",
        lockDuration="3s",
        deliveryLimit=1000,
        retry={"initialDelay": "50ms", "maxDelay": "200ms"},
    )
    workers = [queue.workers(client, count=2, work_ms=2) for client in CLIENTS]
    endpoint = f"http://{stack.enter_context(Service(cluster.brokers)).address}"
    workers.append(aws.share_workers(crew, endpoint, queue.group, count=2))
    producers = {client: crew.producer(client, queue.topic, size=JOB_BYTES) for client in CLIENTS}
    feeds = {
        client: crew.feed(producer, jobs_of(client), JOBS_PER_SECOND, JOBS_AHEAD)
        for client, producer in producers.items()
    }
    drivers = stack.enter_context(Transactors(directory / "transactions", cluster.client))
    transactions = Transactions(drivers, cluster.client, pause_ms)
    # One more client makes a queue of its own, and sends to it too.
    with aws.Fleet(directory / "sqs", endpoint, ["go"]) as fleet:
        with fleet.fed(every_s=SQS_JOB_EVERY_S):
            fleet.await_progress()
            strike_all(queue, transactions, volumes, seed, count)
            fleet.await_progress()
        transactions.finish()
        fleet.await_finished()
        with fleet.accounts() as accounts:
            sqs = accounts["go"]

    work = [jobs_of(client)(n) for client, finish in feeds.items() for n in range(finish())]
    rejected = sum(job.action == "reject" for job in work)
    queue.await_figures(backlog=0, acknowledged=len(work) - rejected, deadLettered=rejected)
    for driver in workers:
        driver.finish()
    ledger = crew.ledger
    assert (ledger.unsent, len(ledger.sent)) == ({}, len(work)), ledger.unsent
    broken = [*transactions.broken_promises(), *sqs.broken_promises()]
    broken += ledger.broken_promises(*what_brokers_hold(queue))
    assert not broken, "\n".join(broken[:20])

    said = "".join(broker.log.read_text() for broker in cluster.brokers)
    outcomes = Counter(bool(delivery.error) for delivery in ledger.all_deliveries())
    print(
        f"seed {seed}: {count} faults, {len(work)} jobs and no broken promise; "
        f"{outcomes[True]} of {outcomes.total()} acknowledgements failed, "
        f"and brokers ran out of disk {said.count('the disk is full')} times"
    )
    print(transactions.summary())
    shared = sum(count for worker, count in ledger.per_worker().items() if worker.startswith("sqs"))
    print(f"SQS: {shared} of those deliveries; on a queue of its own, {sqs.summary()}")


if __name__ == "__main__":
    with ExitStack() as stack:
        run(stack, Path(sys.argv[1]), *map(int, sys.argv[2:]))
