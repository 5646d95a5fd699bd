"""Transactions in the older protocol and in KIP-890's second version."""

import re
import time

import pytest

from harness import batches, java, wait
from harness.batches import CONTROL, TRANSACTIONAL, Record
from harness.client import ok
from harness.differential import differential
from streams import log, transactions
from streams.groups import ClassicMember, Group, Member, share_out
from streams.log import Producer, error
from streams.transactions import (
    ABORT,
    COMMIT,
    OLD,
    PROTOCOLS,
    READ_COMMITTED,
    READ_UNCOMMITTED,
    V2,
    Transactional,
    committed,
    retrying,
    stable_commit,
    stable_offset,
)

both_protocols = pytest.mark.parametrize("protocol", PROTOCOLS)
RESULTS = {"commit": COMMIT, "abort": ABORT}


def producer_of(side, suffix="", protocol=V2, **options):
    return Transactional(side, side.name + suffix, protocol).start(**options)


def start(side, protocol=V2, partitions=1, **options):
    side.create_topic(side.name, partitions)
    return producer_of(side, "", protocol, **options)


def stored(side):
    return batches.parse(ok(log.fetch(side, side.name, 0))["Records"])


def layout(side):
    """Each batch's first value, or the kind of its marker, and its producer's epoch."""
    kinds = {COMMIT: "COMMIT", ABORT: "ABORT"}
    return [
        f"{kinds.get(transactions.marker(b)) or b.records[0].value.decode()}@{b.producer_epoch}"
        for b in stored(side)
    ]


def ends(side):
    return stable_offset(side, side.name), side.end_offset(side.name)


def is_recent(unix_ms):
    return abs(time.time() - unix_ms / 1000) < 600


# Ids and epochs


@differential
def test_the_second_version_of_transactions_is_announced(side):
    reply = side.call("ApiVersions", 4, ClientSoftwareName="raw", ClientSoftwareVersion="1")
    name = "transaction.version"
    [supported] = (each for each in reply["SupportedFeatures"] if each["Name"] == name)
    [finalized] = (each for each in reply["FinalizedFeatures"] if each["Name"] == name)
    side.see("levels", [supported["MaxVersion"], finalized["MaxVersionLevel"]])
    side.see("has an epoch", reply["FinalizedFeaturesEpoch"] >= 0)


@differential
def test_a_transactional_id_keeps_its_producer_id_and_counts_epochs(side):
    starts = [producer_of(side) for _ in range(3)]
    side.see("epochs", [each.epoch for each in starts])
    side.see("ids", len({each.id for each in starts}))
    others = [producer_of(side, "-other"), Producer.register(side)]
    side.see("ids with two others", len({each.id for each in (*starts, *others)}))
    side.see("state", starts[0].state())


@differential
def test_a_producer_names_the_epoch_that_it_has(side):
    producer = producer_of(side).start()

    def name(label, version=None, **claim):
        asking = producer.but(**claim)
        side.see(label, asking.init(naming=True, version=version) or asking.epoch)

    name("the current", epoch=1)
    name("the last, as a retry", epoch=1)
    name("an older one", epoch=0)
    name("an older one, in version 3", 3, epoch=0)
    name("a later one", epoch=3)
    name("another producer id", id=producer.id + 10**6, epoch=2)
    name("an id without an epoch", epoch=-1)
    name("an epoch without an id", id=-1, epoch=2)
    side.see("none", producer.start().epoch)
    name("the last, after a start that named none", epoch=2)
    name("an unknown transactional id", name=f"{side.name}-new", epoch=7)


@differential
def test_bad_timeouts_and_transactional_ids(side):
    producer = Transactional(side, side.name)
    timeouts = {"negative": -1, "zero": 0, "15 minutes": 900_000, "an hour": 3_600_000}
    for label, timeout_ms in (timeouts | {"24 days": 2**31 - 1}).items():
        side.see(label, producer.init(timeout_ms))
    reply = side.call("InitProducerId", 5, TransactionalId="", TransactionTimeoutMs=1000)
    side.see("an empty id", [error(reply), reply["ProducerId"], reply["ProducerEpoch"]])


