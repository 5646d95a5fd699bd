"""No stall, backoff, long jobs and delayed delivery, each through the death of a leader."""

import itertools
import time
from datetime import UTC, datetime

import pytest

from harness.batches import Record
from harness.declared import AT_ONCE
from harness.share import ACCEPT, RELEASE
from harness.workers import Job, jobs


def now_ms():
    return time.time_ns() // 1_000_000


def test_one_held_record_stops_nothing(declare):
    queue = declare(lockDuration="1h", maxInFlightPerPartition=100, retry=AT_ONCE)
    queue.write(1)
    holder = queue.member()
    holder.take(1)
    queue.workers("go", count=2)
    queue.crew.produce("go", queue.topic, jobs(3000, "before"))
    queue.await_figures(backlog=1, acquired=1, acknowledged=3000)
    queue.kill_leader()
    queue.crew.produce("go", queue.topic, jobs(100, "after"))
    ledger = queue.crew.until_accepted(jobs(1) + jobs(100, "after"))
    assert ledger.broken_promises() == []


def test_100_000_records_that_wait_for_a_retry_stop_nothing(declare):
    queue = declare(retry={"initialDelay": "1h", "maxDelay": "1h"})
    for _ in range(20):
        queue.write(5000)
    member, released = queue.member(), 0
    while released < 100_000:
        held = member.next(MaxRecords=10_000).held
        assert not member.ack((min(held), max(held), RELEASE))
        released += len(held)
    member.close()
    queue.kill_leader()
    queue.workers("python")
    queue.crew.produce("python", queue.topic, jobs(100, "new"))
    ledger = queue.crew.until_accepted(jobs(100, "new"))
    queue.await_figures(backlog=100_000, delayed=100_000, acknowledged=100)
    assert len(ledger.deliveries) == 100


def test_backoff_rides_out_a_brief_outage(declare):
    """The first three attempts fail, and the leader dies while the records wait for the fourth."""
    queue = declare(deliveryLimit=5, retry={"initialDelay": "1s", "multiplier": 2})
    work = [Job(f"job{n}", "release:3") for n in range(10)]
    queue.workers("java")
    queue.crew.produce("python", queue.topic, work)

    def failed_thrice(ledger):
        return all(sum(d.confirmed == "release" for d in ledger.history(j.id)) == 3 for j in work)

    queue.crew.until("three attempts", failed_thrice)
    queue.kill_leader()
    queue.await_figures(backlog=0, acknowledged=10, deadLettered=0, archived=0)
    for job in work:
        history = queue.crew.ledger.history(job.id)[:4]
        assert [each.count for each in history] == [1, 2, 3, 4]
        waits = [later.at_ms - earlier.at_ms for earlier, later in itertools.pairwise(history)]
        assert all(wait >= least for wait, least in zip(waits, (1000, 2000, 4000), strict=True))


def test_held_and_waiting_records_are_backlog(declare):
    queue = declare(lockDuration="1h", retry={"initialDelay": "8s"})
    queue.write(2)
    member = queue.member()
    member.take(1)
    assert not member.ack((0, 0, RELEASE))
    member.take(1)
    queue.await_figures(backlog=2, acquired=1, delayed=1, retryPending=True)
    assert not member.ack((1, 1, ACCEPT))
    assert str(member.take(1)) == "0#2"
    queue.await_figures(backlog=1)
    assert not member.ack((0, 0, ACCEPT))
    queue.await_figures(backlog=0, retryPending=False)


def test_a_python_worker_keeps_a_job_for_its_whole_lock(declare):
    """It outlasts Kafka's default lock, with no renewal, on the leader that took over."""
    queue = declare(lockDuration="10m")
    advised = {"max.poll.interval.ms": 600_000, "connections.max.idle.ms": 0}
    queue.workers("python", count=2, settings=advised)
    queue.await_members(2)
    queue.kill_leader()
    job = Job("long", "work:35000")
    queue.crew.produce("python", queue.topic, [job])
    assert queue.crew.until_accepted([job]).counts("long") == [1]


@pytest.mark.parametrize("client", ["java", "python"])
def test_a_delayed_record_never_comes_early(declare, client):
    queue = declare()
    queue.workers(client)
    queue.await_members(1)
    start = now_ms()
    due = start + 12_000
    rfc_3339 = datetime.fromtimestamp(due / 1000, UTC).isoformat(timespec="milliseconds")
    later = [
        Job("epoch", headers={"guichet-deliver-at": due}),
        Job("rfc3339", headers={"guichet-deliver-at": rfc_3339}),
        Job("delay", headers={"guichet-delay": "12s"}),
    ]
    at_once = [
        Job("plain"),
        Job("past", headers={"guichet-deliver-at": start - 60_000}),
        Job("garbled", headers={"guichet-deliver-at": "tomorrow"}),
        Job("negative", headers={"guichet-delay": "-5s"}),
    ]
    far = Job("far", headers={"guichet-delay": "30d"})
    settings = {"linger.ms": 200, "compression.type": "zstd"}
    queue.crew.produce(client, queue.topic, [far, *later, *at_once], settings=settings)
    queue.crew.until_accepted(at_once)
    queue.kill_leader()
    queue.await_figures(backlog=1, delayed=1, acknowledged=7, unreadableDelays=2)
    ledger = queue.crew.ledger
    assert min(ledger.history(job.id)[0].at_ms for job in later) >= due
    assert "far" not in ledger.deliveries


def test_a_delay_counts_from_the_append_and_not_from_the_timestamp(declare):
    queue = declare()
    old = Record(
        Job("old").value(), headers=[("guichet-delay", b"1h")], timestamp=now_ms() - 7_200_000
    )
    queue.cluster.client.produce(queue.topic, [old, Job("plain").value()])
    assert str(queue.member().drain()) == "1#1"
    assert len(queue.cluster.client.read(queue.topic)) == 2
