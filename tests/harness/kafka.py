"""Apache Kafka on loopback: one process that is both broker and controller."""

import time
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


class Kafka:
    def __init__(
        self,
        directory: Path,
        *,
        settings: Mapping[str, str] = SETTINGS,
        options: Sequence[str] = (*java.QUICK, "-Xmx768m"),
    ):
        directory.mkdir(parents=True, exist_ok=True)
        self._ports = broker, controller = processes.Port(), processes.Port()
        self.bootstrap = str(broker)
        self.log = directory / "kafka.log"
        properties = {
            "process.roles": "broker,controller",
            "node.id": "0",
            "controller.quorum.voters": f"0@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{broker},CONTROLLER://{controller}",
            "log.dirs": str(directory / "data"),
            **settings,
        }
        file = directory / "server.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        processes.run(
            java.command("kafka.tools.StorageTool", "format", "-t", "A" * 21 + "g", "-c", file)
        )
        spawned = time.monotonic()
        self.process = processes.spawn(java.command("kafka.Kafka", file, options=options), self.log)
        try:
            wait.until("Kafka to start", self._serves, timeout=240, ignoring=UNSETTLED)
        except BaseException:
            self.close()
            raise
        self.start_s = time.monotonic() - spawned

    def _serves(self) -> bool:
        assert self.process.poll() is None, processes.tail(self.log)
        return bool(Client(self.bootstrap).brokers())

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        for port in self._ports:
            port.close()