@both_protocols
@differential
def test_a_new_producer_aborts_and_fences_the_one_before(side, protocol):
    zombie = start(side, protocol)
    zombie.write(side.name, b"zombie")
    successor = producer_of(side, "", protocol)
    side.see("successor", [successor.id == zombie.id, successor.epoch, successor.state()])
    side.see("produce", zombie.send(side.name, b"late"))
    side.see("enrol", [zombie.enrol(side.name, version=version) for version in (1, 2)])
    side.see("enrol a group", [zombie.enrol_group(side.name, version) for version in (1, 2)])
    side.see("offset", zombie.send_offset(side.name, side.name, 1))
    side.see("commit", [zombie.end(COMMIT, version) for version in (1, 2, None)])
    side.see("abort", zombie.end(ABORT))
    side.see("recover", zombie.init(naming=True))
    successor.write(side.name, b"successor")
    successor.commit()
    side.see("log", layout(side))
    assert committed(side, side.name) == ["successor"]


@differential
def test_a_zombie_returns_before_its_successor_has_started(side):
    zombie = start(side, V2)
    zombie.write(side.name, b"zombie")
    # Kafka aborts, and tells the successor to ask again.
    side.call("InitProducerId", 5, TransactionalId=side.name, TransactionTimeoutMs=60_000)
    wait.until_equal(lambda: ends(side), (2, 2))
    side.see("abort", zombie.but().end(ABORT))
    side.see("recover", zombie.but().init(naming=True))


@differential
def test_a_zombie_tries_to_recover_inside_its_successors_transaction(side):
    zombie = start(side, V2)
    successor = producer_of(side)
    successor.write(side.name, b"successor")
    side.see("answer, and the transaction", [zombie.init(naming=True), successor.state()])


@both_protocols
@differential
def test_a_fenced_producer_cannot_write_where_no_marker_went(side, protocol):
    zombie = start(side, protocol)
    successor = producer_of(side, "", protocol)
    side.see("before the successor enrols", zombie.send(side.name, b"late"))
    assert not successor.enrol(side.name)
    side.see("after", zombie.send(side.name, b"late"))
    assert ends(side) == (0, 0)


@differential
def test_a_producer_recovers_inside_its_own_transaction(side):
    producer = start(side)
    producer.write(side.name, b"first")
    side.see("answer", [producer.init(naming=True), producer.epoch, producer.state()])
    side.see("log", layout(side))
    assert (ends(side), committed(side, side.name)) == ((2, 2), [])


# Ending


@both_protocols
@pytest.mark.parametrize("state", ["Empty", "Ongoing", "CompleteCommit", "CompleteAbort"])
@differential
def test_an_end_in_each_state(side, protocol, state):
    """Sees the answer, the epoch that the producer has then, and the coordinator's state."""
    side.create_topic(side.name)
    for verb, result in RESULTS.items():
        for label, shift in {"the current": 0, "the last": -1, "the next": 1}.items():
            producer = producer_of(side, f"-{verb}{shift}", protocol).start()
            if state != "Empty":
                producer.write(side.name, b"x")
            if state.startswith("Complete"):
                producer.finish(state == "CompleteCommit")
            asking = producer.but(epoch=producer.epoch + shift)
            seen = [asking.end(result), asking.epoch - producer.epoch, producer.state()]
            side.see(f"{verb} with {label} epoch", seen)


@both_protocols
@differential
def test_requests_of_a_producer_that_the_coordinator_does_not_know(side, protocol):
    producer = start(side, protocol)
    strangers = {
        "producer id": producer.but(id=producer.id + 10**6),
        "transactional id": producer.but(name=f"{side.name}-absent"),
    }
    for label, stranger in strangers.items():
        side.see(f"{label}: enrol", [stranger.enrol(side.name), stranger.enrol_group(side.name)])
        side.see(f"{label}: produce", stranger.send(side.name, b"x"))
        side.see(f"{label}: offset", stranger.send_offset(side.name, side.name, 1))
        side.see(f"{label}: end", [stranger.end(COMMIT), stranger.end(ABORT)])
    assert (ends(side), producer.state()) == ((0, 0), "Empty")


