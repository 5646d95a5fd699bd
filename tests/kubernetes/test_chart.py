"""Upgrading, narrowing and removing the operator."""

import shutil

import pytest

from harness.kubernetes import (
    CHART,
    OPERATOR,
    OPERATOR_NAMESPACE,
    Namespace,
    broker_cluster,
    scratch_namespace,
    topic,
    until_equal,
)

pytestmark = [pytest.mark.soak, pytest.mark.timeout(600)]


@pytest.fixture
def helm(kubernetes, space):
    """Puts the release back as the other tests expect it."""
    yield kubernetes
    kubernetes.install()


def images(space):
    pods = space.get("pods")["items"]
    return {pod["metadata"]["name"]: pod["spec"]["containers"][0]["image"] for pod in pods}


def test_an_upgrade_restarts_only_clusters_that_follow_the_default_image(helm, space):
    old, new = helm.image, "lab.local/guichet:next"
    helm.load(new)
    for name, spec in {"follows": {}, "pinned": {"image": old}, "held": {}}.items():
        space.apply(broker_cluster(name, replicas=1, **spec))
    for name in ("follows", "pinned", "held"):
        space.until_calm(f"brokercluster/{name}")
    space.edit("brokercluster/held", reconcilePaused=True)
    pods = space.uids("pods")

    helm.install("image.tag=next")
    until_equal(lambda: images(space), {"follows-0": new, "pinned-0": old, "held-0": old})
    space.until_calm("brokercluster/follows")
    assert [name for name, uid in space.uids("pods").items() if pods[name] != uid] == ["follows-0"]
    space.edit("brokercluster/held", reconcilePaused=False)
    until_equal(lambda: images(space).get("held-0"), new)


def test_definitions_follow_an_upgrade_and_outlive_an_uninstall(helm, space, tmp_path):
    # An earlier chart, whose schema let a bad value be stored.
    earlier = shutil.copytree(CHART, tmp_path / "chart")
    definition = earlier / "definitions/topics.yaml"
    definition.write_text(definition.read_text().replace("maximum: 10000.0", "maximum: 999999.0"))
    helm.install(chart=earlier)
    space.apply(broker_cluster(replicas=1), topic("huge", partitions=999_999), topic("orders"))
    assert "spec.partitions" in space.until_reason("topic/huge", "Ready", "InvalidSpec")
    space.until_ready("topic/orders")
    helm.install()
    patch = ("patch", "topic/orders", "--type=merge", "-p", '{"spec": {"partitions": 999999}}')
    assert "spec.partitions" in space.refusal(*patch)

    everything = space.uids("guichet,pods,pvc,statefulsets")
    helm.uninstall()
    assert space.uids("guichet,pods,pvc,statefulsets") == everything
    assert len(space.kafka("metadata", "orders")["Topics"][0]["Partitions"]) == 3
    helm.install()
    space.edit("topic/orders", partitions=4)
    space.until_ready("topic/orders")
    assert space.uids("guichet,pods,pvc,statefulsets") == everything


def test_an_operator_for_one_namespace_needs_no_right_outside_it(helm, space):
    helm.install(f"watchNamespace={space.name}", "rbac.readNodes=false", "runAsUser=1000680000")
    until_equal(lambda: len(helm.system.names("pods")), 2)
    assert not [name for name in space.names("clusterrolebindings") if "guichet" in name]
    with scratch_namespace(helm) as other:
        other.apply(topic("elsewhere"))
        space.apply(broker_cluster(replicas=1), topic("orders"))
        space.until_ready("brokercluster/main", "topic/orders")
        space.until_reason("brokercluster/main", "Degraded", "RacksUnknown")
        assert space.get("pod/main-0")["spec"]["securityContext"]["runAsUser"] == 1000680000
        assert other.status("topic/elsewhere")["conditions"][0]["reason"] == "WaitingForOperator"


def test_a_cluster_that_is_cut_off_holds_up_no_other(kubernetes, space):
    kubernetes.require_lab()
    on = {"spec": {"nodeSelector": {"kubernetes.io/hostname": "node3"}}}
    off = {"spec": {"nodeSelector": {"kubernetes.io/hostname": "node1"}}}
    space.apply(
        broker_cluster("far", 1, podTemplate=on), broker_cluster("main", 1, podTemplate=off)
    )
    space.apply(*(topic(f"far{n}", "far", partitions=1) for n in range(40)))
    space.until_ready("topic/far0", "topic/far39", "brokercluster/main")
    with kubernetes.unplugged("node3"):
        space.apply(*(topic(f"far{n}", "far", partitions=2) for n in range(40)), topic("far0b"))
        space.apply(topic("same-name", topicName="far0"))
        space.until_ready("topic/far0b", "topic/same-name")
        space.kubectl("delete", "topic/far1", "--wait=false")
        space.until_reason("topic/far1", "Ready", "DeletionWaiting")
    space.until_ready("topic/far39")
    space.kubectl("wait", "--for=delete", "topic/far1", "--timeout=2m")


def test_the_one_namespace_of_an_operator_can_be_deleted_with_resources_in_it(helm):
    watched = Namespace(helm, f"{OPERATOR_NAMESPACE}-watched")
    watched.create()
    helm.install(f"watchNamespace={watched.name}")
    until_equal(lambda: len(helm.system.names("pods")), 2)
    watched.apply(
        broker_cluster(replicas=1, storage={"size": "1Gi", "deletionPolicy": "Delete"}),
        broker_cluster("kept", replicas=1),
        topic("orders"),
    )
    watched.until_ready("topic/orders")
    watched.until_calm("brokercluster/kept")

    with scratch_namespace(helm) as other:
        other.apply(topic("elsewhere"))
        operator = f"--as=system:serviceaccount:{OPERATOR_NAMESPACE}:{OPERATOR}"
        assert "serves only" in other.refusal("label", "topic/elsewhere", "a=b", operator)
    # As the deletion of the namespace may, before the operator has heard of it.
    watched.kubectl("delete", "rolebindings", "--all")
    watched.delete(waiting=True)
    assert len(watched.volumes()) == 1
