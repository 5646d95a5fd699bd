"""What a message may hold, and what comes back: bodies, attributes, digests and batches."""

import hashlib
import time

import pytest

from sqs.queues import INVALID, MIB, MISSING, bodies, outcomes, refused, text, tries

BATCHES = {
    "send_message": {"MessageBody": "job"},
    "delete_message": {"ReceiptHandle": "garbage"},
    "change_message_visibility": {"ReceiptHandle": "garbage", "VisibilityTimeout": 0},
}
ATTRIBUTES = {
    "order.id": text("42", "Number"),
    "order.note": text("thé ☕", "String.french"),
    "image": {"DataType": "Binary.png", "BinaryValue": bytes(range(256))},
    "Plain": text("text"),
    "looks-like_text": {"DataType": "Binary", "BinaryValue": b"text"},
}


def md5(body):
    return hashlib.md5(body.encode()).hexdigest()


def digest(attributes):
    def sized(data):
        return len(data).to_bytes(4, "big") + data

    hashed = hashlib.md5()
    for name, each in sorted(attributes.items()):
        is_binary = "BinaryValue" in each
        value = each["BinaryValue"] if is_binary else each["StringValue"].encode()
        hashed.update(sized(name.encode()) + sized(each["DataType"].encode()))
        hashed.update(bytes([1 + is_binary]) + sized(value))
    return hashed.hexdigest()


def test_a_message_is_sent_received_and_deleted(queue):
    body = 'tab\t, lines\r\n, "quotes" \\ <&> \ud7ff\ue000\ufffd \U0001f4e8\U0010ffff'
    before_ms = time.time_ns() // 1_000_000
    assert queue.call("receive_message") == {}
    sent = queue.send(body)
    assert sent == {"MessageId": sent["MessageId"], "MD5OfMessageBody": md5(body)}

    [bare] = queue.call("receive_message", WaitTimeSeconds=20)["Messages"]
    expected = {"MessageId": sent["MessageId"], "Body": body, "MD5OfBody": md5(body)}
    assert bare == expected | {"ReceiptHandle": bare["ReceiptHandle"]}
    queue.change(bare, 0)

    again = queue.one()
    assert expected.items() <= again.items() and again["ReceiptHandle"] != bare["ReceiptHandle"]
    assert tries(again) == 2 and again["Attributes"]["SenderId"]
    times = [again["Attributes"][f"{it}Timestamp"] for it in ("Sent", "ApproximateFirstReceive")]
    assert before_ms <= int(times[0]) <= int(times[1]) <= time.time() * 1000
    queue.delete(again)
    queue.await_empty()


def test_attributes_come_back_as_selected_with_the_digest_of_those(queue):
    assert queue.send(MessageAttributes=ATTRIBUTES)["MD5OfMessageAttributes"] == digest(ATTRIBUTES)
    selections = [
        (["All"], ATTRIBUTES),
        ([".*"], ATTRIBUTES),
        (["order.*"], ["order.id", "order.note"]),
        (["image", "Plain", "absent"], ["image", "Plain"]),
        (["plain"], []),
        ([], []),
    ]
    for asked, names in selections:
        message = queue.one(MessageAttributeNames=asked, VisibilityTimeout=0)
        chosen = {name: ATTRIBUTES[name] for name in names}
        assert message.get("MessageAttributes") == (chosen or None), asked
        assert message.get("MD5OfMessageAttributes") == (digest(chosen) if chosen else None)

    recorded_from_aws = "adb59cd4678ea5a855436b949cd07ab6"
    sent = queue.send(MessageAttributes={"MyAttribute": text("foobar")})
    assert sent["MD5OfMessageAttributes"] == recorded_from_aws


def test_system_attributes_are_asked_for_under_either_name(queue):
    trace = {"AWSTraceHeader": text("Root=1-5759e988-bd862e3fe1be46a994272793")}
    sent = queue.send(MessageSystemAttributes=trace, MessageGroupId="acme")
    assert sent["MD5OfMessageSystemAttributes"] == digest(trace)
    expected = {"AWSTraceHeader": trace["AWSTraceHeader"]["StringValue"], "MessageGroupId": "acme"}
    for field in ("AttributeNames", "MessageSystemAttributeNames"):
        asked = {"MessageSystemAttributeNames": [], field: list(expected)}
        message = queue.one(VisibilityTimeout=0, **asked)
        assert message["Attributes"] == expected
        assert "MessageAttributes" not in message


