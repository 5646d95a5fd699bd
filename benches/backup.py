"""What an archive costs, and how fast a restore is."""

import os
import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from bench import Bench, Figure, Peer, cpu_seconds, memory_mib, spread_of
from harness import batches
from harness.archive import BUCKET, S3, await_point, cluster_with
from harness.client import ok, unique_name
from harness.cluster import Cluster
from harness.share import await_no_lag

PER_BATCH = 500
ROUNDS = 5
INTERVAL_S, IDLE_INTERVALS = 2, 10


def _peer(cluster: Cluster) -> Peer:
    [process] = [broker.process for broker in cluster.brokers if broker.process]
    return Peer(cluster.bootstrap, process.pid, cluster.directory, cluster)


def _work(peer: Peer, total: int) -> float:
    """Returns the seconds that it takes."""
    queue = peer.queue()
    batch = batches.build([b"job accept " + os.urandom(500).hex().encode()] * PER_BATCH)
    with peer.crew() as crew:
        crew.workers("go", queue, queue, acks="implicit", count=2)
        began = time.monotonic()
        peer.repeat(queue, batch, total // PER_BATCH)
        await_no_lag(peer, queue)
        return time.monotonic() - began


def _disk_seconds(path: Path, size: int) -> float:
    block, began = os.urandom(4 << 20), time.monotonic()
    with path.open("wb", buffering=0) as file:
        for _ in range(size // len(block)):
            file.write(block)
        os.fsync(file.fileno())
    took = time.monotonic() - began
    path.unlink()
    return took


def _archiving(url: str, s3: S3) -> tuple[object, ...]:
    return ("--archive", url, "--archive-keys", s3.keys, f"--archive-interval={INTERVAL_S}s")


def backup(bench: Bench) -> Iterator[Figure]:
    """2,000,000 jobs of 1 KB with and without an archive in MinIO, and a restore"""
    total, directory = bench.size(2_000_000), bench.directory / unique_name()
    with closing(S3(directory)) as s3:
        runs: dict[bool, list[tuple[float, float, float]]] = {False: [], True: []}
        for round in range(ROUNDS):
            url = f"s3://{BUCKET}/{round}"
            flags = _archiving(url, s3)
            shutil.rmtree(s3.data / BUCKET / str(round - 1), ignore_errors=True)
            for archives in runs:
                with cluster_with(directory / "one", 1, *(flags if archives else ())) as cluster:
                    peer = _peer(cluster)
                    seconds = _work(peer, total)
                    if archives:
                        await_point(cluster)
                    cost = (seconds, cpu_seconds(peer.pid), memory_mib(peer.pid, "VmHWM"))
                runs[archives].append(cost)
                shutil.rmtree(directory / "one")
        without, with_it = (
            [*map(statistics.median, zip(*it, strict=True))] for it in runs.values()
        )
        shares = [plain[0] / archived[0] for plain, archived in zip(*runs.values(), strict=True)]
        rates = f"{total / with_it[0]:,.0f}, or {spread_of(shares, '.0%')} of the rate without"
        yield Figure("Jobs a second while archiving", {"guichet": rates}, "90%")
        cpu = f"{with_it[1] / total * 1e6:.1f} µs, against {without[1] / total * 1e6:.1f}"
        yield Figure("Broker CPU for each job", {"guichet": cpu})
        yield Figure(
            "Added peak memory", {"guichet": f"{with_it[2] - without[2]:.0f} MiB"}, "32 MiB"
        )

        began = time.monotonic()
        with cluster_with(directory / "two", 1, "--restore-from", url, "--restore-keys", s3.keys):
            restore_s = time.monotonic() - began
        size, began = s3.points(url)[0]["bytes"], time.monotonic()
        s3.verify(url)
        slower_s = max(time.monotonic() - began, _disk_seconds(directory / "probe", size))
        speed = f"{size / restore_s / 1e6:,.0f} MB/s ({slower_s / restore_s:.0%})"
        yield Figure("Restore, against the slower of store and disk", {"guichet": speed}, "70%")
    shutil.rmtree(directory)


def idle_archive(bench: Bench) -> Iterator[Figure]:
    """the objects and requests that 5,000 partitions take in MinIO"""
    count, directory = bench.size(5_000), bench.directory / unique_name()
    with (
        closing(S3(directory)) as s3,
        cluster_with(directory, 1, *_archiving(f"s3://{BUCKET}/idle", s3)) as cluster,
    ):
        topic = {"Name": "idle", "NumPartitions": count, "ReplicationFactor": 1}
        ok(cluster.client.call("CreateTopics", 7, Topics=[topic], timeoutMs=60_000)["Topics"][0])
        await_point(cluster)
        objects = len([*(s3.data / BUCKET / "idle/data").glob("*/*")])
        before = s3.requests()
        time.sleep(INTERVAL_S * IDLE_INTERVALS)
        each = (s3.requests() - before) / IDLE_INTERVALS
    yield Figure(f"Packs that hold {count:,} new partitions", {"guichet": objects})
    yield Figure("Requests an interval while they are idle", {"guichet": each}, "a handful")
