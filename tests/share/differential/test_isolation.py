"""`share.isolation.level`, in groups that no resource declares."""

import pytest

from harness import wait
from harness.client import UNSETTLED, ok
from harness.differential import differential
from harness.share import ACCEPT, GAP, RELEASE, Held, Queue, ask_coordinator, await_no_lag, progress
from streams.transactions import PROTOCOLS, Transactional

LEVEL = "share.isolation.level"


class Worker:
    """Does as a stock client: it reports a gap for each offset that it holds and has no job for."""

    def __init__(self, queue):
        self.member = queue.member()
        self.held, self.markers = Held(), []

    def _fetch(self):
        reply = self.member.fetch()
        assert not reply.error and not reply.errors, reply
        jobs = {each.offset: each.value for each in reply.records.get(0, []) if each.key is None}
        if gaps := sorted(reply.held.keys() - jobs.keys()):
            assert not self.member.ack(*((offset, offset, GAP) for offset in gaps))
        self.markers += gaps
        self.held.update({offset: reply.held[offset] for offset in jobs})
        return [value.decode() for value in jobs.values()]

    def jobs(self, at_least=0):
        """So many, and any that three more fetches bring. Jobs have no key, and markers have."""
        found = []

        def enough():
            found.extend(self._fetch())
            return len(found) >= at_least

        wait.until(f"{at_least} jobs", enough, every=0)
        return found + [job for _ in range(3) for job in self._fetch()]

    def settle(self, kind):
        assert not self.member.ack(*self.held.all(kind))
        self.held.clear()


def start(side, settings):
    queue = Queue.create(side, side.name, settings=settings)
    return queue, Transactional(side, side.name).start()


@pytest.mark.parametrize("level", ["read_committed", "read_uncommitted"])
@differential
def test_jobs_of_transactions_that_have_ended(side, level):
    queue = Queue.create(side, side.name, settings={LEVEL: level})
    one, other = (Transactional(side, side.name + it, it).start() for it in PROTOCOLS)
    one.write(side.name, b"aborted0", b"aborted1")
    other.write(side.name, b"committed2")
    side.produce(side.name, [b"plain3"])
    one.write(side.name, b"aborted4", codec="gzip")
    one.abort()
    one.write(side.name, b"committed6")
    other.commit()
    one.commit()
    other.write(side.name, b"aborted9")
    other.abort()
    worker, count = Worker(queue), 3 if level == "read_committed" else 7
    side.see("jobs", worker.jobs(count))
    worker.settle(RELEASE)
    side.see("released", [worker.jobs(count), str(worker.held)])
    worker.settle(ACCEPT)
    await_no_lag(side, side.name)
    side.see("lag", progress(side, side.name)[side.name, 0][1])


@pytest.mark.parametrize("level", ["read_committed", "read_uncommitted"])
@differential
def test_markers_are_not_handed_out(side, level):
    queue, producer = start(side, {LEVEL: level})
    for job in (b"first", b"second"):
        producer.write(side.name, job)
        producer.commit()
    worker = Worker(queue)
    side.see("jobs", worker.jobs(2))
    side.see("markers acquired", worker.markers)


@differential
def test_by_default_a_job_runs_while_its_transaction_is_open(side):
    queue, producer = start(side, {})
    producer.write(side.name, b"open")
    worker = Worker(queue)
    side.see("open", worker.jobs(1))
    producer.abort()
    worker.settle(RELEASE)
    side.see("aborted and released", worker.jobs(1))


@pytest.mark.parametrize("end", ["commit", "abort"])
@differential
def test_jobs_behind_an_open_transaction(side, end):
    queue, producer = start(side, {LEVEL: "read_committed"})
    other = Transactional(side, f"{side.name}-other").start()
    side.produce(side.name, [b"before"])
    producer.write(side.name, b"inside")
    side.produce(side.name, [b"plain"])
    other.write(side.name, b"committed")
    other.commit()
    worker = Worker(queue)
    early = worker.jobs(1)
    side.see("while it is open", early)
    getattr(producer, end)()
    side.see("in all", sorted(early + worker.jobs((4 if end == "commit" else 3) - len(early))))
    worker.settle(ACCEPT)
    await_no_lag(side, side.name)


@differential
def test_a_waiting_share_fetch_is_answered_by_the_commit(side):
    queue, producer = start(side, {LEVEL: "read_committed"})
    side.produce(side.name, [b"before"])
    member = queue.member()
    assert not member.ack(*member.take(1).all(ACCEPT))
    producer.write(side.name, b"inside")
    # If it waited so long, the connection would time out.
    member.start_fetch(MaxWaitMs=600_000)
    producer.commit()
    side.see("first job", member.receive().records[0][0].value)


@differential
def test_a_group_that_starts_inside_a_transaction(side):
    queue, producer = start(side, {LEVEL: "read_committed"})
    doomed = Transactional(side, f"{side.name}-doomed").start()
    producer.write(side.name, b"early")
    doomed.write(side.name, b"aborted early")
    topics = [{"TopicName": side.name, "Partitions": [{"StartOffset": 2}]}]

    def alter():
        request = {"GroupId": side.name, "Topics": topics}
        reply = ok(ask_coordinator(side, side.name, "AlterShareGroupOffsets", 0, **request))
        return ok(reply["Responses"][0]["Partitions"][0])

    wait.until("the group's start", alter, ignoring=UNSETTLED)
    worker = Worker(queue)
    doomed.write(side.name, b"aborted late")
    producer.write(side.name, b"late")
    doomed.abort()
    producer.commit()
    side.see("jobs", worker.jobs(1))


@differential
def test_an_aborted_job_is_no_dead_letter(side):
    enabled = {"errors.deadletterqueue.group.enable": "true"}
    dead = side.create_topic(f"dlq.{side.name}", config=enabled).name
    settings = {LEVEL: "read_committed", "errors.deadletterqueue.topic.name": dead}
    queue, producer = start(side, settings)
    producer.write(side.name, b"aborted")
    producer.abort()
    side.produce(side.name, [b"plain"])
    worker = Worker(queue)
    side.see("jobs", worker.jobs(1))
    worker.settle(ACCEPT)
    await_no_lag(side, side.name)
    side.see("letters", side.end_offset(dead))
