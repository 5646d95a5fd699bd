"""Long polls, visibility, delays and receipt handles. Only the least time of a wait is checked."""

import string
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness import wait
from sqs.queues import HOURS_12, INVALID, LONG_S, bodies, refused, tries

# Brokers count in whole milliseconds.
ROUNDING_S = 0.01


@contextmanager
def lasting(seconds):
    started = time.monotonic()
    yield
    assert time.monotonic() - started >= seconds - ROUNDING_S


def test_an_empty_poll_waits_as_long_as_it_or_its_queue_says(sqs):
    queue = sqs.create(ReceiveMessageWaitTimeSeconds=1)
    with lasting(1):
        assert queue.receive() == []
    with lasting(2):
        assert queue.receive(WaitTimeSeconds=2) == []


def test_polls_that_wait_at_each_broker_get_one_new_message_each(wide):
    def poll(view):
        return bodies(view.receive(1, WaitTimeSeconds=20))

    with ThreadPoolExecutor(6) as threads:
        polls = threads.map(poll, wide.at_each_broker() * 2)
        assert wide.receive(WaitTimeSeconds=1) == []
        for number in range(6):
            wide.send(f"job{number}")
        assert sorted(polls) == [[f"job{number}"] for number in range(6)]


def test_a_receive_that_does_not_wait_sees_every_partition(wide, common):
    for view in wide.at_each_broker():
        for partition in range(3):
            common.client.produce(wide.name, [b"job%d" % partition], partition)
            assert bodies(view.receive()) == [f"job{partition}"]


def test_a_receive_gives_one_message_unless_asked_for_more(wide):
    sent = wide.fill(25)
    held = wide.call("receive_message", WaitTimeSeconds=20)["Messages"]
    assert len(held) == 1
    more = wide.receive(3, WaitTimeSeconds=20)
    assert 1 <= len(more) <= 3
    held += more + wide.take(24 - len(more))
    assert sorted(bodies(held)) == sent
    assert wide.receive() == []


def test_competing_workers_get_each_message_once(wide):
    def work(view):
        def has_finished():
            if messages := view.receive(3, WaitTimeSeconds=1):
                view.batch(
                    "delete_message", [{"ReceiptHandle": it["ReceiptHandle"]} for it in messages]
                )
                done.extend(bodies(messages))
            return len(done) >= len(sent)

        return wait.until("every message", has_finished, every=0)

    sent, done = wide.fill(60), []
    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(work, wide.at_each_broker() * 2))
    assert sorted(done) == sent
    wide.await_empty()


def test_a_message_returns_after_the_timeout_of_its_queue_or_of_its_receive(sqs):
    queue = sqs.create(VisibilityTimeout=1)
    queue.send()
    with lasting(1):
        first, second = queue.one(), queue.one(VisibilityTimeout=0)
    with lasting(2):
        third, fourth = queue.one(VisibilityTimeout=2), queue.one(VisibilityTimeout=LONG_S)
    assert [tries(each) for each in (first, second, third, fourth)] == [1, 2, 3, 4]
    assert queue.receive(WaitTimeSeconds=2) == []


def test_a_change_counts_from_its_call_and_for_that_receive_only(queue):
    queue.send()
    message = queue.one()
    assert queue.receive(WaitTimeSeconds=1) == []
    with lasting(1):
        queue.change(message, 1)
        assert tries(queue.one()) == 2
    assert queue.receive(WaitTimeSeconds=2) == []
    queue.await_counts(held=1)


def test_a_change_may_hold_a_message_for_12_hours_in_all(queue):
    queue.send()
    message = queue.one()
    queue.change(message, HOURS_12 - LONG_S)
    assert queue.receive(WaitTimeSeconds=2) == []
    for seconds in (HOURS_12, HOURS_12 + 1, -1):
        with refused(INVALID):
            queue.change(message, seconds)
    queue.await_counts(held=1)


def test_without_a_redrive_policy_tries_have_no_limit_and_no_backoff(queue):
    queue.send()
    for attempt in range(1, 13):
        message = queue.one()
        assert tries(message) == attempt
        queue.change(message, 0)


def test_a_message_waits_for_its_own_delay_or_else_its_queues(sqs):
    queue = sqs.create(DelaySeconds=900)
    queue.send("the queue's")
    queue.send("none", DelaySeconds=0)
    assert bodies(queue.take(1)) == ["none"]
    with lasting(1):
        queue.send("its own", DelaySeconds=1)
        assert bodies(queue.take(1)) == ["its own"]
    queue.await_counts(held=2, delayed=1)


def test_a_handle_works_at_every_broker(wide):
    wide.fill(9)
    for receiver in wide.at_each_broker():
        for other in wide.at_each_broker():
            message = receiver.one()
            other.change(message, LONG_S)
            other.delete(message)
    wide.await_empty()


def test_a_late_delete_or_change_succeeds(queue):
    queue.fill(2)
    queue.await_counts(visible=2)
    held = queue.take(2)
    for message in held:
        queue.change(message, 1)
    queue.await_counts(visible=2)
    queue.delete(held[0])
    queue.change(held[1], 0)
    queue.await_counts(visible=1)

    newer = queue.one()
    assert newer["Body"] == held[1]["Body"]
    queue.delete(held[1], newer, newer)
    queue.await_empty()
    with refused(INVALID):
        queue.change(newer, 0)


def test_a_late_change_hides_a_message_again_unless_it_has_gone_out_since(queue):
    queue.send()
    first = queue.one(VisibilityTimeout=0)
    queue.change(first, LONG_S)
    assert queue.receive() == []
    queue.change(first, 0)
    assert tries(queue.one()) == 2
    with refused("MessageNotInflight"):
        queue.change(first, 0)
    assert queue.receive() == []


def test_a_handle_that_was_altered_or_is_of_another_queue_does_nothing(sqs, queue):
    other = sqs.create()
    for each in (queue, other):
        each.send()
    handle, foreign = queue.one()["ReceiptHandle"], other.one()["ReceiptHandle"]
    forged = ["garbage", handle[:-4], handle + "AAAA", foreign]
    # Not the last character, whose low bits an encoding may ignore.
    for at in range(0, len(handle.rstrip("=")) - 1, 5):
        letter = next(each for each in string.hexdigits if each != handle[at])
        forged.append(handle[:at] + letter + handle[at + 1 :])
    for each in forged:
        with refused("ReceiptHandleIsInvalid"):
            queue.delete({"ReceiptHandle": each})
    with refused("ReceiptHandleIsInvalid"):
        queue.change({"ReceiptHandle": forged[-1]}, 0)
    for each in (queue, other):
        each.await_counts(held=1)
