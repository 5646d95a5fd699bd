"""The work that shows speed."""

import signal
import statistics
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from bench import drop_page_cache
from compare import load, machine
from compare.runner import REST_S, Run, replicas
from compare.systems import Guichet, SpeaksKafka, System
from harness import wait
from harness.client import UNSETTLED, unique_name

STEADY_RATE = 2000
WARM_UP, MAX_WARM_UPS = "15s", 40
WARM_COMPILER_SHARE = 0.03
# One restart is too short to time alone.
RESTARTS = 9


def warm_up(run: Run, started: Sequence[System], work_name: str, **flags: object) -> None:
    """Runs the load on each JVM until its compiler is nearly idle for two rounds."""
    for system in (each for each in started if each.has_jit):
        share = 1.0
        for _ in range(MAX_WARM_UPS):
            was_warm = share < WARM_COMPILER_SHARE
            compiling, total = system.compiler_seconds(), system.cpu_seconds()
            rate = load.on_new_queue(system, load.PARTITIONS, **flags).per_second
            share = (system.compiler_seconds() - compiling) / (system.cpu_seconds() - total)
            print(f"Warming up; {system.name}: {rate:,.0f}, {share:.1%} compiling", file=sys.stderr)
            if was_warm and share < WARM_COMPILER_SHARE:
                break
        name = f"% of CPU in the compiler after warming up for {work_name}, {replicas(system.size)}"
        run.results.add(name, system.name, 100 * share)


def jobs(run: Run) -> None:
    """jobs at full speed, and their latency at 2,000 a second"""
    add = run.results.add
    for size in run.sizes:
        of = replicas(size)
        with run.started(*run.with_all(size)) as started:
            warm_up(run, started, "jobs", duration=WARM_UP)
            for system in run.turns(started):
                full = load.on_new_queue(system, duration=run.duration)
                add(f"Jobs a second, {of}", system.name, full.per_second, charted=True)
                name = f"Jobs per broker CPU-second, {of}"
                add(name, system.name, full.per_cpu_second, charted=True)
                add(f"Resident MiB of a broker meanwhile, {of}", system.name, full.memory_mib)
                steady = load.on_new_queue(system, duration=run.duration, rate=STEADY_RATE)
                add(f"Median ms at 2,000 a second, {of}", system.name, steady.median_ms)
                add(f"p99 ms at 2,000 a second, {of}", system.name, steady.p99_ms, charted=True)
                name = f"Disk flushes a second at that rate, {of}"
                add(name, system.name, steady.flushes / steady.seconds)


def bulk(run: Run) -> None:
    """large batches, written and read at once"""
    add = run.results.add
    for size in run.sizes:
        of = replicas(size)
        candidates = [each for each in run.with_all(size) if isinstance(each, SpeaksKafka)]
        with run.started(*candidates) as started:
            warm_up(run, started, "bulk", work="bulk", duration="5s")
            for system in run.turns(started):
                disk_rate = machine.disk_megabytes(run.directory)
                moved = load.on_new_queue(system, work="bulk", duration=run.duration)
                rate = moved.per_second * 1024 / 1e6
                add(f"Bulk MB/s, {of}", system.name, rate)
                share = 100 * size * rate / disk_rate
                add(f"Its replicas together as % of the disk's rate, {of}", system.name, share)
                add(f"Resident MiB of a broker in bulk, {of}", system.name, moved.memory_mib)
                add(
                    f"Cores that brokers use for it, {of}",
                    system.name,
                    moved.cpu_seconds / moved.seconds,
                )
                add(
                    f"Cores that the client uses for it, {of}",
                    system.name,
                    moved.client_cpu_seconds / moved.seconds,
                )


def transactions(run: Run) -> None:
    """commits of three small records on three partitions, by 1 and by 16 producers"""
    add, flags = run.results.add, {"work": "transactions", "size": 100}
    for size in run.sizes:
        with run.started(*run.with_kafka(size)) as started:
            warm_up(run, started, "commits", producers=16, duration=run.duration, **flags)
            for system in run.turns(started):
                for count, who in ((1, "1 producer"), (16, "16 producers")):
                    # No share group, which would cost only Guichet something while nobody reads.
                    system.client.create_topic(
                        name := unique_name(), load.PARTITIONS, replicas=size
                    )
                    done = load.run(
                        system, name, lambda: None, producers=count, duration=run.duration, **flags
                    )
                    system.client.delete_topic(name)
                    of = f"{who}, {replicas(size)}"
                    add(f"Commits a second, {of}", system.name, done.per_second)
                    add(f"Median ms from begin to commit, {of}", system.name, done.median_ms)
                    add(f"p99 ms from begin to commit, {of}", system.name, done.p99_ms)


