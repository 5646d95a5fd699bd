"""One Kubernetes with the operator for the whole run, and a namespace for each test."""

from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from harness.kubernetes import (
    Kubernetes,
    Namespace,
    open_quickstart,
    scratch_namespace,
    with_operator,
)
from harness.lab_store import s3_server
from harness.workers import Crew


@pytest.fixture(scope="session")
def kubernetes() -> Iterator[Kubernetes]:
    with with_operator() as kubernetes:
        yield kubernetes


@pytest.fixture
def space(kubernetes: Kubernetes) -> Iterator[Namespace]:
    with scratch_namespace(kubernetes) as space:
        yield space


@pytest.fixture
def quickstart(space: Namespace) -> Namespace:
    """Has the open cluster `main` of three brokers, the topic `orders` and the group `billing`."""
    space.apply(*open_quickstart())
    space.until_ready("brokercluster/main", "topic/orders", "sharegroup/billing")
    space.until_calm()
    return space


@pytest.fixture
def crew(space: Namespace, tmp_path: Path) -> Iterator[Crew]:
    """Clients of the cluster `main`."""
    with Crew(tmp_path, f"main.{space.name}.svc:9092", prefix=space.kubernetes.prefix) as crew:
        yield crew


@pytest.fixture
def store(kubernetes: Kubernetes) -> Iterator[str]:
    with s3_server(kubernetes) as address:
        yield address


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    arguments = getattr(item, "funcargs", {}).values()
    spaces = {each.name: each for each in arguments if isinstance(each, Namespace)}
    if report.failed and spaces:
        for space in [*spaces.values(), next(iter(spaces.values())).kubernetes.system]:
            report.sections.append((space.name, space.diagnosis()))
    return report
