"""docs/migrating.md, from a real Kafka. The files and commands are read from the page."""

import os
import re
import shlex
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest
import yaml
from confluent_kafka import Consumer, Producer

from harness import batches, java, paths, processes, wait
from harness.batches import Record
from harness.client import TOPIC, UNSETTLED, Client, Refused, ok, unique_name
from harness.cluster import resource
from harness.errors import Error
from harness.kafka import Kafka
from harness.secured import SecuredCluster
from harness.share import ask_coordinator, progress
from harness.workers import Crew, Job, jobs
from streams.groups import Group

PAGE = (paths.ROOT / "docs/migrating.md").read_text()
MIRROR_JARS = paths.CACHE / "mirror"
TOOLS = {
    "kafka-consumer-groups.sh": "consumer.group.ConsumerGroupCommand",
    "kafka-share-groups.sh": "consumer.group.ShareGroupCommand",
    "kafka-topics.sh": "TopicCommand",
}
PARTITIONS = [("orders", 0), ("orders", 1), ("payments", 0), ("payments", 1), ("customers", 0)]
COMPACTED = {
    "cleanup.policy": "compact",
    "compression.type": "gzip",
    "min.cleanable.dirty.ratio": "0.01",
    "segment.ms": "100",
    "segment.index.bytes": "1048576",
}


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def resources(*kinds):
    return [each for each in yaml.safe_load_all(*blocks("yaml")) if each["kind"] in kinds]


