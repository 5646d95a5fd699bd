"""What every earlier version stored is opened whole, and what a later one stored is left alone."""

import json
import shutil
import struct
from pathlib import Path

import crc32c
import pytest

from formats import contents, level_2
from harness import paths, processes, wait
from harness.archive import cluster_with
from harness.client import Client
from harness.cluster import Broker, Cluster, resource
from harness.errors import Error
from harness.login import Login
from harness.secured import SecuredCluster

FIXTURES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))
each_version = pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)


def as_far_as(expected, seen):
    """`seen` without the keys that a later version has added."""
    if isinstance(expected, dict) and isinstance(seen, dict):
        return {key: as_far_as(expected[key], seen[key]) for key in expected if key in seen}
    return seen


def test_there_are_fixtures():
    assert FIXTURES


def observed(cluster, fixture):
    """What the cluster shows, and what it should."""
    expected = json.loads((fixture / "expected.json").read_text())
    producers = expected.pop("producers")
    seen = {
        "seen": {part: contents.observe(cluster, part, id) for part, id in producers.items()},
        "level 2": {part: level_2.observe(cluster, part) for part in expected.get("level 2", ())},
    }
    return as_far_as(expected, seen), expected


@each_version
@pytest.mark.parametrize("raised", [False, True], ids=["as stored", "raised"])
def test_a_data_directory_is_opened_whole(fixture, raised, tmp_path):
    data = shutil.copytree(fixture / "data", tmp_path / "broker-0")
    processes.run([paths.GUICHET, "verify", "--data-dir", data])
    with Cluster(tmp_path, 1, http=True) as cluster:
        if raised:
            cluster.guichet("finalize", "--yes")
            cluster.restart()
        seen, expected = observed(cluster, fixture)
        assert seen == expected
        # Of each group's two letters, one was redriven.
        for part in contents.PARTS:
            figures = cluster.status("--group", f"{part}-workers")["figures"]
            assert figures["outstandingLetters"] == 1
        assert cluster.client.produce("replayed-records", [b"more"]) == 12


@pytest.mark.parametrize("fixture", FIXTURES[1:], ids=lambda path: path.name)
def test_an_archive_is_restored_whole(fixture, tmp_path):
    url = f"file://{shutil.copytree(fixture / 'archive', tmp_path / 'archive')}"
    assert "is whole" in processes.run([paths.GUICHET, "archive", "verify", url]).stdout
    with cluster_with(tmp_path, 1, "--restore-from", url, http=True) as cluster:
        seen, expected = observed(cluster, fixture)
        assert seen == expected


def test_at_level_1_send_refuses_the_newer_headers_and_a_group_counts_them(tmp_path):
    shutil.copytree(Path(__file__).parent / "0.1.0/data", tmp_path / "broker-0")
    with Cluster(tmp_path, 1) as cluster:
        topic, group = resource("Topic", "new", partitions=1), "new"
        cluster.apply(topic, resource("ShareGroup", group, topics=["new"]))
        expiries = ("--ttl=1s", "--expire-at=4000000000")
        for flag in ("--priority=9", "--tenant=a", *expiries, "--dedup-id=a"):
            refusal = cluster.guichet("send", "new", "job", flag, check=False).stderr
            assert f"{flag.partition('=')[0]} needs feature level 2" in refusal
        cluster.guichet("send", "new", "job", "-H", "guichet-tenant=a", "--deliver-at=4000000000")
        wait.until_equal(lambda: cluster.status("--group", group)["figures"]["unreadableDelays"], 1)
        row = json.loads(cluster.guichet("stuck", group, "--json").stdout)
        assert (row["untilUnixMs"], row.get("tenant")) == (4_000_000_000_000, None)


@each_version
def test_users_keep_their_passwords_and_rights(fixture, tmp_path):
    shutil.copytree(fixture / "data", tmp_path / "broker-0")
    with SecuredCluster(tmp_path, 1) as cluster:
        for part in contents.PARTS:
            login = Login(cluster.authority.certificate, f"{part}-user", contents.PASSWORD)
            client = Client(cluster.client.bootstrap, login)
            end = cluster.client.end_offset(f"{part}-jobs")
            assert client.produce(f"{part}-jobs", [b"more"]) == end
            [other] = client.metadata(f"{part}-records")["Topics"]
            assert other["ErrorCode"] == Error.TOPIC_AUTHORIZATION_FAILED


@each_version
def test_chart_values_are_accepted(fixture):
    chart = paths.ROOT / "charts/guichet"
    for values in fixture.glob("values*.yaml"):
        rendered = processes.run([paths.program("helm"), "template", chart, "--values", values])
        assert "kind: Deployment" in rendered.stdout


def files(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize("name", ["identity", "logs/0/manifest", "logs/0/state"])
def test_a_newer_format_is_refused_untouched(name, tmp_path):
    (tmp_path / "token").write_text("token")
    broker = Broker(0, tmp_path, tmp_path / "token")
    shutil.copytree(FIXTURES[-1] / "data", broker.data)
    (broker.data / "scratch").mkdir(exist_ok=True)
    stored = bytearray((broker.data / name).read_bytes())
    stored[8] = 200
    end = 9 + struct.unpack_from("<I", stored, 4)[0]
    struct.pack_into("<I", stored, 0, crc32c.crc32c(stored[4:end]))
    (broker.data / name).write_bytes(stored)

    # The identity guards the whole directory. Past it, the journal is replayed into other logs.
    guarded = (broker.data / name).parent
    before = files(guarded)
    for command in (broker.command, [paths.GUICHET, "verify", "--data-dir", broker.data]):
        done = processes.run(command, check=False)
        assert done.returncode == 1
        assert "only a newer release of Guichet can read" in done.stdout + done.stderr
    assert files(guarded) == before
