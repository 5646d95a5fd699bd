"""Runs the SQS drivers of tests/clients, and accounts for their jobs."""

import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from harness import java, paths, processes, wait
from harness.workers import Crew, Driver

CLIENTS = ("boto3", "celery", "node", "symfony", "go", "java")
REGION = "us-east-1"
DUMMY_KEYS = ("dummy", "dummy")
ALONE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}
"""Keeps a client from looking for an account of this machine."""
ACTIONS = ("accept", "retry", "delay")
DELAY_MS = 1000
JOBS_AHEAD = 4


class Access(NamedTuple):
    """The keys of a user of the cluster under test, and the authority of its certificates."""

    keys: tuple[str, str] = DUMMY_KEYS
    ca: Path | None = None


OPEN = Access()


def environment(endpoint: str, access: Access = OPEN) -> list[str]:
    """What to run an AWS client under. It inherits no proxy or keys, and knows no other host."""
    assert endpoint.partition("://")[2].startswith(f"{processes.LOOPBACK}:"), endpoint
    variables = {
        **ALONE,
        "PATH": os.environ["PATH"],
        "AWS_ACCESS_KEY_ID": access.keys[0],
        "AWS_SECRET_ACCESS_KEY": access.keys[1],
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_SQS": endpoint,
    }
    if access.ca:
        variables |= dict.fromkeys(["AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"], str(access.ca))
    return ["env", "-i", *(f"{name}={value}" for name, value in variables.items())]


def command(client: str, ca: Path | None = None) -> list[str]:
    sources = paths.ROOT / "tests/clients"
    match client:
        case "boto3" | "celery":
            return [sys.executable, f"{sources}/python/sqs_{client}.py"]
        case "node":
            paths.installed(sources / "node/node_modules/sqs-consumer")
            return [paths.program("node"), f"{sources}/node/sqs.mjs"]
        case "symfony":
            settings = [f"-dinclude_path={paths.installed(paths.CACHE / 'symfony')}"]
            settings += [f"-dcurl.cainfo={ca}"] if ca else []
            return [paths.program("php"), *settings, f"{sources}/php/messenger.php"]
        case "go":
            return [str(paths.installed(paths.DRIVERS / "go/sqs"))]
        case "java":
            options = [*java.QUICK, *(_trusting(ca) if ca else [])]
            return java.command("SqsJobs", options=options, jars=paths.CACHE / "aws")
    raise ValueError(client)


def _trusting(ca: Path) -> list[str]:
    store, password = ca.with_suffix(".p12"), "public"
    keytool = [paths.program("keytool"), "-importcert", "-noprompt", "-storepass", password]
    processes.run([*keytool, "-file", ca, "-keystore", store])
    return [f"-Djavax.net.ssl.trustStore={store}", f"-Djavax.net.ssl.trustStorePassword={password}"]


def share_workers(crew: Crew, endpoint: str, group: str, count: int) -> Driver:
    """SQS workers for the jobs of a crew's own producers."""
    line = [*environment(endpoint), *command("go"), "share", group, "sqs", str(count)]
    return crew.enlist("sqs", line)


class Run(NamedTuple):
    at_ms: int
    attempt: int


