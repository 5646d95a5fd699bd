"""Transactional writers of both protocols, and a reader of what they commit, during a campaign."""

from collections import Counter
from collections.abc import Iterator

from harness import transactors, wait
from harness.client import Client
from harness.transactors import Transactors

TOPIC, PARTITIONS = "transfers", 3
LIBRARIES = ("franz", "librdkafka")
# Longer than most faults, and shorter than some that follow each other.
TIMEOUT_MS = 8000
PLAN_LENGTH = 1000


def _action(number: int) -> str:
    """An abandoned transaction holds the reader back until it times out, so those are rare."""
    if number == 30:
        return "abandon"
    if number % 50 == 10:
        return "restart"
    return "abort" if number % 4 == 3 else "commit"


class Transactions:
    def __init__(self, drivers: Transactors, client: Client, pause_ms: int):
        """The less that writers pause, the more faults fall inside a commit."""
        client.create_topic(TOPIC, PARTITIONS)
        self._drivers = drivers
        arguments = {
            "to": TOPIC,
            "partitions": PARTITIONS,
            "plan": ",".join(map(_action, range(PLAN_LENGTH))),
            "pause-ms": pause_ms,
            "transaction.timeout.ms": TIMEOUT_MS,
        }
        self._writers = [drivers.start(it, "write", {**arguments, "id": it}) for it in LIBRARIES]
        self._reader = drivers.reader(TOPIC, PARTITIONS)

    def commits(self) -> list[int]:
        return [len(writer.reports.named("committed")) for writer in self._writers]

    def await_more_than(self, commits: list[int]) -> None:
        def have_moved_on() -> bool:
            return all(now > before for now, before in zip(self.commits(), commits, strict=True))

        wait.until("each writer to commit", have_moved_on, every=0.2)

    def finish(self) -> None:
        """Each writer leaves a last transaction open, which only its timeout ends."""
        for writer in self._writers:
            writer.finish()

    def broken_promises(self) -> Iterator[str]:
        all_along = self._drivers.await_end(self._reader, TOPIC, PARTITIONS).reads
        yield from transactors.broken_promises(self._states(), all_along, PARTITIONS)
        if self._drivers.read(TOPIC, PARTITIONS).reads != all_along:
            yield "a new reader gets other records than the one that read during the faults"
        self._reader.kill()

    def summary(self) -> str:
        states = Counter(self._states().values())
        failures = sum(len(writer.reports.failures) for writer in self._writers)
        fatal = sum(len(writer.reports.fatal) for writer in self._writers)
        return (
            f"transactions: {states['committed']} committed, {states['aborted']} aborted, "
            f"{states['left']} left open and {states['committing']} of unknown outcome; "
            f"{failures} errors called for an abort, and {fatal} for a new producer"
        )

    def _states(self) -> dict[str, str]:
        return {name: state for it in self._writers for name, state in it.reports.states.items()}
