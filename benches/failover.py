"""How long a partition is without a leader."""

import statistics
import time
from collections.abc import Callable, Iterator

from bench import Bench, Figure
from harness import wait
from harness.client import UNSETTLED, unique_name
from harness.cluster import Broker, Cluster

TOPIC = "jobs"
PARTITIONS = 30


def _seconds_without_leader(cluster: Cluster, strike: Callable[[Broker], None]) -> float:
    cluster.await_in_sync()
    victim = cluster.leader(TOPIC)
    leaders = {n: cluster.leader(TOPIC, n) for n in range(PARTITIONS)}
    orphans = [n for n, leader in leaders.items() if leader is victim]

    def all_serve() -> bool:
        # A write to the frozen broker would only measure the client's timeout.
        client = cluster.client
        while orphans and client.partition(TOPIC, orphans[-1])["LeaderId"] != victim.id:
            client.produce(TOPIC, [b"after"], orphans[-1])
            orphans.pop()
        return not orphans

    started = time.monotonic()
    strike(victim)
    wait.until("new leaders", all_serve, every=0.005, ignoring=UNSETTLED)
    seconds = time.monotonic() - started
    victim.restart()
    return seconds


def failover(bench: Bench) -> Iterator[Figure]:
    """the time until new leaders serve"""
    rounds = bench.size(20)
    with Cluster(bench.directory / unique_name()) as cluster:
        cluster.client.create_topic(TOPIC, PARTITIONS)
        for signal, strike in (("SIGKILL", Broker.kill), ("SIGSTOP", Broker.pause)):
            times = [_seconds_without_leader(cluster, strike) for _ in range(rounds)]
            name = f"New leaders serve after a {signal}: median, and worst of {rounds}"
            found = f"{statistics.median(times):.2f} s, {max(times):.2f} s"
            yield Figure(name, {"guichet": found}, "3 s")
