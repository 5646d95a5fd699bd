"""A campaign at feature level 1, in which brokers change between the last release and this one.

Usage, under network.ISOLATED: mixed.py DIRECTORY SEED FAULTS
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from chaos import faults, network, strikes
from chaos.jobs import Jobs
from harness import paths, release
from harness.cluster import Broker, Cluster
from harness.workers import Crew


@contextmanager
def change_release(target: faults.Target) -> Iterator[None]:
    is_old = str(release.guichet()) in target.victim.command
    release.switch(target.victim, paths.GUICHET if is_old else release.guichet())
    with faults.kill(target):
        yield


# Release 0.1.0 does not survive a full disk.
DECK = (faults.kill, faults.kill_all, faults.freeze, *faults.OF_THE_NETWORK, *[change_release] * 3)


def new_broker(id: int, directory: Path, token_file: Path) -> Broker:
    broker = network.broker_on_its_host(id, directory, token_file)
    release.switch(broker, release.guichet())
    return broker


def run(stack: ExitStack, directory: Path, seed: int, count: int) -> None:
    volumes = strikes.lay_hosts(stack, directory)
    cluster = stack.enter_context(
        Cluster(directory, strikes.BROKERS, new_broker, release.guichet())
    )
    crew = stack.enter_context(Crew(directory / "clients", cluster.bootstrap))
    jobs = Jobs(cluster, crew)
    strikes.strike_all(cluster.brokers, volumes, DECK, jobs.await_progress, seed, count)
    jobs.finish()
    broken = jobs.broken_promises()
    assert not broken, "\n".join(broken[:20])
    print(f"seed {seed}: {count} faults, {len(crew.ledger.sent)} jobs and no broken promise")


if __name__ == "__main__":
    with ExitStack() as stack:
        run(stack, Path(sys.argv[1]), *map(int, sys.argv[2:]))
