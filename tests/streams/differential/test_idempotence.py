"""Producer ids, epochs and sequence numbers."""

from dataclasses import replace

from harness import batches
from harness.differential import differential
from harness.errors import Error
from streams import log
from streams.log import Producer


def start(side):
    side.create_topic(side.name)
    return Producer.register(side)


def write(side, *sent):
    return [log.write(side, side.name, batch) for batch in sent]


@differential
def test_each_producer_gets_an_id_of_its_own(side):
    producers = [Producer.register(side) for _ in range(5)]
    side.see("ids", len({producer.id for producer in producers if producer.id >= 0}))
    side.see("epochs", {producer.epoch for producer in producers})


@differential
def test_a_retry_gets_the_original_offset(side):
    producer = start(side)
    first, second = producer.batch(0, 3), producer.batch(3, 2)
    side.see("answers", write(side, first, second, second, first))
    side.see("stored", log.values(side, side.name))


@differential
def test_five_batches_are_remembered(side):
    producer = start(side)
    sent = [producer.batch(n) for n in range(7)]
    write(side, *sent)
    side.see("retries", write(side, *sent))
    side.see("end", side.end_offset(side.name))


@differential
def test_a_gap_in_the_sequence_is_refused_until_it_is_filled(side):
    producer = start(side)
    side.see("answers", write(side, *(producer.batch(n) for n in (0, 2, 1, 2))))
    side.see("stored", log.values(side, side.name))


@differential
def test_a_batch_that_overlaps_an_earlier_one_is_no_retry(side):
    producer = start(side)
    sent = [producer.batch(0, 3), producer.batch(0, 2), producer.batch(1, 2), producer.batch(2, 3)]
    side.see("answers", write(side, *sent))
    side.see("stored", log.values(side, side.name))


@differential
def test_pipelined_retries_are_stored_once(side):
    producer = start(side)
    connection = side.connect()
    sequences = [0, 1, 2, 1, 4, 3, 0, 4, 4]
    for n in sequences:
        connection.send("Produce", 11, **log.produce_request(side.name, producer.batch(n)))
    side.see("answers", [log.outcome(connection.receive()) for _ in sequences])
    side.see("stored", log.values(side, side.name))


@differential
def test_a_producer_may_raise_its_own_epoch_and_start_over(side):
    old = start(side)
    new = replace(old, epoch=1)
    answers = write(side, old.batch(0, 2), new.batch(2), new.batch(0), old.batch(2), new.batch(1))
    side.see("answers", answers)
    assert answers[2:] == [2, Error.INVALID_PRODUCER_EPOCH, 3]


@differential
def test_an_unknown_producer_may_start_anywhere(side):
    producer = start(side)
    side.produce(side.name, [b"other"])
    answers = write(side, producer.batch(500), producer.batch(501), producer.batch(0))
    side.see("answers", answers)
    assert answers[:2] == [1, 2]


@differential
def test_a_first_batch_that_overtook_another_on_an_empty_partition(side):
    producer = start(side)
    side.see("answers", write(side, producer.batch(1), producer.batch(0), producer.batch(1)))


@differential
def test_sequences_wrap_around(side):
    producer = start(side)
    side.produce(side.name, [b"other"])
    across = producer.batch(2**31 - 2, 3)
    side.see("answers", write(side, across, across, producer.batch(0), producer.batch(1)))


@differential
def test_sequences_are_per_producer_and_per_partition(side):
    side.create_topic(side.name, 2)
    one, other = Producer.register(side), Producer.register(side)
    side.see("first partition", write(side, one.batch(0), other.batch(0), one.batch(1)))
    reply = side.call("Produce", 11, **log.produce_request(side.name, one.batch(0), partition=1))
    side.see("second partition", log.outcome(reply))


@differential
def test_a_refused_batch_uses_no_sequence_number(side):
    side.create_topic(side.name, config={"max.message.bytes": 200})
    producer = Producer.register(side)
    sent = [producer.batch(0), producer.batch(1, 100), producer.batch(101), producer.batch(1)]
    side.see("answers", write(side, *sent))


@differential
def test_a_producer_is_remembered_after_its_records_are_deleted(side):
    producer = start(side)
    write(side, producer.batch(0, 2))
    side.delete_records(side.name, 2)
    side.see("answers", write(side, producer.batch(0, 2), producer.batch(5), producer.batch(2)))


@differential
def test_a_fetched_batch_names_its_producer(side):
    producer = replace(start(side), epoch=3)
    write(side, producer.batch(0, 2), producer.batch(2))
    stored = batches.parse(log.fetch(side, side.name, 0)["Records"])
    side.see(
        "batches",
        [(b.producer_id - producer.id, b.producer_epoch, b.base_sequence) for b in stored],
    )
