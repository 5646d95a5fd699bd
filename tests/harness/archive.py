"""Clusters with an archive, and a real S3 server on loopback."""

import json
import signal
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness import aws, paths, processes, wait
from harness.cluster import Broker, Cluster

BUCKET = "backups"
KEYS = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy-secret"}
MINIO_ENVIRONMENT = {
    "MINIO_ROOT_USER": KEYS["AWS_ACCESS_KEY_ID"],
    "MINIO_ROOT_PASSWORD": KEYS["AWS_SECRET_ACCESS_KEY"],
    "MINIO_BROWSER": "off",
    "MINIO_UPDATE": "off",
    "MINIO_PROMETHEUS_AUTH_TYPE": "public",
}


def cluster_with(directory: Path, size: int, *flags: object, http: bool = False) -> Cluster:
    """Every broker gets the flags."""

    def new_broker(id: int, directory: Path, token_file: Path) -> Broker:
        broker = Broker(id, directory, token_file)
        broker.command += map(str, flags)
        return broker

    return Cluster(directory, size, new_broker, http=http)


def lose(cluster: Cluster) -> None:
    """All brokers end at once, and nobody reads their disks again."""
    for broker in cluster.brokers:
        broker.kill()


def archive_status(cluster: Cluster) -> dict[str, Any]:
    return cluster.status().get("archive") or {}


def await_point(cluster: Cluster, timeout: float = wait.DEADLINE_S) -> str:
    """Until the archive has all that is confirmed by now. Returns a time that chooses it."""
    now_ms = time.time() * 1000

    def is_good() -> bool:
        status = archive_status(cluster)
        assert (status.get("goodUnixMs") or 0) > now_ms, status
        return True

    wait.until("a point", is_good, every=0.3, ignoring=(AssertionError,), timeout=timeout)
    return datetime.now(UTC).isoformat()


def points(url: str, *flags: str | Path) -> list[dict[str, Any]]:
    """The newest first."""
    listed = processes.run([paths.GUICHET, "archive", "list", url, "-n1000", "--json", *flags])
    return [json.loads(line) for line in listed.stdout.splitlines()]


def write_keys(directory: Path, keys: dict[str, str]) -> Path:
    directory.mkdir(exist_ok=True)
    for name, value in keys.items():
        (directory / name).write_text(f"{value}\n")
    return directory


class S3:
    """MinIO, with one bucket. `keys` is the directory for a broker's flag."""

    def __init__(self, directory: Path):
        self.data, self._log, self._port = directory / "s3", directory / "s3.log", processes.Port()
        (self.data / BUCKET).mkdir(parents=True)
        endpoint = {"AWS_ENDPOINT_URL": f"http://{self._port}", "AWS_REGION": aws.REGION}
        self.keys = write_keys(directory / "keys", KEYS | endpoint)
        self.start()

    def start(self) -> None:
        variables = {**MINIO_ENVIRONMENT, "HOME": str(self.data.parent)}
        command = ["env", "-i", *(f"{name}={value}" for name, value in variables.items())]
        command += [paths.program("minio"), "server", f"--address={self._port}", str(self.data)]
        self._log.write_text("")
        self.process = processes.spawn(command, self._log)
        wait.until("MinIO", lambda: "API:" in self._log.read_text())

    def points(self, url: str) -> list[dict[str, Any]]:
        return points(url, "--keys", self.keys)

    def verify(self, url: str) -> None:
        processes.run([paths.GUICHET, "archive", "verify", url, "--keys", self.keys])

    def requests(self) -> int:
        """Of the S3 API, so far."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self._port}/minio/metrics/v3/api/requests") as page:
            lines = page.read().decode().splitlines()
        counts = (it.split()[-1] for it in lines if it.startswith("minio_api_requests_total{"))
        return round(sum(map(float, counts)))

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    @contextmanager
    def hanging(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def close(self) -> None:
        self.kill()
        self._port.close()
