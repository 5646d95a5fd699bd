"""Priorities, tenants and expiry, and what shows of them to whoever is on call."""

import json
import time
from collections import Counter

from harness import wait
from harness.batches import Record
from harness.share import RECORD_LIMIT, Member
from harness.workers import CLIENTS, Job

PRIORITY, TENANT, TTL = "guichet-priority", "guichet-tenant", "guichet-ttl"
HOUR_MS = 3_600_000


def record(name, key=None, **headers):
    own = [
        (f"guichet-{it}".replace("_", "-"), str(value).encode()) for it, value in headers.items()
    ]
    return Record(Job(name).value(), key and key.encode(), own)


def top(cluster):
    return cluster.guichet("top", "--once", "--interval", "100ms").stdout


def stuck(cluster, *flags):
    lines = cluster.guichet("stuck", "billing", "--json", *flags).stdout.splitlines()
    return [json.loads(line) for line in lines]


def span(row):
    return row["offsets"]["start"], row["offsets"]["end"]


def test_an_urgent_job_is_a_brokers_first_also_after_a_failover(declare, cluster):
    queues = {client: declare(client, partitions=6) for client in CLIENTS}

    def leaders():
        return [cluster.leader("orders", partition).id for partition in range(6)]

    def write_urgent(name, partitions):
        for partition in partitions:
            cluster.client.produce("orders", [record(f"{name}{partition}", priority=9)], partition)

    def check_that_they_come_first(name, partitions):
        broker_of, urgent = leaders(), {f"{name}{partition}" for partition in partitions}
        for queue in queues.values():
            wait.until_equal(
                lambda queue=queue: queue.figures().get("availableByPriority", {}).get("9"),
                len(urgent),
            )
        drivers = {client: queue.workers(client, work_ms=50) for client, queue in queues.items()}
        for client, queue in queues.items():
            queue.crew.until("the urgent jobs", lambda seen: urgent <= seen.accepted)
            drivers[client].finish()
            lines = map(str.split, drivers[client].output.read_text().splitlines())
            got = [(broker_of[int(line[4])], line[-1]) for line in lines if line[0] == "got"]
            firsts = dict(reversed(got))
            assert {firsts[broker_of[it]] for it in partitions} <= urgent, (client, got)

    for partition in range(6):
        queues["go"].write(3000, partition, first=3000 * partition)
    one_of_each_broker = {broker: partition for partition, broker in enumerate(leaders())}.values()
    write_urgent("urgent", one_of_each_broker)
    check_that_they_come_first("urgent", one_of_each_broker)

    write_urgent("later", [0])
    queues["go"].kill_leader(0)
    check_that_they_come_first("later", [0])


def test_a_plain_job_does_not_wait_behind_a_low_one_of_its_partition(declare, cluster):
    queue, client = declare(partitions=6), cluster.client
    leaders = [cluster.leader("orders", partition) for partition in range(6)]
    leader = max(leaders, key=leaders.count)
    busy, low, *_ = (partition for partition in range(6) if leaders[partition] == leader)
    client.produce("orders", [record("busy", priority=1)] * 50, busy)
    client.produce("orders", [record("low", priority=0)], low)
    queue.await_figures(availableByPriority={"4": 0, "1": 50, "0": 1})
    # Reading the figures now would make the queue look at its log.
    client.produce("orders", [record("plain")], low)
    member = Member(client, queue.group, client.topic("orders", 6), at=leader.address).join()
    reply = member.next([busy, low], MaxRecords=1, ShareAcquireMode=RECORD_LIMIT)
    assert reply.acquired == {low: {1: 1}}


def test_an_urgent_job_passes_other_keys_and_no_earlier_job_of_its_own(declare):
    queue = declare(ordering="Key")
    others = [Job(f"other{n}", key=f"k{n}") for n in range(20)]
    earlier, own = Job("earlier", "work:30", key="A"), Job("own", key="A", headers={PRIORITY: 9})
    free = Job("free", key="B", headers={PRIORITY: 8})
    work = [*others[:10], earlier, *others[10:], own, free]
    queue.crew.produce("python", queue.topic, work)
    queue.await_figures(blocked=1, availableByPriority={"4": 21, "8": 1})
    queue.workers("go")
    ledger = queue.crew.until_accepted(work)
    assert next(iter(ledger.deliveries)) == "free"
    assert ledger.history("earlier")[0].at_ms + 30 <= ledger.history("own")[0].at_ms


