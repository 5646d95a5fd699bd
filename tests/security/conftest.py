from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from harness.secured import SecuredCluster


@pytest.fixture
def secured(tmp_path: Path) -> Iterator[Callable[..., SecuredCluster]]:
    """Makes a cluster. Afterwards, no log of its brokers may hold a secret."""
    clusters: list[SecuredCluster] = []
    with ExitStack() as stack:

        def make(size: int, *flags: str, **options: Any) -> SecuredCluster:
            cluster = SecuredCluster(tmp_path / "cluster", size, *flags, **options)
            clusters.append(stack.enter_context(cluster))
            return cluster

        yield make

    for cluster in clusters:
        files = [cluster.token_file, *cluster.passwords.iterdir()]
        files += cluster.directory.rglob("tls.key")
        secrets = [word for file in files for word in file.read_text().split() if len(word) > 20]
        for broker in cluster.brokers:
            log = broker.log.read_text()
            assert not [secret for secret in secrets if secret in log]
