"""Servers that all the processes of one pytest run use, started by the first that needs them."""

import contextlib
import fcntl
import os
import signal
from collections.abc import Callable
from pathlib import Path

Start = Callable[[Path], tuple[str, list[int]]]
"""Starts a server in a directory, and returns its address and its process ids."""


def address(directory: Path, name: str, start: Start) -> str:
    record = directory / f"{name}.server"
    with (directory / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not record.exists():
            found, pids = start(directory / name)
            record.write_text(" ".join([found, *map(str, pids)]))
        return record.read_text().split()[0]


def stop_all(directory: Path) -> None:
    for record in directory.glob("*.server"):
        for pid in record.read_text().split()[1:]:
            with contextlib.suppress(OSError):
                # The server may have died, and its number gone to a stranger.
                if bytes(directory) in Path(f"/proc/{pid}/cmdline").read_bytes():
                    os.kill(int(pid), signal.SIGKILL)
