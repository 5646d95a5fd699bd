"""Clusters that are made, left alone, broken and deleted."""

import pytest

from harness.kubernetes import EXAMPLES, broker_cluster, share_group, topic, until, until_equal
from harness.workers import Crew, jobs


def test_resources_apply_in_any_order_and_never_hold_up_their_namespace(space):
    space.kubectl("create", "service", "clusterip", "main", "--tcp=80")
    space.apply(share_group("billing", "orders", deletionPolicy="Delete"))
    space.until_reason("sharegroup/billing", "Ready", "ClusterNotFound")
    space.apply(broker_cluster(replicas=1, storage={"size": "1Gi", "deletionPolicy": "Delete"}))
    assert "Service named main" in space.until_reason("brokercluster/main", "Ready", "NameTaken")
    space.until_reason("sharegroup/billing", "Ready", "ClusterNotReady")
    space.kubectl("delete", "service/main")
    space.until_reason("sharegroup/billing", "Ready", "TopicMissing")
    space.apply(topic("orders", deletionPolicy="Delete"))
    space.until_ready("topic/orders", "sharegroup/billing")

    assert space.get("topic/orders")["metadata"]["finalizers"] == ["guichet.dev/cleanup"]
    space.delete(waiting=True)
    assert space.name not in space.names("namespaces")


def test_no_broker_starts_without_its_service(space):
    space.kubectl("create", "quota", "few", "--hard=services=2")
    until("the quota to count", lambda: space.get("quota/few")["status"].get("used"))
    space.apply(broker_cluster(replicas=1))
    message = space.until_reason("brokercluster/main", "Stalled", "KubernetesRefused")
    assert "main-0-broker" in message and "quota" in message
    assert space.names("statefulsets") == []


def test_an_idle_cluster_gets_no_write_and_a_bad_change_takes_one_pod_at_most(
    kubernetes, quickstart
):
    kubernetes.require_lab()
    space = quickstart
    kubernetes.until_operator_is_quiet()

    pods = space.uids("pods")
    space.edit("brokercluster/main", image="lab.local/guichet:missing")
    message = space.until_reason("brokercluster/main", "Stalled", "RollStopped")
    assert "cannot pull the image lab.local/guichet:missing" in message
    assert space.uids("pods").items() >= pods.items()

    broken = {"spec": {"containers": [{"name": "broker", "args": ["--slip"]}]}}
    space.edit("brokercluster/main", image=None, podTemplate=broken)
    assert "keeps exiting" in space.until_reason("brokercluster/main", "Stalled", "RollStopped")
    space.until_ready("brokercluster/main", "topic/orders")
    assert space.get("pdb/main")["spec"]["maxUnavailable"] == 0
    space.edit("brokercluster/main", podTemplate=None)
    space.until_calm()
    assert len(space.uids("pods").items() - pods.items()) == 1


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_brokers_come_back_from_a_full_restart_and_from_all_being_cut_off(quickstart):
    space = quickstart

    def restart_all():
        space.kubectl("delete", "pods", "--all")
        until_equal(lambda: len(space.brokers()), 3)

    restart_all()
    space.kubectl("wait", "--for=condition=Ready", "pods", "--all", "--timeout=3m")
    space.until_calm()

    without_names = {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}
    space.edit("brokercluster/main", podTemplate={"spec": without_names})
    until("the first restart", lambda: space.events("Restarting"))
    restart_all()
    space.until_reason("brokercluster/main", "Ready", "MajorityLost")
    space.edit("brokercluster/main", podTemplate=None)
    space.until_calm(timeout=400)


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_a_cluster_made_again_has_its_data_back_until_it_is_deleted_with_it(space, tmp_path):
    space.kubectl("apply", "-f", EXAMPLES / "production")
    space.until_ready("brokercluster/main", "topic/payments", "sharegroup/charging")
    cluster_id = space.status("brokercluster/main")["clusterId"]
    space.until_ready("brokeruser/checkout")
    assert space.events("CannotAutoscale") == []
    login, authority = space.login("checkout", tmp_path), space.secret("checkout")["ca.crt"]
    with Crew(tmp_path, space.bootstrap(), prefix=space.kubernetes.prefix) as crew:
        crew.produce("python", "payments", jobs(20), settings=login)
        space.kubectl("delete", "brokercluster/main", "--cascade=foreground")
        space.kubectl("apply", "-f", EXAMPLES / "production")
        space.until_calm()
        space.until_ready("topic/payments", "brokeruser/checkout")
        crew.produce("python", "payments", jobs(30, "later"), settings=login)

    space.kubectl("delete", "-f", EXAMPLES / "production")
    space.kubectl("apply", "-f", EXAMPLES / "production")
    space.until_ready("brokercluster/main", "topic/payments", "sharegroup/charging")
    assert space.status("brokercluster/main")["clusterId"] == cluster_id
    assert space.status("sharegroup/charging")["backlog"] == 50
    assert space.status("brokercluster/main")["caCertificate"] == authority

    space.edit("brokercluster/main", storage={"deletionPolicy": "Delete"})
    space.until_ready("brokercluster/main")
    space.kubectl("delete", "brokercluster/main")
    until_equal(lambda: space.names("pvc"), [])
    until("the authority to go", lambda: "main-broker-tls" not in space.names("secrets"))


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_twenty_creations_in_a_row_give_twenty_whole_clusters(kubernetes, space):
    cluster_ids = set()
    for _ in range(20):
        kubernetes.lab("recycle")
        space.apply(broker_cluster(storage={"size": "1Gi", "deletionPolicy": "Delete"}))
        space.until_ready("brokercluster/main")
        status = space.status("brokercluster/main")
        assert [broker["state"] for broker in status["brokers"]] == ["Serving"] * 3
        cluster_ids.add(status["clusterId"])
        space.kubectl("delete", "brokercluster/main")
    assert len(cluster_ids) == 20


