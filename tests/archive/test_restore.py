"""What comes back from an archive of files, and what a restore refuses."""

import re
from contextlib import ExitStack

import pytest
import yaml

from console.queues import declare, fail, job
from harness import paths, processes, wait
from harness.archive import archive_status, await_point, cluster_with, lose, points
from harness.batches import Record
from harness.client import GROUP, TOPIC, Client, ok
from harness.cluster import resource
from harness.secured import SecuredCluster
from harness.share import ACCEPT, REJECT, RELEASE, Queue, ask_coordinator, values
from streams.transactions import Transactional, committed


@pytest.fixture
def url(tmp_path):
    return f"file://{tmp_path}/archive"


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:
        yield lambda name, size, *flags: stack.enter_context(
            cluster_with(tmp_path / name, size, *flags)
        )


def archiving(url):
    return ("--archive", url, "--archive-interval=1s")


def queue_of(cluster, name):
    return Queue(cluster.client, name, cluster.client.settled_topic(name))


def committed_offsets(client):
    asked = {"Groups": [{"GroupId": "readers", "Topics": None}]}
    [group] = ask_coordinator(client, "readers", "OffsetFetch", 8, **asked)["Groups"]
    return [it["Partitions"][0]["CommittedOffset"] for it in ok(group)["Topics"]]


def await_figures(cluster, group, **expected):
    def figures():
        found = cluster.status("--group", group).get("figures") or {}
        return {name: found.get(name) for name in expected}

    wait.until_equal(figures, expected, every=0.3)


@pytest.mark.parametrize(("before", "after"), [(3, 1), (1, 3)])
def test_a_cluster_of_another_size_has_all_that_the_first_had(start, url, before, after):
    first = start("first", before, *archiving(url))
    billing = declare(first, "billing", retry={"initialDelay": "0s"})
    worker = fail(billing, [job(f"dead{n}") for n in range(3)])
    await_figures(first, "billing", outstandingLetters=3)
    first.guichet("discard", "billing", "--offset=0", "--yes")
    billing.write(3)
    worker.take(3)
    assert not worker.ack((3, 3, ACCEPT), (4, 4, RELEASE), (5, 5, ACCEPT))
    first.client.produce("billing", [job("later", guichet_delay="30d")])
    scheduled = first.guichet("jobs", "billing", "--state=delayed", "--json").stdout

    first.client.create_topic("ledger", config={"cleanup.policy": "compact"})
    done, aborted, left = (Transactional(first.client, name).start() for name in "abc")
    for producer in (done, aborted, left):
        producer.write("ledger", Record(producer.name.encode(), producer.name.encode()))
    assert not done.commit_offset("readers", "billing", 5)
    done.commit()
    aborted.abort()
    await_point(first)
    topic_id = first.status("--topic", "billing")["topicId"]
    lose(first)

    second = start("second", after, "--restore-from", url)
    client = second.client
    assert second.status("--topic", "billing")["topicId"] == topic_id
    assert len(client.partition("billing")["ReplicaNodes"]) == after
    assert client.config(TOPIC, "ledger")["cleanup.policy"] == "compact"
    assert client.config(GROUP, "billing")["guichet.retry.initial.delay.ms"] == "0"
    await_figures(second, "billing", acknowledged=2, backlog=2, delayed=1, outstandingLetters=2)
    assert second.guichet("jobs", "billing", "--state=delayed", "--json").stdout == scheduled
    second.guichet("redrive", "billing", "--yes")
    assert str(queue_of(second, "billing").member().take(3)) == "1-2#1 4#2"

    assert committed_offsets(client) == [5]
    successor = Transactional(client, "c").start()
    successor.write("ledger", Record(b"d", b"d"))
    successor.commit()
    assert committed(client, "ledger") == ["a", "d"]
    assert Transactional(client, "new").start().id not in (done.id, aborted.id, left.id)

    # The flag stays, and has no effect on disks that hold a cluster.
    assert client.produce("billing", values(1)) == 7
    second.restart()
    second.leader("billing")
    assert second.client.end_offset("billing") == 8
    assert "nothing is restored" in second.brokers[0].log.read_text()


