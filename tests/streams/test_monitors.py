"""What tells people how their consumer groups are doing."""

import json
import re
import struct
import urllib.request

import pytest
from confluent_kafka import Consumer, TopicPartition

from harness import batches, java, wait
from harness.client import BROKER, Client, Refused
from harness.cluster import resource
from harness.errors import Error
from harness.secured import SecuredCluster
from streams import log
from streams.clients import StockClient, StreamDriver
from streams.groups import ClassicMember, Group

OFFSETS = "__consumer_offsets"


def group_metrics(cluster):
    """Of all brokers, with any repeats."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    found = []
    for broker in (each for each in cluster.brokers if each.up):
        with direct.open(f"http://{broker.health_address}/metrics", timeout=10) as page:
            lines = page.read().decode()
        found += re.findall(r'(?m)^guichet_consumer_group_(\w+)\{group="(\w+)"\} (\d+)', lines)
    return sorted(f"{group} {name} {value}" for name, group, value in found)


def test_lag_is_reported_once_and_never_in_part(cluster):
    client = cluster.client
    client.create_topic("events", 3)
    client.create_topic("single", replicas=1)
    for partition in range(3):
        client.produce("events", [b"x"] * 10, partition)
    idle, busy = Group(client, "idle"), Group(client, "busy")
    assert not any(idle.commit("events", at, n) for n, at in enumerate([4, 7, 99]))
    assert not busy.commit("single", 0)
    ClassicMember(busy, SessionTimeoutMs=600_000).settle_alone()
    client.produce("single", [b"x"] * 2)
    of_idle = ["idle lag 9", "idle max_partition_lag 6", "idle members 0"]
    of_busy = ["busy lag 2", "busy max_partition_lag 2", "busy members 1"]
    wait.until_equal(lambda: group_metrics(cluster), of_busy + of_idle)

    cluster.leader("single").kill()
    wait.until_equal(lambda: group_metrics(cluster), ["busy members 1", *of_idle])


def test_a_client_without_a_share_consumer_is_told_that_the_id_is_wrong(make_cluster, tmp_path):
    cluster = make_cluster(1)
    cluster.apply(
        resource("Topic", "orders", partitions=1),
        resource("ShareGroup", "billing", topics=["orders"]),
    )
    kafkajs = StockClient("kafkajs", "classic", "gzip", idempotent=False)
    with (
        StreamDriver(kafkajs, cluster.bootstrap, tmp_path) as driver,
        pytest.raises(AssertionError, match="The configured groupId is invalid"),
    ):
        driver.ask("join", "a", "orders", "billing")
        driver.until("a crash", lambda: False)
    assert "only a share consumer can join it" in cluster.brokers[0].log.read_text()

    for protocol in ("classic", "consumer"):
        settings = {"group.id": "billing", "group.protocol": protocol}
        consumer = Consumer({"bootstrap.servers": cluster.bootstrap, **settings})
        consumer.subscribe(["orders"])
        assert "Invalid group.id" in consumer.poll(wait.DEADLINE_S).error().str()
        consumer.close()


def test_kafkas_formatter_reads_the_offsets_topic(make_cluster):
    cluster = make_cluster(1)
    client = cluster.client
    client.configure(
        BROKER, "", {"auto.create.topics.enable": "true", "group.initial.rebalance.delay.ms": 0}
    )
    client.create_topic("events")
    assert not Group(client, "audit").commit("events", 4, metadata="é")
    formatter = "org.apache.kafka.tools.consumer.OffsetsMessageFormatter"
    words = f"--topic {OFFSETS} --from-beginning --max-messages 1 --formatter {formatter}"
    shown = java.tool("consumer.ConsoleConsumer", cluster.bootstrap, *words.split()).stdout
    record = json.loads(shown[shown.index("{") :])
    assert record["key"]["data"] == {"group": "audit", "topic": "events", "partition": 0}
    assert {"offset": 4, "metadata": "é"}.items() <= record["value"]["data"].items()

    assert client.metadata(OFFSETS)["Topics"][0]["IsInternal"]
    assert log.write(client, OFFSETS, batches.build([b"x"])) == Error.INVALID_TOPIC_EXCEPTION
    with pytest.raises(Refused, match="TOPIC_ALREADY_EXISTS"):
        client.create_topic(OFFSETS)


def test_a_monitor_follows_commits_through_a_failover_and_a_restart(cluster):
    def commit(topic, offset):
        wait.until("a commit", lambda: not Group(cluster.client, "audit").commit(topic, offset))

    def next_record():
        record = monitor.poll(wait.DEADLINE_S)
        assert not record.error()
        assert record.key().startswith(b"\0\1\0\5audit")
        return record.offset(), record.value() and struct.unpack_from(">hq", record.value())[1]

    for topic in ("events", "brief"):
        cluster.client.create_topic(topic)
    commit("events", 3)
    commit("events", 4)
    settings = {"group.id": "monitor", "enable.auto.commit": False, "auto.offset.reset": "error"}
    monitor = Consumer({"bootstrap.servers": cluster.bootstrap, **settings})
    monitor.assign([TopicPartition(OFFSETS, n, 0) for n in range(6)])
    assert next_record() == (0, 4)
    commit("events", 5)
    assert next_record() == (1, 5)
    cluster.coordinator("audit").kill()
    commit("events", 6)
    assert next_record() == (2, 6)
    monitor.close()

    cluster.restart()
    wait.until("a deletion", lambda: not Group(cluster.client, "audit").delete())
    commit("brief", 1)
    cluster.client.delete_topic("brief")

    def whole():
        records = (record for n in range(6) for record in cluster.client.read(OFFSETS, n))
        return [(record.offset, record.value) for record in records]

    # A reader gets past the last record, which is of the deleted topic.
    wait.until_equal(whole, [(3, None)])


def test_the_offsets_topic_takes_the_right_to_read_it(tmp_path):
    with SecuredCluster(tmp_path / "cluster", 1) as cluster:
        for name, topic, expected in [
            ("worker", "orders", Error.TOPIC_AUTHORIZATION_FAILED),
            ("mirror", "*", Error.TOPIC_AUTHORIZATION_FAILED),
            ("prefix", "__consumer_offsets*", Error.TOPIC_AUTHORIZATION_FAILED),
            ("monitor", OFFSETS, Error.NONE),
        ]:
            login = cluster.user(name, consume=[{"group": name, "topics": [topic]}])
            client = Client(cluster.bootstrap, login)
            cluster.client.topic(OFFSETS)
            assert log.error(client.metadata(OFFSETS)["Topics"][0]) == expected
            reply = client.call("Fetch", 12, **log.fetch_request(OFFSETS, [0]))
            assert log.error(log.fetched(reply)[0]) == expected