def test_tenants_take_turns_and_a_quiet_one_goes_first(declare, cluster):
    queue = declare()
    sizes = {"import": 3000, "b": 300, "c": 200, "quiet": 1}
    work = [
        Job(f"{name}-{n}", headers={TENANT: name}) for name in sizes for n in range(sizes[name])
    ]
    queue.crew.produce("go", queue.topic, work)
    largest = [{"name": name, "available": count} for name, count in sizes.items()]
    queue.await_figures(tenants=4, largestTenants=largest, availableByPriority={})
    assert "import: 3000, b: 300, c: 200, quiet: 1" in top(cluster)

    one_by_one = {"share.acquire.mode": "record_limit", "max.poll.records": 1}
    queue.workers("java", settings=one_by_one)
    ledger = queue.crew.until("some turns", lambda seen: len(seen.deliveries) > 30)
    first, *turns = [job.partition("-")[0] for job in list(ledger.deliveries)[:31]]
    assert (first, Counter(turns)) == ("quiet", {"import": 10, "b": 10, "c": 10})


def test_an_expired_job_is_a_dead_letter_that_can_be_read_and_redriven(declare, cluster):
    queue = declare()
    cluster.guichet("send", queue.topic, "late accept ", "--ttl", "200ms", "--tenant", "acme")
    queue.await_figures(backlog=0, deadLettered=1, expired=1)
    assert top(cluster).split()[-2:] == ["expired", "1"]
    (letter,) = cluster.client.read("billing-dead")
    headers = dict(letter.headers)
    assert headers["__dlq.errors.message"] == b"Offset expired before it was processed."
    assert (headers["__dlq.errors.delivery.count"], headers[TTL]) == (b"0", b"200ms")

    # Long enough for the letter to expire in its turn, if it could.
    time.sleep(0.2)
    reader = declare("reader", topics=["billing-dead"], deadLetter={"enabled": False})
    reader.crew.workers("go", reader.group, "billing-dead")
    reader.await_figures(backlog=0, acknowledged=1, expired=0)

    cluster.guichet("redrive", queue.group, "--yes")
    (row,) = stuck(cluster)
    assert (row["state"], row["tenant"], row.get("expiresUnixMs")) == ("available", "acme", None)
    queue.workers("python")
    queue.crew.until_accepted([Job("late")])
    queue.await_figures(backlog=0, acknowledged=1, expired=1)


def test_other_keys_come_at_once_behind_a_stuck_key_and_a_note_says_what_waits(declare, cluster):
    queue = declare(ordering="Key", lockDuration="1h")
    batch = [record("behind", "stuck", tenant="acme")] * 10_000
    for _ in range(12):
        cluster.client.produce(queue.topic, batch)
    holder = queue.member()
    assert str(holder.take(1)) == "0#1"
    others = [Job(f"other{n}", key=f"k{n}") for n in range(10)]
    queue.crew.produce("go", queue.topic, others)
    queue.workers("go")
    assert queue.crew.until_accepted(others).deliveries.keys() == {job.id for job in others}

    (hold_up,) = queue.await_figures(backlog=120_000, blocked=119_999)["holdUps"]
    assert (hold_up["cause"], hold_up["isTrouble"]) == ("key_order", False)
    assert "many jobs wait behind their keys. Other keys go on" in top(cluster)
    # More than one call reads, and still one row.
    rows = [(span(row), row["state"], row["tenant"]) for row in stuck(cluster)]
    assert rows == [((0, 1), "acquired", "acme"), ((1, 120_000), "blocked", "acme")]


