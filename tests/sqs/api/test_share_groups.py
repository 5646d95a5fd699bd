"""Queues that resources declare, and Kafka's clients on the same queues."""

import json
from base64 import b64decode, b64encode

import pytest

from harness import aws, share
from harness.batches import Record
from harness.client import unique_name
from harness.cluster import resource
from harness.share import Member
from harness.workers import Crew, jobs
from sqs.queues import INVALID, LONG_S, UNSUPPORTED, bodies, refused, text, tries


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


def test_what_sqs_cannot_carry_arrives_whole_and_can_be_sent_again(common, declare):
    queue, [topic] = declare()
    values = {b"\xff\0": "base64", b"valid UTF-8 \0": "base64", b"": "empty", None: "null"}
    common.client.produce(topic.name, [Record(value, key=b"\xfe") for value in values])
    odd = [("twice", b"1"), ("twice", b"2"), ("empty", b""), ("null", None), ("a b", b"c")]
    headers = odd + [(f"h{n}", b"v") for n in range(12)]
    common.client.produce(topic.name, [Record(b"text", headers=headers)])

    *encoded, crowded = queue.take(len(values) + 1)
    for message, (value, encoding) in zip(encoded, values.items(), strict=True):
        assert message["Body"] == (b64encode(value).decode() if value else "-")
        key = {"DataType": "Binary", "BinaryValue": b"\xfe"}
        attributes = message["MessageAttributes"]
        assert attributes == {"guichet.encoding": text(encoding), "guichet.key": key}
        queue.send(message["Body"], MessageAttributes=attributes)
    copies = common.client.read(topic.name)[len(values) + 1 :]
    assert [(copy.key, copy.value) for copy in copies] == [(b"\xfe", value) for value in values]
    assert list(queue.one(MessageAttributeNames=[])["MessageAttributes"]) == ["guichet.encoding"]

    attributes = {name: it["StringValue"] for name, it in crowded["MessageAttributes"].items()}
    assert len(attributes) == 10
    rest = json.loads(attributes.pop("guichet.headers"))
    found = [(b64decode(name).decode(), it if it is None else b64decode(it)) for name, it in rest]
    found += [(name, value.encode()) for name, value in attributes.items()]
    assert sorted(found, key=repr) == sorted(headers, key=repr)


def test_a_record_with_too_many_headers_says_so_and_holds_up_no_other(common, declare):
    queue, [topic] = declare()
    crowded = Record(b"crowded", headers=[("h", b"v")] * 1001)
    common.client.produce(topic.name, [crowded, b"next"])
    first, second = queue.take(2)
    assert first["MessageAttributes"] == {"guichet.encoding": text("too-large")}
    assert bodies([first, second]) == ["-", "next"]


def test_job_headers_work_as_attributes(declare):
    queue, _ = declare()
    queue.send("delayed", MessageAttributes={"guichet-delay": text("1h")})
    queue.send("usual")
    queue.send("urgent", MessageAttributes={"guichet-priority": text("9", "Number")})
    queue.await_counts(visible=2, delayed=1)
    assert bodies([queue.one(), queue.one()]) == ["urgent", "usual"]


def test_a_groups_limit_on_jobs_in_flight_holds_for_sqs_workers(declare):
    queue, _ = declare(partitions=3, maxInFlight=2)
    for _ in range(6):
        queue.send()
    held = queue.take(2)
    assert queue.receive(WaitTimeSeconds=1) == []
    queue.delete(*held)
    queue.take(2)
    queue.await_counts(visible=2, held=2)


def test_a_resource_takes_a_queue_over_with_its_messages(common, queue):
    queue.fill(2)
    held = queue.one()
    spec = {"topics": [queue.name], "lockDuration": "77s"}
    common.apply(resource("ShareGroup", queue.name, **spec))
    assert queue.attributes()["VisibilityTimeout"] == "77"
    with refused(UNSUPPORTED, "ShareGroup"):
        queue.call("delete_queue")
    queue.delete(held, queue.one())
    queue.await_empty()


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
    with refused(INVALID):
        queue.delete(message)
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
    with refused(UNSUPPORTED, "several topics"):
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
    with refused(UNSUPPORTED, "ShareGroup"):
        queue.set(VisibilityTimeout=1)
    with refused(UNSUPPORTED, "ShareGroup"):
        queue.call("delete_queue")
    with refused(UNSUPPORTED, "ShareGroup"):
        queue.call("tag_queue", Tags={"a": "b"})
    with refused("QueueNameExists"):
        sqs.create(queue.name, VisibilityTimeout=1)
    assert sqs.create(queue.name).attributes() == before


def test_a_queue_cannot_take_over_a_declared_topic(common, sqs, declare):
    _, [topic] = declare()
    with refused("QueueNameExists", "topic"):
        sqs.create(topic.name)
    assert common.client.topic(topic.name) == topic


def test_a_declared_groups_dead_letters_are_a_queue_and_are_redriven(common, sqs, declare):
    queue, [topic] = declare(deliveryLimit=2)
    queue.send("poison")
    for _ in range(2):
        queue.change(queue.one(), 0)
    queue.await_empty()
    dead = sqs.create(f"{queue.name}-dead")
    assert dead.one(VisibilityTimeout=0)["Body"] == "poison"
    sqs.start_message_move_task(SourceArn=dead.arn)
    assert bodies(queue.take(1)) == ["poison"]
    dead.await_empty()
    assert common.client.end_offset(topic.name) == 1
