"""A coordinator that was deposed or lost its disk, and a group that changes protocol while live."""

from contextlib import ExitStack

import pytest

from harness import wait
from harness.client import COORDINATOR_MOVING, GROUP, UNSETTLED, Client, unique_name
from harness.errors import Error
from streams.clients import StockClient, StreamDriver
from streams.groups import Group, Member, share_out
from streams.log import error

TOPIC = "events"


@pytest.mark.usefixtures("steady_leaders")
def test_a_frozen_coordinator_that_wakes_serves_no_old_offset(cluster):
    cluster.client.create_topic(TOPIC)
    frozen = cluster.coordinator("readers")
    group = Group(cluster.client, "readers")
    assert group.commit(TOPIC, 1) == Error.NONE
    fetcher, committer = (cluster.client.connect(group.address) for _ in range(2))
    frozen.pause()
    cluster.coordinator("readers")
    assert Group(cluster.client, "readers").commit(TOPIC, 2) == Error.NONE

    # These wait in its sockets, and so race the news that it was replaced.
    fetcher.send("OffsetFetch", 9, Groups=[{"GroupId": "readers", "Topics": None}])
    late = [{"Name": TOPIC, "Partitions": [{"PartitionIndex": 0, "CommittedOffset": 3}]}]
    committer.send("OffsetCommit", 9, GroupId="readers", Topics=late)
    frozen.resume()
    assert error(fetcher.receive()["Groups"][0]) in COORDINATOR_MOVING
    assert error(committer.receive()["Topics"][0]["Partitions"][0]) in COORDINATOR_MOVING
    assert committed(cluster) == {(TOPIC, 0): (2, "")}


def committed(cluster):
    def fetch():
        return Group(cluster.client, "readers").committed()

    return wait.until("the offsets", fetch, ignoring=UNSETTLED)


@pytest.mark.usefixtures("steady_leaders")
def test_members_and_offsets_outlive_every_disk_that_held_them(cluster):
    cluster.client.create_topic(TOPIC, 2)
    cluster.client.configure(GROUP, "readers", {"consumer.session.timeout.ms": 300_000})
    member = Member(Group(cluster.client, "readers"))
    assert [member.join(TOPIC), member.commit(TOPIC, 7)] == [Error.NONE] * 2
    for broker in cluster.brokers:
        broker.wipe()
        broker.start()
        broker.await_health()
        cluster.await_in_sync()

    assert committed(cluster) == {(TOPIC, 0): (7, "")}
    member.group = Group(cluster.client, "readers")
    assert share_out([member], 2) == [2]


@pytest.mark.parametrize(
    ("library", "classic"),
    [("java", "classic"), ("librdkafka", "cooperative"), ("franz", "cooperative")],
)
def test_a_live_group_changes_protocol_and_back(guichet, tmp_path, library, classic):
    client = Client(guichet)
    name = client.create_topic(unique_name(), 2).name
    client.configure(GROUP, name, {"consumer.heartbeat.interval.ms": 500})
    group, sent = Group(client, name), 0

    with ExitStack() as stack:
        old, new = (
            stack.enter_context(
                StreamDriver(StockClient(library, protocol, "none"), guichet, tmp_path)
            )
            for protocol in (classic, "consumer")
        )

        def settle(kind, shares):
            """Until each of the two reads its share of the partitions, from records sent now."""

            def probe():
                nonlocal sent
                if group.listed() != (kind, "consumer", "Stable"):
                    return None
                first, sent = sent, sent + 2
                old.ask("send", name, 2, first, 2)

                def fresh(driver):
                    driver.until("its output", lambda: True)
                    return [read for read in driver.reads if int(read.key) >= first]

                wait.until("both records", lambda: len(fresh(old) + fresh(new)) >= 2)
                return len(fresh(old)), len(fresh(new))

            wait.until_equal(probe, shares)

        old.ask("join", "a", name, name)
        settle("classic", (2, 0))
        new.ask("join", "b", name, name)
        settle("consumer", (1, 1))
        new.ask("leave", "b")
        settle("classic", (2, 0))

    assert {int(read.key) for read in old.reads + new.reads} == set(range(sent))
    assert old.warnings + new.warnings == []
