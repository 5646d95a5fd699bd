"""What stock workers get from a queue on three brokers: poison, long jobs, and an even spread."""

import pytest

from harness import wait
from harness.declared import AT_ONCE
from harness.errors import Error
from harness.share import ACCEPT, Queue, await_no_lag, describe
from harness.workers import CLIENTS, Crew, Job, jobs


@pytest.mark.parametrize("client", CLIENTS)
def test_only_the_record_that_kills_its_worker_is_given_up(cluster, tmp_path, client):
    Queue.create(cluster.client, "orders")
    work = jobs(100)
    work[40] = Job("pill", "crash")
    cluster.client.produce("orders", [job.value() for job in work])
    with Crew(tmp_path, cluster.bootstrap) as crew:
        crew.workers(client, "orders", "orders")
        crew.until_accepted(work[:40] + work[41:])
        await_no_lag(cluster.client, "orders")
        ledger = crew.ledger
    assert ledger.counts("pill")[-1] == 5
    assert ledger.broken_promises() == []


def test_a_worker_that_is_killed_has_used_an_attempt(declare):
    queue = declare(deliveryLimit=3, retry=AT_ONCE, deadLetter={"enabled": False})
    queue.crew.produce("python", queue.topic, [Job("endless", "work:600000")])
    for attempts, client in enumerate(CLIENTS, 1):
        worker = queue.workers(client)
        queue.crew.until("a delivery", lambda seen, n=attempts: len(seen.history("endless")) == n)
        worker.kill()
    queue.await_figures(backlog=0, archived=1)
    assert queue.crew.ledger.counts("endless") == [1, 2, 3]
    assert not queue.member().drain()


def test_workers_that_do_one_job_and_close_cost_the_others_no_try(declare):
    """Each has fetched from all three brokers by then."""
    queue, work = declare(partitions=3, deliveryLimit=2, retry=AT_ONCE), jobs(12)
    for partition in range(3):
        queue.write(4, partition, first=4 * partition)
    queue.workers("java", count=2, settings={"close": "after-poll", "max.poll.records": 1})
    ledger = queue.crew.until_accepted(work)
    queue.await_figures(backlog=0, acknowledged=12, retried=0, deadLettered=0)
    assert [ledger.counts(job.id) for job in work] == [[1]] * 12


def test_thirty_clean_closes_are_free_and_a_failover_gives_no_more(declare):
    queue, counts = declare(deliveryLimit=3, retry=AT_ONCE), []
    queue.write(1)
    for turn in range(33):
        member = queue.member()
        counts.append(str(member.take(1)))
        if turn == 10:
            member.connection.close()
        else:
            assert not member.close()
        if turn == 20:
            queue.await_figures(available=1)
            queue.kill_leader()
    assert counts == ["0#1"] * 11 + ["0#2"] * 21 + ["0#3"]
    queue.await_figures(backlog=0, deadLettered=1)


@pytest.mark.parametrize("client", ["java", "go"])
def test_a_long_job_that_is_renewed_is_delivered_once(declare, client):
    queue = declare(lockDuration="4s", retry=AT_ONCE)
    advised = {"max.poll.interval.ms": 600_000, "connections.max.idle.ms": -1}
    queue.workers(client, count=2, renew_ms=500, settings=advised if client == "java" else {})
    queue.await_members(2)
    queue.crew.produce("python", queue.topic, [Job("long", "work:12000")])
    ledger = queue.crew.until_accepted([Job("long")])
    assert ledger.counts("long") == [1]
    queue.await_figures(backlog=0, acknowledged=1)


def test_a_long_job_goes_to_another_once_the_renewals_stop(declare):
    queue = declare(lockDuration="3s", retry=AT_ONCE)
    queue.write(1)
    holder, other = queue.member(), queue.member()
    holder.take(1)
    for _ in range(10):
        assert not other.fetch(MaxWaitMs=500).held
        assert not holder.renew(0, 0)
    assert str(other.take(1)) == "0#2"
    assert holder.ack((0, 0, ACCEPT)) == Error.INVALID_RECORD_STATE
    assert not other.ack((0, 0, ACCEPT))