def start(run: Run) -> None:
    """from the start of the processes to the first confirmed write"""
    for size in list(run.sizes) * run.repeats:
        for system in run.one_by_one(run.with_kafka(size)):
            name = f"Start to first confirmed write in ms, {replicas(size)}"
            run.results.add(name, system.name, system.first_write_s() * 1000)


def _longest_wait_s(system: SpeaksKafka, strike: signal.Signals) -> float:
    with system.queue(load.PARTITIONS) as name:
        victim = system.client.partition(name)["LeaderId"]
        process = system.servers[victim]
        outcome = load.run(
            system, name, lambda: process.send_signal(strike), rate=200, duration="2s"
        )
        system.restart(victim)
        system.await_in_sync(name)
    return outcome.max_ms / 1000


def failover(run: Run) -> None:
    """the longest that a job waits when a leader is killed or frozen"""
    with run.started(*run.with_kafka(3)) as started:
        for strike in (signal.SIGKILL, signal.SIGSTOP):
            for system in run.turns(started):
                name = f"Longest wait of a job after a {strike.name}, in s"
                run.results.add(name, system.name, _longest_wait_s(system, strike))


def partitions(run: Run) -> None:
    """the same jobs over 6 and over 1,000 partitions"""
    add = run.results.add
    for size in run.sizes:
        of = replicas(size)
        with run.started(*run.with_kafka(size)) as started:
            warm_up(run, started, "partitions", duration=WARM_UP)
            for system in run.turns(started):
                few = load.on_new_queue(system, duration=run.duration)
                many = load.on_new_queue(system, 1000, duration=run.duration)
                add(f"Jobs a second over 1,000 partitions, {of}", system.name, many.per_second)
                share = 100 * many.per_second / few.per_second
                add(f"That as % of the rate over 6, {of}", system.name, share)
                add(f"Resident MiB with 1,000 partitions, {of}", system.name, many.memory_mib)
                for count, outcome in (("6", few), ("1,000", many)):
                    spent = {"brokers": outcome.cpu_seconds, "client": outcome.client_cpu_seconds}
                    for who, seconds in spent.items():
                        name = f"CPU µs of a job over {count} partitions in the {who}, {of}"
                        add(name, system.name, 1e6 * seconds / outcome.records)


def _restart_ms(system: Guichet, topic: str) -> float:
    started = time.monotonic()
    system.restart(0)
    wait.until("a leader", lambda: system.client.end_offset(topic), every=0.002, ignoring=UNSETTLED)
    return (time.monotonic() - started) * 1000


def backlog(run: Run) -> None:
    """draining and restarting with a backlog of 1 and of 10 million"""
    with run.started(*(Guichet("Guichet", run.directory, 1) for _ in range(2))) as started:
        millions = dict(zip(started, (1, 10), strict=False))
        for system in started:
            system.declare("backlog", load.PARTITIONS)
            load.run(system, "backlog", work="fill", size=100, records=millions[system] * 10**6)
        time.sleep(REST_S)
        for system in run.turns(started):
            of, add = f"Backlog of {millions[system]} million", run.results.add
            restarts = [_restart_ms(system, "backlog") for _ in range(RESTARTS)]
            add(f"{of}: restart in ms", system.name, statistics.median(restarts))
            drained = load.run(system, "backlog", work="drain", duration="2s")
            add(f"{of}: jobs a second", system.name, drained.per_second)
            add(f"{of}: MiB", system.name, drained.memory_mib)
            time.sleep(REST_S)


def _beside_a_reader(system: System, old: str) -> tuple[load.Outcome, load.Outcome]:
    readings = []
    with system.queue(load.PARTITIONS) as name, ThreadPoolExecutor() as threads:

        def read() -> None:
            readings.append(threads.submit(load.run, system, old, work="read", duration="3s"))

        return load.run(system, name, read, duration="3s", rate=STEADY_RATE), readings[0].result()


def old_reader(run: Run) -> None:
    """the latency of jobs while a consumer reads 4 GB from the disk"""
    add = run.results.add
    with run.started(Guichet("Guichet", run.directory, 1)) as started:
        for system in started:
            system.declare("old", load.PARTITIONS)
            load.run(system, "old", work="fill", records=4_000_000)
        for system in run.turns(started):
            alone = load.on_new_queue(system, duration="3s", rate=STEADY_RATE)
            drop_page_cache(system.directory)
            beside, reading = _beside_a_reader(system, "old")
            add("p99 ms with no reader of old data", system.name, alone.p99_ms)
            add("p99 ms beside a reader of old data", system.name, beside.p99_ms)
            add("That reader's MB/s", system.name, reading.per_second * 1024 / 1e6)
