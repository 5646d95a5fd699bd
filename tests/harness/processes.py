"""Child processes and the loopback ports that they listen on."""

import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from harness.wait import DEADLINE_S

LOOPBACK = "127.0.0.1"

Command = Sequence[str | Path]


class Port:
    """A free port that stays ours while its server is down.

    The socket is bound but never listens. So the kernel gives the port to nobody else, a server
    with SO_REUSEADDR can listen on it, and meanwhile connections are refused.
    """

    def __init__(self) -> None:
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind((LOOPBACK, 0))
        self.number: int = self._socket.getsockname()[1]

    def __str__(self) -> str:
        return f"{LOOPBACK}:{self.number}"

    def close(self) -> None:
        self._socket.close()


def spawn(command: Command, log: Path) -> subprocess.Popen[bytes]:
    with log.open("ab") as output:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)


def run(
    command: Command, *, stdin: str = "", check: bool = True, timeout: float = 2 * DEADLINE_S
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end. A failure shows what it printed."""
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=timeout)
    if check and done.returncode != 0:
        words = " ".join(map(str, command))
        raise AssertionError(f"{words} exited with {done.returncode}\n{done.stdout}{done.stderr}")
    return done


def tail(log: Path, lines: int = 40) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-lines:])
