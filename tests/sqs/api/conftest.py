from collections.abc import Iterator

import pytest

from harness.cluster import Cluster
from sqs.queues import Api, Queue


@pytest.fixture(scope="package")
def common(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    """For tests that break nothing. Not for the whole run, since idle debug builds cost CPU."""
    with Cluster(tmp_path_factory.mktemp("sqs"), http=True) as cluster:
        yield cluster


@pytest.fixture
def sqs(common: Cluster) -> Api:
    return Api.of(common.brokers)


@pytest.fixture
def queue(sqs: Api) -> Queue:
    return sqs.create()


@pytest.fixture
def wide(common: Cluster, sqs: Api) -> Queue:
    """Each broker leads one of its partitions."""
    queue = sqs.create()
    common.client.add_partitions(queue.name, len(common.brokers))
    return queue


@pytest.fixture(scope="package")
def empty(common: Cluster) -> Queue:
    """For calls that are refused, and so leave it as it is."""
    return Api.of(common.brokers).create()
