"""The quotas of tenants and users, as their clients meet them."""

import time

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from harness import batches, wait
from harness.client import BROKER, UNSETTLED, Client, Refused
from harness.cluster import resource
from harness.errors import Error
from harness.share import ACCEPT, REJECT, Member
from harness.workers import CLIENTS, Crew, jobs
from security.audit import await_line

KIB = 1024


def librdkafka(cluster, login, throttles):
    return {
        "bootstrap.servers": cluster.bootstrap,
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": str(login.ca),
        "sasl.mechanism": login.mechanism,
        "sasl.username": login.user,
        "sasl.password": login.password,
        "throttle_cb": lambda event: throttles.append(event.throttle_time),
    }


def test_rates_throttle_a_stock_client_and_connections_are_limited(secured):
    cluster = secured(1)
    cluster.admit(shop={"produceBytesPerSecond": "100Ki", "partitions": 9})
    cluster.apply(resource("Topic", "shop.orders", partitions=1))
    quota = {"consumeBytesPerSecond": "100Ki", "produceBytesPerSecond": "1Gi"}
    login = cluster.user("app", tenant="shop", create=["shop.*"], quota=quota)
    # A second's worth is saved up, and the last batch need not be paid for.
    count, size, least_s = 25, 10 * KIB, 1.3

    throttles, failures, began = [], [], time.monotonic()
    producer = Producer({**librdkafka(cluster, login, throttles), "batch.num.messages": 1})
    for _ in range(count):
        producer.produce("shop.orders", bytes(size), on_delivery=lambda it, _: failures.append(it))
    assert producer.flush(wait.DEADLINE_S) == 0 and failures == [None] * count
    assert time.monotonic() - began > least_s and max(throttles) > 0

    throttles, offsets, began = [], [], time.monotonic()
    consumer = Consumer({**librdkafka(cluster, login, throttles), "group.id": "shop.readers"})
    consumer.assign([TopicPartition("shop.orders", 0, 0)])

    def read():
        offsets.extend(it.offset() for it in consumer.consume(count, 0.1))
        return offsets

    wait.until_equal(read, list(range(count)), every=0)
    consumer.close()
    assert time.monotonic() - began > least_s and max(throttles) > 0
    seen = cluster.brokers[0].metrics()

    # Such a producer closes once its requests are written, while the broker still has them wait.
    unconfirmed = {"acks": 0, "enable.idempotence": False, "batch.num.messages": 1}
    producer = Producer({**librdkafka(cluster, login, []), **unconfirmed})
    for _ in range(12):
        producer.produce("shop.orders", bytes(size))
    assert producer.flush(wait.DEADLINE_S) == 0
    del producer
    wait.until_equal(lambda: cluster.client.end_offset("shop.orders"), count + 12)
    for flow in ("produce", "consume"):
        labels = f'{{tenant="shop",flow="{flow}"}}'
        assert seen[f"guichet_tenant_bytes_total{labels}"] > count * size
        assert seen[f"guichet_tenant_throttled_seconds_total{labels}"] > 0

    single = Client(cluster.bootstrap, cluster.user("single", quota={"connections": 1}))
    with single.connect() as first:
        first.call("ApiVersions", 0)
        with pytest.raises(OSError):
            single.metadata()
        assert "quota of 1 connections" in await_line(cluster, user="single")["detail"]
    wait.until("the place to be free", single.metadata, ignoring=(OSError,))

    def described(*components):
        reply = cluster.client.call("DescribeClientQuotas", 1, Components=list(components))
        return {
            it["Entity"][0]["EntityName"]: {each["Key"]: each["Value"] for each in it["Values"]}
            for it in reply["Entries"]
        }

    assert described() == {
        "shop": {"producer_byte_rate": 100 * KIB, "partitions": 9},
        "shop_app": {"producer_byte_rate": 100 * KIB, "consumer_byte_rate": 100 * KIB},
        "single": {"connections": 1},
    }
    users = {"EntityType": "user", "Match": None}
    assert described(users | {"MatchType": 2}).keys() == {"shop_app", "single"}
    assert described(users | {"MatchType": 0, "Match": "single"}).keys() == {"single"}
    assert described(users | {"MatchType": 1}) == {}


