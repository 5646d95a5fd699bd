"""Signatures, rights and quotas, on brokers with TLS and logins."""

import json
import ssl
from datetime import UTC, datetime, timedelta
from http.client import HTTPSConnection
from unittest import mock

import pytest

from harness import wait
from harness.client import unique_name
from harness.cluster import resource
from harness.secured import SecuredCluster
from sqs.queues import BAD_SIGNATURE, DENIED, INVALID, Api, Queue, bodies, connect, refused


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """Two brokers, so that calls cross. Afterwards, no log of theirs may hold a secret."""
    with SecuredCluster(tmp_path_factory.mktemp("secured"), 2, http=True) as cluster:
        yield cluster
    said = "".join(broker.log.read_text() for broker in cluster.brokers)
    assert not [file for file in cluster.passwords.iterdir() if file.read_text().strip() in said]


def api(cluster, keys, **options):
    return Api.of(cluster.brokers, keys=keys, ca=cluster.authority.certificate, **options)


def user(cluster, name="", **rights):
    return api(cluster, cluster.sqs_keys(cluster.user(name or unique_name(), **rights).user))


def consuming(name):
    return [{"group": name, "topics": [name]}]


def test_only_a_users_own_secret_signs_in_any_region(secured):
    login = secured.user(unique_name(), create=["*"])
    name, secret = secured.sqs_keys(login.user)
    queue = api(secured, (name, secret), region="mars-north-1").create()
    assert queue.url.startswith("https://")
    queue.send()
    assert queue.one()["Attributes"]["SenderId"] == name
    for keys in ((name, login.password), ("admin", secret), ("nobody", secret)):
        with refused(BAD_SIGNATURE):
            connect(secured.brokers[0].http_address, keys, login.ca).list_queues()


def test_a_request_must_be_the_one_that_was_signed_and_lately(secured):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    address = secured.brokers[0].http_address
    trust = ssl.create_default_context(cafile=secured.authority.certificate)

    def signed(minutes_ago=0, path="/", service="sqs"):
        target = {"X-Amz-Target": "AmazonSQS.ListQueues"}
        request = AWSRequest("POST", f"https://{address}{path}", target, b"{}")
        then = datetime.now(UTC) - timedelta(minutes=minutes_ago)
        with mock.patch("botocore.auth.get_current_datetime", return_value=then):
            SigV4Auth(Credentials(*secured.sqs_keys("admin")), service, "here").add_auth(request)
        return dict(request.headers)

    def outcome(headers, body=b"{}", path="/"):
        connection = HTTPSConnection(address, context=trust, timeout=wait.DEADLINE_S)
        connection.request("POST", path, body, headers)
        with connection.getresponse() as reply:
            assert isinstance(json.load(reply), dict)
        connection.close()
        return reply.headers.get("x-amzn-query-error", "ok").partition(";")[0]

    odd_path = "/000000000000/a%20b.fifo?x=1"
    assert [outcome(signed(minutes)) for minutes in (-10, 0, 10)] == ["ok"] * 3
    assert outcome(signed(path=odd_path), path=odd_path) == "ok"
    assert [
        outcome(signed(20)),
        outcome(signed(-20)),
        outcome(signed(), body=b'{"MaxResults": 1}'),
        outcome(signed(), path="/other"),
        outcome(signed() | {"X-Amz-Target": "AmazonSQS.PurgeQueue"}),
        outcome(signed() | {"Host": "other.test"}),
    ] == ["SignatureDoesNotMatch"] * 6
    assert outcome(signed(service="s3")) == "IncompleteSignature"
    assert outcome({"X-Amz-Target": "AmazonSQS.ListQueues"}) == "MissingAuthenticationToken"


