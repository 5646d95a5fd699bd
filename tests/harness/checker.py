"""Runs the history checker in tests/history, whose `Event` defines what these mean."""

import json
from collections.abc import Iterable
from typing import Any

from harness import paths, processes

Event = dict[str, Any]
CHECKER = paths.BINARIES / "guichet-history"


def partition_name(topic: str, partition: int) -> str:
    return f"{topic}-{partition}"


def copy(partition: str, holder: str, records: Iterable[tuple[int, str]]) -> Event:
    """All that `holder` has of a partition that was neither trimmed nor compacted."""
    whole = {"start_offset": 0, "compacted": False, "records": list(records)}
    return {"event": "copy", "partition": partition, "replica": holder, **whole}


def broken_promises(history: Iterable[Event]) -> list[str]:
    assert CHECKER.exists(), f"{CHECKER} is missing: run `cargo build -p guichet-history`"
    lines = "".join(json.dumps(event) + "\n" for event in history)
    done = processes.run([CHECKER], stdin=lines, check=False)
    assert bool(done.returncode) == bool(done.stdout), f"the checker failed: {done.stderr}"
    return done.stdout.splitlines()
