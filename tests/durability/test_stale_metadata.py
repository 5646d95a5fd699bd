"""What a broker tells of a queue that was made while it was down."""

import time

import pytest

from harness import wait
from harness.client import GROUP, TOPIC, UNSETTLED, Client
from harness.errors import Error
from harness.share import Queue, progress

PATIENCE_S = 1


@pytest.fixture
def behind(cluster):
    """A restarted broker that cannot catch up until its peers resume."""
    *peers, broker = cluster.brokers
    cluster.await_in_sync()
    broker.stop()
    Queue.create(cluster.client, "orders", 10, settings={"share.delivery.count.limit": 7}).member()
    for peer in peers:
        peer.pause()
    broker.start()
    wait.until(
        "it to open its replicas", lambda: Client(broker.address).metadata(), ignoring=UNSETTLED
    )
    return broker


def resume_peers(cluster):
    for peer in cluster.brokers[:-1]:
        peer.resume()


def test_it_is_not_ready_and_sends_clients_to_the_others(cluster, behind):
    assert "yet to catch up" in behind.readiness()
    with Client(behind.address).connect() as connection:
        reply = connection.call("Metadata", 12, Topics=[{"Name": "orders"}])
        assert ([each["NodeId"] for each in reply["Brokers"]], reply["ControllerId"]) == (
            [0, 1, 2],
            -1,
        )
        with pytest.raises(ConnectionError):
            connection.receive_frame()

    resume_peers(cluster)
    behind.await_health()
    assert describes_the_topic(cluster, behind)


def test_a_groups_offsets_are_refused_rather_than_left_out(cluster, behind):
    wanted = [{"GroupId": "orders", "Topics": None}]
    reply = Client(behind.address).call("DescribeShareGroupOffsets", 1, Groups=wanted)
    assert reply["Groups"][0]["ErrorCode"] == Error.COORDINATOR_LOAD_IN_PROGRESS

    resume_peers(cluster)
    found = wait.until("offsets", lambda: progress(cluster.client, "orders"), ignoring=UNSETTLED)
    assert found == {("orders", 0): (0, 10)}


def test_it_deletes_no_group_whose_queues_it_may_not_know(cluster, behind):
    reply = Client(behind.address).call("DeleteGroups", 2, GroupsNames=["orders"])
    assert reply["Results"][0]["ErrorCode"] == Error.COORDINATOR_NOT_AVAILABLE

    resume_peers(cluster)
    found = wait.until("offsets", lambda: progress(cluster.client, "orders"), ignoring=UNSETTLED)
    assert found == {("orders", 0): (0, 10)}


def knows_the_setting(cluster, broker):
    return Client(broker.address).config(GROUP, "orders")["share.delivery.count.limit"] == "7"


def lists_the_topic(cluster, broker):
    reply = Client(broker.address).call("ListConfigResources", 1, ResourceTypes=[TOPIC])
    return "orders" in [each["ResourceName"] for each in reply["ConfigResources"]]


def describes_the_topic(cluster, broker):
    reply = Client(broker.address).call("DescribeTopicPartitions", 0, Topics=[{"Name": "orders"}])
    return bool(reply["Topics"][0]["Partitions"])


def finds_the_group(cluster, broker):
    return cluster.guichet("stuck", "orders", via=broker, check=False).returncode == 0


@pytest.mark.parametrize(
    "is_current", [knows_the_setting, lists_the_topic, describes_the_topic, finds_the_group]
)
def test_a_description_waits_to_catch_up_and_then_goes_on_without(cluster, behind, is_current):
    began = time.monotonic()
    assert not is_current(cluster, behind)
    assert time.monotonic() - began >= PATIENCE_S

    resume_peers(cluster)
    wait.until("a current answer", lambda: is_current(cluster, behind))
