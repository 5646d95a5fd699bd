"""Queues that do not go in the order of their log."""

import signal
import time
from collections.abc import Sequence

from compare import load
from compare.runner import REST_S, Run, replicas
from compare.systems import Guichet, Nats, RabbitMQ, System
from harness import wait
from harness.client import UNSETTLED
from harness.share import RECORD_LIMIT, Member

TENANTS = 100_000
SHALLOW, DEEP = 500_000, 10_000_000
# Slow workers, so that a backlog outlasts the probes and a job's wait is not a round trip's.
BUSY = {"work": "probe", "job": "20ms", "fetch": 1, "workers": 18, "size": 100}
DUE_PER_SECOND = 10_000


def priorities(run: Run) -> None:
    """the rate with a priority on every job, and an urgent job's wait behind a backlog"""
    add = run.results.add
    for size in run.sizes:
        of = replicas(size)
        candidates: list[System] = [*run.guichets(size), RabbitMQ("RabbitMQ", run.directory, size)]
        with run.started(*candidates) as started:
            for system in run.turns(started):
                plain = load.on_new_queue(system, duration=run.duration).per_second
                add(f"Plain jobs a second, {of}", system.name, plain)
                asks: dict[str, dict[str, object]] = {"priorities": {"priorities": True}}
                if isinstance(system, Guichet):
                    asks["priorities and tenants"] = {"priorities": True, "tenants": 1000}
                for name, flags in asks.items():
                    rate = load.on_new_queue(
                        system, load.PARTITIONS, duration=run.duration, **flags
                    ).per_second
                    add(f"With {name}, as % of that, {of}", system.name, 100 * rate / plain)
                urgent = load.on_new_queue(
                    system, load.PARTITIONS, duration=run.duration, records=SHALLOW, **BUSY
                )
                name = f"of an urgent job behind {SHALLOW:,}, {of}"
                add(f"Median ms {name}", system.name, urgent.median_ms)
                add(f"p99 ms {name}", system.name, urgent.p99_ms)


def tenants(run: Run) -> None:
    """the wait of an urgent job and of a quiet tenant's, behind 10 million"""
    cases: dict[str, dict[str, object]] = {
        "an urgent job": {"probe": "priority"},
        "a quiet tenant's job beside 1 other tenant": {"probe": "tenant", "tenants": 1},
        f"a quiet tenant's job beside {TENANTS:,}": {"probe": "tenant", "tenants": TENANTS},
    }
    for name, flags in list(cases.items()) * run.repeats:
        for system in run.one_by_one([Guichet("Guichet", run.directory, 1)]):
            waited = load.on_new_queue(
                system, load.PARTITIONS, duration="10s", records=DEEP, **BUSY | flags
            )
            run.results.add(f"Median ms of {name}", system.name, waited.median_ms)
            run.results.add(f"p99 ms of {name}", system.name, waited.p99_ms)
            run.results.add(f"Resident MiB for {name}", system.name, waited.memory_mib)


def _schedule(run: Run, candidates: Sequence[System], records: int, writing_s: int) -> None:
    for system in run.one_by_one(candidates):
        times = {"after": f"{writing_s}s", "spread": f"{records // DUE_PER_SECOND}s"}
        flags = {"work": "schedule", "records": records, "duration": "30s", "fetch": 100}
        of, add, idle = f"of {records:,} scheduled jobs", run.results.add, system.memory_mib()
        with system.queue(load.PARTITIONS) as name:
            outcome = load.run(system, name, lambda: None, **flags | times)
        add(f"MiB more than idle while they wait, {of}", system.name, outcome.first_mib - idle)
        add(f"The same at the most, {of}", system.name, system.memory_mib("VmHWM") - idle)
        add(f"Median lateness in ms, {of}", system.name, outcome.median_ms)
        add(f"p99 lateness in ms, {of}", system.name, outcome.p99_ms)
        if isinstance(system, Guichet):
            add(f"KB read for a job, {of}", system.name, outcome.bytes_read / outcome.records / 1e3)


def delays(run: Run) -> None:
    """jobs of 1 KB that fall due in random order, 10,000 a second"""
    for _ in range(run.repeats):
        _schedule(run, [*run.guichets(1), Nats("NATS", run.directory, 1)], SHALLOW, 30)
        _schedule(run, [Guichet("Guichet", run.directory, 1)], DEEP, 120)


def _first_job_s(system: Guichet, name: str) -> float:
    """From killing the leader."""
    topic, victim = system.client.topic(name), system.client.partition(name)["LeaderId"]
    system.servers[victim].send_signal(signal.SIGKILL)
    killed = time.monotonic()

    def fetched() -> bool:
        member = Member(system.client, name, topic)
        with member.connection:
            reply = member.fetch(MaxWaitMs=20, MaxRecords=1, ShareAcquireMode=RECORD_LIMIT)
            member.close()
        return bool(reply.acquired)

    wait.until("a job", fetched, every=0.005, ignoring=UNSETTLED)
    took = time.monotonic() - killed
    system.restart(victim)
    system.await_in_sync(name)
    return took


def takeover(run: Run) -> None:
    """from killing the leader of 10 million waiting jobs until the next hands one out"""
    cases: dict[str, dict[str, object]] = {
        "with priorities and tenants": {"priorities": True, "tenants": 1000},
        "that are all scheduled, and one behind them": {"after": "24h", "spread": "720h"},
    }
    for name, flags in cases.items():
        for system in run.one_by_one([Guichet("Guichet", run.directory, 3)]):
            system.declare("deep", 1)
            fill: dict[str, object] = {"work": "fill", "partitions": 1, "size": 100}
            load.run(system, "deep", lambda: None, records=DEEP, **fill | flags)
            system.client.produce("deep", [b"plain"])
            for _ in range(run.repeats):
                time.sleep(REST_S)
                figure = f"Seconds to the first of {DEEP:,} jobs {name}"
                run.results.add(figure, system.name, _first_job_s(system, "deep"))