@differential
def test_a_saved_transaction_is_committed_twice_in_the_older_version(side):
    """As Flink does after a restore."""
    producer = start(side, V2)
    producer.write(side.name, b"saved")
    restored = producer.but(protocol=OLD)
    side.see("answers", [restored.end(COMMIT), restored.end(COMMIT), restored.state()])
    side.see("log", layout(side))


@differential
def test_a_late_end_does_not_touch_the_next_transaction(side):
    producer = start(side, V2)
    producer.write(side.name, b"first")
    late = producer.but()
    producer.commit()
    producer.write(side.name, b"second")
    side.see("answers", [late.end(COMMIT), late.end(ABORT)])
    assert (producer.state(), ends(side)) == ("Ongoing", (2, 3))


@differential
def test_a_late_end_of_the_older_protocol_on_an_earlier_connection(side):
    producer = start(side, OLD)
    earlier = side.connect()
    earlier.call("ApiVersions", 2)
    producer.write(side.name, b"first")
    producer.commit()
    producer.write(side.name, b"second")
    answer = error(earlier.call("EndTxn", 4, Committed=True, **producer.who))
    side.see("answer, and the next transaction", [answer, producer.state()])
    side.see("a commit on a new connection", producer.end(COMMIT))


@both_protocols
@differential
def test_transactions_follow_each_other_without_waiting_for_markers(side, protocol):
    producer = start(side, protocol, partitions=2)
    for n in range(9):
        for partition in range(2):
            producer.write(side.name, b"%d" % n, partition=partition)
        assert not producer.end(n % 3 != 1)
    side.see("state", [producer.state(), producer.epoch])
    side.see("ends", [side.end_offset(side.name, partition) for partition in range(2)])
    assert committed(side, side.name) == list("023568")


@both_protocols
@differential
def test_a_transaction_that_outlasts_its_timeout_is_aborted(side, protocol):
    side.create_topic(side.name)
    Group(side, side.name)
    idle = producer_of(side, "-idle", protocol, timeout_ms=1)
    producer = producer_of(side, "", protocol, timeout_ms=5000)
    producer.write(side.name, b"slow")
    assert not producer.commit_offset(side.name, side.name, 1)
    producer.await_state("CompleteAbort")
    side.see("log", layout(side))
    assert (ends(side), committed(side, side.name)) == ((2, 2), [])
    assert stable_commit(side, side.name, side.name) == -1
    side.see("produce", producer.send(side.name, b"late"))
    side.see("commit", producer.but().end(COMMIT))
    side.see("abort", producer.but().end(ABORT))
    side.see("recover", [producer.init(naming=True), producer.epoch])
    side.see("a producer with no transaction", [idle.state(), idle.describe()["ProducerEpoch"]])


# Writing


@differential
def test_a_batch_for_a_partition_that_is_not_enrolled(side):
    producer = start(side, OLD, partitions=2)
    for label in ("with no transaction", "with another partition enrolled"):
        side.see(label, [producer.send(side.name, b"x", version=v) for v in (3, 10, 11)])
        assert not producer.enrol(side.name, 1)
    assert ends(side) == (0, 0)
    side.see("in the second version", producer.send(side.name, b"x", version=12))
    side.see("enrolled", sorted(producer.describe()["Topics"][0]["Partitions"]))


@differential
def test_enrolling_a_partition_that_does_not_exist(side):
    producer = start(side, OLD)
    side.see("beside one that does", producer.enrol_all(side.name, [0, 5]))
    side.see("of a missing topic", producer.enrol(f"{side.name}-absent"))
    side.see("state", producer.state())


