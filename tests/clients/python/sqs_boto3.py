"""Sends jobs and works on them with boto3. ../README.md describes it."""

import os
import sys
import threading
import time
from typing import Any

import boto3
from botocore.exceptions import BotoCoreError, ClientError

FAILURES = (BotoCoreError, ClientError)


def report(event: str, *fields: object) -> None:
    line = " ".join(map(str, (event, time.time_ns() // 1_000_000, *fields))).replace("\n", " ")
    os.write(1, f"{line}\n".encode())


def run(message: Any) -> None:
    job, action = message.body.split()
    attempt = int(message.attributes["ApproximateReceiveCount"])
    report("got", job, attempt, message.message_id)
    if action == "retry" and attempt == 1:
        message.change_visibility(VisibilityTimeout=1)
    else:
        report("done", job)
        message.delete()
        report("deleted", message.message_id)


def work(queue: Any) -> None:
    while True:
        try:
            for message in queue.receive_messages(
                MaxNumberOfMessages=10, WaitTimeSeconds=20, MessageSystemAttributeNames=["All"]
            ):
                run(message)
        except FAILURES as error:
            report("warning", error)
            time.sleep(0.2)


def main() -> None:
    sqs = boto3.resource("sqs")
    queue = sqs.create_queue(QueueName=sys.argv[2], Attributes={"VisibilityTimeout": "5"})
    threading.Thread(target=work, args=[sqs.Queue(queue.url)], daemon=True).start()
    report("ready")
    for line in sys.stdin:
        job, action = line.split()
        try:
            queue.send_message(MessageBody=line, DelaySeconds=int(action == "delay"))
            report("sent", job)
        except FAILURES as error:
            report("unsent", job, error)


if __name__ == "__main__":
    main()
