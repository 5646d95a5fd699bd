"""Guichet and its peers, each as a cluster of processes on loopback."""

import secrets
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from bench import KAFKA_JVM, bytes_read, compiler_seconds, cpu_seconds, memory_mib
from compare.results import BASELINE
from harness import java, kafka, paths, processes, release, wait
from harness.client import GROUP, UNSETTLED, Client, unique_name
from harness.cluster import Broker, resource
from harness.cluster import Cluster as GuichetCluster
from harness.processes import Command, Port
from harness.secured import SecuredCluster

PEERS = paths.CACHE / "peers/bin"
START_S = 300


class System:
    """Every record has a replica on each of its `size` servers."""

    protocol: str
    has_jit = False

    def __init__(self, name: str, directory: Path, size: int):
        self.name, self.size = name, size
        self.directory = directory / unique_name()
        self.directory.mkdir()
        self.addresses: list[str] = []
        self.load_flags: dict[str, object] = {}
        self.servers: dict[int, subprocess.Popen[bytes]] = {}
        self._commands: dict[int, Command] = {}
        self._ports: list[Port] = []
        self.started_at = 0.0

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.servers.values():
            process.kill()
            process.wait()
        for port in self._ports:
            port.close()
        shutil.rmtree(self.directory)

    def _start(self) -> None:
        raise NotImplementedError

    def _new_ports(self) -> list[Port]:
        self._ports += (ports := [Port() for _ in range(self.size)])
        return ports

    def _spawn_all(self, commands: Sequence[Command]) -> None:
        self.started_at = time.monotonic()
        self._commands |= enumerate(commands)
        for id in range(len(commands)):
            self._spawn(id)

    def _spawn(self, id: int) -> None:
        self.servers[id] = processes.spawn(self._commands[id], self.directory / f"{id}.log")

    def _await_listening(self, id: int) -> None:
        def listens() -> bool:
            assert self.servers[id].poll() is None, processes.tail(self.directory / f"{id}.log")
            host, _, port = self.addresses[id].partition(":")
            socket.create_connection((host, int(port))).close()
            return True

        wait.until(f"{self.name} to listen", listens, timeout=START_S, ignoring=(OSError,))

    def restart(self, *ids: int) -> None:
        """Kills them all before it starts any."""
        for id in ids:
            self.servers[id].send_signal(signal.SIGKILL)
        for id in ids:
            self.servers[id].wait()
        for id in ids:
            self._spawn(id)

    def cpu_seconds(self) -> float:
        return sum(cpu_seconds(self.servers[id].pid) for id in range(self.size))

    def compiler_seconds(self) -> float:
        return sum(compiler_seconds(self.servers[id].pid) for id in range(self.size))

    def memory_mib(self, field: str = "VmRSS") -> float:
        """Of its largest server."""
        return max(memory_mib(self.servers[id].pid, field) for id in range(self.size))

    def bytes_read(self) -> int:
        return sum(bytes_read(self.servers[id].pid) for id in range(self.size))

    @contextmanager
    def queue(self, partitions: int) -> Iterator[str]:
        """A name for the load's client, which makes the queues itself where it can."""
        yield unique_name()


class SpeaksKafka(System):
    protocol = "kafka"

    @property
    def client(self) -> Client:
        return Client(",".join(self.addresses))

    def first_write_s(self) -> float:
        """From the start of its processes."""

        def written() -> bool:
            self.client.create_topic(name := unique_name(), replicas=self.size)
            return self.client.produce(name, [b"first"]) == 0

        wait.until("a write", written, timeout=START_S, every=0.005, ignoring=UNSETTLED)
        return time.monotonic() - self.started_at

    @contextmanager
    def queue(self, partitions: int) -> Iterator[str]:
        name = unique_name()
        self.declare(name, partitions)
        yield name
        self.delete(name)

    def delete(self, name: str) -> None:
        self.client.delete_topic(name)

    def declare(self, name: str, partitions: int) -> None:
        raise NotImplementedError

    def await_in_sync(self, topic: str) -> None:
        def is_whole() -> bool:
            partitions = self.client.metadata(topic)["Topics"][0]["Partitions"]
            return all(len(each["IsrNodes"]) == self.size for each in partitions)

        wait.until("every replica", is_whole, timeout=START_S, every=0.5, ignoring=UNSETTLED)