@both_protocols
@pytest.mark.parametrize("verb", RESULTS)
@differential
def test_a_batch_that_arrives_after_the_end(side, protocol, verb):
    producer = start(side, protocol)
    producer.write(side.name, b"first")
    late = producer.but()
    producer.finish(RESULTS[verb])
    side.see("a new batch", late.send(side.name, b"late"))
    side.see("a repeated batch", late.send(side.name, b"first", sequence=0))
    side.see("state", producer.state())
    assert ends(side) == (2, 2)


@differential
def test_a_late_batch_does_not_join_the_next_transaction(side):
    producer = start(side, V2)
    producer.write(side.name, b"first")
    late = producer.but()
    producer.abort()
    assert not producer.commit_offset(side.name, side.name, 1)
    side.see("before its first batch", late.send(side.name, b"late"))
    producer.write(side.name, b"second")
    side.see("after it", late.send(side.name, b"late"))
    producer.commit()
    assert committed(side, side.name) == ["second"]


@differential
def test_a_plain_batch_inside_an_open_transaction(side):
    producer = start(side)
    producer.write(side.name, b"inside")
    side.see("of its producer", producer.send(side.name, b"plain", attributes=0))
    side.see("of another", side.produce(side.name, [b"other"]))
    producer.abort()
    side.see("afterwards", producer.send(side.name, b"plain", attributes=0))
    side.see("committed", committed(side, side.name))


@both_protocols
@differential
def test_sequences_in_and_across_transactions(side, protocol):
    producer = start(side, protocol)

    def send(*sequences):
        assert protocol == V2 or not producer.enrol(side.name)
        return [producer.send(side.name, b"%d" % n, sequence=n) for n in sequences]

    side.see("in the first", send(0, 0, 2, 1, 0))
    producer.commit()
    side.see("in the second", send(5, 2, 0))
    producer = producer_of(side, "-other", protocol)
    side.see("a first batch that overtook another", send(1))


@differential
def test_a_producer_cannot_write_a_marker_or_leave_out_its_transactional_id(side):
    producer = start(side, OLD)
    producer.write(side.name, b"open")
    forged = Record(bytes(6), b"\0\0\0\1")
    side.see("a marker", producer.send(side.name, forged, attributes=TRANSACTIONAL | CONTROL))
    who = {"producer_id": producer.id, "producer_epoch": producer.epoch, "base_sequence": 1}
    batch = batches.build([b"x"], attributes=TRANSACTIONAL, **who)
    side.see("no transactional id", log.write(side, side.name, batch))
    assert ends(side) == (0, 1)


@both_protocols
@differential
def test_the_bytes_and_offsets_of_markers(side, protocol):
    side.create_topic(side.name, 3, config={"compression.type": "gzip"})
    producer = producer_of(side, "", protocol)
    assert not producer.enrol(side.name, 1)
    for result in (COMMIT, ABORT):
        producer.write(side.name, b"a", b"b", codec="lz4")
        producer.finish(result)
    for batch in stored(side):
        header = [batch.last_offset, hex(batch.attributes), batch.producer_id == producer.id]
        side.see(f"batch {batch.base_offset}", [*header, batch.producer_epoch, batch.base_sequence])
        if batch.attributes & CONTROL:
            [record] = batch.records
            # The value ends with the coordinator's epoch, which in Guichet is a term of Raft.
            value = [record.value[:2], len(record.value), record.value[2] < 0x80]
            rest = [record.headers, is_recent(record.timestamp)]
            side.see(f"marker {record.offset}", [record.key, *value, *rest])
    side.see("an enrolled partition with no records", side.end_offset(side.name, 1))
    side.see("another partition", side.end_offset(side.name, 2))


# Reading


