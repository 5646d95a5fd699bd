"""Share sessions: epochs, the set of partitions, and the ways a session ends."""

import uuid

import pytest

from harness.client import Topic
from harness.differential import differential
from harness.share import ACCEPT, CLOSE, OPEN, Queue


def shown(reply):
    return {partition: str(held) for partition, held in reply.acquired.items()}


@differential
def test_requests_without_a_session(side):
    member = Queue.create(side, side.name, 3).member()
    side.see("fetch", member.fetch([0], epoch=1).error)
    side.see("closing fetch", member.fetch(epoch=CLOSE).error)
    side.see("acknowledge", member.ack((0, 0, ACCEPT), epoch=1))
    side.see("closing acknowledge", member.close())
    side.see("afterwards", str(member.take(3)))


@differential
def test_an_acknowledgement_cannot_open_a_session(side):
    member = Queue.create(side, side.name, 3).member()
    side.see("without a session", member.ack((0, 0, ACCEPT), epoch=OPEN))
    member.take(3)
    side.see("with one", member.ack((0, 0, ACCEPT), epoch=OPEN))
    side.see("the session goes on", member.ack((0, 2, ACCEPT)))


@differential
def test_an_opening_fetch_cannot_acknowledge(side):
    queue = Queue.create(side, side.name, 3)
    member = queue.member()
    member.take(3)
    side.see("error", member.fetch(epoch=OPEN, acks={0: [(0, 2, ACCEPT)]}).error)
    side.see("close", member.close())
    side.see("nothing was accepted", str(queue.member().take(3)))


@pytest.mark.parametrize("error", [-1, 1, 1000], ids=["replayed", "skipped", "far"])
@differential
def test_a_wrong_session_epoch_changes_nothing(side, error):
    queue = Queue.create(side, side.name, 3)
    member = queue.member()
    member.take(3)
    member.fetch()
    wrong = member.session_epoch + error
    side.see("fetch", member.fetch(epoch=wrong, acks={0: [(0, 2, ACCEPT)]}).error)
    side.see("acknowledge", member.ack((0, 2, ACCEPT), epoch=wrong))
    side.see("the right epoch", member.ack((0, 0, ACCEPT)))
    member.close()
    side.see("left", str(queue.member().take(2)))


@differential
def test_a_session_epoch_below_minus_one(side):
    member = Queue.create(side, side.name, 1).member()
    member.take(1)
    side.see("fetch", member.fetch(epoch=-2).error)
    side.see("acknowledge", member.ack((0, 0, ACCEPT), epoch=-2))


@differential
def test_both_apis_share_one_epoch(side):
    member = Queue.create(side, side.name, 2).member()
    member.take(2)
    epoch = member.session_epoch
    side.see("acknowledge", member.ack((0, 0, ACCEPT), epoch=epoch))
    side.see("fetch at the same epoch", member.fetch(epoch=epoch).error)
    side.see("fetch at the next", member.fetch(epoch=epoch + 1).error)
    side.see("acknowledge again", member.ack((1, 1, ACCEPT), epoch=epoch + 2))


@differential
def test_a_new_session_keeps_the_locks_of_the_old(side):
    queue = Queue.create(side, side.name, 3)
    member = queue.member()
    member.take(3)
    side.see("reopened", str(member.fetch(epoch=OPEN).held))
    side.see("another member", str(queue.member().drain()))
    side.see("accept", member.ack((0, 2, ACCEPT)))


@pytest.mark.parametrize("api", ["fetch", "acknowledge"])
@differential
def test_closing_applies_acks_and_releases_the_rest(side, api):
    queue = Queue.create(side, side.name, 5)
    member = queue.member()
    member.take(5)
    queue.write(2)
    reply = getattr(member, api)(acks={0: [(0, 1, ACCEPT)]}, epoch=CLOSE)
    side.see("close", [reply.outcome, str(reply.held)])
    side.see("the session", member.fetch(epoch=1).error)
    side.see("another member", str(queue.member().take(5)))


@differential
def test_a_dropped_connection_releases(side):
    queue = Queue.create(side, side.name, 3)
    member = queue.member()
    member.take(3)
    member.connection.close()
    side.see("another member", str(queue.member().take(3)))
    member.connection = side.connect()
    side.see("the session", member.ack((0, 2, ACCEPT)))


@differential
def test_a_session_may_be_used_on_two_connections(side):
    queue = Queue.create(side, side.name, 3)
    member = queue.member()
    member.take(3)
    opening, member.connection = member.connection, side.connect()
    side.see("on the second", member.ack((0, 0, ACCEPT)))
    other = queue.member()
    opening.close()
    side.see("released once the first closes", str(other.drain(3)))


