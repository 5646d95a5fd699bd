"""Runs the producers and share workers of tests/clients, and gathers their reports."""

import contextlib
import re
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Self

from harness import java, paths, wait
from harness.ledger import Given, Ledger

CLIENTS = ("java", "python", "go")
GOT = ("got ", "received ")


@dataclass(frozen=True)
class Job:
    id: str
    action: str = "accept"
    partition: int | None = None
    key: str | None = None
    headers: Mapping[str, object] = field(default_factory=dict)

    def line(self) -> str:
        partition = "-" if self.partition is None else str(self.partition)
        headers = (f"{name}={value}" for name, value in self.headers.items())
        return " ".join([self.id, self.action, partition, self.key or "-", *headers]) + "\n"

    def due_ms(self, sent_ms: int) -> int | None:
        """Known only for a delay in milliseconds."""
        delay = re.fullmatch(r"(\d+)ms", str(self.headers.get("guichet-delay")))
        return sent_ms + int(delay[1]) if delay else None

    def value(self) -> bytes:
        """For writing the job without a driver."""
        return f"{self.id} {self.action} ".encode()


def jobs(count: int, prefix: str = "job", partitions: int | None = None) -> list[Job]:
    """Healthy jobs, dealt over so many partitions if that is given."""
    return [Job(f"{prefix}{n}", partition=partitions and n % partitions) for n in range(count)]


class Report:
    """One reader's place in a file that a process is still writing."""

    def __init__(self, path: Path):
        self._path, self._read = path, 0

    def new_lines(self) -> list[str]:
        with self._path.open("rb") as output:
            output.seek(self._read)
            whole, newline, _ = output.read().rpartition(b"\n")
        self._read += len(whole) + len(newline)
        return whole.decode().splitlines()


class Driver:
    """One process. Its report goes to a file, so that nobody has to keep reading it."""

    def __init__(self, command: Sequence[str], stem: Path):
        self.name = stem.name
        self.output = stem.with_suffix(".out")
        self._report = Report(self.output)
        self._ended = False
        self._sending = threading.Lock()
        self.given: deque[Given] = deque()
        """Jobs that the ledger has yet to hear of."""
        with self.output.open("wb") as output, stem.with_suffix(".log").open("wb") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=log, text=True
            )
        assert self.process.stdin is not None
        self._input = self.process.stdin

    def send(self, work: Iterable[Job]) -> None:
        work, now_ms = list(work), time.time_ns() // 1_000_000
        given = [Given(job.id, self.name, job.key, job.due_ms(now_ms)) for job in work]
        # A feed sends beside the test, and the ledger must have the order that the producer got.
        with self._sending:
            self.given.extend(given)
            self.write("".join(job.line() for job in work))

    def write(self, text: str) -> None:
        self._input.write(text)
        self._input.flush()

    def finish(self) -> None:
        """Lets a producer flush, or workers close their consumers."""
        self._ended = True
        self._input.close()
        status = self.process.wait(2 * wait.DEADLINE_S)
        assert status == 0, f"{self.name} exited with {status}"

    def kill(self) -> None:
        self._ended = True
        self.process.kill()
        self.process.wait()
        with contextlib.suppress(OSError):
            self._input.close()

    def new_lines(self) -> list[str]:
        status = self.process.poll()
        assert self._ended or status is None, f"{self.name} died with status {status}"
        return self._report.new_lines()


