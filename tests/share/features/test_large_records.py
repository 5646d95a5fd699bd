"""Batches of 60 MB or more, compressed or not, on every path that opens one, and many at once."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from harness import wait
from harness.batches import Record
from harness.client import BROKER
from harness.declared import Declared
from harness.share import REJECT, Member
from harness.workers import Crew

MIB = 2**20
PARTITIONS = range(6)
TWO_COPIES_MIB = 2 * 60_000_000 // MIB


def consume(cluster, topic, count):
    """The sizes of the first values, as librdkafka reads them."""
    consumer = Consumer({"bootstrap.servers": cluster.bootstrap, "group.id": "readers"})
    consumer.assign([TopicPartition(topic, 0, 0)])
    messages = (wait.until("a letter", lambda: consumer.poll(1)) for _ in range(count))
    sizes = [message.error() or len(message) for message in messages]
    consumer.close()
    return sizes


@pytest.mark.parametrize(
    "codec", ["zstd", *(pytest.param(it, marks=pytest.mark.soak) for it in ("gzip", "lz4"))]
)
def test_they_fail_and_come_back_with_one_copy_in_memory(codec, make_cluster, tmp_path):
    cluster = make_cluster(1)
    client, [broker] = cluster.client, cluster.brokers
    record = Record(b"job reject ".ljust(60_000_000), b"key", [("guichet-delay", b"1ms")])
    with Crew(tmp_path / "crew", cluster.bootstrap) as crew, ThreadPoolExecutor(6) as threads:
        queue = Declared(cluster, crew, partitions=6, ordering="Key", lockDuration="5m")

        def write_and_look(partition):
            client.produce(queue.topic, [record], partition, codec)
            assert client.offset_at(queue.topic, 1, partition) == 0
            cluster.guichet("peek", queue.topic, "--partition", str(partition), "-n", "1")

        list(threads.map(write_and_look, PARTITIONS))
        workers = queue.workers("go")
        queue.await_figures(backlog=0, deadLettered=6)
        workers.finish()
        assert broker.peak_data_mib() < TWO_COPIES_MIB
        assert consume(cluster, "billing-dead", 6) == [60_000_000] * 6

        done = cluster.guichet("redrive", "billing", "--yes", "--json")
        assert json.loads(done.stdout)["redriven"] == 6
        queue.workers("python")
        queue.await_figures(backlog=0, deadLettered=12, lost=0)
        assert broker.peak_data_mib() < TWO_COPIES_MIB


def test_a_record_of_the_largest_size_has_a_letter_too(make_cluster, tmp_path):
    cluster = make_cluster(1)
    value = b"job reject ".ljust(64 * MIB - 20)
    with Crew(tmp_path / "crew", cluster.bootstrap) as crew:
        queue = Declared(cluster, crew, lockDuration="5m")
        cluster.client.produce(queue.topic, [value], codec="zstd")
        queue.workers("go")
        queue.await_figures(backlog=0, deadLettered=1, lost=0)
    assert consume(cluster, "billing-dead", 1) == [len(value)]


def write_largest(cluster, topic, partitions):
    """Batches of exactly 64 MiB that no codec can shrink, through librdkafka."""
    value = b"job reject " + random.Random(0).randbytes(64 * MIB - 85)
    settings = {"message.max.bytes": 65 * MIB, "request.timeout.ms": 120_000}
    producer = Producer({"bootstrap.servers": cluster.bootstrap, **settings})
    errors = []
    for partition in partitions:
        producer.produce(topic, value, None, partition, lambda error, _: errors.append(error))
    assert producer.flush(4 * wait.DEADLINE_S) == 0
    assert errors == [None] * len(partitions)
    return len(value)


def test_batches_of_the_largest_size_are_read_in_turns(make_cluster):
    cluster = make_cluster(1)
    cluster.client.create_topic("files", config={"max.message.bytes": 64 * MIB})
    size = write_largest(cluster, "files", [0])
    cluster.restart()
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda _: consume(cluster, "files", 1), range(8))) == [[size]] * 8
    print(f"{cluster.brokers[0].peak_mib()} MiB at most")
    assert cluster.brokers[0].peak_mib() < 512


@pytest.mark.soak
def test_batches_of_the_largest_size_are_replicated_fail_and_come_back(cluster, tmp_path):
    spec = {"config": {"max.message.bytes": 64 * MIB}}
    with Crew(tmp_path / "crew", cluster.bootstrap) as crew:
        queue = Declared(cluster, crew, partitions=3, topic_spec=spec, lockDuration="5m")
        size = write_largest(cluster, queue.topic, [0, 1, 2] * 2)
        print("written:", [broker.peak_mib() for broker in cluster.brokers])
        workers = queue.workers("go")
        queue.await_figures(backlog=0, deadLettered=6, lost=0)
        print("rejected:", [broker.peak_mib() for broker in cluster.brokers])
        assert consume(cluster, "billing-dead", 1) == [size]
        cluster.guichet("redrive", queue.group, "--yes", "--partition", "0", "--offset", "0")
        queue.await_figures(backlog=0, deadLettered=7, lost=0)
        workers.finish()
    peaks = [broker.peak_mib() for broker in cluster.brokers]
    print(f"{peaks} MiB at most")
    assert max(peaks) < 1024
    cluster.brokers[0].wipe()
    cluster.brokers[0].restart()
    cluster.await_in_sync()


def test_compaction_thins_such_a_batch_without_a_second_copy(make_cluster):
    cluster = make_cluster(1)
    client, [broker] = cluster.client, cluster.brokers
    client.configure(BROKER, "", {"log.retention.check.interval.ms": 200})
    settings = {"cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0}
    client.create_topic("table", config=settings)
    idle_mib = broker.peak_mib()
    rows = [Record(b"old", b"key"), Record(bytes(60_000_000), b"key")]
    client.produce("table", rows, codec="zstd")
    wait.until("compaction", lambda: client.offset_at("table", 1) == 1, every=0.5)
    assert broker.peak_mib() - idle_mib < 100


@pytest.mark.soak
def test_many_partitions_of_every_shape_fail_at_once_on_three_brokers(cluster, tmp_path):
    """Batches just below the size from which they take turns, and a record of mere headers."""
    client = cluster.client
    client.configure(BROKER, "", {"auto.leader.rebalance.enable": "false"})
    with Crew(tmp_path / "crew", cluster.bootstrap) as crew, ThreadPoolExecutor(16) as threads:
        queue = Declared(cluster, crew, partitions=96, ordering="Key", lockDuration="5m")

        def write(partition):
            size = 60_000_000 if partition % 8 == 0 else 4_000_000
            client.produce(queue.topic, [b"job reject ".ljust(size)], partition, "zstd")

        list(threads.map(write, range(96)))
        headers = [("", None)] * 3_000_000
        client.produce(queue.topic, [Record(b"job", None, headers)], 1, "zstd")

        def reject(broker):
            member = Member(client, queue.group, client.topic(queue.topic, 96), at=broker.address)
            led = [p for p in range(96) if cluster.leader(queue.topic, p) is broker]
            member.join()
            held = {}
            while sum(map(len, held.values())) < len(led) + (1 in led):
                for partition, more in member.next(led).acquired.items():
                    held.setdefault(partition, []).extend(more.all(REJECT))
            return member, held

        for member, held in list(threads.map(reject, cluster.brokers)):
            assert not any(member.acknowledge(held).ack_errors.values())
        queue.await_figures(backlog=0, deadLettered=97)
        cluster.guichet("redrive", queue.group, "--yes")
        queue.await_figures(backlog=97)
    peaks = [broker.peak_data_mib() for broker in cluster.brokers]
    print(f"{peaks} MiB at most")
    assert max(peaks) < 135
