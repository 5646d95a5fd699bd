"""All that a queue remembers goes with its replica."""

from harness import wait
from harness.batches import Record
from harness.share import ACCEPT, REJECT, RELEASE
from placement.helpers import placements, reassign


def test_a_queue_is_the_same_on_a_broker_that_has_only_its_snapshot(declare, cluster):
    queue = declare(
        topic_spec={"replicationFactor": 1},
        ordering="Key",
        retry={"initialDelay": "1h", "maxDelay": "1h"},
    )
    records = [
        Record(b"accepted"),
        Record(b"redriven"),
        Record(b"retried", b"key"),
        Record(b"blocked", b"key"),
        Record(b"delayed", headers=[("guichet-delay", b"1h")]),
    ]
    cluster.client.produce(queue.topic, records)
    member = queue.member()
    assert str(member.take(3)) == "0-2#1"
    assert not member.ack((0, 2, [ACCEPT, REJECT, RELEASE]))
    queue.await_figures(deadLettered=1)
    cluster.guichet("redrive", queue.group, "--yes")
    states = {"available": 1, "delayed": 2, "blocked": 1}
    before = queue.await_figures(backlog=4, acknowledged=1, **states)

    target = cluster.brokers[cluster.leader(queue.topic).id - 1].id
    reassign(cluster, queue.topic, [target])
    wait.until_equal(lambda: placements(cluster, queue.topic)[0]["replicas"], [target])
    wait.until_equal(lambda: cluster.leader(queue.topic).id, target)

    queue.await_figures(**before)
    member = queue.member()
    assert [record.value for record in member.next().records[0]] == [b"redriven"]
    assert not member.ack((1, 1, ACCEPT))
    cluster.guichet("redrive", queue.group, "--yes")
    assert not member.drain()
