"""A declared group runs the jobs of a transaction once it commits, and those of no other.

Each test kills the partition's leader on the way, most of them while transactions are open.
"""

import json
import time

import pytest

from harness import wait
from harness.batches import Record
from harness.client import BROKER, GROUP, UNSETTLED
from harness.share import ACCEPT, RECORD_LIMIT, await_no_lag
from harness.workers import CLIENTS, Job
from streams.transactions import OLD, V2, Transactional

NOTHING_ELSE = {"deadLettered": 0, "archived": 0, "lost": 0, "skipped": 0}


@pytest.fixture(autouse=True)
def steady_leaders(cluster):
    cluster.client.configure(BROKER, "", {"auto.leader.rebalance.enable": "false"})


def fail_over(queue):
    """Returns a member that fetches from the new leader."""
    queue.kill_leader()
    return queue.member()


def job(name, key=None, **headers):
    own = [
        (f"guichet-{it}".replace("_", "-"), str(value).encode()) for it, value in headers.items()
    ]
    return Record(Job(name).value(), key and key.encode(), own)


def begin(queue, name, *jobs, protocol=V2):
    producer = Transactional(queue.cluster.client, name, protocol).start()
    producer.write(queue.topic, *jobs)
    return producer


def write(queue, *jobs):
    queue.cluster.client.produce(queue.topic, jobs)


def run(member, count, **fields):
    """Accepts so many jobs, and any that three more fetches bring. Returns their names in order."""
    names = []

    def step():
        reply = member.fetch(**fields)
        assert not reply.error, reply.error.name
        records = reply.records.get(0, [])
        assert [each.offset for each in records] == sorted(reply.held)
        names.extend(each.value.split()[0].decode() for each in records)
        assert not reply.held or not member.ack(*reply.held.all(ACCEPT))
        return len(names) >= count

    wait.until(f"{count} jobs", step, every=0)
    for _ in range(3):
        step()
    return names


def test_stock_workers_never_get_an_aborted_job_even_after_a_rewind(declare, cluster):
    queues = [declare(client) for client in CLIENTS]
    first, topic = queues[0], queues[0].topic
    assert cluster.client.config(GROUP, first.group)["share.isolation.level"] == "read_committed"
    producers = [Transactional(cluster.client, it, it).start() for it in (OLD, V2)]
    for n in range(12):
        # Each producer always has a transaction open while the other ends one.
        producers[n % 2].write(topic, job(f"job{n}"), codec="zstd" if n % 4 < 2 else "none")
        if n == 6:
            first.kill_leader()
        if n > 0:
            producers[(n - 1) % 2].finish((n - 1) % 3 == 0)
    producers[1].abort()

    expected = [Job(f"job{n}") for n in (0, 3, 6, 9)]
    for queue in queues:
        workers = queue.workers(queue.group)
        queue.crew.until_accepted(expected)
        queue.await_figures(backlog=0, acknowledged=4, aborted=8, retried=0, **NOTHING_ELSE)
        if queue.group == "go":
            cluster.guichet("rewind", queue.group, "--to", "earliest", "--yes")
            queue.await_figures(backlog=0, acknowledged=8, **NOTHING_ELSE)
        workers.finish()
        assert queue.crew.ledger.deliveries.keys() == {each.id for each in expected}


def test_an_open_transaction_holds_back_only_its_own_jobs(declare, cluster):
    queue = declare()
    slow = begin(queue, "slow", job("slow1"), job("slow2"), protocol=OLD)
    doomed = begin(queue, "doomed", job("doomed"))
    write(queue, job("plain1"))
    begin(queue, "quick", job("quick")).commit()
    assert run(queue.member(), 2) == ["plain1", "quick"]

    member = fail_over(queue)
    slow.write(queue.topic, job("slow3"))
    write(queue, job("plain2"))
    assert run(member, 1) == ["plain2"]
    # An autoscaler starts no worker for jobs that cannot run.
    queue.await_figures(available=0, acquired=0, blocked=4, acknowledged=3)
    rows = map(json.loads, cluster.guichet("stuck", queue.group, "--json").stdout.splitlines())
    assert {row["state"] for row in rows} == {"uncommitted"}
    doomed.abort()
    assert run(member, 0) == []
    shown = cluster.guichet("peek", queue.topic).stdout
    assert (shown.count("(uncommitted)"), shown.count("(aborted)")) == (3, 1), shown
    slow.commit()
    assert run(member, 3) == ["slow1", "slow2", "slow3"]
    queue.await_figures(backlog=0, acknowledged=6, aborted=1, retried=0, **NOTHING_ELSE)
    await_no_lag(queue.cluster.client, queue.group)


def test_a_later_job_of_a_key_waits_for_the_transaction_of_an_earlier_one(declare):
    queue = declare(ordering="Key")
    kept = begin(queue, "kept", job("a1", "A"))
    # Were its delay heeded after the abort, it would hold up its key.
    doomed = begin(queue, "doomed", job("b1", "B"), job("c1", "C", delay="30d"))
    write(queue, job("a2", "A", priority=9), job("b2", "B"), job("c2", "C"), job("d1", "D"))
    begin(queue, "quick", job("a3", "A"), job("d2", "D")).commit()
    assert run(queue.member(), 2) == ["d1", "d2"]

    member = fail_over(queue)
    assert run(member, 0) == []
    doomed.abort()
    assert sorted(run(member, 2)) == ["b2", "c2"]
    kept.commit()
    assert run(member, 3) == ["a1", "a2", "a3"]
    queue.await_figures(backlog=0, blocked=0, acknowledged=7, **NOTHING_ELSE)


