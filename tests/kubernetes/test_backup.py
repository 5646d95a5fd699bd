"""A namespace and its volumes are deleted under load, and the cluster is restored from S3."""

import re
import time
from datetime import datetime

import pytest

from harness import paths
from harness.archive import BUCKET, KEYS, MINIO_ENVIRONMENT
from harness.kubernetes import broker_cluster, scratch_namespace, share_group, topic, until
from harness.workers import Crew, Job

pytestmark = pytest.mark.soak

MAIN = "brokercluster/main"
IMAGE = "docker.io/library/store:1"
CONFINED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "runAsUser": 65532,
    "seccompProfile": {"type": "RuntimeDefault"},
}


def container(name, *command, **more):
    return {"name": name, "image": IMAGE, "command": command, "securityContext": CONFINED, **more}


@pytest.fixture
def store(kubernetes):
    """The address of an S3 server in another namespace."""
    kubernetes.require_lab()
    programs = paths.program("minio"), paths.installed(paths.DRIVERS / "go/forward")
    kubernetes.lab("load", IMAGE, *programs)
    variables = {**MINIO_ENVIRONMENT, "HOME": "/tmp"}
    mounts = {"data": "/data", "home": "/tmp"}
    server = container(
        *("minio", "minio", "server", "/data"),
        env=[{"name": name, "value": value} for name, value in variables.items()],
        volumeMounts=[{"name": name, "mountPath": path} for name, path in mounts.items()],
        readinessProbe={"httpGet": {"path": "/minio/health/ready", "port": 9000}},
    )
    # Mounting a directory makes it, and so the bucket.
    bucket = container("bucket", "minio", "--version")
    bucket["volumeMounts"] = [{"name": "data", "mountPath": "/bucket", "subPath": BUCKET}]
    volumes = [{"name": name, "emptyDir": {}} for name in mounts]
    spec = {"initContainers": [bucket], "containers": [server], "volumes": volumes}
    with scratch_namespace(kubernetes) as space:
        space.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "s3"}, "spec": spec})
        space.kubectl("wait", "--for=condition=Ready", "--timeout=2m", "pod/s3")
        yield f"{space.status('pod/s3')['podIP']}:9000"


@pytest.mark.timeout(1200)
def test_every_job_is_accounted_for_after_the_loss_of_a_namespace(
    kubernetes, store, space, tmp_path
):
    def apply(replicas, **spec):
        beside = container("forward", "forward", "9000", store, restartPolicy="Always")
        storage = {"size": "1Gi", "deletionPolicy": "Delete"}
        spec |= {"storage": storage, "podTemplate": {"spec": {"initContainers": [beside]}}}
        cluster = broker_cluster(replicas=replicas, **spec)
        space.apply(cluster, topic("orders"), share_group("billing", "orders"))

    def give_keys():
        keys = {**KEYS, "AWS_ENDPOINT_URL": "http://127.0.0.1:9000"}
        space.apply(
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": keys}
        )

    def good_as_of():
        said = space.status(MAIN).get("archive")
        return datetime.fromisoformat(said["goodAsOf"]).timestamp() if said else 0

    def crew(name):
        return Crew(tmp_path / name, f"main.{space.name}.svc:9092", prefix=kubernetes.prefix)

    source = {"url": f"s3://{BUCKET}/main", "secretName": "keys"}
    apply(3, archive={**source, "interval": "2s"})
    space.until_ready(MAIN, "topic/orders", "sharegroup/billing")
    assert "AWS_ACCESS_KEY_ID is missing" in space.until_reason(MAIN, "Degraded", "ArchiveBehind")
    give_keys()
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
    give_keys()
    apply(2, restoreFrom={**source, "url": f"s3://{BUCKET}/misspelt"})
    assert "has no point" in space.until_reason(MAIN, "Stalled", "InvalidSpec")
    apply(2, restoreFrom=source, archive={**source, "url": f"s3://{BUCKET}/second"})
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
