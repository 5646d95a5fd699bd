"""`rateLimit` and `maxInFlight` hold for a whole group, over three brokers and through a kill."""

from itertools import accumulate

import pytest

from harness import wait
from harness.errors import Error
from harness.ledger import Ledger
from harness.share import ACCEPT, RECORD_LIMIT, Queue
from harness.workers import jobs

RATE, PER_MS = 49, 3000
WORK_MS = 200


def times(seen: Ledger) -> list[int]:
    return sorted(each.at_ms for each in seen.all_deliveries())


def most_at_once(starts: list[int], span_ms: int) -> int:
    changes = sorted([(at, 1) for at in starts] + [(at + span_ms, -1) for at in starts])
    return max(accumulate(change for _, change in changes))


@pytest.mark.parametrize(("client", "backlogs"), [("go", 1), ("python", 3)])
def test_a_rate_is_reached_and_holds_when_its_coordinator_is_killed(
    declare, cluster, client, backlogs
):
    # It does not divide, so each period begins with a burst, and is longer than a failover.
    queue = declare(partitions=3, rateLimit={"records": RATE, "per": f"{PER_MS}ms"})
    for partition in range(backlogs):
        queue.write(1000, partition, first=1000 * partition)
    workers = queue.workers(client, count=3)

    def is_reached(seen: Ledger) -> bool:
        at = times(seen)
        return any(b - a <= PER_MS / 0.9 for a, b in zip(at, at[RATE:], strict=False))

    queue.crew.until("nine tenths of the rate", is_reached)
    queue.await_figures(limitedBy="rate_limit")
    # Not during the burst with which a period begins.
    top = ("top", "--once", "--interval", "100ms")
    wait.until("top to say so", lambda: "at its rateLimit" in cluster.guichet(*top).stdout)

    cluster.coordinator(queue.group).kill()
    before = len(times(queue.crew.ledger))
    seen = queue.crew.until("the flow to go on", lambda seen: len(times(seen)) >= before + RATE)
    # Workers report their jobs late. The simulation checks the whole period, as the brokers see it.
    assert most_at_once(times(seen), PER_MS // 2) <= RATE
    assert len(seen.per_worker()) == 3

    queue.change(rateLimit=None)
    queue.await_figures(backlog=0, limitedBy=None)
    workers.finish()


def test_max_in_flight_is_shared_by_all_workers_and_holds_through_a_kill(declare, cluster):
    queue = declare(partitions=3, maxInFlight=2, lockDuration="3s")
    queue.crew.produce("python", queue.topic, jobs(300, partitions=3))
    workers = queue.workers("go", count=4, work_ms=WORK_MS)

    def is_spread(seen: Ledger) -> bool:
        partitions = {each.position.partition for each in seen.all_deliveries()}
        return len(partitions) == 3 and len(seen.per_worker()) == 4

    queue.crew.until("every partition and worker to have had a turn", is_spread)
    queue.await_figures(limitedBy="max_in_flight")
    cluster.coordinator(queue.group).kill()
    before = len(times(queue.crew.ledger))
    seen = queue.crew.until("the flow to go on", lambda seen: len(times(seen)) > before + 10)
    workers.kill()
    assert most_at_once(times(seen), WORK_MS) == 2


def test_kafkas_tools_set_change_and_remove_a_limit_while_records_are_out(make_cluster):
    queue = Queue.create(make_cluster(1).client, "mail", 100)
    holder, other = queue.member(), queue.member()
    exactly = {"ShareAcquireMode": RECORD_LIMIT}
    assert str(holder.take(5, MaxRecords=5, **exactly)) == "0-4#1"

    queue.configure({"guichet.max.in.flight": 3})
    assert not other.drain()
    assert holder.ack((0, 3, ACCEPT)) == Error.NONE
    assert len(other.take(2) | other.drain()) == 2

    queue.configure({"guichet.max.in.flight": 10})
    assert len(other.take(7) | other.drain()) == 7
    queue.configure({"guichet.max.in.flight": None})
    assert len(other.take(86)) == 86
