"""A transactional producer in both protocols, and a read_committed reader, as raw requests."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Self

from harness import batches, wait
from harness.batches import CONTROL, TRANSACTIONAL, Batch, Record
from harness.client import COORDINATOR_MOVING, UNSETTLED, Client, Refused, ok
from harness.codec import Message
from harness.errors import Error
from streams import log
from streams.log import error

OLD, V2 = PROTOCOLS = ("old", "v2")
"""In KIP-890's second version a write enrols its partition, and every end raises the epoch."""
COMMIT, ABORT = True, False
READ_UNCOMMITTED, READ_COMMITTED = 0, 1
TIMEOUT_MS = 600_000
POLL_S = 0.03

_VERSIONS = {
    OLD: {"InitProducerId": 4, "Produce": 11, "EndTxn": 4, "TxnOffsetCommit": 4},
    V2: {"InitProducerId": 5, "Produce": 12, "EndTxn": 5, "TxnOffsetCommit": 5},
}
_RETRIED = (
    *COORDINATOR_MOVING,
    Error.CONCURRENT_TRANSACTIONS,
    Error.NOT_ENOUGH_REPLICAS,  # A leader's word for a coordinator that is busy or away.
    Error.NOT_LEADER_OR_FOLLOWER,
)


def retrying(ask: Callable[[], Message], code: Callable[[Message], Error] = error) -> Message:
    """The first answer that a client would not retry."""

    def final() -> Message:
        reply = ask()
        if code(reply) in _RETRIED:
            raise Refused(code(reply))
        return reply

    return wait.until("a final answer", final, every=POLL_S, ignoring=UNSETTLED)


