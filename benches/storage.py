"""What a long log costs: look-ups, a restart, and compaction."""

import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

from bench import Bench, Figure, Peer, drop_page_cache, memory_mib
from harness import batches, wait
from harness.batches import Record
from harness.client import BROKER, TOPIC, UNSETTLED, ok
from harness.connection import Connection

NAME = "long"
RECORDS_PER_BATCH = 100
LOOK_UPS = 200
RESTARTS = 5
# A quiet log checkpoints after 5 s. Until then a restart replays up to 16 MiB, whatever its length.
REST_S = 7


def batch_at(connection: Connection, offset: int) -> bytes:
    wanted = [{"Partition": 0, "FetchOffset": offset, "PartitionMaxBytes": 1}]
    reply = connection.call("Fetch", 12, Topics=[{"Topic": NAME, "Partitions": wanted}])
    return bytes(ok(reply["Responses"][0]["Partitions"][0])["Records"])


def median_ms(peer: Peer, times: int, act: Callable[[], None]) -> float:
    def once() -> float:
        drop_page_cache(peer.directory)  # Or the shorter log would gain by fitting in memory.
        started = time.perf_counter()
        act()
        return (time.perf_counter() - started) * 1000

    return statistics.median(once() for _ in range(times))


def costs(peer: Peer, written_at: Sequence[float]) -> dict[str, float]:
    chance = random.Random(0)

    def by_offset() -> None:
        offset = chance.randrange(len(written_at)) * RECORDS_PER_BATCH
        assert int.from_bytes(batch_at(connection, offset)[:8]) == offset

    def by_time() -> None:
        timestamp = int(chance.choice(written_at))
        wanted = [{"Name": NAME, "Partitions": [{"PartitionIndex": 0, "Timestamp": timestamp}]}]
        reply = connection.call("ListOffsets", 7, ReplicaId=-1, Topics=wanted)
        assert ok(reply["Topics"][0]["Partitions"][0])["Timestamp"] >= timestamp

    def restart() -> None:
        assert peer.cluster is not None
        [broker] = peer.cluster.brokers
        broker.kill()
        broker.start()
        end = wait.until("a leader", lambda: peer.end_offset(NAME), every=0.002, ignoring=UNSETTLED)
        assert end == len(written_at) * RECORDS_PER_BATCH

    time.sleep(REST_S)
    with peer.connect() as connection:
        return {
            "Fetch of one batch by offset": median_ms(peer, LOOK_UPS, by_offset),
            "Look-up by time": median_ms(peer, LOOK_UPS, by_time),
            "Restart until the partition serves": median_ms(peer, RESTARTS, restart),
        }


def long_log(bench: Bench) -> Iterator[Figure]:
    """look-ups and a restart on a partition of 10 GB, against one of 1 GB"""
    batch = batches.build([bytes(1000)] * RECORDS_PER_BATCH)
    sizes = [bench.size(10**9), bench.size(10**10)]
    written_at: list[float] = []
    measured = []
    with bench.guichet() as peer:
        peer.create_topic(NAME, config={"message.timestamp.type": "LogAppendTime"})
        for size in sizes:
            written_at += peer.repeat(NAME, batch, size // len(batch) - len(written_at))
            measured.append(costs(peer, written_at))
    for name, short in measured[0].items():
        long = measured[1][name]
        name = f"{name}, cold, on {sizes[0] / 1e9:g} GB and on {sizes[1] / 1e9:g} GB"
        value = f"{short:.2f} ms, {long:.2f} ms: {long / short:.2f} times"
        yield Figure(name, {"guichet": value}, "at most 2 times")


def compaction(bench: Bench) -> Iterator[Figure]:
    """memory that compaction adds, with 2 and with 8 million keys"""
    per_batch = 10_000

    def measure(peer: Peer, keys: int) -> str:
        peer.create_topic(NAME)
        numbers = (range(first, first + per_batch) for first in range(0, keys, per_batch))
        built = [batches.build(Record(b"value", b"%032d" % n) for n in run) for run in numbers]
        for batch in built * 2:
            peer.repeat(NAME, batch, 1)
        time.sleep(REST_S + 5)  # The cache of recent batches empties too.
        before = peak = memory_mib(peer.pid, "RssAnon")
        started = time.monotonic()
        settings = {"cleanup.policy": "compact", "segment.ms": 1, "min.cleanable.dirty.ratio": 0}
        peer.configure(TOPIC, NAME, settings)
        peer.configure(BROKER, "", {"log.retention.check.interval.ms": 100})

        def only_the_second_copies_are_left() -> bool:
            nonlocal peak
            peak = max(peak, memory_mib(peer.pid, "RssAnon"))
            return int.from_bytes(batch_at(connection, 0)[:8]) == keys

        with peer.connect() as connection:
            wait.until("compaction", only_the_second_copies_are_left, timeout=3600)
        return f"{peak - before:.0f} MiB, in {time.monotonic() - started:.0f} s"

    for keys in (bench.size(2_000_000), bench.size(8_000_000)):
        with bench.guichet() as peer:
            name = f"Memory added by compacting {keys:,} keys, each written twice"
            yield Figure(name, {"guichet": measure(peer, keys)}, "the same for any number")
