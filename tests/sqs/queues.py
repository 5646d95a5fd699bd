"""boto3 on the brokers' HTTP ports. Each call goes to the next broker, as behind a Service."""

import functools
import itertools
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness import aws, processes, wait
from harness.client import unique_name
from harness.cluster import Broker

Message = dict[str, Any]

ACCOUNT = "000000000000"
MIB = 1 << 20
HOURS_12 = 43_200
LONG_S = 600
"""No test lasts so long."""
COUNTS = [f"ApproximateNumberOfMessages{kind}" for kind in ("", "NotVisible", "Delayed")]

INVALID = "InvalidParameterValueException"
MISSING = "MissingRequiredParameterException"
DENIED = "AccessDeniedException"
UNSUPPORTED = "UnsupportedOperation"
BAD_SIGNATURE = "InvalidSignatureException"
_LEGACY = "AWS.SimpleQueueService."
CODES = {
    INVALID: "InvalidParameterValue",
    MISSING: "MissingParameter",
    DENIED: "AccessDenied",
    BAD_SIGNATURE: "SignatureDoesNotMatch",
    "QueueDoesNotExist": f"{_LEGACY}NonExistentQueue",
    "QueueNameExists": "QueueAlreadyExists",
    **{
        kind: _LEGACY + kind
        for kind in (
            *("EmptyBatchRequest", "TooManyEntriesInBatchRequest", "BatchEntryIdsNotDistinct"),
            *("InvalidBatchEntryId", "BatchRequestTooLong", "MessageNotInflight"),
            UNSUPPORTED,
        )
    },
}
"""By an error's type, where the code in its header is another word."""
STATUSES = {
    DENIED: 403,
    BAD_SIGNATURE: 403,
    "OverLimit": 403,
    "RequestThrottled": 403,
    "ResourceNotFoundException": 404,
}


@contextmanager
def refused(kind: str, naming: str = "") -> Iterator[None]:
    """With AWS's type, code and status, since clients differ in which they read."""
    from botocore.exceptions import ClientError

    try:
        yield
    except ClientError as refusal:
        error, details = refusal.response["Error"], refusal.response["ResponseMetadata"]
        seen = (error.get("QueryErrorCode"), error["Code"], details["HTTPStatusCode"])
        expected = (kind, CODES.get(kind, kind), STATUSES.get(kind, 400))
        assert seen == expected, f"{seen} is not {expected}: {error['Message']}"
        assert error["Type"] == "Sender" and error["Message"] and naming in error["Message"], error
    else:
        raise AssertionError(f"the call succeeded, and {kind} was expected")


@functools.cache
def _session() -> Any:
    # Only now, or every process that collects the tests would load it.
    import boto3

    os.environ.update(aws.ALONE)
    return boto3.Session(*aws.DUMMY_KEYS, region_name=aws.REGION)


@functools.cache
def connect(
    address: str,
    keys: tuple[str, str] = aws.DUMMY_KEYS,
    ca: Path | None = None,
    region: str = aws.REGION,
    tries: int = 5,
) -> Any:
    """A client that leaves the checking of its input to the broker."""
    from botocore.config import Config

    assert address.startswith(f"{processes.LOOPBACK}:"), address
    return _session().client(
        "sqs",
        endpoint_url=f"{'https' if ca else 'http'}://{address}",
        aws_access_key_id=keys[0],
        aws_secret_access_key=keys[1],
        region_name=region,
        verify=str(ca) if ca else True,
        config=Config(
            proxies={}, parameter_validation=False, retries={"total_max_attempts": tries}
        ),
    )


class Api:
    """Has the methods of boto3's client."""

    def __init__(self, clients: Sequence[Any]):
        self.clients = clients
        self._turns = itertools.cycle(clients)

    @classmethod
    def of(cls, brokers: Sequence[Broker], **options: Any) -> "Api":
        return cls([connect(broker.http_address, **options) for broker in brokers])

    def __getattr__(self, action: str) -> Any:
        return getattr(next(self._turns), action)

    def create(self, name: str = "", **attributes: object) -> "Queue":
        """Its messages stay held for the whole test, unless it has a timeout of its own."""
        given = as_text({"VisibilityTimeout": LONG_S, **attributes})
        created = self.create_queue(QueueName=name or unique_name(), Attributes=given)
        return Queue(self, created["QueueUrl"])

    def create_fifo(self, **attributes: object) -> "Queue":
        return self.create(f"{unique_name()}.fifo", FifoQueue=True, **attributes)

    def open(self, name: str) -> "Queue":
        return Queue(self, self.get_queue_url(QueueName=name)["QueueUrl"])


