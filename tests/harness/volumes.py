"""Small file systems that really fill, and that outlive the broker on them."""

import errno
import os
import subprocess
from pathlib import Path
from typing import Self

from harness import paths


class Volume:
    """A tmpfs at `link`. It is mounted in the namespace of a process that only waits."""

    def __init__(self, link: Path, mib: int):
        point = link.with_name(f"{link.name}.mount")
        point.mkdir(parents=True)
        script = f'mount -t tmpfs -o size={mib}m none "$0" && echo mounted && exec cat'
        self._holder = subprocess.Popen(
            [paths.program("unshare"), "--map-root-user", "--mount", "sh", "-c", script, point],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout is not None
        if not self._holder.stdout.readline():
            raise paths.NotInstalled("this machine does not allow a mount namespace")
        link.symlink_to(f"/proc/{self._holder.pid}/root{point.resolve()}")
        self._link, self._filler = link, link / "filler"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._link.unlink()
        self._holder.communicate()

    @property
    def free_bytes(self) -> int:
        volume = os.statvfs(self._link)
        return volume.f_bavail * volume.f_frsize

    def fill(self, leaving: int = 0) -> None:
        """Takes the room as another program would. The broker may be writing meanwhile."""
        with self._filler.open("ab") as filler:
            while (wanted := self.free_bytes - leaving) > 0:
                # In steps: one that meets a write of the broker's gives back all that it took.
                step = min(wanted, max(wanted // 2, 1 << 16))
                try:
                    os.posix_fallocate(filler.fileno(), filler.seek(0, os.SEEK_END), step)
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise

    def make_room(self) -> None:
        self._filler.unlink()
