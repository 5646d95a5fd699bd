"""`ordering: Key`: one record of a key at a time, in the order of the log."""

import itertools
import random
from collections import defaultdict

import pytest

from harness.batches import Record
from harness.declared import AT_ONCE
from harness.share import ACCEPT, REJECT, RELEASE
from harness.workers import CLIENTS, Job


def write(queue, *keys):
    records = [Record(b"x accept ", key and key.encode()) for key in keys]
    queue.cluster.client.produce(queue.topic, records)


def test_order_holds_through_a_retry_and_other_keys_do_not_wait(declare):
    queue = declare(ordering="Key", retry={"initialDelay": "6s"})
    write(queue, "A", "A", "A", "B", "B")
    member = queue.member()
    assert not member.ack(*member.take(1).all(ACCEPT))
    assert str(member.drain()) == "1#1 3#1"
    assert not member.ack((1, 1, RELEASE), (3, 3, ACCEPT))
    assert str(member.take(1)) == "4#1"
    assert not member.ack((4, 4, ACCEPT))
    queue.kill_leader()
    member = queue.member()
    assert str(member.take(1)) == "1#2"
    assert not member.drain()
    assert not member.ack((1, 1, ACCEPT))
    assert str(member.take(1)) == "2#1"


def test_a_hot_key_holds_up_only_itself_and_a_dead_letter_frees_it(declare):
    queue = declare(ordering="Key", lockDuration="1h")
    write(queue, *["hot"] * 5000, "cold", None, None)
    member = queue.member()
    assert str(member.take(4)) == "0#1 5000-5002#1"
    queue.await_figures(acquired=4, blocked=4999)
    assert not member.ack((0, 0, REJECT))
    assert str(member.take(1)) == "1#1"
    queue.await_figures(deadLettered=1)


@pytest.mark.parametrize("client", CLIENTS)
def test_stock_workers_keep_each_key_in_order_through_a_failover(declare, client):
    queue = declare(ordering="Key", retry=AT_ONCE)
    work = [
        Job(f"job{n}", "release:1" if n % 7 == 0 else "accept", key=f"k{n % 20}")
        for n in range(600)
    ]
    queue.crew.produce("go", queue.topic, work, settings={"compression.type": "snappy"})
    workers = queue.workers(client, count=4, work_ms=10)
    queue.crew.until("a start", lambda seen: len(seen.accepted) > 60)
    queue.kill_leader()
    queue.await_figures(backlog=0, acknowledged=len(work))
    workers.finish()
    ledger = queue.crew.ledger
    assert ledger.broken_promises() == []
    by_key = defaultdict(list)
    for job in work:
        by_key[job.key].append(ledger.history(job.id))
    for histories in by_key.values():
        for earlier, later in itertools.pairwise(histories):
            # A delivery whose acknowledgement was refused may have sat in a buffer since the crash.
            last = max(each.at_ms for each in earlier if not each.error or each is earlier[0])
            assert last + 10 <= later[0].at_ms, (earlier, later)


def test_a_worker_that_holds_a_record_is_not_kept_from_acknowledging_it(declare):
    queue = declare(ordering="Key", lockDuration="1h")
    write(queue, "A", "A")
    member = queue.member()
    assert str(member.take(1)) == "0#1"
    # As franz-go does. If it waited so long, the connection would time out.
    assert not member.fetch(MaxWaitMs=600_000).held
    assert str(member.fetch(acks={0: [(0, 0, ACCEPT)]}, MaxWaitMs=600_000).held) == "1#1"


def test_a_worker_gets_about_its_own_part_of_a_large_compressed_batch(declare):
    queue = declare(ordering="Key", lockDuration="1h")
    values = [random.Random(n).randbytes(100) for n in range(2000)]
    queue.cluster.client.produce(queue.topic, [Record(it, b"A") for it in values], codec="gzip")
    member = queue.member()
    for offset in range(3):
        reply = member.fetch(acks={0: [(offset - 1, offset - 1, ACCEPT)]} if offset else {})
        while not reply.held:
            reply = member.fetch()
        assert [(it.offset, it.value) for it in reply.records[0]] == [(offset, values[offset])]
        assert len(reply.raw["Responses"][0]["Partitions"][0]["Records"]) < 200