def as_text(attributes: dict[str, object]) -> dict[str, str]:
    return {name: it if isinstance(it, str) else json.dumps(it) for name, it in attributes.items()}


def bodies(messages: Sequence[Message]) -> list[str]:
    return [message["Body"] for message in messages]


def tries(message: Message) -> int:
    return int(message["Attributes"]["ApproximateReceiveCount"])


def text(value: str, kind: str = "String") -> dict[str, str]:
    """A message attribute."""
    return {"DataType": kind, "StringValue": value}


def outcomes(reply: Message) -> dict[str, str]:
    """Of a batch, by id: `ok`, or an error's code."""
    failed = reply.get("Failed", [])
    assert all(each["SenderFault"] and each["Message"] for each in failed), failed
    succeeded = {each["Id"]: "ok" for each in reply.get("Successful", [])}
    return succeeded | {each["Id"]: each["Code"] for each in failed}


class Queue:
    def __init__(self, api: Api, url: str):
        self.api, self.url, self.name = api, url, url.rpartition("/")[2]

    def via(self, api: Api) -> "Queue":
        return Queue(api, self.url)

    def at_each_broker(self) -> list["Queue"]:
        return [self.via(Api([client])) for client in self.api.clients]

    def call(self, action: str, **fields: object) -> Message:
        reply: Message = getattr(self.api, action)(QueueUrl=self.url, **fields)
        del reply["ResponseMetadata"]
        return reply

    def batch(self, action: str, entries: Sequence[Message]) -> Message:
        """An entry's id is its position, unless it has one."""
        numbered = [{"Id": str(index), **entry} for index, entry in enumerate(entries)]
        return self.call(f"{action}_batch", Entries=numbered)

    def send(self, body: str = "job", **fields: object) -> Message:
        return self.call("send_message", MessageBody=body, **fields)

    def fill(self, count: int, **fields: object) -> list[str]:
        """Returns the bodies, which sort in the order of sending."""
        sent = [f"job{number:03}" for number in range(count)]
        for first in range(0, count, 10):
            entries = [{"MessageBody": body, **fields} for body in sent[first : first + 10]]
            assert set(outcomes(self.batch("send_message", entries)).values()) == {"ok"}
        return sent

    def receive(self, count: int = 10, **fields: object) -> list[Message]:
        everything = {"MessageSystemAttributeNames": ["All"], "MessageAttributeNames": ["All"]}
        reply = self.call("receive_message", MaxNumberOfMessages=count, **everything | fields)
        return list(reply.get("Messages", []))

    def take(self, count: int, **fields: object) -> list[Message]:
        taken: list[Message] = []

        def has_all() -> bool:
            taken.extend(self.receive(min(10, count - len(taken)), WaitTimeSeconds=5, **fields))
            return len(taken) >= count

        wait.until(f"{count} messages of {self.name}", has_all, every=0)
        assert len(taken) == count, bodies(taken)
        return taken

    def one(self, **fields: object) -> Message:
        return self.take(1, **fields)[0]

    def delete(self, *messages: Message) -> None:
        for message in messages:
            self.call("delete_message", ReceiptHandle=message["ReceiptHandle"])

    def change(self, message: Message, seconds: int) -> None:
        handle = message["ReceiptHandle"]
        self.call("change_message_visibility", ReceiptHandle=handle, VisibilityTimeout=seconds)

    def attributes(self, *names: str) -> dict[str, str]:
        reply = self.call("get_queue_attributes", AttributeNames=names or ["All"])
        return dict(reply.get("Attributes", {}))

    @property
    def arn(self) -> str:
        return self.attributes("QueueArn")["QueueArn"]

    def set(self, **attributes: object) -> None:
        self.call("set_queue_attributes", Attributes=as_text(attributes))

    def counts(self) -> list[int]:
        found = self.attributes(*COUNTS)
        return [int(found[name]) for name in COUNTS]

    def await_counts(self, visible: int = 0, held: int = 0, delayed: int = 0) -> None:
        wait.until_equal(self.counts, [visible, held, delayed], every=0.2)

    def await_empty(self) -> None:
        self.await_counts()
        assert self.receive() == []
