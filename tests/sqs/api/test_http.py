"""Requests that boto3 would not send."""

import http.client
import json
from contextlib import closing
from xml.etree.ElementTree import fromstring

import pytest

from harness import paths, processes, wait
from sqs.queues import ACCOUNT, MIB, MISSING, bodies, refused

JSON = "application/x-amz-json-1.0"


@pytest.fixture
def post(common):
    def post(action, body, path="/", **headers):
        connection = http.client.HTTPConnection(
            common.brokers[1].http_address, timeout=wait.DEADLINE_S
        )
        with closing(connection):
            usual = {"Content-Type": JSON, "X-Amz-Target": action and f"AmazonSQS.{action}"}
            given = usual | {name.replace("_", "-"): value for name, value in headers.items()}
            data = body if isinstance(body, bytes) else json.dumps(body)
            connection.request("POST", path, data, {k: v for k, v in given.items() if v})
            reply = connection.getresponse()
            read = json.loads if reply.headers["Content-Type"] == JSON else bytes.decode
            return reply.status, read(reply.read()), reply.headers["x-amzn-query-error"]

    return post


def test_urls_are_built_from_the_host_and_read_by_their_last_segment(post, queue):
    status, reply, _ = post("GetQueueUrl", {"QueueName": queue.name}, Host="queues.test:9095")
    assert (status, reply) == (200, {"QueueUrl": f"http://queues.test:9095/{ACCOUNT}/{queue.name}"})
    message = {"QueueUrl": f"https://elsewhere.test/123/{queue.name}", "MessageBody": "job"}
    assert post("SendMessage", message, path=f"/123/{queue.name}")[0] == 200
    assert bodies(queue.take(1)) == ["job"]


def test_an_error_has_its_type_in_the_body_and_its_code_in_a_header(post, empty):
    status, reply, code = post("GetQueueUrl", {"QueueName": "absent"})
    assert (status, reply["__type"]) == (400, "com.amazonaws.sqs#QueueDoesNotExist")
    assert code == "AWS.SimpleQueueService.NonExistentQueue;Sender"
    _, reply, code = post("ReceiveMessage", {"QueueUrl": empty.url, "WaitTimeSeconds": 21})
    assert reply["__type"] == "com.amazon.coral.service#InvalidParameterValueException"
    assert code == "InvalidParameterValue;Sender"


def test_a_missing_parameter_is_named(sqs, empty):
    with refused(MISSING, "QueueName"):
        sqs.create_queue()
    with refused(MISSING, "QueueUrl"):
        sqs.receive_message()
    with refused(MISSING, "ReceiptHandle"):
        empty.call("delete_message")


def test_what_cannot_be_read_is_refused_with_its_cause(post, empty):
    send = f'{{"QueueUrl": "{empty.url}", "MessageBody": '.encode()
    for (status, reply, code), cause in (
        (post("Publish", {}), "Publish"),
        (post("ListQueues", {"Colour": "red"}), "Colour"),
        (post("SendMessage", send), ""),
        (post("SendMessage", b"[" * 10_000), ""),
        (post("SendMessage", send + b"7}"), ""),
        (post("SendMessage", send + b'"\xff"}'), ""),
        (post("SendMessage", send + b'"\\ud800"}'), ""),
    ):
        assert (status, code.partition(";")[2]) == (400, "Sender"), reply
        assert reply["message"] and cause in reply["message"]
    assert empty.receive() == []


def test_an_old_sdk_is_told_in_its_own_xml(post):
    form = {"Content_Type": "application/x-www-form-urlencoded"}
    status, reply, _ = post("", b"Action=ListQueues&Version=2012-11-05", **form)
    assert status == 400 and "query protocol" in fromstring(reply).findtext("Error/Message")


def test_a_web_page_is_refused(post):
    status, _, code = post("ListQueues", {}, Origin="http://page.test")
    assert (status, code) == (403, "AccessDenied;Sender")


def test_the_port_takes_commands_with_no_login_but_not_from_a_web_page(common, queue):
    address = common.brokers[1].http_address
    processes.run([paths.GUICHET, "pause", queue.name, "--url", f"http://{address}"])
    name = queue.name.encode()
    resume = b"\0" + (len(name) + 2).to_bytes(4) + bytes([0x0A, len(name)]) + name
    for origin, expected in (({"Origin": "http://page.test"}, "an administrator"), ({}, None)):
        with closing(http.client.HTTPConnection(address, timeout=wait.DEADLINE_S)) as connection:
            connection.request("POST", "/guichet.admin.v1.Queues/Pause", resume, origin)
            connection.getresponse().read()
        assert common.status("--group", queue.name)["pausedBy"] == expected


def test_a_request_over_a_limit_is_refused_before_its_body_is_read(post):
    for action, most in (
        ("SendMessage", 8 * MIB),
        ("ReceiveMessage", 8 << 10),
        ("ListQueues", 256 << 10),
    ):
        status, reply, _ = post(action, b"", Content_Length=str(most + 1))
        assert status == 413 and f"{most} bytes" in reply["message"]
