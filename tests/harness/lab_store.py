"""An S3 server on the lab, which brokers reach on their own loopback."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness import paths
from harness.archive import BUCKET, KEYS, MINIO_ENVIRONMENT
from harness.kubernetes import Json, Kubernetes, Namespace, scratch_namespace

SOURCE = {"url": f"s3://{BUCKET}/main", "secretName": "keys"}
IMAGE = "docker.io/library/store:1"
CONFINED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "runAsUser": 65532,
    "seccompProfile": {"type": "RuntimeDefault"},
}


def container(name: str, *command: str, **more: Json) -> Json:
    return {"name": name, "image": IMAGE, "command": command, "securityContext": CONFINED, **more}


@contextmanager
def s3_server(kubernetes: Kubernetes) -> Iterator[str]:
    """Gives its address, which is in a namespace of its own."""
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


def forwarding_to(address: str) -> Json:
    """The brokers' `podTemplate`."""
    beside = container("forward", "forward", "9000", address, restartPolicy="Always")
    return {"spec": {"initContainers": [beside]}}


def give_keys(space: Namespace) -> None:
    keys = {**KEYS, "AWS_ENDPOINT_URL": "http://127.0.0.1:9000"}
    space.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": keys}
    )