class Terminal:
    """A directory with Kafka's scripts and the page's files, in which its commands are typed."""

    def __init__(self, directory, kafka, cluster, login):
        self.directory = directory
        self._ours = {
            "kafka.shop.svc:9092": kafka,
            "main.shop.svc:9093": cluster.bootstrap,
            "PASSWORD": login.password,
        }
        (directory / "libs").symlink_to(paths.installed(MIRROR_JARS))
        (directory / "examples").symlink_to(paths.ROOT / "examples")
        (directory / "ca.crt").symlink_to(login.ca)
        scripts = {name: java.command(f"org.apache.kafka.tools.{it}") for name, it in TOOLS.items()}
        scripts["connect-mirror-maker.sh"] = java.command(
            "org.apache.kafka.connect.mirror.MirrorMaker", jars=MIRROR_JARS
        )
        for name, command in scripts.items():
            (directory / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"')
            (directory / name).chmod(0o755)
        for text in blocks("properties"):
            (directory / text.split()[1]).write_text(self._local(text))
        # These only save time: two searches of every jar for plugins, and 28 idle partitions.
        self.configure("plugin.discovery = service_load", "new.plugin.discovery = service_load")
        self.configure("offset.storage.partitions = 1", "status.storage.partitions = 1")

    def configure(self, *lines):
        with (self.directory / "mm2.properties").open("a") as file:
            print(*lines, sep="\n", file=file)

    def _local(self, text):
        for theirs, ours in self._ours.items():
            text = text.replace(theirs, ours)
        assert ".svc" not in text
        return text

    def command(self, script):
        """The last line takes over the shell's process, so that a signal reaches it."""
        *first, last = self._local(script).splitlines()
        return [
            *("env", "-C", self.directory, f"PATH={self.directory}:{os.environ['PATH']}"),
            *(f"KAFKA_HOME={self.directory}", f"JDK_JAVA_OPTIONS={' '.join(java.QUICK)}"),
            *("sh", "-ec", "\n".join([*first, f"exec {last}"])),
        ]

    def run(self, script, check=True):
        return processes.run(self.command(script), check=check)

    @contextmanager
    def running(self, script):
        log = self.directory / "mirror.log"
        process = processes.spawn(self.command(script), log)
        try:
            yield
            process.terminate()
            process.wait(wait.DEADLINE_S)
        finally:
            process.kill()
            process.wait()


@pytest.fixture
def old(kafka):
    client = Client(kafka)
    client.create_topic("orders", 2, config={"max.message.bytes": 2**22, "retention.ms": 10**9})
    client.create_topic("payments", 2, config={"retention.ms": -1})
    client.create_topic("customers", config=COMPACTED)
    yield client
    for topic in dict(PARTITIONS):
        client.delete_topic(topic)


@pytest.fixture
def secured(tmp_path):
    with SecuredCluster(tmp_path / "cluster") as cluster:
        yield cluster


def contents(client, topic, partition):
    return [replace(record, offset=None) for record in client.read(topic, partition)]


def await_copy(source, target, topic, partition):
    """Keys, values, headers and times are the same, in the same order."""
    expected = contents(source, topic, partition)
    target.topic(topic, partition + 1)
    wait.until(
        f"a copy of {topic}-{partition}",
        lambda: contents(target, topic, partition) == expected,
        every=0.5,
    )


def write_orders(old, first, count):
    """Each has a time of its own."""
    start_ms = time.time_ns() // 10**6 - 1000
    for partition, codec in enumerate(["zstd", "snappy"]):
        records = [
            Record(b"order%d" % n, b"key%d" % n, [("from", b"shop")], start_ms + n)
            for n in range(first, first + count)
        ]
        old.produce("orders", records, partition, codec)


def write_customers(old):
    """Returns once Kafka has compacted them, which leaves gaps in the offsets."""
    for version in range(3):
        old.produce("customers", [Record(b"v%d" % version, b"c%d" % n) for n in range(20)])
    old.produce("customers", [Record(None, b"c7")])
    in_a_new_segment = time.time_ns() // 10**6 + 1000
    old.produce("customers", [Record(b"v0", b"c20", timestamp=in_a_new_segment)])
    wait.until_equal(lambda: len(old.read("customers")), 21, every=0.5)


class Payments:
    """A transactional producer. `committed` has each partition's jobs by their offset in Kafka."""

    def __init__(self, kafka):
        settings = {"transactional.id": "payments", "compression.type": "lz4"}
        self.producer = Producer({"bootstrap.servers": kafka, **settings})
        self.producer.init_transactions(wait.DEADLINE_S)
        self.committed = [{}, {}]

    def begin(self, name):
        self._open = []
        self.producer.begin_transaction()
        for job in jobs(40, f"{name}-", partitions=2):
            self.producer.produce(
                "payments",
                job.value(),
                partition=job.partition,
                on_delivery=lambda _, sent, job=job: self._open.append((sent.offset(), job)),
            )
        assert self.producer.flush(wait.DEADLINE_S) == 0

    def commit(self):
        self.producer.commit_transaction(wait.DEADLINE_S)
        for offset, job in self._open:
            self.committed[job.partition][offset] = job

    def write(self, name):
        """One transaction that commits, and one that does not."""
        self.begin(name)
        self.commit()
        self.begin(f"aborted-{name}")
        self.producer.abort_transaction(wait.DEADLINE_S)


def topics(client):
    return {topic["Name"] for topic in client.call("Metadata", 12, Topics=None)["Topics"]}


def offsets(group):
    return {partition: offset for partition, (offset, _) in group.committed().items()}


def stored_codecs(client, topic):
    wanted = [{"Topic": topic, "Partitions": [{"Partition": 0, "PartitionMaxBytes": 2**20}]}]
    reply = client.call("Fetch", 12, to=client.leader_address(topic), Topics=wanted)
    data = ok(reply["Responses"][0]["Partitions"][0])["Records"]
    return {batch.codec for batch in batches.parse(data)}


def consume_to_the_end(cluster, login, group):
    """What a stock consumer is given, by partition."""
    settings = {
        "bootstrap.servers": cluster.bootstrap,
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": login.mechanism,
        "sasl.username": login.user,
        "sasl.password": login.password,
        "ssl.ca.location": str(login.ca),
        "group.id": group,
        "auto.offset.reset": "error",
        "enable.partition.eof": True,
    }
    seen, ended = {partition: [] for partition in PARTITIONS}, set()

    def at_the_end():
        for record in consumer.consume(500, 0.2):
            partition = record.topic(), record.partition()
            if record.error():
                assert record.error().name() == "_PARTITION_EOF", record.error()
                ended.add(partition)
            else:
                seen[partition].append(record.value())
        return len(ended) == len(PARTITIONS)

    with Consumer(settings) as consumer:
        consumer.subscribe(list(dict(PARTITIONS)))
        wait.until("the end of every partition", at_the_end)
    return seen


@pytest.mark.soak
def test_the_guide(old, secured, tmp_path):
    start_mirror, compare, set_offsets, tidy_up = blocks("sh")
    new = secured.client

    # Each partition has gaps or a trimmed start, so its copy has other offsets.
    payments = Payments(old.bootstrap)
    for name in "abc":
        payments.write(name)
    write_orders(old, 0, 300)
    for partition in (0, 1):
        old.delete_records("orders", 50, partition)
    old.produce("orders", [bytes(2 * 2**20)])
    write_customers(old)
    audit, billing = Group(old, "audit"), Group(old, "billing")
    # MirrorMaker looks for groups when it starts, and then every ten minutes.
    assert not audit.commit("orders", 60)

    # 1 and 2. Only `orders` is declared, and `billing` is waiting for its topic.
    [user] = resources("BrokerUser")
    login = secured.user(user["metadata"]["name"], **user["spec"])
    secured.apply(*resources("Topic", "ShareGroup"))
    terminal = Terminal(tmp_path, old.bootstrap, secured, login)
    with terminal.running(start_mirror):
        wait.until("MirrorMaker to make a topic", lambda: "payments" in topics(new), every=1)
        write_orders(old, 300, 100)
        payments.write("d")
        payments.begin("late")

        # 3. A transaction that is still open may yet add records.
        early = terminal.run(compare, check=False)
        assert (early.returncode, list(tmp_path.glob("*.csv"))) == (1, [])
        assert "payments-0 has an open transaction" in early.stderr
        payments.commit()
        payments.write("e")

        paid = [[job.value() for job in each.values()] for each in payments.committed]
        wait.until_equal(
            lambda: [[record.value for record in new.read("payments", n)] for n in (0, 1)],
            paid,
            every=0.5,
            ignoring=UNSETTLED,
        )
        for partition in [("orders", 0), ("orders", 1), ("customers", 0)]:
            await_copy(old, new, *partition)

        # `audit` stops behind in `orders`, and at the end elsewhere. `billing` stops in the middle
        # of one transaction, and just before an aborted one.
        for topic, partition in PARTITIONS:
            offset = 170 if topic == "orders" else old.end_offset(topic, partition)
            assert not audit.commit(topic, offset, partition)
        stops = [list(payments.committed[0])[27], list(payments.committed[1])[39] + 1]
        for partition, offset in enumerate(stops):
            assert not billing.commit("payments", offset, partition)

        # MirrorMaker's own offsets are exact at the end of a partition. Behind it they are early,
        # or missing.
        ends = {each: new.end_offset(*each) for each in PARTITIONS if each[0] != "orders"}

        def synced():
            found = offsets(Group(new, "audit"))
            return found if ends.items() <= found.items() else None

        translated = wait.until("the offsets of audit", synced, every=0.5, ignoring=UNSETTLED)
        assert all(translated.get(("orders", n), 0) <= 170 - 50 for n in (0, 1))

        # A MirrorMaker that crashed writes its last records again, as here.
        new.produce("orders", contents(new, "orders", 1)[-3:], 1)
        report = terminal.run(compare).stdout
        assert re.findall(r"(?m)^(\w+, \S+):.*by time", report) == ["audit, orders-1"]

    # The resource's settings hold where there is one, and Kafka's elsewhere.
    assert new.config(TOPIC, "orders")["retention.ms"] == "2592000000"
    assert new.config(TOPIC, "payments")["retention.ms"] == "-1"
    assert COMPACTED.items() <= new.config(TOPIC, "customers").items()
    assert [stored_codecs(new, topic) for topic in ("payments", "customers")] == [{"lz4"}, {"gzip"}]
    assert {len(new.partition(*each)["ReplicaNodes"]) for each in PARTITIONS} == {3}
    assert not any("mm2" in topic or "heartbeats" in topic for topic in topics(old))

    # Both groups carry on, with new records after their backlog.
    terminal.run(set_offsets)
    new.produce("payments", [Job("new").value()])
    reader = secured.user("audit", consume=[{"group": "audit", "topics": list(dict(PARTITIONS))}])
    left = [b"order%d" % n for n in range(170, 400)]
    assert consume_to_the_end(secured, reader, "audit") == {
        ("orders", 0): [*left[:130], bytes(2 * 2**20), *left[130:]],
        ("orders", 1): [*left, *left[-3:]],
        ("payments", 0): [Job("new").value()],
        ("payments", 1): [],
        ("customers", 0): [],
    }
    backlog = [Job("new")] + [
        job
        for stop, committed in zip(stops, payments.committed, strict=True)
        for offset, job in committed.items()
        if offset >= stop
    ]
    figures = secured.status("--group", "billing")["figures"]
    assert (figures["backlog"], figures["beforeStart"]) == (len(backlog), 0)
    worker = secured.user("billing", consume=[{"group": "billing", "topics": ["payments"]}])
    with Crew(tmp_path / "crew", secured.bootstrap, login=worker.arguments()) as crew:
        crew.workers("python", "billing", "payments", count=2)
        deliveries = crew.until_accepted(backlog).deliveries
    assert {id: len(each) for id, each in deliveries.items()} == {job.id: 1 for job in backlog}

    # 4. A Topic that comes late keeps only the settings that protect records.
    terminal.run(set_offsets.splitlines()[0] + "\n" + tidy_up)
    wait.until_equal(lambda: topics(new), set(dict(PARTITIONS)))
    secured.apply(
        resource("Topic", "customers", partitions=1), resource("Topic", "payments", partitions=2)
    )
    wait.until_equal(lambda: new.config(TOPIC, "customers")["compression.type"], "producer")
    assert new.config(TOPIC, "customers")["cleanup.policy"] == "compact"
    assert new.config(TOPIC, "payments")["retention.ms"] == "-1"


class Move:
    """A group on Kafka, and a copy of one topic that the test writes in MirrorMaker's place."""

    def __init__(self, directory, kafka, guichet):
        self.old, self.new, self.topic = Client(kafka), Client(guichet), unique_name()
        self.group = Group(self.old, unique_name())
        self.csv = directory / f"{self.group.name}.csv"
        (directory / "mm2.properties").write_text(
            f"old.bootstrap.servers = {kafka}\nnew.bootstrap.servers = {guichet}\n"
            f"old->new.topics = {self.topic}\n"
        )

    def copy(self, partitions=1, policy="delete", lost=()):
        """Ten records in each partition. The copy never gets those in `lost`."""
        start_ms = time.time_ns() // 10**6 - 1000
        records = [Record(b"v", b"key%d" % n, timestamp=start_ms + n) for n in range(10)]
        kept = [record for n, record in enumerate(records) if n not in lost]
        for client, written in (self.old, records), (self.new, kept):
            client.create_topic(self.topic, partitions, config={"cleanup.policy": policy})
            for partition in range(partitions):
                client.produce(self.topic, written, partition)

    def cutover(self, *options):
        words = java.command(
            "Cutover", "mm2.properties", *options, self.group.name, jars=MIRROR_JARS
        )
        return processes.run(["env", "-C", self.csv.parent, *words], check=False)

    def refusal(self, *options):
        done = self.cutover(*options)
        assert (done.returncode, self.csv.exists()) == (1, False), done.stdout
        assert "are copied" not in done.stdout
        return done.stderr


@pytest.fixture
def move(tmp_path, kafka, guichet):
    return Move(tmp_path, kafka, guichet)


@pytest.mark.parametrize("policy", ["delete", "compact,delete"])
def test_cutover_refuses_a_backlog_whose_start_the_copy_has_dropped(move, policy):
    move.copy(policy=policy)
    move.new.delete_records(move.topic, 5)
    assert not move.group.commit(move.topic, 4)
    assert f"{move.topic}-0: the new cluster lacks records of the backlog" in move.refusal()


def test_cutover_allows_for_gaps_in_a_compacted_copy(move):
    move.copy(policy="compact", lost=[4, 7])
    assert not move.group.commit(move.topic, 4)
    assert "a backlog of 6, by time" in move.cutover().stdout
    assert move.csv.read_text() == f"{move.topic},0,4\n"


def test_cutover_refuses_a_backlog_in_a_topic_that_is_not_copied(move):
    move.copy()
    assert not move.group.commit(move.topic, 4)
    forgotten, finished = unique_name(), unique_name()
    for topic, offset in (forgotten, 1), (finished, 2):
        move.old.create_topic(topic)
        move.old.produce(topic, [b"first", b"second"])
        assert not move.group.commit(topic, offset)

    refusal = move.refusal()
    assert f"{forgotten}-0: the backlog is not copied" in refusal
    assert f"--leave={forgotten}" in refusal
    assert finished not in refusal
    assert "names a copied topic" in move.refusal(f"--leave={move.topic}")
    assert move.cutover(f"--leave={forgotten}").returncode == 0
    assert move.csv.read_text() == f"{move.topic},0,4\n"


def test_cutover_starts_a_partition_without_a_commit_at_its_first_record(move):
    move.copy(partitions=2)
    move.old.delete_records(move.topic, 3, 1)
    assert not move.group.commit(move.topic, 4)
    assert f"{move.topic}-1 (never committed): a backlog of 7, exact" in move.cutover().stdout
    assert move.csv.read_text() == f"{move.topic},0,4\n{move.topic},1,3\n"


@pytest.fixture
def copied(make_cluster):
    """Ten payments as MirrorMaker leaves them. The first six were done on Kafka."""
    cluster = make_cluster(1)
    cluster.client.create_topic("payments")
    cluster.client.produce("payments", [job.value() for job in jobs(10)])
    return cluster


def start_billing_at(client, offset):
    """As kafka-share-groups.sh does."""
    wanted = [{"TopicName": "payments", "Partitions": [{"StartOffset": offset}]}]
    reply = ask_coordinator(
        client, "billing", "AlterShareGroupOffsets", 0, GroupId="billing", Topics=wanted
    )
    ok(ok(reply)["Responses"][0]["Partitions"][0])


def await_backlog(cluster, backlog, before_start=0):
    def figures():
        found = cluster.status("--group", "billing").get("figures") or {}
        return found.get("backlog"), found.get("beforeStart")

    wait.until_equal(figures, (backlog, before_start), every=0.3)


def test_a_synced_consumer_group_must_go_before_the_share_group_comes(copied):
    synced = Group(copied.client, "billing")
    assert not synced.commit("payments", 6)
    with pytest.raises(AssertionError, match="billing is a consumer group; delete that"):
        copied.apply(*resources("ShareGroup"))
    with pytest.raises(Refused, match="GROUP_ID_NOT_FOUND"):
        start_billing_at(copied.client, 6)

    assert not synced.delete()
    copied.apply(*resources("ShareGroup"))
    await_backlog(copied, 10)
    start_billing_at(copied.client, 6)
    await_backlog(copied, 4)


def test_a_sync_does_not_move_a_share_group(copied):
    copied.apply(*resources("ShareGroup"))
    assert Group(copied.client, "billing").commit("payments", 6) == Error.GROUP_ID_NOT_FOUND
    await_backlog(copied, 10)


def test_a_declaration_after_the_offsets_leaves_them(copied):
    start_billing_at(copied.client, 6)
    [group] = resources("ShareGroup")
    copied.apply(group)
    await_backlog(copied, 4, before_start=6)
    copied.apply(group | {"spec": group["spec"] | {"startFrom": "Latest"}})
    await_backlog(copied, 4)
    assert progress(copied.client, "billing") == {("payments", 0): (6, 4)}


@pytest.mark.soak
def test_going_back(tmp_path, secured):
    """The same files with the clusters exchanged, into a Kafka that lacks the topics."""
    start_mirror, compare, *_ = blocks("sh")
    guichet = secured.client
    secured.apply(
        *resources("Topic"), resource("Topic", "customers", partitions=1, config=COMPACTED)
    )
    guichet.settled_topic("orders", 2)
    write_orders(guichet, 0, 300)
    guichet.delete_records("orders", 50)
    guichet.topic("customers")
    guichet.produce("customers", [Record(b"v0", b"c0")])
    assert not Group(guichet, "audit").commit("orders", 170)
    assert not Group(guichet, "audit").commit("customers", 1)

    with closing(Kafka(tmp_path / "kafka")) as kafka:
        back = Client(kafka.bootstrap)
        terminal = Terminal(tmp_path, kafka.bootstrap, secured, secured.user("mirror", admin=True))
        file = tmp_path / "mm2.properties"
        file.write_text(file.read_text().replace("old.bootstrap", "new.bootstrap"))
        # This Kafka has one broker.
        stores = (f"{name}.storage" for name in ("config", "offset", "status"))
        others = (f"{name}.topic" for name in ("checkpoints", "heartbeats", "offset-syncs"))
        terminal.configure(*(f"{name}.replication.factor = 1" for name in (*stores, *others)))
        with terminal.running(start_mirror.replace("/new.&/", "/old.&/")):
            for partition in [("orders", 0), ("orders", 1), ("customers", 0)]:
                await_copy(guichet, back, *partition)
            wait.until("a synced offset", Group(back, "audit").committed)
            terminal.run(compare.replace(" billing", ""))
        assert (tmp_path / "audit.csv").read_text() == "customers,0,1\norders,0,120\norders,1,0\n"
        assert COMPACTED.items() <= back.config(TOPIC, "customers").items()
        assert back.config(TOPIC, "orders")["retention.ms"] == "2592000000"
        with pytest.raises(Refused, match="INVALID_CONFIG"):
            back.create_topic("capped", config={"guichet.max.bytes.per.partition": 2**30})

        # Once MirrorMaker has stopped, whatever it has not copied is noticed.
        guichet.produce("orders", [b"late"], 1)
        guichet.create_topic("payments")
        assert terminal.run(compare, check=False).stderr.splitlines()[-2:] == [
            "orders-1 ends in another record in the new cluster.",
            "payments-0 is missing in the new cluster.",
        ]