class Transactional:
    """Methods that return an Error are single steps. The others must succeed."""

    def __init__(self, client: Client, name: str, protocol: str = V2):
        self.client, self.name, self.protocol = client, name, protocol
        self.id = self.epoch = -1
        self._coordinator: str | None = None
        self._sequences: Counter[tuple[object, ...]] = Counter()

    def but(self, **changes: object) -> Self:
        """A copy, such as one with another epoch. With no changes, it stays behind as a zombie."""
        other = copy.copy(self)
        vars(other).update(changes, _sequences=self._sequences.copy())
        return other

    @property
    def who(self) -> Message:
        return {"TransactionalId": self.name, "ProducerId": self.id, "ProducerEpoch": self.epoch}

    def _version(self, api: str, version: int | None) -> int:
        return _VERSIONS[self.protocol][api] if version is None else version

    def _ask(
        self, api: str, version: int, code: Callable[[Message], Error] = error, **fields: Any
    ) -> Message:
        def ask() -> Message:
            address, self._coordinator = self._coordinator, None
            address = address or self.client.coordinator(self.name, transactional=True)[1]
            reply = self.client.call(api, version, to=address, **fields)
            if code(reply) not in COORDINATOR_MOVING:
                self._coordinator = address
            return reply

        return retrying(ask, code)

    def init(
        self, timeout_ms: int = TIMEOUT_MS, *, naming: bool = False, version: int | None = None
    ) -> Error:
        """With `naming`, it says which id and epoch it has, as a producer that recovers does."""
        who = self.who if naming else {"TransactionalId": self.name}
        version = self._version("InitProducerId", version)
        reply = self._ask("InitProducerId", version, TransactionTimeoutMs=timeout_ms, **who)
        if not error(reply):
            self.id, self.epoch = reply["ProducerId"], reply["ProducerEpoch"]
        return error(reply)

    def start(self, timeout_ms: int = TIMEOUT_MS) -> Self:
        assert not (refusal := self.init(timeout_ms)), refusal.name
        return self

    def enrol_all(self, topic: str, partitions: Sequence[int], version: int = 3) -> list[Error]:
        def errors(reply: Message) -> list[Error]:
            results = reply["ResultsByTopicV3AndBelow"][0]["ResultsByPartition"]
            by_index = {each["PartitionIndex"]: each["PartitionErrorCode"] for each in results}
            return [Error(by_index[partition]) for partition in partitions]

        request = self.who | {"Topics": [{"Name": topic, "Partitions": partitions}]}
        fields = {f"V3AndBelow{name}": value for name, value in request.items()}
        return errors(self._ask("AddPartitionsToTxn", version, lambda r: errors(r)[0], **fields))

    def enrol(self, topic: str, partition: int = 0, version: int = 3) -> Error:
        return self.enrol_all(topic, [partition], version)[0]

    def enrol_group(self, group: str, version: int = 3) -> Error:
        return error(self._ask("AddOffsetsToTxn", version, GroupId=group, **self.who))

    def send(
        self,
        topic: str,
        *records: Record | bytes,
        partition: int = 0,
        version: int | None = None,
        sequence: int | None = None,
        **batch_options: Any,
    ) -> int | Error:
        """One Produce, of the next batch unless `sequence` is given. Returns its first offset."""
        place = (self.id, self.epoch, topic, partition)
        first = self._sequences[place] if sequence is None else sequence
        options = {"attributes": TRANSACTIONAL, **batch_options}
        batch = batches.build(
            records, producer_id=self.id, producer_epoch=self.epoch, base_sequence=first, **options
        )
        request = log.produce_request(topic, batch, partition)
        request["TransactionalId"] = self.name if options["attributes"] else None

        def ask() -> Message:
            with self.client.connect(self.client.leader_address(topic, partition)) as leader:
                return leader.call("Produce", self._version("Produce", version), **request)

        outcome = log.outcome(retrying(ask, lambda reply: error(log.produced(reply))))
        if not isinstance(outcome, Error):
            self._sequences[place] = max(self._sequences[place], first + len(records))
        return outcome

    def write(
        self, topic: str, *records: Record | bytes, partition: int = 0, **options: Any
    ) -> int:
        if self.protocol == OLD:
            assert not (refusal := self.enrol(topic, partition)), refusal.name
        outcome = self.send(topic, *records, partition=partition, **options)
        assert not isinstance(outcome, Error), outcome.name
        return outcome

    def send_offset(
        self, group: str, topic: str, offset: int, version: int | None = None, **member: Any
    ) -> Error:
        """One TxnOffsetCommit, for partition 0."""
        topics = [{"Name": topic, "Partitions": [{"CommittedOffset": offset}]}]
        request = {"GroupId": group, "Topics": topics, **self.who, **member}
        version = self._version("TxnOffsetCommit", version)

        def ask() -> Message:
            to = self.client.coordinator(group)[1]
            reply = self.client.call("TxnOffsetCommit", version, to=to, **request)
            partition: Message = reply["Topics"][0]["Partitions"][0]
            return partition

        return error(retrying(ask))

    def commit_offset(self, group: str, topic: str, offset: int, **options: Any) -> Error:
        """Enrols the group first, if the protocol needs that."""
        refusal = self.enrol_group(group) if self.protocol == OLD else Error.NONE
        return refusal or self.send_offset(group, topic, offset, **options)

    def end(self, result: bool, version: int | None = None) -> Error:
        """The answer may come before the markers are written."""
        reply = self._ask("EndTxn", self._version("EndTxn", version), Committed=result, **self.who)
        if not error(reply) and "ProducerId" in reply:
            self.id, self.epoch = reply["ProducerId"], reply["ProducerEpoch"]
        return error(reply)

    def finish(self, result: bool) -> None:
        """Returns once the markers are written."""
        assert not (refusal := self.end(result)), refusal.name
        self.await_state("CompleteCommit" if result else "CompleteAbort")

    def commit(self) -> None:
        self.finish(COMMIT)

    def abort(self) -> None:
        self.finish(ABORT)

    def describe(self) -> Message:
        def only(reply: Message) -> Message:
            [state] = reply["TransactionStates"]
            return dict(state)

        names = [self.name]
        return only(
            self._ask("DescribeTransactions", 0, lambda r: error(only(r)), TransactionalIds=names)
        )

    def state(self) -> str:
        """Waits for any markers that are under way."""

        def settled() -> str | None:
            state = ok(self.describe())["TransactionState"]
            return None if state.startswith("Prepare") else str(state)

        return wait.until(f"the markers of {self.name}", settled, every=POLL_S)

    def await_state(self, state: str) -> None:
        wait.until_equal(self.state, state, every=POLL_S)


