"""Kafka 4.4's own dead-letter settings, on groups that no resource declares."""

import pytest

from harness import wait
from harness.batches import Record
from harness.client import GROUP, Refused
from harness.differential import differential
from harness.share import GAP, REJECT, RELEASE, Queue, await_no_lag, progress

NAME = "errors.deadletterqueue.topic.name"
COPY = "errors.deadletterqueue.copy.record.enable"
ENABLED = {"errors.deadletterqueue.group.enable": "true"}


def with_dead_letters(side, **settings):
    dead = side.create_topic(f"dlq.{side.name}", config=ENABLED).name
    queue = Queue.create(side, side.name, settings={NAME: dead, **settings})
    return queue, dead


def letters(side, topic, count):
    wait.until(f"{count} dead letters", lambda: side.end_offset(topic) >= count)
    return side.read(topic)


@pytest.mark.parametrize("copy", ["true", "false"])
@differential
def test_a_rejected_record_is_dead_lettered(side, copy):
    queue, dead = with_dead_letters(side, **{COPY: copy})
    side.produce(
        side.name, [b"gap", Record(b"value", b"key", [("own", b"header")], 1_700_000_000_000)]
    )
    member = queue.member()
    member.take(2)
    member.ack((0, 1, [GAP, REJECT]))
    await_no_lag(side, side.name)
    [letter] = letters(side, dead, 1)
    side.see("key and value", [letter.key, letter.value])
    headers = dict(letter.headers)
    for name in ("topic", "partition", "offset", "group", "delivery.count", "message"):
        side.see(name, headers.pop(f"__dlq.errors.{name}"))
    side.see("further headers", sorted(headers))
    side.see("timestamp is new", letter.timestamp > 1_700_000_000_000)


@differential
def test_an_exhausted_record_is_dead_lettered(side):
    queue, dead = with_dead_letters(side, **{"share.delivery.count.limit": 2})
    queue.write(1)
    member = queue.member()
    for _ in range(2):
        member.ack(*member.take(1).all(RELEASE))
    side.see("headers", dict(letters(side, dead, 1)[0].headers))


@differential
def test_a_dead_letter_topic_that_does_not_exist(side):
    queue = Queue.create(side, side.name, 2, settings={NAME: f"dlq.{side.name}"})
    member = queue.member()
    member.take(2)
    side.see("reject", member.ack((0, 0, REJECT)))
    member.drain(3)
    side.see("lag", progress(side, side.name)[side.name, 0][1])


@differential
def test_an_internal_topic_takes_no_dead_letters(side):
    with pytest.raises(Refused) as refusal:
        side.configure(GROUP, side.name, {NAME: "__consumer_offsets"})
    side.see("error", refusal.value.error)
