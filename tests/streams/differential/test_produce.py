"""What Produce stores, and what it refuses."""

import struct
import time

import pytest

from harness import batches, wait
from harness.batches import CODECS, Record
from harness.differential import differential
from harness.errors import Error
from streams import log
from streams.log import error

HOUR_MS = 3_600_000


def now_ms():
    return int(time.time() * 1000)


def see_refusal(side, batch, config=None):
    side.create_topic(side.name, config=config)
    refusal = log.write(side, side.name, batch)
    side.see("answer", refusal)
    assert isinstance(refusal, Error)
    assert side.produce(side.name, [Record(b"good", b"key")]) == 0
    return refusal


@differential
def test_offsets_run_on_from_batch_to_batch(side):
    side.create_topic(side.name, 2)
    side.see("first", [side.produce(side.name, [b"x"] * size) for size in (1, 3, 2)])
    side.see("second", side.produce(side.name, [b"x"], partition=1))
    side.see("ends", [side.end_offset(side.name, n) for n in (0, 1)])


@differential
def test_every_acks_setting_stores_in_order(side):
    side.create_topic(side.name)
    connection = side.connect()
    for acks in (0, 1, -1, 0, -1):
        request = log.produce_request(side.name, batches.build([b"%d" % acks]), acks=acks)
        connection.send("Produce", 11, answered=acks != 0, **request)
    side.see("offsets", [log.outcome(connection.receive()) for _ in range(3)])
    side.see("stored", log.values(side, side.name))


@differential
def test_other_acks_settings_are_refused(side):
    side.create_topic(side.name)
    side.see("answers", [log.write(side, side.name, batches.build([b"x"]), n) for n in (2, -2)])
    side.see("end", side.end_offset(side.name))


@differential
def test_a_refusal_without_acks_closes_the_connection(side):
    connection = side.connect()
    request = log.produce_request(side.name, batches.build([b"x"]), acks=0)
    connection.send("Produce", 11, answered=False, **request)
    side.see("bytes before the end", connection.socket.recv(1))


@differential
def test_partitions_of_one_request_succeed_or_fail_alone(side):
    side.create_topic(side.name, 2)
    good = batches.build([b"x"])
    data = [{"Index": n, "Records": batch} for n, batch in ((0, good), (1, good[:-1]), (2, good))]
    topics = [
        {"Name": side.name, "PartitionData": data},
        {"Name": f"{side.name}-absent", "PartitionData": data[:1]},
    ]
    reply = side.call("Produce", 11, Acks=-1, TimeoutMs=60_000, TopicData=topics)
    for topic in reply["Responses"]:
        for each in topic["PartitionResponses"]:
            side.see(
                f"{topic['Name'].replace(side.name, 'topic')} {each['Index']}",
                [error(each), each["BaseOffset"]],
            )
    side.see("ends", [side.end_offset(side.name, n) for n in (0, 1)])


@differential
def test_a_deleted_topics_id_reaches_no_namesake(side):
    old = side.create_topic(side.name)
    side.delete_topic(side.name)
    new = side.create_topic(side.name)
    for label, topic in (("old id", old), ("new id", new)):
        data = {"TopicId": topic.id, "PartitionData": [{"Records": batches.build([b"x"])}]}
        reply = side.call("Produce", 13, Acks=-1, TimeoutMs=60_000, TopicData=[data])
        side.see(label, log.outcome(reply))


@pytest.mark.parametrize("codec", CODECS)
@differential
def test_records_come_back_as_they_were_sent(side, codec):
    side.create_topic(side.name)
    sent = [
        Record(b"value", b"key", (("a", b"1"), ("a", b"2"), ("null", None), ("", b""))),
        Record(None, b"tombstone"),
        Record(b"no key"),
        Record(b"", b""),
        Record(None, None, (("é", bytes(range(256))),)),
        Record(b"long" * 50_000),
    ]
    side.produce(side.name, [b"before"])
    side.produce(side.name, sent, codec=codec)
    [batch] = batches.parse(log.fetch(side, side.name, 1)["Records"])
    side.see("batch", [batch.codec, batch.base_offset, batch.last_offset])
    assert [(r.key, r.value, r.headers) for r in batch.records] == [
        (r.key, r.value, r.headers) for r in sent
    ]


@differential
def test_create_time_is_the_producers(side):
    side.create_topic(side.name)
    start = now_ms()
    times = [start + 5, start - 100, start + 7]
    batch = batches.build([Record(b"x", timestamp=each) for each in times])
    reply = side.call("Produce", 11, **log.produce_request(side.name, batch))
    side.see("append time", log.produced(reply)["LogAppendTimeMs"])
    side.see("times", [record.timestamp - start for record in side.read(side.name)])


@pytest.mark.parametrize("codec", ["none", "lz4"])
@differential
def test_log_append_time_is_the_brokers(side, codec):
    side.create_topic(side.name, config={"message.timestamp.type": "LogAppendTime"})
    batch = batches.build([Record(b"x", timestamp=n) for n in (1, 2)], codec=codec)
    before = now_ms()
    reply = side.call("Produce", 11, **log.produce_request(side.name, batch))
    stamped = log.produced(reply)["LogAppendTimeMs"]
    assert before <= stamped <= now_ms()
    [stored] = batches.parse(log.fetch(side, side.name, 0)["Records"])
    side.see("flagged", bool(stored.attributes & batches.LOG_APPEND_TIME))
    side.see("times", [record.timestamp - stamped for record in stored.records])
    side.see("found at", [side.offset_at(side.name, each) for each in (2, stamped, stamped + 1)])