class Guichet(SpeaksKafka):
    program = paths.GUICHET

    def __init__(self, name: str, directory: Path, size: int, flags: Sequence[str] = ()):
        """`flags` are for `guichet serve`."""
        super().__init__(name, directory, size)
        self._flags = flags

    @property
    def client(self) -> Client:
        return self.cluster.client

    def _new_broker(self, id: int, directory: Path, token_file: Path) -> Broker:
        broker = Broker(id, directory, token_file)
        broker.command += self._flags
        return broker

    def _found(self) -> GuichetCluster:
        return GuichetCluster(self.directory, self.size, self._new_broker, self.program)

    def _start(self) -> None:
        self.started_at = time.monotonic()
        self.cluster = self._found()
        brokers: list[Broker] = self.cluster.brokers
        self.addresses = [broker.address for broker in brokers]
        self.servers = {broker.id: broker.process for broker in brokers if broker.process}
        self._commands = {broker.id: broker.command for broker in brokers}
        self._ports = [port for broker in brokers for port in broker.ports]

    def declare(self, name: str, partitions: int) -> None:
        topic = resource("Topic", name, partitions=partitions)
        self.cluster.apply(topic, resource("ShareGroup", name, topics=[name]))

    def delete(self, name: str) -> None:
        self.cluster.guichet("undeclare", "topic", name)
        super().delete(name)


class Baseline(Guichet):
    """Another build of Guichet."""

    def __init__(self, directory: Path, size: int, program: Path):
        super().__init__(BASELINE, directory, size)
        self.program = program

    def _new_broker(self, id: int, directory: Path, token_file: Path) -> Broker:
        broker = Broker(id, directory, token_file)
        release.switch(broker, self.program)
        return broker

    def _found(self) -> GuichetCluster:
        cluster = super()._found()
        cluster.program = paths.GUICHET  # An older command may lack what the workloads call.
        return cluster


class SecuredGuichet(Guichet):
    """With TLS for clients and peers, and a user who has only the rights that the load needs."""

    def _found(self) -> GuichetCluster:
        cluster = SecuredCluster(self.directory, self.size)
        login = cluster.user("load", produce=["*"], consume=[{"group": "*", "topics": ["*"]}])
        self.load_flags = login.arguments()
        return cluster


class GuichetSqs(Guichet):
    """The same topics and groups, through the SQS API."""

    protocol = "sqs"

    def __init__(self, directory: Path, size: int):
        super().__init__("Guichet, SQS", directory, size)

    def _found(self) -> GuichetCluster:
        return GuichetCluster(self.directory, self.size, http=True)

    def _start(self) -> None:
        super()._start()
        self.addresses = [str(broker.http_address) for broker in self.cluster.brokers]


