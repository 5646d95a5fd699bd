"""Runs one scenario on Apache Kafka and on Guichet, and compares what the client saw.

    @differential
    def test_a_new_topic_is_empty(side):
        side.create_topic(side.name)
        side.see("end offset", side.end_offset(side.name))

Both sides must see the same, except for the rows of tests/differences.md. A row gives both values,
so it also fails once it is out of date.
"""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from enum import Enum
from typing import Any

from harness import paths
from harness.client import Client, unique_name
from harness.connection import Connection

DIFFERENCES = paths.ROOT / "tests/differences.md"
_ROW = re.compile(r"^\| `(\w+(?:\[.*?\])?)` \| ([^|]+) \| `([^|]*)` \| `([^|]*)` \| ([^|]+) \|$")
UNSEEN = "nothing"


class Side(Client):
    """One of the two brokers, which other scenarios are using too."""

    def __init__(self, bootstrap: str, name: str):
        super().__init__(bootstrap)
        self.name = name
        """The same on both sides and unique to this run of the scenario: for topics and groups."""
        self.seen: dict[str, str] = {}
        self.cleanup = ExitStack()

    def connect(self, address: str | None = None) -> Connection:
        return self.cleanup.enter_context(super().connect(address))

    def see(self, label: str, value: object) -> None:
        assert label not in self.seen, f"{label!r} was already seen"
        self.seen[label] = render(value).replace(self.name, "NAME")


def render(value: object) -> str:
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, Mapping):
        pairs = sorted(f"{render(key)}: {render(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(map(render, value))) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(render, value)) + "]"
    return value if isinstance(value, str) and value else repr(value)


@dataclass(frozen=True)
class Difference:
    scenario: str
    label: str
    kafka: str
    guichet: str

    def __str__(self) -> str:
        return f"| `{self.scenario}` | {self.label} | `{self.kafka}` | `{self.guichet}` |"


@functools.cache
def intended_differences() -> list[Difference]:
    found = []
    for line in DIFFERENCES.read_text().splitlines():
        if line.startswith("| `"):
            row = _ROW.match(line)
            assert row, f"{DIFFERENCES.name}: cannot read {line!r}"
            found.append(Difference(*row.groups()[:4]))
    return found


def compare(scenario: str, kafka: Mapping[str, str], guichet: Mapping[str, str]) -> None:
    """A row that names a scenario without its [parameters] holds for each of them."""
    bare = scenario.partition("[")[0]
    listed = {
        Difference(scenario, row.label, row.kafka, row.guichet)
        for row in intended_differences()
        if row.scenario in (scenario, bare)
    }
    found = {
        Difference(scenario, label, kafka.get(label, UNSEEN), guichet.get(label, UNSEEN))
        for label in {*kafka, *guichet}
        if kafka.get(label) != guichet.get(label)
    }
    problems = [f"not listed:      {row}" for row in found - listed]
    problems += [f"listed, not seen: {row}" for row in listed - found]
    if problems:
        raise AssertionError("scenario | what | Kafka | Guichet\n" + "\n".join(sorted(problems)))


def differential(scenario: Callable[..., None]) -> Callable[..., None]:
    """Makes a test of a function of a Side. Further arguments are pytest's, as usual."""

    @functools.wraps(scenario)
    def test(request: Any, peers: Mapping[str, str], **arguments: Any) -> None:
        name = unique_name()

        def play(peer: str) -> dict[str, str]:
            side = Side(peers[peer], name)
            try:
                with side.cleanup:
                    scenario(side, **arguments)
            except Exception as error:
                error.add_note(f"This was on {peer}.")
                raise
            finally:
                print("".join(f"{peer} saw {k}: {v}\n" for k, v in side.seen.items()), end="")
            assert side.seen, "a scenario must see something"
            return side.seen

        with ThreadPoolExecutor() as threads:
            seen = dict(zip(peers, threads.map(play, peers), strict=True))
        if len(seen) == 2:
            compare(request.node.name.removeprefix("test_"), seen["kafka"], seen["guichet"])

    own = list(inspect.signature(scenario).parameters)[1:]
    keywords = [
        inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY) for n in ("request", "peers", *own)
    ]
    test.__dict__["__signature__"] = inspect.Signature(keywords)
    return test
