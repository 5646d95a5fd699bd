"""Tenants as the brokers confine them, with no operator."""

import json

import pytest

from harness import paths, wait
from harness.client import GROUP, Client, Refused, ok
from harness.cluster import resource
from harness.connection import LoginRefused
from harness.errors import Error
from harness.login import Login
from harness.share import Member, values

SHOP = {"namespace": "shop", "mayRead": ["prices"]}
BANK = {"namespace": "bank"}
OWN = ["shop.*"]
EVERYTHING = {
    "produce": OWN,
    "create": OWN,
    "transactionalIds": OWN,
    "consume": [{"group": "shop.*", "topics": [*OWN, "prices"]}],
}


def of(namespace, kind, name, **spec):
    manifest = resource(kind, name, clusterRef={"name": "main", "namespace": "platform"}, **spec)
    manifest["metadata"]["namespace"] = namespace
    return manifest


def with_tenants(*tenants):
    config = {"log.retention.check.interval.ms": 100}
    spec = {"replicas": 1, "storage": {"size": "1Gi"}, "config": config, "tenants": tenants}
    return {**of("platform", "BrokerCluster", "main"), "spec": spec}


def apply(cluster, *manifests, check=True):
    file = cluster.directory / "tenants.json"
    file.write_text(json.dumps({"kind": "List", "items": manifests}))
    return cluster.guichet("apply", "-f", file, "--passwords", cluster.passwords, check=check)


def client_of(cluster, login):
    password = (cluster.passwords / login).read_text().strip()
    return Client(cluster.bootstrap, Login(cluster.authority.certificate, login, password))


def listed(client):
    return {topic["Name"] for topic in client.call("Metadata", 12, Topics=None)["Topics"]}


def refusal(call, *arguments):
    with pytest.raises(Refused) as refused:
        call(*arguments)
    return refused.value.error


@pytest.fixture
def cluster(secured):
    cluster = secured(1)
    apply(
        cluster,
        with_tenants(SHOP, BANK),
        of("platform", "Topic", "prices", partitions=1),
        of("bank", "Topic", "bank.accounts", partitions=1),
        of("bank", "BrokerUser", "app", create=["bank.*"]),
        of("shop", "Topic", "shop.orders", partitions=1),
        of("shop", "ShareGroup", "shop.billing", topics=["shop.orders", "prices"]),
        of("shop", "BrokerUser", "app", **EVERYTHING),
    )
    return cluster


def test_a_tenant_reaches_only_its_own_and_what_it_may_read(cluster):
    for manifest, cause in [
        (of("shop", "Topic", "a", partitions=1, topicName="bank.accounts"), "spec.topicName"),
        (of("shop", "BrokerUser", "app", produce=["*"]), "spec.produce[0]"),
        (of("other", "Topic", "other.a", partitions=1), 'does not list "other"'),
        (with_tenants(SHOP, {"namespace": "other", "prefixes": ["shop"]}), "overlaps"),
    ]:
        done = apply(cluster, of("shop", "Topic", "shop.new", partitions=1), manifest, check=False)
        assert done.returncode == 1 and cause in done.stderr, done.stderr

    shop = client_of(cluster, "shop_app")
    assert listed(shop) == {"prices", "shop.orders"}
    assert listed(client_of(cluster, "bank_app")) == {"bank.accounts"}
    cluster.client.produce("prices", [b"42"])
    assert [record.value for record in shop.read("prices")] == [b"42"]
    letters = {"errors.deadletterqueue.topic.name": "bank.accounts"}
    for attempt in [
        (shop.produce, "prices", [b"0"]),
        (shop.end_offset, "bank.accounts"),
        (shop.end_offset, "__consumer_offsets"),
        (shop.create_topic, "shopping"),
        (shop.delete_topic, "prices"),
        (shop.delete_records, "prices", 1),
        (shop.configure, GROUP, "shop.own", letters),
    ]:
        assert refusal(*attempt) == Error.TOPIC_AUTHORIZATION_FAILED, attempt
    assert refusal(shop.config, GROUP, "bank.g") == Error.GROUP_AUTHORIZATION_FAILED
    reply = shop.call("InitProducerId", 4, TransactionalId="bank.1", TransactionTimeoutMs=1000)
    assert reply["ErrorCode"] == Error.TRANSACTIONAL_ID_AUTHORIZATION_FAILED

    def assigned_by_pattern():
        joining = {"GroupId": "shop.all", "MemberId": "m", "RebalanceTimeoutMs": 30_000}
        fields = {**joining, "SubscribedTopicRegex": ".*", "TopicPartitions": []}
        assignment = ok(shop.call("ConsumerGroupHeartbeat", 1, **fields))["Assignment"]
        return {each["TopicId"] for each in (assignment or {}).get("TopicPartitions", [])}

    wait.until_equal(assigned_by_pattern, {shop.topic(name).id for name in listed(shop)})


def test_narrowing_or_removing_a_tenant_cuts_its_users_and_keeps_its_data(cluster):
    shop, bank = client_of(cluster, "shop_app"), client_of(cluster, "bank_app").connect()
    shop.produce("shop.orders", values(3))
    for tenants, seen in [
        ([BANK, {"namespace": "shop"}], {"shop.orders"}),
        ([BANK, {"namespace": "shop", "prefixes": ["shop.eu."]}], set()),
        ([BANK], None),
    ]:
        with shop.connect() as connection:
            apply(cluster, with_tenants(*tenants))
            with pytest.raises(ConnectionError):
                connection.receive_frame()
        assert seen is None or listed(shop) == seen
    with bank:
        assert bank.call("Metadata", 12, Topics=[])["Brokers"]

    cluster.restart()
    with pytest.raises(LoginRefused):
        shop.connect()
    apply(cluster, with_tenants(SHOP))
    member = Member(shop, "shop.billing", shop.topic("shop.orders")).join()
    assert sorted(member.take(3)) == [0, 1, 2]


def test_a_tenants_stalled_group_keeps_only_the_tenants_own_records(cluster):
    brief = {"partitions": 1, "config": {"retention.ms": 1, "segment.ms": 1}}
    topics = {"shop": "shop.orders", "platform": "prices"}
    apply(cluster, *(of(owner, "Topic", name, **brief) for owner, name in topics.items()))

    def figures():
        for name in topics.values():
            cluster.client.produce(name, values(1))
        found = cluster.status("--group", "shop.billing").get("figures") or {}
        return found.get("lost") and found.get("heldBackBytes")

    wait.until("one topic to lose records, and the other to keep them", figures, every=0.2)
    assert cluster.client.start_offset("prices") > 0
    assert cluster.client.start_offset("shop.orders") == 0


def test_the_example_applies(secured):
    cluster = secured(1)
    example = paths.ROOT / "examples/tenants"
    cluster.guichet("apply", "-f", example, "--passwords", cluster.passwords)
    assert listed(client_of(cluster, "shop_app")) == {"prices", "shop.orders"}
