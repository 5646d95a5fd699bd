"""The same stories as Java, librdkafka and franz-go show them to an application."""

import pytest

from harness import batches
from harness.differential import differential
from harness.share import Queue, await_no_lag
from harness.workers import CLIENTS, Crew, Job, jobs

# Kafka assigns a new group nothing until its second heartbeat.
EAGER = {"share.heartbeat.interval.ms": 500}
each_client = pytest.mark.parametrize("client", CLIENTS)


def prepare(side, tmp_path, partitions=1, **settings):
    queue = Queue.create(side, side.name, partitions=partitions, settings=EAGER | settings)
    directory = tmp_path / side.bootstrap.rpartition(":")[2]
    return queue, side.cleanup.enter_context(Crew(directory, side.bootstrap))


def outcomes(ledger, job):
    return [(each.count, each.confirmed) for each in ledger.history(job)]


@each_client
@differential
def test_explicit_acknowledgement(side, client, tmp_path):
    _, crew = prepare(side, tmp_path, partitions=2)
    special = [Job(action, action) for action in ("reject", "release", "release:2")]
    crew.produce(client, side.name, jobs(20, partitions=2) + special)
    workers = crew.workers(client, side.name, side.name, count=2)
    crew.until_accepted(jobs(20))
    await_no_lag(side, side.name)
    workers.finish()
    ledger = crew.ledger
    for job in special:
        side.see(job.id, outcomes(ledger, job.id))
    side.see("the others", {tuple(outcomes(ledger, job.id)) for job in jobs(20)})
    assert ledger.broken_promises() == []


@each_client
@pytest.mark.parametrize("acks", ["implicit", "poll"])
@differential
def test_acknowledgements_that_ride_on_fetches(side, client, acks, tmp_path):
    """And every codec, written by a client that is not the reader."""
    _, crew = prepare(side, tmp_path)
    writer = "go" if client == "python" else "python"
    for codec in batches.CODECS:
        settings = {"compression.type": codec}
        crew.produce(writer, side.name, jobs(10, codec), size=200, settings=settings)
    # Small polls make the broker hand out parts of compressed batches.
    limit = {} if client == "python" else {"share.acquire.mode": "record_limit"}
    settings = {"max.poll.records": 7, **limit}
    workers = crew.workers(client, side.name, side.name, count=2, acks=acks, settings=settings)
    crew.until("every job", lambda seen: len(seen.deliveries) == len(seen.sent))
    await_no_lag(side, side.name)
    workers.finish()
    ledger = crew.ledger
    side.see("counts", {tuple(ledger.counts(job)) for job in ledger.sent})
    assert ledger.broken_promises() == []


@each_client
@differential
def test_closing_without_acknowledging_is_an_attempt(side, client, tmp_path):
    queue, crew = prepare(side, tmp_path, **{"share.delivery.count.limit": 3})
    side.produce(side.name, [Job("pill", "crash").value()])
    crew.workers(client, side.name, side.name)
    crew.until("three attempts", lambda seen: len(seen.history("pill")) >= 3)
    await_no_lag(side, side.name)
    queue.write(1)
    ledger = crew.until_accepted(jobs(1))
    assert ledger.counts("pill") == [1, 2, 3]
    side.see("the next job", outcomes(ledger, "job0"))


@each_client
@differential
def test_an_accept_after_the_lock_has_passed_to_another(side, client, tmp_path):
    queue, crew = prepare(side, tmp_path, **{"share.record.lock.duration.ms": 2000})
    other = queue.member()
    side.produce(side.name, [Job("slow", "work:7000").value()])
    one_at_a_time = {} if client == "python" else {"share.acquire.mode": "record_limit"}
    crew.workers(client, side.name, side.name, settings=one_at_a_time)
    crew.until("the delivery", lambda seen: seen.history("slow"))
    # Java may have had one more fetch under way, which takes the record and lets it expire again.
    side.see("the other", {offset: count > 1 for offset, count in other.take(1).items()})

    def has_accepted(seen):
        other.renew(0, 0)
        return seen.history("slow")[0].decision

    late = crew.until("the accept", has_accepted).history("slow")[0]
    side.see(
        "refused as invalid", "invalidrecordstate" in (late.error or "").lower().replace("_", "")
    )
