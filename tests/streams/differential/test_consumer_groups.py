"""Groups whose coordinator assigns (KIP-848), and ids that are wanted by two kinds of group."""

import secrets

import pytest

from harness import wait
from harness.differential import differential
from harness.errors import Error
from streams.groups import ClassicMember, Group, Member, converge, share_out
from streams.log import error


def one_member(side, partitions=4, instance=None, **fields):
    topic = side.create_topic(side.name, partitions)
    member = Member(Group(side, side.name), instance)
    assert member.join(side.name, **fields) == Error.NONE
    share_out([member], partitions)
    return topic, member


def join_share_group(group, epoch=0):
    fields = {"GroupId": group.name, "MemberId": secrets.token_hex(11), "MemberEpoch": epoch}
    return error(group.call("ShareGroupHeartbeat", 1, SubscribedTopicNames=[group.name], **fields))


@pytest.mark.parametrize("assignor", [None, "uniform", "range"])
@differential
def test_partitions_are_shared_evenly_as_members_come_and_go(side, assignor):
    _, first = one_member(side, 7, ServerAssignor=assignor)
    others = [Member(first.group), Member(first.group)]
    for member in others:
        member.join(side.name, ServerAssignor=assignor)
    converge([first, *others], lambda: all(member.partitions for member in others))
    side.see("three", share_out([first, *others], 7))
    side.see("leaving", [first.send(MemberEpoch=-1), first.epoch])
    side.see("two", share_out(others, 7))
    side.see("assignor", first.group.describe()["AssignorName"])


@differential
def test_a_partition_moves_only_once_its_owner_has_let_go(side):
    _, first = one_member(side)
    before, epoch = first.partitions, first.epoch
    second = Member(first.group)
    second.join(side.name)
    wait.until("a revocation", lambda: not first.send() and first.partitions != before)
    side.see("told to keep", [len(first.partitions), first.epoch - epoch])
    side.see("meanwhile", [second.acknowledge(), len(second.partitions)])
    side.see("state", first.group.describe()["GroupState"])
    side.see("afterwards", share_out([first, second], 4))


@differential
def test_a_member_that_never_lets_go_is_fenced(side):
    _, stubborn = one_member(side, RebalanceTimeoutMs=1000)
    other = Member(stubborn.group)
    other.join(side.name)
    side.see("stubborn", wait.until("the fence", stubborn.send))
    side.see("other", share_out([other], 4))


@differential
def test_assignments_follow_topics_that_appear_grow_and_vanish(side):
    member = Member(Group(side, side.name))
    side.see("no topic", [member.join(side.name), member.partitions])
    side.create_topic(side.name)
    side.see("created", share_out([member], 1))
    side.add_partitions(side.name, 3)
    side.see("grown", share_out([member], 3))
    side.delete_topic(side.name)
    side.see("deleted", share_out([member], 0))


@differential
def test_a_member_may_change_its_subscription(side):
    _, member = one_member(side, 2)
    other = side.create_topic(f"{side.name}-other", 3)
    side.see("answer", member.acknowledge(SubscribedTopicNames=[other.name]))
    side.see("partitions", [share_out([member], 3), list(member.assigned) == [other.id]])


@differential
def test_a_pattern_matches_whole_names_now_and_later(side):
    def subscribed():
        [described] = member.group.describe()["Members"]
        return {topic["TopicName"] for topic in described["Assignment"]["TopicPartitions"]}

    for name in (f"{side.name}-1", f"{side.name}-1x", f"x{side.name}-1"):
        side.create_topic(name)
    member = Member(Group(side, side.name))
    side.see("joined", member.join(SubscribedTopicRegex=f"{side.name}-\\d+"))
    share_out([member], 1)
    side.see("at first", subscribed())
    side.create_topic(f"{side.name}-22")
    share_out([member], 2)
    side.see("later", subscribed())
    member.acknowledge(SubscribedTopicRegex="")
    side.see("without it", share_out([member], 0))


@differential
def test_bad_consumer_heartbeats_are_refused(side):
    group = Group(side, side.name)
    cases = {
        "no group id": {"GroupId": ""},
        "no member id": {"MemberId": ""},
        "empty instance id": {"InstanceId": ""},
        "empty rack": {"RackId": ""},
        "no rebalance timeout": {"RebalanceTimeoutMs": -1},
        "no subscription": {"SubscribedTopicNames": None},
        "no owned partitions": {"TopicPartitions": None},
        "epoch too low": {"MemberEpoch": -3},
        "static leave by a dynamic member": {"MemberEpoch": -2},
        "unknown assignor": {"ServerAssignor": "fastest"},
        "broken pattern": {"SubscribedTopicRegex": "("},
        "pattern that looks ahead": {"SubscribedTopicRegex": "a(?=b)"},
    }
    for label, fields in cases.items():
        side.see(label, Member(group).join(side.name, **fields))


