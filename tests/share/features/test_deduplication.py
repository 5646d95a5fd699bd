"""A record whose `guichet-dedup-id` was seen lately is confirmed, counted and not delivered."""

from harness.batches import Record
from harness.workers import Job

ID = "guichet-dedup-id"
NO_LETTERS = {"enabled": False}


def copies(name: str, ids: range) -> list[Job]:
    return [Job(f"{name}{n}", key=f"key{n % 3}", headers={ID: f"order-{n}"}) for n in ids]


def test_a_job_is_delivered_once_through_a_failover_a_restart_and_a_rewind(declare, cluster):
    # No producer here sends gzip, so the leader recompresses every batch.
    spec = {"deduplicationWindow": "1h", "config": {"compression.type": "gzip"}}
    queue = declare(topic_spec=spec, ordering="Key")
    crew, first = queue.crew, copies("first", range(20))
    # Were its delay heeded, it would hold up the later jobs of its key.
    delayed = Job("delayed", key="key0", headers={ID: "order-0", "guichet-delay": "30d"})
    unchecked = [Job(f"long{n}", headers={ID: "x" * 1025}) for n in range(2)]
    together = [*first[:10], delayed, *copies("batch", range(10)), *first[10:], *unchecked]
    zstd = {"linger.ms": 200, "compression.type": "zstd"}
    crew.produce("python", queue.topic, together, settings=zstd)

    queue.kill_leader()
    later = copies("later", range(15, 25))
    crew.produce("go", queue.topic, later)
    cluster.restart()
    last = copies("last", range(26))
    crew.produce("python", queue.topic, last)

    workers = queue.workers("python")
    expected = [*first, *unchecked, *later[5:], last[25]]
    crew.until_accepted(expected)
    queue.await_figures(backlog=0, acknowledged=28, duplicates=41, uncheckedDedupIds=2, lost=0)
    assert len(cluster.client.read(queue.topic)) == 28 + 41

    cluster.guichet("rewind", queue.group, "--to", "earliest", "--yes")
    queue.await_figures(backlog=0, acknowledged=56, duplicates=82)
    workers.finish()
    assert crew.ledger.deliveries.keys() == {job.id for job in expected}


def test_a_job_is_no_duplicate_of_itself_in_a_retry_a_letter_or_a_redrive(declare, cluster):
    queue = declare(deliveryLimit=2, retry={"initialDelay": "0s"})
    job = Record(Job("failing", "release").value(), headers=[(ID, b"order-1")])
    cluster.client.produce(queue.topic, [job, job])
    queue.workers("go")
    queue.await_figures(backlog=0, deadLettered=1, duplicates=1)
    cluster.guichet("redrive", queue.group, "--yes")
    queue.await_figures(backlog=0, deadLettered=2, duplicates=1)
    queue.crew.until("four tries", lambda seen: seen.counts("failing") == [1, 2, 1, 2])

    # Both letters carry the id, and a group that reads them gets both.
    reader = declare("reader", topics=["billing-dead"], deliveryLimit=1, deadLetter=NO_LETTERS)
    reader.crew.workers("go", reader.group, "billing-dead")
    reader.await_figures(backlog=0, archived=2, duplicates=0)
