"""Figures that raise alerts count records that a group had, and time that it could have used."""

import time

import pytest

from harness import wait
from harness.batches import Record
from harness.client import BROKER, GROUP, UNSETTLED
from harness.cluster import Broker, Cluster, resource
from harness.declared import Declared
from harness.share import ACCEPT, RELEASE, Member
from harness.workers import Crew, jobs

COMPACTED = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(1)


@pytest.fixture
def crew(cluster, tmp_path):
    with Crew(tmp_path / "crew", cluster.bootstrap) as crew:
        yield crew


def write_and_compact(cluster: Cluster, first: int, end: int) -> None:
    """Jobs of ten keys in batches of 100, of which the last ten stay."""
    for start in range(first, end, 100):
        numbers = range(start, min(start + 100, end))
        records = [Record(b"job%d accept " % n, b"%d" % (n % 10)) for n in numbers]
        cluster.client.produce("orders", records)

    def left() -> list[int]:
        # The recent batches in memory are never compacted.
        cluster.restart()
        cluster.leader("orders")
        return [record.offset for record in cluster.client.read("orders")]

    wait.until("compaction", lambda: cluster.client.offset_at("orders", 0) == end - 10)
    wait.until_equal(left, list(range(end - 10, end)), ignoring=UNSETTLED)


def compacted_orders(cluster: Cluster) -> None:
    cluster.client.configure(BROKER, "", {"log.retention.check.interval.ms": 200})
    cluster.apply(resource("Topic", "orders", partitions=1, config=COMPACTED))
    cluster.leader("orders")
    write_and_compact(cluster, 0, 1000)


@pytest.mark.parametrize("client", ["python", "go"])
def test_what_was_compacted_before_a_start_or_a_rewind_is_not_lost(cluster, crew, client):
    compacted_orders(cluster)
    queue = Declared(cluster, crew, topic_spec={"config": COMPACTED})
    queue.workers(client)
    crew.until_accepted(jobs(1000)[990:])
    queue.await_figures(backlog=0, lost=0, retried=0)
    cluster.guichet("rewind", "billing", "--to", "earliest", "--yes")
    crew.until("the replay", lambda seen: len(seen.all_deliveries()) == 20)
    assert queue.await_figures(backlog=0)["lost"] == 0


def test_what_compaction_takes_after_the_start_is_lost(cluster, crew):
    compacted_orders(cluster)
    queue = Declared(cluster, crew, topic_spec={"config": COMPACTED}, retainUnsettled=False)
    queue.await_figures(lost=0)
    write_and_compact(cluster, 1000, 1030)
    queue.workers("go")
    crew.until_accepted(jobs(1030)[1020:])
    assert queue.await_figures(backlog=0)["lost"] == 30


def test_a_copied_replica_knows_its_holes_before_it_has_compacted_anything(make_cluster, tmp_path):
    cluster = make_cluster(3)
    compacted_orders(cluster)
    copy = cluster.brokers[cluster.client.partition("orders")["ReplicaNodes"][0]]
    copy.wipe()
    wait.until_equal(lambda: cluster.client.offset_at("orders", 0), 990, ignoring=UNSETTLED)
    cluster.client.configure(BROKER, "", {"log.retention.check.interval.ms": 3_600_000})
    copy.restart()
    cluster.await_in_sync()

    def elected() -> Broker:
        asked = [{"Topic": "orders", "Partitions": [0]}]
        cluster.client.call("ElectLeaders", 2, TopicPartitions=asked, TimeoutMs=10_000)
        return cluster.leader("orders")

    wait.until_equal(elected, copy)
    with Crew(tmp_path / "crew", cluster.bootstrap) as crew:
        queue = Declared(cluster, crew, topic_spec={"config": COMPACTED}, retainUnsettled=False)
        queue.workers("go")
        crew.until_accepted(jobs(1000)[990:])
        assert queue.await_figures(backlog=0)["lost"] == 0


def test_holes_are_not_counted_as_records_before_the_start(cluster, crew):
    compacted_orders(cluster)
    cluster.client.configure(GROUP, "billing", {"share.auto.offset.reset": "latest"})
    Member(cluster.client, "billing", cluster.client.topic("orders")).join()
    wait.until("the group's start", lambda: cluster.status("--group", "billing").get("figures"))
    queue = Declared(cluster, crew, topic_spec={"config": COMPACTED})
    assert queue.await_figures(backlog=0)["beforeStart"] == 10
    cluster.guichet("rewind", "billing", "--skipped", "--yes")
    queue.workers("go")
    crew.until_accepted(jobs(1000)[990:])
    assert queue.await_figures(backlog=0, beforeStart=0)["lost"] == 0


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def oldest(queue: Declared, **expected: object) -> int | None:
    found: int | None = queue.await_figures(**expected).get("oldestUnsettledUnixMs")
    return found


def test_the_oldest_age_leaves_out_a_scheduled_job_and_not_a_retry(cluster, crew):
    queue = Declared(cluster, crew, retry={"initialDelay": "1h", "maxDelay": "1h"})
    cluster.client.produce("orders", [Record(b"x", headers=[("guichet-delay", b"7d")])])
    assert oldest(queue, backlog=1, delayed=1) is None

    before = now_ms()
    queue.write(1)
    after = now_ms()
    appended = oldest(queue, available=1)
    assert appended and before <= appended <= after
    member = queue.member()
    held = member.take(1)
    assert oldest(queue, acquired=1) == appended
    assert not member.ack(*held.all(RELEASE))
    assert oldest(queue, delayed=2) == appended
    cluster.restart()
    assert oldest(queue, delayed=2) == appended


@pytest.mark.parametrize("ordering", ["None", "Key"])
def test_a_job_that_has_come_due_counts_from_then_and_hides_no_older_one(cluster, crew, ordering):
    queue = Declared(cluster, crew, ordering=ordering)
    due = now_ms() + 2000
    scheduled = Record(b"x", b"A", headers=[("guichet-deliver-at", b"%d" % due)])
    times = [now_ms()]
    for record in (scheduled, Record(b"x", b"A")):
        cluster.client.produce("orders", [record])
        times.append(now_ms())
    wait.until("the job's time", lambda: now_ms() > due)
    found = oldest(queue, backlog=2, delayed=0)
    assert found and min(due, times[1]) <= found <= times[2]

    cluster.guichet("skip", "billing", "--offset", "1", "--yes")
    found = oldest(queue, backlog=1)
    assert found and due <= found <= max(due, times[1])
    member = queue.member()
    assert not member.ack(*member.take(1).all(ACCEPT))
    assert oldest(queue, backlog=0) is None
