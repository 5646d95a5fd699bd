"""A share-group member that speaks raw requests, to reach what stock clients avoid."""

import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness import batches, wait
from harness.batches import Record
from harness.client import COORDINATOR_MOVING, GROUP, UNSETTLED, Client, Topic, ok
from harness.codec import Message
from harness.errors import Error

GAP, ACCEPT, RELEASE, REJECT, RENEW = range(5)
OPEN, CLOSE = 0, -1
"""Share session epochs."""
RECORD_LIMIT = 1
"""The acquire mode that stops at MaxRecords exactly."""

Ack = tuple[int, int, int | list[int]]
"""First offset, last offset, and one type or one for each offset."""
Acks = Mapping[int, Sequence[Ack]]
"""By partition."""


class Held(dict[int, int]):
    """Delivery counts by offset. Offsets 0 to 4 on their second delivery show as `0-4#2`."""

    def __str__(self) -> str:
        runs: list[list[int]] = []
        for offset, count in sorted(self.items()):
            if runs and runs[-1][1:] == [offset - 1, count]:
                runs[-1][1] = offset
            else:
                runs.append([offset, offset, count])
        words = (f"{a}#{count}" if a == b else f"{a}-{b}#{count}" for a, b, count in runs)
        return " ".join(words) or "none"

    def all(self, kind: int) -> list[Ack]:
        return [(offset, offset, kind) for offset in sorted(self)]


@dataclass
class Reply:
    """A ShareFetch or ShareAcknowledge response about one topic. Errors are by partition."""

    raw: Message
    error: Error
    errors: dict[int, Error] = field(default_factory=dict)
    ack_errors: dict[int, Error] = field(default_factory=dict)
    acquired: dict[int, Held] = field(default_factory=dict)
    records: dict[int, list[Record]] = field(default_factory=dict)
    """The acquired ones."""

    @property
    def held(self) -> Held:
        return self.acquired.get(0, Held())

    @property
    def outcome(self) -> Error:
        """Of the request as a whole, or else of partition 0's acknowledgements."""
        return self.error or self.ack_errors[0]


def _read(raw: Message) -> Reply:
    reply = Reply(raw, Error(raw["ErrorCode"]))
    for data in (each for topic in raw["Responses"] for each in topic["Partitions"]):
        index = data["PartitionIndex"]
        assert index not in reply.ack_errors, f"partition {index} is in the response twice"
        reply.ack_errors[index] = Error(data.get("AcknowledgeErrorCode", data["ErrorCode"]))
        if "Records" not in data:
            continue
        if data["ErrorCode"]:
            reply.errors[index] = Error(data["ErrorCode"])
        pairs = [
            (offset, each["DeliveryCount"])
            for each in data["AcquiredRecords"]
            for offset in range(each["FirstOffset"], each["LastOffset"] + 1)
        ]
        held = Held(pairs)
        assert [offset for offset, _ in pairs] == sorted(held), "ranges must ascend, disjoint"
        if held:
            reply.acquired[index] = held
            reply.records[index] = [
                r for r in batches.records_in(data["Records"]) if r.offset in held
            ]
    return reply