@pytest.mark.soak
def test_a_slip_in_the_pod_template_is_named_and_deleted_objects_come_back(space):
    space.apply(broker_cluster(replicas=1))
    space.until_calm()
    pods = space.uids("pods")
    for spec, words in [
        ({"toleration": []}, "spec.podTemplate.spec.toleration"),
        ({"restartPolicy": "Never"}, "restartPolicy"),
    ]:
        space.edit("brokercluster/main", podTemplate={"spec": spec})
        assert words in space.until_reason("brokercluster/main", "Ready", "InvalidSpec")
        space.edit("brokercluster/main", podTemplate=None)

    token = space.get("secret/main-broker-token")["data"]
    objects = space.names("services,pdb,secrets,statefulsets")
    space.kubectl("delete", "service/main", "service/main-0-broker")
    space.kubectl("delete", "pdb/main", "secret/main-broker-token")
    space.kubectl("delete", "statefulset/main", "--cascade=orphan")
    until_equal(lambda: space.names("services,pdb,secrets,statefulsets"), objects)
    space.until_calm()
    assert (space.get("secret/main-broker-token")["data"], space.uids("pods")) == (token, pods)

    space.kubectl("rollout", "restart", "statefulset/main")
    until("a new pod", lambda: space.uids("pods") not in ({}, pods))
    space.until_calm()


@pytest.mark.soak
def test_volumes_are_asked_to_grow_where_the_class_allows_it(kubernetes, space):
    """The lab's volumes are 1Ti and cannot grow, so this checks the calls and not their effect."""
    kubernetes.require_lab()

    def allow_expansion(allowed):
        patch = f'{{"allowVolumeExpansion": {allowed}}}'
        space.kubectl("patch", "storageclass/lab", "--type=merge", "-p", patch)

    def requested(claim):
        return claim["spec"]["resources"]["requests"]["storage"]

    space.apply(broker_cluster(replicas=1))
    space.until_calm()
    pods = space.uids("pods")
    space.edit("brokercluster/main", storage={"size": "2Ti"})
    assert "data-main-0" in space.until_reason("brokercluster/main", "Stalled", "VolumeCannotGrow")
    space.until_ready("brokercluster/main")
    try:
        allow_expansion("true")
        space.kubernetes.system.kubectl("delete", "pod", kubernetes.leading_operator(), "--force")
        space.edit("brokercluster/main", storage={"size": "3Ti"})
        until_equal(lambda: requested(space.get("pvc/data-main-0")), "3Ti")
    finally:
        allow_expansion("false")
    until_equal(
        lambda: requested(space.get("statefulset/main")["spec"]["volumeClaimTemplates"][0]), "3Ti"
    )
    assert space.uids("pods") == pods


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_a_cluster_made_again_has_its_node_ports_and_drains_the_brokers_it_had_gained(space):
    def node_port():
        return space.get("service/main-0-external")["spec"]["ports"][0]["nodePort"]

    external = {"type": "NodePort", "allowUnauthenticated": True}
    space.apply(broker_cluster(replicas=2, external=external), topic("orders", replicationFactor=1))
    space.until_ready("topic/orders")
    space.until_calm()
    before = node_port(), space.status("topic/orders")["topicId"]

    space.kubectl("delete", "brokercluster/main", "--cascade=foreground")
    space.apply(broker_cluster(replicas=1, external=external))
    until_equal(lambda: space.names("pvc"), ["data-main-0"], timeout=300)
    space.until_calm()
    space.until_ready("topic/orders")
    assert (node_port(), space.status("topic/orders")["topicId"]) == before
