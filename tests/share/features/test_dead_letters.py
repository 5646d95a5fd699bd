"""Dead letters that cannot be lost, and their way back."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait
from harness.batches import Record
from harness.client import UNSETTLED
from harness.cluster import resource
from harness.declared import AT_ONCE
from harness.share import ACCEPT, REJECT
from harness.workers import Job, jobs


def letters(cluster, topic="billing-dead"):
    def read():
        partitions = range(cluster.client.topic(topic).partitions)
        return [[record for p in partitions for record in cluster.client.read(topic, p)]]

    return wait.until("the dead letters", read, ignoring=UNSETTLED)[0]


def about(letter, field):
    return dict(letter.headers)[f"__dlq.errors.{field}"].decode()


def redrive(cluster, *arguments, via=None):
    done = cluster.guichet("redrive", "billing", "--yes", "--json", *arguments, via=via)
    return json.loads(done.stdout)


def stored_bytes(cluster, topic):
    asked = [{"Topic": topic, "Partitions": [0]}]
    reply = cluster.client.call(
        "DescribeLogDirs", 4, to=cluster.leader(topic).address, Topics=asked
    )
    return reply["Results"][0]["Topics"][0]["Partitions"][0]["PartitionSize"]


def test_every_exhausted_record_is_kept_through_a_failover(declare, cluster):
    queue = declare(partitions=2, deliveryLimit=3, retry={"initialDelay": "300ms", "multiplier": 1})
    work = [Job(f"job{n}", "accept" if n % 10 else "release", n // 10 % 2) for n in range(200)]
    queue.crew.produce("java", queue.topic, work)
    queue.workers("java", count=3, work_ms=50)
    wait.until("a first dead letter", lambda: queue.figures().get("deadLettered"))
    queue.kill_leader()
    queue.await_figures(backlog=0, acknowledged=180, deadLettered=20)
    ledger = queue.crew.ledger
    found = {
        (
            each.value.split()[0].decode(),
            *(about(each, f) for f in ("topic", "partition", "offset")),
        )
        for each in letters(cluster)
    }
    assert found == {(job.id, *map(str, ledger.sent[job.id])) for job in work[::10]}
    assert {about(each, "delivery.count") for each in letters(cluster)} == {"3"}
    assert ledger.broken_promises() == []


def test_a_record_that_is_never_acknowledged_becomes_a_dead_letter(declare, cluster):
    queue = declare(lockDuration="1s", deliveryLimit=2, retry=AT_ONCE)
    queue.write(1)
    member = queue.member()
    assert [str(member.take(1)), str(member.take(1))] == ["0#1", "0#2"]
    queue.await_figures(backlog=0, archived=1, deadLettered=1, discarded=0)
    assert re.search(r"^archived +1$", cluster.guichet("status", "--group", "billing").stdout, re.M)
    [letter] = letters(cluster)
    assert about(letter, "message") == "Offset delivery count exceeded the threshold."


def test_a_dead_letter_is_the_whole_record_even_at_the_size_limit(declare, cluster):
    queue = declare()
    headers = (("trace", b"\x00\xff"), ("trace", None), ("other", b""))
    record = Record(b"big reject ".ljust(1_048_450, b"x"), b"key", headers)
    cluster.client.produce(queue.topic, [record], codec="none")
    queue.workers("python")
    queue.await_figures(backlog=0, deadLettered=1)
    [letter] = letters(cluster)
    assert (letter.key, letter.value) == (record.key, record.value)
    assert tuple(h for h in letter.headers if not h[0].startswith("__dlq.")) == headers
    assert (about(letter, "group"), about(letter, "message")) == (
        "billing",
        "Offset rejected by client.",
    )


def test_letters_and_their_redrive_stay_compressed_when_jobs_fail_one_by_one(declare, cluster):
    """The jobs compress only against each other: 6 MB are 35 KB, and one alone is 10 KB."""
    queue, work, alike = declare(), jobs(300), random.randbytes(10_000).hex().encode()
    for first in range(0, 300, 100):
        values = [job.value() + alike for job in work[first : first + 100]]
        cluster.client.produce(queue.topic, values, codec="zstd")
    broken, rejected = queue.member(), 0
    while rejected < len(work):
        verdicts = broken.next().held.all(REJECT)
        for verdict in random.sample(verdicts, len(verdicts)):
            assert not broken.ack(verdict)
        rejected += len(verdicts)
    broken.close()
    queue.await_figures(backlog=0, deadLettered=300)
    assert stored_bytes(cluster, "billing-dead") < 200_000
    assert {each.value for each in letters(cluster)} == {job.value() + alike for job in work}

    before = stored_bytes(cluster, queue.topic)
    assert redrive(cluster)["redriven"] == 300
    assert stored_bytes(cluster, queue.topic) - before < 200_000
    cluster.restart()
    queue.workers("python")
    queue.crew.until_accepted(work)


def test_a_dead_letter_that_cannot_be_written_waits_and_says_why(declare, cluster):
    cluster.apply(resource("Topic", "graveyard", partitions=1, replicationFactor=1))
    queue = declare(deadLetter={"topic": "graveyard"})
    queue.write(3)
    keeper = cluster.leader("graveyard")
    keeper.kill()
    member = queue.member()
    assert not member.ack(*member.take(1).all(REJECT))
    assert str(member.take(2)) == "1-2#1"
    trouble = wait.until("a reason", lambda: queue.figures().get("deadLetterTrouble"))
    assert "graveyard" in trouble
    queue.await_figures(backlog=3, archiving=1, deadLettered=0)
    keeper.restart()
    queue.await_figures(archiving=0, deadLettered=1, deadLetterTrouble=None)
    assert {about(each, "offset") for each in letters(cluster, "graveyard")} == {"0"}


def test_without_a_dead_letter_topic_the_record_is_counted_and_still_readable(declare, cluster):
    queue = declare(retry=AT_ONCE, deadLetter={"enabled": False})
    pill = Job("pill", "release")
    queue.crew.produce("go", queue.topic, [pill])
    queue.workers("go")
    queue.await_figures(backlog=0, archived=1, deadLettered=0, discarded=1)
    queue.kill_leader()
    queue.await_figures(backlog=0, archived=1, deadLettered=0)
    assert queue.crew.ledger.counts("pill") == [1, 2, 3, 4, 5]
    assert [record.value for record in cluster.client.read(queue.topic)] == [pill.value()]
    assert cluster.client.metadata("billing-dead")["Topics"][0]["ErrorCode"]


def test_a_redrive_is_for_one_group_with_fresh_attempts_and_can_be_repeated(declare, cluster):
    billing, audit = declare(retry=AT_ONCE), declare("audit")
    billing.write(5)
    audit.workers("python")
    audit.crew.until_accepted(jobs(5))
    broken = billing.member()
    assert not broken.ack(*broken.take(5).all(REJECT))
    broken.close()
    billing.await_figures(backlog=0, deadLettered=5)

    assert redrive(cluster, "--partition", "0", "--offset", "1-2")["redriven"] == 2
    billing.kill_leader()
    assert redrive(cluster)["redriven"] == 3
    billing.await_figures(backlog=5)
    billing.workers("java")
    ledger = billing.crew.until_accepted(jobs(5))
    assert [(d.position.offset, d.count) for j in jobs(5) for d in ledger.history(j.id)] == [
        (offset, 1) for offset in range(5)
    ]
    assert redrive(cluster)["redriven"] == 0
    billing.await_figures(backlog=0, acknowledged=5, redriven=5)
    audit.await_figures(backlog=0, acknowledged=5)
    assert len(audit.crew.ledger.all_deliveries()) == 5
    assert cluster.client.end_offset(billing.topic) == 5


def test_a_letter_that_was_written_twice_is_redriven_once(declare, cluster):
    queue = declare()
    queue.write(1)

    def settle(verdict):
        worker = queue.member()
        assert not worker.ack(*worker.take(1).all(verdict))
        worker.close()
        queue.await_figures(backlog=0)

    def repeat(letter):
        """As a failover does, perhaps long after the first."""
        cluster.client.produce("billing-dead", [Record(letter.value, letter.key, letter.headers)])

    settle(REJECT)
    [first] = letters(cluster)
    assert redrive(cluster)["redriven"] == 1
    settle(REJECT)
    second = letters(cluster)[-1]
    assert about(second, "redrive.count") == "1"
    repeat(first)
    assert redrive(cluster, "--offset", "2")["redriven"] == 0
    assert redrive(cluster)["redriven"] == 1
    settle(ACCEPT)

    repeat(second)
    cluster.restart()
    assert redrive(cluster) == {"redriven": 0, "passedOver": {}}
    assert redrive(cluster, "--again").items() >= {"redriven": 0, "alreadyBack": 4}.items()
    queue.await_figures(backlog=0, acknowledged=1, redriven=2)


def test_a_long_redrive_waits_for_the_workers_and_outlasts_a_leader(declare, cluster):
    """The letters are more than a queue carries at once."""
    queue, work = declare(), jobs(40)
    for job in work:
        cluster.client.produce(queue.topic, [job.value() + random.randbytes(600_000)])
    broken, rejected = queue.member(), 0
    while rejected < len(work):
        held = broken.next().held
        assert not broken.ack(*held.all(REJECT))
        rejected += len(held)
    broken.close()
    queue.await_figures(backlog=0, deadLettered=40)
    survivor = cluster.brokers[cluster.leader(queue.topic).id - 1]
    with ThreadPoolExecutor() as threads:
        command = threads.submit(redrive, cluster, via=survivor)
        queue.await_figures(backlog=28)
        assert not command.done()
        queue.kill_leader()
        queue.workers("go")
        command.result()
    queue.await_figures(backlog=0, acknowledged=40, redriven=40)
    assert [queue.crew.ledger.counts(job.id) for job in work] == [[1]] * 40


def test_a_redrive_needs_no_original(declare, cluster):
    queue = declare()
    queue.write(3)
    broken = queue.member()
    assert not broken.ack(*broken.take(3).all(REJECT))
    broken.close()
    queue.await_figures(backlog=0, deadLettered=3)
    cluster.client.delete_records(queue.topic, 3)
    assert redrive(cluster)["redriven"] == 3
    cluster.restart()
    for client in ("python", "go"):
        queue.workers(client)
    queue.crew.until_accepted(jobs(3))
    queue.await_figures(backlog=0, acknowledged=3)


def test_a_dead_letter_loop_is_refused(declare):
    queue = declare()
    with pytest.raises(AssertionError, match="dead"):
        queue.change(deadLetter={"topic": queue.topic})
