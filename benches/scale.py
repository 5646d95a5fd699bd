"""Many workers, a long backlog, and how soon a new worker has something to do."""

import statistics
import time
from collections.abc import Iterator

from bench import Bench, Figure, Peer, memory_mib
from harness import batches, wait
from harness.share import Member, describe, progress, values
from harness.workers import CLIENTS, jobs

CROWD_S = 10
JOINS = 3


def await_workers(peer: Peer, group: str, count: int) -> None:
    def assigned() -> bool:
        members = describe(peer, group)["Members"]
        return sum(bool(each["Assignment"]["TopicPartitions"]) for each in members) >= count

    wait.until(f"{count} workers", assigned, every=1)


def crowd(bench: Bench) -> Iterator[Figure]:
    """1,000 workers on one partition"""
    count = bench.size(1000)

    def measure(peer: Peer) -> str:
        queue = peer.queue()
        with peer.crew() as crew:
            crew.workers("go", queue, queue, count=count, work_ms=500, acks="implicit")
            await_workers(peer, queue, count)
            crew.produce("java", queue, jobs(count * CROWD_S * 3), size=100)
            time.sleep(CROWD_S)
            return f"{len(crew.ledger.per_worker()):,}"

    name = f"Of {count:,} workers on one partition, those with work within {CROWD_S} s"
    yield Figure(name, bench.on_both(measure), "all")


def backlog(bench: Bench) -> Iterator[Figure]:
    """memory that a backlog of 10 million records adds"""
    records, batch = bench.size(10_000_000), 1000

    def grown_by_reading(peer: Peer, group: str, topic: str, before: float) -> dict[str, str]:
        Member(peer, group, peer.topic(topic)).join().next()
        assert progress(peer, group) == {(topic, 0): (0, records)}
        return {"guichet": f"{memory_mib(peer.pid, 'RssAnon') - before:.1f} MiB"}

    with bench.guichet() as peer:
        queue = peer.queue()
        before = memory_mib(peer.pid, "RssAnon")
        peer.repeat(queue, batches.build(values(batch)), records // batch)
        name = f"Memory added by a backlog of {records:,}, the log's index and cache included"
        yield Figure(name, grown_by_reading(peer, queue, queue, before))
        before = memory_mib(peer.pid, "RssAnon")
        second = grown_by_reading(peer, peer.queue(topic=queue), queue, before)
        yield Figure("Memory added by another group with that backlog", second, "under 10 MiB")


def first_record(bench: Bench) -> Iterator[Figure]:
    """time from subscribing to a new worker's first record"""

    def join_ms(peer: Peer, client: str, queue: str) -> int:
        with peer.crew() as crew:
            worker = crew.workers(client, queue, queue, acks="implicit")
            peer.produce(queue, values(10))
            ledger = crew.until("a record", lambda seen: seen.deliveries)
            worker.finish()
            [subscribed] = ledger.subscribed.values()
            return min(each.at_ms for each in ledger.all_deliveries()) - subscribed

    def measure(peer: Peer) -> dict[str, float]:
        queue = peer.queue()
        peer.repeat(queue, batches.build(values(100)), 100)
        join_ms(peer, "go", queue)  # The group exists from here on.
        return {
            c: statistics.median(join_ms(peer, c, queue) for _ in range(JOINS)) for c in CLIENTS
        }

    results = bench.on_both(measure)
    for client, label in zip(CLIENTS, ("Java", "librdkafka", "franz-go"), strict=True):
        times = {peer: f"{result[client]:.0f} ms" for peer, result in results.items()}
        yield Figure(f"From subscribing to the first record, {label}", times, "under 500 ms")
