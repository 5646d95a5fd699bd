"""Heavy clients: `python -m harness.flood BOOTSTRAP TOPIC TIMES`.

It puts so many times the usual load on a topic for a minute, and prints how many batches were
confirmed in each partition.
"""

import contextlib
import json
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from harness import batches
from harness.client import UNSETTLED, Client

SECONDS = 60
# The usual load.
IDLE_CONNECTIONS = 300
PRODUCERS = 12
STALLED_READERS = 12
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


def main(bootstrap: str, topic: str, times: int) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    client, batch = Client(bootstrap), batches.build([bytes(BATCH_BYTES)])
    partitions = client.topic(topic).partitions
    with contextlib.ExitStack() as stack:
        for _ in range(IDLE_CONNECTIONS * times):
            stack.enter_context(client.connect()).call("ApiVersions", 0)
        until = time.monotonic() + SECONDS
        pool = stack.enter_context(ThreadPoolExecutor((PRODUCERS + STALLED_READERS) * times))
        producers = [
            pool.submit(produce, client, topic, n % partitions, batch, until)
            for n in range(PRODUCERS * times)
        ]
        readers = [
            pool.submit(stall, client, topic, n % partitions, until)
            for n in range(STALLED_READERS * times)
        ]
        for reader in readers:
            reader.result()
        confirmed = [producer.result() for producer in producers]
    print(json.dumps([sum(confirmed[n::partitions]) for n in range(partitions)]))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