def interleave(side):
    """Leaves a transaction open at offset 10, and returns its producer and all by their ids."""
    side.create_topic(side.name)
    a, b, c = producer_of(side, "a", OLD), producer_of(side, "b"), producer_of(side, "c")
    side.produce(side.name, [b"plain0"])
    a.write(side.name, b"a1")
    b.write(side.name, b"b2")
    a.write(side.name, b"a3")
    b.commit()
    b.write(side.name, b"b5")
    a.abort()
    a.write(side.name, b"a7")
    b.abort()
    a.commit()
    c.write(side.name, b"c10")
    b.write(side.name, b"b11")
    b.abort()
    side.produce(side.name, [b"plain13"])
    return c, {a.id: "a", b.id: "b", c.id: "c"}


@differential
def test_a_fetch_at_each_isolation_level(side):
    last, names = interleave(side)

    def see(label, offset, level=READ_COMMITTED):
        partition = ok(log.fetch(side, side.name, offset, IsolationLevel=level))
        fetched = log.offsets_in(partition)
        side.see(f"{label}: ends", [partition["LastStableOffset"], partition["HighWatermark"]])
        side.see(f"{label}: offsets", fetched)
        # Kafka also lists some that begin after the last record, which no client uses.
        aborted = {
            f"{names[each['ProducerId']]}{each['FirstOffset']}"
            for each in partition["AbortedTransactions"] or []
            if each["FirstOffset"] <= max(fetched, default=-1)
        }
        side.see(f"{label}: aborted", aborted)

    see("uncommitted", 0, READ_UNCOMMITTED)
    for offset in (0, 3, 7, 9, 10, 12, 14):
        see(f"from {offset}", offset)
    side.see("past the end", log.offsets_in(log.fetch(side, side.name, 15, IsolationLevel=1)))
    assert committed(side, side.name) == ["plain0", "b2", "a7"]
    last.commit()
    see("after the commit", 10)
    everything = ["plain0", "b2", "a7", "c10", "plain13"]
    assert committed(side, side.name) == everything
    assert committed(side, side.name, each=1) == everything, "one batch at a time"


@differential
def test_a_waiting_fetch_is_answered_by_the_commit(side):
    producer = start(side)
    producer.write(side.name, b"first")
    reader = side.connect()
    # If it waited so long, the connection would time out.
    request = log.fetch_request(side.name, [0], IsolationLevel=1, MinBytes=1, MaxWaitMs=600_000)
    reader.send("Fetch", 12, **request)
    producer.write(side.name, b"second")
    producer.commit()
    [partition] = log.fetched(reader.receive())
    side.see("answer", [log.offsets_in(partition), partition["LastStableOffset"]])


@differential
def test_offsets_are_listed_at_each_isolation_level(side):
    producer = start(side)
    then = int(time.time() * 1000) - 60_000
    side.produce(side.name, [Record(b"before", timestamp=then)])
    producer.write(side.name, Record(b"inside", timestamp=then + 10))
    side.produce(side.name, [Record(b"behind", timestamp=then + 20)])
    queries = {"earliest": log.EARLIEST, "latest": log.LATEST, "newest": log.MAX_TIMESTAMP}
    queries |= {"before": then, "inside": then + 10, "behind": then + 20, "later": then + 30}

    def see(when):
        for label, query in queries.items():
            found = [log.look_up(side, side.name, query, IsolationLevel=n) for n in (0, 1)]
            side.see(f"{when}: {label}", [ok(each)["Offset"] for each in found])

    see("open")
    producer.abort()
    see("aborted")


@differential
def test_records_are_deleted_from_under_an_open_transaction(side):
    producer = start(side)
    for value in (b"0", b"1", b"2"):
        producer.write(side.name, value)
    side.delete_records(side.name, 2)
    side.see("open", [side.start_offset(side.name), *ends(side)])
    producer.abort()
    side.see("aborted", [side.start_offset(side.name), *ends(side)])
    assert committed(side, side.name) == []


# Offsets


def offsets(side):
    """With `require_stable`, and without."""
    return [stable_commit(side, side.name, side.name, stable) for stable in (True, False)]