def test_a_full_mebibyte_fits_and_one_more_byte_does_not(queue):
    attributes = {
        f"{n}".ljust(256, "n"): text("v" * 100, "String.".ljust(256, "t")) for n in range(10)
    }
    # boto3 writes each é as six bytes of JSON.
    for body, fields in (
        ("é" * (MIB // 2), {}),
        ("x" * (MIB - 10 * (256 + 100 + 256)), {"MessageAttributes": attributes}),
    ):
        with refused(INVALID):
            queue.send(body + "x", **fields)
        queue.send(body, MessageGroupId="g" * 128, **fields)
        message = queue.one()
        assert md5(message["Body"]) == message["MD5OfBody"] == md5(body)
        assert message.get("MessageAttributes") == fields.get("MessageAttributes")
        queue.delete(message)


def test_a_queue_may_have_a_smaller_limit(sqs):
    queue = sqs.create(MaximumMessageSize=1024)
    with refused(INVALID, "1024"):
        queue.send("x" * 1025)
    reply = queue.batch("send_message", [{"MessageBody": "x" * size} for size in (1024, 1025)])
    assert outcomes(reply) == {"0": "ok", "1": "InvalidParameterValue"}
    queue.await_counts(visible=1)


def named(name):
    return {"MessageAttributes": {name: text("v")}}


def valued(**attribute):
    return {"MessageAttributes": {"name": attribute}}


BAD_SENDS = {
    "no body": (MISSING, {"body": ""}),
    "a NUL": ("InvalidMessageContents", {"body": "a\0"}),
    "an escape": ("InvalidMessageContents", {"body": "\x1b[0m"}),
    "a non-character": ("InvalidMessageContents", {"body": "\ufffe"}),
    "a negative delay": (INVALID, {"DelaySeconds": -1}),
    "a long delay": (INVALID, {"DelaySeconds": 901}),
    "11 attributes": (INVALID, {"MessageAttributes": {f"a{n}": text("v") for n in range(11)}}),
    **{f"the name {it:.9}": (INVALID, named(it)) for it in ("", "n" * 257, "a b", ".a", "a.")},
    **{f"the name {it}": (INVALID, named(it)) for it in ("a..b", "AWS.a", "amazon.a")},
    "an empty value": (INVALID, valued(**text(""))),
    "a NUL in a value": (INVALID, valued(**text("\0"))),
    "an unknown type": (INVALID, valued(**text("v", "Text"))),
    "no number": (INVALID, valued(**text("many", "Number"))),
    "text as binary": (INVALID, valued(**text("v", "Binary"))),
    "binary as text": (INVALID, valued(DataType="String", BinaryValue=b"v")),
    "a system attribute": (INVALID, {"MessageSystemAttributes": {"SenderId": text("me")}}),
    "a space in a group": (INVALID, {"MessageGroupId": "a b"}),
    "a long group": (INVALID, {"MessageGroupId": "g" * 129}),
    "an id for FIFO": (INVALID, {"MessageDeduplicationId": "1"}),
}


@pytest.mark.parametrize("case", BAD_SENDS)
def test_a_bad_send_is_refused(empty, case):
    error, fields = BAD_SENDS[case]
    with refused(error):
        empty.send(**fields)


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("MaxNumberOfMessages", (0, 11)),
        ("WaitTimeSeconds", (-1, 21)),
        ("VisibilityTimeout", (-1, 43_201)),
    ],
)
def test_a_bad_receive_is_refused(empty, field, values):
    for value in values:
        with refused(INVALID, field):
            empty.call("receive_message", **{field: value})


def test_each_entry_of_a_batch_has_its_own_outcome(wide):
    good = [{"MessageBody": f"job{n}", "MessageAttributes": {"n": text(str(n))}} for n in range(8)]
    bad = [{"MessageBody": "\0"}, {"Id": "i" * 80, "MessageBody": "job", "DelaySeconds": 901}]
    sent = wide.batch("send_message", good + bad)
    failures = {"8": "InvalidMessageContents", "i" * 80: "InvalidParameterValue"}
    assert outcomes(sent) == dict.fromkeys("01234567", "ok") | failures

    held = sorted(wide.take(8), key=lambda message: message["Body"])
    assert bodies(held) == [entry["MessageBody"] for entry in good]
    assert len({message["MessageId"] for message in held}) == 8
    for result in sent["Successful"]:
        entry, message = good[int(result["Id"])], held[int(result["Id"])]
        assert result["MessageId"] == message["MessageId"]
        assert result["MD5OfMessageBody"] == md5(entry["MessageBody"])
        assert result["MD5OfMessageAttributes"] == digest(entry["MessageAttributes"])

    handles = [{"ReceiptHandle": message["ReceiptHandle"]} for message in held]
    garbage = {"ReceiptHandle": "garbage"}
    changes = zip([*handles[:3], garbage], [0, 900, 43_201, 0], strict=True)
    entries = [handle | {"VisibilityTimeout": seconds} for handle, seconds in changes]
    changed = outcomes(wide.batch("change_message_visibility", entries))
    assert [changed[id] for id in "0123"] == [
        *("ok", "ok", "InvalidParameterValue", "ReceiptHandleIsInvalid")
    ]
    deleted = outcomes(wide.batch("delete_message", [*handles[1:], garbage]))
    assert deleted == dict.fromkeys("0123456", "ok") | {"7": "ReceiptHandleIsInvalid"}
    wide.await_counts(visible=1)
    assert bodies(wide.take(1)) == ["job0"]


@pytest.mark.parametrize("action", BATCHES)
def test_a_bad_batch_is_refused_whole(empty, action):
    entry = BATCHES[action]
    for error, entries in (
        ("EmptyBatchRequest", []),
        ("TooManyEntriesInBatchRequest", [entry] * 11),
        ("BatchEntryIdsNotDistinct", [entry | {"Id": "same"}] * 2),
        ("InvalidBatchEntryId", [entry, entry | {"Id": "a b"}]),
        ("InvalidBatchEntryId", [entry, entry | {"Id": "i" * 81}]),
    ):
        with refused(error):
            empty.batch(action, entries)
    assert empty.receive() == []


def test_a_batch_holds_a_mebibyte_in_all(queue):
    eighths = [{"MessageBody": str(n) * (MIB // 8)} for n in range(8)]
    with refused("BatchRequestTooLong"):
        queue.batch("send_message", [*eighths, {"MessageBody": "x"}])
    assert outcomes(queue.batch("send_message", eighths)) == dict.fromkeys("01234567", "ok")
    assert sorted(map(md5, bodies(queue.take(8)))) == sorted(md5(e["MessageBody"]) for e in eighths)
    queue.await_counts(held=8)