@dataclass
class Account:
    """Of one driver's jobs. A send whose answer was lost may leave two messages for one job."""

    given: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The action, and a time before the send."""
    sent: set[str] = field(default_factory=set)
    unsent: dict[str, str] = field(default_factory=dict)
    runs: dict[str, list[Run]] = field(default_factory=lambda: defaultdict(list))
    done: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    is_ready: bool = False
    _deleted: set[str] = field(default_factory=set)
    _came_back: list[str] = field(default_factory=list)

    def note(self, line: str) -> None:
        """Takes one line in the format of tests/clients/README.md."""
        match line.split():
            case ["ready", _]:
                self.is_ready = True
            case ["sent", _, job]:
                self.sent.add(job)
            case ["unsent", _, job, *error]:
                self.unsent[job] = " ".join(error)
            case ["got", at_ms, job, attempt, *message]:
                self.runs[job].append(Run(int(at_ms), int(attempt)))
                if self._deleted.intersection(message):
                    self._came_back.append(job)
            case ["done", _, job]:
                self.done.add(job)
            case ["deleted", _, message]:
                self._deleted.add(message)
            case ["warning", _, *words]:
                self.warnings.append(" ".join(words))
            case _:
                raise ValueError(f"cannot read {line!r}")

    def unfinished(self) -> set[str]:
        return self.given.keys() - self.unsent.keys() - (self.sent & self.done)

    def summary(self) -> str:
        planned = {job: 1 + (action == "retry") for job, (action, _) in self.given.items()}
        repeats = sum(max(0, len(runs) - planned[job]) for job, runs in self.runs.items())
        return (
            f"{len(self.done)} jobs done and {repeats} runs repeated; "
            f"{len(self.unsent)} sends and {len(self.warnings)} other calls failed"
        )

    def broken_promises(self) -> Iterator[str]:
        """For when the queue is empty."""
        yield from (f"lost: {job}" for job in sorted(self.unfinished()))
        yield from (f"invented: {job}" for job in self.runs.keys() - self.given.keys())
        yield from (f"came back: {job}, after its delete" for job in self._came_back)
        for job, (action, given_ms) in self.given.items():
            if action == "delay" and any(r.at_ms < given_ms + DELAY_MS for r in self.runs[job]):
                yield f"early: {job}, given at {given_ms}, ran as {self.runs[job]}"


class Fleet:
    """A driver for each of these clients, on a queue of the client's name."""

    def __init__(
        self, directory: Path, endpoint: str, clients: Sequence[str], access: Access = OPEN
    ):
        directory.mkdir(parents=True, exist_ok=True)
        within = environment(endpoint, access)
        lines = {it: [*within, *command(it, access.ca), "jobs", it] for it in clients}
        self._drivers = {it: Driver(line, directory / it) for it, line in lines.items()}
        self._accounts = {it: Account() for it in clients}
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for driver in self._drivers.values():
            driver.kill()

    @contextmanager
    def accounts(self) -> Iterator[dict[str, Account]]:
        """Up to date, and unchanging while they are held."""
        with self._lock:
            for client, driver in self._drivers.items():
                for line in driver.new_lines():
                    self._accounts[client].note(line)
            yield self._accounts

    @contextmanager
    def fed(self, every_s: float) -> Iterator[None]:
        """A driver that falls behind is given no more, so a slow machine builds up no backlog."""

        def feed() -> None:
            # The test's own thread reports a driver that has died.
            with suppress(OSError, AssertionError):
                while not stop.wait(every_s):
                    with self.accounts() as accounts:
                        for client, account in accounts.items():
                            if len(account.unfinished()) < JOBS_AHEAD:
                                self._give(client, account)

        self._await_none("the clients to start", lambda it: set() if it.is_ready else {"a queue"})
        stop, thread = threading.Event(), threading.Thread(target=feed, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _give(self, client: str, account: Account) -> None:
        job = f"{client}{len(account.given)}"
        action = ACTIONS[len(account.given) % len(ACTIONS)]
        account.given[job] = (action, time.time_ns() // 1_000_000)
        self._drivers[client].write(f"{job} {action}\n")

    def await_progress(self) -> None:
        """Until each client has finished a job of each kind that it was given from now on."""
        with self.accounts() as accounts:
            old = {job for account in accounts.values() for job in account.given}

        def kinds_to_do(account: Account) -> set[str]:
            return set(ACTIONS) - {account.given[job][0] for job in account.done - old}

        self._await_none("new jobs to be done", kinds_to_do)

    def await_finished(self) -> None:
        self._await_none("every job to be done", Account.unfinished)

    def _await_none(self, what: str, missing: Callable[[Account], set[str]]) -> None:
        def lacking() -> dict[str, set[str]]:
            with self.accounts() as accounts:
                return {client: missing(it) for client, it in accounts.items() if missing(it)}

        try:
            wait.until(what, lambda: not lacking(), every=0.2)
        except AssertionError as error:
            for client, it in self._accounts.items():
                error.add_note(f"{client} lacks {missing(it)}: {it.summary()}; {it.warnings[-1:]}")
            raise