def test_priorities_hold_for_committed_jobs_only(declare):
    queue = declare()
    write(queue, job("plain"))
    kept = begin(queue, "kept", job("low", priority=0), job("urgent", priority=8))
    doomed = begin(queue, "doomed", job("doomed", priority=9))
    still_open = begin(queue, "open", job("open", priority=9))
    member = fail_over(queue)
    kept.commit()
    doomed.abort()
    queue.await_figures(availableByPriority={"0": 1, "4": 1, "8": 1})
    one_by_one = {"MaxRecords": 1, "ShareAcquireMode": RECORD_LIMIT}
    assert run(member, 3, **one_by_one) == ["urgent", "plain", "low"]
    still_open.commit()
    assert run(member, 1) == ["open"]
    queue.await_figures(backlog=0, acknowledged=4, **NOTHING_ELSE)


def test_a_job_waits_for_both_its_delay_and_its_commit(declare):
    queue = declare()
    kept = begin(queue, "kept", job("due", delay="1ms"), job("distant", delay="30d"))
    doomed = begin(queue, "doomed", job("due", delay="1ms"), job("distant", delay="30d"))
    member = fail_over(queue)
    assert run(member, 0) == []
    doomed.abort()
    kept.commit()
    assert run(member, 1) == ["due"]

    due_ms = time.time_ns() // 1_000_000 + 1500
    for producer, name in ((doomed, "doomed"), (kept, "soon")):
        producer.write(queue.topic, job(name, deliver_at=due_ms))
        producer.finish(producer is kept)
    assert member.next().records[0][0].value == Job("soon").value()
    assert time.time() * 1000 >= due_ms
    assert run(member, 0) == []
    queue.await_figures(backlog=2, acquired=1, delayed=1, acknowledged=1, **NOTHING_ELSE)


def test_a_job_that_expires_is_a_dead_letter_only_if_it_commits(declare, cluster):
    queue = declare()
    kept = begin(queue, "kept", job("kept", ttl="1ms"))
    doomed = begin(queue, "doomed", job("doomed", ttl="1ms"))
    write(queue, job("plain", ttl="1ms"))
    queue.await_figures(deadLettered=1, expired=1)
    member = fail_over(queue)
    doomed.abort()
    kept.commit()
    assert run(member, 0) == []
    queue.await_figures(backlog=0, deadLettered=2, expired=2)
    # A change of leader may write a letter twice.
    letters = {letter.value for letter in cluster.client.read("billing-dead")}
    assert letters == {Job("plain").value(), Job("kept").value()}


def test_an_id_is_used_up_by_a_commit_and_not_by_an_abort(declare):
    queue = declare()
    write(queue, job("plain", dedup_id="plain"))
    begin(queue, "early", job("aborted", dedup_id="early"), job("copy", dedup_id="plain")).abort()
    kept = begin(queue, "kept", job("kept", dedup_id="kept"), job("copy", dedup_id="kept"))
    doomed = begin(queue, "doomed", job("aborted", dedup_id="late"), protocol=OLD)
    assert run(queue.member(), 1) == ["plain"]

    member = fail_over(queue)
    kept.write(queue.topic, job("copy", dedup_id="kept"))
    kept.commit()
    doomed.abort()
    doomed.write(queue.topic, job("retry-late", dedup_id="late"))
    doomed.commit()
    write(queue, job("retry-early", dedup_id="early"))
    write(queue, *(job("copy", dedup_id=id) for id in ("plain", "early", "kept", "late")))
    assert run(member, 3) == ["kept", "retry-late", "retry-early"]
    queue.await_figures(backlog=0, acknowledged=4, duplicates=6, **NOTHING_ELSE)


def test_a_copy_of_a_job_whose_transaction_is_open_is_neither_lost_nor_repeated(declare):
    """Each job is named after its id, and one copy of each id is committed or plain."""
    queue = declare()

    def jobs(ids):
        return [job(id, dedup_id=id) for id in ids]

    kept, doomed = begin(queue, "kept", *jobs("abc")), begin(queue, "doomed", *jobs("defc"))
    write(queue, *jobs("ad"))
    begin(queue, "quick", *jobs("be")).commit()
    kept.write(queue.topic, *jobs("f"))
    early = run(queue.member(), 0)
    member = fail_over(queue)
    doomed.abort()
    kept.commit()
    assert sorted(early + run(member, 6 - len(early))) == list("abcdef")
    write(queue, *jobs("abcdef"))
    assert run(member, 0) == []
    queue.await_figures(backlog=0, acknowledged=6, **NOTHING_ELSE)


def test_markers_and_aborted_jobs_leave_the_backlog_without_a_worker(declare, cluster):
    """Otherwise they would wake workers, raise an alert on their age, and be kept on disk."""
    cluster.client.configure(BROKER, "", {"log.retention.check.interval.ms": 200})
    queue = declare(topic_spec={"retention": {"time": "1s"}})
    producer = begin(queue, "producer", job("aborted"), job("distant", delay="30d"))
    producer.abort()
    queue.await_figures(backlog=0, **NOTHING_ELSE)
    producer.write(queue.topic, job("kept1"), job("kept2"))
    producer.commit()
    producer.write(queue.topic, job("aborted"))
    producer.abort()
    queue.await_figures(backlog=2, available=2)
    queue.kill_leader()
    queue.await_figures(backlog=2, available=2)
    assert run(queue.member(), 2) == ["kept1", "kept2"]
    wait.until_equal(lambda: cluster.client.start_offset(queue.topic), 8, ignoring=UNSETTLED)
    queue.await_figures(backlog=0, acknowledged=2, **NOTHING_ELSE)
