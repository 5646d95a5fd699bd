"""Jobs that flow through a transactional application, and a reader of what it has committed."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from harness import wait
from harness.client import UNSETTLED, Client, ok
from harness.cluster import Broker, Cluster
from harness.transactors import Transactor, Transactors
from harness.workers import Crew, Job

PARTITIONS = 3
CHUNK = 12


class Pipeline(ExitStack):
    """From the topic `source` to `sink`, which the test or the application makes.

    `action` gives each job's, by its number. The application writes `fan_out` records for a job.
    """

    def __init__(
        self,
        directory: Path,
        client: Client,
        source: str,
        sink: str,
        action: Callable[[int], str] = lambda n: "abort" if n % (2 * CHUNK) == 5 else "commit",
        fan_out: int = 1,
    ):
        super().__init__()
        self.source, self.sink, self.group = source, sink, f"{source}-readers"
        self._client, self._action, self._fan_out = client, action, fan_out
        self.drivers = self.enter_context(Transactors(directory / "drivers", client))
        login = client.login.arguments() if client.login else {}
        self._crew = self.enter_context(Crew(directory / "feed", client.bootstrap, login=login))
        self._producer = self._crew.producer("python", source)
        self._reader: Transactor | None = None
        self.jobs: list[Job] = []

    def transformer(self, library: str, id: str) -> Transactor:
        arguments = {"id": id, "group": self.group, "from": self.source, "to": self.sink}
        driver = self.drivers.start(library, "transform", {**arguments, "partitions": PARTITIONS})
        driver.until("the start", lambda reports: reports.ready)
        return driver

    @property
    def reader(self) -> Transactor:
        """It reads all along, so it sees whatever a new leader shows too early."""
        self._reader = self._reader or self.drivers.reader(self.sink, PARTITIONS)
        return self._reader

    def send(self, count: int = CHUNK, action: str | None = None) -> None:
        numbers = range(len(self.jobs), len(self.jobs) + count)
        work = [Job(f"job{n}", action or self._action(n), n % PARTITIONS) for n in numbers]
        self.jobs += work
        self._producer.send(work)

    def _done(self) -> int:
        return len(self.reader.healthy().all_reads()) // self._fan_out

    def flow(self, application: Transactor) -> None:
        """Keeps it busy until two chunks of new jobs are through, and leaves it with work to do."""
        goal = len(self.jobs) + 2 * CHUNK

        def is_through(_: object) -> bool:
            done = self._done()
            if len(self.jobs) - done < 2 * CHUNK:
                self.send()
            return done >= goal

        application.until(f"{goal} jobs to be committed", is_through)

    def drain(self, application: Transactor) -> None:
        application.until("every job to be committed", lambda _: self._done() >= len(self.jobs))

    def hold(self, transformer: Transactor) -> str:
        """Returns a transaction that has written to a partition, and stays open until released."""
        self.send(1, "hold")
        (name,) = transformer.until("a hold", lambda it: it.named("holding")).named("holding")
        return name

    def flow_without(self, cluster: Cluster, victim: Broker, application: Transactor) -> None:
        """Kills the broker under load, and brings it back. A held transaction goes on meanwhile."""
        cluster.await_in_sync()
        if application.reports.named("holding"):
            victim.kill()
            application.release()
        else:
            self.flow(application)
            victim.kill()
        self.flow(application)
        victim.restart()

    def results(self) -> Mapping[int, list[tuple[str, str]]]:
        """Each partition's committed records, on which the first reader and a new one agree."""
        all_along = self.drivers.await_end(self.reader, self.sink, PARTITIONS).reads
        assert self.drivers.read(self.sink, PARTITIONS).reads == all_along
        return {n: [(read.item, read.tag) for read in all_along[n]] for n in range(PARTITIONS)}

    def inputs(self, partition: int) -> list[str]:
        return [job.id for job in self.jobs if job.partition == partition]

    def await_offsets(self, group: str) -> None:
        """Until the group's stable offsets are at the end of the input."""
        wanted = [{"Name": self.source, "PartitionIndexes": list(range(PARTITIONS))}]

        def committed() -> dict[int, int]:
            at = self._client.coordinator(group)[1]
            reply = self._client.call(
                "OffsetFetch", 7, to=at, GroupId=group, Topics=wanted, RequireStable=True
            )
            found = ok(reply)["Topics"][0]["Partitions"]
            return {ok(each)["PartitionIndex"]: each["CommittedOffset"] for each in found}

        ends = {n: len(self.inputs(n)) for n in range(PARTITIONS)}
        wait.until_equal(committed, ends, ignoring=UNSETTLED)

    def check_exactly_once(self, *transformers: Transactor) -> None:
        """The last of them is the one that still runs."""
        self.drain(transformers[-1])
        transformers[-1].until("the last commit", lambda reports: not reports.named("committing"))
        results = self.results()
        for partition, records in results.items():
            assert [job for job, _ in records] == self.inputs(partition)
        committed = {name for each in transformers for name in each.reports.named("committed")}
        assert {name for records in results.values() for _, name in records} == committed
        self.await_offsets(self.group)

        # The aborted records are in the log, so it was the protocol that hid them.
        stored = self.drivers.read(self.sink, PARTITIONS, "read_uncommitted").all_reads()
        aborted = {name for each in transformers for name in each.reports.named("aborted")}
        assert aborted & {read.tag for read in stored}
