"""What the workloads of one run share. Each repeat visits every system before the next begins."""

import os
import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from compare import systems
from compare.results import Results
from compare.systems import Baseline, Guichet, Kafka, SpeaksKafka, System

S = TypeVar("S", bound=System)

# Guichet's logs rest after 5 s.
REST_S = 8


def replicas(size: int) -> str:
    return f"{size} replica{'s' * (size > 1)}"


@dataclass
class Run:
    directory: Path
    results: Results
    repeats: int
    seconds: int
    sizes: Sequence[int]
    only: Sequence[str]
    baseline: Path | None
    idle_partitions: int

    @property
    def duration(self) -> str:
        return f"{self.seconds}s"

    def guichets(self, size: int) -> list[Guichet]:
        ours = Guichet("Guichet", self.directory, size)
        return [ours, Baseline(self.directory, size, self.baseline)] if self.baseline else [ours]

    def with_kafka(self, size: int) -> list[SpeaksKafka]:
        return [*self.guichets(size), Kafka("Kafka", self.directory, size)]

    def with_all(self, size: int) -> list[System]:
        return [*self.guichets(size), *systems.others(self.directory, size)]

    @contextmanager
    def started(self, *candidates: S) -> Iterator[list[S]]:
        with ExitStack() as stack:
            wanted = [each for each in candidates if not self.only or each.name in self.only]
            for each in wanted:
                stack.enter_context(each)
            yield wanted

    def one_by_one(self, candidates: Sequence[S]) -> Iterator[S]:
        """Each runs alone, and only until the next is asked for."""
        for candidate in candidates:
            with self.started(candidate) as started:
                yield from started

    def turns(self, started: Sequence[S]) -> Iterator[S]:
        """In a new order each time, since a system is slowed by what ran just before it."""
        for repeat in range(self.repeats):
            for system in random.Random(repeat).sample(started, len(started)):
                os.sync()  # Or one system would pay for what another left unsynced.
                yield system
