"""Moves that a person asks for, through Kafka's API and its tools."""

import json

from harness import java, wait
from harness.client import BROKER, TOPIC
from harness.connection import Connection
from placement.helpers import await_rest, create_on, placements, reassign, under_way, values

RATE = "guichet.rebalance.max.bytes.per.second"
RECORDS = [bytes([n]) * 500_000 for n in range(8)]


def slow_move(cluster):
    """Starts to move orders-0 from broker 1 to broker 2, too slowly to finish."""
    create_on(cluster, "orders", [1])
    for record in RECORDS:
        cluster.client.produce("orders", [record])
    cluster.client.configure(BROKER, "", {RATE: 10_000})
    reassign(cluster, "orders", [2])


def test_a_move_is_redirected_and_then_cancelled(cluster):
    slow_move(cluster)
    assert under_way(cluster) == [([2], [1])]
    reassign(cluster, "orders", [0])
    assert under_way(cluster) == [([0], [2, 1])]
    reassign(cluster, "orders", None)
    await_rest(cluster, [0, 1, 0])
    assert placements(cluster, "orders")[0]["replicas"] == [1]
    assert values(cluster, "orders") == RECORDS


def test_a_move_outlives_every_broker(cluster):
    slow_move(cluster)
    cluster.restart()
    assert under_way(cluster) == [([2], [1])]
    cluster.client.configure(BROKER, "", {RATE: None})
    await_rest(cluster, [0, 0, 1])
    cluster.brokers[1].kill()
    assert values(cluster, "orders") == RECORDS


def test_kafkas_tools_move_a_partition_and_elect_its_leader(cluster, tmp_path):
    # The election tool's own 30 s can pass while a busy machine is still starting the JVM.
    patience = tmp_path / "admin.properties"
    patience.write_text(f"default.api.timeout.ms={wait.DEADLINE_S * 1000:.0f}")

    def tool(name, *arguments):
        return java.tool(name, cluster.bootstrap, "--command-config", patience, *arguments).stdout

    cluster.client.configure(BROKER, "", {"auto.leader.rebalance.enable": "false"})
    create_on(cluster, "orders", [0, 1])
    cluster.client.produce("orders", [b"kept"])
    plan = tmp_path / "plan.json"
    moves = [{"topic": "orders", "partition": 0, "replicas": [2, 0]}]
    plan.write_text(json.dumps({"version": 1, "partitions": moves}))
    command = ("reassign.ReassignPartitionsCommand", "--reassignment-json-file", plan)

    assert "Successfully started" in tool(*command, "--execute", "--throttle", "5000000")
    assert cluster.status()["settings"]["leader.replication.throttled.rate"] == "5000000"
    wait.until_equal(lambda: under_way(cluster), [])
    assert "orders-0 is completed" in tool(*command, "--verify")
    assert cluster.status()["settings"] == {"auto.leader.rebalance.enable": "false"}
    assert cluster.status("--topic", "orders")["settings"] == {}

    assert cluster.leader("orders").id == 0
    election = ("--election-type", "preferred", "--all-topic-partitions")
    assert "Successfully completed" in tool("LeaderElectionCommand", *election)
    assert (cluster.leader("orders").id, values(cluster, "orders")) == (2, [b"kept"])

    listing = json.loads(tool("LogDirsCommand", "--describe").splitlines()[-1])
    holders = [b["broker"] for b in listing["brokers"] if b["logDirs"][0]["partitions"]]
    assert sorted(holders) == [0, 2]


def test_a_confirmed_change_shows_at_once_on_every_broker(cluster):
    create_on(cluster, "orders", [0])
    asked = {"ResourceType": TOPIC, "ResourceName": "orders"}
    with (
        Connection(cluster.brokers[0].address) as first,
        Connection(cluster.brokers[1].address) as second,
        Connection(cluster.brokers[2].address) as third,
    ):
        for value in map(str, range(1000, 1030)):
            change = {"Name": "retention.ms", "ConfigOperation": 0, "Value": value}
            second.call("IncrementalAlterConfigs", 1, Resources=[{**asked, "Configs": [change]}])
            for other in (third, first):
                keys = {"ConfigurationKeys": ["retention.ms"]}
                reply = other.call("DescribeConfigs", 4, Resources=[asked | keys])
                assert reply["Results"][0]["Configs"][0]["Value"] == value
