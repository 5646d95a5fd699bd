"""What a broker costs: time to start, and memory at rest."""

import statistics
import subprocess
import time
from collections.abc import Iterator

from bench import Bench, Figure, memory_mib
from harness import paths
from harness.cluster import Cluster, resource

STARTS = 7
REST_S = 5


def _dev_ready_ms(bench: Bench, brokers: int) -> float:
    data = bench.directory / f"dev-{time.monotonic_ns()}"
    command = [str(paths.GUICHET), "dev", "--port=0", f"--brokers={brokers}", f"--data-dir={data}"]
    started = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout and process.stdout.readline().startswith("ready: ")
            return (time.monotonic() - started) * 1000
        finally:
            process.terminate()


def start(bench: Bench) -> Iterator[Figure]:
    """time until `guichet dev` is ready; memory of an idle broker"""
    kafka = bench.kafka() if bench.with_kafka else None
    for brokers in (1, 3):
        ready = statistics.median(_dev_ready_ms(bench, brokers) for _ in range(STARTS))
        name = f"Ready from an empty disk, brokers: {brokers}"
        yield Figure(name, {"guichet": f"{ready:.0f} ms"}, "under 1 s")

    with Cluster(bench.directory / "idle") as cluster:
        topic = resource("Topic", "orders", partitions=6)
        cluster.apply(topic, resource("ShareGroup", "billing", topics=["orders"]))
        time.sleep(REST_S)
        most = max(memory_mib(broker.process.pid) for broker in cluster.brokers if broker.process)
    values = {"guichet": f"{most:.1f} MiB"}
    if kafka:
        values["kafka"] = f"{memory_mib(kafka.pid):.0f} MiB"
    yield Figure("Resident memory of an idle broker", values, "under 30 MiB")