class Crew:
    """The producers and workers of one share group.

    `prefix` is a command to run them under, and `login` their arguments about TLS and SASL.
    """

    def __init__(
        self,
        directory: Path,
        bootstrap: str,
        *,
        prefix: Sequence[str | Path] = (),
        java_options: Sequence[str] = java.QUICK,
        login: Mapping[str, object] = {},
    ):
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self._bootstrap = bootstrap
        self._prefix = [str(word) for word in prefix]
        self._java_options = java_options
        self._login = login
        self._drivers: list[Driver] = []
        self._ledger = Ledger()
        self._feed_stops: list[threading.Event] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for stop in self._feed_stops:
            stop.set()
        for driver in self._drivers:
            driver.kill()

    def producer(
        self, client: str, topic: str, *, size: int = 0, settings: Mapping[str, object] = {}
    ) -> Driver:
        return self._start(client, "produce", {"topic": topic, "size": size, **settings})

    def produce(
        self,
        client: str,
        topic: str,
        work: Sequence[Job],
        *,
        size: int = 0,
        settings: Mapping[str, object] = {},
    ) -> None:
        """Returns once every job is confirmed."""
        producer = self.producer(client, topic, size=size, settings=settings)
        producer.send(work)
        producer.finish()
        assert not self.ledger.unsent, self.ledger.unsent
        assert {job.id for job in work} <= self._ledger.sent.keys()

    def feed(
        self,
        producer: Driver,
        job: Callable[[int], Job],
        per_second: int = 100,
        ahead: int | None = None,
    ) -> Callable[[], int]:
        """Sends job(0), job(1), ... until the function that it returns is called.

        That function finishes the producer, and says how many jobs it was given. With `ahead`,
        it pauses while so many of its jobs have yet to reach a worker of this crew, so that a slow
        machine builds up no backlog.
        """
        stop = threading.Event()
        self._feed_stops.append(stop)
        given = 0
        undelivered: set[str] = set()
        # The ledger is the test's own thread's, and is only as fresh as the test's last look.
        reports: list[Report] = []

        def count_undelivered() -> int:
            reports.extend(Report(driver.output) for driver in self._drivers[len(reports) :])
            lines = (line for report in reports for line in report.new_lines())
            undelivered.difference_update(it.split()[-1] for it in lines if it.startswith(GOT))
            return len(undelivered)

        def keep_sending() -> None:
            nonlocal given
            with contextlib.suppress(OSError, ValueError):
                while not stop.wait(0.1):
                    if ahead is not None and count_undelivered() >= ahead:
                        continue
                    batch = [job(given + n) for n in range(per_second // 10)]
                    undelivered.update(each.id for each in batch)
                    producer.send(batch)
                    given += len(batch)

        def finish() -> int:
            stop.set()
            thread.join()
            producer.finish()
            return given

        thread = threading.Thread(target=keep_sending, daemon=True)
        thread.start()
        return finish

    def workers(
        self,
        client: str,
        group: str,
        *topics: str,
        count: int = 1,
        work_ms: int = 0,
        renew_ms: int = 0,
        acks: str = "sync",
        settings: Mapping[str, object] = {},
    ) -> Driver:
        """Workers called `<driver's name>-0` and so on."""
        arguments = {"group": group, "topics": ",".join(topics), "count": count, "acks": acks}
        pace = {"work-ms": work_ms, "renew-ms": renew_ms}
        return self._start(client, "work", {**arguments, **pace, **settings})

    def enlist(self, name: str, command: Sequence[str]) -> Driver:
        """Starts any other program that reports to the ledger."""
        self._drivers.append(Driver([*self._prefix, *command], self._directory / name))
        return self._drivers[-1]

    @property
    def ledger(self) -> Ledger:
        """Up to date each time it is asked for."""
        for driver in self._drivers:
            while driver.given:
                self._ledger.given.append(driver.given.popleft())
            for line in driver.new_lines():
                self._ledger.note(line)
        return self._ledger

    def until(
        self, what: str, holds: Callable[[Ledger], object], timeout: float = wait.DEADLINE_S
    ) -> Ledger:
        def probe() -> bool:
            ledger = self.ledger
            assert not ledger.errors, ledger.errors
            return bool(holds(ledger))

        try:
            wait.until(what, probe, timeout=timeout, every=0.2)
        except AssertionError as error:
            seen = self._ledger
            counts = f"{len(seen.sent)} sent, {len(seen.deliveries)} delivered"
            error.add_note(f"{counts}, {len(seen.accepted)} accepted; {seen.per_worker()}")
            error.add_note(f"unsent: {dict(islice(seen.unsent.items(), 3))}")
            raise
        return self._ledger

    def until_accepted(self, work: Iterable[Job]) -> Ledger:
        ids = {job.id for job in work}
        return self.until(f"{len(ids)} jobs to be accepted", lambda seen: ids <= seen.accepted)

    def _start(self, client: str, role: str, arguments: Mapping[str, object]) -> Driver:
        name = f"{client}{len(self._drivers)}"
        words = [f"{key}={value}" for key, value in {**self._login, **arguments}.items()]
        words += [f"bootstrap={self._bootstrap}", f"name={name}"]
        if client == "java":
            main = "JobProducer" if role == "produce" else "ShareWorkers"
            command = java.command(main, *words, options=self._java_options)
        elif client == "python":
            script = paths.ROOT / "tests/clients/python/jobs.py"
            command = [sys.executable, str(script), role, *words]
        else:
            command = [str(paths.installed(paths.DRIVERS / "go/jobs")), role, *words]
        return self.enlist(name, command)
