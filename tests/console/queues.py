"""Queues in the states that the console shows."""

from collections.abc import Sequence
from typing import Any

from harness.batches import Record
from harness.cluster import Cluster, resource
from harness.share import REJECT, Member, Queue


def declare(cluster: Cluster, name: str, partitions: int = 1, **spec: Any) -> Queue:
    """A topic and a share group of the same name."""
    topic = resource("Topic", name, partitions=partitions)
    cluster.apply(topic, resource("ShareGroup", name, topics=[name], **spec))
    return Queue(cluster.client, name, cluster.client.settled_topic(name, partitions))


def job(value: str, key: str | None = None, **headers: str) -> Record:
    """An underscore in a header's name stands for a dash."""
    named = [(name.replace("_", "-"), text.encode()) for name, text in headers.items()]
    return Record(value.encode(), key.encode() if key else None, named)


def fail(queue: Queue, jobs: Sequence[Record], how: int = REJECT) -> Member:
    """Writes the jobs, and has a worker fail each once. The worker stays."""
    queue.client.produce(queue.topic.name, jobs)
    worker, failed = queue.member(), 0
    while failed < len(jobs):
        held = worker.next().held
        assert not worker.ack(*held.all(how))
        failed += len(held)
    return worker
