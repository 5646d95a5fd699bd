"""Writes this version's data directory, archive and chart values. docs/testing.md says when."""

import json
import os
import shutil
import tempfile
import tomllib
from pathlib import Path

from formats import contents, level_2
from harness import paths, processes, wait
from harness.archive import archive_status
from harness.cluster import Broker, Cluster
from placement.helpers import await_removal, declare_brokers

JOURNALED = b"in the journal alone"


def in_the_future(position: int, directory: Path, token_file: Path) -> Broker:
    """Broker 1 comes first. With their clocks decades ahead, nothing in the fixture expires."""
    library = processes.run([paths.program("faketime"), "-m", "-f", "+0", "printenv", "LD_PRELOAD"])
    clock = [f"LD_PRELOAD={library.stdout.strip()}", "FAKETIME=+70y", "DONT_FAKE_MONOTONIC=1"]
    broker = Broker(1 - position, directory, token_file)
    broker.command = ["env", *clock, *broker.command]
    return broker


def kill_as_a_power_cut_would(cluster: Cluster, broker: Broker, topic: str) -> None:
    """Leaves one confirmed record that only the journal has."""
    sizes = {path: path.stat().st_size for path in broker.data.rglob("*.segment")}
    cluster.client.produce(topic, [JOURNALED])
    broker.kill()
    [segment] = [path for path in sizes if JOURNALED in path.read_bytes()]
    os.truncate(segment, sizes[segment])


def make(fixture: Path, scratch: Path) -> None:
    first, second = contents.PARTS
    with Cluster(scratch / "made", 1, in_the_future, http=True) as cluster:
        producers = {first: contents.fill(cluster, first)}
        level_2.fill(cluster, first)
        # Every log moves to the new broker as a snapshot, and so has a checkpoint there.
        old, new = cluster.brokers[0], cluster.add_brokers()[0]
        declare_brokers(cluster, [new])
        await_removal(cluster, old)
        old.kill()
        producers[second] = contents.fill(cluster, second)
        level_2.fill(cluster, second)
        kill_as_a_power_cut_would(cluster, new, f"{second}-jobs")
        shutil.rmtree(fixture / "data", ignore_errors=True)
        shutil.copytree(new.data, fixture / "data", ignore=shutil.ignore_patterns("ballast"))
        new.command += ["--archive", f"file://{scratch}/archive", "--archive-interval=1h"]
        new.restart()
        wait.until("a point", lambda: archive_status(cluster).get("goodUnixMs"))
        shutil.rmtree(fixture / "archive", ignore_errors=True)
        shutil.copytree(scratch / "archive", fixture / "archive")
        seen = {part: contents.observe(cluster, part, id) for part, id in producers.items()}
        at_level_2 = {part: level_2.observe(cluster, part) for part in producers}
    expected = json.dumps({"producers": producers, "seen": seen, "level 2": at_level_2}, indent=1)
    (fixture / "expected.json").write_text(expected + "\n")
    shutil.copy(paths.ROOT / "charts/guichet/values.yaml", fixture)


if __name__ == "__main__":
    workspace = tomllib.loads((paths.ROOT / "Cargo.toml").read_text())["workspace"]
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(__file__).parent / workspace["package"]["version"], Path(scratch))
