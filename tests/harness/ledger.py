"""What producers and workers reported, and whether that keeps the broker's promises."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from harness import checker


class Position(NamedTuple):
    topic: str
    partition: int
    offset: int

    def place(self) -> checker.Event:
        return {"partition": checker.partition_name(*self[:2]), "offset": self.offset}


UNTOLD = Position("", -1, -1)
"""SQS tells a worker no position. The checker is given the one that the job's producer was told."""


class Given(NamedTuple):
    """A job as its producer got it."""

    job: str
    producer: str
    key: str | None = None
    not_before_ms: int | None = None


@dataclass
class Delivery:
    job: str
    position: Position
    worker: str
    count: int
    at_ms: int
    decision: str | None = None
    decided_ms: int | None = None
    error: str | None = None
    """Why the broker did not confirm the decision."""
    asked_ms: int | None = None
    """Known only for a client that does not fetch ahead."""

    @property
    def confirmed(self) -> str | None:
        return None if self.error else self.decision

    def events(self) -> Iterator[checker.Event]:
        who = {"place": self.position.place(), "worker": self.worker}
        # Stock clients fetch ahead, and may show a dead leader's record late. That is no new
        # delivery, and the broker proves it by refusing the acknowledgement.
        times = {
            "asked_ms": self.asked_ms or (0 if self.error else self.at_ms),
            "got_ms": self.at_ms,
        }
        yield {"event": "delivered", "job": self.job, **who, **times}
        if self.decision:
            # A reject is as final as an accept.
            verdict = {"accepted": self.decision != "release", "sent_ms": self.at_ms}
            confirmed_ms = self.decided_ms if self.confirmed else None
            yield {"event": "settled", **who, **verdict, "confirmed_ms": confirmed_ms}


@dataclass
class Ledger:
    given: list[Given] = field(default_factory=list)
    sent: dict[str, Position] = field(default_factory=dict)
    """The jobs whose write was confirmed."""
    unsent: dict[str, str] = field(default_factory=dict)
    subscribed: dict[str, int] = field(default_factory=dict)
    deliveries: dict[str, list[Delivery]] = field(default_factory=lambda: defaultdict(list))
    accepted: set[str] = field(default_factory=set)
    """The jobs with a confirmed accept."""
    errors: list[str] = field(default_factory=list)
    _held: dict[tuple[str, Position], list[Delivery]] = field(default_factory=dict)

    def note(self, line: str) -> None:
        """Takes one line in the format of tests/clients/README.md."""
        match line.split():
            case ["sent", _, job, topic, partition, offset]:
                self.sent[job] = Position(topic, int(partition), int(offset))
            case ["unsent", _, job, *error]:
                self.unsent[job] = " ".join(error)
            case ["subscribed", time, worker]:
                self.subscribed[worker] = int(time)
                self._held = {key: held for key, held in self._held.items() if key[0] != worker}
            case ["got", time, worker, topic, partition, offset, count, job]:
                position = Position(topic, int(partition), int(offset))
                delivery = Delivery(job, position, worker, int(count), int(time))
                self.deliveries[job].append(delivery)
                self._held.setdefault((worker, position), []).append(delivery)
            case ["confirmed" | "unconfirmed", time, worker, topic, index, offset, decision, *why]:
                delivery = self._held[worker, Position(topic, int(index), int(offset))].pop(0)
                self._decide(delivery, decision, int(time), why)
            case ["received", time, worker, asked, count, job]:
                delivery = Delivery(job, UNTOLD, worker, int(count), int(time), asked_ms=int(asked))
                self.deliveries[job].append(delivery)
            case ["settled" | "unsettled", time, worker, job, decision, *why]:
                own = [each for each in self.deliveries[job] if each.worker == worker]
                self._decide(own[-1], decision, int(time), why)
            case ["error", _, *words]:
                self.errors.append(" ".join(words))
            case _:
                raise ValueError(f"cannot read {line!r}")

    def _decide(self, delivery: Delivery, decision: str, at_ms: int, why: list[str]) -> None:
        delivery.decision, delivery.decided_ms = decision, at_ms
        delivery.error = " ".join(why) or None
        if delivery.confirmed == "accept":
            self.accepted.add(delivery.job)

    def history(self, job: str) -> list[Delivery]:
        return sorted(self.deliveries.get(job, []), key=lambda each: (each.at_ms, each.count))

    def counts(self, job: str) -> list[int]:
        return [delivery.count for delivery in self.history(job)]

    def all_deliveries(self) -> list[Delivery]:
        return [delivery for history in self.deliveries.values() for delivery in history]

    def per_worker(self) -> Counter[str]:
        return Counter(delivery.worker for delivery in self.all_deliveries())

    def attempted(self) -> set[str]:
        """The jobs that a worker tried to accept. It may count though its answer was lost."""
        return {each.job for each in self.all_deliveries() if each.decision == "accept"}

    def broken_promises(self, *more: checker.Event) -> list[str]:
        """For when the group has nothing left to do. `more` is what else the test knows."""
        failures = [f"a worker failed: {error}" for error in self.errors]
        return failures + checker.broken_promises([*self._events(), *more])

    def _events(self) -> Iterator[checker.Event]:
        # Of a job that no driver wrote, neither the key nor the order is known.
        others = (self.sent.keys() | self.deliveries.keys()) - {each.job for each in self.given}
        for given in [*self.given, *(Given(job, job) for job in others)]:
            yield {"event": "sent", **given._asdict()}
        for job, position in self.sent.items():
            yield {"event": "confirmed", "job": job, "place": position.place()}
        seen = defaultdict(set)
        for delivery in self.all_deliveries():
            if delivery.position == UNTOLD:
                delivery.position = self.sent[delivery.job]
            yield from delivery.events()
            seen[delivery.position[:2]].add((delivery.position.offset, delivery.job))
        for partition, records in seen.items():
            yield checker.copy(checker.partition_name(*partition), "the group", records)