class Member:
    """Its share session is with the leader of partition 0 of `topic`, unless `at` is given."""

    def __init__(
        self, client: Client, group: str, topic: Topic, *, version: int = 2, at: str | None = None
    ):
        self.client, self.group, self.topic, self.version = client, group, topic, version
        self.id = secrets.token_urlsafe(16)
        self.member_epoch = 0
        self.assignment: dict[Any, list[int]] = {}
        self.session_epoch = OPEN
        self.connection = client.connect(at or client.leader_address(topic.name))

    def heartbeat(self, **fields: Any) -> Message:
        """Sends the current epoch and no changes, unless `fields` say otherwise."""
        request = {"GroupId": self.group, "MemberId": self.id, "MemberEpoch": self.member_epoch}

        def answered() -> Message | None:
            with self.client.connect(self.client.coordinator(self.group)[1]) as coordinator:
                reply = coordinator.call("ShareGroupHeartbeat", 1, **request | fields)
            return None if reply["ErrorCode"] in COORDINATOR_MOVING else reply

        reply = wait.until("the coordinator to answer", answered, ignoring=(OSError,))
        if not reply["ErrorCode"]:
            self.member_epoch = reply["MemberEpoch"]
        if reply["Assignment"] is not None:
            assigned = reply["Assignment"]["TopicPartitions"]
            self.assignment = {each["TopicId"]: sorted(each["Partitions"]) for each in assigned}
        return reply

    def subscribe(self, *topics: str) -> Message:
        return ok(self.heartbeat(SubscribedTopicNames=list(topics)))

    def await_assignment(self, *topics: Topic) -> None:
        """Heartbeats until it has every partition of these topics, and nothing else."""

        def assignment() -> dict[Any, list[int]]:
            ok(self.heartbeat())
            return self.assignment

        wait.until_equal(assignment, {each.id: list(range(each.partitions)) for each in topics})

    def join(self) -> "Member":
        """Returns once something is assigned: Kafka has no state for the group before that."""
        self.subscribe(self.topic.name)
        wait.until("an assignment", lambda: self.assignment or not ok(self.heartbeat()))
        return self

    def leave(self) -> Message:
        return self.heartbeat(MemberEpoch=-1)

    def _topics(self, partitions: Iterable[int], acks: Acks) -> list[Message]:
        def batch(first: int, last: int, types: int | list[int]) -> Message:
            kinds = types if isinstance(types, list) else [types]
            return {"FirstOffset": first, "LastOffset": last, "AcknowledgeTypes": kinds}

        entries = [
            {
                "PartitionIndex": index,
                "AcknowledgementBatches": [batch(*a) for a in acks.get(index, [])],
            }
            for index in sorted({*partitions, *acks})
        ]
        return [{"TopicId": self.topic.id, "Partitions": entries}] if entries else []

    def _send(self, api: str, epoch: int | None, fields: Message) -> None:
        self._sent_epoch = self.session_epoch if epoch is None else epoch
        common: Message = {
            "GroupId": self.group,
            "MemberId": self.id,
            "ShareSessionEpoch": self._sent_epoch,
        }
        self.connection.send(api, self.version, **common | fields)

    def receive(self) -> Reply:
        reply = _read(self.connection.receive())
        if not reply.error:
            self.session_epoch = self._sent_epoch + 1
        return reply

    def start_fetch(
        self,
        add: Iterable[int] | None = None,
        *,
        acks: Mapping[int, Sequence[Ack]] = {},
        forget: Sequence[int] = (),
        epoch: int | None = None,
        **fields: Any,
    ) -> None:
        """A fetch that opens a session adds every partition, unless `add` is given."""
        if add is None:
            opening = (self.session_epoch if epoch is None else epoch) == OPEN
            add = range(self.topic.partitions) if opening else ()
        request = {
            "MaxWaitMs": 100,
            "MinBytes": 1,
            "MaxRecords": 500,
            "BatchSize": 500,
            "Topics": self._topics(add, acks),
            "ForgottenTopicsData": [{"TopicId": self.topic.id, "Partitions": forget}]
            if forget
            else [],
        }
        self._send("ShareFetch", epoch, request | fields)

    def fetch(self, add: Iterable[int] | None = None, **arguments: Any) -> Reply:
        self.start_fetch(add, **arguments)
        return self.receive()

    def acknowledge(self, acks: Acks, *, epoch: int | None = None, **fields: Any) -> Reply:
        self._send("ShareAcknowledge", epoch, {"Topics": self._topics((), acks)} | fields)
        return self.receive()

    def ack(self, *acks: Ack, **fields: Any) -> Error:
        """Acknowledges on partition 0."""
        return self.acknowledge({0: acks}, **fields).outcome

    def renew(self, first: int, last: int) -> Error:
        return self.ack((first, last, RENEW), IsRenewAck=True)

    def close(self) -> Error:
        return self.acknowledge({}, epoch=CLOSE).error

    def next(self, add: Iterable[int] | None = None, **fields: Any) -> Reply:
        """The next response that has records."""

        def some() -> Reply | None:
            reply = self.fetch(add, **fields)
            assert not reply.error, reply.error.name
            return reply if reply.acquired else None

        return wait.until("records", some, every=0)

    def take(self, count: int, partition: int = 0, **fields: Any) -> Held:
        """Fetches until it holds at least so many more records of a partition."""
        held = Held()
        while len(held) < count:
            held.update(self.next(**fields).acquired.get(partition, {}))
        return held

    def drain(self, quiet_s: float = 0.6) -> Held:
        """Whatever partition 0 hands out, until it has been quiet for some time."""
        held, quiet_since, empty = Held(), time.monotonic(), 0
        while empty < 3 or time.monotonic() < quiet_since + quiet_s:
            reply = self.fetch()
            assert not reply.error, reply.error.name
            empty += 1
            if reply.held:
                held.update(reply.held)
                quiet_since, empty = time.monotonic(), 0
        return held


def values(count: int, first: int = 0) -> list[bytes]:
    return [b"job%d accept " % n for n in range(first, first + count)]


@dataclass
class Queue:
    """A topic, and a share group that no resource declares."""

    client: Client
    group: str
    topic: Topic

    @staticmethod
    def create(
        client: Client,
        name: str,
        records: int = 0,
        *,
        partitions: int = 1,
        settings: Mapping[str, object] = {},
        topic_config: Mapping[str, object] = {},
    ) -> "Queue":
        """Each partition gets one batch of so many records, and the group starts before them."""
        queue = Queue(client, name, client.create_topic(name, partitions, config=topic_config))
        queue.configure({"share.auto.offset.reset": "earliest", **settings})
        for partition in range(partitions if records else 0):
            queue.write(records, partition)
        return queue

    def configure(self, settings: Mapping[str, object]) -> None:
        self.client.configure(GROUP, self.group, settings)

    def write(self, count: int, partition: int = 0) -> int:
        return self.client.produce(self.topic.name, values(count), partition)

    def stranger(self, **options: Any) -> Member:
        """A member that has not joined."""
        return Member(self.client, self.group, self.topic, **options)

    def member(self, **options: Any) -> Member:
        return self.stranger(**options).join()


def ask_coordinator(client: Client, group: str, api: str, version: int, **fields: Any) -> Message:
    return client.call(api, version, to=client.coordinator(group)[1], **fields)


def describe(client: Client, group: str) -> Message:
    found: Message = ask_coordinator(client, group, "ShareGroupDescribe", 1, GroupIds=[group])[
        "Groups"
    ][0]
    return found


def progress(client: Client, group: str) -> dict[tuple[str, int], tuple[int, int]]:
    """The start offset and the lag of each of a group's partitions."""
    wanted = [{"GroupId": group, "Topics": None}]
    found = ask_coordinator(client, group, "DescribeShareGroupOffsets", 1, Groups=wanted)
    return {
        (topic["TopicName"], each["PartitionIndex"]): (ok(each)["StartOffset"], each["Lag"])
        for topic in ok(found["Groups"][0])["Topics"]
        for each in topic["Partitions"]
    }


def await_no_lag(client: Client, group: str) -> None:
    def lags() -> set[int]:
        return {lag for _, lag in progress(client, group).values()}

    wait.until_equal(lags, {0}, ignoring=UNSETTLED)
