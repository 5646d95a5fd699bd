"""The workers in examples/workers."""

import sys

import pytest
import yaml

from harness import java, paths, processes, wait
from harness.cluster import resource
from harness.secured import SecuredCluster

COMMANDS = {
    "java": lambda: java.command("Worker"),
    "python": lambda: [sys.executable, paths.ROOT / "examples/workers/python/worker.py"],
    "go": lambda: [paths.installed(paths.DRIVERS / "go/worker")],
}
# A JVM that is ended by a signal says so, even after its shutdown hooks.
EXITS = {"java": 143, "python": 0, "go": 0}


def settles_jobs_and_leaves(cluster, language, variable):
    def group():
        return cluster.status("--group", "billing")

    def settled():
        figures = group().get("figures") or {}
        return [figures.get(name) for name in ("acknowledged", "deadLettered", "backlog")]

    log = cluster.directory / "worker.log"
    worker = processes.spawn(["env", variable, *COMMANDS[language]()], log)
    try:
        wait.until_equal(settled, [2, 1, 0], every=0.3)
        worker.terminate()
        assert worker.wait(wait.DEADLINE_S) == EXITS[language]
    finally:
        worker.kill()
    assert group()["members"] == 0
    billed = [line for line in log.read_text().splitlines() if line.startswith("billed")]
    assert billed == ["billed tea", "billed cake"]


def with_orders(cluster):
    cluster.apply(
        resource("Topic", "orders", partitions=1),
        resource("ShareGroup", "billing", topics=["orders"]),
    )
    cluster.client.produce("orders", [b"tea", b"", b"cake"])
    return cluster


@pytest.mark.parametrize("language", COMMANDS)
def test_a_worker_settles_each_job_and_leaves_on_sigterm(make_cluster, language):
    cluster = with_orders(make_cluster(1))
    settles_jobs_and_leaves(cluster, language, f"BOOTSTRAP_SERVERS={cluster.bootstrap}")


@pytest.mark.parametrize(
    "mechanism", ["SCRAM-SHA-512", pytest.param("SCRAM-SHA-256", marks=pytest.mark.soak)]
)
@pytest.mark.parametrize("language", COMMANDS)
def test_a_worker_logs_in_with_a_mounted_secret(tmp_path, language, mechanism):
    user = yaml.safe_load((paths.ROOT / "examples/quickstart/user.yaml").read_text())
    name, password = user["metadata"]["name"], 'a "brought" pass\\word'
    with SecuredCluster(tmp_path / "cluster", 1) as cluster:
        (cluster.passwords / name).write_text(password)
        login = cluster.user(name, **user["spec"])
        secret = {
            "bootstrap.servers": cluster.bootstrap,
            "sasl.mechanism": mechanism,
            "username": name,
            "password": password,
            "ca.crt": login.ca.read_text(),
        }
        for key, value in secret.items():
            (tmp_path / key).write_text(value)
        settles_jobs_and_leaves(with_orders(cluster), language, f"USER_SECRET={tmp_path}")
