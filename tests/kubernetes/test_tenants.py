"""A cluster that other namespaces use."""

import json

import pytest

from harness.kubernetes import (
    broker_cluster,
    broker_user,
    scratch_namespace,
    share_group,
    topic,
    until,
    until_equal,
)

MAIN = "brokercluster/main"
SECURED = {"tls": {}, "authentication": {"type": "ScramSha512"}}

# Prints how far a stock client gets with nothing but the Secret.
USES = """
import json, sys
from confluent_kafka import KafkaError, KafkaException, Producer
secret, errors = json.loads(sys.argv[1]), []
client = Producer({
    **{key: secret[key] for key in ("bootstrap.servers", "security.protocol", "sasl.mechanism")},
    "sasl.username": secret["username"],
    "sasl.password": secret["password"],
    "ssl.ca.pem": secret["ca.crt"],
    "error_cb": errors.append,
})
while not any(error.code() == KafkaError._AUTHENTICATION for error in errors):
    try:
        topics = sorted(client.list_topics(timeout=1).topics)
    except KafkaException:
        client.poll(0)
        continue
    for name in sys.argv[2:]:
        client.produce(name, "job", on_delivery=lambda error, _: print(error and error.name()))
        client.flush(30)
    sys.exit(print(*topics))
print("refused")
"""


@pytest.fixture
def shop(kubernetes, space):
    with scratch_namespace(kubernetes) as shop:
        yield shop


def on(platform, *resources):
    for resource in resources:
        resource["spec"]["clusterRef"]["namespace"] = platform.name
    return resources


def tenant(space, prefix="shop.", **more):
    return {"namespace": space.name, "prefixes": [prefix], **more}


def uses(space, secret, *written):
    return space.kubernetes.python("-c", USES, json.dumps(secret), *written).split()


def topic_count(platform):
    return platform.brokers_view()["topics"]


def test_a_tenant_uses_what_is_its_own_until_it_is_removed(space, shop):
    quota = {"storage": "0.5Gi", "produceBytesPerSecond": 1_000_000}
    tenants = [tenant(shop, mayRead=["prices"], quota=quota)]
    space.apply(
        broker_cluster(replicas=1, security=SECURED, tenants=tenants),
        *(topic(name, partitions=1) for name in ("prices", "private")),
        broker_user("app", admin=True),
    )
    grants = [{"group": "shop.billing", "topics": ["shop.*", "prices"]}]
    refused = {
        "spec.topicName": topic("taker", topicName="private", deletionPolicy="Delete"),
        "spec.deadLetter.topic": share_group("shop.g", "prices", deadLetter={"topic": "private"}),
        "spec.produce[0]": broker_user("greedy", produce=["*"]),
    }
    shop.apply(
        *on(
            space,
            topic("shop.orders", partitions=1, deletionPolicy="Delete"),
            share_group("shop.billing", "shop.orders", "prices"),
            broker_user("app", produce=["shop.*"], consume=grants),
            topic("shop.astray", "missing"),
            *refused.values(),
        )
    )
    shop.until_ready("brokeruser/app", "topic/shop.orders", "sharegroup/shop.billing")
    space.until_ready("topic/private", "brokeruser/app")
    for field, resource in refused.items():
        name = f"{resource['kind']}/{resource['metadata']['name']}"
        assert shop.until_reason(name, "Ready", "OutsideTenant").startswith(field)
        assert shop.status(name).keys() == {"conditions", "observedGeneration"}
    assert shop.names("secrets") == ["app"]
    secret = shop.secret("app")
    assert secret["username"] == f"{shop.name}_app"
    outcomes = ["None", "TOPIC_AUTHORIZATION_FAILED"]
    assert uses(shop, secret, "shop.orders", "prices") == [*outcomes, "prices", "shop.orders"]

    space.edit(MAIN, tenants=[])
    removed = shop.until_reason("topic/shop.orders", "Ready", "NotAdmitted")
    missing = shop.until_reason("topic/shop.astray", "Ready", "NotAdmitted")
    assert removed == missing.replace("missing", "main")
    until_equal(lambda: uses(shop, secret), ["refused"])
    shop.kubectl("delete", "topic/shop.orders", "topic/taker")
    assert {"private", "shop.orders"} <= set(uses(space, space.secret("app")))


