"""Runs the transactional drivers of tests/clients, and checks what readers saw of their work."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from harness import java, paths, wait
from harness.client import UNSETTLED, Client, ok
from harness.workers import Driver

SECOND_VERSION, OLDER_PROTOCOL = ("java", "franz"), ("java3", "librdkafka")


class Read(NamedTuple):
    offset: int
    item: str
    tag: str
    """The transaction that wrote it, or a word's count."""


@dataclass
class Reports:
    """What one driver has said so far."""

    ready: bool = False
    states: dict[str, str] = field(default_factory=dict)
    """The last word on each transaction."""
    failures: list[str] = field(default_factory=list)
    """Errors that called for an abort."""
    fatal: list[str] = field(default_factory=list)
    reads: dict[int, list[Read]] = field(default_factory=lambda: defaultdict(list))
    ends: dict[int, int] = field(default_factory=dict)
    """Where a reader last found nothing more in each partition."""

    def note(self, line: str) -> None:
        event, _time, *words = line.split()
        match event, words:
            case "ready", []:
                self.ready = True
            case "holding" | "committing" | "committed" | "aborted" | "left", [name]:
                self.states[name] = event
            case "failed", _:
                self.failures.append(" ".join(words))
            case "fatal", _:
                self.fatal.append(" ".join(words))
            case "read", [partition, offset, item, tag]:
                self.reads[int(partition)].append(Read(int(offset), item, tag))
            case "end", [partition, offset]:
                self.ends[int(partition)] = int(offset)
            case _:
                raise AssertionError(f"a driver reported: {line}")

    def named(self, state: str) -> set[str]:
        return {name for name, last in self.states.items() if last == state}

    def all_reads(self) -> list[Read]:
        return [read for reads in self.reads.values() for read in reads]


class Transactor(Driver):
    def __init__(self, command: Sequence[str], stem: Path):
        super().__init__(command, stem)
        self._reports = Reports()

    @property
    def reports(self) -> Reports:
        """Up to date each time it is asked for."""
        status = self.process.poll()
        for line in self._report.new_lines():
            self._reports.note(line)
        is_explained = self._ended or self._reports.fatal
        assert status is None or is_explained, f"{self.name} died with status {status}"
        return self._reports

    def healthy(self) -> Reports:
        assert not self.reports.fatal, f"{self.name} gave up: {self._reports.fatal}"
        return self._reports

    def until(self, what: str, holds: Callable[[Reports], object]) -> Reports:
        wait.until(f"{what} in {self.name}", lambda: holds(self.healthy()))
        return self._reports

    def release(self) -> None:
        """Lets one held transaction go on, now or when it comes."""
        self.write("\n")


class Transactors:
    """Starts drivers, with the login of `client` unless their arguments have another."""

    def __init__(self, directory: Path, client: Client):
        directory.mkdir(parents=True, exist_ok=True)
        self._directory, self._client = directory, client
        self._started: list[Transactor] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for driver in self._started:
            driver.kill()

    def start(self, library: str, role: str, arguments: Mapping[str, object]) -> Transactor:
        name = f"{library}_{role}{len(self._started)}"
        login = self._client.login.arguments() if self._client.login else {}
        given = {"bootstrap": self._client.bootstrap, "name": name, **login, **arguments}
        words = [f"{key}={value}" for key, value in given.items()]
        self._started.append(Transactor([*_program(library, role), *words], self._directory / name))
        return self._started[-1]

    def reader(self, topic: str, partitions: int, isolation: str = "read_committed") -> Transactor:
        arguments = {"from": topic, "partitions": partitions, "isolation.level": isolation}
        return self.start("librdkafka", "read", arguments)

    def await_end(self, reader: Transactor, topic: str, partitions: int) -> Reports:
        """Until it has read to the high watermarks. A last stable offset that hangs fails this."""

        def is_at_end() -> bool:
            watermarks = {n: self._client.end_offset(topic, n) for n in range(partitions)}
            if (ends := reader.healthy().ends) != watermarks:
                raise _Behind(f"it stands at {ends}, and the high watermarks at {watermarks}")
            return True

        what = f"{reader.name} to reach the end of {topic}"
        wait.until(what, is_at_end, every=0.3, ignoring=(_Behind, *UNSETTLED))
        return reader.reports

    def read(self, topic: str, partitions: int, isolation: str = "read_committed") -> Reports:
        """All that a new reader gets."""
        reader = self.reader(topic, partitions, isolation)
        self.await_end(reader, topic, partitions)
        reader.kill()
        return reader.reports


class _Behind(Exception):
    pass


def _program(library: str, role: str) -> list[str]:
    match library, role:
        case "java", "transform":
            return java.command("Transformer")
        case "java3", "transform":
            return java.command("Transformer", jars=paths.CACHE / "kafka3")
        case "spring", "transform":
            return java.command("SpringTransformer")
        case "streams", "count":
            return java.command("WordCount")
        case "franz", _:
            return [str(paths.installed(paths.DRIVERS / "go/transactions")), role]
        case "librdkafka", _:
            return [sys.executable, str(paths.ROOT / "tests/clients/python/transactions.py"), role]
    raise ValueError(f"{library} has no driver to {role}")


def coordinator_id(client: Client, transactional_id: str) -> int:
    def find() -> list[int]:
        reply = client.call("FindCoordinator", 4, KeyType=1, CoordinatorKeys=[transactional_id])
        return [ok(reply["Coordinators"][0])["NodeId"]]

    return wait.until(f"the coordinator of {transactional_id}", find, ignoring=UNSETTLED)[0]


def broken_promises(
    states: Mapping[str, str], reads: Mapping[int, Sequence[Read]], partitions: int
) -> Iterator[str]:
    """Of writers, whose every transaction puts the items 0 and 1 in each partition.

    One that was `committing` when its producer gave up may show or not, but only as a whole.
    """
    seen: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for partition, records in reads.items():
        latest: dict[str, int] = {}
        for read in records:
            seen[read.tag][partition].append(read.item)
            writer, _, number = read.tag.rpartition("-")
            if int(number) < latest.get(writer, 0):
                yield f"out of order: {read.tag} at offset {read.offset} of partition {partition}"
            latest[writer] = int(number)
    whole = {partition: ["0", "1"] for partition in range(partitions)}
    for name, items in seen.items():
        if states.get(name) not in ("committing", "committed"):
            yield f"aborted read: {name}, which was {states.get(name, 'never ended')}"
        elif items != whole:
            yield f"torn transaction: {name} shows {dict(items)}"
    for name, state in states.items():
        if state == "committed" and name not in seen:
            yield f"lost write: {name}"
