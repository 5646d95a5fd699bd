from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from harness.cluster import Cluster
from harness.declared import Declared
from harness.workers import Crew


@pytest.fixture
def declare(cluster: Cluster, tmp_path: Path) -> Iterator[Callable[..., Declared]]:
    """Declares a group on the test's three brokers. All groups read the one topic."""
    with ExitStack() as stack:

        def make(group: str = "billing", **options: Any) -> Declared:
            crew = stack.enter_context(Crew(tmp_path / group, cluster.bootstrap))
            return Declared(cluster, crew, group, **options)

        yield make
