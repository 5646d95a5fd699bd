"""Making, finding, changing, tagging, purging and deleting queues."""

import time

import pytest

from harness import wait
from harness.client import BROKER, unique_name
from harness.cluster import Cluster
from sqs.queues import (
    ACCOUNT,
    COUNTS,
    HOURS_12,
    INVALID,
    LONG_S,
    MIB,
    UNSUPPORTED,
    Api,
    Queue,
    bodies,
    refused,
)

RANGES = {
    "VisibilityTimeout": (0, HOURS_12),
    "DelaySeconds": (0, 900),
    "ReceiveMessageWaitTimeSeconds": (0, 20),
    "MessageRetentionPeriod": (60, 14 * 86_400),
    "MaximumMessageSize": (1024, MIB),
}


def test_a_new_queue_is_a_topic_and_a_group_with_the_defaults_of_sqs(sqs, common):
    name, before = f"{unique_name()}.a-".ljust(80, "_"), int(time.time())
    queue = Queue(sqs, sqs.create_queue(QueueName=name)["QueueUrl"])
    assert queue.url == f"http://{common.brokers[0].http_address}/{ACCOUNT}/{name}"
    for broker, client in zip(common.brokers, sqs.clients, strict=True):
        url = client.get_queue_url(QueueName=name)["QueueUrl"]
        assert url == f"http://{broker.http_address}/{ACCOUNT}/{name}"

    found = queue.attributes()
    defaults = dict(zip(RANGES, ["30", "0", "0", "345600", str(MIB)], strict=True))
    assert (defaults | dict.fromkeys(COUNTS, "0")).items() <= found.items()
    assert found["QueueArn"] == f"arn:aws:sqs:us-east-1:{ACCOUNT}:{name}"
    assert before <= int(found["CreatedTimestamp"]) <= int(found["LastModifiedTimestamp"])
    assert int(found["LastModifiedTimestamp"]) <= time.time()
    assert not {"FifoQueue", "RedrivePolicy"} & found.keys()
    assert queue.attributes("DelaySeconds") == {"DelaySeconds": "0"}

    assert len(common.client.partition(common.client.topic(name).name)["ReplicaNodes"]) == 3
    queue.send()
    wait.until(
        "the group to count it",
        lambda: (common.status("--group", name).get("figures") or {}).get("backlog") == 1,
    )


def test_creating_again_succeeds_unless_a_given_attribute_differs(sqs):
    queue = sqs.create(DelaySeconds=5)
    for attributes in ({}, {"DelaySeconds": "5"}, {"MaximumMessageSize": str(MIB)}):
        url = sqs.create_queue(QueueName=queue.name, Attributes=attributes)["QueueUrl"]
        assert url.endswith(f"/{queue.name}")
    with refused("QueueNameExists", "DelaySeconds"):
        sqs.create_queue(QueueName=queue.name, Attributes={"DelaySeconds": "6"})
    assert queue.attributes()["DelaySeconds"] == "5"


@pytest.mark.parametrize("name", ["x" * 81, "a b", "..", "a/b", "é", "plain.fifo"])
def test_a_bad_name_is_refused(sqs, name):
    with refused(INVALID):
        sqs.create_queue(QueueName=name)


def test_each_setting_takes_both_ends_of_its_range(queue):
    for end in (0, 1):
        wanted = {name: str(ends[end]) for name, ends in RANGES.items()}
        queue.set(**wanted)
        for view in queue.at_each_broker():
            assert view.attributes(*RANGES) == wanted


@pytest.mark.parametrize("name", RANGES)
def test_a_setting_outside_its_range_is_refused(sqs, empty, name):
    before, (least, most), new = empty.attributes(), RANGES[name], unique_name()
    for value in (least - 1, most + 1, "soon"):
        with refused("InvalidAttributeValue", name):
            empty.set(**{name: value})
        with refused("InvalidAttributeValue", name):
            sqs.create(new, **{name: value})
    assert empty.attributes() == before
    with refused("QueueDoesNotExist"):
        sqs.open(new)


def test_an_unknown_attribute_is_refused_by_name(sqs, empty):
    with refused("InvalidAttributeName", "Colour"):
        sqs.create(Colour="red")
    with refused("InvalidAttributeName", "Colour"):
        empty.attributes("Colour")
    for name in ("Colour", "QueueArn"):
        with refused("InvalidAttributeName", name):
            empty.set(**{name: "red"})


def test_what_is_not_supported_is_refused_by_name(sqs, empty):
    with refused(UNSUPPORTED, "AddPermission"):
        empty.call("add_permission", Label="l", AWSAccountIds=[ACCOUNT], Actions=["SendMessage"])
    with refused(UNSUPPORTED, "RemovePermission"):
        empty.call("remove_permission", Label="l")
    for name, value in {"KmsMasterKeyId": "alias/key", "Policy": '{"Statement": []}'}.items():
        with refused(UNSUPPORTED, name):
            sqs.create(**{name: value})


