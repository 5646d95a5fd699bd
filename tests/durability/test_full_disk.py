"""File systems that are really full: down to the reserve, and to the last byte."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness import batches, paths, release, wait
from harness.client import BROKER, TOPIC, UNSETTLED
from harness.cluster import Cluster, resource
from harness.declared import Declared
from harness.errors import Error
from harness.share import ACCEPT, REJECT, Member
from harness.volumes import Volume
from harness.workers import Crew
from streams import log
from streams.groups import Group

MIB = 2**20
LARGE = bytes(MIB // 2)
LATER = batches.Record(b"later", headers=[("guichet-delay", b"30d")])


@pytest.fixture
def on_small_volume(tmp_path):
    """Makes a cluster whose last broker has 32 MiB, of which a quarter is the reserve."""
    with ExitStack() as stack:

        def make(size, mib=32, level=2):
            volume = stack.enter_context(Volume(tmp_path / f"broker-{size - 1}", mib))
            if level > 1:
                return stack.enter_context(Cluster(tmp_path, size)), volume
            cluster = Cluster(tmp_path, size, release.old_broker, release.guichet())
            for broker in stack.enter_context(cluster).brokers:
                release.switch(broker, paths.GUICHET)
            cluster.program = paths.GUICHET
            cluster.restart()
            return cluster, volume

        yield make


def write(cluster, topic, value=LARGE):
    return log.write(cluster.client, topic, batches.build([value]))


def await_short_disk(cluster, group):
    def reason():
        figures = cluster.status("--group", group).get("figures") or {}
        trouble = figures.get("deadLetterTrouble") or ""
        return "short of disk" in trouble and trouble

    return wait.until("letters to wait for room", reason, every=0.3)


def test_every_way_out_works_at_the_reserve(on_small_volume):
    cluster, volume = on_small_volume(1)
    client = cluster.client
    topics = ("jobs", "expiring", "unwanted")
    cluster.apply(*(resource("Topic", name, partitions=1) for name in topics[:2]))
    client.create_topic("unwanted")
    cluster.apply(resource("ShareGroup", "workers", topics=["jobs"]))
    client.produce("jobs", [b"accepted", b"rejected"])
    for topic in topics[1:] * 12:
        client.produce(topic, [LARGE])
    volume.fill(leaving=MIB)
    wait.until("the warning", lambda: "refusing produces" in cluster.brokers[0].log.read_text())
    wait.until_equal(
        lambda: log.write(client, "jobs", batches.build([b""])), Error.KAFKA_STORAGE_ERROR
    )

    worker = Member(client, "workers", client.topic("jobs")).join()
    worker.take(2)
    assert not worker.ack((0, 0, ACCEPT), (1, 1, REJECT))
    await_short_disk(cluster, "workers")
    assert len(client.read("expiring")) == 12
    assert not Group(client, "readers").commit("expiring", 12)

    client.configure(TOPIC, "expiring", {"retention.ms": 1})
    client.configure(BROKER, "", {"log.retention.check.interval.ms": 200})
    wait.until("retention", lambda: volume.free_bytes > 6 * MIB)
    assert write(cluster, "jobs") is Error.KAFKA_STORAGE_ERROR
    client.delete_topic("unwanted")
    wait.until("room for produces", lambda: not isinstance(write(cluster, "jobs"), Error))
    volume.make_room()
    wait.until("a dead letter", lambda: client.end_offset("workers-dead"), ignoring=UNSETTLED)


def test_letters_and_redrives_wait_before_producers_do_and_then_go_on(on_small_volume, tmp_path):
    cluster, volume = on_small_volume(3, mib=96)
    reserve = 24 * MIB
    with Crew(tmp_path / "crew", cluster.bootstrap) as crew, ThreadPoolExecutor() as threads:
        queue = Declared(cluster, crew, partitions=4)
        cluster.client.create_topic("other")
        for n in range(16):
            values = [b"job reject " + random.randbytes(100_000) for _ in range(10)]
            cluster.client.produce(queue.topic, values, n % 4, codec="zstd")
        cluster.await_in_sync()
        volume.fill(leaving=2 * reserve + 2 * MIB)
        workers = queue.workers("go", count=2)
        queue.await_figures(available=0, acquired=0)
        workers.finish()
        assert "broker 2 is short of disk" in await_short_disk(cluster, queue.group)
        assert not isinstance(write(cluster, "other"), Error)
        volume.make_room()
        queue.await_figures(backlog=0, deadLettered=160, deadLetterTrouble=None)

        # By way of a refused produce, which shows that the disk has been measured.
        volume.fill(leaving=reserve + 7 * MIB)
        cluster.client.configure(BROKER, "", {"guichet.disk.reserve.bytes": reserve + 8 * MIB})
        wait.until_equal(lambda: write(cluster, "other", b""), Error.KAFKA_STORAGE_ERROR)
        cluster.client.configure(BROKER, "", {"guichet.disk.reserve.bytes": reserve})
        wait.until("room for produces", lambda: not isinstance(write(cluster, "other"), Error))
        redrive = threads.submit(cluster.guichet, "redrive", queue.group, "--yes", "-o", "0-4")
        time.sleep(3)
        queue.await_figures(redriven=0)
        volume.make_room()
        assert "redrove 5 dead letters" in redrive.result().stdout


# In any other case, retention would free the accepted records without a letter.
@pytest.mark.parametrize(("level", "policy"), [(1, "delete"), (2, "compact,delete")])
def test_letters_that_hold_back_retention_are_written_from_the_reserve(
    on_small_volume, level, policy
):
    cluster, volume = on_small_volume(1, level=level)
    client = cluster.client
    cluster.apply(resource("Topic", "jobs", partitions=1))
    groups = ("workers", "audit")
    cluster.apply(*(resource("ShareGroup", group, topics=["jobs"]) for group in groups))
    for _ in range(20):
        client.produce("jobs", [LARGE])
    volume.fill(leaving=7 * MIB)
    wait.until("the warning", lambda: "refusing produces" in cluster.brokers[0].log.read_text())
    client.configure(TOPIC, "jobs", {"retention.ms": 1, "cleanup.policy": policy})

    def fail_the_first(group):
        worker = Member(client, group, client.topic("jobs")).join()
        worker.take(20)
        assert not worker.ack((0, 0, REJECT), (1, 19, ACCEPT))

    # While the other group needs the records, a letter would free nothing.
    fail_the_first("workers")
    await_short_disk(cluster, "workers")
    fail_the_first("audit")
    wait.until("retention", lambda: volume.free_bytes > 12 * MIB)
    for group in groups:
        assert [letter.value for letter in client.read(f"{group}-dead")] == [LARGE]


def test_a_waiting_job_gives_back_the_disk_behind_it_at_the_reserve(on_small_volume):
    cluster, volume = on_small_volume(1)
    client = cluster.client
    cluster.apply(resource("Topic", "jobs", partitions=1))
    cluster.apply(resource("ShareGroup", "workers", topics=["jobs"]))
    client.create_topic("other")
    client.produce("jobs", [LATER])
    for _ in range(20):
        client.produce("jobs", [LARGE])
    volume.fill(leaving=7 * MIB)
    wait.until_equal(lambda: write(cluster, "other", b""), Error.KAFKA_STORAGE_ERROR)
    client.configure(TOPIC, "jobs", {"retention.ms": 1})
    client.configure(BROKER, "", {"log.retention.check.interval.ms": 200})
    note = cluster.guichet("top", "--once").stdout
    assert "only its reserve of disk left, and unsettled records from offset 0 on keep" in note

    worker = Member(client, "workers", client.topic("jobs")).join()
    assert not worker.ack(*worker.take(20).all(ACCEPT))
    wait.until("room for produces", lambda: not isinstance(write(cluster, "other"), Error))
    assert client.read("jobs")[0].value == b"later"


def test_a_follower_that_was_away_needs_no_room_for_two_copies_behind_a_waiting_job(
    on_small_volume, tmp_path
):
    cluster, _ = on_small_volume(3)
    small, client = cluster.brokers[2], cluster.client
    with Crew(tmp_path / "crew", cluster.bootstrap) as crew:
        queue = Declared(cluster, crew, topic_spec={"retention": {"sizePerPartition": "14Mi"}})
        client.produce(queue.topic, [LATER])

        def work(count):
            cluster.leader(queue.topic)
            for _ in range(count):
                client.produce(queue.topic, [LARGE])
            worker = queue.member()
            assert not worker.ack(*worker.take(count).all(ACCEPT))

        work(32)
        cluster.await_in_sync()
        small.kill()
        work(48)
        client.configure(BROKER, "", {"log.retention.check.interval.ms": 200})
        for broker in cluster.brokers[:2]:
            wait.until("retention", lambda it=broker: it.largest_log_bytes() < 20 * MIB)
        small.restart()
        cluster.await_in_sync()


def test_records_whose_letters_have_no_room_can_be_rerun_or_given_up(on_small_volume, tmp_path):
    cluster, volume = on_small_volume(1)
    with Crew(tmp_path / "crew", cluster.bootstrap) as crew:
        queue = Declared(cluster, crew)
        queue.write(2)
        volume.fill(leaving=6 * MIB)
        wait.until("the warning", lambda: "refusing produces" in cluster.brokers[0].log.read_text())
        worker = queue.member()
        assert not worker.ack(*worker.take(2).all(REJECT))
        await_short_disk(cluster, queue.group)

        cluster.guichet("rewind", queue.group, "--to", "0", "--yes")
        worker.take(2)
        assert not worker.ack((0, 1, [ACCEPT, REJECT]))
        await_short_disk(cluster, queue.group)
        queue.change(deadLetter={"enabled": False})
        queue.await_figures(backlog=0, acknowledged=1, archived=1, deadLetterTrouble=None)


@pytest.mark.soak
def test_50_000_rejected_jobs_of_10_kb_fit_where_their_records_did(tmp_path):
    with ExitStack() as stack:
        volumes = [stack.enter_context(Volume(tmp_path / f"broker-{n}", 400)) for n in range(3)]
        cluster = stack.enter_context(Cluster(tmp_path, 3))
        crew = stack.enter_context(Crew(tmp_path / "crew", cluster.bootstrap))
        queue = Declared(cluster, crew, partitions=2)

        def free_bytes():
            return min(volume.free_bytes for volume in volumes)

        at_first, alike = free_bytes(), random.randbytes(9_800)
        for n in range(500):
            values = [b"job reject " + alike + random.randbytes(200) for _ in range(100)]
            cluster.client.produce(queue.topic, values, n % 2, codec="zstd")
        records_bytes = at_first - free_bytes()
        queue.workers("go", count=4)
        wait.until("letters", lambda: queue.figures().get("deadLettered") == 50_000, timeout=600)
        letters_bytes = at_first - free_bytes() - records_bytes
        print(f"{records_bytes=} {letters_bytes=}")
        assert letters_bytes < 1.5 * records_bytes


def test_a_write_that_does_not_fit_is_refused_and_leaves_the_log_whole(on_small_volume):
    cluster, volume = on_small_volume(1)
    [broker] = cluster.brokers
    cluster.client.create_topic("jobs")
    cluster.client.produce("jobs", [b"before"])
    # Without a reserve, nothing warns the broker before its write fails halfway.
    cluster.client.configure(BROKER, "", {"guichet.disk.reserve.bytes": 0})
    cluster.client.configure(TOPIC, "jobs", {"max.message.bytes": 4 * MIB})
    volume.fill(leaving=MIB // 4)
    assert isinstance(log.write(cluster.client, "jobs", batches.build([LARGE] * 5)), Error)
    cluster.leader("jobs")
    assert log.values(cluster.client, "jobs") == ["before"]

    volume.make_room()
    wait.until_equal(lambda: log.write(cluster.client, "jobs", batches.build([b"after"])), 1)
    broker.restart()
    cluster.leader("jobs")
    assert log.values(cluster.client, "jobs") == ["before", "after"]


@pytest.mark.parametrize("deleted", ["the topic", "records that it has"])
def test_a_follower_that_fills_its_own_disk_goes_on_once_there_is_less(on_small_volume, deleted):
    cluster, volume = on_small_volume(3)
    small = cluster.brokers[2]
    cluster.client.create_topic("jobs", config={"segment.bytes": 2 * MIB})
    cluster.await_in_sync()
    small.kill()
    cluster.leader("jobs")
    for _ in range(70):
        cluster.client.produce("jobs", [LARGE])
    small.start()
    wait.until("a full disk", lambda: "the disk is full" in small.log.read_text())

    if deleted == "the topic":
        cluster.client.delete_topic("jobs")
    else:
        cluster.client.delete_records("jobs", 40)
    cluster.await_in_sync()
    wait.until("room", lambda: volume.free_bytes > 12 * MIB)


def test_a_follower_that_fills_its_own_disk_frees_what_is_settled_behind_a_waiting_job(
    on_small_volume,
):
    cluster, volume = on_small_volume(3)
    small, client = cluster.brokers[2], cluster.client
    client.create_topic("jobs", config={"segment.bytes": 2 * MIB})
    cluster.apply(resource("ShareGroup", "workers", topics=["jobs"]))
    client.produce("jobs", [LATER])
    cluster.await_in_sync()
    small.kill()
    leader, client = cluster.leader("jobs"), cluster.client
    for _ in range(70):
        client.produce("jobs", [LARGE])
    worker = Member(client, "workers", client.topic("jobs"), at=leader.address).join()
    assert not worker.ack(*worker.take(70).all(ACCEPT))
    small.start()
    wait.until("a full disk", lambda: "the disk is full" in small.log.read_text())

    # The leader keeps the entries that the follower asks for, so no snapshot comes.
    client.configure(TOPIC, "jobs", {"retention.bytes": 13 * MIB})
    client.configure(BROKER, "", {"log.retention.check.interval.ms": 200})
    cluster.await_in_sync()
    wait.until("room", lambda: volume.free_bytes > 12 * MIB)
    assert client.read("jobs")[0].value == b"later"
