import os
from pathlib import Path

import pytest

from harness import shared
from harness.cluster import Broker, Cluster
from sqs.queues import Api, Queue

_started: list[Cluster] = []


class _Running(Broker):
    """A broker that another process of this run may have started."""

    up = True

    def __init__(self, id: int, addresses: str):
        self.id = id
        self.address, self.peer_address, self.http_address = addresses.split(",")


def _start(directory: Path) -> tuple[str, list[int]]:
    _started.append(cluster := Cluster(directory, http=True))
    addresses = (f"{it.address},{it.peer_address},{it.http_address}" for it in cluster.brokers)
    return ";".join(addresses), [it.process.pid for it in cluster.brokers if it.process]


@pytest.fixture(scope="session")
def common() -> Cluster:
    """This run's three brokers, for tests that break nothing and give their queues new names."""
    run = Path(os.environ[shared.RUN_DIRECTORY])
    addresses = shared.address(run, "sqs", _start).split(";")
    return Cluster.of(run / "sqs", [_Running(*each) for each in enumerate(addresses)])


@pytest.fixture
def sqs(common: Cluster) -> Api:
    return Api.of(common.brokers)


@pytest.fixture
def queue(sqs: Api) -> Queue:
    return sqs.create()


@pytest.fixture(scope="session")
def empty(common: Cluster) -> Queue:
    """For calls that are refused, and so leave it as it is."""
    return Api.of(common.brokers).create()
