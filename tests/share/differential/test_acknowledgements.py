"""Accept, release, reject, gap and renew; locks that expire; acknowledgements that must fail."""

import time

import pytest

from harness.differential import differential
from harness.share import ACCEPT, GAP, REJECT, RELEASE, RENEW, Queue

SHORT_LOCK = {"share.record.lock.duration.ms": 1000}
RENEWING = {"IsRenewAck": True, "MaxWaitMs": 0, "MinBytes": 0, "MaxBytes": 0, "MaxRecords": 0}


def holding(side, records=10, **options):
    queue = Queue.create(side, side.name, records, **options)
    member = queue.member()
    member.take(records)
    return queue, member


def see_what_is_left(side, queue, member, count):
    """Closes the member, and so shows which records it had not settled."""
    member.close()
    other = queue.member()
    side.see("left", str(other.take(count)) + ", then " + str(other.drain()))


@pytest.mark.parametrize("riding", [False, True], ids=["alone", "on_a_fetch"])
@pytest.mark.parametrize(
    "kind", [ACCEPT, RELEASE, REJECT, GAP], ids=["accept", "release", "reject", "gap"]
)
@differential
def test_one_type_for_a_range(side, kind, riding):
    queue, member = holding(side)
    acks = {0: [(2, 6, kind)]}
    reply = member.fetch(acks=acks, MaxRecords=0) if riding else member.acknowledge(acks)
    side.see("outcome", reply.outcome)
    see_what_is_left(side, queue, member, 10 if kind == RELEASE else 5)


@differential
def test_one_type_for_each_offset(side):
    queue, member = holding(side, 6)
    side.see("outcome", member.ack((0, 5, [ACCEPT, RELEASE, REJECT, GAP, RELEASE, ACCEPT])))
    side.see("again", str(member.take(2)))
    see_what_is_left(side, queue, member, 2)


@differential
def test_acks_may_come_in_any_order_of_requests(side):
    queue, member = holding(side)
    side.see("outcomes", [member.ack((first, first + 2, ACCEPT)) for first in (7, 0, 4)])
    see_what_is_left(side, queue, member, 1)


@differential
def test_one_ack_may_span_batches_and_fetches(side):
    queue, member = holding(side, 3)
    for _ in range(2):
        queue.write(3)
        member.take(3)
    side.see("outcome", member.ack((1, 7, ACCEPT)))
    see_what_is_left(side, queue, member, 2)


@differential
def test_a_release_riding_on_a_fetch_comes_back(side):
    _, member = holding(side, 3)
    reply = member.fetch(acks={0: [(0, 2, [ACCEPT, RELEASE, ACCEPT])]}, MaxWaitMs=20_000)
    side.see("reply", [reply.outcome, str(reply.held)])


@differential
def test_a_second_ack_above_the_start_offset_fails(side):
    queue, member = holding(side)
    member.ack((5, 5, ACCEPT), (6, 6, REJECT), (7, 7, RELEASE))
    side.see("outcomes", [member.ack((offset, offset, ACCEPT)) for offset in (5, 6, 7)])
    see_what_is_left(side, queue, member, 8)


@differential
def test_a_second_ack_below_the_start_offset(side):
    queue, member = holding(side)
    member.ack((0, 4, ACCEPT))
    side.see("release", member.ack((0, 4, RELEASE)))
    side.see("across the start", member.ack((3, 6, ACCEPT)))
    member.ack((5, 6, ACCEPT))
    see_what_is_left(side, queue, member, 3)


@differential
def test_only_the_holder_can_settle(side):
    queue, member = holding(side)
    other = queue.member()
    other.drain()
    side.see("outcomes", [other.ack((0, 9, kind)) for kind in (ACCEPT, RELEASE, REJECT, GAP)])
    side.see("renew", other.renew(0, 9))
    side.see("the holder", member.ack((0, 4, ACCEPT)))
    see_what_is_left(side, queue, member, 5)


@differential
def test_an_expired_lock_counts_as_an_attempt(side):
    _, member = holding(side, 3, settings=SHORT_LOCK)
    side.see("deliveries", [str(member.take(3)) for _ in range(2)])


@differential
def test_a_late_ack_never_settles_what_another_holds(side):
    queue, member = holding(side, 3, settings={"share.record.lock.duration.ms": 3000})
    other = queue.member()
    side.see("the other", str(other.take(3)))
    side.see("late accept", member.ack((0, 2, ACCEPT)))
    side.see("the other's release", other.ack((0, 2, RELEASE)))
    side.see("again", str(other.take(3)))


@differential
def test_a_late_ack_fails_though_nobody_took_the_record(side):
    _, member = holding(side, 3, settings=SHORT_LOCK)
    time.sleep(4)
    side.see("late accept", member.ack((0, 2, ACCEPT)))
    side.see("again", str(member.take(3)))


