import pytest

from harness.client import BROKER
from harness.cluster import Cluster


@pytest.fixture
def steady_leaders(cluster: Cluster) -> None:
    """For raw requests to a remembered address: a log otherwise moves to its preferred leader a few
    seconds after that broker has joined or come back."""
    cluster.client.configure(BROKER, "", {"auto.leader.rebalance.enable": "false"})
