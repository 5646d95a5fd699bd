"""The stock clients, and the stream drivers of tests/clients that run them."""

import sys
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from harness import java, paths, wait
from harness.workers import Driver

SOURCES = paths.ROOT / "tests/clients"


@dataclass(frozen=True)
class StockClient:
    library: str
    protocol: str
    codec: str
    idempotent: bool = True

    def __str__(self) -> str:
        return f"{self.library}-{self.protocol}"

    def command(self, bootstrap: str) -> list[str]:
        return [*self._program(), bootstrap, self.protocol, self.codec]

    def _program(self) -> list[str]:
        match self.library:
            case "java":
                return java.command("StreamDriver")
            case "java3":
                return java.command("StreamDriver", jars=paths.CACHE / "kafka3")
            case "franz" | "sarama":
                return [str(paths.installed(paths.DRIVERS / "go/streams")), self.library]
            case "kafkajs":
                paths.installed(SOURCES / "node/node_modules")
                return [paths.program("node"), str(SOURCES / "node/streams.mjs")]
            case "kcat":
                paths.program("kcat")
        return [sys.executable, str(SOURCES / f"python/stream_{self.library}.py")]


MATRIX = (
    StockClient("java", "classic", "none"),
    StockClient("java", "cooperative", "snappy"),
    StockClient("java", "consumer", "lz4"),
    StockClient("java3", "classic", "zstd"),
    StockClient("librdkafka", "cooperative", "zstd"),
    StockClient("librdkafka", "consumer", "snappy"),
    StockClient("franz", "cooperative", "snappy"),
    StockClient("franz", "consumer", "gzip"),
    StockClient("sarama", "classic", "lz4"),
    StockClient("kafka_python", "classic", "gzip"),
    StockClient("kafkajs", "classic", "gzip", idempotent=False),
    StockClient("kcat", "classic", "lz4"),
)


class CommandFailed(Exception):
    pass


class Read(NamedTuple):
    member: str
    partition: int
    offset: int
    key: str
    header: str
    value: str


class StreamDriver:
    def __init__(self, client: StockClient, bootstrap: str, directory: Path):
        self._driver = Driver(client.command(bootstrap), directory / str(client))
        self._answers: deque[str] = deque()
        self.written: dict[int, tuple[int, int]] = {}
        """Each confirmed record's partition and offset, by its number."""
        self.reads: list[Read] = []
        self.warnings: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._driver.kill()

    def ask(self, *words: object) -> str:
        command = " ".join(map(str, words))
        self._driver.write(command + "\n")
        self.until(f"an answer to {command}", lambda: self._answers, every=0.02)
        verdict, _, rest = self._answers.popleft().partition(" ")
        if verdict == "error":
            raise CommandFailed(rest)
        return rest.strip()

    def until(self, what: str, holds: Callable[[], object], every: float = 0.1) -> None:
        def probe() -> object:
            for line in self._driver.new_lines():
                self._note(line)
            return holds()

        wait.until(what, probe, every=every)

    def _note(self, line: str) -> None:
        match line.split():
            case ["ok" | "error", *_]:
                self._answers.append(line)
            case ["written", partition, offset, number]:
                self.written[int(number)] = int(partition), int(offset)
            case ["read", member, partition, offset, key, header, value]:
                self.reads.append(Read(member, int(partition), int(offset), key, header, value))
            case ["warning", *_]:
                self.warnings.append(line)
            case _:
                raise AssertionError(f"{self._driver.name} reported: {line}")