@both_protocols
@differential
def test_offsets_are_pending_until_the_marker(side, protocol):
    producer, group = start(side, protocol), Group(side, side.name)
    for offset, (verb, result) in enumerate(RESULTS.items(), 5):
        assert not producer.commit_offset(side.name, side.name, 1)
        assert not producer.commit_offset(side.name, side.name, offset)
        side.see(f"before the {verb}", offsets(side))
        side.see(f"all before the {verb}", group.committed())
        producer.finish(result)
        side.see(f"after the {verb}", offsets(side))
    assert offsets(side) == [5, 5]


@differential
def test_only_a_pending_partition_is_unstable(side):
    producer, group = start(side, partitions=2), Group(side, side.name)
    assert not any(group.commit(side.name, 3, partition) for partition in range(2))
    assert not producer.commit_offset(side.name, side.name, 5)
    for label, topics in {
        "named": [{"Name": side.name, "PartitionIndexes": [0, 1]}],
        "all": None,
    }.items():
        reply = group.call("OffsetFetch", 7, GroupId=side.name, Topics=topics, RequireStable=True)
        found = reply["Topics"][0]["Partitions"]
        side.see(label, {p["PartitionIndex"]: [error(p), p["CommittedOffset"]] for p in found})


@differential
def test_the_offset_that_was_written_last_wins(side):
    one, group = start(side), Group(side, side.name)
    other = producer_of(side, "-other")
    assert not one.commit_offset(side.name, side.name, 9)
    assert not group.commit(side.name, 7)
    side.see("a plain commit meanwhile", offsets(side))
    one.commit()
    assert offsets(side) == [7, 7]

    assert not one.commit_offset(side.name, side.name, 20)
    assert not other.commit_offset(side.name, side.name, 10)
    other.commit()
    side.see("the later of two transactions has ended", offsets(side))
    one.commit()
    side.see("both have", offsets(side))


@both_protocols
@differential
def test_an_offset_outside_a_transaction(side, protocol):
    producer = start(side, protocol)
    Group(side, side.name)
    side.see("not enrolled", [producer.send_offset(side.name, side.name, 1, v) for v in (3, 4)])
    assert not producer.commit_offset(side.name, side.name, 2)
    side.see("of a missing topic", producer.send_offset(side.name, f"{side.name}-absent", 2))
    late = producer.but()
    producer.abort()
    side.see("after the abort", late.send_offset(side.name, side.name, 3))
    assert (offsets(side), producer.state()) == ([-1, -1], "CompleteAbort")


@differential
def test_offsets_of_a_stale_member_of_a_classic_group(side):
    producer, group = start(side), Group(side, side.name)

    def see(label, offset, **changes):
        side.see(label, producer.commit_offset(side.name, side.name, offset, **who | changes))

    who = {"MemberId": "absent", "GenerationIdOrMemberEpoch": 1}
    see("before the group exists", 1)
    member = ClassicMember(group, "static").settle_alone()
    who = {"MemberId": member.id, "GenerationIdOrMemberEpoch": member.generation}
    see("no member named", 2, MemberId="", GenerationIdOrMemberEpoch=-1)
    see("the member", 3)
    ClassicMember(group).start_join()
    group.await_classic("PreparingRebalance", 2)
    see("in a rebalance", 4)
    see("another generation", 5, GenerationIdOrMemberEpoch=member.generation + 1)
    see("an unknown member", 6, MemberId="absent")
    see("a replaced instance", 7, MemberId="absent", GroupInstanceId="static")
    producer.commit()
    assert offsets(side) == [4, 4]


@differential
def test_offsets_of_a_stale_member_of_a_consumer_group(side):
    producer, member = start(side), Member(Group(side, side.name))
    assert not member.join(side.name)
    share_out([member], 1)

    def see(label, offset, id=member.id, epoch=member.epoch):
        who = {"MemberId": id, "GenerationIdOrMemberEpoch": epoch}
        side.see(label, producer.commit_offset(side.name, side.name, offset, **who))

    see("no member named", 1, "", -1)
    see("the member", 2)
    see("an earlier epoch", 3, epoch=0)
    see("a later epoch", 4, epoch=member.epoch + 1)
    see("an unknown member", 5, "absent")
    producer.commit()
    assert offsets(side) == [2, 2]


