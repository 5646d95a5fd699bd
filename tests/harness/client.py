"""What a test needs around its subject, in raw requests that Kafka and Guichet both serve."""

import secrets
import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from harness import batches, wait
from harness.batches import Record
from harness.codec import Message
from harness.connection import Connection
from harness.errors import Error
from harness.login import Login

TOPIC, BROKER, GROUP = 2, 4, 32
"""Resource types of the configuration APIs."""

HANDOVER_S = 3

COORDINATOR_MOVING = (
    Error.COORDINATOR_LOAD_IN_PROGRESS,
    Error.COORDINATOR_NOT_AVAILABLE,
    Error.NOT_COORDINATOR,
)


class Refused(Exception):
    def __init__(self, code: int, message: str | None = None):
        super().__init__(Error(code).name, message)
        self.error = Error(code)


def ok(reply: Message) -> Message:
    if reply["ErrorCode"]:
        raise Refused(reply["ErrorCode"], reply.get("ErrorMessage"))
    return reply


def unique_name() -> str:
    """For a topic or a group on a broker that other tests use too."""
    return f"n{secrets.token_hex(5)}"


UNSETTLED = (Refused, OSError, KeyError)
"""What a probe may raise while a cluster elects a leader or spreads its metadata."""


@dataclass(frozen=True)
class Topic:
    name: str
    id: uuid.UUID
    partitions: int


