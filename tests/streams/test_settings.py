"""Settings that are brought along from Kafka."""

import json

from confluent_kafka import Producer

from harness import batches, java, wait
from harness.client import BROKER, TOPIC
from harness.cluster import resource
from harness.errors import Error
from streams import log

PASTED = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "listeners": "PLAINTEXT://:9092,CONTROLLER://:9093",
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL",
    "log.dirs": "/var/lib/kafka",
    "num.io.threads": 8,
    "socket.request.max.bytes": 104857600,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "inter.broker.protocol.version": "3.9",
    "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
    "min.insync.replicas": 3,
    "compression.type": "lz4",
    "log.retention.hours": 72,
    "log.roll.hours": 2,
}


def apply(cluster, manifest, check=True):
    file = cluster.directory / "manifest.json"
    file.write_text(json.dumps(manifest))
    return cluster.guichet("apply", "-f", file, check=check).stderr


def test_a_pasted_block_works_and_what_has_no_effect_is_named(make_cluster):
    cluster = make_cluster(1)
    client, main = cluster.client, resource("BrokerCluster", "main")
    main["spec"] = {"replicas": 1, "storage": {"size": "1Gi"}, "config": PASTED}
    named = apply(cluster, main).split("no effect in Guichet: ")[1].strip(".\n").split(", ")
    assert named == sorted(list(PASTED)[:-4])
    assert {k: str(v) for k, v in PASTED.items()}.items() <= client.config(BROKER, "0").items()

    sizes = {"maxBytesPerPartition": "1Gi", "retention": {"sizePerPartition": "2Gi"}}
    topic = resource("Topic", "orders", partitions=1, config={"preallocate": True}, **sizes)
    warnings = apply(cluster, topic)
    assert "no effect in Guichet: preallocate." in warnings
    assert "refuses produces before retention" in warnings
    words = ("--describe", "--all", "--topic", "orders")
    described = java.tool("ConfigCommand", cluster.bootstrap, *words).stdout
    assert "retention.ms=259200000 sensitive=false synonyms={DYNAMIC_DEFAULT_BROKER" in described
    assert "_CONFIG:log.retention.hours=72," in described
    assert client.config(TOPIC, "orders")["segment.ms"] == "7200000"

    # One replica meets min.insync.replicas, which is capped.
    client.produce("orders", [b"x"])
    assert [it.codec for it in batches.parse(log.fetch(client, "orders", 0)["Records"])] == ["lz4"]

    main["spec"]["config"] = {"ssl.keystore.password": "hunter2"}
    refusal = apply(cluster, main, check=False)
    assert "spec.security" in refusal
    assert "hunter2" not in refusal
    topic["spec"]["deduplicationWindow"] = "8d"
    assert "spec.deduplicationWindow: " in apply(cluster, topic, check=False)


def test_min_insync_replicas_can_ask_for_every_replica(cluster):
    cluster.client.create_topic("events", config={"min.insync.replicas": 3})
    leader = cluster.leader("events")
    follower = next(each for each in cluster.brokers if each is not leader)
    cluster.await_in_sync()
    assert log.write(cluster.client, "events", batches.build([b"all three"])) == 0

    # It still counts as in sync, so the write is stored, and must not be confirmed.
    with cluster.client.connect(leader.address) as connection:
        follower.pause()
        request = log.produce_request("events", batches.build([b"two"]))
        outcome = log.outcome(connection.call("Produce", 11, **request))
    stored = {Error.NOT_ENOUGH_REPLICAS_AFTER_APPEND: ["two"], Error.NOT_ENOUGH_REPLICAS: []}[
        outcome
    ]
    assert log.write(cluster.client, "events", batches.build([b"no"])) == Error.NOT_ENOUGH_REPLICAS
    assert log.write(cluster.client, "events", batches.build([b"one"]), acks=1) == 1 + len(stored)

    # An idempotent producer's batches wait, and keep their order.
    settings = {"enable.idempotence": True, "batch.num.messages": 1, "retry.backoff.max.ms": 200}
    producer = Producer({"bootstrap.servers": leader.address, **settings})
    for n in range(5):
        producer.produce("events", str(n))
    assert producer.flush(1) == 5
    follower.resume()
    assert producer.flush(wait.DEADLINE_S) == 0
    assert log.values(cluster.client, "events") == ["all three", *stored, "one", *"01234"]


def test_batches_that_grow_in_the_topics_codec_are_bounded_and_can_be_sent_again(make_cluster):
    client = make_cluster(1).client
    settings = {"compression.type": "uncompressed", "max.message.bytes": 16_000_000}
    client.create_topic("events", 3, config=settings)
    batch = batches.build([bytes(12_000_000)], codec="zstd")
    data = [{"Name": "events", "PartitionData": [{"Index": n, "Records": batch} for n in range(3)]}]
    reply = client.call("Produce", 11, Acks=-1, TimeoutMs=60_000, TopicData=data)
    outcomes = [log.error(each) for each in reply["Responses"][0]["PartitionResponses"]]
    assert outcomes == [Error.NONE, Error.NONE, Error.NOT_ENOUGH_REPLICAS]
    assert client.produce("events", [bytes(12_000_000)], 2, "zstd") == 0
