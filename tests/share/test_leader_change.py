"""Exactly what a worker sees when a partition's leader restarts, dies, freezes or hands over."""

import signal

import pytest

from harness import wait
from harness.client import UNSETTLED
from harness.errors import Error
from harness.share import ACCEPT, REJECT, RELEASE, Queue, describe, progress

TOPIC = "orders"


def new_member(cluster, queue):
    queue.client = cluster.client
    return queue.member(at=cluster.leader(TOPIC).address)


@pytest.mark.parametrize("fault", ["failover", "restart", "clean restart"])
def test_settlements_and_counts_survive_and_locks_do_not(cluster, fault):
    queue = Queue.create(cluster.client, TOPIC, 8)
    member = queue.member()
    member.take(8)
    assert not member.ack(
        (0, 7, [ACCEPT, RELEASE, RELEASE, ACCEPT, REJECT, RELEASE, ACCEPT, RELEASE])
    )
    assert str(member.take(4)) == "1-2#2 5#2 7#2"
    assert not member.ack((1, 1, RELEASE), (7, 7, ACCEPT))
    if fault == "failover":
        cluster.leader(TOPIC).kill()
    elif fault == "restart":
        cluster.restart()
    else:
        member.close()
        for broker in cluster.brokers:
            broker.stop()
        cluster.restart()
    member = new_member(cluster, queue)
    assert str(member.take(3)) == ("1-2#3 5#3" if fault == "clean restart" else "1#3 2#2 5#2")
    assert not member.drain()
    wait.until_equal(
        lambda: progress(cluster.client, TOPIC), {(TOPIC, 0): (1, 3)}, ignoring=UNSETTLED
    )


def test_a_restart_under_an_idle_worker_is_no_false_success(make_cluster):
    cluster = make_cluster(1)
    member = Queue.create(cluster.client, TOPIC, 10).member()
    member.take(10)
    cluster.restart()
    member.connection = cluster.client.connect(cluster.leader(TOPIC).address)
    assert member.ack((0, 9, ACCEPT)) == Error.SHARE_SESSION_NOT_FOUND
    assert str(member.next(epoch=0).held) == "0-9#1"
    assert not member.ack((0, 9, ACCEPT))


def test_a_frozen_leader_that_wakes_delivers_and_confirms_nothing(cluster):
    queue = Queue.create(cluster.client, TOPIC, 5)
    holder, poller = queue.member(), queue.member()
    holder.take(5)
    poller.fetch(MaxRecords=0)
    queue.write(5)
    frozen = cluster.leader(TOPIC)
    frozen.pause()
    successor = new_member(cluster, queue)
    successor.take(10)
    assert not successor.ack((5, 9, ACCEPT))

    # Both requests are waiting when the old leader wakes, before it can hear of the new one.
    poller.start_fetch(MaxWaitMs=2000)
    holder.start_fetch(acks={0: [(0, 4, ACCEPT)]}, MaxRecords=0)
    frozen.resume()
    assert not poller.receive().held
    assert holder.receive().outcome
    assert not successor.ack((0, 4, RELEASE))
    assert str(successor.take(5)) == "0-4#2"


def test_a_follower_names_the_leader(cluster):
    queue = Queue.create(cluster.client, TOPIC, 3)
    queue.member()
    cluster.await_in_sync()
    leader = cluster.leader(TOPIC)
    lost = queue.stranger(at=cluster.brokers[leader.id - 1].address)
    fetched, acknowledged = lost.fetch(), lost.acknowledge({0: [(0, 0, ACCEPT)]})
    assert fetched.errors == acknowledged.ack_errors == {0: Error.NOT_LEADER_OR_FOLLOWER}
    epoch = cluster.client.partition(TOPIC)["LeaderEpoch"]
    for reply in (fetched.raw, acknowledged.raw):
        current = reply["Responses"][0]["Partitions"][0]["CurrentLeader"]
        assert current == {"LeaderId": leader.id, "LeaderEpoch": epoch}
        endpoints = {
            node["NodeId"]: f"{node['Host']}:{node['Port']}" for node in reply["NodeEndpoints"]
        }
        assert endpoints == {leader.id: leader.address}


def test_sigterm_waits_for_held_records_and_hands_out_no_more(cluster):
    queue = Queue.create(cluster.client, TOPIC, 5)
    holder, other = queue.member(), queue.member()
    holder.take(5)
    leader = cluster.leader(TOPIC)
    leader.process.send_signal(signal.SIGTERM)

    def stopped_handing_out():
        # Produces go on meanwhile.
        queue.write(1)
        held = other.fetch(MaxWaitMs=1500).held
        assert not (held and other.ack(*held.all(ACCEPT)))
        return not held

    wait.until("the leader to stop handing out", stopped_handing_out)
    last = cluster.client.end_offset(TOPIC) - 1
    assert not holder.ack((0, 4, ACCEPT))
    leader.await_exit()
    assert str(new_member(cluster, queue).take(1)) == f"{last}#1"


def test_members_outlive_their_coordinator(cluster):
    queue = Queue.create(cluster.client, TOPIC)
    member = queue.member()
    cluster.coordinator(TOPIC).kill()
    member.client = cluster.client
    assert member.heartbeat()["ErrorCode"] == Error.NONE
    member.await_assignment(queue.topic)
    assert [each["MemberId"] for each in describe(cluster.client, TOPIC)["Members"]] == [member.id]