def test_queues_are_listed_by_prefix_and_in_pages(sqs):
    prefix = unique_name()
    names = [sqs.create(f"{prefix}-{letter}").name for letter in "abc"]

    def listed(**fields):
        reply = sqs.list_queues(**fields)
        return [url.rpartition("/")[2] for url in reply.get("QueueUrls", [])], reply.get(
            "NextToken"
        )

    assert listed(QueueNamePrefix=prefix) == (names, None)
    assert set(names) <= set(listed()[0])
    assert listed(QueueNamePrefix=f"{prefix}-z") == ([], None)
    first, token = listed(QueueNamePrefix=prefix, MaxResults=2)
    assert first == names[:2]
    assert listed(QueueNamePrefix=prefix, MaxResults=2, NextToken=token) == (names[2:], None)
    for count in (0, 1001):
        with refused(INVALID, "MaxResults"):
            listed(MaxResults=count)


def test_tags_are_added_replaced_and_removed(sqs, empty):
    created = sqs.create_queue(QueueName=unique_name(), tags={"team": "shop", "tier": "1"})
    queue = Queue(sqs, created["QueueUrl"])
    assert queue.call("list_queue_tags") == {"Tags": {"team": "shop", "tier": "1"}}
    queue.call("tag_queue", Tags={"tier": "2", "a=b, é": ""})
    queue.call("untag_queue", TagKeys=["team", "never there"])
    assert queue.call("list_queue_tags") == {"Tags": {"tier": "2", "a=b, é": ""}}
    for tags in ({"k" * 129: "v"}, {"k": "v" * 257}, {f"k{n}": "v" for n in range(51)}):
        with refused(INVALID):
            empty.call("tag_queue", Tags=tags)
    assert not empty.call("list_queue_tags").get("Tags")


def test_a_purge_drops_visible_held_and_delayed_messages(wide):
    for _ in range(5):
        wide.send()
    wide.send(DelaySeconds=LONG_S)
    held = wide.take(2)
    for view in wide.at_each_broker():
        view.await_counts(visible=3, held=2, delayed=1)
    wide.call("purge_queue")
    wide.await_empty()
    wide.delete(*held)

    wide.send("between")
    wide.call("purge_queue")
    wide.send("later")
    assert bodies(wide.take(1)) == ["later"]
    wide.await_counts(held=1)


def test_a_deleted_queue_is_gone_and_its_handles_do_not_touch_the_next(sqs, queue, common):
    queue.send()
    handle = {"ReceiptHandle": queue.one()["ReceiptHandle"]}
    queue.call("delete_queue")
    calls = {
        "send_message": {"MessageBody": "job"},
        "send_message_batch": {"Entries": [{"Id": "0", "MessageBody": "job"}]},
        "delete_message": handle,
        "delete_message_batch": {"Entries": [{"Id": "0", **handle}]},
        "change_message_visibility": {"VisibilityTimeout": 0, **handle},
        "get_queue_attributes": {"AttributeNames": ["All"]},
        "set_queue_attributes": {"Attributes": {"DelaySeconds": "1"}},
        "tag_queue": {"Tags": {"a": "b"}},
        "untag_queue": {"TagKeys": ["a"]},
        **{action: {} for action in ("receive_message", "purge_queue", "delete_queue")},
        **{action: {} for action in ("list_queue_tags", "list_dead_letter_source_queues")},
    }
    for client in sqs.clients:
        wait.until("each broker to know", lambda it=client: not is_listed(it, queue.name))
    for action, fields in calls.items():
        with refused("QueueDoesNotExist"):
            queue.call(action, **fields)
    with refused("QueueDoesNotExist"):
        sqs.open(queue.name)
    assert common.client.metadata(queue.name)["Topics"][0]["ErrorCode"]

    successor = sqs.create(queue.name)
    successor.send("new")
    assert bodies(successor.take(1)) == ["new"]
    successor.delete(handle)
    successor.await_counts(held=1)


def is_listed(client, name):
    return bool(client.list_queues(QueueNamePrefix=name).get("QueueUrls"))


@pytest.mark.soak
def test_a_message_goes_after_its_queues_retention_and_stays_without_one(tmp_path):
    with Cluster(tmp_path, 1, http=True) as cluster:
        cluster.client.configure(BROKER, "", {"log.retention.check.interval.ms": 1000})
        sqs, started = Api.of(cluster.brokers), time.monotonic()
        queue, brief = sqs.create(), sqs.create(MessageRetentionPeriod=60)
        for each in (queue, brief):
            each.send()
        wait.until_equal(brief.counts, [0, 0, 0], timeout=120 + wait.DEADLINE_S, every=1)
        assert time.monotonic() - started >= 60
        assert (brief.receive(), bodies(queue.receive())) == ([], ["job"])
