"""The classic protocol: join, sync, heartbeat and leave, with dynamic and static members."""

from harness import wait
from harness.client import ok
from harness.differential import differential
from harness.errors import Error
from streams.groups import ClassicMember, Group, admit, subscription
from streams.log import error


def protocols(*names):
    return [{"Name": name, "Metadata": subscription(name)} for name in names]


def summary(member, reply):
    role = "leader" if reply["Leader"] == member.id else "follower"
    return error(reply) or [reply["GenerationId"], role, len(reply["Members"])]


def pair(side, instances=(None, None), **fields):
    group = Group(side, side.name)
    first = ClassicMember(group, instances[0]).settle_alone()
    second = ClassicMember(group, instances[1], **fields)
    admit(first, second)
    return group, first, second


@differential
def test_a_first_member_is_given_an_id_and_then_leads(side):
    member = ClassicMember(Group(side, side.name), Protocols=protocols("range"))
    side.see("without an id", error(member.try_join()))
    reply = member.try_join()
    side.see("with it", [summary(member, reply), reply["ProtocolType"], reply["ProtocolName"]])
    side.see("metadata", reply["Members"][0]["Metadata"])
    side.see("before the sync", member.heartbeat())
    side.see("assignment", member.sync({member.id: b"mine"}))
    side.see("again", [member.sync(), member.heartbeat()])


@differential
def test_a_second_member_starts_a_rebalance(side):
    group = Group(side, side.name)
    first, second = ClassicMember(group).settle_alone(), ClassicMember(group)
    second.start_join()
    group.await_classic("PreparingRebalance", 2)
    side.see("meanwhile", [first.heartbeat(), first.sync()])
    side.see("first", summary(first, first.join()))
    side.see("second", summary(second, second.joined()))
    side.see("state", group.describe_classic()["GroupState"])
    second.send_sync()
    side.see("assignments", [first.sync({second.id: b"everything"}), second.synced()])
    side.see("heartbeats", [first.heartbeat(), second.heartbeat()])


@differential
def test_a_member_that_leaves_starts_a_rebalance(side):
    group, first, second = pair(side)
    side.see("leaving", [first.leave(), first.leave(), first.heartbeat()])
    side.see("the other", [second.heartbeat(), summary(second, second.join())])
    side.see("last one out", [second.leave(), group.describe_classic()["GroupState"]])


@differential
def test_a_follower_rebalances_only_if_its_metadata_changed(side):
    group, first, second = pair(side)
    side.see("unchanged", [summary(second, second.join()), first.heartbeat()])
    # This is how a cooperative consumer asks for the second round, having given partitions up.
    second.fields["Protocols"] = protocols("range")
    second.start_join()
    group.await_classic("PreparingRebalance", 2)
    side.see("changed", [summary(first, first.join()), summary(second, second.joined())])


@differential
def test_a_leader_that_joins_again_starts_a_rebalance(side):
    group, first, second = pair(side)
    first.start_join()
    group.await_classic("PreparingRebalance", 2)
    side.see("joins", [summary(second, second.join()), summary(first, first.joined())])


@differential
def test_the_group_takes_a_protocol_that_every_member_has(side):
    group = Group(side, side.name)
    first = ClassicMember(group, Protocols=protocols("sticky", "range")).settle_alone()
    side.see("alone", group.describe_classic()["ProtocolData"])
    side.see("none shared", error(ClassicMember(group, Protocols=protocols("other")).try_join()))
    side.see("other type", error(ClassicMember(group, ProtocolType="connect").try_join()))
    admit(first, ClassicMember(group, Protocols=protocols("other", "range")))
    side.see("together", group.describe_classic()["ProtocolData"])


@differential
def test_bad_joins_are_refused(side):
    group = Group(side, side.name)
    cases = {
        "no group id": {"GroupId": ""},
        "no protocols": {"Protocols": []},
        "no protocol type": {"ProtocolType": ""},
        "session too short": {"SessionTimeoutMs": 1},
        "session too long": {"SessionTimeoutMs": 2**31 - 1},
        "invented id": {"MemberId": "nobody"},
    }
    for label, fields in cases.items():
        side.see(label, error(ClassicMember(group, **fields).try_join()))


