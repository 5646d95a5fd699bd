"""What tells people how their consumer groups are doing."""

import re
import urllib.request

import pytest
from confluent_kafka import Consumer

from harness import wait
from harness.cluster import resource
from streams.clients import StockClient, StreamDriver
from streams.groups import ClassicMember, Group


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

    for protocol, words in [("classic", "Invalid group.id"), ("consumer", "only a share consumer")]:
        settings = {"group.id": "billing", "group.protocol": protocol}
        consumer = Consumer({"bootstrap.servers": cluster.bootstrap, **settings})
        consumer.subscribe(["orders"])
        assert words in consumer.poll(wait.DEADLINE_S).error().str()
        consumer.close()
