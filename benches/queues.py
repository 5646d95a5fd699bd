"""What sets Guichet's queues apart: even spread, no stall and key order."""

import random
import time
from collections import defaultdict
from collections.abc import Iterator

from bench import Bench, Figure, Peer, spread_of
from harness.ledger import Ledger
from harness.share import await_no_lag
from harness.workers import Job
from scale import await_workers

JOB_MS = 50
RAMP_S, WINDOW_S = 3, 10
ROUNDS = 3


def _healthy_per_second(ledger: Ledger, stuck: str, from_ms: int) -> float:
    """A worker reports a poll's jobs when it gets them, and then does them one after another."""
    free_at: dict[str, int] = defaultdict(int)
    done = set()
    for each in sorted(ledger.all_deliveries(), key=lambda each: each.at_ms):
        free_at[each.worker] = finished = max(free_at[each.worker], each.at_ms) + JOB_MS
        healthy = each.job.startswith("job") and each.worker != stuck
        if healthy and from_ms <= finished < from_ms + WINDOW_S * 1000:
            done.add(each.job)
    return len(done) / WINDOW_S


def spread(bench: Bench) -> Iterator[Figure]:
    """200 workers with 50 ms jobs on one partition; then with poison pills and a stuck worker"""
    count = bench.size(200)
    ideal = count * 1000 / JOB_MS

    def rate(peer: Peer, troubled: bool) -> float:
        queue = peer.queue()
        total = int(ideal * (RAMP_S + WINDOW_S + 5))
        work = [
            Job(f"pill{n}", "release") if troubled and n % 100 == 50 else Job(f"job{n}")
            for n in range(total)
        ]
        with peer.crew() as crew:
            stuck = ""
            if troubled:
                stuck = crew.workers("python", queue, queue, work_ms=3_600_000).name + "-0"
                peer.produce(queue, [Job("first").value()])
                crew.until("a worker to get stuck", lambda seen: seen.deliveries)
            acks = "poll" if troubled else "implicit"
            crew.workers("java", queue, queue, count=count, work_ms=JOB_MS, acks=acks)
            await_workers(peer, queue, count + troubled)
            crew.produce("java", queue, work, size=100)
            from_ms = time.time_ns() // 1_000_000 + RAMP_S * 1000
            time.sleep(RAMP_S + WINDOW_S + 0.5)
            return _healthy_per_second(crew.ledger, stuck, from_ms)

    results = bench.on_both(lambda peer: (rate(peer, False), rate(peer, True)))
    yield Figure(
        f"Jobs a second, {count} workers with {JOB_MS} ms jobs on one partition",
        {peer: f"{calm:,.0f} ({calm / ideal:.0%} of ideal)" for peer, (calm, _) in results.items()},
        "90%",
    )
    yield Figure(
        "Healthy jobs a second, with 1% poison pills and one stuck worker",
        {
            peer: f"{rough:,.0f} ({rough / calm:.0%} of that)"
            for peer, (calm, rough) in results.items()
        },
        "90%",
    )


def key_order(bench: Bench) -> Iterator[Figure]:
    """the rate with `ordering: Key` over 10,000 keys, and without"""
    total, keys = bench.size(500_000), bench.size(10_000)
    chance = random.Random(1)
    work = [Job(f"job{n}", key=f"key{chance.randrange(keys)}") for n in range(total)]

    def rate(peer: Peer, ordering: str, codec: str, work: list[Job], workers: int = 8) -> float:
        queue = peer.queue(ordering=ordering)
        with peer.crew() as crew:
            crew.produce("go", queue, work, size=100, settings={"compression.type": codec})
            crew.workers("go", queue, queue, count=workers, acks="implicit")
            await_no_lag(peer, queue)
            times = [each.at_ms for each in crew.ledger.all_deliveries()]
        return len(work) * 1000 / (max(times) - min(times))

    for codec, form in [("none", "uncompressed"), ("snappy", "compressed")]:
        rates, shares = [], []
        for _ in range(ROUNDS):
            with bench.guichet() as peer:
                unordered, ordered = (rate(peer, each, codec, work) for each in ("None", "Key"))
            rates.append(ordered)
            shares.append(ordered / unordered)
        shown = f"{spread_of(rates, ',.0f')}, or {spread_of(shares, '.0%')} of the unordered"
        name = f"Jobs a second in key order, {keys:,} keys, {form} batches of 1 MB"
        yield Figure(name, {"guichet": shown}, "70%")

    chain = [Job(f"job{n}", key="one") for n in range(100)]
    with bench.guichet() as peer:
        alone = rate(peer, "Key", "none", chain, workers=1)
    yield Figure("Jobs a second of one key, franz-go on its defaults", {"guichet": f"{alone:,.0f}"})
