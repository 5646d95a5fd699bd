"""A group's settings: defaults, bounds, start positions, and changes while it runs."""

import time

import pytest

from harness import wait
from harness.batches import Record
from harness.client import GROUP, Refused
from harness.differential import differential
from harness.errors import Error
from harness.share import ACCEPT, RELEASE, Held, Queue

RESET = "share.auto.offset.reset"
LOCK = "share.record.lock.duration.ms"
LIMIT = "share.delivery.count.limit"
LOCKS = "share.partition.max.record.locks"
SETTINGS = {
    LOCK: 20_000,
    LIMIT: 7,
    LOCKS: 300,
    RESET: "by_duration:PT2H",
    "share.session.timeout.ms": 50_000,
    "share.heartbeat.interval.ms": 6000,
    "share.assignment.interval.ms": 500,
    "share.isolation.level": "read_committed",
    "share.renew.acknowledge.enable": "false",
}


def outcome(side, settings):
    try:
        side.configure(GROUP, side.name, settings)
    except Refused as refusal:
        return refusal.error
    return Error.NONE


def backlog_delivered(queue, member):
    """Which of the records that the topic has now go out before any new one."""
    end = queue.client.end_offset(queue.topic.name)
    held = Held()
    while max(held, default=-1) < end:
        queue.write(1)
        held.update(member.fetch().held)
    member.ack(*held.all(ACCEPT))
    return str(Held({offset: count for offset, count in held.items() if offset < end}))


@differential
def test_every_setting_has_a_default_and_can_be_set_and_deleted(side):
    defaults = side.config(GROUP, side.name)
    for name in SETTINGS:
        side.see(name, defaults.get(name))
    side.configure(GROUP, side.name, SETTINGS)
    side.configure(GROUP, side.name, dict.fromkeys(SETTINGS))
    wait.until_equal(lambda: side.config(GROUP, side.name), defaults)


@differential
def test_bad_settings_are_refused_and_change_nothing(side):
    before = side.config(GROUP, side.name)
    cases = [
        (LOCK, 999),
        (LOCK, -1),
        (LOCK, 2**31 - 1),
        (LOCK, "soon"),
        (LIMIT, 0),
        (LIMIT, 100_000),
        (LOCKS, 0),
        (RESET, "none"),
        (RESET, "by_duration"),
        (RESET, "by_duration:2h"),
        (RESET, "by_duration:-PT1H"),
        ("share.isolation.level", "serializable"),
        ("share.renew.acknowledge.enable", "maybe"),
        ("share.heartbeat.interval.ms", 50_000),
        ("share.session.timeout.ms", 4000),
        ("share.assignment.interval.ms", -5),
        ("share.no.such.setting", 1),
    ]
    for name, value in cases:
        side.see(
            f"{name}={value}",
            outcome(side, {"share.isolation.level": "read_committed", name: value}),
        )
    side.see("unchanged", side.config(GROUP, side.name) == before)


@differential
def test_settings_beyond_the_bounds_of_kafka(side):
    wide = [(LOCK, 43_200_000), (LIMIT, 1), (LIMIT, 10_000), (LOCKS, 100_000)]
    side.see("outcomes", {outcome(side, {name: value}) for name, value in wide})


@pytest.mark.parametrize("reset", [None, "latest", "earliest"])
@differential
def test_the_start_position(side, reset):
    queue = Queue.create(side, side.name, 3, settings={RESET: reset})
    side.see("backlog", backlog_delivered(queue, queue.member()))


@pytest.mark.parametrize("duration", ["PT30M", "PT90M", "P2D", "PT1S"])
@differential
def test_a_start_by_duration(side, duration):
    queue = Queue.create(side, side.name, settings={RESET: f"by_duration:{duration}"})
    now = int(time.time() * 1000)
    for minutes in (180, 120, 60, 10):
        side.produce(side.name, [Record(b"x", timestamp=now - minutes * 60_000)])
    side.see("backlog", backlog_delivered(queue, queue.member()))


@differential
def test_earliest_is_the_start_of_the_log(side):
    queue = Queue.create(side, side.name, 5)
    queue.write(5)
    side.delete_records(side.name, 7)
    side.see("records", str(queue.member().take(3)))


@differential
def test_records_written_between_the_join_and_the_first_fetch(side):
    queue = Queue.create(side, side.name, 3, settings={RESET: "latest"})
    member = queue.member()
    queue.write(2)
    side.see("records", backlog_delivered(queue, member))


@differential
def test_a_new_partition_starts_at_zero_even_under_latest(side):
    queue = Queue.create(side, side.name, settings={RESET: "latest"})
    member = queue.member()
    member.drain()
    grown = side.add_partitions(side.name, 2)
    queue.write(3, partition=1)
    member.await_assignment(grown)
    side.see("records", str(member.next([1]).acquired[1]))


@differential
def test_the_start_position_counts_only_once(side):
    queue = Queue.create(side, side.name, 3, settings={RESET: "latest"})
    member = queue.member()
    backlog_delivered(queue, member)
    member.close()
    member.leave()
    queue.configure({RESET: "earliest"})
    queue.write(1)
    side.see("records before the first start", min(queue.member().next().held) < 3)


@differential
def test_the_lock_duration_changes_while_the_group_runs(side):
    queue = Queue.create(side, side.name)
    member = queue.member()
    side.see("before", member.fetch().raw["AcquisitionLockTimeoutMs"])
    queue.configure({LOCK: 1000})
    wait.until_equal(lambda: member.fetch().raw["AcquisitionLockTimeoutMs"], 1000)
    queue.write(1)
    started = time.monotonic()
    side.see("deliveries", [str(member.take(1)) for _ in range(2)])
    side.see("before the old lock would end", time.monotonic() - started < 29)


@differential
def test_the_delivery_limit_changes_while_the_group_runs(side):
    queue = Queue.create(side, side.name, 1)
    member = queue.member()
    member.take(1)
    member.ack((0, 0, RELEASE))
    member.take(1)
    # The lock duration shows in replies, and so tells when the partition has the new settings.
    queue.configure({LIMIT: 2, LOCK: 40_000})
    wait.until_equal(lambda: member.fetch().raw["AcquisitionLockTimeoutMs"], 40_000)
    member.ack((0, 0, RELEASE))
    side.see("afterwards", str(member.drain()))


@differential
def test_the_limit_on_held_records_rises_while_the_group_runs(side):
    queue = Queue.create(side, side.name, 100, settings={LOCKS: 100})
    queue.write(100)
    member = queue.member()
    side.see("before", str(member.take(100)) + ", then " + str(member.drain()))
    queue.configure({LOCKS: 200})
    side.see("after", str(member.take(100)))


@differential
def test_the_heartbeat_interval_changes_while_the_group_runs(side):
    queue = Queue.create(side, side.name)
    member = queue.member()
    queue.configure({"share.heartbeat.interval.ms": 7000})
    wait.until_equal(lambda: member.heartbeat()["HeartbeatIntervalMs"], 7000)
    side.see("still a member", member.heartbeat()["ErrorCode"])


@differential
def test_read_committed_delivers_plain_records(side):
    queue = Queue.create(side, side.name, 3, settings={"share.isolation.level": "read_committed"})
    side.see("records", str(queue.member().take(3)))