def test_a_client_over_its_rate_gains_nothing_by_reconnecting_and_can_still_settle(secured):
    cluster = secured(1)
    cluster.apply(
        resource("Topic", "orders", partitions=1),
        resource("ShareGroup", "billing", topics=["orders"]),
    )

    def declare(rate):
        quota = {"produceBytesPerSecond": rate, "consumeBytesPerSecond": rate}
        return cluster.user("app", admin=True, quota=quota)

    # Each batch takes minutes to pay for.
    client, job = Client(cluster.bootstrap, declare("1Ki")), bytes(300 * KIB)
    client.produce("orders", [job])
    cluster.client.produce("orders", [job])
    worker = Member(client, "billing", client.topic("orders")).join()
    assert worker.next().held == {0: 1}

    held_back = worker.fetch(MaxWaitMs=60_000)
    assert not held_back.acquired and 0 < held_back.raw["ThrottleTimeMs"] <= 250
    assert not worker.renew(0, 0)
    settled = worker.fetch(acks={0: [(0, 0, ACCEPT)]}, MaxWaitMs=60_000)
    assert not (settled.outcome or settled.acquired or settled.raw["ThrottleTimeMs"])

    wanted = {"Partition": 0, "FetchOffset": 0, "PartitionMaxBytes": 2**20}
    with client.connect() as writer:
        data = [{"Index": 0, "Records": batches.build([b"late"])}]
        topics = [{"Name": "orders", "PartitionData": data}]
        writer.send("Produce", 9, Acks=-1, TimeoutMs=60_000, TopicData=topics)
        fetched = client.call("Fetch", 12, Topics=[{"Topic": "orders", "Partitions": [wanted]}])
        assert fetched["ThrottleTimeMs"] > 60_000
        assert not fetched["Responses"][0]["Partitions"][0]["Records"]
        assert client.end_offset("orders") == 2

        declare("1Gi")
        assert writer.receive()["Responses"][0]["PartitionResponses"][0]["BaseOffset"] == 2
    assert worker.next().held[1] == 1


def test_a_full_tenant_is_told_why_and_works_on_and_gets_room_back(secured, tmp_path):
    cluster, letters = secured(3), "shop.letters"
    cluster.admit(shop={"storage": "1Mi", "partitions": 4}, bank={})
    cluster.apply(
        resource("Topic", "shop.orders", partitions=3),
        resource("Topic", "bank.orders", partitions=1),
        resource(
            "ShareGroup", "shop.billing", topics=["shop.orders"], deadLetter={"topic": letters}
        ),
    )
    login = cluster.user("app", tenant="shop", create=["shop.*"])
    client, topic = Client(cluster.bootstrap, login), cluster.client.settled_topic("shop.orders", 3)

    def refusal(partition, size):
        try:
            client.produce(topic.name, [bytes(size)], partition)
        except Refused as refused:
            return refused if refused.error == Error.POLICY_VIOLATION else None

    assert "storage quota is 1048576" in str(wait.until("a refusal", lambda: refusal(0, 100 * KIB)))
    # The eleventh fills it, and a measurement misses the one that is on its way to the disk.
    assert 11 <= client.end_offset(topic.name) <= 12
    for partition in range(3):
        wait.until("every leader to refuse", lambda at=partition: refusal(at, 1))
    await_line(cluster, audit="refusal", user="shop_app", target=topic.name)
    cluster.client.settled_topic("bank.orders")
    cluster.client.produce("bank.orders", [bytes(900 * KIB)])

    with Crew(tmp_path / "crew", cluster.bootstrap, login=login.arguments()) as crew:
        producers = {name: crew.producer(name, topic.name) for name in CLIENTS}
        for name, producer in producers.items():
            producer.send(jobs(3, f"{name}-refused", 3))
        causes = crew.until("every refusal", lambda seen: len(seen.unsent) == 9).unsent
        assert all("policy" in cause.lower() for cause in causes.values()), causes
        assert "storage quota" in causes["java-refused0"]

        worker = Member(client, "shop.billing", topic).join()
        assert 0 in worker.take(1, add=[0]) and not worker.ack((0, 0, REJECT))
        wait.until("the letter", lambda: client.end_offset(letters), ignoring=UNSETTLED)

        client.delete_records(topic.name, -1)
        for partition in range(3):
            wait.until("room", lambda at=partition: not refusal(at, 1))
        for name, producer in producers.items():
            producer.send(jobs(3, f"{name}-taken", 3))
        crew.until("the same producers to go on", lambda seen: len(seen.sent) == 9)

    # The dead-letter topic has the last of its partitions.
    cluster.client.configure(BROKER, "", {"auto.create.topics.enable": "true"})
    with pytest.raises(Refused, match="has 4 partitions, and 1 more would pass its quota of 4"):
        client.create_topic("shop.more")
    with pytest.raises(Refused, match="quota of 4"):
        client.add_partitions(letters, 2)
    asked = client.call("Metadata", 12, Topics=[{"Name": "shop.auto"}], AllowAutoTopicCreation=True)
    assert asked["Topics"][0]["ErrorCode"] == Error.POLICY_VIOLATION
    with pytest.raises(AssertionError, match="quota of 4"):
        cluster.apply(resource("Topic", "shop.declared", partitions=1))
