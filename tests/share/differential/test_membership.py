"""ShareGroupHeartbeat: joining, epochs, subscriptions and leaving."""

import pytest

from harness import wait
from harness.client import ok
from harness.differential import differential
from harness.errors import Error
from harness.share import ACCEPT, Queue, ask_coordinator, describe


def error(reply):
    return Error(reply["ErrorCode"])


def assigned(member, *topics):
    return {topic.name: member.assignment.get(topic.id, []) for topic in topics}


@differential
def test_the_first_heartbeat(side):
    queue = Queue.create(side, side.name, partitions=2)
    member = queue.stranger()
    reply = member.subscribe(side.name)
    side.see("id echoed", reply["MemberId"] == member.id)
    side.see("epoch is positive and small", 0 < reply["MemberEpoch"] < 2**24)
    side.see("interval", reply["HeartbeatIntervalMs"])
    side.see("assignment", member.assignment.get(queue.topic.id, []))


@differential
def test_an_assignment_is_sent_only_when_it_is_news_or_asked_for(side):
    queue = Queue.create(side, side.name, partitions=3)
    member = queue.member()
    member.await_assignment(queue.topic)
    epoch = member.member_epoch
    side.see("unchanged", member.heartbeat()["Assignment"])
    side.see("with topics", member.subscribe(side.name)["Assignment"] is not None)
    side.see("partitions", assigned(member, queue.topic))
    side.see("same epoch", member.member_epoch == epoch)


def settled_shares(queue, count):
    """How many partitions each of so many members has, once all have heard of each other."""
    members = [queue.member() for _ in range(count)]

    def stable():
        group = describe(queue.client, queue.group)
        epochs = [member.member_epoch for member in members]
        replies = [ok(member.heartbeat()) for member in members]
        return group["GroupEpoch"] == group["AssignmentEpoch"] and epochs == [
            reply["MemberEpoch"] for reply in replies
        ]

    wait.until("a stable assignment", stable)
    shares = [member.assignment[queue.topic.id] for member in members]
    assert {p for share in shares for p in share} == set(range(queue.topic.partitions))
    return sorted(map(len, shares))


@differential
def test_fewer_members_than_partitions(side):
    side.see("partitions of each", settled_shares(Queue.create(side, side.name, partitions=4), 2))


@differential
def test_more_members_than_partitions(side):
    side.see("partitions of each", settled_shares(Queue.create(side, side.name), 3))


@differential
def test_a_member_that_left_is_unknown_until_it_rejoins(side):
    queue = Queue.create(side, side.name)
    member = queue.member()
    epoch = member.member_epoch
    reply = member.leave()
    side.see("leave", [error(reply), reply["MemberEpoch"], reply["MemberId"] == member.id])
    side.see("heartbeat", error(member.heartbeat(MemberEpoch=epoch)))
    side.see("second leave", error(member.leave()))
    side.see("rejoin", error(member.heartbeat(MemberEpoch=0, SubscribedTopicNames=[side.name])))
    member.await_assignment(queue.topic)


@differential
def test_malformed_heartbeats_are_refused(side):
    queue = Queue.create(side, side.name)
    cases = {
        "no topics": {"SubscribedTopicNames": None},
        "empty topics": {"SubscribedTopicNames": []},
        "empty member id": {"MemberId": ""},
        "long member id": {"MemberId": "m" * 37},
        "empty group id": {"GroupId": ""},
        "empty rack": {"RackId": ""},
        "epoch -2": {"MemberEpoch": -2},
    }
    for label, fields in cases.items():
        reply = queue.stranger().heartbeat(**{"SubscribedTopicNames": [side.name], **fields})
        side.see(label, error(reply))
    side.see("group", error(describe(side, side.name)))


@differential
def test_a_foreign_member_id_is_unknown(side):
    queue = Queue.create(side, side.name)
    epoch = queue.member().member_epoch
    side.see("heartbeat", error(queue.stranger().heartbeat(MemberEpoch=epoch)))
    side.see("members", len(describe(side, side.name)["Members"]))


@differential
def test_a_heartbeat_to_a_missing_group(side):
    side.see("error", error(Queue.create(side, side.name).stranger().heartbeat(MemberEpoch=3)))


