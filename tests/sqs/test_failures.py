"""What outlives the broker that gave it."""

import pytest

from harness import wait
from harness.client import BROKER
from harness.cluster import Cluster, resource
from sqs.queues import HOURS_12, LONG_S, Api, bodies, tries


def test_held_messages_and_their_handles_outlive_a_kill_a_roll_and_a_blackout(tmp_path):
    def kill_the_leader():
        victim = cluster.leader(queue.name)
        victim.kill()
        return [each for each in cluster.brokers if each is not victim]

    def roll():
        for broker in cluster.brokers:
            if not broker.up:
                broker.restart()
        for broker in cluster.brokers:
            cluster.await_in_sync()
            broker.stop()
            broker.restart()
        return cluster.brokers

    def kill_all():
        cluster.restart()
        return cluster.brokers

    with Cluster(tmp_path / "cluster", http=True) as cluster:
        cluster.client.configure(BROKER, "", {"num.partitions": 3})
        sqs = Api.of(cluster.brokers)
        queue, fifo = sqs.create(), sqs.create_fifo(ContentBasedDeduplication=True)
        queue.call("tag_queue", Tags={"team": "shop"})
        for number in range(18):
            queue.send(f"job{number}")
        queue.send("delayed", DelaySeconds=LONG_S)
        held = queue.take(9, VisibilityTimeout=HOURS_12)
        # These are hidden only by a change.
        for _ in range(9):
            message = queue.one(VisibilityTimeout=0)
            queue.change(message, HOURS_12 - LONG_S)
            held.append(message)
        for body in ("first", "second"):
            fifo.send(body, MessageGroupId="a")
        first = fifo.one(VisibilityTimeout=HOURS_12)
        cluster.await_in_sync()

        for strike in (kill_the_leader, roll, kill_all):
            sqs = Api.of(strike())
            queue, fifo = queue.via(sqs), fifo.via(sqs)
            queue.await_counts(held=len(held), delayed=1)
            fifo.send("first", MessageGroupId="a")
            assert queue.receive(WaitTimeSeconds=1) == fifo.receive() == [], strike.__name__

            released, *finished = held[::4]
            held = [each for each in held if each not in (released, *finished)]
            queue.change(released, 0)
            again = queue.one()
            assert (again["MessageId"], tries(again)) == (released["MessageId"], 2)
            queue.delete(again, *finished)

        queue.delete(*held)
        queue.await_counts(delayed=1)
        assert queue.call("list_queue_tags") == {"Tags": {"team": "shop"}}
        fifo.delete(first)
        second = fifo.one()
        assert second["Body"] == "second"
        fifo.delete(second)
        assert fifo.receive() == []
        fifo.await_empty()


def test_a_broker_that_missed_a_queues_topic_does_not_confirm_a_purge(tmp_path):
    with Cluster(tmp_path / "cluster", http=True) as cluster:
        stale, *others = cluster.brokers
        topic = resource("Topic", "orders", partitions=1)
        cluster.apply(topic, resource("ShareGroup", "billing", topics=["orders"]))
        cluster.guichet("undeclare", "topic", "orders")
        cluster.client.delete_topic("orders")
        sqs = Api.of([stale], tries=1)
        queue = sqs.open("billing")
        stale.stop()
        cluster.apply(topic)
        for broker in others:
            broker.kill()
        stale.start()
        wait.until("it to answer", lambda: sqs.open("billing"), ignoring=(Exception,))
        with pytest.raises(Exception, match="the metadata's leader did not answer"):
            queue.call("purge_queue")


def test_a_leader_without_a_majority_does_not_confirm_a_release(tmp_path):
    """A successor may have hidden the message, which looks free here."""
    with Cluster(tmp_path / "cluster", http=True) as cluster:
        settings = {"num.partitions": 1, "auto.leader.rebalance.enable": "false"}
        cluster.client.configure(BROKER, "", settings)
        queue = Api.of(cluster.brokers).create()
        queue.send("job")
        message = queue.one(VisibilityTimeout=0)
        queue.change(message, 0)
        leader = cluster.leader(queue.name)
        queue = queue.via(Api.of([leader], tries=1))
        for broker in cluster.brokers:
            if broker is not leader:
                broker.pause()
        with pytest.raises(Exception, match="ServiceUnavailable"):
            queue.change(message, 0)


@pytest.mark.soak
def test_a_move_task_outlives_the_kill_of_each_broker(tmp_path):
    with Cluster(tmp_path / "cluster", http=True) as cluster:
        sqs = Api.of(cluster.brokers)
        dead = sqs.create()
        queue = sqs.create(RedrivePolicy={"deadLetterTargetArn": dead.arn, "maxReceiveCount": 1})
        sent = queue.fill(200)
        queue.take(len(sent), VisibilityTimeout=0)
        dead.await_counts(visible=len(sent))
        sqs.start_message_move_task(SourceArn=dead.arn, MaxNumberOfMessagesPerSecond=10)
        for broker in cluster.brokers:
            cluster.await_in_sync()
            before = queue.counts()[0]
            broker.kill()
            others = queue.via(Api.of([each for each in cluster.brokers if each.up]))
            wait.until("more moves", lambda it=others, n=before: it.counts()[0] > min(n + 9, 199))
            broker.restart()

        def status():
            return sqs.list_message_move_tasks(SourceArn=dead.arn)["Results"][0]["Status"]

        wait.until_equal(status, "COMPLETED", every=0.5)
        dead.await_empty()
        assert set(bodies(queue.take(queue.counts()[0]))) == set(sent)
