"""Real processes, stock clients and seeded faults."""

import os
import signal
import subprocess
import sys

import pytest

from chaos import network
from harness import paths, release, transactors

SEED = int(os.environ.get("GUICHET_TEST_SEED", 1))


def campaign(directory, faults, pause_ms, seed=SEED):
    paths.installed(paths.DRIVERS / "go/jobs")
    paths.installed(paths.DRIVERS / "go/transactions")
    paths.installed(paths.DRIVERS / "go/sqs")
    run_isolated("chaos.campaign", directory, str(seed), str(faults), str(pause_ms))


def run_isolated(module, *arguments):
    network.require_namespaces()
    command = [sys.executable, "-um", module, *arguments]
    process = subprocess.Popen(
        [*network.ISOLATED, *command], cwd=paths.ROOT / "tests", start_new_session=True
    )
    try:
        assert process.wait() == 0
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def test_one_fault_of_each_kind_loses_nothing(tmp_path):
    campaign(tmp_path, 16, pause_ms=200)


@pytest.mark.parametrize("fault", ["running", pytest.param("restarted", marks=pytest.mark.soak)])
def test_clients_leave_a_broker_that_has_lost_its_peers(tmp_path, fault):
    paths.installed(paths.KAFKA_JARS)
    run_isolated("chaos.cut_off", tmp_path, fault)


@pytest.mark.soak
@pytest.mark.timeout(2400)
@pytest.mark.parametrize("seed", [SEED, SEED + 1])
def test_200_faults_lose_nothing(tmp_path, seed):
    campaign(tmp_path, 200, pause_ms=10, seed=seed)


@pytest.mark.soak
@pytest.mark.timeout(1200)
def test_100_faults_between_two_releases_lose_nothing(tmp_path):
    paths.installed(paths.DRIVERS / "go/jobs")
    paths.installed(release.guichet())
    run_isolated("chaos.mixed", tmp_path, str(SEED), "100")


@pytest.mark.parametrize(
    ("states", "partitions", "verdicts"),
    [
        (["committed", "aborted", "committing"], ["0a 1a", "0a 1a"], []),
        (["committed", "committing"], ["0a 1a 0b 1b", "0a 1a 0b 1b"], []),
        (["aborted"], ["0a 1a", "0a 1a"], ["aborted read"]),
        ([], ["0a", ""], ["aborted read"]),
        (["committed"], ["", ""], ["lost write"]),
        (["committing"], ["0a 1a", ""], ["torn transaction"]),
        (["committed"], ["0a 1a", "0a 1a 1a"], ["torn transaction"]),
        (["committed", "committed"], ["0a 1a 0b 1b", "0a 0b 1a 1b"], ["out of order"]),
    ],
)
def test_the_check_of_transactions_names_each_anomaly(states, partitions, verdicts):
    """`1b` is the second item of the second transaction."""
    names = {letter: f"writer-{n}" for n, letter in enumerate("abc")}
    reads = {
        index: [transactors.Read(at, it[0], names[it[1]]) for at, it in enumerate(text.split())]
        for index, text in enumerate(partitions)
    }
    broken = transactors.broken_promises(dict(zip(names.values(), states, strict=False)), reads, 2)
    assert [each.partition(":")[0] for each in broken] == verdicts
