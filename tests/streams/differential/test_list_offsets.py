"""Every ListOffsets query, and DeleteRecords."""

import time

import pytest

from harness.batches import Record
from harness.differential import differential
from streams import log
from streams.log import error

# Recent enough that retention leaves the records alone.
ORIGIN_MS = int(time.time() * 1000) - 60_000
QUERIES = {
    "latest": log.LATEST,
    "earliest": log.EARLIEST,
    "max timestamp": log.MAX_TIMESTAMP,
    "earliest local": log.EARLIEST_LOCAL,
    "latest tiered": log.LATEST_TIERED,
    "earliest pending upload": log.EARLIEST_PENDING_UPLOAD,
    "time zero": 0,
}


def fill(side, *batches, codec="none"):
    side.create_topic(side.name)
    for times in batches:
        records = [Record(b"x", timestamp=ORIGIN_MS + each) for each in times]
        side.produce(side.name, records, codec=codec)


def found(side, query, **fields):
    """The offset, its time from the origin, and whether its epoch is the leader's."""
    answer = log.look_up(side, side.name, query, **fields)
    timestamp, epoch = answer["Timestamp"], answer["LeaderEpoch"]
    current = epoch == side.partition(side.name)["LeaderEpoch"]
    return error(answer) or [
        answer["Offset"],
        timestamp - ORIGIN_MS if timestamp >= 0 else "no time",
        "current" if current else epoch,
    ]


def see_every_query(side, **fields):
    for label, query in QUERIES.items():
        side.see(label, found(side, query, **fields))


def delete_before(side, offset, partition=0):
    topics = [{"Name": side.name, "Partitions": [{"PartitionIndex": partition, "Offset": offset}]}]
    reply = side.call("DeleteRecords", 2, Topics=topics, TimeoutMs=60_000)
    answer = reply["Topics"][0]["Partitions"][0]
    return [error(answer), answer["LowWatermark"]]


@differential
def test_every_query_on_an_empty_partition(side):
    fill(side)
    see_every_query(side)


@pytest.mark.parametrize("isolation", [0, 1])
@differential
def test_every_query_on_a_partition_with_records(side, isolation):
    fill(side, [10, 20], [50, 30], [40])
    see_every_query(side, IsolationLevel=isolation)


@differential
def test_every_query_after_the_start_was_deleted(side):
    fill(side, [10, 20, 30], [40, 50])
    side.delete_records(side.name, 2)
    see_every_query(side)


@pytest.mark.parametrize("codec", ["none", "zstd"])
@differential
def test_a_time_finds_the_first_record_that_is_not_older(side, codec):
    fill(side, [10, 20, 20], [15, 40, 30], [35], [60, 50], codec=codec)
    for time_ms in (5, 10, 11, 20, 21, 30, 40, 41, 55, 60, 61):
        side.see(f"time {time_ms}", found(side, ORIGIN_MS + time_ms))


@differential
def test_the_first_of_equal_timestamps_is_the_maximum(side):
    fill(side, [10, 70, 70], [70, 20], codec="gzip")
    side.see("maximum", found(side, log.MAX_TIMESTAMP))


@differential
def test_list_offsets_refuses_unknown_and_repeated_partitions(side):
    side.create_topic(side.name, 2)
    wanted = [{"PartitionIndex": n, "Timestamp": log.LATEST} for n in (0, 1, 1, 2)]
    topics = [
        {"Name": side.name, "Partitions": wanted},
        {"Name": f"{side.name}-absent", "Partitions": wanted[:1]},
    ]
    reply = side.call("ListOffsets", 9, ReplicaId=-1, Topics=topics)
    answers = {
        (topic["Name"], each["PartitionIndex"], error(each), each["Offset"])
        for topic in reply["Topics"]
        for each in topic["Partitions"]
    }
    side.see("answers", answers)


@differential
def test_a_query_needs_a_version_that_knows_it(side):
    fill(side, [10])
    for query, version in ((-3, 6), (-4, 7), (-5, 8), (-6, 10), (-7, 11)):
        topics = [{"Name": side.name, "Partitions": [{"Timestamp": query}]}]
        reply = side.call("ListOffsets", version, ReplicaId=-1, Topics=topics)
        side.see(f"query {query}", error(reply["Topics"][0]["Partitions"][0]))


@differential
def test_delete_records_only_moves_the_start_forward(side):
    fill(side, [1, 2, 3], [4, 5])
    for step, offset in enumerate((2, 1, 2, 6, -2, 4)):
        side.see(f"step {step}", [delete_before(side, offset), side.start_offset(side.name)])
    side.see("left", [record.offset for record in side.read(side.name)])


@differential
def test_deleting_every_record_keeps_the_offsets_running(side):
    fill(side, [1, 2, 3])
    side.see("deleted", delete_before(side, -1))
    side.see("ends", [side.start_offset(side.name), side.end_offset(side.name)])
    side.see("by time", side.offset_at(side.name, 0))
    side.see("next", side.produce(side.name, [b"x"]))


@differential
def test_delete_records_refuses_compacted_topics_and_unknown_partitions(side):
    side.see("no topic", delete_before(side, 0))
    side.create_topic(side.name, config={"cleanup.policy": "compact"})
    side.produce(side.name, [Record(b"x", b"key")])
    side.see("compacted", delete_before(side, 1))
    side.see("no partition", delete_before(side, 0, partition=1))
