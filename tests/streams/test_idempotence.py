"""A producer's retries are stored once and in order, whatever happens to the partition."""

from dataclasses import replace

import pytest

from harness import wait
from harness.client import BROKER, UNSETTLED, ok
from harness.errors import Error
from streams import log
from streams.log import Producer

TOPIC = "events"
RETRIABLE = (
    Error.NOT_LEADER_OR_FOLLOWER,
    Error.LEADER_NOT_AVAILABLE,
    Error.NOT_ENOUGH_REPLICAS,
    Error.REQUEST_TIMED_OUT,
)


def write(cluster, batch):
    """Retries as a client does, until the answer is an offset or a final refusal."""

    def attempt():
        answer = log.write(cluster.client, TOPIC, batch)
        return None if isinstance(answer, Error) and answer in RETRIABLE else [answer]

    return wait.until("an answer", attempt, ignoring=UNSETTLED)[0]


def stored(cluster):
    values = wait.until("the log", lambda: log.values(cluster.client, TOPIC), ignoring=UNSETTLED)
    return list(map(int, values))


def pipeline(cluster, broker, sent):
    connection = cluster.client.connect(broker.address)
    for batch in sent:
        connection.send("Produce", 11, **log.produce_request(TOPIC, batch))
    return connection


def kill_the_leader(cluster):
    cluster.leader(TOPIC).kill()


def stop_the_leader(cluster):
    cluster.leader(TOPIC).stop()


def kill_everything(cluster):
    cluster.restart()


def stop_everything(cluster):
    for broker in cluster.brokers:
        broker.stop()
    cluster.restart()


@pytest.mark.parametrize(
    "fault", [kill_the_leader, stop_the_leader, kill_everything, stop_everything]
)
def test_a_batch_whose_reply_was_lost_gets_its_original_offset(cluster, fault):
    cluster.client.create_topic(TOPIC)
    producer = Producer.register(cluster.client)
    sent = [producer.batch(2 * n, 2) for n in range(5)]
    with pipeline(cluster, cluster.leader(TOPIC), sent):
        wait.until_equal(lambda: cluster.client.end_offset(TOPIC), 10)
        fault(cluster)

    assert [write(cluster, batch) for batch in sent] == [0, 2, 4, 6, 8]
    # Not OUT_OF_ORDER_SEQUENCE_NUMBER, on which librdkafka would write the first five again.
    assert log.write(cluster.client, TOPIC, producer.batch(11)) in RETRIABLE
    assert write(cluster, producer.batch(10)) == 10
    assert write(cluster, producer.batch(12)) is Error.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert stored(cluster) == list(range(11))
    assert Producer.register(cluster.client).id != producer.id


@pytest.mark.usefixtures("steady_leaders")
def test_batches_in_flight_at_each_failover_are_stored_once(cluster):
    cluster.client.create_topic(TOPIC)
    producer = Producer.register(cluster.client)
    for round in range(4):
        sent = [producer.batch(5 * round + n) for n in range(5)]
        leader = cluster.leader(TOPIC)
        with pipeline(cluster, leader, sent) as connection:
            for _ in range(round):
                connection.receive()
            leader.kill()
        assert [write(cluster, batch) for batch in sent] == [5 * round + n for n in range(5)]
        leader.restart()
    assert stored(cluster) == list(range(20))


def test_a_new_leader_takes_no_later_batch_before_a_first_that_the_old_one_lost(cluster):
    cluster.client.create_topic(TOPIC)
    producer = Producer.register(cluster.client)
    first, second = producer.batch(0), producer.batch(1)
    kill_the_leader(cluster)
    cluster.leader(TOPIC)
    assert log.write(cluster.client, TOPIC, second) is Error.NOT_ENOUGH_REPLICAS
    assert [write(cluster, batch) for batch in (first, second)] == [0, 1]


@pytest.mark.usefixtures("steady_leaders")
def test_a_batch_that_a_lone_leader_could_not_commit_is_not_confirmed_as_a_duplicate(cluster):
    cluster.client.create_topic(TOPIC)
    producer = Producer.register(cluster.client)
    assert write(cluster, producer.batch(0)) == 0
    leader = cluster.leader(TOPIC)
    followers = [broker for broker in cluster.brokers if broker is not leader]
    for broker in followers:
        broker.kill()
    second = producer.batch(1)
    request = log.produce_request(TOPIC, second) | {"TimeoutMs": 500}
    for _ in range(2):
        answer = log.outcome(cluster.client.call("Produce", 11, to=leader.address, **request))
        assert isinstance(answer, Error) and answer in RETRIABLE

    for broker in followers:
        broker.start()
    assert write(cluster, second) == 1
    assert stored(cluster) == [0, 1]


def test_a_retry_follows_its_partition_to_a_broker_that_never_saw_the_batch(cluster):
    client = cluster.client
    client.create_topic(TOPIC, replicas=1)
    producer = Producer.register(client)
    sent = [producer.batch(n) for n in range(3)]
    assert [write(cluster, batch) for batch in sent] == [0, 1, 2]
    client.delete_records(TOPIC, 2)

    target = (cluster.leader(TOPIC).id + 1) % 3
    moves = [{"Name": TOPIC, "Partitions": [{"PartitionIndex": 0, "Replicas": [target]}]}]
    reply = client.call("AlterPartitionReassignments", 0, Topics=moves)
    ok(reply["Responses"][0]["Partitions"][0])
    wait.until_equal(lambda: client.partition(TOPIC)["ReplicaNodes"], [target], ignoring=UNSETTLED)
    wait.until_equal(lambda: cluster.leader(TOPIC).id, target)

    assert [write(cluster, batch) for batch in sent] == [0, 1, 2]
    assert write(cluster, producer.batch(3)) == 3
    assert stored(cluster) == [2, 3]


def test_an_old_epoch_stays_fenced_after_a_failover(cluster):
    cluster.client.create_topic(TOPIC)
    old = Producer.register(cluster.client)
    assert [write(cluster, each.batch(0)) for each in (old, replace(old, epoch=1))] == [0, 1]
    kill_the_leader(cluster)
    assert write(cluster, old.batch(1)) is Error.INVALID_PRODUCER_EPOCH


def test_a_producer_whose_state_expired_carries_on(make_cluster):
    cluster = make_cluster(1)
    settings = {"producer.id.expiration.ms": 500, "log.retention.check.interval.ms": 200}
    cluster.client.configure(BROKER, "", settings)
    cluster.client.create_topic(TOPIC)
    producer = Producer.register(cluster.client)
    assert write(cluster, producer.batch(0)) == 0
    # Sequence 500 is a gap for as long as the broker remembers sequence 0.
    wait.until(
        "the state to expire", lambda: not isinstance(write(cluster, producer.batch(500)), Error)
    )
    assert stored(cluster) == [0, 500]
