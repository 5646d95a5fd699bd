"""Each stock client produces, consumes in a group and administers, while a broker is killed."""

import pytest

from harness import batches, wait
from harness.client import UNSETTLED, Client, ok, unique_name
from streams import log
from streams.clients import MATRIX, CommandFailed, StreamDriver
from streams.transactions import Transactional

TOPIC = "events"
PARTITIONS = range(3)
CHUNK = 30
LIBRARIES = list({client.library: client for client in MATRIX}.values())


class Feed:
    """Keeps a producer busy while the test waits for something."""

    def __init__(self, driver):
        self.driver = driver
        self.sent = 0

    def until(self, what, holds):
        def probe():
            if self.sent - len(self.driver.written) < 10 * CHUNK:
                self.driver.ask("send", TOPIC, len(PARTITIONS), self.sent, CHUNK)
                self.sent += CHUNK
            return holds()

        self.driver.until(what, probe)

    def until_read(self, what):
        """Until each partition has delivered a record that was not yet sent when this began."""
        first, reads = self.sent, self.driver.reads
        self.until(what, lambda: len({r.partition for r in reads if int(r.key) >= first}) == 3)


def group_and_victim(cluster):
    """A group whose coordinator also leads a partition, so that one kill takes both."""
    leaders = {cluster.leader(TOPIC, partition) for partition in PARTITIONS}
    groups = (f"readers-{n}" for n in range(100))
    return next((g, cluster.coordinator(g)) for g in groups if cluster.coordinator(g) in leaders)


def check_log(client, driver, stored, sent):
    for partition, records in zip(PARTITIONS, stored, strict=True):
        numbers = [int(record.key) for record in records]
        if not client.idempotent:
            numbers = list(dict.fromkeys(numbers))
        assert numbers == list(range(partition, sent, len(PARTITIONS)))
        assert [record.offset for record in records] == list(range(len(records)))
    for number, (partition, offset) in driver.written.items():
        assert int(stored[partition][offset].key) == number


def check_reads(driver, stored):
    for read in driver.reads:
        assert read.key == stored[read.partition][read.offset].key.decode()
        assert (read.header, read.value) == (TOPIC, read.key * 40)
    for partition in PARTITIONS:
        # A rebalance may repeat what was not yet committed, but nothing is skipped or swapped.
        firsts = dict.fromkeys(r.offset for r in driver.reads if r.partition == partition)
        assert list(firsts) == list(range(len(stored[partition])))


def await_answer(driver, command, expected):
    """Admin clients differ in whether they retry on a connection that died with its broker."""
    wait.until_equal(lambda: driver.ask(*command), expected, ignoring=(CommandFailed,))


@pytest.mark.parametrize("client", MATRIX, ids=str)
def test_a_client_loses_and_reorders_nothing_when_a_broker_is_killed(cluster, tmp_path, client):
    with StreamDriver(client, cluster.bootstrap, tmp_path) as driver:
        driver.ask("create", TOPIC, len(PARTITIONS), 3, "retention.ms", 86_400_000)
        await_answer(driver, ["describe", TOPIC], "3 3")
        await_answer(driver, ["setting", TOPIC, "retention.ms"], "86400000")
        group, victim = group_and_victim(cluster)

        feed = Feed(driver)
        driver.ask("join", "a", TOPIC, group)
        feed.until_read("the first member to read")
        driver.ask("join", "b", TOPIC, group)
        feed.until("the second member to read", lambda: any(r.member == "b" for r in driver.reads))
        assert driver.ask("group", group) == "2"

        driver.ask("send", TOPIC, len(PARTITIONS), feed.sent, 20 * CHUNK)
        feed.sent += 20 * CHUNK
        victim.kill()
        feed.until_read("records to flow without the broker")
        driver.until("every confirmation", lambda: len(driver.written) == feed.sent)
        driver.until("every record", lambda: len({r.key for r in driver.reads}) == feed.sent)

        victim.restart()
        stored = wait.until(
            "the log",
            lambda: [cluster.client.read(TOPIC, n) for n in PARTITIONS],
            ignoring=UNSETTLED,
        )
        ends = " ".join(str(len(records)) for records in stored)
        await_answer(driver, ["committed", group, TOPIC, len(PARTITIONS)], ends)
        check_log(client, driver, stored, feed.sent)
        check_reads(driver, stored)
        assert client.codec in codecs_in(cluster)

        driver.ask("leave", "a")
        driver.ask("leave", "b")
        await_answer(driver, ["delete-group", group], "")
        await_answer(driver, ["delete-topic", TOPIC], "")
        wait.until_equal(lambda: cluster.client.call("Metadata", 12, Topics=None)["Topics"], [])


def codecs_in(cluster):
    def fetch():
        return ok(log.fetch(cluster.client, TOPIC, 0))

    fetched = wait.until("a fetch", fetch, ignoring=UNSETTLED)
    return {batch.codec for batch in batches.parse(fetched["Records"])}


@pytest.mark.parametrize("client", LIBRARIES, ids=lambda client: client.library)
def test_a_transactional_producer_starts(guichet, tmp_path, client):
    producer = Transactional(Client(guichet), unique_name())
    producer.client.create_topic(producer.name)  # kcat has to write something.
    with StreamDriver(client, guichet, tmp_path) as driver:
        driver.ask("transact", producer.name)
    assert ok(producer.describe())["ProducerId"] >= 0
