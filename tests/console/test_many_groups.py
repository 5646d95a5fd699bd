"""The console with as many share groups as a cluster can have."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import pytest

from console.browser import Http
from harness import wait
from harness.client import ok
from harness.cluster import Cluster

GROUPS, TOPICS = 10_000, 100


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_pages_stay_quick_and_small(tmp_path: Path):
    with Cluster(tmp_path, size=1, http=True) as cluster:
        client = cluster.client
        for topic in range(TOPICS):
            client.create_topic(f"t{topic}")

        def join(first: int) -> None:
            with client.connect() as connection:
                for n in range(first, GROUPS, TOPICS):
                    member = {"GroupId": f"g{n:05}", "MemberId": "m", "MemberEpoch": 0}
                    topics = [f"t{first}"]
                    ok(
                        connection.call(
                            "ShareGroupHeartbeat", 1, **member, SubscribedTopicNames=topics
                        )
                    )
            client.produce(f"t{first}", [b"job"])

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(join, range(TOPICS)))
        http = Http(f"http://{cluster.brokers[0].http_address}")
        wait.until("all groups", lambda: "of 10,000" in http.get("/").text, every=1)

        for path in ("/", "/?q=g0999", "/?sort=backlog&page=200", "/queue?group=g05000", "/topics"):
            seconds = []
            for _ in range(10):
                began = time.monotonic()
                answer = http.get(path)
                seconds.append(time.monotonic() - began)
                assert answer.status == 200 and len(answer.text) < 200_000
                time.sleep(0.3)
            print(f"{path}: median {median(seconds):.3f} s, longest {max(seconds):.3f} s")
            assert median(seconds) < 1
