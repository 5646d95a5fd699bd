"""What a broker costs: time to start, memory at rest, and CPU for each job."""

import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from bench import CLIENT_JVM, Bench, Figure, Peer, cpu_seconds, memory_mib
from harness import java, paths, processes
from harness.client import GROUP
from harness.cluster import Cluster, resource
from harness.share import await_no_lag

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
        values = {"guichet": f"{ready:.0f} ms"}
        if kafka and brokers == 1:
            values["kafka"] = f"{bench.kafka_start_s * 1000:.0f} ms"
        yield Figure(f"Ready from an empty disk, brokers: {brokers}", values, "under 1 s")

    with Cluster(bench.directory / "idle") as cluster:
        topic = resource("Topic", "orders", partitions=6)
        cluster.apply(topic, resource("ShareGroup", "billing", topics=["orders"]))
        time.sleep(REST_S)
        most = max(memory_mib(broker.process.pid) for broker in cluster.brokers if broker.process)
    values = {"guichet": f"{most:.1f} MiB"}
    if kafka:
        values["kafka"] = f"{memory_mib(kafka.pid):.0f} MiB"
    yield Figure("Resident memory of an idle broker", values, "under 30 MiB")


def _microseconds_per_job(peer: Peer, jobs: int, per_second: int) -> float:
    def tool(name: str, *arguments: str) -> None:
        common = (
            "--bootstrap-server",
            peer.bootstrap,
            "--topic",
            queue,
            "--num-records",
            str(jobs),
        )
        main = f"org.apache.kafka.tools.{name}"
        processes.run(java.command(main, *common, *arguments, options=CLIENT_JVM), timeout=600)

    queue = peer.queue(partitions=3)
    peer.configure(GROUP, queue, {"share.heartbeat.interval.ms": 1000})
    before = cpu_seconds(peer.pid)
    with ThreadPoolExecutor() as threads:
        workers = threads.submit(
            tool,
            "ShareConsumerPerformance",
            "--group",
            queue,
            "--threads",
            "4",
            "--timeout",
            "60000",
        )
        tool("ProducerPerformance", "--record-size", "1024", "--throughput", str(per_second))
        workers.result()
    await_no_lag(peer, queue)
    spent = cpu_seconds(peer.pid) - before
    return spent / jobs * 1e6


def cpu(bench: Bench) -> Iterator[Figure]:
    """broker CPU for each 1 KB job that is written, delivered and accepted"""
    loads = {
        "as fast as it goes": (bench.size(500_000), -1),
        "at 2,000 a second": (bench.size(30_000), 2000),
    }

    def measure(peer: Peer) -> dict[str, float]:
        # Kafka plays every load twice, and the first time is for its compiler.
        for load in [] if peer.cluster else loads.values():
            _microseconds_per_job(peer, *load)
        return {name: _microseconds_per_job(peer, *load) for name, load in loads.items()}

    results = bench.on_both(measure)
    for name in loads:
        values = {peer: f"{result[name]:.1f} µs" for peer, result in results.items()}
        yield Figure(f"Broker CPU per settled 1 KB job, {name}", values)
