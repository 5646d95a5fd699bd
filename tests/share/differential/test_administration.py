"""Describing, listing and deleting share groups, and their offsets."""

import time

from harness import wait
from harness.differential import differential
from harness.errors import Error
from harness.share import ACCEPT, REJECT, RELEASE, Queue, ask_coordinator, describe, progress


def error(reply):
    return Error(reply["ErrorCode"])


def listed(side, **filters):
    groups = side.call("ListGroups", 5, **filters)["Groups"]
    return [group for group in groups if group["GroupId"] == side.name]


def delete_group(side):
    reply = ask_coordinator(side, side.name, "DeleteGroups", 2, GroupsNames=[side.name])
    return error(reply["Results"][0])


def alter(side, offsets, topic=None):
    partitions = [{"PartitionIndex": index, "StartOffset": at} for index, at in offsets.items()]
    topics = [{"TopicName": topic or side.name, "Partitions": partitions}]
    reply = ask_coordinator(
        side, side.name, "AlterShareGroupOffsets", 0, GroupId=side.name, Topics=topics
    )
    found = (each for topic in reply["Responses"] for each in topic["Partitions"])
    return error(reply) or {each["PartitionIndex"]: error(each) for each in found}


def delete_offsets(side, topic=None):
    topics = [{"TopicName": topic or side.name}]
    reply = ask_coordinator(
        side, side.name, "DeleteShareGroupOffsets", 0, GroupId=side.name, Topics=topics
    )
    return error(reply) or [error(each) for each in reply["Responses"]]


def offsets(side, topic, partitions, version=1):
    wanted = [{"GroupId": side.name, "Topics": [{"TopicName": topic, "Partitions": partitions}]}]
    reply = ask_coordinator(side, side.name, "DescribeShareGroupOffsets", version, Groups=wanted)
    group = reply["Groups"][0]
    return error(group) or {
        each["PartitionIndex"]: [error(each), each["StartOffset"], each.get("Lag")]
        for topic in group["Topics"]
        for each in topic["Partitions"]
    }


def emptied(side, records=10, accepted=6):
    """A group that accepted the first records, and whose member has gone."""
    queue = Queue.create(side, side.name, records)
    member = queue.member()
    member.take(records)
    member.ack((0, accepted - 1, ACCEPT), (accepted, records - 1, RELEASE))
    member.close()
    member.leave()
    # Kafka keeps the partition's old state in memory until it has seen this connection end.
    member.connection.close()
    time.sleep(1)
    return queue


@differential
def test_a_group_is_described(side):
    queue = Queue.create(side, side.name, partitions=2)
    member = queue.stranger()
    member.heartbeat(SubscribedTopicNames=[side.name], RackId="east")
    member.await_assignment(queue.topic)
    group = describe(side, side.name)
    for name in ("GroupId", "GroupState", "AssignorName", "AuthorizedOperations"):
        side.see(name, group[name])
    side.see("epochs", group["GroupEpoch"] == group["AssignmentEpoch"] == member.member_epoch)
    [found] = group["Members"]
    assert (found["MemberId"], found["MemberEpoch"]) == (member.id, member.member_epoch)
    for name in ("RackId", "ClientId", "ClientHost", "SubscribedTopicNames"):
        side.see(name, found[name])
    [topic] = found["Assignment"]["TopicPartitions"]
    assert topic["TopicId"] == queue.topic.id
    side.see("assignment", [topic["TopicName"], sorted(topic["Partitions"])])
    member.leave()
    group = describe(side, side.name)
    side.see("after the leave", [group["GroupState"], group["Members"]])


@differential
def test_a_missing_group(side):
    side.create_topic(side.name)
    wait.until("the coordinator", lambda: error(describe(side, side.name)) not in (14, 15, 16))
    side.see("describe", error(describe(side, side.name)))
    side.see("list", listed(side))
    side.see("delete", delete_group(side))
    side.see("all offsets", progress(side, side.name))
    side.see("named offsets", offsets(side, side.name, [0]))
    side.see("delete offsets", delete_offsets(side))


@differential
def test_groups_are_listed_by_type_and_state(side):
    member = Queue.create(side, side.name).member()
    side.see("unfiltered", listed(side))
    for kind in ("share", "Share", "consumer", "classic"):
        side.see(f"type {kind}", len(listed(side, TypesFilter=[kind])))
    for state in ("Stable", "stable", "Empty"):
        side.see(f"state {state}", len(listed(side, StatesFilter=[state])))
    member.leave()
    side.see("after the leave", listed(side))