def test_an_earlier_point_starts_paused_and_the_archive_stays_the_firsts(start, url):
    first = start("first", 1, *archiving(url))
    declare(first, "billing").write(2)
    earlier = await_point(first)
    queue_of(first, "billing").write(3)
    await_point(first)
    listed = points(url)
    await_point(first)
    assert points(url) == listed, "an idle cluster writes nothing"
    lose(first)

    second = start("second", 1, "--restore-from", url, "--restore-time", earlier, *archiving(url))
    assert second.status("--group", "billing")["pausedBy"] == "a restore"
    worker = queue_of(second, "billing").member()
    assert not worker.drain(quiet_s=0)
    second.guichet("resume", "billing")
    assert str(worker.take(2)) == "0-1#1" and second.client.end_offset("billing") == 2
    trouble = wait.until("a refusal", lambda: archive_status(second).get("trouble"))
    assert f"belongs to the cluster {listed[0]['clusterId']}" in trouble
    assert points(url) == listed
    with pytest.raises(AssertionError, match="no point that early; its oldest is from"):
        start("third", 1, "--restore-from", url, "--restore-time=2020-01-01T00:00:00Z")
    with pytest.raises(AssertionError, match="has no point; its URL is wrong"):
        start("fourth", 1, "--restore-from", f"{url}-misspelt")


def test_a_missing_or_damaged_object_is_named_and_gives_no_cluster(start, url, tmp_path):
    first = start("first", 1, *archiving(url))
    declare(first, "billing")
    first.client.produce("billing", [b"precious" * 10])
    await_point(first)
    first.client.create_topic("later")
    await_point(first)
    lose(first)
    verify = [paths.GUICHET, "archive", "verify", url]
    assert "is whole" in processes.run(verify).stdout

    [pack] = (it for it in tmp_path.glob("archive/data/*/*") if b"precious" in it.read_bytes())
    name, sound = str(pack.relative_to(tmp_path / "archive")), pack.read_bytes()
    for damage, cause in [
        (lambda: pack.write_bytes(sound.replace(b"precious", b"spurious", 1)), "checksum is wrong"),
        (pack.unlink, "is missing"),
    ]:
        damage()
        said = processes.run(verify, check=False)
        assert said.returncode == 1 and re.search(f"{name}.*{cause}.*billing-0", said.stdout)
        with pytest.raises(AssertionError, match=f"cannot read the archive.*{name}.*{cause}"):
            start(cause, 1, "--restore-from", url)


def test_no_user_and_no_key_is_in_the_archive(url, tmp_path):
    with SecuredCluster(tmp_path / "first", 1, *archiving(url), http=True) as first:
        first.user("former-employee", admin=True)
        first.client.create_topic("kept")
        _, secret = first.sqs_keys("former-employee")
        await_point(first)
    # Packs are not compressed, and the metadata is in one.
    stored = b"".join(it.read_bytes() for it in tmp_path.glob("archive/data/*/*"))
    assert b"kept" in stored and b"former-employee" not in stored and secret.encode() not in stored


