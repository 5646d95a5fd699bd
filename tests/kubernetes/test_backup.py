"""A namespace and its volumes are deleted under load, and the cluster is restored from S3."""

import re
import time
from datetime import datetime

import pytest

from harness.archive import BUCKET
from harness.kubernetes import broker_cluster, share_group, topic, until
from harness.lab_store import SOURCE, forwarding_to, give_keys
from harness.workers import Crew, Job

pytestmark = pytest.mark.soak

MAIN = "brokercluster/main"


@pytest.mark.timeout(1200)
def test_every_job_is_accounted_for_after_the_loss_of_a_namespace(
    kubernetes, store, space, tmp_path
):
    def apply(replicas, **spec):
        storage = {"size": "1Gi", "deletionPolicy": "Delete"}
        spec |= {"storage": storage, "podTemplate": forwarding_to(store)}
        cluster = broker_cluster(replicas=replicas, **spec)
        space.apply(cluster, topic("orders"), share_group("billing", "orders"))

    def good_as_of():
        said = space.status(MAIN).get("archive")
        return datetime.fromisoformat(said["goodAsOf"]).timestamp() if said else 0

    def crew(name):
        return Crew(tmp_path / name, f"main.{space.name}.svc:9092", prefix=kubernetes.prefix)

    apply(3, archive={**SOURCE, "interval": "2s"})
    space.until_ready(MAIN, "topic/orders", "sharegroup/billing")
    assert "AWS_ACCESS_KEY_ID is missing" in space.until_reason(MAIN, "Degraded", "ArchiveBehind")
    give_keys(space)
    space.until_reason(MAIN, "Degraded", "AsExpected", timeout=240)
    first_id = space.status(MAIN)["clusterId"]
    with crew("first") as first:
        first.workers("go", "billing", "orders")
        first.feed(first.producer("go", "orders"), lambda n: Job(f"job{n}", partition=n % 3))
        ledger = first.until("some jobs", lambda seen: len(seen.accepted) > 500)
        sent, accepted, now = set(ledger.sent), set(ledger.accepted), time.time()
        until("a point", lambda: good_as_of() > now)
        assert "is whole" in space.kubectl(
            "exec", "main-0", "-cbroker", "--", "guichet", "archive", "verify"
        )
        space.delete(waiting=True)
    attempted = first.ledger.attempted()

    kubernetes.lab("recycle")
    space.create()
    give_keys(space)
    apply(2, restoreFrom={**SOURCE, "url": f"s3://{BUCKET}/misspelt"})
    assert "has no point" in space.until_reason(MAIN, "Stalled", "InvalidSpec")
    apply(2, restoreFrom=SOURCE, archive={**SOURCE, "url": f"s3://{BUCKET}/second"})
    space.until_ready(MAIN, "topic/orders", "sharegroup/billing")
    assert space.status(MAIN)["clusterId"] != first_id
    peek = ("exec", "main-0", "-cbroker", "--", "guichet", "peek", "orders", "-n", "1000000")
    stored = re.findall(r"job\d+", space.kubectl(*peek))
    assert sent <= set(stored) and len(stored) == len(set(stored))
    with crew("second") as second:
        second.workers("go", "billing", "orders")
        second.until("every job", lambda seen: set(stored) <= attempted | seen.accepted)
        records = lambda: space.status("sharegroup/billing")["records"]  # noqa: E731
        until("an empty queue", lambda: records()["acknowledged"] == len(stored))
        assert not accepted & second.ledger.deliveries.keys()
    until("a point of the new cluster", good_as_of)
