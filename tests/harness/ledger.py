"""What producers and workers reported, and whether that keeps the broker's promises."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple


class Position(NamedTuple):
    topic: str
    partition: int
    offset: int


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

    @property
    def confirmed(self) -> str | None:
        return None if self.error else self.decision


@dataclass
class Ledger:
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
                delivery.decision, delivery.decided_ms = decision, int(time)
                delivery.error = " ".join(why) or None
                if delivery.confirmed == "accept":
                    self.accepted.add(delivery.job)
            case ["error", _, *words]:
                self.errors.append(" ".join(words))
            case _:
                raise ValueError(f"cannot read {line!r}")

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

    def broken_promises(self) -> list[str]:
        """For when the group has nothing left to do."""
        broken = [f"a worker failed: {error}" for error in self.errors]
        broken += [f"{job} was lost" for job in self.sent if job not in self.deliveries]
        for job in self.deliveries:
            history = self.history(job)
            positions = {delivery.position for delivery in history}
            if len(positions | {self.sent.get(job, history[0].position)}) > 1:
                broken.append(f"{job} was written at {self.sent.get(job)} and read at {positions}")
            settled_ms = min(
                (
                    each.decided_ms or 0
                    for each in history
                    if each.confirmed in ("accept", "reject")
                ),
                default=None,
            )
            # A client may hold a record from a dead leader in its buffer, and show it late. That
            # is no new delivery, and the broker proves it by refusing the acknowledgement.
            if settled_ms and any(each.at_ms > settled_ms and not each.error for each in history):
                broken.append(f"{job} came back after it was settled: {history}")
        return broken