class Kafka(SpeaksKafka):
    has_jit = True

    def __init__(self, name: str, directory: Path, size: int, synced: bool = False):
        super().__init__(name, directory, size)
        majority = str(size // 2 + 1)
        self._settings = {
            "min.insync.replicas": majority,
            "offsets.topic.replication.factor": str(size),
            "transaction.state.log.replication.factor": str(size),
            "transaction.state.log.min.isr": majority,
            "share.coordinator.state.topic.replication.factor": str(size),
            "share.coordinator.state.topic.min.isr": majority,
            # The next load should not share the disk with the last one's records.
            "log.segment.delete.delay.ms": "0",
            # On the broker, since the topic's own setting would leave the share state unsynced.
            **({"log.flush.interval.messages": "1"} if synced else {}),
        }

    def _start(self) -> None:
        controllers = self._new_ports()
        nodes = [
            kafka.Node(self.directory / str(id), id, controllers, self._settings, KAFKA_JVM)
            for id in range(self.size)
        ]
        self._ports += [node.port for node in nodes]
        self.addresses = [str(node.port) for node in nodes]
        self._spawn_all([node.command for node in nodes])
        wait.until(
            "Kafka's brokers",
            lambda: len(self.client.brokers()) == self.size,
            timeout=START_S,
            ignoring=UNSETTLED,
        )

    def declare(self, name: str, partitions: int) -> None:
        self.client.create_topic(name, partitions, replicas=self.size)
        self.client.configure(GROUP, name, {"share.auto.offset.reset": "earliest"})


class RabbitMQ(System):
    """Its quorum queues always sync before they confirm."""

    protocol = "amqp"

    def _start(self) -> None:
        clients, distribution, [mapper, *_] = (self._new_ports() for _ in range(3))
        self.addresses = list(map(str, clients))
        members = "".join(
            f"cluster_formation.classic_config.nodes.{id + 1} = node{id}@localhost\n"
            for id in range(self.size)
        )
        cookie = self.directory / ".erlang.cookie"
        cookie.touch(0o600)
        cookie.write_text(secrets.token_hex(16))

        def command(id: int) -> Command:
            config = self.directory / f"{id}.conf"
            config.write_text(
                f"listeners.tcp.1 = {clients[id]}\n"
                f"distribution.listener.interface = {processes.LOOPBACK}\n"
                f"cluster_formation.peer_discovery_backend = classic_config\n{members}"
            )
            environment = {
                "PATH": f"{PEERS}:/usr/bin:/bin",
                "HOME": self.directory,
                "ERL_EPMD_PORT": mapper.number,
                "RUNNING_UNDER_SYSTEMD": "true",  # So that its script becomes the server.
                "RABBITMQ_NODENAME": f"node{id}@localhost",
                "RABBITMQ_DIST_PORT": distribution[id].number,
                "RABBITMQ_CONFIG_FILE": config,
                "RABBITMQ_MNESIA_BASE": self.directory / str(id),
                "RABBITMQ_LOG_BASE": self.directory / str(id),
                "RABBITMQ_ENABLED_PLUGINS_FILE": self.directory / "plugins",
            }
            settings = (f"{name}={value}" for name, value in environment.items())
            return ["env", *settings, PEERS / "rabbitmq-server"]

        # Erlang would start this as a daemon, which nobody could stop by its id.
        epmd = [f"{PEERS}/epmd", "-address", processes.LOOPBACK, "-port", str(mapper.number)]
        self.servers[self.size] = processes.spawn(epmd, self.directory / "epmd.log")
        self._spawn_all([command(id) for id in range(self.size)])
        for id in range(self.size):
            self._await_listening(id)


class Nats(System):
    protocol = "nats"

    def __init__(self, name: str, directory: Path, size: int, synced: bool = False):
        super().__init__(name, directory, size)
        self._sync = ", sync_interval: always" if synced else ""

    def _start(self) -> None:
        clients, routes = self._new_ports(), self._new_ports()
        self.addresses = list(map(str, clients))

        def command(id: int) -> Command:
            others = ", ".join(f'"nats://{route}"' for route in routes)
            cluster = f'cluster: {{name: bench, listen: "{routes[id]}", routes: [{others}]}}\n'
            config = self.directory / f"{id}.conf"
            config.write_text(
                f'server_name: node{id}\nlisten: "{clients[id]}"\n'
                f'jetstream: {{store_dir: "{self.directory / str(id)}"{self._sync}}}\n'
                + cluster
                * (self.size > 1)
            )
            return [PEERS / "nats-server", "--config", config]

        self._spawn_all([command(id) for id in range(self.size)])
        for id in range(self.size):
            self._await_listening(id)


class ElasticMQ(System):
    """One server that keeps its messages only in memory, as it does by default."""

    protocol = "sqs"
    has_jit = True

    def __init__(self, directory: Path):
        super().__init__("ElasticMQ", directory, 1)

    def _start(self) -> None:
        [port] = self._new_ports()
        self.addresses = [str(port)]
        settings = {
            "rest-sqs.bind-hostname": processes.LOOPBACK,
            "rest-sqs.bind-port": port.number,
            "generate-node-address": "true",
            # Its HTTP server would take only 1,024.
            "pekko.http.server.max-connections": 20_000,
        }
        options = [*KAFKA_JVM, *(f"-D{name}={value}" for name, value in settings.items())]
        jars = paths.CACHE / "elasticmq"
        self._spawn_all([java.command("org.elasticmq.server.Main", options=options, jars=jars)])
        self._await_listening(0)


def others(directory: Path, size: int) -> list[System]:
    """All but plain Guichet."""
    return [
        SecuredGuichet("Guichet, TLS", directory, size),
        Kafka("Kafka", directory, size),
        Kafka("Kafka, synced", directory, size, synced=True),
        RabbitMQ("RabbitMQ", directory, size),
        Nats("NATS", directory, size),
        Nats("NATS, synced", directory, size, synced=True),
    ]
