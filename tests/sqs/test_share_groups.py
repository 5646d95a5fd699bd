"""Queues that resources declare, and Kafka's clients on the same queues."""

import pytest

from harness import aws, share, wait
from harness.batches import Record
from harness.client import unique_name
from harness.cluster import resource
from harness.share import Member
from harness.workers import Crew, jobs
from sqs.queues import DENIED, INVALID, LONG_S, bodies, refused, text, tries


@pytest.fixture
def declare(common, sqs):
    """Makes a group, on new topics of other names."""

    def declare(topics=1, partitions=1, **spec):
        group, names = unique_name(), [unique_name() for _ in range(topics)]
        spec = {"topics": names, "lockDuration": f"{LONG_S}s", **spec}
        declared = [resource("Topic", name, partitions=partitions) for name in names]
        common.apply(*declared, resource("ShareGroup", group, **spec))
        return sqs.open(group), [common.client.settled_topic(name, partitions) for name in names]

    return declare


def test_a_share_consumer_gets_a_message_as_a_record_with_headers(common, declare):
    queue, [topic] = declare()
    binary = {"DataType": "Binary", "BinaryValue": b"\xff\0"}
    queue.send(
        "thé", MessageAttributes={"note": text("été"), "n": text("7", "Number"), "b": binary}
    )
    member = Member(common.client, queue.name, topic).join()
    [record] = member.next().records[0]
    assert record.value == "thé".encode()
    expected = {"note": "été".encode(), "n": b"7", "b": b"\xff\0"}
    assert expected.items() <= dict(record.headers).items()


def test_an_sqs_worker_gets_a_record_as_a_message_with_attributes(common, declare):
    queue, [topic] = declare()
    headers = [("note", "été".encode()), ("b", b"\xff\0"), ("guichet-tenant", b"acme")]
    common.client.produce(topic.name, [Record("thé".encode(), headers=headers)], codec="zstd")
    message = queue.one()
    assert (message["Body"], message["Attributes"]["MessageGroupId"]) == ("thé", "acme")
    expected = {"note": text("été"), "b": {"DataType": "Binary", "BinaryValue": b"\xff\0"}}
    assert expected.items() <= message["MessageAttributes"].items()


def test_a_record_has_one_holder_and_one_count_of_tries_on_both_sides(common, declare):
    queue, [topic] = declare(retry={"initialDelay": "0s"})
    member = Member(common.client, queue.name, topic).join()
    queue.send()
    message = queue.one()
    assert not member.fetch().held
    queue.change(message, 0)
    assert member.take(1) == {0: 2}
    assert queue.receive() == []
    queue.await_counts(held=1)
    assert not member.ack((0, 0, share.RELEASE))
    message = queue.one()
    assert tries(message) == 3
    queue.delete(message)
    queue.await_empty()
    assert not member.fetch().held


def test_stock_workers_of_both_kinds_share_the_jobs_of_both_kinds(common, declare, tmp_path):
    queue, [topic] = declare(partitions=3)
    with Crew(tmp_path, common.bootstrap) as crew:
        crew.workers("go", queue.name, topic.name)
        aws.share_workers(crew, f"http://{common.brokers[0].http_address}", queue.name, count=1)
        producer, given = crew.producer("go", topic.name), []

        def each_kind_did_each_kind(ledger):
            done = (each for each in ledger.all_deliveries() if each.confirmed)
            if len({(each.job[0], each.worker) for each in done}) == 4:
                return True
            by_kafka, by_sqs = (jobs(3, f"{side}{len(given)}-", 3) for side in "ks")
            producer.send(by_kafka)
            queue.batch("send_message", [{"MessageBody": it.value().decode()} for it in by_sqs])
            given.extend(by_kafka + by_sqs)
            return False

        crew.until("all four pairs", each_kind_did_each_kind)
        ledger = crew.until_accepted(given)
    queue.await_empty()
    assert sorted(each.job for each in ledger.all_deliveries()) == sorted(it.id for it in given)


def test_a_group_of_several_topics_is_received_from_and_not_sent_to(common, declare):
    queue, topics = declare(topics=2)
    with refused(INVALID, "topics"):
        queue.send()
    for topic in topics:
        common.client.produce(topic.name, [topic.name.encode()])
    messages = queue.take(2)
    assert sorted(bodies(messages)) == sorted(topic.name for topic in topics)
    assert len({message["MessageId"] for message in messages}) == 2
    queue.delete(*messages)
    queue.await_empty()


def test_what_a_resource_declares_cannot_be_changed_or_deleted(sqs, declare):
    queue, _ = declare()
    before = queue.attributes()
    assert before["VisibilityTimeout"] == str(LONG_S)
    with refused(DENIED, "ShareGroup"):
        queue.set(VisibilityTimeout=1)
    with refused(DENIED, "ShareGroup"):
        queue.call("delete_queue")
    with refused("QueueNameExists"):
        sqs.create(queue.name, VisibilityTimeout=1)
    assert sqs.create(queue.name).attributes() == before


def test_a_queue_cannot_take_over_a_declared_topic(common, sqs, declare):
    _, [topic] = declare()
    with refused("QueueNameExists", "topic"):
        sqs.create(topic.name)
    assert common.client.topic(topic.name) == topic


def test_a_declared_group_keeps_its_own_limit_of_tries(common, declare):
    queue, _ = declare(deliveryLimit=2)
    queue.send("poison")
    for _ in range(2):
        queue.change(queue.one(), 0)
    queue.await_empty()
    dead = common.client.topic(f"{queue.name}-dead")

    def letters():
        return [it.value for n in range(dead.partitions) for it in common.client.read(dead.name, n)]

    wait.until_equal(letters, [b"poison"])
