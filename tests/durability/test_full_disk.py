"""File systems that are really full: down to the reserve, and to the last byte."""

from contextlib import ExitStack

import pytest

from harness import batches, wait
from harness.client import BROKER, TOPIC, UNSETTLED
from harness.cluster import Cluster, resource
from harness.errors import Error
from harness.share import ACCEPT, REJECT, Member
from harness.volumes import Volume
from streams import log
from streams.groups import Group

MIB = 2**20
LARGE = bytes(MIB // 2)


@pytest.fixture
def on_small_volume(tmp_path):
    """Makes a cluster whose last broker has 32 MiB, of which 8 are the reserve."""
    with ExitStack() as stack:

        def make(size):
            volume = stack.enter_context(Volume(tmp_path / f"broker-{size - 1}", 32))
            return stack.enter_context(Cluster(tmp_path, size)), volume

        yield make


def write(cluster, topic):
    return log.write(cluster.client, topic, batches.build([LARGE]))


def test_every_way_out_works_at_the_reserve(on_small_volume):
    cluster, volume = on_small_volume(1)
    client = cluster.client
    topics = ("jobs", "expiring", "unwanted")
    cluster.apply(*(resource("Topic", name, partitions=1) for name in topics))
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
    wait.until("a dead letter", lambda: client.end_offset("workers-dead"), ignoring=UNSETTLED)
    assert len(client.read("expiring")) == 12
    assert not Group(client, "readers").commit("expiring", 12)

    client.configure(TOPIC, "expiring", {"retention.ms": 1})
    client.configure(BROKER, "", {"log.retention.check.interval.ms": 200})
    wait.until("retention", lambda: volume.free_bytes > 6 * MIB)
    assert write(cluster, "jobs") is Error.KAFKA_STORAGE_ERROR
    client.delete_topic("unwanted")
    wait.until("room for produces", lambda: not isinstance(write(cluster, "jobs"), Error))


def test_a_broker_with_no_byte_left_says_so_and_is_whole_once_there_is_room(on_small_volume):
    cluster, volume = on_small_volume(1)
    [broker] = cluster.brokers
    cluster.client.create_topic("jobs")
    cluster.client.produce("jobs", [b"before"])
    # Without a reserve, nothing warns the broker before its write fails halfway.
    cluster.client.configure(BROKER, "", {"guichet.disk.reserve.bytes": 0})
    volume.fill()
    with pytest.raises(OSError):
        write(cluster, "jobs")
    broker.await_exit(1)
    assert "No space left on device" in broker.log.read_text()
    broker.restart()
    cluster.leader("jobs")
    assert log.values(cluster.client, "jobs") == ["before"]

    volume.make_room()
    broker.restart()
    cluster.leader("jobs")
    assert cluster.client.produce("jobs", [b"after"]) == 1
    assert log.values(cluster.client, "jobs") == ["before", "after"]


def test_a_follower_that_fills_its_own_disk_recovers_once_the_topic_is_deleted(on_small_volume):
    cluster, volume = on_small_volume(3)
    small = cluster.brokers[2]
    cluster.client.create_topic("jobs")
    cluster.await_in_sync()
    small.kill()
    cluster.leader("jobs")
    for _ in range(80):
        cluster.client.produce("jobs", [LARGE])
    small.start()
    small.await_exit(1)
    assert volume.free_bytes == 0

    cluster.client.delete_topic("jobs")
    small.restart()
    wait.until("room", lambda: volume.free_bytes > 24 * MIB)
    cluster.await_in_sync()