def test_each_action_needs_its_right(secured):
    name = unique_name()
    owner = user(secured, create=[f"{name}*"])
    queue = owner.create(name)
    dead = owner.create(f"{name}-dead")
    redrive = {"deadLetterTargetArn": dead.arn, "maxReceiveCount": 9}
    queue.set(RedrivePolicy=redrive)
    sender = queue.via(user(secured, produce=[name]))
    worker = queue.via(user(secured, consume=consuming(name)))
    stranger = queue.via(user(secured, create=[f"other{name}*"]))

    sender.send()
    message = worker.one()
    for each in (sender, worker):
        each.await_counts(held=1)
        assert [url.rpartition("/")[2] for url in each.api.list_queues()["QueueUrls"]] == [name]
    assert not stranger.api.list_queues().get("QueueUrls")

    handle, dead_arn = {"ReceiptHandle": message["ReceiptHandle"]}, dead.arn
    of_a_sender = [Queue.send, lambda it: it.fill(1)]
    of_a_worker = [
        Queue.receive,
        lambda it: it.delete(message),
        lambda it: it.change(message, 0),
        lambda it: it.batch("delete_message", [handle]),
    ]
    of_the_owner = [
        lambda it: it.set(DelaySeconds=1),
        lambda it: it.call("tag_queue", Tags={"a": "b"}),
        lambda it: it.call("untag_queue", TagKeys=["a"]),
        lambda it: it.call("purge_queue"),
        lambda it: it.call("delete_queue"),
        lambda it: it.api.create(f"{name}-new"),
        lambda it: it.api.start_message_move_task(SourceArn=dead_arn),
    ]
    of_all_but_strangers = [
        Queue.attributes,
        lambda it: it.call("list_queue_tags"),
        lambda it: it.api.open(name),
        lambda it: it.api.open(f"{name}-absent"),
    ]
    for caller, acts in (
        (sender, of_a_worker + of_the_owner),
        (worker, of_a_sender + of_the_owner),
        (stranger, of_a_sender + of_a_worker + of_the_owner + of_all_but_strangers),
    ):
        for act in acts:
            with refused(DENIED):
                act(caller)
    with refused(INVALID, "does not exist"):
        stranger.api.create(f"other{name}", RedrivePolicy=redrive)
    reader = user(secured, create=[f"other{name}"], consume=consuming(dead.name))
    with refused(DENIED):
        reader.create(f"other{name}", RedrivePolicy=redrive)
    queue.await_counts(held=1)
    worker.delete(message)
    queue.await_empty()


def test_a_handle_is_its_users_alone_and_outlives_a_new_secret(secured):
    name, worker = unique_name(), unique_name()
    queue = user(secured, create=[name]).create(name)
    old = queue.via(user(secured, worker, consume=consuming(name)))
    queue.send()
    message = old.one()
    for act in (lambda: queue.delete(message), lambda: queue.change(message, 0)):
        with refused("ReceiptHandleIsInvalid"):
            act()

    (secured.passwords / f"{worker}+sqs").unlink()
    new = queue.via(user(secured, worker, consume=consuming(name)))
    for view in old.at_each_broker():
        with refused(BAD_SIGNATURE):
            wait.until("the broker to know", lambda it=view: not it.counts())
    new.delete(message)
    queue.await_empty()


def test_a_user_who_loses_a_right_gets_no_more_messages(secured):
    name, worker = unique_name(), unique_name()
    secured.apply(
        resource("Topic", name, partitions=1), resource("ShareGroup", name, topics=[name])
    )
    queue = user(secured, worker, produce=[name], consume=consuming(name)).open(name)
    queue.send()
    assert bodies(queue.take(1)) == ["job"]
    secured.user(worker, produce=[name])
    for view in queue.at_each_broker():
        with refused(DENIED):
            wait.until("the broker to know", view.receive)
    queue.send()


def test_a_send_over_the_users_quota_is_throttled_and_a_delete_is_not(secured):
    name = unique_name()
    keys = secured.sqs_keys(
        secured.user(name, create=[name], quota={"produceBytesPerSecond": "1Ki"}).user
    )
    client = connect(secured.brokers[0].http_address, keys, secured.authority.certificate, tries=1)
    queue = Api([client]).create(name)
    queue.send("x" * 500_000)
    with refused("RequestThrottled", "produceBytesPerSecond"):
        queue.send()
    queue.delete(queue.one())
    queue.await_empty()


def test_a_tenant_has_its_own_names_and_storage_and_loses_them_with_its_entry(tmp_path):
    with SecuredCluster(tmp_path / "cluster", 1, http=True) as cluster:
        cluster.admit(shop={"storage": "1Mi"})
        shop = user(cluster, "app", tenant="shop", create=["shop.*"])
        queue = shop.create("shop.mail")
        cluster.apply(resource("ShareGroup", "fraud", topics=["shop.mail"]))
        assert shop.list_queues()["QueueUrls"] == [queue.url]
        for act in (lambda: shop.open("fraud"), lambda: shop.create("mail")):
            with refused(DENIED):
                act()

        with refused("OverLimit", "storage quota"):
            wait.until("a full tenant", lambda: not queue.send("x" * 300_000))
        wait.until("top to say so", lambda: "storage quota" in top(cluster, queue.name))
        queue.delete(queue.one())

        cluster.admit()
        with refused(DENIED, "no longer a tenant"):
            wait.until("the broker to know", lambda: not queue.counts())


def top(cluster, group):
    return cluster.guichet("top", group, "--once", "--json").stdout