@pytest.mark.soak
@pytest.mark.timeout(600)
def test_a_prefix_passes_from_one_tenant_to_another(kubernetes, space, shop):
    with scratch_namespace(kubernetes) as heir:
        space.apply(broker_cluster(replicas=1, security=SECURED, tenants=[tenant(shop)]))
        space.apply(topic("reserved", topicName="shop.reserved"))
        space.until_ready("topic/reserved")
        for each in (shop, heir):
            orders = topic("shop.orders", deletionPolicy="Delete")
            each.apply(*on(space, orders, broker_user("app", produce=["shop.*"])))
        shop.apply(*on(space, topic("shop.reserved", deletionPolicy="Delete")))
        shop.until_ready("topic/shop.orders", "brokeruser/app")
        assert "in another namespace" in shop.until_reason(
            "topic/shop.reserved", "Ready", "Conflict"
        )
        shop.kubectl("delete", "topic/shop.reserved")
        heir.until_reason("brokeruser/app", "Ready", "NotAdmitted")
        assert heir.names("secrets") == []
        topic_id = shop.status("topic/shop.orders")["topicId"]

        space.edit(MAIN, tenants=[tenant(shop), tenant(heir, "shop.o")])
        assert "overlaps" in space.until_reason(MAIN, "Stalled", "InvalidSpec")
        heir.until_reason("topic/shop.orders", "Ready", "ClusterNotReady")
        assert uses(shop, shop.secret("app"), "shop.orders")[0] == "None"

        space.edit(MAIN, tenants=[tenant(shop, "other."), tenant(heir)], reconcilePaused=True)
        heir.until_ready("topic/shop.orders", "brokeruser/app")
        shop.until_reason("topic/shop.orders", "Ready", "OutsideTenant")
        assert uses(shop, shop.secret("app")) == []
        shop.kubectl("delete", "topic/shop.orders")
        assert uses(heir, heir.secret("app")) == ["shop.orders", "shop.reserved"]
        assert heir.status("topic/shop.orders")["topicId"] == topic_id


@pytest.mark.soak
@pytest.mark.timeout(600)
def test_a_tenant_scales_only_its_own_and_leaves_no_user_behind(kubernetes, space, shop):
    space.apply(broker_cluster(replicas=1, security=SECURED, tenants=[tenant(shop)]))
    brokers = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "main"}
    scaling = share_group("shop.g", "shop.kept", autoscale={"targetRef": brokers, "maxReplicas": 5})
    topics = [topic("shop.kept"), topic("shop.brief", deletionPolicy="Delete")]
    users = [broker_user(name, produce=["shop.*"]) for name in ("app", "orphan")]
    shop.apply(*on(space, scaling, *topics, *users))
    shop.until_ready("brokeruser/app", "brokeruser/orphan", "topic/shop.brief", "sharegroup/shop.g")
    until(
        "a word on the target", lambda: "Cannot scale" in str(shop.conditions("sharegroup/shop.g"))
    )
    assert space.get("statefulset/main")["spec"]["replicas"] == 1

    app, orphan = shop.secret("app"), shop.secret("orphan")
    with kubernetes.without_operator():
        no_finalizers = json.dumps({"metadata": {"finalizers": None}})
        shop.kubectl("patch", "brokeruser/orphan", "--type=merge", "-p", no_finalizers)
        shop.kubectl("delete", "brokeruser/orphan")
    until("the orphan to go", lambda: uses(shop, orphan) == ["refused"], timeout=180)
    assert uses(shop, app) == ["shop.brief", "shop.kept"]

    shop.delete(waiting=True)
    assert uses(space, app) == ["refused"]
    assert topic_count(space) == 1


@pytest.mark.soak
@pytest.mark.timeout(600)
def test_an_operator_for_one_namespace_says_that_it_serves_no_other(kubernetes, space, shop):
    kubernetes.install(f"watchNamespace={space.name}")
    try:
        until_equal(lambda: len(kubernetes.system.names("pods")), 2)
        space.apply(broker_cluster(replicas=1, security=SECURED, tenants=[tenant(shop)]))
        space.apply(*on(shop, topic("elsewhere")))
        space.until_ready(MAIN)
        space.until_reason(MAIN, "Stalled", "TenantsNotWatched")
        assert "watchNamespace" in space.until_reason("topic/elsewhere", "Ready", "NotAdmitted")
    finally:
        kubernetes.install()