@differential
def test_a_wrong_generation_or_member_is_refused(side):
    member = ClassicMember(Group(side, side.name)).settle_alone()
    cases = {
        "old generation": {"GenerationId": 0},
        "future generation": {"GenerationId": 9},
        "unknown member": {"MemberId": "nobody"},
    }
    for label, fields in cases.items():
        side.see(label, [member.heartbeat(**fields), member.sync(**fields)])
    side.see("other protocol", member.sync(ProtocolName="other"))
    side.see("unharmed", member.heartbeat())


@differential
def test_a_group_that_does_not_exist_has_no_members(side):
    stranger = ClassicMember(Group(side, side.name))
    stranger.id, stranger.generation = "nobody", 1
    side.see("answers", [stranger.heartbeat(), stranger.sync(), stranger.leave()])


@differential
def test_a_join_interrupts_those_who_wait_for_an_assignment(side):
    group, first, second = pair(side)
    first.start_join()
    group.await_classic("PreparingRebalance", 2)
    ok(second.join())
    ok(first.joined())
    second.send_sync()
    ClassicMember(group).start_join()
    side.see("waiting", second.synced())
    side.see("leader", first.sync({first.id: b"late"}))


@differential
def test_a_member_that_does_not_join_again_in_time_is_dropped(side):
    group = Group(side, side.name)
    slow = ClassicMember(group, RebalanceTimeoutMs=4000).settle_alone()
    newcomer = ClassicMember(group, RebalanceTimeoutMs=4000)
    side.see("newcomer", summary(newcomer, newcomer.join()))
    side.see("slow", slow.heartbeat())


@differential
def test_a_silent_member_is_dropped(side):
    _, first, silent = pair(side, SessionTimeoutMs=6000)
    side.see("told", wait.until("the session to end", first.heartbeat, every=0.5))
    side.see("alone", summary(first, first.join()))
    side.see("silent", silent.heartbeat())


@differential
def test_a_static_member_returns_without_a_rebalance(side):
    group, first, old = pair(side, ("a", "b"))
    new = ClassicMember(group, "b")
    side.see("returned", [summary(new, new.try_join()), new.id != old.id, new.sync()])
    side.see("the other", first.heartbeat())
    side.see("its former self", [old.heartbeat(), old.sync(), error(old.try_join()), old.leave()])


@differential
def test_a_static_leader_returns_and_skips_the_assignment(side):
    group, _, second = pair(side, ("a", "b"))
    new = ClassicMember(group, "a")
    reply = new.try_join()
    side.see("returned", [summary(new, reply), reply["SkipAssignment"], new.sync()])
    side.see("instances", {member["GroupInstanceId"] for member in reply["Members"]})
    side.see("the other", second.heartbeat())


@differential
def test_a_static_member_is_removed_by_its_instance_id(side):
    _, first, second = pair(side, ("a", "b"))
    side.see("unknown", second.leave(MemberId="", GroupInstanceId="c"))
    side.see("known", second.leave(MemberId=""))
    side.see("afterwards", [first.heartbeat(), second.heartbeat()])


@differential
def test_a_classic_group_is_described_in_each_state(side):
    def described():
        found = group.describe_classic()
        keys = ("GroupInstanceId", "ClientId", "ClientHost", "MemberMetadata", "MemberAssignment")
        members = [[member[key] for key in keys] for member in found["Members"]]
        state = [found[key] for key in ("GroupState", "ProtocolType", "ProtocolData")]
        return [error(found), state, members, group.listed()]

    group = Group(side, side.name)
    side.see("absent", described())
    member = ClassicMember(group, "a", Protocols=protocols("range"))
    ok(member.join())
    side.see("joined", described())
    member.sync({member.id: b"mine"})
    side.see("stable", described())
    assert member.leave() == Error.NONE
    side.see("empty", described())