MALFORMED = {
    "backwards": [(5, 2, ACCEPT)],
    "unordered": [(5, 6, ACCEPT), (0, 1, ACCEPT)],
    "overlapping": [(0, 5, ACCEPT), (3, 8, ACCEPT)],
    "sharing_an_offset": [(0, 3, ACCEPT), (3, 5, ACCEPT)],
    "no_types": [(0, 1, [])],
    "too_few_types": [(0, 2, [ACCEPT, ACCEPT])],
    "too_many_types": [(0, 0, [ACCEPT, ACCEPT])],
    "unknown_type": [(0, 1, 5)],
    "negative_type": [(0, 1, -1)],
    "unannounced_renewal": [(0, 1, RENEW)],
    "past_the_delivered": [(5, 10, ACCEPT)],
    "beyond_the_log": [(100, 200, ACCEPT)],
    "absurdly_wide": [(0, 2**63 - 1, ACCEPT)],
    "widest": [(-(2**63), 2**63 - 1, ACCEPT)],
    "good_then_bad": [(0, 1, ACCEPT), (4, 3, ACCEPT)],
}


@pytest.mark.parametrize("case", MALFORMED)
@differential
def test_a_malformed_ack_changes_nothing(side, case):
    queue, member = holding(side)
    side.see("alone", member.ack(*MALFORMED[case]))
    side.see("on a fetch", member.fetch(acks={0: MALFORMED[case]}).outcome)
    see_what_is_left(side, queue, member, 10)


@differential
def test_gaps_listed_after_the_other_acks(side):
    _, member = holding(side)
    side.see("outcome", member.ack((2, 9, ACCEPT), (0, 1, GAP)))


@differential
def test_a_partition_takes_all_of_its_acks_or_none(side):
    queue, member = holding(side)
    member.ack((8, 8, ACCEPT))
    side.see("outcome", member.ack((0, 3, ACCEPT), (8, 8, ACCEPT)))
    see_what_is_left(side, queue, member, 9)


@differential
def test_partitions_take_their_acks_independently(side):
    queue = Queue.create(side, side.name, 3, partitions=2)
    member = queue.member()
    member.next([0])
    member.next([1])
    side.see("outcomes", member.acknowledge({0: [(2, 1, ACCEPT)], 1: [(0, 2, ACCEPT)]}).ack_errors)
    member.close()
    side.see("left", {p: str(held) for p, held in queue.member().next().acquired.items()})


@differential
def test_an_ack_before_the_delivery(side):
    queue, member = holding(side, 1)
    member.ack((0, 0, ACCEPT))
    queue.write(3)
    side.see("outcome", member.ack((1, 3, ACCEPT)))
    side.see("afterwards", str(member.take(3)))


@differential
def test_an_ack_for_a_partition_that_was_never_fetched(side):
    member = Queue.create(side, side.name, 3, partitions=2).member()
    member.next([0])
    side.see("outcome", member.acknowledge({1: [(0, 2, ACCEPT)]}).ack_errors[1])
    side.see("afterwards", str(member.next([1]).acquired[1]))


@pytest.mark.parametrize("riding", [False, True], ids=["alone", "on_a_fetch"])
@differential
def test_a_renewal_outlasts_the_lock_and_keeps_the_count(side, riding):
    queue, member = holding(side, 2, settings={"share.record.lock.duration.ms": 4000})
    other = queue.stranger()
    replies = []
    while not (expired := other.fetch(MaxWaitMs=300).held):
        acks = {0: [(0, 0, RENEW)]}
        reply = (
            member.fetch(acks=acks, **RENEWING)
            if riding
            else member.acknowledge(acks, IsRenewAck=True)
        )
        replies.append((reply.outcome, reply.raw["AcquisitionLockTimeoutMs"]))
    side.see("renewals", set(replies))
    side.see("expired", str(expired))
    side.see("release", member.ack((0, 0, RELEASE)))
    side.see("again", str(other.take(1)))


@differential
def test_a_renewal_may_travel_with_other_acks(side):
    queue, member = holding(side, 3)
    side.see("outcome", member.ack((0, 2, [ACCEPT, RENEW, REJECT]), IsRenewAck=True))
    see_what_is_left(side, queue, member, 1)


@differential
def test_a_renewing_fetch_must_ask_for_nothing(side):
    queue, member = holding(side, 3)
    queue.write(3)
    reply = member.fetch(acks={0: [(0, 2, RENEW)]}, **RENEWING)
    side.see("well formed", [reply.outcome, str(reply.held)])
    for limit in ("MaxWaitMs", "MinBytes", "MaxBytes", "MaxRecords"):
        member.fetch(epoch=0, MaxRecords=0)
        side.see(limit, member.fetch(acks={0: [(0, 2, RENEW)]}, **RENEWING | {limit: 1}).error)


@differential
def test_a_group_may_forbid_renewals(side):
    _, member = holding(side, 3, settings={"share.renew.acknowledge.enable": "false"})
    side.see("renew", member.renew(0, 2))
    side.see("accept", member.ack((0, 2, ACCEPT)))


@differential
def test_version_1_has_no_renewals(side):
    member = Queue.create(side, side.name, 1).member(version=1)
    member.take(1)
    side.see("renew", member.renew(0, 0))
