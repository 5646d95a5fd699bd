"""Fixtures for every test, the logs of a failed one, and the list of what was skipped."""

import os
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import processes, shared
from harness.client import BROKER
from harness.cluster import Cluster
from harness.kafka import SETTINGS, Kafka
from harness.paths import NotInstalled

# Names the directory of this run's shared servers. pytest-xdist's workers inherit it.
RUN_DIRECTORY = "GUICHET_TEST_RUN"
_servers: list[object] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--only",
        choices=["kafka", "guichet"],
        help="play differential scenarios on one side and compare nothing; -rP shows what it saw",
    )


def _is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def pytest_configure(config: pytest.Config) -> None:
    if not _is_worker(config):
        os.environ[RUN_DIRECTORY] = tempfile.mkdtemp(prefix="guichet-test-")


def pytest_unconfigure(config: pytest.Config) -> None:
    if _is_worker(config):
        return
    directory = Path(os.environ[RUN_DIRECTORY])
    shared.stop_all(directory)
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    stats = reporter.stats if reporter else {}
    if (stats.get("failed") or stats.get("error")) and any(directory.iterdir()):
        for data in [*directory.glob("*/data"), *directory.glob("*/broker-?")]:
            shutil.rmtree(data, ignore_errors=True)
        print(f"The logs of the shared servers are in {directory}")
    else:
        shutil.rmtree(directory, ignore_errors=True)
    if skips := os.environ.get("GUICHET_TEST_SKIPS"):
        with open(skips, "a") as file:
            for report in stats.get("skipped", []):
                print(f"{report.nodeid.partition('::')[0]}: {report.longrepr[2]}", file=file)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if call.excinfo is not None and isinstance(call.excinfo.value, NotInstalled):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), 0, str(call.excinfo.value))
    elif report.failed and (directory := getattr(item, "funcargs", {}).get("tmp_path")):
        for log in sorted(directory.rglob("*.log")):
            if len(log.relative_to(directory).parts) <= 2:
                report.sections.append((str(log), processes.tail(log, 25)))
    return report


def _start_kafka(directory: Path) -> tuple[str, list[int]]:
    settings = {
        # Kafka's retention goes by the records' timestamps, so a check of it would delete the old
        # ones that tests write, if it fell between a write and its read. The first never comes.
        "log.initial.task.delay.ms": str(2**31 - 1),
        "transaction.state.log.num.partitions": "2",
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": "500",
    }
    kafka = Kafka(directory, settings=SETTINGS | settings)
    _servers.append(kafka)
    return kafka.bootstrap, [kafka.process.pid]


def _start_guichet(directory: Path) -> tuple[str, list[int]]:
    cluster = Cluster(directory, size=1)
    _servers.append(cluster)
    alike = "group.initial.rebalance.delay.ms"
    cluster.client.configure(BROKER, "", {alike: SETTINGS[alike]})
    return cluster.bootstrap, [broker.process.pid for broker in cluster.brokers if broker.process]


@pytest.fixture(scope="session")
def kafka() -> str:
    """The address of this run's Apache Kafka, or of the one that GUICHET_TEST_KAFKA names."""
    given = os.environ.get("GUICHET_TEST_KAFKA")
    return given or shared.address(Path(os.environ[RUN_DIRECTORY]), "kafka", _start_kafka)


@pytest.fixture(scope="session")
def guichet() -> str:
    """The address of this run's single Guichet broker, for tests that break nothing."""
    return shared.address(Path(os.environ[RUN_DIRECTORY]), "guichet", _start_guichet)


@pytest.fixture(scope="session")
def peers(request: pytest.FixtureRequest) -> dict[str, str]:
    only = request.config.getoption("--only")
    return {
        name: request.getfixturevalue(name) for name in ([only] if only else ["kafka", "guichet"])
    }


@pytest.fixture
def make_cluster(tmp_path: Path) -> Iterator[Callable[[int], Cluster]]:
    with ExitStack() as stack:
        yield lambda size: stack.enter_context(
            Cluster(Path(tempfile.mkdtemp(prefix="cluster-", dir=tmp_path)), size)
        )


@pytest.fixture
def cluster(make_cluster: Callable[[int], Cluster]) -> Cluster:
    """Three brokers for this test alone."""
    return make_cluster(3)