class Client:
    """Each call uses a connection of its own, so a client outlives any broker."""

    def __init__(self, bootstrap: str, login: Login | None = None):
        self.bootstrap, self.login = bootstrap, login

    def connect(self, address: str | None = None) -> Connection:
        """Connects to the given broker, or to the first of the bootstrap list that is up."""
        *others, last = (address or self.bootstrap).split(",")
        for candidate in others:
            try:
                return Connection(candidate, login=self.login)
            except OSError:
                continue
        return Connection(last, login=self.login)

    def call(self, api: str, version: int, *, to: str | None = None, **fields: Any) -> Message:
        with self.connect(to) as connection:
            return connection.call(api, version, **fields)

    def metadata(self, *topics: str) -> Message:
        named = [{"Name": name} for name in topics]
        return self.call("Metadata", 12, Topics=named, AllowAutoTopicCreation=False)

    def brokers(self) -> dict[int, str]:
        return {b["NodeId"]: f"{b['Host']}:{b['Port']}" for b in self.metadata()["Brokers"]}

    def create_topic(
        self,
        name: str,
        partitions: int = 1,
        *,
        replicas: int = -1,
        config: Mapping[str, object] | None = None,
    ) -> Topic:
        """Returns once every partition's leader serves."""
        topic = {
            "Name": name,
            "NumPartitions": partitions,
            "ReplicationFactor": replicas,
            "Configs": [{"Name": k, "Value": str(v)} for k, v in (config or {}).items()],
        }
        ok(self.call("CreateTopics", 7, Topics=[topic], timeoutMs=60_000)["Topics"][0])
        return self.settled_topic(name, partitions)

    def settled_topic(self, name: str, partitions: int = 1) -> Topic:
        """Like `topic`, and each partition has its preferred leader, if that is up.

        One that was slow to make its replica loses the first election, and would take over later.
        """

        def settled() -> bool:
            found = ok(self.metadata(name)["Topics"][0])["Partitions"]
            astray = [
                each["PartitionIndex"]
                for each in found
                if each["ReplicaNodes"][0] not in (each["LeaderId"], *each["OfflineReplicas"])
            ]
            if astray:
                asked = [{"Topic": name, "Partitions": astray}]
                self.call("ElectLeaders", 2, TopicPartitions=asked, TimeoutMs=5_000)
            return len(found) >= partitions and not astray

        wait.until(f"the preferred leaders of {name}", settled, ignoring=UNSETTLED)
        return self.topic(name, partitions)

    def topic(self, name: str, partitions: int = 1) -> Topic:
        """Waits for a topic to be served, with at least so many partitions."""

        def served() -> Topic | None:
            found = ok(self.metadata(name)["Topics"][0])
            count = len(found["Partitions"])
            for partition in range(count):
                self.end_offset(name, partition)
            return Topic(name, found["TopicId"], count) if count >= partitions else None

        return wait.until(f"topic {name}", served, ignoring=UNSETTLED)

    def add_partitions(self, name: str, total: int) -> Topic:
        topic = {"Name": name, "Count": total, "Assignments": None}
        ok(self.call("CreatePartitions", 3, Topics=[topic], TimeoutMs=60_000)["Results"][0])
        return self.settled_topic(name, total)

    def delete_topic(self, name: str) -> None:
        reply = self.call("DeleteTopics", 6, Topics=[{"Name": name}], TimeoutMs=60_000)
        ok(reply["Responses"][0])
        wait.until(f"{name} to go", lambda: self.metadata(name)["Topics"][0]["ErrorCode"])

    def delete_records(self, topic: str, before: int, partition: int = 0) -> None:
        topics = [{"Name": topic, "Partitions": [{"PartitionIndex": partition, "Offset": before}]}]
        leader = self.leader_address(topic, partition)
        reply = self.call("DeleteRecords", 2, to=leader, Topics=topics, TimeoutMs=60_000)
        ok(reply["Topics"][0]["Partitions"][0])

    def partition(self, topic: str, partition: int = 0) -> Message:
        found = ok(self.metadata(topic)["Topics"][0])["Partitions"]
        by_index: dict[int, Message] = {each["PartitionIndex"]: each for each in found}
        return ok(by_index[partition])

    def leader_address(self, topic: str, partition: int = 0) -> str:
        """Rides out a planned change of leader, as a stock client does."""
        started = time.monotonic()
        while True:
            try:
                return self.brokers()[self.partition(topic, partition)["LeaderId"]]
            except Refused as refusal:
                waited = time.monotonic() - started
                if refusal.error != Error.LEADER_NOT_AVAILABLE or waited > HANDOVER_S:
                    raise
            # Short at first, since benchmarks time restarts through this.
            time.sleep(min(0.1, 0.001 + waited / 10))

    def coordinator(self, key: str, *, transactional: bool = False) -> tuple[int, str]:
        """The id and address of the coordinator of a group, or of a transactional id."""

        def find() -> tuple[int, str]:
            reply = self.call("FindCoordinator", 4, KeyType=transactional, CoordinatorKeys=[key])
            found = ok(reply["Coordinators"][0])
            return found["NodeId"], f"{found['Host']}:{found['Port']}"

        return wait.until(f"the coordinator of {key}", find, ignoring=UNSETTLED)

    def config(self, kind: int, name: str) -> dict[str, str | None]:
        resource = {"ResourceType": kind, "ResourceName": name, "ConfigurationKeys": None}
        result = ok(self.call("DescribeConfigs", 4, Resources=[resource])["Results"][0])
        return {entry["Name"]: entry["Value"] for entry in result["Configs"]}

    def configure(self, kind: int, name: str, settings: Mapping[str, object]) -> None:
        """Sets, or with None deletes, and returns once the broker shows what was set."""
        text = {key: str(value) for key, value in settings.items() if value is not None}
        changes = [
            {"Name": key, "ConfigOperation": int(key not in text), "Value": text.get(key)}
            for key in settings
        ]
        resource = {"ResourceType": kind, "ResourceName": name, "Configs": changes}
        ok(self.call("IncrementalAlterConfigs", 1, Resources=[resource])["Responses"][0])
        wait.until(f"{text} to apply", lambda: text.items() <= self.config(kind, name).items())

    def produce(
        self, topic: str, records: Iterable[Record | bytes], partition: int = 0, codec: str = "none"
    ) -> int:
        """Writes one batch, and returns its first offset."""
        data = [{"Index": partition, "Records": batches.build(records, codec=codec)}]
        reply = self.call(
            "Produce",
            9,
            to=self.leader_address(topic, partition),
            Acks=-1,
            TimeoutMs=60_000,
            TopicData=[{"Name": topic, "PartitionData": data}],
        )
        return int(ok(reply["Responses"][0]["PartitionResponses"][0])["BaseOffset"])

    def offset_at(self, topic: str, timestamp: int, partition: int = 0) -> int:
        wanted = [{"PartitionIndex": partition, "Timestamp": timestamp}]
        reply = self.call(
            "ListOffsets",
            7,
            to=self.leader_address(topic, partition),
            ReplicaId=-1,
            Topics=[{"Name": topic, "Partitions": wanted}],
        )
        return int(ok(reply["Topics"][0]["Partitions"][0])["Offset"])

    def start_offset(self, topic: str, partition: int = 0) -> int:
        return self.offset_at(topic, -2, partition)

    def end_offset(self, topic: str, partition: int = 0) -> int:
        return self.offset_at(topic, -1, partition)

    def read(self, topic: str, partition: int = 0) -> list[Record]:
        """Starts over if the leader moves, or the log is trimmed, meanwhile."""
        whole = wait.until("a read", lambda: [self._read(topic, partition)], ignoring=UNSETTLED)
        return whole[0]

    def _read(self, topic: str, partition: int) -> list[Record]:
        """All that a partition holds, as a plain consumer sees it: with no markers."""
        offset, end = self.start_offset(topic, partition), self.end_offset(topic, partition)
        found: list[Record] = []
        with self.connect(self.leader_address(topic, partition)) as leader:
            while offset < end:
                wanted = {"Partition": partition, "FetchOffset": offset, "PartitionMaxBytes": 2**20}
                reply = leader.call("Fetch", 12, Topics=[{"Topic": topic, "Partitions": [wanted]}])
                for batch in batches.parse(ok(reply["Responses"][0]["Partitions"][0])["Records"]):
                    if not batch.attributes & batches.CONTROL:
                        found += [each for each in batch.records if (each.offset or 0) >= offset]
                    offset = batch.last_offset + 1
        return found
