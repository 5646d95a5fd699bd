"""Heavy clients of every kind: `python -m harness.flood SECRET TIMES`.

For a minute it puts so many times the usual load on the topics `bulk`, `deep` and `mail`, and then
prints what was confirmed. SECRET is a user's as JSON, with the authority's file under `ca`.
"""

import contextlib
import json
import random
import resource
import ssl
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from harness import aws, batches
from harness.batches import Record
from harness.client import UNSETTLED, Client
from harness.codec import Message
from harness.login import Login
from streams.transactions import Transactional

SECONDS = 60
# The usual load.
IDLE_CONNECTIONS = 300
PRODUCERS = 12
STALLED_READERS = 12
SQS_WORKERS = 6
TRANSACTORS = 1
JOBS_PER_TRANSACTION = 500
# As Java's producer has them.
BATCH_BYTES = 1_000_000
IN_FLIGHT = 5


def produce(client: Client, topic: str, partition: int, batch: bytes, until: float) -> int:
    """Writes as fast as the broker allows."""
    data = [{"Name": topic, "PartitionData": [{"Index": partition, "Records": batch}]}]
    confirmed = 0
    while time.monotonic() < until:
        with (
            contextlib.suppress(*UNSETTLED),
            client.connect(client.leader_address(topic, partition)) as leader,
        ):
            for _ in range(IN_FLIGHT):
                leader.send("Produce", 9, Acks=-1, TimeoutMs=60_000, TopicData=data)
            for _ in range(IN_FLIGHT):
                outcome = leader.receive()["Responses"][0]["PartitionResponses"][0]
                confirmed += not outcome["ErrorCode"]
    return confirmed


def stall(client: Client, topic: str, partition: int, until: float) -> None:
    """Asks for all that there is, and reads none of it."""
    while time.monotonic() < until:
        with (
            contextlib.suppress(*UNSETTLED),
            client.connect(client.leader_address(topic, partition)) as leader,
        ):
            start = client.start_offset(topic, partition)
            wanted = {"Partition": partition, "FetchOffset": start, "PartitionMaxBytes": 2**30}
            leader.send("Fetch", 12, Topics=[{"Topic": topic, "Partitions": [wanted]}])
            time.sleep(SECONDS / 4)


def enqueue(client: Client, name: str, partition: int, until: float) -> int:
    """Commits jobs that have every header, for a group without workers. Returns how many."""
    producer, chance, count = Transactional(client, name).start(), random.Random(name), 0

    def job(number: int) -> Record:
        headers = {
            "guichet-priority": chance.randrange(10),
            "guichet-tenant": chance.randrange(10_000),
            "guichet-delay": f"{chance.randrange(600)}s",
            "guichet-ttl": "1h",
            "guichet-dedup-id": f"{name}-{number}",
        }
        key = str(chance.randrange(100_000)).encode()
        return Record(bytes(100), key, [(it, str(headers[it]).encode()) for it in headers])

    while time.monotonic() < until:
        jobs = map(job, range(count, count + JOBS_PER_TRANSACTION))
        producer.write("deep", *jobs, partition=partition)
        producer.commit()
        count += JOBS_PER_TRANSACTION
    return count


def work_over_sqs(secret: dict[str, str], until: float) -> int:
    """Cloud clients get only endpoints on loopback, so this uses just the signer of one."""
    endpoint, trust = (
        secret["AWS_ENDPOINT_URL_SQS"],
        ssl.create_default_context(cafile=secret["ca"]),
    )
    keys = Credentials(secret["AWS_ACCESS_KEY_ID"], secret["AWS_SECRET_ACCESS_KEY"])

    def call(action: str, **fields: object) -> Message:
        body = json.dumps(fields).encode()
        signed = AWSRequest("POST", endpoint, {"X-Amz-Target": f"AmazonSQS.{action}"}, body)
        SigV4Auth(keys, "sqs", aws.REGION).add_auth(signed)
        request = urllib.request.Request(endpoint, body, dict(signed.headers))
        with urllib.request.urlopen(request, context=trust, timeout=SECONDS) as reply:
            return dict(json.load(reply))

    done = 0
    while time.monotonic() < until:
        with contextlib.suppress(OSError):
            url = call("GetQueueUrl", QueueName="mail")["QueueUrl"]
            call("SendMessage", QueueUrl=url, MessageBody="x" * 200_000)
            for it in call("ReceiveMessage", QueueUrl=url, WaitTimeSeconds=5).get("Messages", []):
                call("DeleteMessage", QueueUrl=url, ReceiptHandle=it["ReceiptHandle"])
                done += 1
    return done


def main(secret: dict[str, str], times: int) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    login = Login(Path(secret["ca"]), secret["username"], secret["password"])
    client, batch = Client(secret["bootstrap.servers"], login), batches.build([bytes(BATCH_BYTES)])
    partitions = client.topic("bulk").partitions
    with contextlib.ExitStack() as stack:
        for _ in range(IDLE_CONNECTIONS * times):
            stack.enter_context(client.connect()).call("ApiVersions", 0)
        until = time.monotonic() + SECONDS
        threads = (PRODUCERS + STALLED_READERS + SQS_WORKERS + TRANSACTORS) * times
        pool = stack.enter_context(ThreadPoolExecutor(threads))
        transactors = [
            pool.submit(enqueue, client, f"flood-{n}", n % partitions, until)
            for n in range(TRANSACTORS * times)
        ]
        workers = [pool.submit(work_over_sqs, secret, until) for _ in range(SQS_WORKERS * times)]
        producers = [
            pool.submit(produce, client, "bulk", n % partitions, batch, until)
            for n in range(PRODUCERS * times)
        ]
        readers = [
            pool.submit(stall, client, "bulk", n % partitions, until)
            for n in range(STALLED_READERS * times)
        ]
        for reader in readers:
            reader.result()
        confirmed = [producer.result() for producer in producers]
    done = {
        "batches": [sum(confirmed[n::partitions]) for n in range(partitions)],
        "ends": [client.end_offset("bulk", n) for n in range(partitions)],
        "deep": sum(it.result() for it in transactors),
        "sqs": sum(it.result() for it in workers),
    }
    print(json.dumps(done))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()), int(sys.argv[2]))