@pytest.mark.parametrize("what", ["offset", "group"])
@differential
def test_a_deletion_takes_pending_offsets_too(side, what):
    producer, group = start(side), Group(side, side.name)
    assert not group.commit(side.name, 3)
    assert not producer.commit_offset(side.name, side.name, 5)
    side.see("answer", group.delete() if what == "group" else group.delete_offset(side.name))
    side.see("open", offsets(side))
    producer.commit()
    side.see("committed", offsets(side))


# Administration


@both_protocols
@differential
def test_producers_are_described(side, protocol):
    producer, plain = start(side, protocol), Producer.register(side)

    def see(label, id):
        found = transactions.producers(side, side.name)[id]
        numbers = [found[key] for key in ("ProducerEpoch", "LastSequence", "CurrentTxnStartOffset")]
        side.see(label, [*numbers, is_recent(found["LastTimestamp"])])
        side.see(f"{label}: has a coordinator's epoch", found["CoordinatorEpoch"] >= 0)

    side.see("at first", transactions.producers(side, side.name))
    side.produce(side.name, [b"anonymous"])
    log.write(side, side.name, plain.batch(0, 3))
    producer.write(side.name, b"a", b"b")
    producer.write(side.name, b"c")
    see("idempotent", plain.id)
    see("open", producer.id)
    producer.commit()
    see("committed", producer.id)
    side.see("producers", len(transactions.producers(side, side.name)))
    asked = [{"Name": name, "PartitionIndexes": [7]} for name in (side.name, f"{side.name}-absent")]
    topics = side.call("DescribeProducers", 0, Topics=asked)["Topics"]
    side.see("missing", {topic["Name"]: error(topic["Partitions"][0]) for topic in topics})


@differential
def test_a_transaction_is_described(side):
    producer = start(side, partitions=3, timeout_ms=123_456)

    def see(label):
        found = ok(producer.describe())
        assert (found["TransactionalId"], found["ProducerId"]) == (side.name, producer.id)
        keys = ("TransactionState", "TransactionTimeoutMs", "ProducerEpoch")
        side.see(label, [found[key] for key in keys])
        began = found["TransactionStartTimeMs"]
        side.see(f"{label}: began", "lately" if is_recent(began) else began)
        topics = {topic["Topic"]: set(topic["Partitions"]) for topic in found["Topics"]}
        # Which partition holds a group's offsets depends on how many there are.
        side.see(f"{label}: has offsets", bool(topics.pop("__consumer_offsets", None)))
        side.see(f"{label}: partitions", topics)

    see("new")
    for partition in (0, 2):
        producer.write(side.name, b"x", partition=partition)
    assert not producer.commit_offset(side.name, side.name, 1)
    see("open")
    producer.commit()
    see("committed")
    producer.start(654_321)
    see("started again")
    side.see("unknown", error(Transactional(side, f"{side.name}-absent").describe()))


@differential
def test_transactions_are_listed(side):
    side.create_topic(side.name)
    ours = {name: producer_of(side, f"-{name}") for name in ("new", "open", "done", "undone")}
    for name in ("open", "done", "undone"):
        ours[name].write(side.name, b"x")
    ours["done"].commit()
    ours["undone"].abort()
    ids = {producer.name: producer.id for producer in ours.values()}

    def see(label, **filters):
        reply = retrying(lambda: side.call("ListTransactions", 2, **filters))
        found = [each for each in reply["TransactionStates"] if each["TransactionalId"] in ids]
        assert all(each["ProducerId"] == ids[each["TransactionalId"]] for each in found)
        states = {each["TransactionalId"]: each["TransactionState"] for each in found}
        side.see(label, [error(reply), states, reply["UnknownStateFilters"]])

    see("all")
    see("two states", StateFilters=["Ongoing", "CompleteAbort"])
    see("states that pass", StateFilters=["PrepareCommit", "PrepareEpochFence", "Dead"])
    see("an unknown state", StateFilters=["ongoing"])
    see("an unknown state and a known", StateFilters=["Asleep", "Empty"])
    see("producer ids", ProducerIdFilters=[ours["new"].id, ours["done"].id])
    see("a state and an id", StateFilters=["Ongoing"], ProducerIdFilters=[ours["new"].id])
    see("open for any time", StateFilters=["Ongoing"], DurationFilter=0)
    see("open for an hour", StateFilters=["Ongoing"], DurationFilter=3_600_000)
    see("a pattern", TransactionalIdPattern=f"{side.name}-(un)?done")
    see("a pattern that matches a part", TransactionalIdPattern="done")
    see("an empty pattern", TransactionalIdPattern="")
    see("a bad pattern", TransactionalIdPattern="(")


