"""Runs a made-up shop on three brokers, and takes pictures of every page of its console.

    PYTHONPATH=tests .cache/python/bin/python -m console.screenshots DIRECTORY [SECONDS]

The shop first works for five minutes, or so many seconds, to fill the charts.
Copy its queues-light.png to docs/console.png to update the manual's picture.
"""

import json
import math
import random
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from console.browser import Http, address, chromium, tab
from console.queues import declare, fail, job
from harness.batches import Record
from harness.cluster import Cluster
from harness.share import ACCEPT, RELEASE, Queue

PAGES = {
    "queues": "/",
    "queue": address("/queue", group="thumbnails"),
    "jobs": address("/jobs", group="thumbnails"),
    "dead-letters": "/dead-letters",
    "letters": address("/letters", group="billing"),
    "job": address("/job", group="billing", topic="billing-dead", partition=0, offset=3),
    "topics": "/topics",
    "topic": address("/topic", name="billing"),
    "consumer-groups": "/consumer-groups",
    "brokers": "/brokers",
    "missing": address("/queue", group="gone"),
}
LOOKS: dict[str, dict[str, Any]] = {
    "light": {"viewport": {"width": 1280, "height": 720}},
    "dark": {"viewport": {"width": 1280, "height": 720}, "color_scheme": "dark"},
    "phone": {"viewport": {"width": 390, "height": 800}, "is_mobile": True},
}


def order() -> Record:
    customer = random.randrange(1000, 9999)
    value = {"order": random.getrandbits(62), "customer": customer, "total": 49.9, "paid": False}
    return job(
        json.dumps(value),
        f"customer-{customer}",
        kind=random.choice(["mail", "invoice", "invoice", "refund"]),
        guichet_priority=random.choice("444447"),
        guichet_tenant=random.choice(["acme", "acme", "acme", "globex", "globex", "initech"]),
    )


def producer(queue: Queue, rate: int, period_s: int) -> Callable[[], None]:
    def step() -> None:
        count = round(rate * (1 + 0.5 * math.sin(time.monotonic() * math.tau / period_s)))
        queue.client.produce(queue.topic.name, [order() for _ in range(count)])

    return step


def worker(queue: Queue, rate: int, failing: float) -> Callable[[], None]:
    """It holds the jobs of one step until the next."""
    member, held = queue.member(), list[int]()

    def step() -> None:
        acks = [(it, it, RELEASE if random.random() < failing else ACCEPT) for it in held]
        member.heartbeat()
        reply = member.fetch(acks={0: acks}, MaxRecords=rate, ShareAcquireMode=1, MaxWaitMs=0)
        held[:] = sorted(reply.held)

    return step


@contextmanager
def shop(directory: Path) -> Iterator[str]:
    """Returns the console's address."""
    with Cluster(directory, http=True) as cluster:
        steps = []
        for name, rate, period_s, workers, each, failing in [
            ("billing", 12, 170, 3, 5, 0.0),
            ("emails", 20, 110, 4, 6, 0.0),
            ("thumbnails", 16, 200, 3, 5, 0.1),
            ("webhooks", 6, 80, 2, 4, 0.2),
            ("search-index", 4, 140, 0, 0, 0.0),
        ]:
            queue = declare(cluster, name)
            if name == "billing":
                fail(queue, [order() for _ in range(412)]).leave()
            steps.append(producer(queue, rate, period_s))
            steps += [worker(queue, each, failing) for _ in range(workers)]
        declare(cluster, "nightly-exports", partitions=3, paused=True).write(38)
        for group, offset in [("analytics", 20), ("audit-trail", 400)]:
            partitions = [{"PartitionIndex": 0, "CommittedOffset": offset}]
            topics = [{"Name": "billing", "Partitions": partitions}]
            commit = {"GroupId": group, "GenerationIdOrMemberEpoch": -1, "Topics": topics}
            cluster.client.call("OffsetCommit", 8, to=cluster.coordinator(group).address, **commit)

        origin, closing = f"http://{cluster.brokers[0].http_address}", threading.Event()

        def work() -> None:
            while not closing.wait(1 - time.monotonic() % 1):
                for step in steps:
                    step()
                Http(origin).get("/")

        working = threading.Thread(target=work)
        working.start()
        try:
            yield origin
        finally:
            closing.set()
            working.join()


def shoot(origin: str, directory: Path) -> None:
    with chromium() as browser:
        for look, options in LOOKS.items():
            with tab(browser, origin, **options) as page:
                for name, path in PAGES.items():
                    page.goto(path)
                    page.wait_for_selector("[aria-busy=true]", state="detached")
                    is_whole = name not in ("jobs", "letters")
                    page.screenshot(path=directory / f"{name}-{look}.png", full_page=is_whole)
                page.goto(PAGES["letters"] + "&header=kind%3Dmail")
                page.get_by_role("button", name="Redrive").click()
                page.wait_for_selector("#act-confirm")
                page.screenshot(path=directory / f"redrive-{look}.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data, shop(Path(data)) as console:
        time.sleep(float(sys.argv[2]) if len(sys.argv) > 2 else 280)
        shoot(console, Path(sys.argv[1]))
