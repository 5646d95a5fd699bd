"""Seeded faults, one after another. A seed fixes the faults, not their timing."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from chaos import faults, network
from harness.cluster import Broker
from harness.volumes import Volume

BROKERS, VOLUME_MIB = 3, 192
# On both sides of the 1.5 s of silence that start an election.
DURATIONS_S = (0.1, 0.5, 1.4, 1.8, 2.2, 3.0, 4.5)
STRIKES_BETWEEN_CHECKS = 4


def lay_hosts(stack: ExitStack, directory: Path) -> list[Volume]:
    """A network and a small volume for each broker."""
    network.lay(BROKERS)
    links = (directory / f"broker-{id}" for id in range(BROKERS))
    return [stack.enter_context(Volume(link, VOLUME_MIB)) for link in links]


def _strikes(
    rng: random.Random, kinds: Sequence[faults.Fault], count: int
) -> Iterator[list[faults.Fault]]:
    """Every kind comes once before any comes again. A third of the cuts meet a second fault."""
    deck: list[faults.Fault] = []
    while count:
        deck = deck or rng.sample(kinds, len(kinds))
        strike = [deck.pop()]
        if strike[0] in faults.OF_THE_NETWORK and count > 1 and rng.random() < 1 / 3:
            strike.append(rng.choice([it for it in faults.OF_PROCESSES if it in kinds]))
        count -= len(strike)
        yield strike


def strike_all(
    brokers: Sequence[Broker],
    volumes: Sequence[Volume],
    kinds: Sequence[faults.Fault],
    await_progress: Callable[[], None],
    seed: int,
    count: int,
) -> None:
    rng = random.Random(seed)
    for number, strike in enumerate(_strikes(rng, kinds, count)):
        if number % STRIKES_BETWEEN_CHECKS == 0:
            await_progress()
        with ExitStack() as stack:
            for fault in strike:
                victim, *others = rng.sample(brokers, len(brokers))
                print(f"{time.strftime('%T', time.gmtime())} {fault.__name__} {victim.id}")
                stack.enter_context(fault(faults.Target(victim, volumes[victim.id], others)))
            time.sleep(rng.choice(DURATIONS_S))
        time.sleep(rng.choice((0, 0.3, 1)))
    await_progress()