def test_a_deleted_topic_comes_back_into_the_running_cluster(start, url):
    cluster = start("only", 3, *archiving(url))
    billing = declare(cluster, "billing")
    billing.write(2)
    earlier = await_point(cluster)
    billing.write(2)
    worker = billing.member()
    worker.take(4)
    assert not worker.ack((0, 0, ACCEPT), (2, 2, REJECT))
    await_figures(cluster, "billing", outstandingLetters=1)
    await_point(cluster)
    offsets = [{"Name": "billing", "Partitions": [{"PartitionIndex": 0, "CommittedOffset": 99}]}]
    commit = {"GroupId": "readers", "GenerationIdOrMemberEpoch": -1, "Topics": offsets}
    ok(
        ask_coordinator(cluster.client, "readers", "OffsetCommit", 8, **commit)["Topics"][0][
            "Partitions"
        ][0]
    )
    restore = ("archive", "restore-topic", "billing")
    assert "already exists" in cluster.guichet(*restore, check=False).stderr

    cluster.guichet("undeclare", "topic", "billing")
    cluster.client.delete_topic("billing")
    await_point(cluster)
    assert cluster.guichet(*restore).stdout == "restored topic billing\n"
    await_figures(cluster, "billing", backlog=2, acknowledged=1)
    assert cluster.guichet("redrive", "billing", "--yes").stdout == "redrove 1 dead letter\n"
    worker = queue_of(cluster, "billing").member()
    assert sorted(worker.take(3)) == [1, 2, 3]
    assert committed_offsets(cluster.client) == []

    await_point(cluster)
    cluster.client.delete_topic("billing")
    assert "billing is paused" in cluster.guichet(*restore, "--time", earlier).stdout
    await_figures(cluster, "billing", backlog=2, acknowledged=0)
    assert cluster.client.end_offset("billing") == 2
    assert "give a time" in cluster.guichet(*restore[:2], "never", check=False).stderr


def test_a_topic_that_was_made_again_does_not_pass_for_the_deleted_one(start, url):
    cluster = start("only", 1, *archiving(url))
    for count in (3, 1):
        cluster.client.create_topic("orders")
        cluster.client.produce("orders", values(count))
        await_point(cluster)
        cluster.client.delete_topic("orders")
    restore = ("archive", "restore-topic", "orders")
    refusal = cluster.guichet(*restore, check=False).stderr
    _, earlier = re.findall(r"--time (\S+Z)", refusal)
    assert "with its zone" in cluster.guichet(*restore, "--time", earlier[:-1], check=False).stderr
    cluster.guichet(*restore, "--time", earlier)
    assert cluster.client.end_offset("orders") == 3


def test_old_points_expire_and_objects_that_others_delete_are_uploaded_again(start, url, tmp_path):
    cluster = start("first", 1, *archiving(url), "--archive-retention=2s")
    for name in ("idle", "busy"):
        cluster.client.create_topic(name)
    cluster.client.produce("idle", [b"precious"])

    def packs():
        found = []
        for pack in tmp_path.glob("archive/data/*/*"):
            found += [pack] * (pack.exists() and b"precious" in pack.read_bytes())
        return found

    for _ in range(5):
        cluster.client.produce("busy", values(1))
        await_point(cluster)
    wait.until("only the newest", lambda: len(list(tmp_path.glob("archive/points/*"))) == 1)
    [pack] = packs()
    pack.unlink()
    wait.until("another upload", packs, ignoring=(FileNotFoundError,))
    await_point(cluster)
    lose(cluster)
    client = start("second", 1, "--restore-from", url).client
    assert [it.value for it in client.read("idle")] == [b"precious"]
    assert len(client.read("busy")) == 5


def test_dev_archives_and_restores_as_its_manifest_says(url, tmp_path):
    def run(name, work, **spec):
        manifest = resource("BrokerCluster", "main")
        manifest["spec"] = {"replicas": 1, "storage": {"size": "1Gi"}, **spec}
        file, log = tmp_path / f"{name}.yaml", tmp_path / f"{name}.log"
        file.write_text(yaml.safe_dump_all([manifest, resource("Topic", "orders", partitions=1)]))
        command = [paths.GUICHET, "dev", "--port=0", "--http-port=0", "-f", file]
        with processes.spawn(["env", f"XDG_RUNTIME_DIR={tmp_path}", *command], log) as dev:
            try:
                ready = wait.until("dev", lambda: re.search(r"ready: (.+)\n", log.read_text()))
                return work(Client(ready[1]))
            finally:
                dev.terminate()

    def write(client):
        client.produce("orders", [b"x" * 50_000])
        is_there = lambda: points(url)[0]["bytes"] > 50_000  # noqa: E731
        wait.until("a point", is_there, every=0.3, ignoring=(AssertionError,))

    run("first", write, archive={"url": url, "interval": "1s"})
    assert run("second", lambda it: it.end_offset("orders"), restoreFrom={"url": url}) == 1
