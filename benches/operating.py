"""The operator and its brokers on the Kubernetes lab."""

import statistics
import time
from collections.abc import Iterator

from bench import Bench, Figure
from harness.kubernetes import (
    EXAMPLES,
    Namespace,
    scratch_namespace,
    topic,
    until,
    with_operator,
)
from harness.workers import Crew, Job

MAIN = "brokercluster/main"
CREATIONS = 3
REST_S = 10
QUIET_S = 65


def _figure(name: str, value: str, target: str) -> Figure:
    return Figure(name, {"guichet": value}, target)


def _memory_mib(space: Namespace, pod: str, field: str = "VmRSS") -> float:
    lines = space.kubectl("exec", pod, "--", "cat", "/proc/1/status").splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def _operator_mib(space: Namespace, field: str = "VmRSS") -> float:
    return _memory_mib(space.kubernetes.system, space.kubernetes.leading_operator(), field)


def _seconds_until_ready(space: Namespace) -> float:
    started = time.monotonic()
    space.kubectl("apply", "-f", EXAMPLES / "quickstart")
    space.kubectl("wait", "--for=condition=Ready", "--timeout=5m", "-f", EXAMPLES / "quickstart")
    return time.monotonic() - started


def _roll(bench: Bench, space: Namespace) -> Iterator[Figure]:
    given_ms: dict[str, float] = {}

    def job(n: int) -> Job:
        given_ms[f"job{n}"] = time.time() * 1000
        return Job(f"job{n}", partition=n % 6)

    directory = bench.directory / "roll"
    login = space.login("billing", bench.directory)
    with Crew(directory, space.bootstrap(), prefix=space.kubernetes.prefix, login=login) as crew:
        crew.workers("java", "billing", "orders", count=4, work_ms=5)
        producer = crew.producer("java", "orders")
        stop_feeding = crew.feed(producer, job, per_second=50)
        crew.until("warm clients", lambda seen: len(seen.accepted) > 500)
        started_ms = time.time() * 1000
        space.edit(MAIN, podTemplate={"metadata": {"annotations": {"round": "2"}}})
        space.until_calm()
        took_s = time.time() - started_ms / 1000
        stop_feeding()
        ledger = crew.until("every job", lambda seen: seen.sent.keys() <= seen.attempted())
    events = map(str.split, (directory / f"{producer.name}.out").read_text().splitlines())
    confirmed = {words[2]: int(words[1]) for words in events if words[0] == "sent"}
    longest = max(at - given_ms[id] for id, at in confirmed.items() if at >= started_ms)
    twice = sum(len(history) > 1 for history in ledger.deliveries.values())
    yield _figure("Rolling restart of three brokers", f"{took_s:.0f} s", "")
    yield _figure("Produces that failed in it", f"{len(ledger.unsent)} of {len(given_ms)}", "0")
    yield _figure("Longest produce in it", f"{longest:.0f} ms", "under 1 s")
    yield _figure("Jobs that ran twice in it", str(twice), "0")


def _many_topics(bench: Bench, space: Namespace) -> Iterator[Figure]:
    count = bench.size(1000)
    ready = '-ojsonpath={.items[*].status.conditions[?(@.type=="Ready")].status}'
    expected = len(space.names("topics")) + count
    started = time.monotonic()
    space.apply(*(topic(f"topic-{n}") for n in range(count)))
    applied_s = time.monotonic() - started
    until(
        "every topic",
        lambda: space.kubectl("get", "topics", ready).count("True") == expected,
        timeout=600,
    )
    yield _figure(
        f"{count:,} Topics of 3 partitions, from the start of apply to Ready",
        f"{time.monotonic() - started:.0f} s, of which kubectl took {applied_s:.0f} s",
        "under 60 s",
    )
    space.until_calm()
    time.sleep(REST_S)
    before = len(space.kubernetes.operator_writes())
    time.sleep(QUIET_S)
    writes = len(space.kubernetes.operator_writes()) - before
    yield _figure(
        f"API writes in {QUIET_S} idle seconds with them, but the Lease", str(writes), "0"
    )
    peak = f"{_operator_mib(space, 'VmHWM'):.1f} MiB"
    yield _figure("Peak resident memory of the operator with them", peak, "under 64 MiB")


def kubernetes(bench: Bench) -> Iterator[Figure]:
    """on the lab: time until Ready, memory, and a rolling restart"""
    with with_operator() as cluster:
        cluster.require_lab()
        seconds = []
        for _ in range(CREATIONS - 1):
            with scratch_namespace(cluster) as space:
                seconds.append(_seconds_until_ready(space))
        with scratch_namespace(cluster) as space:
            seconds.append(_seconds_until_ready(space))
            ready = f"{statistics.median(seconds):.1f} s"
            yield _figure("Three brokers, a topic and a group: apply to Ready", ready, "under 30 s")
            time.sleep(REST_S)
            broker = max(_memory_mib(space, pod) for pod in space.names("pods"))
            yield _figure(
                "Resident memory of an idle broker pod", f"{broker:.1f} MiB", "under 30 MiB"
            )
            operator = f"{_operator_mib(space):.1f} MiB"
            yield _figure("Resident memory of the operator", operator, "under 30 MiB")
            yield from _roll(bench, space)


def many_topics(bench: Bench) -> Iterator[Figure]:
    """on the lab: 1,000 Topic resources"""
    with with_operator() as cluster, scratch_namespace(cluster) as space:
        cluster.require_lab()
        _seconds_until_ready(space)
        yield from _many_topics(bench, space)
