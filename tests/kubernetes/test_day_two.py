"""Scaling, restarts and lost disks, each under load, with every record accounted for."""

import pytest

from harness.kubernetes import broker_cluster, share_group, topic, until, until_equal
from harness.traffic import under_load
from harness.workers import Crew, jobs

pytestmark = pytest.mark.timeout(1200)

MAIN = "brokercluster/main"


def scale(space, replicas):
    space.kubectl("scale", MAIN, f"--replicas={replicas}")


def until_size(space, replicas):
    """Until just these brokers have their objects, and an even share of six partitions."""
    pods = [f"main-{n}" for n in range(replicas)]

    def is_even():
        space.until_calm()
        assert (space.names("pods"), space.names("pvc")) == (pods, [f"data-{pod}" for pod in pods])
        assert space.names("services") == ["main", *(f"{pod}-broker" for pod in pods), "main-peers"]
        brokers = space.status(MAIN)["brokers"]
        assert [broker["pod"] for broker in brokers] == pods
        assert all(broker["replicas"] and broker["leaders"] for broker in brokers), brokers
        return True

    until("an even cluster", is_even, timeout=300, ignoring=(AssertionError,))


def test_a_scale_up_a_roll_and_a_drain_under_load(space, crew):
    space.apply(
        broker_cluster(replicas=1), topic("orders", partitions=6), share_group("billing", "orders")
    )
    space.until_ready("sharegroup/billing")
    with under_load(space, crew):
        scale(space, 4)
        until_size(space, 4)
        pods = space.uids("pods")
        space.edit(MAIN, replicas=3, podTemplate={"metadata": {"annotations": {"round": "2"}}})
        until_size(space, 3)
        assert not set(pods.values()) & set(space.uids("pods").values())


@pytest.mark.soak
def test_one_to_three_to_five_to_three_to_five(space, crew):
    space.apply(
        broker_cluster(replicas=1), topic("orders", partitions=6), share_group("billing", "orders")
    )
    space.until_ready("sharegroup/billing")
    with under_load(space, crew):
        for replicas in (3, 5, 3, 5):
            scale(space, replicas)
            until_size(space, replicas)
            until_equal(lambda: space.status("topic/orders")["replicationFactor"], 3)

        space.edit("topic/orders", replicationFactor=5)
        space.until_calm("topic/orders")
        scale(space, 3)
        assert "orders" in space.until_reason(MAIN, "Stalled", "DrainHeld")
        assert len(space.names("pods")) == 5
        space.edit("topic/orders", replicationFactor=3)
        until_size(space, 3)


@pytest.mark.soak
def test_scaling_a_roll_a_killed_operator_and_a_destroyed_volume(
    kubernetes, quickstart, crew, tmp_path
):
    space = quickstart
    # Something to move, written by another crew so that no worker is expected to see it.
    space.apply(topic("ballast", partitions=6))
    space.until_ready("topic/ballast")
    with Crew(tmp_path / "ballast", space.bootstrap(), prefix=kubernetes.prefix) as loaders:
        loaders.produce("java", "ballast", jobs(600, partitions=6), size=20_000)
    with under_load(space, crew) as until_work_goes_on:
        space.edit(MAIN, replicas=4, rebalance={"maxBytesPerSecond": "16Ki"})
        until("a move", lambda: space.status(MAIN).get("reassignments", {}).get("moving"))
        kubernetes.system.kubectl("delete", "pod", kubernetes.leading_operator(), "--force")
        leader = space.brokers_view()["metadataLeader"]
        space.kubectl("delete", "pod", f"main-{leader}", "--force")
        until_work_goes_on()
        assert space.status(MAIN)["reassignments"]["moving"] > 0
        space.edit(MAIN, rebalance=None)
        until_size(space, 4)

        pods = space.uids("pods")
        space.edit(MAIN, podTemplate={"metadata": {"annotations": {"round": "2"}}})
        space.until_calm(timeout=400)
        assert not set(pods.values()) & set(space.uids("pods").values())

        cluster_id, claim = space.status(MAIN)["clusterId"], space.uids("pvc")["data-main-0"]
        space.kubectl("delete", "pvc/data-main-0", "--wait=false")
        space.kubectl("delete", "pod/main-0", "--force")
        until("a new claim", lambda: space.uids("pvc").get("data-main-0", claim) != claim)
        space.kubectl("wait", "--for=condition=Ready", "pod/main-0", "--timeout=3m")
        until_size(space, 4)
        assert space.status(MAIN)["clusterId"] == cluster_id

        scale(space, 3)
        until_size(space, 3)


@pytest.mark.soak
def test_brokers_fail_over_and_all_restart_with_the_operator_gone(kubernetes, quickstart, crew):
    space = quickstart
    with under_load(space, crew) as until_work_goes_on, kubernetes.without_operator():
        space.apply(topic("unseen"))
        [ready] = space.status("topic/unseen")["conditions"]
        assert (ready["status"], ready["reason"]) == ("Unknown", "WaitingForOperator")

        with kubernetes.powered_off(space.get("pod/main-0")["spec"]["nodeName"]):
            until_work_goes_on()
        space.kubectl("delete", "pods", "--all")
        until_work_goes_on()


@pytest.mark.soak
def test_a_node_drain_during_a_roll_never_takes_a_second_broker(kubernetes, quickstart, crew):
    kubernetes.require_lab()
    space, pods = quickstart, quickstart.uids("pods")
    with under_load(space, crew) as until_work_goes_on:
        space.edit(MAIN, resources={"requests": {"memory": "100Mi"}})
        until("the first restart", lambda: space.events("Restarting"))
        last = f"main-{space.brokers_view('main-1')['metadataLeader']}"
        node = space.get(f"pod/{last}")["spec"]["nodeName"]
        try:
            space.kubectl("drain", node, "--pod-selector=guichet.dev/cluster", "--timeout=5m")
            # Its volume ties the evicted broker to the node, so the roll has to wait for it.
            assert last in space.until_reason(MAIN, "Reconciling", "WaitingForNode")
            assert space.conditions(MAIN)["Stalled"]["status"] == "False"
            until_work_goes_on()
            assert space.status(MAIN)["readyReplicas"] == 2
        finally:
            space.kubectl("uncordon", node)
        space.until_calm()
        assert not set(pods.values()) & set(space.uids("pods").values())


@pytest.mark.soak
def test_deleted_claims_are_replaced_one_at_a_time(quickstart, crew):
    space, claims = quickstart, quickstart.uids("pvc")
    with under_load(space, crew):
        space.kubectl("delete", "pvc", "--all", "--wait=false")
        until(
            "three new claims",
            lambda: len(space.uids("pvc").items() - claims.items()) == 3,
            timeout=400,
        )
        until_size(space, 3)


@pytest.mark.soak
def test_a_lost_majority_is_reported_and_recovered_only_on_request(quickstart, crew):
    space = quickstart
    crew.produce("python", "orders", jobs(60, partitions=6))
    space.until_calm()
    space.kubectl("delete", "pvc", "data-main-1", "data-main-2", "--wait=false")
    space.kubectl("delete", "pod", "main-1", "main-2", "--force")
    # The survivor gives up its logs one by one.
    until("the metadata", lambda: "metadata" in space.until_reason(MAIN, "Ready", "MajorityLost"))
    space.until_reason("topic/orders", "Ready", "ClusterNotReady")

    space.kubectl("exec", "main-0", "--", "guichet", "recover", "--accept-data-loss")
    until_size(space, 3)
    until_equal(lambda: space.status("sharegroup/billing").get("backlog"), 60)
