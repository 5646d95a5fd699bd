"""Order within a message group, and de-duplication."""

import hashlib

import pytest

from harness import wait
from harness.client import unique_name
from sqs.queues import INVALID, LONG_S, MISSING, bodies, outcomes, refused, text, tries


@pytest.fixture
def fifo(sqs):
    return sqs.create_fifo(ContentBasedDeduplication=True)


def test_a_fifo_queue_has_its_suffix_and_stays_one(sqs, empty):
    with refused(INVALID):
        sqs.create(FifoQueue=True)
    queue = sqs.create(f"{unique_name()}.fifo", FifoQueue="True")
    found = queue.attributes()
    assert (found["FifoQueue"], found["ContentBasedDeduplication"]) == ("true", "false")
    with refused("InvalidAttributeValue", "FifoQueue"):
        queue.set(FifoQueue=False)
    with refused("InvalidAttributeValue", "FifoQueue"):
        empty.set(FifoQueue=True)
    with refused("InvalidAttributeName", "ContentBasedDeduplication"):
        empty.set(ContentBasedDeduplication=True)


def test_a_send_needs_a_group_and_an_id_and_has_no_delay_of_its_own(sqs):
    queue, ids = sqs.create_fifo(), {"MessageGroupId": "g", "MessageDeduplicationId": "1"}
    with refused(MISSING, "MessageGroupId"):
        queue.send(MessageDeduplicationId="1")
    with refused(INVALID, "MessageDeduplicationId"):
        queue.send(MessageGroupId="g")
    for field in ids:
        for value in ("a b", "é", "x" * 129):
            with refused(INVALID, field):
                queue.send(**ids | {field: value})
    with refused(INVALID, "DelaySeconds"):
        queue.send(DelaySeconds=1, **ids)
    queue.set(DelaySeconds=LONG_S)
    queue.send(DelaySeconds=0, **dict.fromkeys(ids, "!~" * 64))
    queue.await_counts(delayed=1)


def test_each_group_comes_in_the_order_of_its_sends(fifo):
    sent = {group: [] for group in "abc"}
    for turn in range(3):
        for group, numbers in sent.items():
            entries = [{"MessageBody": f"{group}{turn}{n}", "MessageGroupId": group} for n in "012"]
            results = sorted(
                fifo.batch("send_message", entries)["Successful"], key=lambda r: r["Id"]
            )
            numbers += (int(result["SequenceNumber"]) for result in results)
    received = {group: [] for group in sent}
    while sum(map(len, received.values())) < 27:
        for message in fifo.receive(WaitTimeSeconds=20) or pytest.fail(f"only {received}"):
            received[message["Attributes"]["MessageGroupId"]].append(message)
            fifo.delete(message)
    for group, messages in received.items():
        assert bodies(messages) == [f"{group}{turn}{n}" for turn in "012" for n in "012"]
        numbers = [int(message["Attributes"]["SequenceNumber"]) for message in messages]
        assert numbers == sent[group] == sorted(set(numbers))


def test_a_group_is_closed_while_one_of_its_messages_is_held(fifo):
    for body in ("a1", "a2"):
        fifo.send(body, MessageGroupId="a")
    first = fifo.one()
    fifo.send("b1", MessageGroupId="b")
    assert bodies([first, fifo.one()]) == ["a1", "b1"]
    assert fifo.receive() == []

    fifo.change(first, 0)
    again = fifo.one()
    assert (again["Body"], tries(again)) == ("a1", 2)
    fifo.delete(again)
    assert bodies(fifo.take(1)) == ["a2"]


def test_a_receive_gets_one_message_of_each_group(fifo):
    fifo.batch(
        "send_message",
        [{"MessageBody": it, "MessageGroupId": it[0]} for it in ["a1", "a2", "b1", "b2"]],
    )
    assert bodies(fifo.receive(WaitTimeSeconds=20)) == ["a1", "b1"]


def test_a_late_delete_succeeds_until_a_later_receive_holds_the_message(fifo):
    fifo.fill(2, MessageGroupId="a")
    fifo.delete(fifo.one(VisibilityTimeout=0))
    late, later = fifo.one(VisibilityTimeout=0), fifo.one()
    assert bodies([late, later]) == ["job001"] * 2
    with refused(INVALID):
        fifo.delete(late)
    fifo.await_counts(held=1)


def test_a_duplicate_is_accepted_and_dropped_even_after_a_delete_or_in_another_group(fifo):
    fifo.send("first", MessageGroupId="a", MessageDeduplicationId="1")
    fifo.send("second", MessageGroupId="a", MessageDeduplicationId="1")
    message = fifo.one()
    assert (message["Body"], message["Attributes"]["MessageDeduplicationId"]) == ("first", "1")
    fifo.delete(message)
    again = {"MessageBody": "again", "MessageDeduplicationId": "1"}
    reply = fifo.batch("send_message", [again | {"MessageGroupId": it} for it in "abcdefgh"])
    assert outcomes(reply) == dict.fromkeys("01234567", "ok")
    fifo.send("last", MessageGroupId="z")
    assert bodies(fifo.take(1)) == ["last"]
    assert fifo.receive() == []
    fifo.await_counts(held=1)


def test_without_an_id_the_body_alone_tells_duplicates(fifo):
    fifo.send("job", MessageGroupId="a", MessageAttributes={"n": text("1")})
    fifo.send("job", MessageGroupId="a", MessageAttributes={"n": text("2")})
    fifo.send("job", MessageGroupId="b", MessageDeduplicationId="own")
    ids = {message["Attributes"]["MessageDeduplicationId"] for message in fifo.take(2)}
    assert ids == {hashlib.sha256(b"job").hexdigest(), "own"}
    assert fifo.receive() == []
    fifo.await_counts(held=2)


def test_the_scope_of_an_id_may_be_its_group(sqs):
    queue = sqs.create_fifo(
        DeduplicationScope="messageGroup", FifoThroughputLimit="perMessageGroupId"
    )
    entries = [{"MessageBody": it, "MessageGroupId": it} for it in "abcdefghab"]
    queue.batch("send_message", [each | {"MessageDeduplicationId": "1"} for each in entries])
    held = queue.take(8)
    assert sorted(bodies(held)) == list("abcdefgh")
    assert {message["Attributes"]["MessageDeduplicationId"] for message in held} == {"1"}
    queue.delete(*held)
    assert queue.receive() == []
    queue.await_empty()


def test_a_purge_opens_the_groups_and_keeps_the_ids(fifo):
    fifo.send("old", MessageGroupId="a")
    fifo.one()
    fifo.call("purge_queue")
    for body in ("old", "new"):
        fifo.send(body, MessageGroupId="a")
    assert bodies(fifo.take(1)) == ["new"]


def test_a_repeated_attempt_is_accepted_and_gets_other_messages(fifo):
    for group in "ab":
        fifo.send(group, MessageGroupId=group)
    assert [fifo.one(ReceiveRequestAttemptId="1")["Body"] for _ in range(2)] == ["a", "b"]


def test_on_a_standard_queue_a_group_is_a_tenant_and_orders_nothing(queue, common):
    sent = queue.fill(3, MessageGroupId="acme")

    def tenants():
        return (common.status("--group", queue.name).get("figures") or {}).get("largestTenants")

    wait.until_equal(tenants, [{"name": "acme", "available": 3}])
    assert sorted(queue.one()["Body"] for _ in sent) == sent
