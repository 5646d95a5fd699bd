"""One of everything that a broker stores, and how to see it again.

What `observe` returns is kept with each fixture, so it may gain keys but never change one.
"""

import json
from typing import Any

from harness import batches, wait
from harness.batches import Record
from harness.client import BROKER, GROUP, TOPIC, UNSETTLED, Client, ok
from harness.cluster import Cluster, resource
from harness.share import ACCEPT, REJECT, RELEASE, Member
from streams import groups, log

PARTS = ("checkpointed", "replayed")
"""Each has the same things. A start finds the first in checkpoints, and the second in entries."""
TOTALS = ("backlog", "acknowledged", "archived", "deadLettered", "skipped", "unreadableDelays")
PASSWORD = "the password of both users"
DEFAULT = 5
"""The source of a setting that nobody has set."""
SETTINGS = {
    "default.replication.factor": 1,
    "log.retention.ms": -1,
    "log.retention.check.interval.ms": 200,
    "offsets.retention.minutes": 2**31 - 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.consumer.session.timeout.ms": 3_600_000,
}


def _fill_streams(client: Client, part: str) -> int:
    topic = client.create_topic(f"{part}-records", config={"max.message.bytes": 5000})
    for codec in batches.CODECS:
        headers = [("codec", codec.encode()), ("none", None)]
        client.produce(topic.name, [Record(b"value", b"key", headers), Record(None)], codec=codec)
    producer = log.Producer.register(client)
    assert log.write(client, topic.name, producer.batch(0, 2)) == 10
    client.delete_records(topic.name, 1)
    client.add_partitions(topic.name, 2)
    client.delete_topic(client.create_topic(f"{part}-deleted").name)

    config = {"cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0}
    compacted = client.create_topic(f"{part}-compacted", config=config).name
    for value, key in [(b"old", b"a"), (b"old", b"b"), (b"new", b"a"), (None, b"b")]:
        client.produce(compacted, [Record(value, key)])
    wait.until("compaction", lambda: [each.offset for each in client.read(compacted)] == [2, 3])

    assert not groups.Group(client, f"{part}-readers").commit(topic.name, 7, metadata="note")
    groups.ClassicMember(groups.Group(client, f"{part}-classic"), "static").settle_alone()
    assert not groups.Member(groups.Group(client, f"{part}-consumer")).join(topic.name)
    return producer.id


def _fill_queue(cluster: Cluster, part: str) -> None:
    client, topic, group = cluster.client, f"{part}-jobs", f"{part}-workers"
    retry = {"initialDelay": "7d", "maxDelay": "7d"}
    cluster.apply(
        resource("Topic", topic, partitions=1, replicationFactor=1),
        resource("ShareGroup", group, topics=[topic], retry=retry, deliveryLimit=3),
    )
    now = [b"accepted", b"rejected", b"retried", b"redriven", b"skipped"]
    delays = [Record(b"job", None, [("guichet-delay", it)]) for it in (b"soon", b"1000h")]
    client.produce(topic, [*now, *delays])
    worker = Member(client, group, client.topic(topic)).join()
    worker.take(6)
    assert not worker.ack((0, 3, [ACCEPT, REJECT, RELEASE, REJECT]), (5, 5, ACCEPT))
    wait.until_equal(lambda: client.end_offset(f"{group}-dead"), 2, ignoring=UNSETTLED)
    wait.until("two dead letters", lambda: _totals(cluster, group).get("deadLettered") == 2)
    cluster.guichet("skip", group, "--offset", "4", "--yes")
    cluster.guichet("redrive", group, "--partition", "0", "--offset", "1", "--yes")
    client.produce(topic, [b"waiting"])


def _declare_user(cluster: Cluster, part: str) -> None:
    name, file = f"{part}-user", cluster.directory / "user.json"
    file.write_text(json.dumps(resource("BrokerUser", name, produce=[f"{part}-jobs"])))
    passwords = cluster.directory / "passwords"
    passwords.mkdir(exist_ok=True)
    (passwords / name).write_text(PASSWORD)
    cluster.guichet("apply", "-f", file, "--passwords", passwords)


def fill(cluster: Cluster, part: str) -> int:
    """Returns the id of the idempotent producer."""
    cluster.client.configure(BROKER, "", SETTINGS)
    _fill_queue(cluster, part)
    _declare_user(cluster, part)
    return _fill_streams(cluster.client, part)


def _totals(cluster: Cluster, group: str) -> dict[str, Any]:
    figures = cluster.status("--group", group).get("figures") or {}
    totals = {name: figures[name] for name in TOTALS if name in figures}
    # In a fixture, `archived` is only those without a dead letter.
    return totals | ({"archived": figures["discarded"]} if "discarded" in figures else {})


def settings(client: Client, kind: int, name: str) -> dict[str, str]:
    asked = {"ResourceType": kind, "ResourceName": name, "ConfigurationKeys": None}
    found = ok(client.call("DescribeConfigs", 4, Resources=[asked])["Results"][0])["Configs"]
    return {each["Name"]: each["Value"] for each in found if each["ConfigSource"] != DEFAULT}


def observe_topic(client: Client, name: str) -> dict[str, Any]:
    topic = client.topic(name)
    held = [client.read(name, index) for index in range(topic.partitions)]
    return {
        "id": str(topic.id),
        "settings": settings(client, TOPIC, name),
        "records": [
            repr((index, it.offset, it.timestamp, it.key, it.value, list(it.headers)))
            for index, records in enumerate(held)
            for it in records
        ],
    }


def observe(cluster: Cluster, part: str, producer: int) -> dict[str, Any]:
    """It changes nothing that it reports."""
    client, group = cluster.client, f"{part}-workers"
    topics = ("records", "compacted", "jobs", "workers-dead")
    seen: dict[str, Any] = {name: observe_topic(client, f"{part}-{name}") for name in topics}
    seen["deleted topic"] = client.metadata(f"{part}-deleted")["Topics"][0]["ErrorCode"]
    seen["retried batch"] = log.write(client, f"{part}-records", log.Producer(producer).batch(0, 2))
    seen["committed"] = repr(groups.Group(client, f"{part}-readers").committed())
    classic = groups.Group(client, f"{part}-classic").describe_classic()["Members"]
    consumer = groups.Group(client, f"{part}-consumer").describe()["Members"]
    seen["members"] = [each["MemberId"] for each in classic + consumer]
    seen["broker settings"] = settings(client, BROKER, "")
    seen["group settings"] = settings(client, GROUP, group)
    seen["totals"] = wait.until("figures", lambda: _totals(cluster, group))

    worker = Member(client, group, client.topic(f"{part}-jobs")).join()
    seen["deliverable"] = str(worker.drain())
    rows = map(json.loads, cluster.guichet("stuck", group, "--json").stdout.splitlines())
    seen["delayed"] = [row for row in rows if row["state"] == "delayed"]
    return seen
