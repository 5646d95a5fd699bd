"""Finding one's way among many dead letters."""

import random
import time
from collections.abc import Iterator

from bench import Bench, Figure, memory_mib
from harness import batches, wait
from harness.batches import Record
from harness.share import await_no_lag
from harness.workers import jobs

PER_BATCH = 1_000


def letters(bench: Bench) -> Iterator[Figure]:
    """1,000,000 dead letters of 1 KB: the first page, a search, and discarding every other one"""
    total, chance = bench.size(1_000_000), random.Random(1)
    records = [
        Record(
            chance.randbytes(500).hex().encode(),
            None,
            [("kind", b"mail" if n % 2 else b"sms"), ("guichet-expire-at", b"1500000000")],
        )
        for n in range(PER_BATCH)
    ]
    with bench.guichet() as peer:
        cluster, queue = peer.cluster, peer.queue()
        assert cluster

        def timed(command: str, *arguments: str) -> tuple[float, str]:
            began = time.monotonic()
            printed = cluster.guichet(command, queue, *arguments).stdout
            return time.monotonic() - began, printed

        def outstanding() -> int:
            figures = cluster.status("--group", queue).get("figures") or {}
            count: int = figures.get("outstandingLetters") or 0
            return count

        peer.repeat(queue, batches.build(records), total // PER_BATCH)
        wait.until_equal(outstanding, total, every=1)
        page_s, _ = timed("letters", "--header", "kind=mail", "-n", "50")
        with peer.crew() as crew:
            crew.workers("go", queue, queue, acks="implicit")
            crew.produce("go", queue, jobs(100))
            await_no_lag(peer, queue)
            count_s, counted = timed("letters", "--header", "kind=mail", "--count")
        discard_s, _ = timed("discard", "--header", "kind=mail", "--yes")
        assert int(counted) == outstanding() == total // 2
        peak_mib = memory_mib(peer.pid, "VmHWM")
    yield Figure(f"First page of {total:,} letters", {"guichet": f"{page_s * 1000:.0f} ms"}, "1 s")
    yield Figure("Counting them by a header", {"guichet": f"{count_s:.1f} s"})
    yield Figure("Counting and discarding every other one", {"guichet": f"{discard_s:.1f} s"})
    yield Figure("The broker's peak memory meanwhile", {"guichet": f"{peak_mib:.0f} MiB"})