def test_lock_time_belongs_to_the_group(declare):
    hasty = declare("hasty", lockDuration="2s", retry=AT_ONCE)
    patient = declare("patient", lockDuration="1h", retry=AT_ONCE)
    job = Job("slow", "work:10000")
    hasty.crew.produce("python", hasty.topic, [job])
    for queue in (hasty, patient):
        queue.workers("python", count=2)
    assert patient.crew.until_accepted([job]).counts("slow") == [1]
    ledger = hasty.crew.until(
        "an outcome", lambda seen: any(d.decision for d in seen.history("slow"))
    )
    assert ledger.counts("slow")[:2] == [1, 2]
    assert "INVALID_RECORD_STATE" in ledger.history("slow")[0].error


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("declared", [True, False], ids=["declared", "undeclared"])
def test_a_small_backlog_is_spread_over_default_workers(declare, cluster, client, declared):
    """How long it takes is a benchmark. Here, nobody may idle or take a whole batch or more."""
    queue = declare(partitions=3)
    if not declared:
        queue.group = "undeclared"
    queue.workers(client, count=6, work_ms=50, acks="implicit")

    def assigned():
        members = describe(cluster.client, queue.group)["Members"]
        return sum(bool(member["Assignment"]["TopicPartitions"]) for member in members) == 6

    wait.until("six members", assigned)
    # Being assigned is not yet polling, and a broker knows only of the workers that have asked it.
    warm_up = queue.crew.feed(
        queue.crew.producer("python", queue.topic),
        lambda n: Job(f"warm{n}", partition=n % 3),
        30,
        ahead=30,
    )

    def all_have_asked(seen):
        return len({(it.worker, it.position.partition) for it in seen.all_deliveries()}) == 6 * 3

    queue.crew.until("each worker to have had a job of each partition", all_have_asked)
    warm_up()
    await_no_lag(cluster.client, queue.group)
    before = queue.crew.ledger.per_worker()

    batches = [[job.value() for job in jobs(40, f"p{partition}-")] for partition in range(3)]
    for partition, batch in enumerate(batches):
        cluster.client.produce(queue.topic, batch, partition)
    await_no_lag(cluster.client, queue.group)
    shares = queue.crew.ledger.per_worker() - before
    assert shares.total() == 120
    assert len(shares) == 6, shares
    assert max(shares.values()) < 40, shares


@pytest.mark.parametrize("client", CLIENTS)
def test_one_large_batch_of_slow_jobs_is_spread_by_a_leader_that_took_over(declare, client):
    queue = declare(paused=True)
    queue.write(5000)
    queue.workers(client, count=4, work_ms=1000, acks="implicit")
    queue.kill_leader()
    queue.change(paused=False)
    queue.crew.until("all four to work", lambda seen: len(seen.per_worker()) == 4)
    # A job takes longer than a fetch is meant to. Java and franz-go may fetch one ahead.
    assert wait.until("the figures", queue.figures)["acquired"] <= 12


def test_a_declared_group_tracks_its_topics_before_any_worker_joins(declare, cluster):
    everything = declare("everything")
    everything.write(5)
    latest = declare("latest", startFrom="Latest")
    recent = declare("recent", startFrom="2h")
    latest.write(3)
    latest.kill_leader()
    assert everything.await_figures(backlog=8, available=8)["oldestUnsettledUnixMs"] > 0
    recent.await_figures(backlog=8)
    latest.await_figures(backlog=3)
    assert min(latest.member().next().held) == 5


def test_max_in_flight_counts_the_records_that_workers_hold(declare):
    queue = declare(maxInFlightPerPartition=3)
    queue.write(10)
    members = [queue.member() for _ in range(4)]
    held = [member.drain() for member in members]
    assert sum(map(len, held)) == 3
    queue.await_figures(acquired=3, available=7)
    assert not members[0].ack((0, 0, ACCEPT))
    assert str(members[3].take(1)) == "3#1"