@differential
def test_only_the_current_and_the_previous_epoch_pass(side):
    queue = Queue.create(side, side.name)
    member = queue.member()
    epochs = [member.member_epoch]
    # Subscribing to a topic that does not exist raises the epoch exactly once.
    for missing in ("a", "b"):
        member.subscribe(side.name, side.name + missing)
        wait.until("a new epoch", lambda: ok(member.heartbeat())["MemberEpoch"] != epochs[-1])
        epochs.append(member.member_epoch)
    side.see("ahead", error(member.heartbeat(MemberEpoch=epochs[2] + 10)))
    side.see("two behind", error(member.heartbeat(MemberEpoch=epochs[0])))
    reply = member.heartbeat(MemberEpoch=epochs[1])
    side.see("previous", [error(reply), reply["MemberEpoch"] == epochs[2]])
    rejoined = member.heartbeat(MemberEpoch=0, SubscribedTopicNames=[side.name])
    side.see("rejoin", [error(rejoined), assigned(member, queue.topic)])


@differential
def test_the_assignment_follows_the_subscription(side):
    queue = Queue.create(side, side.name)
    other = side.create_topic(f"{side.name}-other", 2)
    member = queue.member()
    for label, topics in {"both": [queue.topic, other], "other": [other], "none": []}.items():
        member.subscribe(*(topic.name for topic in topics))
        member.await_assignment(*topics)
        side.see(label, assigned(member, queue.topic, other))


@differential
def test_a_topic_appears_grows_and_vanishes(side):
    queue = Queue.create(side, side.name)
    late = f"{side.name}-late"
    member = queue.stranger()
    member.subscribe(side.name, late)
    member.await_assignment(queue.topic)
    for label, change in {"appears": side.create_topic, "grows": side.add_partitions}.items():
        topic = change(late, 1 if label == "appears" else 3)
        member.await_assignment(queue.topic, topic)
        side.see(label, assigned(member, topic))
    side.delete_topic(late)
    member.await_assignment(queue.topic)
    side.see("vanishes", assigned(member, queue.topic, topic))


@differential
def test_a_recreated_topic_is_a_new_queue(side):
    queue = Queue.create(side, side.name, 5)
    member = queue.member()
    member.ack(*member.take(5).all(ACCEPT))
    side.delete_topic(side.name)
    member.await_assignment()
    member.topic = queue.topic = side.create_topic(side.name)
    queue.write(2)
    member.await_assignment(queue.topic)
    member.close()
    side.see("records", str(member.take(2)))


@differential
def test_a_silent_member_is_removed_and_keeps_its_locks(side):
    timing = {"share.heartbeat.interval.ms": 500, "share.session.timeout.ms": 4000}
    queue = Queue.create(side, side.name, 3, settings=timing)
    member = queue.member()
    side.see("interval", member.heartbeat()["HeartbeatIntervalMs"])
    member.take(3)
    wait.until("the member to expire", lambda: not describe(side, side.name)["Members"])
    side.see("heartbeat", error(member.heartbeat()))
    side.see("accept", member.ack((0, 2, ACCEPT)))


@differential
def test_locks_do_not_depend_on_membership(side):
    queue = Queue.create(side, side.name, 3)
    member = queue.member()
    member.take(3)
    member.leave()
    stranger = queue.stranger()
    side.see("after the leave", str(stranger.drain()))
    side.see("accept", member.ack((0, 2, ACCEPT)))
    queue.write(2)
    side.see("a stranger's fetch", str(stranger.take(2)))


@differential
def test_the_201st_member(side):
    queue = Queue.create(side, side.name)
    member = queue.stranger()
    join = {"MemberEpoch": 0, "SubscribedTopicNames": [side.name]}
    errors = [error(member.heartbeat(MemberId=f"m{n}", **join)) for n in range(201)]
    assert set(errors[:-1]) == {Error.NONE}
    side.see("last", errors[-1])


@pytest.mark.parametrize("first", ["share", "consumer"])
@differential
def test_an_id_names_one_kind_of_group(side, first):
    topic = side.create_topic(side.name)
    member = Queue(side, side.name, topic).stranger()
    topics = {"SubscribedTopicNames": [side.name]}
    consumer = {"GroupId": side.name, "MemberId": "c" * 22, "RebalanceTimeoutMs": 1000, **topics}
    joins = {
        "share": lambda: member.heartbeat(**topics),
        "consumer": lambda: ask_coordinator(
            side, side.name, "ConsumerGroupHeartbeat", 1, TopicPartitions=[], **consumer
        ),
    }
    join = joins.pop(first)
    wait.until("the first to join", lambda: not join()["ErrorCode"])
    side.see("the other kind", error(joins.popitem()[1]()))
