"""Committed offsets, and the administration of groups."""

from harness import wait
from harness.client import ok
from harness.differential import differential
from streams.groups import ClassicMember, Group, Member, share_out
from streams.log import error


def start(side, partitions=2):
    side.create_topic(side.name, partitions)
    return Group(side, side.name)


@differential
def test_the_last_commit_wins_whatever_its_offset(side):
    group = start(side)
    for offset in (5, 3, 10**15, 0, -1):
        side.see(f"offset {offset}", [group.commit(side.name, offset), group.committed()])
    side.see("listed", group.listed())


@differential
def test_a_commit_keeps_its_metadata_and_leader_epoch(side):
    group = start(side, 3)
    commits = [
        {"PartitionIndex": 0, "CommittedMetadata": "abc é", "CommittedLeaderEpoch": 7},
        {"PartitionIndex": 1, "CommittedMetadata": None},
    ]
    topics = [{"Name": side.name, "Partitions": commits}]
    group.call("OffsetCommit", 9, GroupId=side.name, Topics=topics)
    asked = [{"Name": side.name, "PartitionIndexes": [0, 1, 2, 3]}]
    side.see("fetched", group.fetch_offsets(asked))


@differential
def test_commits_of_one_request_succeed_or_fail_alone(side):
    group = start(side)
    commits = [
        {"PartitionIndex": n, "CommittedOffset": 1, "CommittedMetadata": "x" * size}
        for n, size in enumerate((4096, 4097, 0))
    ]
    topics = [
        {"Name": side.name, "Partitions": commits},
        {"Name": f"{side.name}-absent", "Partitions": commits[:1]},
    ]
    reply = group.call("OffsetCommit", 9, GroupId=side.name, Topics=topics)
    answers = {
        (topic["Name"], each["PartitionIndex"]): error(each)
        for topic in reply["Topics"]
        for each in topic["Partitions"]
    }
    side.see("answers", answers)
    side.see("stored", list(group.committed()))


@differential
def test_a_group_that_does_not_exist_has_no_offsets(side):
    group = start(side)
    side.see("all", group.fetch_offsets())
    side.see("named", group.fetch_offsets([{"Name": side.name, "PartitionIndexes": [0]}]))
    side.see("commit", group.commit(side.name, 1, MemberId="nobody", GenerationIdOrMemberEpoch=1))
    side.see("deleting", [group.delete_offset(side.name), group.delete()])


@differential
def test_only_the_current_generation_commits_in_a_classic_group(side):
    group = start(side)
    member = ClassicMember(group)
    ok(member.join())
    side.see("before the sync", member.commit(side.name, 1))
    member.sync()
    side.see("stable", member.commit(side.name, 2))
    side.see("old generation", member.commit(side.name, 3, GenerationIdOrMemberEpoch=0))
    side.see("stranger", member.commit(side.name, 4, MemberId="nobody"))
    side.see("tool", group.commit(side.name, 5))
    side.see("stored", group.committed())
    ClassicMember(group).start_join()
    group.await_classic("PreparingRebalance", 2)
    side.see("on the way to a rebalance", [member.commit(side.name, 6), group.committed()])


@differential
def test_a_replaced_static_member_cannot_commit(side):
    group = start(side)
    old = ClassicMember(group, "a").settle_alone()
    new = ClassicMember(group, "a")
    ok(new.join())
    side.see("commits", [new.commit(side.name, 1), old.commit(side.name, 2), group.committed()])


@differential
def test_only_members_commit_in_a_live_consumer_group(side):
    group = start(side)
    member = Member(group)
    member.join(side.name)
    share_out([member], 2)
    side.see("member", member.commit(side.name, 1))
    side.see("future epoch", member.commit(side.name, 2, member.epoch + 1))
    side.see("stranger", Member(group).commit(side.name, 3, member.epoch))
    side.see("tool", group.commit(side.name, 4))
    for label, id, epoch in (("stale", member.id, member.epoch + 1), ("unknown", "nobody", 1)):
        side.see(f"{label} fetch", error(group.fetch_offsets(MemberId=id, MemberEpoch=epoch)))
    side.see("stored", group.committed())
    member.send(MemberEpoch=-1)
    side.see("tool once it is empty", [group.commit(side.name, 5), group.committed()])


@differential
def test_a_commit_that_crosses_an_epoch_bump_counts_for_a_partition_still_held(side):
    group = start(side, 1)
    member = Member(group)
    member.join(side.name)
    share_out([member], 1)
    before = member.epoch
    side.add_partitions(side.name, 2)
    share_out([member], 2)
    who = {"MemberId": member.id, "GenerationIdOrMemberEpoch": before}
    side.see("held then", group.commit(side.name, 1, 0, **who))
    side.see("gained since", group.commit(side.name, 1, 1, **who))


@differential
def test_offsets_of_several_groups_are_fetched_at_once(side):
    start(side).commit(side.name, 1)
    Group(side, f"{side.name}-b").commit(side.name, 2, partition=1)
    asked = [{"GroupId": side.name + suffix, "Topics": None} for suffix in ("", "-b", "-c")]
    groups = side.call("OffsetFetch", 9, Groups=asked, RequireStable=True)["Groups"]
    side.see("groups", {group.pop("GroupId"): group for group in groups})


@differential
def test_offsets_go_with_their_topic(side):
    group = start(side)
    side.create_topic(f"{side.name}-kept")
    for topic in (side.name, f"{side.name}-kept"):
        group.commit(topic, 7)
    side.delete_topic(side.name)
    wait.until_equal(lambda: len(group.committed()), 1)
    side.create_topic(side.name)
    side.see("left", group.committed())


@differential
def test_offsets_are_deleted_unless_a_member_reads_their_topic(side):
    group = start(side)
    other = side.create_topic(f"{side.name}-other").name
    for topic in (side.name, other):
        group.commit(topic, 7)
    classic = ClassicMember(group).settle_alone()
    side.see("classic", [group.delete_offset(side.name), group.delete_offset(other)])
    classic.leave()
    member = Member(group)
    member.join(side.name)
    side.see("consumer", [group.delete_offset(side.name), group.committed()])
    member.send(MemberEpoch=-1)
    side.see("unknown", [group.delete_offset(side.name, 9), group.delete_offset(f"{other}-no")])
    side.see("empty", [group.delete_offset(side.name), group.committed()])


@differential
def test_only_an_empty_group_is_deleted_and_its_offsets_with_it(side):
    group = start(side)
    group.commit(side.name, 7)
    classic = ClassicMember(group).settle_alone()
    side.see("classic", group.delete())
    classic.leave()
    member = Member(group)
    member.join(side.name)
    side.see("consumer", group.delete())
    member.send(MemberEpoch=-1)
    side.see("empty", [group.delete(), group.committed(), group.listed(), group.delete()])


@differential
def test_groups_are_listed_by_state_and_type(side):
    group = start(side)
    ClassicMember(group).settle_alone()
    for state in ("Stable", "stable", "Empty", "nonsense"):
        side.see(f"state {state}", group.listed(StatesFilter=[state]))
    for kind in ("classic", "Classic", "consumer", "share", "nonsense"):
        side.see(f"type {kind}", group.listed(TypesFilter=[kind]))


@differential
def test_coordinators_are_found_in_batches(side):
    start(side)
    keys = [side.name, f"{side.name} é/\n", side.name * 100]
    found = side.call("FindCoordinator", 6, CoordinatorKeys=keys)["Coordinators"]
    side.see("found", [[each["Key"] in keys, error(each), each["NodeId"]] for each in found])