@differential
def test_a_wrong_member_epoch_is_fenced(side):
    _, member = one_member(side)
    side.see("future", member.acknowledge(MemberEpoch=member.epoch + 5))
    side.see("stranger", Member(member.group).send(MemberEpoch=member.epoch))
    side.see("joining again", [member.join(side.name), share_out([member], 4)])


@differential
def test_a_heartbeat_for_a_group_that_does_not_exist(side):
    side.see("answer", Member(Group(side, side.name)).send(MemberEpoch=3))


@differential
def test_a_member_whose_reply_was_lost_may_use_its_last_epoch(side):
    _, member = one_member(side, 1)
    before, owned = member.epoch, dict(member.assigned)
    side.add_partitions(side.name, 2)
    wait.until("a new epoch", lambda: not member.send() and member.epoch > before)
    member.assigned = owned
    side.see("answer", [member.acknowledge(MemberEpoch=before), member.epoch > before])


@differential
def test_a_static_member_keeps_its_partitions_while_it_is_away(side):
    _, old = one_member(side, instance="a")
    other, new = Member(old.group), Member(old.group, "a")
    other.join(side.name)
    converge([old, other], lambda: len(other.partitions) == 2)
    side.see("while it is there", new.join(side.name))
    side.see("leaving", [old.send(MemberEpoch=-2), old.epoch])
    side.see("meanwhile", [other.acknowledge(), len(other.partitions)])
    side.see("returning", [new.join(side.name), new.partitions == old.partitions])
    side.see("its former self", old.send(MemberEpoch=new.epoch))


@differential
def test_a_consumer_group_is_described_and_listed(side):
    group = Group(side, side.name)
    side.see("absent", error(group.describe()))
    _, member = one_member(side, 2, "a", RackId="west")
    found = group.describe()
    [described] = found["Members"]
    epochs = {found["GroupEpoch"], found["AssignmentEpoch"], described.pop("MemberEpoch")}
    assert (epochs, described.pop("MemberId")) == ({member.epoch}, member.id)
    for key in ("Assignment", "TargetAssignment"):
        [topic] = described.pop(key)["TopicPartitions"]
        side.see(key, [topic["TopicName"], sorted(topic["Partitions"])])
    for key, value in described.items():
        side.see(key, value)
    side.see("listed", group.listed())
    side.see("as a classic group", error(group.describe_classic()))
    member.send(MemberEpoch=-1)
    side.see("empty", group.listed())


@differential
def test_an_empty_group_changes_protocol_and_keeps_its_offsets(side):
    side.create_topic(side.name)
    group = Group(side, side.name)
    classic = ClassicMember(group).settle_alone()
    side.see("classic", [classic.commit(side.name, 5), error(group.describe()), classic.leave()])
    member = Member(group)
    side.see("consumer", [member.join(side.name), group.listed()[0], group.committed()])
    member.send(MemberEpoch=-1)
    ClassicMember(group).settle_alone()
    side.see("classic again", [group.listed()[0], group.committed()])


@differential
def test_a_classic_member_joins_a_live_consumer_group(side):
    _, member = one_member(side)
    side.see("answer", error(ClassicMember(member.group, "a").try_join()))


@differential
def test_a_share_groups_id_is_no_consumer_groups(side):
    side.create_topic(side.name)
    group = Group(side, side.name)
    assert join_share_group(group) == Error.NONE
    side.see("consumer", Member(group).join(side.name))
    side.see("classic", error(ClassicMember(group).try_join()))
    side.see("commit", group.commit(side.name, 1))
    side.see("described", [error(group.describe()), error(group.describe_classic())])
    side.see("listed", group.listed()[:2])


@pytest.mark.parametrize("kind", ["consumer", "classic", "offsets_only"])
@differential
def test_a_consumer_groups_id_is_no_share_groups(side, kind):
    side.create_topic(side.name)
    group = Group(side, side.name)
    if kind == "consumer":
        Member(group).join(side.name)
    elif kind == "classic":
        ClassicMember(group).settle_alone()
    else:
        group.commit(side.name, 1)
    side.see("answer", [join_share_group(group), group.listed()[0]])
