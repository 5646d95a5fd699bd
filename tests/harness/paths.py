"""Where the programs under test, and those that test them, are."""

import os
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("GUICHET_TEST_CACHE", ROOT / ".cache"))
BINARIES = Path(os.environ.get("GUICHET_BIN_DIR", ROOT / "target/debug")).resolve()
GUICHET = BINARIES / "guichet"
KAFKA_JARS = CACHE / "kafka"
DRIVERS = ROOT / "target/test-clients"


class NotInstalled(Exception):
    """This machine lacks something. A test that raises it counts as skipped."""


def installed(path: Path) -> Path:
    if not path.exists():
        raise NotInstalled(f"tests/install did not make {path}")
    return path


def program(name: str) -> str:
    found = shutil.which(name)
    if found is None:
        raise NotInstalled(f"{name} is not on the PATH")
    return found
