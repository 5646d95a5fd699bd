"""Raw requests to a partition's leader, whose refusals are returned rather than raised."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness import batches, wait
from harness.client import UNSETTLED, Client, ok
from harness.codec import Message
from harness.errors import Error

LATEST, EARLIEST, MAX_TIMESTAMP, EARLIEST_LOCAL, LATEST_TIERED = -1, -2, -3, -4, -5
EARLIEST_PENDING_UPLOAD = -6


def error(reply: Message) -> Error:
    return Error(reply["ErrorCode"])


def produce_request(topic: str, batch: bytes | None, partition: int = 0, acks: int = -1) -> Message:
    data = [{"Name": topic, "PartitionData": [{"Index": partition, "Records": batch}]}]
    return {"Acks": acks, "TimeoutMs": 60_000, "TopicData": data}


def produced(reply: Message) -> Message:
    """The one partition of a Produce reply."""
    partition: Message = reply["Responses"][0]["PartitionResponses"][0]
    return partition


def outcome(reply: Message) -> int | Error:
    """The offset that a Produce reply gives its one batch, or its error."""
    return error(produced(reply)) or int(produced(reply)["BaseOffset"])


def write(client: Client, topic: str, batch: bytes | None, acks: int = -1) -> int | Error:
    request = produce_request(topic, batch, acks=acks)
    return outcome(client.call("Produce", 11, to=client.leader_address(topic), **request))


def fetch_request(
    topic: str, offsets: Sequence[int], *, each: int = 2**20, epoch: int = -1, **fields: Any
) -> Message:
    """Asks partition n for what follows `offsets[n]`, and for `each` bytes at most."""
    partitions = [
        {"Partition": n, "FetchOffset": at, "PartitionMaxBytes": each, "CurrentLeaderEpoch": epoch}
        for n, at in enumerate(offsets)
    ]
    return {"Topics": [{"Topic": topic, "Partitions": partitions}], **fields}


def fetched(reply: Message) -> list[Message]:
    """The partitions of a Fetch reply's one topic."""
    assert not reply.get("ErrorCode"), error(reply)
    partitions = reply["Responses"][0]["Partitions"]
    return sorted(partitions, key=lambda partition: partition["PartitionIndex"])


def fetch(client: Client, topic: str, offset: int, **options: Any) -> Message:
    request = fetch_request(topic, [offset], **options)
    return fetched(client.call("Fetch", 12, to=client.leader_address(topic), **request))[0]


def offsets_in(partition: Message) -> list[int | None] | Error:
    """The offsets of the records that a fetch brought, or its error."""
    return error(partition) or [each.offset for each in batches.records_in(partition["Records"])]


def look_up(client: Client, topic: str, timestamp: int, epoch: int = -1, **fields: Any) -> Message:
    wanted = {"PartitionIndex": 0, "Timestamp": timestamp, "CurrentLeaderEpoch": epoch}
    reply = client.call(
        "ListOffsets",
        11,
        to=client.leader_address(topic),
        ReplicaId=-1,
        TimeoutMs=60_000,
        Topics=[{"Name": topic, "Partitions": [wanted]}],
        **fields,
    )
    partition: Message = reply["Topics"][0]["Partitions"][0]
    return partition


def epoch_end(client: Client, topic: str, epoch: int, current: int = -1) -> Message:
    wanted = [{"Partition": 0, "LeaderEpoch": epoch, "CurrentLeaderEpoch": current}]
    reply = client.call(
        "OffsetForLeaderEpoch",
        4,
        to=client.leader_address(topic),
        ReplicaId=-1,
        Topics=[{"Topic": topic, "Partitions": wanted}],
    )
    partition: Message = reply["Topics"][0]["Partitions"][0]
    return partition


def values(client: Client, topic: str) -> list[str]:
    return [(record.value or b"").decode() for record in client.read(topic)]


@dataclass(frozen=True)
class Producer:
    """An idempotent producer whose sequence numbers the test chooses."""

    id: int
    epoch: int = 0

    @staticmethod
    def register(client: Client) -> "Producer":
        def ask() -> Message:
            return ok(client.call("InitProducerId", 4, TransactionalId=None))

        reply = wait.until("a producer id", ask, ignoring=UNSETTLED)
        return Producer(reply["ProducerId"], reply["ProducerEpoch"])

    def batch(self, sequence: int, count: int = 1) -> bytes:
        """Each record's value is its sequence number."""
        return batches.build(
            [b"%d" % (sequence + n) for n in range(count)],
            producer_id=self.id,
            producer_epoch=self.epoch,
            base_sequence=sequence,
        )
