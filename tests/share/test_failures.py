"""Three brokers under a steady stream of jobs, and every record accounted for after a fault."""

import pytest

from harness.declared import AT_ONCE
from harness.workers import CLIENTS, Job

PARTITIONS = 3
AHEAD = 150
PLAIN = {"retry": AT_ONCE, "deadLetter": {"enabled": False}}


def healthy(n):
    return Job(f"job{n}", partition=n % PARTITIONS)


def mixed(n):
    action = {7: "reject", 19: "release:1", 31: "release"}.get(n % 50, "accept")
    return Job(f"job{n}", action, n % PARTITIONS)


def await_progress(queue, each=10):
    """Waits until jobs written from now on are accepted, on every partition."""
    before = set(queue.crew.ledger.sent)

    def moved_on(ledger):
        partitions = [
            ledger.sent[job].partition for job in ledger.accepted & ledger.sent.keys() - before
        ]
        return all(partitions.count(partition) >= each for partition in range(PARTITIONS))

    queue.crew.until("progress on every partition", moved_on)


def account(queue, work, workers):
    """Every job is in the log once, was settled as it asked, and never came back after that."""
    failing = [job for job in work if job.action in ("reject", "release")]
    queue.await_figures(backlog=0, acknowledged=len(work) - len(failing), archived=len(failing))
    for driver in workers:
        driver.finish()
    ledger = queue.crew.ledger
    assert ledger.unsent == {}
    assert ledger.broken_promises() == []
    stored = {
        record.value.split()[0].decode(): (queue.topic, partition, record.offset)
        for partition in range(PARTITIONS)
        for record in queue.cluster.client.read(queue.topic, partition)
    }
    assert stored == ledger.sent
    assert ledger.attempted() == {job.id for job in work} - {job.id for job in failing}
    for job in work:
        if job.action == "release":
            # A failover repeats a count, since the attempt that it cut short is not counted.
            assert set(ledger.counts(job.id)) <= {1, 2, 3, 4, 5}
            assert max(ledger.counts(job.id)) == 5
    return ledger


@pytest.mark.parametrize("client", CLIENTS)
def test_work_goes_on_when_a_leader_and_then_the_coordinator_is_killed(declare, cluster, client):
    queue = declare(partitions=PARTITIONS, **PLAIN)
    audit = declare("audit", partitions=PARTITIONS, **PLAIN)
    workers = queue.workers(client, count=4, work_ms=2)
    audit.workers(client, acks="implicit")
    producer = queue.crew.producer(client, queue.topic, settings={"compression.type": "lz4"})
    finish = queue.crew.feed(producer, mixed, ahead=AHEAD)

    await_progress(queue)
    dead = queue.kill_leader()
    await_progress(queue)
    dead.restart()
    cluster.await_in_sync()
    cluster.coordinator(queue.group).kill()
    await_progress(queue)

    work = [mixed(n) for n in range(finish())]
    ledger = account(queue, work, [workers])
    assert len(ledger.per_worker()) == 4
    audit.await_figures(backlog=0, acknowledged=len(work))
    assert audit.crew.ledger.deliveries.keys() == ledger.sent.keys()


def start_all_clients(queue):
    workers = [queue.workers(client, count=2, work_ms=2) for client in CLIENTS]
    finish = queue.crew.feed(queue.crew.producer("python", queue.topic), healthy, ahead=AHEAD)
    queue.crew.until("every worker to get a job", lambda seen: len(seen.per_worker()) == 6)
    return workers, finish


def await_every_worker(queue):
    before = queue.crew.ledger.per_worker()
    queue.crew.until("every worker to carry on", lambda seen: len(seen.per_worker() - before) == 6)


def test_work_goes_on_after_every_broker_is_killed_at_once(declare, cluster):
    queue = declare(partitions=PARTITIONS, **PLAIN)
    workers, finish = start_all_clients(queue)
    await_progress(queue)
    cluster.restart()
    await_progress(queue)
    await_every_worker(queue)
    account(queue, [healthy(n) for n in range(finish())], workers)


def test_a_rolling_restart_runs_no_job_twice(declare, cluster):
    queue = declare(partitions=PARTITIONS, **PLAIN)
    workers, finish = start_all_clients(queue)
    for broker in cluster.brokers:
        cluster.await_in_sync()
        broker.stop()
        await_progress(queue)
        broker.restart()
    await_every_worker(queue)
    ledger = account(queue, [healthy(n) for n in range(finish())], workers)
    assert {job: runs for job, runs in ledger.deliveries.items() if len(runs) > 1} == {}


def test_a_wiped_broker_is_rebuilt_and_can_then_stand_in_for_another(declare, cluster):
    queue = declare(partitions=PARTITIONS, **PLAIN)
    workers = queue.workers("go", count=3)
    finish = queue.crew.feed(queue.crew.producer("go", queue.topic), mixed, ahead=AHEAD)
    await_progress(queue)
    wiped = cluster.leader(queue.topic)
    wiped.wipe()
    wiped.restart()
    cluster.await_in_sync()
    cluster.brokers[wiped.id - 1].kill()
    await_progress(queue)
    account(queue, [mixed(n) for n in range(finish())], [workers])
