"""Fetch: positions, byte limits, long polls, sessions and leader epochs."""

import select
import time
import uuid

from harness import batches
from harness.differential import differential
from streams import log
from streams.log import error, offsets_in

FOREVER_MS = 600_000
"""Longer than a connection waits, so a poll that is not woken fails its test."""


def fill(side, partitions=1, config=None):
    """Each partition gets three batches of two records and about 1,080 bytes."""
    side.create_topic(side.name, partitions, config=config)
    for partition in range(partitions):
        for _ in range(3):
            side.produce(side.name, [bytes(500)] * 2, partition)


def fetch_all(side, offsets, **options):
    reply = side.call("Fetch", 12, **log.fetch_request(side.name, offsets, **options))
    return [offsets_in(partition) for partition in log.fetched(reply)]


def long_poll(side, offsets, **options):
    connection = side.connect()
    request = log.fetch_request(side.name, offsets, MaxWaitMs=FOREVER_MS, **options)
    connection.send("Fetch", 12, **request)
    return connection


def is_held(connection):
    return not select.select([connection.socket], [], [], 0.3)[0]


def answer(connection):
    return [offsets_in(partition) for partition in log.fetched(connection.receive())]


@differential
def test_an_empty_partition_gives_no_bytes_rather_than_null(side):
    side.create_topic(side.name)
    partition = log.fetch(side, side.name, 0)
    assert partition["Records"] == b""
    side.see("partition", partition)


@differential
def test_a_fetch_starts_at_the_batch_that_holds_its_offset(side):
    fill(side)
    side.see("offsets", {n: offsets_in(log.fetch(side, side.name, n)) for n in range(7)})


@differential
def test_offsets_outside_the_log_are_out_of_range(side):
    fill(side)
    side.delete_records(side.name, 3)
    for offset in (-1, 0, 2, 3, 6, 7, 2**63 - 1):
        side.see(f"offset {offset}", offsets_in(log.fetch(side, side.name, offset)))
    side.see("records of a refusal", log.fetch(side, side.name, 0)["Records"])


@differential
def test_a_fetch_reports_both_ends_of_the_log(side):
    fill(side)
    side.delete_records(side.name, 1)
    for level in (0, 1):
        partition = log.fetch(side, side.name, 4, IsolationLevel=level)
        ends = [partition[key] for key in ("LogStartOffset", "LastStableOffset", "HighWatermark")]
        side.see(f"isolation level {level}", [ends, offsets_in(partition)])
        assert not partition["AbortedTransactions"]


@differential
def test_a_partitions_byte_limit_holds_but_lets_one_batch_through(side):
    fill(side)
    side.see("offsets", {n: fetch_all(side, [0], each=n) for n in (0, 1, 1500, 2500, 9000)})


@differential
def test_only_the_first_partition_with_records_may_pass_the_limit(side):
    fill(side, 3)
    side.see("of each partition", fetch_all(side, [6, 0, 0], each=10))
    side.see("of the reply", fetch_all(side, [6, 0, 0], MaxBytes=10))


@differential
def test_the_replys_byte_limit_is_spent_in_the_order_asked(side):
    fill(side, 3)
    side.see("offsets", fetch_all(side, [0, 0, 0], MaxBytes=4500))
    side.see("with both limits", fetch_all(side, [0, 0, 0], MaxBytes=2400, each=1100))


@differential
def test_a_long_poll_is_woken_by_any_of_its_partitions(side):
    side.create_topic(side.name, 2)
    poll = long_poll(side, [0, 0], MinBytes=1)
    side.see("held", is_held(poll))
    side.produce(side.name, [b"x"], partition=1)
    side.see("offsets", answer(poll))


@differential
def test_a_long_poll_waits_for_its_minimum_of_bytes(side):
    side.create_topic(side.name, 2)
    poll = long_poll(side, [0, 0], MinBytes=1500)
    side.produce(side.name, [bytes(1000)])
    side.see("held", is_held(poll))
    side.produce(side.name, [bytes(1000)], partition=1)
    side.see("offsets", answer(poll))


@differential
def test_a_long_poll_that_runs_out_brings_what_there_is(side):
    fill(side)
    started = time.monotonic()
    side.see("offsets", fetch_all(side, [4], MinBytes=10**6, MaxWaitMs=400))
    side.see("waited", time.monotonic() - started > 0.35)


@differential
def test_a_long_poll_does_not_wait_with_an_error_or_no_minimum(side):
    side.create_topic(side.name, 2)
    side.see("out of range", answer(long_poll(side, [0, 9], MinBytes=1)))
    side.see("no minimum", answer(long_poll(side, [0, 0], MinBytes=0)))


@differential
def test_a_long_poll_ends_when_its_topic_is_deleted(side):
    side.create_topic(side.name)
    poll = long_poll(side, [0], MinBytes=1)
    assert is_held(poll)
    side.delete_topic(side.name)
    side.see("answer", answer(poll))


@differential
def test_replies_keep_their_order_behind_a_long_poll(side):
    side.create_topic(side.name)
    poll = long_poll(side, [0], MinBytes=1)
    poll.send("Metadata", 12, Topics=[])
    side.see("held", is_held(poll))
    side.produce(side.name, [b"x"])
    side.see("answers", [answer(poll), len(poll.receive()["Brokers"])])


@differential
def test_a_fetch_of_an_unknown_topic_is_refused_by_name_or_by_id(side):
    side.see("by name", fetch_all(side, [0]))
    topics = [{"TopicId": uuid.uuid4(), "Partitions": [{"PartitionMaxBytes": 100}]}]
    side.see("by id", offsets_in(log.fetched(side.call("Fetch", 17, Topics=topics))[0]))


@differential
def test_a_fetch_session_is_optional(side):
    fill(side)
    opening = side.call("Fetch", 12, **log.fetch_request(side.name, [4], SessionEpoch=0))
    side.see("offsets", offsets_in(log.fetched(opening)[0]))
    side.see("session opened", opening["SessionId"] != 0)
    unknown = log.fetch_request(side.name, [4], SessionId=12345, SessionEpoch=1)
    side.see("unknown session", error(side.call("Fetch", 12, **unknown)))


@differential
def test_a_leader_epoch_from_the_future_is_unknown(side):
    fill(side)
    epoch = side.partition(side.name)["LeaderEpoch"]
    for label, claimed in (("none", -1), ("current", epoch), ("next", epoch + 1)):
        answers = [
            log.fetch(side, side.name, 0, epoch=claimed),
            log.look_up(side, side.name, log.LATEST, claimed),
            log.epoch_end(side, side.name, epoch, claimed),
        ]
        side.see(label, [error(each) for each in answers])


@differential
def test_batches_and_epoch_ends_agree_with_the_metadatas_epoch(side):
    fill(side)
    epoch = side.partition(side.name)["LeaderEpoch"]
    stored = batches.parse(log.fetch(side, side.name, 0)["Records"])
    side.see("batches", [batch.leader_epoch - epoch for batch in stored])
    current = log.epoch_end(side, side.name, epoch)
    side.see("current", [current["LeaderEpoch"] - epoch, current["EndOffset"]])
    side.see("future", log.epoch_end(side, side.name, epoch + 1))
    side.see("undefined", log.epoch_end(side, side.name, -1))