@differential
def test_a_share_group_is_no_other_kind_of_group(side):
    Queue.create(side, side.name).member()
    classic = ask_coordinator(side, side.name, "DescribeGroups", 6, Groups=[side.name])
    side.see("classic", error(classic["Groups"][0]))
    modern = ask_coordinator(side, side.name, "ConsumerGroupDescribe", 1, GroupIds=[side.name])
    side.see("consumer", error(modern["Groups"][0]))


@differential
def test_a_group_with_members_cannot_be_changed(side):
    member = Queue.create(side, side.name, 3).member()
    member.take(3)
    side.see("delete", delete_group(side))
    side.see("alter offsets", alter(side, {0: 2}))
    side.see("delete offsets", delete_offsets(side))
    side.see("accept", member.ack((0, 2, ACCEPT)))


@differential
def test_a_deleted_group_starts_afresh(side):
    queue = emptied(side)
    side.see("delete", delete_group(side))
    side.see("describe", error(describe(side, side.name)))
    side.see("list", listed(side))
    side.see("offsets", progress(side, side.name))
    queue.configure({"share.auto.offset.reset": "earliest"})
    side.see("records", str(queue.member().take(10)))


@differential
def test_lag_counts_what_is_not_settled(side):
    queue = Queue.create(side, side.name, 10)
    member = queue.member()
    member.take(10)
    seen = []
    member.ack((0, 2, ACCEPT))
    seen.append(progress(side, side.name)[side.name, 0])
    member.ack((3, 3, RELEASE), (5, 6, ACCEPT), (8, 8, REJECT))
    queue.write(5)
    seen.append(progress(side, side.name)[side.name, 0])
    side.see("by name", offsets(side, side.name, [0]))
    side.see("version 0", offsets(side, side.name, [0], version=0))
    member.ack(*member.take(6).all(ACCEPT))
    member.ack((4, 4, ACCEPT), (7, 7, ACCEPT), (9, 9, ACCEPT))
    seen.append(progress(side, side.name)[side.name, 0])
    side.see("lags", [lag for _, lag in seen])
    side.see("start offsets", [start for start, _ in seen])


@differential
def test_offsets_before_the_first_fetch(side):
    Queue.create(side, side.name, 10).member()
    side.see("start and lag", progress(side, side.name)[side.name, 0])


@differential
def test_offsets_of_what_the_group_does_not_read(side):
    emptied(side)
    other = side.create_topic(f"{side.name}-other")
    side.see("another topic", offsets(side, other.name, [0]))
    side.see("a missing topic", offsets(side, f"{side.name}-missing", [0]))


@differential
def test_a_rewind_delivers_again_with_fresh_counts(side):
    queue = emptied(side)
    side.see("alter", alter(side, {0: 2}))
    side.see("offsets", progress(side, side.name))
    side.see("records", str(queue.member().take(8)))


@differential
def test_a_skip_ahead_drops_the_records_before(side):
    queue = emptied(side)
    side.see("alter", alter(side, {0: 9}))
    side.see("records", str(queue.member().take(1)))


@differential
def test_altering_offsets_creates_the_group(side):
    queue = Queue.create(side, side.name, 10, partitions=2)
    wait.until("the coordinator", lambda: error(describe(side, side.name)) not in (14, 15, 16))
    side.see("alter", alter(side, {0: 4, 1: 10}))
    side.see("state", describe(side, side.name)["GroupState"])
    side.see("offsets", progress(side, side.name))
    side.see("records", str(queue.member().take(6)))


@differential
def test_altering_the_offsets_of_what_does_not_exist(side):
    emptied(side)
    side.see("topic", alter(side, {0: 0}, f"{side.name}-missing"))
    side.see("partition", alter(side, {0: 1, 7: 0}))
    side.see("offsets", progress(side, side.name))


@differential
def test_deleted_offsets_start_afresh(side):
    queue = emptied(side)
    side.see("a missing topic", delete_offsets(side, f"{side.name}-missing"))
    side.see("another topic", delete_offsets(side, side.create_topic(f"{side.name}-other").name))
    side.see("delete", delete_offsets(side))
    side.see("offsets", progress(side, side.name))
    side.see("state", describe(side, side.name)["GroupState"])
    side.see("records", str(queue.member().take(10)))