def test_stuck_shows_the_jobs_that_keys_are_stuck_on_before_those_behind_them(declare, cluster):
    queue = declare(ordering="Key", lockDuration="1h")
    behind = [record("behind", "a", priority=n % 2) for n in range(300)]
    cluster.client.produce(queue.topic, [*behind, record("last", "b", delay="1h")])
    holder = queue.member()
    assert str(holder.take(1)) == "0#1"
    listed = cluster.guichet("stuck", "billing")
    rows = [line.split()[2:4] for line in listed.stdout.splitlines()[1:]]
    assert rows == [["0", "acquired"], ["300", "delayed"]]
    assert "blocked behind their keys are left out" in listed.stderr


def test_javas_unreadable_value_is_counted_and_delivered_and_its_repeat_is_not(declare, cluster):
    queue = declare()
    unreadable = [Job("high", headers={PRIORITY: "high"}), Job("unitless", headers={TTL: 1})]
    first, repeat = (Job(name, headers={"guichet-dedup-id": "7"}) for name in ("first", "repeat"))
    queue.crew.produce("java", queue.topic, [*unreadable, first, repeat])
    queue.workers("python")
    queue.await_figures(backlog=0, acknowledged=3, unreadableDelays=2, duplicates=1, expired=0)
    assert queue.crew.ledger.deliveries.keys() == {"high", "unitless", "first"}
    assert " ".join(top(cluster).split()).endswith("billing duplicates 1 ignored headers 2")


def test_stuck_shows_each_jobs_own_time_priority_tenant_and_expiry(declare, cluster):
    queue = declare(lockDuration="1h")
    start_ms = time.time_ns() // 1_000_000
    soon, late = start_ms + HOUR_MS, start_ms + 2 * HOUR_MS
    times = [soon, soon, late, *range(late + 1, late + 1200)]
    cluster.client.produce(
        queue.topic, [record("job", deliver_at=it) for it in times], codec="gzip"
    )
    flags = ["--priority", "7", "--tenant", "a\x1b[2J", "--ttl", "9h", "--expire-at", str(late)]
    cluster.guichet("send", queue.topic, "job", "--deliver-at", str(soon), *flags)
    queue.await_figures(delayed=1203)

    *plain, flagged = stuck(cluster, "-n", "2000")
    assert [row["untilUnixMs"] for row in plain] == times[1:]
    assert [span(row) for row in plain[:2]] == [(0, 2), (2, 3)]
    assert not {"priority", "tenant", "expiresUnixMs"} & plain[0].keys()
    shown = [flagged[name] for name in ("untilUnixMs", "priority", "expiresUnixMs")]
    assert shown == [soon, 7, late]
    assert flagged["tenant"].startswith(r"a\u{1b}[2J#")
    heading, *_, last = cluster.guichet("stuck", "billing", "-n", "2000").stdout.splitlines()
    assert heading.split()[-4:] == ["PRIORITY", "TENANT", "EXPIRES", "IN"]
    assert last.split()[-3:-1] == ["7", flagged["tenant"]]


def test_figures_are_summed_over_partitions_and_a_full_partition_has_a_note(declare, cluster):
    queue = declare(partitions=3, lockDuration="1h", maxInFlightPerPartition=1)
    for partition in range(3):
        small = [record("job", tenant=f"small{n}") for n in range(30)]
        large = [record("job", tenant="x" * 500, priority=2)] * 5
        cluster.client.produce(queue.topic, [*small, *large], partition)
    cluster.client.produce(queue.topic, [record("job", priority=9)] * 2)
    by_priority = {"2": 15, "4": 90, "9": 2}
    figures = queue.await_figures(availableByPriority=by_priority, tenants=31, holdUps=[])
    assert [it["available"] for it in figures["largestTenants"]] == [15, 3, 3, 3, 3]
    shown = top(cluster)
    assert "9: 2, 4: 90, 2: 15" in shown and "x" * 64 + "#" in shown and "and 26 more" in shown

    member = queue.member()
    assert str(member.take(1)) == "35#1"
    assert [it["cause"] for it in queue.figures()["holdUps"]] == ["partition_in_flight"]
    assert "maxInFlightPerPartition" in cluster.guichet("status", "--group", "billing").stdout
