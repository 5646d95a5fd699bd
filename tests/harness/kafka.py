"""Apache Kafka on loopback."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from harness import java, processes, wait
from harness.client import UNSETTLED, Client

# One node, small internal topics, and limits wide enough for tests that cannot wait a minute.
SETTINGS = {
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "2",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    "share.coordinator.state.topic.num.partitions": "2",
    "group.initial.rebalance.delay.ms": "0",
    "group.share.min.record.lock.duration.ms": "1000",
    "group.share.max.record.lock.duration.ms": "3600000",
    "group.share.min.session.timeout.ms": "1000",
    "group.share.min.heartbeat.interval.ms": "100",
    "log.cleaner.dedupe.buffer.size": "8388608",
    # A busy machine must not make the controller fence its own broker.
    "broker.session.timeout.ms": "120000",
}


class Node:
    """Both broker and controller. `controllers` has the port of each node, by its id."""

    def __init__(
        self,
        directory: Path,
        id: int,
        controllers: Sequence[processes.Port],
        settings: Mapping[str, str],
        options: Sequence[str],
    ):
        directory.mkdir(parents=True, exist_ok=True)
        self.port, self.log = processes.Port(), directory / "kafka.log"
        properties = {
            "process.roles": "broker,controller",
            "node.id": id,
            "controller.quorum.voters": ",".join(f"{n}@{at}" for n, at in enumerate(controllers)),
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.port},CONTROLLER://{controllers[id]}",
            "log.dirs": str(directory / "data"),
            **settings,
        }
        file = directory / "server.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        processes.run(
            java.command("kafka.tools.StorageTool", "format", "-t", "A" * 21 + "g", "-c", file)
        )
        self.command = java.command("kafka.Kafka", file, options=options)


class Kafka:
    """A cluster of one node."""

    def __init__(
        self,
        directory: Path,
        *,
        settings: Mapping[str, str] = SETTINGS,
        options: Sequence[str] = (*java.QUICK, "-Xmx768m"),
    ):
        controller = processes.Port()
        node = Node(directory, 0, [controller], settings, options)
        self._ports, self.bootstrap, self.log = (node.port, controller), str(node.port), node.log
        self.process = processes.spawn(node.command, self.log)
        try:
            wait.until("Kafka to start", self._serves, timeout=240, ignoring=UNSETTLED)
        except BaseException:
            self.close()
            raise

    def _serves(self) -> bool:
        assert self.process.poll() is None, processes.tail(self.log)
        return bool(Client(self.bootstrap).brokers())

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        for port in self._ports:
            port.close()
