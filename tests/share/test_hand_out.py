"""When a fetch is answered, and with what."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

from harness import batches, wait
from harness.batches import Record
from harness.client import BROKER
from harness.share import ACCEPT, REJECT, RELEASE, Queue, await_no_lag, progress

FOR_EVER = 3_600_000
"""Longer than a test may run."""


def test_a_client_that_visits_brokers_in_turn_is_sent_on_to_the_one_with_work(cluster):
    queue = Queue.create(cluster.client, "orders", partitions=3)
    here, there = (cluster.leader("orders", partition) for partition in (0, 1))
    assert here is not there
    visitor = queue.member(version=1, at=here.address)
    arrived = queue.member(at=there.address)
    assert not arrived.fetch([1]).acquired
    visitor.start_fetch([0], MaxWaitMs=FOR_EVER)
    queue.write(1, partition=1)
    reply = visitor.receive()
    assert (reply.error, reply.errors, reply.acquired) == (0, {}, {})
    assert str(arrived.take(1, partition=1)) == "0#1"


def test_a_backlog_that_nobody_reads_does_not_make_such_a_client_spin(cluster):
    queue = Queue.create(cluster.client, "orders", partitions=3)
    visitor = queue.member(version=1)
    queue.write(1, partition=1)
    started = time.monotonic()
    for _ in range(11):
        assert not visitor.fetch([0], MaxWaitMs=FOR_EVER).acquired
    assert time.monotonic() - started >= 1


def test_clients_that_visit_in_turn_share_a_batch_though_they_never_waited_together(cluster):
    queue = Queue.create(cluster.client, "orders")
    visitors = [queue.member(version=1) for _ in range(4)]
    for visitor in visitors:
        assert not visitor.fetch().acquired
    queue.write(40)
    assert len(visitors[0].next().held) == 10


def test_a_worker_whose_records_expired_is_given_one_at_a_time(declare):
    queue = declare(lockDuration="8s", retry={"initialDelay": "1h", "maxDelay": "1h"})
    queue.write(2000)
    member = queue.member()
    while len(pile := member.next().held) < 2:
        member.ack(*pile.all(ACCEPT))
    queue.await_figures(acquired=0)
    assert member.ack(*pile.all(ACCEPT))
    assert len(member.next().held) == 1


def test_a_worker_that_is_slow_for_each_poll_is_not_kept_at_one_record(declare):
    queue = declare()
    queue.write(2000)
    member = queue.member()

    def gets_a_batch():
        held = member.next().held
        time.sleep(0.3)
        assert not member.ack(*held.all(ACCEPT))
        return len(held) >= 4

    wait.until("a fetch of several records", gets_a_batch, every=0)


def test_a_fetch_that_waited_is_told_the_lock_that_its_records_have(cluster):
    queue = Queue.create(cluster.client, "orders")
    member = queue.member()
    assert not member.fetch([0]).acquired
    member.start_fetch(MaxWaitMs=FOR_EVER)
    queue.configure({"share.record.lock.duration.ms": 7000})
    queue.write(1)
    assert member.receive().raw["AcquisitionLockTimeoutMs"] == 7000


def test_a_waiting_fetch_is_woken_by_whatever_frees_a_record(cluster):
    settings = {"guichet.ordering": "key", "guichet.retry.initial.delay.ms": 300}
    queue = Queue.create(cluster.client, "orders", settings=settings)
    holder, waiter = queue.member(), queue.member()
    delayed = Record(b"later", headers=[("guichet-delay", b"300ms")])

    def woken_by(event):
        waiter.start_fetch(MaxWaitMs=FOR_EVER)
        event()
        held = waiter.receive().held
        # Under key order, the fetch of a worker that holds records does not wait for long.
        assert not waiter.ack(*held.all(ACCEPT))
        return str(held)

    cluster.client.produce("orders", [Record(b"job", key) for key in (b"a", b"a", b"b")])
    assert str(holder.take(2)) == "0#1 2#1"
    assert woken_by(lambda: holder.ack((0, 0, ACCEPT))) == "1#1"
    assert woken_by(lambda: holder.ack((2, 2, RELEASE))) == "2#2"
    assert woken_by(lambda: cluster.client.produce("orders", [delayed])) == "3#1"
    queue.configure({"guichet.paused": "true"})
    queue.write(1)
    assert woken_by(lambda: queue.configure({"guichet.paused": "false"})) == "4#1"


def test_partitions_take_turns_however_a_worker_acknowledges(cluster):
    queue = Queue.create(cluster.client, "orders", 5, partitions=6)
    leader = cluster.leader("orders")
    led = [partition for partition in range(6) if cluster.leader("orders", partition) is leader]
    member, served = queue.member(), []
    progress(cluster.client, "orders")
    for _ in range(4):
        [(partition, held)] = member.next(led, MaxRecords=1, ShareAcquireMode=1).acquired.items()
        member.acknowledge({partition: held.all(ACCEPT)})
        served.append(partition)
    assert served == led * 2


def test_a_backlog_on_disk_is_served_to_a_fetch_that_will_not_wait(cluster):
    queue = Queue.create(cluster.client, "orders", 10)
    # Kept in a name: a member that is dropped hangs up, which counts as a try.
    holder = queue.member()
    assert str(holder.take(3, MaxRecords=3, ShareAcquireMode=1)) == "0-2#1"
    cluster.restart()
    cluster.leader("orders")
    assert progress(cluster.client, "orders") == {("orders", 0): (0, 10)}
    reply = queue.stranger().fetch(MaxWaitMs=0, MaxRecords=3, ShareAcquireMode=1)
    sent = batches.records_in(reply.raw["Responses"][0]["Partitions"][0]["Records"])
    assert (str(reply.held), [record.offset for record in sent]) == ("0-2#1", [0, 1, 2])


def test_a_redrive_reads_large_originals_one_at_a_time(make_cluster):
    cluster = make_cluster(1)
    client = cluster.client
    client.create_topic("dlq.orders", config={"errors.deadletterqueue.group.enable": "true"})
    client.configure(BROKER, "", {"message.max.bytes": 16 << 20})
    settings = {"errors.deadletterqueue.topic.name": "dlq.orders"}
    queue = Queue.create(client, "orders", settings=settings)
    member = queue.member()
    values = [random.Random(seed).randbytes(9 << 20) for seed in range(3)]
    for offset, value in enumerate(values):
        client.produce("orders", [value])
        member.take(1)
        assert not member.ack((offset, offset, [REJECT]))
    await_no_lag(client, "orders")

    def carried():
        return progress(client, "orders")["orders", 0][1]

    def take(offset):
        [record] = member.next(MaxRecords=1, ShareAcquireMode=1).records[0]
        assert (record.offset, record.value == values[offset]) == (offset, True)
        assert not member.ack((offset, offset, [ACCEPT]))

    with ThreadPoolExecutor(1) as thread:
        redrive = thread.submit(cluster.guichet, "redrive", "orders", "--yes", "--json")
        # Two fill the queue. Had one step read all three, it would never carry just two.
        wait.until_equal(carried, 2)
        for offset in range(3):
            take(offset)
        totals = json.loads(redrive.result().stdout)
    assert totals == {"redriven": 3, "passedOver": {}}


def test_a_letter_without_a_copy_is_redriven_from_a_compressed_log(cluster):
    client = cluster.client
    client.create_topic("dlq.orders", config={"errors.deadletterqueue.group.enable": "true"})
    settings = {"errors.deadletterqueue.topic.name": "dlq.orders"}
    queue = Queue.create(client, "orders", settings=settings)
    client.produce("orders", [b"good", Record(b"bad", b"key"), b"good"], codec="gzip")
    member = queue.member()
    member.take(3)
    assert not member.ack((0, 2, [ACCEPT, REJECT, ACCEPT]))
    await_no_lag(client, "orders")
    [letter] = client.read("dlq.orders")
    assert (letter.key, letter.value, len(letter.headers)) == (None, None, 6)

    cluster.guichet("redrive", "orders", "--yes")
    reply = member.next()
    assert (str(reply.held), [(r.key, r.value) for r in reply.records[0]]) == (
        "1#1",
        [(b"key", b"bad")],
    )
