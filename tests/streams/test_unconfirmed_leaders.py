"""A leader that hears no majority may have been deposed, and so gives no answer that is final."""

import pytest

from harness.client import COORDINATOR_MOVING
from harness.errors import Error
from streams import log
from streams.groups import Group
from streams.log import Producer, error

TOPIC = "events"
pytestmark = pytest.mark.usefixtures("steady_leaders")


def ask_alone(cluster, broker, *requests):
    connections = [cluster.client.connect(broker.address) for _ in requests]
    for other in cluster.brokers:
        if other is not broker:
            other.pause()
    for connection, (api, version, fields) in zip(connections, requests, strict=True):
        connection.send(api, version, **fields)
    return [connection.receive() for connection in connections]


def test_it_tells_no_producer_of_a_gap_and_no_consumer_where_an_epoch_ends(cluster):
    client = cluster.client
    client.create_topic(TOPIC)
    producer = Producer.register(client)
    assert log.write(client, TOPIC, producer.batch(0)) == 0
    assert log.write(client, TOPIC, producer.batch(2)) == Error.OUT_OF_ORDER_SEQUENCE_NUMBER

    wanted = [{"LeaderEpoch": client.partition(TOPIC)["LeaderEpoch"], "CurrentLeaderEpoch": -1}]
    epochs = {"ReplicaId": -1, "Topics": [{"Topic": TOPIC, "Partitions": wanted}]}
    produced, ended = ask_alone(
        cluster,
        cluster.leader(TOPIC),
        ("Produce", 11, log.produce_request(TOPIC, producer.batch(2))),
        ("OffsetForLeaderEpoch", 4, epochs),
    )
    assert error(log.produced(produced)) == Error.NOT_LEADER_OR_FOLLOWER
    assert error(ended["Topics"][0]["Partitions"][0]) == Error.NOT_LEADER_OR_FOLLOWER


def test_it_refuses_no_member_of_a_group(cluster):
    cluster.client.create_topic(TOPIC)
    assert Group(cluster.client, "readers").commit(TOPIC, 1) == Error.NONE

    who = {"GroupId": "readers", "MemberId": "known-only-to-a-successor"}
    replies = ask_alone(
        cluster,
        cluster.coordinator("readers"),
        ("Heartbeat", 4, who | {"GenerationId": 1}),
        ("SyncGroup", 4, who | {"GenerationId": 1}),
        ("LeaveGroup", 2, who),
        ("ConsumerGroupHeartbeat", 1, who | {"MemberEpoch": 1}),
    )
    assert [error(it) for it in replies if error(it) not in COORDINATOR_MOVING] == []
