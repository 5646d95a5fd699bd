"""The brokers under measurement, and the reading of their processes."""

import glob
import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from harness import java, kafka
from harness.client import BROKER, Client, ok, unique_name
from harness.cluster import Cluster, resource
from harness.share import Queue
from harness.workers import Crew

T = TypeVar("T")

# As kafka-server-start.sh has them.
KAFKA_JVM = ("-Xms1g", "-Xmx1g", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20")
CLIENT_JVM = (*java.QUICK, "-Xmx2g")
ROOM = {"group.share.max.size": "1000"}


@dataclass
class Figure:
    name: str
    values: Mapping[str, object]
    """By broker."""
    target: str = ""

    def __str__(self) -> str:
        cells = [self.name, *(self.values.get(n, "") for n in ("guichet", "kafka")), self.target]
        return "| " + " | ".join(map(str, cells)) + " |"


def machine_description() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    processor = models[0] if models else os.uname().machine
    return f"{len(os.sched_getaffinity(0))} cores of {processor}; load {os.getloadavg()[0]:.1f}"


def memory_mib(pid: int, field: str = "VmRSS") -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    # A process that was killed has no such line.
    return next((int(line.split()[1]) for line in lines if line.startswith(field)), 0) / 1024


def cpu_seconds(pid: int) -> float:
    """User and system time of all its threads. /proc would round it to 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)  # What clock_getcpuclockid(3) gives on Linux.


def compiler_seconds(pid: int) -> float:
    """The CPU time of a JVM's just-in-time compilers."""
    nanoseconds = 0
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            if "CompilerThre" in (thread / "comm").read_text():
                nanoseconds += int((thread / "schedstat").read_text().split()[0])
    return nanoseconds / 1e9


def spread_of(values: Sequence[float], form: str) -> str:
    """The median, with the least and the most."""
    return f"{statistics.median(values):{form}} ({min(values):{form}}-{max(values):{form}})"


def bytes_read(pid: int) -> int:
    """From files, whether the page cache had them or not."""
    return int(Path(f"/proc/{pid}/io").read_text().split()[1])


def drop_page_cache(directory: Path) -> None:
    """Of Guichet's segments."""
    for path in glob.glob("**/*.segment", root_dir=directory, recursive=True):
        # A topic may be on its way out.
        with suppress(FileNotFoundError), (directory / path).open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Peer(Client):
    """One broker of either kind."""

    def __init__(self, bootstrap: str, pid: int, directory: Path, cluster: Cluster | None = None):
        super().__init__(bootstrap)
        self.pid, self.directory, self.cluster = pid, directory, cluster

    def queue(self, partitions: int = 1, *, topic: str | None = None, **spec: Any) -> str:
        """A group that reads from the start, and unless one is given a topic of the same name."""
        name = unique_name()
        if self.cluster is None:
            return Queue.create(self, name, partitions=partitions).group
        topics = [] if topic else [resource("Topic", name, partitions=partitions)]
        self.cluster.apply(*topics, resource("ShareGroup", name, topics=[topic or name], **spec))
        return name

    def crew(self) -> Crew:
        return Crew(self.directory / unique_name(), self.bootstrap, java_options=CLIENT_JVM)

    def repeat(self, topic: str, batch: bytes, times: int) -> Sequence[float]:
        """Writes one batch over and over, and returns when each write began, in epoch ms."""
        data = [{"Name": topic, "PartitionData": [{"Index": 0, "Records": batch}]}]
        began = []
        with self.connect() as connection:
            for _ in range(times):
                began.append(time.time_ns() // 1_000_000)
                reply = connection.call("Produce", 9, Acks=-1, TimeoutMs=60_000, TopicData=data)
                ok(reply["Responses"][0]["PartitionResponses"][0])
        return began


class Bench:
    def __init__(self, directory: Path, stack: ExitStack, with_kafka: bool, divisor: int):
        self.directory, self.with_kafka = directory, with_kafka
        self._stack, self._divisor = stack, divisor
        self._kafka: Peer | None = None

    def size(self, full: int) -> int:
        return full // self._divisor

    def kafka(self) -> Peer:
        """One JVM for the whole run, so that each part finds it warmer."""
        if self._kafka is None:
            directory, settings = self.directory / "kafka", kafka.SETTINGS | ROOM
            server = kafka.Kafka(directory, settings=settings, options=KAFKA_JVM)
            self._stack.callback(server.close)
            self._kafka = Peer(server.bootstrap, server.process.pid, directory)
        return self._kafka

    @contextmanager
    def guichet(self) -> Iterator[Peer]:
        """A new broker each time, so that no part inherits another's memory."""
        directory = self.directory / unique_name()
        with Cluster(directory, size=1) as cluster:
            cluster.client.configure(BROKER, "", ROOM)
            [process] = [broker.process for broker in cluster.brokers if broker.process]
            yield Peer(cluster.bootstrap, process.pid, directory, cluster)
        shutil.rmtree(directory)

    def on_both(self, measure: Callable[[Peer], T]) -> dict[str, T]:
        with self.guichet() as peer:
            results = {"guichet": measure(peer)}
        if self.with_kafka:
            results["kafka"] = measure(self.kafka())
        return results
