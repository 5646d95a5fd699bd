"""The work that shows what the SQS API costs."""

import time

from bench import memory_mib
from compare import load
from compare.runner import REST_S, Run, replicas
from compare.systems import ElasticMQ, Guichet, GuichetSqs, RabbitMQ, System
from compare.workloads import WARM_UP, warm_up

QUIET_RATE = 100
IDLE_POLLS, LONG_POLL_S = 10_000, 20


def _speaking_sqs(run: Run, size: int) -> list[System]:
    ours = GuichetSqs(run.directory, size)
    return [ours, ElasticMQ(run.directory)] if size == 1 else [ours]


def sqs_jobs(run: Run) -> None:
    """jobs in batches of ten over SQS, beside the Kafka path, RabbitMQ and ElasticMQ"""
    add = run.results.add
    for size in run.sizes:
        of = replicas(size)
        kafka_path = Guichet("Guichet", run.directory, size)
        rabbit = RabbitMQ("RabbitMQ", run.directory, size)
        with run.started(kafka_path, *_speaking_sqs(run, size), rabbit) as started:
            warm_up(run, started, "SQS jobs", duration=WARM_UP)
            for system in run.turns(started):
                full = load.on_new_queue(system, duration=run.duration)
                add(f"Jobs a second in tens, {of}", system.name, full.per_second)
                add(f"Those per broker CPU-second, {of}", system.name, full.per_cpu_second)
                cores = full.client_cpu_seconds / full.seconds
                add(f"Cores that the client uses for them, {of}", system.name, cores)
                add(f"Resident MiB of a broker under them, {of}", system.name, full.memory_mib)


def sqs_latency(run: Run) -> None:
    """from the start of a send until a waiting poll has the job, at 100 a second"""
    for size in run.sizes:
        of = replicas(size)
        with run.started(*_speaking_sqs(run, size)) as started:
            warm_up(run, started, "SQS latency", duration=WARM_UP)
            for system in run.turns(started):
                quiet = load.on_new_queue(system, duration=run.duration, rate=QUIET_RATE)
                run.results.add(f"Median ms to a waiting poll, {of}", system.name, quiet.median_ms)
                run.results.add(f"p99 ms to a waiting poll, {of}", system.name, quiet.p99_ms)


def _total_mib(system: System) -> float:
    return sum(memory_mib(server.pid) for server in system.servers.values())


def _idle_polls(system: System, seconds: int) -> tuple[load.Outcome, float]:
    """With the MiB that they add, which is read before their connections close."""
    sizes: list[float] = []

    def measure() -> None:
        time.sleep(seconds - 1)
        sizes.append(_total_mib(system))

    with system.queue(load.PARTITIONS) as name:
        time.sleep(REST_S)
        before = _total_mib(system)
        flags = {"work": "polls", "workers": IDLE_POLLS, "duration": f"{seconds}s"}
        return load.run(system, name, measure, **flags), sizes[0] - before


def sqs_polls(run: Run) -> None:
    """CPU and memory of 10,000 long polls of 20 s on an empty queue, over all brokers"""
    add = run.results.add
    for size in list(run.sizes) * run.repeats:
        of = f"{IDLE_POLLS:,} idle polls, {replicas(size)}"
        for system in run.one_by_one(_speaking_sqs(run, size)):
            idle, added_mib = _idle_polls(system, max(run.seconds, LONG_POLL_S))
            add(f"{of}: % of a core", system.name, 100 * idle.cpu_seconds / idle.seconds)
            add(f"{of}: MiB added", system.name, added_mib)
            add(f"{of}: polls that end each second", system.name, idle.per_second)
