"""The jobs of a campaign on one queue in key order, and the account of each."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from chaos import replicas
from harness import checker, paths, processes
from harness.batches import Record
from harness.cluster import Cluster
from harness.declared import Declared
from harness.ledger import Ledger
from harness.workers import Crew, Job

PARTITIONS, KEYS = 3, 600
CLIENTS = ("go", "python")
FIRST_PARTITION_LOG = 7
# Most writes then need a new page, and so notice a full disk before the broker has measured it.
JOB_BYTES = 2000
JOBS_PER_SECOND = 20
# On a starved machine so short a lock allows one record a fetch, and the workers fall behind.
JOBS_AHEAD = 60
GROUP: Mapping[str, Any] = {
    "ordering": "Key",
    "lockDuration": "3s",
    "deliveryLimit": 1000,
    "retry": {"initialDelay": "50ms", "maxDelay": "200ms"},
}


def _jobs_of(client: str) -> Callable[[int], Job]:
    def job(n: int) -> Job:
        action = {7: "reject", 19: "release:1", 31: "release:2"}.get(n % 50, "accept")
        headers: dict[str, object] = {"guichet-delay": "700ms"} if n % 20 == 3 else {}
        if n % 3:
            headers |= {"guichet-priority": n % 7, "guichet-tenant": n % 4}
        # Some keys come again at once, so that their records queue up behind each other.
        key = n % (6 if n % 10 < 2 else KEYS)
        return Job(f"{client}{n}", action, key % PARTITIONS, f"key{key}", headers)

    return job


def job_in(record: Record) -> str:
    return (record.value or b"").split()[0].decode()


class Jobs:
    """A producer and two workers of each client. More workers may be added to `workers`."""

    def __init__(self, cluster: Cluster, crew: Crew):
        topic_spec = {"config": {"segment.bytes": 2**20}}
        self.queue = Declared(cluster, crew, partitions=PARTITIONS, topic_spec=topic_spec, **GROUP)
        self.workers = [self.queue.workers(client, count=2, work_ms=2) for client in CLIENTS]
        self._feeds = {
            client: crew.feed(
                crew.producer(client, self.queue.topic, size=JOB_BYTES),
                _jobs_of(client),
                JOBS_PER_SECOND,
                JOBS_AHEAD,
            )
            for client in CLIENTS
        }

    def await_progress(self) -> None:
        """Until each producer writes to each partition, and each kind of worker settles a job."""
        before = set(self.queue.crew.ledger.sent)

        def moved_on(ledger: Ledger) -> bool:
            done = ledger.accepted & ledger.sent.keys() - before
            written = {(job.rstrip("0123456789"), ledger.sent[job].partition) for job in done}
            working = {ledger.history(job)[-1].worker.partition("-")[0] for job in done}
            return (len(written), len(working)) == (len(CLIENTS) * PARTITIONS, len(self.workers))

        self.queue.crew.until("work to go on", moved_on)

    def finish(self) -> dict[str, int]:
        """Returns the figures that the queue has, now that every job is settled."""
        work = [_jobs_of(it)(n) for it, finish in self._feeds.items() for n in range(finish())]
        rejected = sum(job.action == "reject" for job in work)
        figures = {"backlog": 0, "acknowledged": len(work) - rejected, "deadLettered": rejected}
        self.queue.await_figures(**figures)
        for driver in self.workers:
            driver.finish()
        ledger = self.queue.crew.ledger
        assert (ledger.unsent, len(ledger.sent)) == ({}, len(work)), ledger.unsent
        return figures

    def broken_promises(self) -> list[str]:
        """Stops the brokers, to read each replica from its own files."""
        return self.queue.crew.ledger.broken_promises(*self._what_brokers_hold())

    def _what_brokers_hold(self) -> Iterator[checker.Event]:
        queue, cluster = self.queue, self.queue.cluster
        cluster.await_in_sync()
        dead = cluster.client.topic(f"{queue.group}-dead")
        for index in range(dead.partitions):
            for letter in cluster.client.read(dead.name, index):
                yield {"event": "dead_lettered", "job": job_in(letter)}
        for broker in cluster.brokers:
            broker.stop()
            processes.run([paths.GUICHET, "verify", "--data-dir", broker.data])
        for index in range(PARTITIONS):
            name = checker.partition_name(queue.topic, index)
            settings = {"key_order": True, "dead_letters": True, "archived": 0}
            yield {"event": "drained", "partition": name, **settings}
            for broker in cluster.brokers:
                held = replicas.records(broker.data / "logs" / str(FIRST_PARTITION_LOG + index))
                jobs = ((record.offset or 0, job_in(record)) for record in held)
                yield checker.copy(name, f"broker {broker.id}", jobs)