@differential
def test_partitions_join_a_session_later(side):
    member = Queue.create(side, side.name, 2, partitions=2).member()
    side.see("first", shown(member.next([0])))
    side.see("nothing more", shown(member.fetch()))
    side.see("added", shown(member.next([1])))


@differential
def test_a_forgotten_partition_keeps_its_locks_and_takes_acks(side):
    queue = Queue.create(side, side.name, 4)
    member = queue.member()
    member.take(4)
    member.fetch(forget=[0])
    queue.write(2)
    side.see("fetched", str(member.drain()))
    side.see("accept", member.ack((0, 1, ACCEPT)))
    side.see("close", member.close())
    side.see("another member", str(queue.member().drain()))


@differential
def test_a_partition_named_only_for_its_acks_joins_the_session(side):
    queue = Queue.create(side, side.name, 10)
    member = queue.member()
    member.take(10)
    member.fetch(forget=[0])
    assert not member.fetch(acks={0: [(0, 9, ACCEPT)]}).outcome
    queue.write(2)
    joined = member.take(2)
    assert str(joined) == "10-11#1"
    member.fetch(forget=[0])
    queue.write(2)
    assert not member.drain()
    side.see("another member", str(queue.member().take(2)))


@differential
def test_one_fetch_acknowledges_and_forgets(side):
    queue = Queue.create(side, side.name, 10)
    member = queue.member()
    member.take(10)
    queue.write(3)
    reply = member.fetch(acks={0: [(0, 9, ACCEPT)]}, forget=[0])
    assert not reply.outcome
    assert not reply.held
    member.close()
    side.see("another member", str(queue.member().take(3)))


@differential
def test_a_partition_named_twice_is_answered_once(side):
    queue = Queue.create(side, side.name, 3)
    member = queue.member()
    member.take(3)
    accept = {"FirstOffset": 0, "LastOffset": 2, "AcknowledgeTypes": [ACCEPT]}
    entries = [{"PartitionIndex": 0}, {"PartitionIndex": 0, "AcknowledgementBatches": [accept]}]
    topics = [{"TopicId": queue.topic.id, "Partitions": [entry]} for entry in entries]
    side.see("acks", member.fetch(Topics=topics).ack_errors)
    member.close()
    side.see("left", str(queue.member().drain()))


@differential
def test_a_fetch_that_can_take_nothing_does_not_wait(side):
    member = Queue.create(side, side.name, 3).member()
    hour = {"MaxWaitMs": 3_600_000}
    side.see("no partitions", shown(member.fetch([], **hour)))
    side.see("no records", shown(member.fetch([0], MaxRecords=0, **hour)))
    side.see("no bytes", shown(member.fetch(MaxBytes=0, **hour)))
    side.see("afterwards", str(member.take(3)))


@differential
def test_an_unknown_topic_id(side):
    member = Queue.create(side, side.name).member()
    member.topic = Topic("missing", uuid.uuid4(), 1)
    side.see("fetch", member.fetch().errors)
    side.see("acknowledge", member.ack((0, 0, ACCEPT)))


@differential
def test_an_unknown_partition_spoils_only_itself(side):
    member = Queue.create(side, side.name, 3).member()
    reply = member.next([0, 7])
    side.see("fetch", [shown(reply), reply.errors])
    side.see("acks", member.acknowledge({0: [(0, 2, ACCEPT)], 7: [(0, 0, ACCEPT)]}).ack_errors)


@differential
def test_malformed_group_and_member_ids(side):
    member = Queue.create(side, side.name, 3).member()
    cases = {
        "null group": {"GroupId": None},
        "empty group": {"GroupId": ""},
        "null member": {"MemberId": None},
        "empty member": {"MemberId": ""},
        "long member": {"MemberId": "m" * 37},
    }
    for label, fields in cases.items():
        fetch = member.fetch(epoch=OPEN, **fields)
        side.see(label, [fetch.error, member.acknowledge({}, epoch=CLOSE, **fields).error])
    side.see("afterwards", str(member.take(3, epoch=OPEN)))


@differential
def test_a_group_that_nobody_joined_gets_nothing(side):
    stranger = Queue.create(side, side.name, 3).stranger()
    reply = stranger.fetch(MaxWaitMs=2000)
    side.see("fetch", [reply.error, str(reply.held)])


@differential
def test_version_1_does_the_same(side):
    queue = Queue.create(side, side.name, 4)
    member = queue.member(version=1)
    reply = member.next(MaxRecords=4)
    side.see("fetch", [str(reply.held), reply.raw["AcquisitionLockTimeoutMs"]])
    side.see("accept", member.ack((0, 1, ACCEPT)))
    side.see("accept on a fetch", member.fetch(acks={0: [(2, 2, ACCEPT)]}).outcome)
    side.see("close", member.close())
    side.see("left", str(queue.member(version=1).take(1)))