def stable_offset(client: Client, topic: str) -> int:
    """Of partition 0, as is all that follows."""

    def ask() -> Message:
        return log.look_up(client, topic, log.LATEST, IsolationLevel=READ_COMMITTED)

    return int(ok(retrying(ask))["Offset"])


def marker(batch: Batch) -> bool | None:
    """COMMIT or ABORT, or None if the batch has no marker."""
    if not batch.attributes & CONTROL or not batch.records:
        return None
    return {b"\0\0\0\0": ABORT, b"\0\0\0\1": COMMIT}[batch.records[0].key or b""]


def visible(partition: Message) -> list[Record]:
    """What a read_committed consumer makes of one fetch, by the steps that Java's takes."""
    listed = partition["AbortedTransactions"] or []
    ahead = sorted((each["FirstOffset"], each["ProducerId"]) for each in listed)
    aborting, found = set(), []
    for batch in batches.parse(partition["Records"]):
        while ahead and ahead[0][0] <= batch.last_offset:
            aborting.add(ahead.pop(0)[1])
        if batch.attributes & CONTROL:
            if marker(batch) is ABORT:
                aborting.discard(batch.producer_id)
        elif not (batch.attributes & TRANSACTIONAL and batch.producer_id in aborting):
            found += batch.records
    return found


def committed(client: Client, topic: str, **options: Any) -> list[str]:
    """The values that a read_committed consumer gets now."""

    options["IsolationLevel"] = READ_COMMITTED

    def read() -> list[list[str]]:
        offset = client.start_offset(topic)
        end, found = stable_offset(client, topic), []
        while offset < end:
            partition = ok(log.fetch(client, topic, offset, **options))
            found += [each for each in visible(partition) if (each.offset or 0) >= offset]
            fetched = batches.parse(partition["Records"])
            assert fetched, f"nothing at offset {offset}, though {end} is stable"
            offset = fetched[-1].last_offset + 1
        return [[(record.value or b"").decode() for record in found]]

    return wait.until("a read", read, ignoring=UNSETTLED)[0]


def stable_commit(client: Client, group: str, topic: str, stable: bool = True) -> int | Error:
    """A group's offset, asked for with `require_stable` or without."""

    def ask() -> Message:
        asked = [{"GroupId": group, "Topics": [{"Name": topic, "PartitionIndexes": [0]}]}]
        to = client.coordinator(group)[1]
        reply = client.call("OffsetFetch", 9, to=to, Groups=asked, RequireStable=stable)
        return dict(reply["Groups"][0])

    partition = ok(retrying(ask))["Topics"][0]["Partitions"][0]
    assert not error(partition) or partition["CommittedOffset"] == -1, partition
    return error(partition) or int(partition["CommittedOffset"])


def producers(client: Client, topic: str) -> dict[int, Message]:
    """What DescribeProducers says, by producer id."""
    asked = [{"Name": topic, "PartitionIndexes": [0]}]
    reply = client.call("DescribeProducers", 0, to=client.leader_address(topic), Topics=asked)
    active = ok(reply["Topics"][0]["Partitions"][0])["ActiveProducers"]
    return {each["ProducerId"]: each for each in active}


def marker_request(topic: str, producer: Message, result: bool = ABORT) -> Message:
    """What `kafka-transactions.sh abort` makes of a producer that DescribeProducers gave."""
    fields = {
        "ProducerId": producer["ProducerId"],
        "ProducerEpoch": producer["ProducerEpoch"],
        "CoordinatorEpoch": max(producer["CoordinatorEpoch"], 0),
        "TransactionResult": result,
        "Topics": [{"Name": topic, "PartitionIndexes": [0]}],
    }
    return {"Markers": [fields]}


def write_marker(client: Client, topic: str, producer: Message, result: bool = ABORT) -> Error:
    request = marker_request(topic, producer, result)
    reply = client.call("WriteTxnMarkers", 2, to=client.leader_address(topic), **request)
    return error(reply["Markers"][0]["Topics"][0]["Partitions"][0])
