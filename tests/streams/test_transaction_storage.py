"""Transactions under compaction, retention, restarts and the deletion of their topics."""

import pytest

from harness import batches, wait
from harness.batches import Record
from harness.client import BROKER, TOPIC, UNSETTLED, ok
from harness.errors import Error
from streams import log, transactions
from streams.groups import Group
from streams.transactions import (
    ABORT,
    COMMIT,
    OLD,
    PROTOCOLS,
    V2,
    Transactional,
    committed,
    stable_commit,
    stable_offset,
)

NAME, CANARY = "events", "canary"
HOUR_MS = 3_600_000
COMPACTED = {"cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0}


@pytest.fixture
def single(make_cluster):
    cluster = make_cluster(1)
    cluster.client.configure(BROKER, "", {"log.retention.check.interval.ms": 100})
    return cluster


def keyed(*values):
    """The key of `a1` is `a`."""
    return [Record(value.encode(), value[:1].encode()) for value in values]


def await_stored(client, expected, topic=NAME):
    """What a read_uncommitted consumer gets."""
    wait.until_equal(lambda: log.values(client, topic), expected, every=0.3)


def await_compaction(client):
    """Returns after two rounds of it, as another topic shows."""
    for value in ("x1", "x2"):
        client.produce(CANARY, keyed("x0", value))
        await_stored(client, [value], CANARY)


def markers(client):
    found, offset = [], client.start_offset(NAME)
    while fetched := batches.parse(ok(log.fetch(client, NAME, offset))["Records"]):
        found += [each.base_offset for each in fetched if transactions.marker(each) is not None]
        offset = fetched[-1].last_offset + 1
    return found


def restart(cluster):
    cluster.restart()
    cluster.leader(NAME)


def test_compaction_stops_at_an_open_transaction_and_drops_an_aborted_one(single):
    client = single.client
    for topic in (NAME, CANARY):
        client.create_topic(topic, config=COMPACTED)
    client.produce(NAME, keyed("a0", "a1", "b1"))
    await_stored(client, ["a1", "b1"])
    producer = Transactional(client, "producer").start()
    producer.write(NAME, *keyed("a2", "d1"), Record(None, b"b"))
    client.produce(NAME, keyed("c1", "c2"))
    await_compaction(client)
    assert log.values(client, NAME) == ["a1", "b1", "a2", "d1", "", "c1", "c2"]

    producer.abort()
    await_stored(client, ["a1", "b1", "c2"])
    producer.write(NAME, *keyed("a3"))
    producer.commit()
    await_stored(client, ["b1", "c2", "a3"])
    restart(single)
    assert committed(client, NAME) == ["b1", "c2", "a3"]


def test_committed_records_are_read_after_their_markers_are_compacted_away(single):
    client = single.client
    client.create_topic(NAME, config=COMPACTED)
    producer = Transactional(client, "producer", OLD).start()
    ends = {"a1": COMMIT, "a2": ABORT, "b1": COMMIT, "b2": ABORT, "a3": COMMIT}
    for value, result in ends.items():
        producer.write(NAME, *keyed(value))
        producer.finish(result)
    client.produce(NAME, keyed("c0", "c1"))
    await_stored(client, ["b1", "a3", "c1"])
    wait.until_equal(lambda: markers(client), [], ignoring=UNSETTLED)
    # A reader that was told of an abort and never met its marker would skip `b1` too.
    assert committed(client, NAME) == ["b1", "a3", "c1"]
    restart(single)
    assert committed(client, NAME) == ["b1", "a3", "c1"]
    producer.write(NAME, *keyed("d1"))
    producer.commit()
    assert committed(client, NAME) == ["b1", "a3", "c1", "d1"]


def test_a_reader_reaches_the_stable_offset_when_what_was_before_it_is_compacted_away(single):
    client = single.client
    client.create_topic(NAME, config=COMPACTED)
    producer = Transactional(client, "producer").start()
    for value, result in (("a1", COMMIT), ("a2", ABORT)):
        producer.write(NAME, *keyed(value))
        producer.finish(result)
    producer.write(NAME, *keyed("a3"))
    await_stored(client, ["a1", "a3"])
    assert (stable_offset(client, NAME), committed(client, NAME)) == (4, ["a1"])


def test_a_transaction_that_lost_its_first_records_still_ends_as_a_whole(single):
    client = single.client
    client.create_topic(NAME)
    aborted, doomed, kept = (Transactional(client, name).start() for name in "abc")
    for n in range(2):
        for name, producer in {"aborted": aborted, "doomed": doomed, "kept": kept}.items():
            producer.write(NAME, f"{name}{n}".encode())
    aborted.abort()
    client.delete_records(NAME, 3)
    assert (stable_offset(client, NAME), committed(client, NAME)) == (3, [])
    restart(single)
    assert (stable_offset(client, NAME), committed(client, NAME)) == (3, [])
    doomed.abort()
    kept.commit()
    assert (stable_offset(client, NAME), committed(client, NAME)) == (9, ["kept1"])
    restart(single)
    assert log.values(client, NAME) == ["aborted1", "doomed1", "kept1"]
    assert committed(client, NAME) == ["kept1"]


def test_retention_leaves_no_transaction_hanging_and_shows_nothing_aborted(single):
    client = single.client
    client.create_topic(NAME)
    producer = Transactional(client, "producer", OLD).start()
    producer.write(NAME, b"aborted")
    producer.abort()
    producer.write(NAME, b"open")
    client.configure(TOPIC, NAME, {"retention.ms": 1})
    wait.until_equal(lambda: client.start_offset(NAME), 3)
    client.configure(TOPIC, NAME, {"retention.ms": None})
    restart(single)

    producer.write(NAME, b"still open")
    client.produce(NAME, [b"plain"])
    assert (stable_offset(client, NAME), committed(client, NAME)) == (3, [])
    producer.abort()
    producer.write(NAME, b"committed")
    producer.commit()
    assert (stable_offset(client, NAME), committed(client, NAME)) == (8, ["plain", "committed"])


def test_a_marker_gets_into_a_full_partition(single):
    client = single.client
    client.create_topic(NAME, config={"guichet.max.bytes.per.partition": 2**20})
    producer = Transactional(client, "producer").start()
    outcomes = [producer.send(NAME, bytes(400_000)) for _ in range(4)]
    assert outcomes[:2] == [0, 1] and isinstance(outcomes[-1], Error)
    end = client.end_offset(NAME)
    producer.abort()
    assert (stable_offset(client, NAME), committed(client, NAME)) == (end + 1, [])


def test_the_longest_timeout_is_an_hour_unless_it_is_set(single):
    producer = Transactional(single.client, "producer")
    assert producer.init(HOUR_MS + 1) == Error.INVALID_TRANSACTION_TIMEOUT
    assert producer.start(HOUR_MS).describe()["TransactionTimeoutMs"] == HOUR_MS
    single.client.configure(BROKER, "", {"transaction.max.timeout.ms": 2 * HOUR_MS})
    assert producer.start(2 * HOUR_MS).describe()["TransactionTimeoutMs"] == 2 * HOUR_MS


def test_open_transactions_outlive_a_restart_of_every_broker(cluster):
    client = cluster.client
    client.create_topic(NAME, 2)
    Group(client, "readers")
    old, new = (Transactional(client, it, it).start(HOUR_MS) for it in (OLD, V2))
    doomed, decided, abandoned = (Transactional(client, name).start() for name in "abc")
    doomed.write(NAME, b"aborted")
    doomed.abort()
    for producer in (old, new, doomed, decided):
        for partition in range(2):
            producer.write(NAME, producer.name.encode(), partition=partition)
    assert not new.commit_offset("readers", NAME, 7)
    assert not doomed.commit_offset("readers", NAME, 9)
    abandoned.start(4000).write(NAME, b"abandoned")
    assert not decided.end(COMMIT)

    restart(cluster)
    assert decided.state() == "CompleteCommit"
    abandoned.await_state("CompleteAbort")
    assert (old.state(), old.describe()["TransactionTimeoutMs"]) == ("Ongoing", HOUR_MS)
    assert (stable_offset(client, NAME), committed(client, NAME)) == (2, [])
    assert stable_commit(client, "readers", NAME) == Error.UNSTABLE_OFFSET_COMMIT
    assert old.send(NAME, b"old", sequence=0) == 2, "a retry"
    old.write(NAME, b"more")
    old.commit()
    new.commit()
    zombie = doomed.but()
    doomed.start()
    assert zombie.end(COMMIT) == Error.PRODUCER_FENCED

    for _ in range(2):
        assert committed(client, NAME) == ["old", "v2", "b", "more"]
        assert stable_commit(client, "readers", NAME) == 7
        wait.until_equal(lambda: client.end_offset(NAME, 1), 8, ignoring=UNSETTLED)
        restart(cluster)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_deleted_topic_does_not_hang_a_transaction_or_get_its_marker(single, protocol):
    client = single.client
    producer = Transactional(client, "producer", protocol).start()
    for topic in (NAME, "gone", "again"):
        client.create_topic(topic)
        producer.write(topic, b"first")
    client.delete_topic("gone")
    client.delete_topic("again")
    client.create_topic("again")
    producer.commit()
    assert committed(client, NAME) == ["first"]
    assert client.end_offset("again") == 0


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_transaction_that_goes_on_in_a_topics_successor_ends_there_too(single, protocol):
    client = single.client
    client.create_topic(NAME)
    producer = Transactional(client, "producer", protocol).start()
    producer.write(NAME, b"first")
    client.delete_topic(NAME)
    client.create_topic(NAME)
    # A client of the older protocol takes the partition for enrolled. It may be refused.
    outcome = producer.send(NAME, b"second", sequence=0)
    assert outcome == 0 or (protocol, outcome) == (OLD, Error.TRANSACTION_ABORTABLE)
    producer.abort()
    client.produce(NAME, [b"plain"])
    assert stable_offset(client, NAME) == client.end_offset(NAME)
    assert committed(client, NAME) == ["plain"]