@differential
def test_a_record_may_have_no_timestamp(side):
    side.create_topic(side.name)
    side.see("answer", log.write(side, side.name, batches.build([Record(b"x", timestamp=-1)])))
    side.see("times", [record.timestamp for record in side.read(side.name)])


@differential
def test_a_timestamp_far_ahead_is_refused(side):
    see_refusal(side, batches.build([b"x", Record(b"x", timestamp=now_ms() + 2 * HOUR_MS)]))


@differential
def test_an_old_timestamp_is_refused_where_the_topic_says_so(side):
    batch = batches.build([Record(b"x", timestamp=now_ms() - 2 * HOUR_MS)])
    see_refusal(side, batch, {"message.timestamp.before.max.ms": HOUR_MS})


@differential
def test_a_batch_over_the_topics_limit_is_refused(side):
    batch = batches.build([bytes(100_000)])
    assert see_refusal(side, batch, {"max.message.bytes": 51_200}) == Error.MESSAGE_TOO_LARGE


@differential
def test_the_size_limit_counts_compressed_bytes_to_the_last(side):
    exact = batches.build([bytes(1000)])
    side.create_topic(side.name, config={"max.message.bytes": len(exact)})
    side.see("at the limit", log.write(side, side.name, exact))
    side.see("a byte more", log.write(side, side.name, batches.build([bytes(1001)])))
    side.see("compressed", log.write(side, side.name, batches.build([bytes(9000)], codec="gzip")))


@differential
def test_a_compacted_topic_refuses_a_record_without_a_key(side):
    batch = batches.build([Record(b"x", b"key"), Record(b"x")])
    assert see_refusal(side, batch, {"cleanup.policy": "compact"}) == Error.INVALID_RECORD
    reply = side.call("Produce", 11, **log.produce_request(side.name, batch))
    side.see("culprits", [each["BatchIndex"] for each in log.produced(reply)["RecordErrors"]])
    old = side.call("Produce", 7, **log.produce_request(side.name, batch))
    side.see("in a version without culprits", log.outcome(old))


def patched(position, data):
    batch = batches.build([b"one", b"two"])
    return batch[:position] + data + batch[position + len(data) :]


BAD_BATCHES = {
    "checksum": lambda: patched(67, b"X"),
    "cut_short": lambda: batches.build([b"one"])[:-2],
    "header_only_in_part": lambda: batches.build([b"one"])[:30],
    "negative_length": lambda: patched(8, struct.pack(">i", -5)),
    "future_magic": lambda: patched(16, b"\x03"),
    "no_bytes": lambda: b"",
    "no_records": lambda: batches.build([]),
    "two_batches": lambda: batches.build([b"one"]) * 2,
    "count_too_high": lambda: batches.build([b"one"], count=2, last_offset_delta=1),
    "count_too_low": lambda: batches.build([b"one", b"two"], count=1, last_offset_delta=0),
    "count_absurd": lambda: batches.build([b"x"], count=2**31 - 1, last_offset_delta=2**31 - 2),
    "last_delta_too_high": lambda: batches.build([b"one"], last_offset_delta=5),
    "deltas_out_of_order": lambda: batches.build(
        [Record(b"one", offset=1), Record(b"two", offset=0)], codec="gzip"
    ),
    "control_batch": lambda: batches.build([Record(b"\0" * 6, b"\0" * 4)], attributes=0x20),
    "not_really_gzip": lambda: batches.build([b"one"], attributes=1),
    "unknown_codec": lambda: batches.build([b"one"], attributes=7),
    "producer_without_sequence": lambda: batches.build([b"one"], producer_id=7, producer_epoch=0),
}


@pytest.mark.parametrize("fault", BAD_BATCHES)
@differential
def test_a_bad_batch_stores_nothing(side, fault):
    see_refusal(side, BAD_BATCHES[fault]())


@differential
def test_a_producer_cannot_claim_log_append_time(side):
    side.create_topic(side.name)
    batch = batches.build([b"x"], attributes=batches.LOG_APPEND_TIME)
    side.see("answer", log.write(side, side.name, batch))


@differential
def test_a_batch_that_inflates_to_80_megabytes(side):
    side.create_topic(side.name)
    batch = batches.build([bytes(10**6)] * 80, codec="zstd")
    side.see("answer", log.write(side, side.name, batch))


@differential
def test_produce_versions_for_message_sets_are_advertised_but_refused(side):
    side.create_topic(side.name)
    answers = set()
    for version in range(3):
        request = log.produce_request(side.name, batches.build([b"x"]))
        try:
            answers.add(log.outcome(side.call("Produce", version, **request)))
        except ConnectionError:
            answers.add("connection closed")
    side.see("answers", answers)


@differential
def test_zstd_needs_a_version_that_knows_it(side):
    side.create_topic(side.name)
    request = log.produce_request(side.name, batches.build([b"x"], codec="zstd"))
    side.see("answers", [log.outcome(side.call("Produce", n, **request)) for n in (6, 7)])


@differential
def test_a_produce_reply_tells_where_the_log_starts(side):
    side.create_topic(side.name)
    side.produce(side.name, [b"x"] * 5)
    side.delete_records(side.name, 3)
    wait.until_equal(lambda: side.start_offset(side.name), 3)
    reply = side.call("Produce", 11, **log.produce_request(side.name, batches.build([b"x"])))
    side.see("start", log.produced(reply)["LogStartOffset"])
