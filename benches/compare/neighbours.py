"""What one tenant's misbehaviour costs another.

`python -m compare.neighbours NOISE BOOTSTRAP CA USER PASSWORD SECONDS` is the noisy tenant. It
ignores throttle times, and reconnects when it is closed.
"""

import contextlib
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compare import load
from compare.runner import Run, replicas
from compare.systems import Guichet
from compare.workloads import STEADY_RATE
from harness import batches, wait
from harness.client import UNSETTLED, Client, unique_name
from harness.cluster import resource
from harness.login import Login
from harness.secured import SecuredCluster

TOPIC = "noisy.data"
RATES = {"produceBytesPerSecond": "10Mi", "consumeBytesPerSecond": "20Mi"}
ROOMY, FULL = "20Gi", "16Mi"
STORED_BATCHES = 60
IN_FLIGHT = 5
STALL_S = 15
# The noise has spent what it saved up before the measurement begins.
LEAD_S = 2


def write(client: Client, partition: int, until: float, size: int = 1_000_000) -> None:
    data = [{"Index": partition, "Records": batches.build([bytes(size)])}]
    topics = [{"Name": TOPIC, "PartitionData": data}]
    with client.connect(client.leader_address(TOPIC, partition)) as leader:
        while time.monotonic() < until:
            for _ in range(IN_FLIGHT):
                leader.send("Produce", 9, Acks=-1, TimeoutMs=60_000, TopicData=topics)
            for _ in range(IN_FLIGHT):
                leader.receive_frame()


def write_small(client: Client, partition: int, until: float) -> None:
    write(client, partition, until, size=16_000)


def read(client: Client, partition: int, until: float, stalls: bool = False) -> None:
    wanted = {"Partition": partition, "FetchOffset": 0, "PartitionMaxBytes": 1 << 30}
    topics = [{"Topic": TOPIC, "Partitions": [wanted]}]
    with client.connect(client.leader_address(TOPIC, partition)) as leader:
        while time.monotonic() < until:
            # More than the sockets hold.
            for _ in range(20 if stalls else 1):
                leader.send("Fetch", 12, Topics=topics)
            if stalls:
                time.sleep(STALL_S)
            else:
                leader.receive_frame()


def stall(client: Client, partition: int, until: float) -> None:
    read(client, partition, until, stalls=True)


# What each of so many connections does, and the tenant's quota.
NOISES: dict[str, tuple[Callable[[Client, int, float], None], int, dict[str, str]]] = {
    "floods with 1 MB batches": (write, 12, {**RATES, "storage": ROOMY}),
    "floods with 16 KB batches": (write_small, 12, {**RATES, "storage": ROOMY}),
    "floods with fetches": (read, 12, RATES),
    "writes to its full storage": (write, 12, {**RATES, "storage": FULL}),
    # With no rate, so that its replies do fill its share of the memory.
    "stalls its readers": (stall, 48, {}),
}


class SharedGuichet(Guichet):
    """With the tenants `quiet` and `noisy`. The load is the quiet one's."""

    def _found(self) -> SecuredCluster:
        self.secured = SecuredCluster(self.directory, self.size)
        self.secured.admit(quiet={}, noisy={})
        self.noisy = self.secured.user("app", tenant="noisy", create=["noisy.*"])
        grant = {"group": "quiet.*", "topics": ["quiet.*"]}
        quiet = self.secured.user("app", tenant="quiet", produce=["quiet.*"], consume=[grant])
        self.load_flags = quiet.arguments()
        return self.secured

    @contextlib.contextmanager
    def queue(self, partitions: int) -> Iterator[str]:
        self.declare(name := f"quiet.{unique_name()}", partitions)
        yield name
        self.delete(name)

    def noisy_megabytes(self) -> float:
        samples = (each for broker in self.cluster.brokers for each in broker.metrics().items())
        moved = 'guichet_tenant_bytes_total{tenant="noisy"'
        return sum(value for name, value in samples if name.startswith(moved)) / 1e6

    @contextlib.contextmanager
    def beside(self, noise: str, seconds: int) -> Iterator[None]:
        self.cluster.apply(resource("Topic", TOPIC, partitions=load.PARTITIONS))
        self.secured.admit(quiet={}, noisy={})
        self.client.settled_topic(TOPIC, load.PARTITIONS)
        for n in range(STORED_BATCHES):
            self.client.produce(TOPIC, [bytes(1_000_000)], n % load.PARTITIONS)
        self.secured.admit(quiet={}, noisy=NOISES[noise][2])
        login, longest_s = self.noisy, seconds + wait.DEADLINE_S
        arguments = [noise, self.cluster.bootstrap, login.ca, login.user, login.password, longest_s]
        # A real neighbour would spend its own cores, not those of the brokers and the quiet client.
        command = ["nice", "-n19", sys.executable, "-m", __name__, *map(str, arguments)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout and process.stdout.readline(), "the noise did not start"
                time.sleep(LEAD_S)
                yield
                assert process.poll() is None, "the noise ended early"
            finally:
                process.kill()
        self.delete(TOPIC)


def neighbours(run: Run) -> None:
    """the latency of one tenant's jobs while another floods, is full or stalls"""
    add = run.results.add
    for size in run.sizes:
        with run.started(SharedGuichet("Guichet", run.directory, size)) as started:
            for system in run.turns(started):
                for noise in NOISES:
                    flags = {"duration": run.duration, "rate": STEADY_RATE}
                    alone = load.on_new_queue(system, load.PARTITIONS, **flags)
                    before = system.noisy_megabytes()
                    with system.beside(noise, run.seconds):
                        beside = load.on_new_queue(system, load.PARTITIONS, **flags)
                    moved = system.noisy_megabytes() - before
                    assert moved > 0, "there was no noise"
                    add(f"p99 ms of a tenant alone, {replicas(size)}", system.name, alone.p99_ms)
                    of = f"while another {noise}, {replicas(size)}"
                    add(f"p99 ms {of}", system.name, beside.p99_ms)
                    add(f"Times its p99 alone, {of}", system.name, beside.p99_ms / alone.p99_ms)
                    add(f"Longest wait in ms {of}", system.name, beside.max_ms)
                    add(f"MB that the other moved, {of}", system.name, moved)


def main(noise: str, bootstrap: str, ca: str, user: str, password: str, seconds: str) -> None:
    client, (act, count, _) = Client(bootstrap, Login(Path(ca), user, password)), NOISES[noise]
    until = time.monotonic() + float(seconds)
    client.topic(TOPIC, load.PARTITIONS)

    def keep_on(n: int) -> None:
        while time.monotonic() < until:
            with contextlib.suppress(*UNSETTLED):
                act(client, n % load.PARTITIONS, until)

    with ThreadPoolExecutor(count) as threads:
        running = threads.map(keep_on, range(count))
        print("started", flush=True)
        list(running)


if __name__ == "__main__":
    main(*sys.argv[1:])
