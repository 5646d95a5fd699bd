"""How closely a move keeps to its throttle."""

import time
from collections.abc import Iterator

from bench import Bench, Figure
from harness import wait
from harness.client import BROKER, unique_name
from harness.cluster import Cluster
from placement.helpers import create_on, reassign, under_way

MEGABYTE = 1_000_000
SECONDS = 10


def throttle(bench: Bench) -> Iterator[Figure]:
    """the rate of a move against its throttle"""
    megabytes = bench.size(200)
    rate = megabytes * MEGABYTE // SECONDS
    with Cluster(bench.directory / unique_name(), size=2) as cluster:
        create_on(cluster, "moved", [0])
        for _ in range(megabytes):
            cluster.client.produce("moved", [bytes(MEGABYTE)])
        cluster.client.configure(BROKER, "", {"guichet.rebalance.max.bytes.per.second": rate})
        started = time.monotonic()
        reassign(cluster, "moved", [1])
        wait.until("the move to end", lambda: not under_way(cluster))
        share = SECONDS / (time.monotonic() - started)
    name = f"Rate of a move of {megabytes} MB against its throttle of {rate / MEGABYTE:g} MB/s"
    yield Figure(name, {"guichet": f"{share:.0%}"}, "80% to 120%")