@both_protocols
@differential
def test_an_administrator_aborts_a_transaction_in_one_partition(side, protocol):
    producer = start(side, protocol).start()
    producer.write(side.name, b"first")
    producer.commit()
    producer.write(side.name, b"stuck")
    side.produce(side.name, [b"behind"])
    found = transactions.producers(side, side.name)[producer.id]
    stale = found | {"ProducerEpoch": producer.epoch - 1}
    side.see("with an earlier epoch", transactions.write_marker(side, side.name, stale))
    assert ends(side) == (2, 4)
    side.see("answer", transactions.write_marker(side, side.name, found))
    wait.until_equal(lambda: committed(side, side.name), ["first", "behind"])
    side.see("its producer's commit", [producer.end(COMMIT), producer.state()])
    assert committed(side, side.name) == ["first", "behind"]
    missing = transactions.marker_request(f"{side.name}-absent", found)
    [answer] = side.call("WriteTxnMarkers", 2, **missing)["Markers"]
    side.see("a missing topic", error(answer["Topics"][0]["Partitions"][0]))


@differential
def test_an_administrators_abort_and_the_other_partitions(side):
    producer = start(side, OLD, partitions=2)
    for partition in range(2):
        producer.write(side.name, b"stuck", partition=partition)
    found = transactions.producers(side, side.name)[producer.id]
    assert not transactions.write_marker(side, side.name, found)
    producer.state()
    side.see("ends", [side.end_offset(side.name, partition) for partition in range(2)])
    found = transactions.producers(side, side.name)[producer.id]
    side.see("again", [transactions.write_marker(side, side.name, found), ends(side)])


@differential
def test_an_administrator_writes_a_commit_marker(side):
    producer = start(side, OLD)
    producer.write(side.name, b"open")
    found = transactions.producers(side, side.name)[producer.id]
    answer = transactions.write_marker(side, side.name, found, COMMIT)
    side.see("answer, and what is committed", [answer, committed(side, side.name)])


@differential
def test_transactions_command(side):
    producer = start(side)
    side.produce(side.name, [b"before"])
    producer.write(side.name, b"open")

    def run(words, *columns):
        printed = java.tool("TransactionsCommand", side.bootstrap, *words.split()).stdout
        header, *rows = (re.split(r" *\t", line.strip()) for line in printed.splitlines() if line)
        found = [dict(zip(header, row, strict=True)) for row in rows]
        ours = [row for row in found if row["ProducerId"] == str(producer.id)]
        return [[row[column] for column in columns] for row in ours]

    partition = f"--topic {side.name} --partition 0"
    side.see("list", run("list", "TransactionalId", "Coordinator", "TransactionState"))
    columns = ("ProducerEpoch", "TransactionState", "TransactionTimeoutMs", "TopicPartitions")
    side.see("describe", run(f"describe --transactional-id {side.name}", *columns))
    columns = ("ProducerEpoch", "LastSequence", "CurrentTransactionStartOffset")
    side.see("describe-producers", run(f"describe-producers {partition}", *columns))
    # With no time allowed, the tool asks the coordinator about every open transaction.
    assert run(f"find-hanging {partition} --max-transaction-timeout 0", "StartOffset") == []
