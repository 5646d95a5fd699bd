"""Finding dead letters and waiting jobs, and dealing with those of one kind."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

from harness import wait
from harness.batches import Record
from harness.client import ok
from harness.cluster import resource
from harness.share import ACCEPT, REJECT, RELEASE
from harness.workers import Job


def mixed(count, first=0, headers=()):
    """Every fourth is a mail."""
    return [
        Record(
            Job(f"job{n}").value(),
            f"key{n % 3}".encode(),
            [("kind", b"sms" if n % 4 else b"mail"), *headers],
        )
        for n in range(first, first + count)
    ]


def reject(queue, count):
    worker = queue.member()
    while count > 0:
        held = worker.next().held
        assert not worker.ack(*held.all(REJECT))
        count -= len(held)
    worker.close()
    worker.leave()


class Commands:
    def __init__(self, cluster, group="billing"):
        self.cluster, self.group = cluster, group

    def run(self, command, *arguments, **options):
        return self.cluster.guichet(command, self.group, *arguments, **options)

    def count(self, command, *arguments):
        return int(self.run(command, "--count", *arguments).stdout)

    def listed(self, command, *arguments):
        lines = self.run(command, "--json", *arguments).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def act(self, command, *arguments, **options):
        return json.loads(self.run(command, "--yes", "--json", *arguments, **options).stdout)


def test_one_kind_of_letter_goes_back_and_the_rest_are_dropped(declare, cluster):
    queue, guichet = declare(), Commands(cluster)
    assert (queue.await_figures(backlog=0)["outstandingLetters"], guichet.count("letters")) == (
        0,
        0,
    )
    cluster.client.produce(queue.topic, mixed(4000), codec="gzip")
    reject(queue, 4000)
    queue.await_figures(backlog=0, outstandingLetters=4000)

    for conditions, expected in {
        ("--header", "kind=mail"): 1000,
        ("--header", "kind", "--key", "key0"): 1334,
        ("--text", "job399"): 11,
        ("--reason", "exhausted,expired"): 0,
        ("--reason", "rejected", "--since", "1h"): 4000,
        ("--until", "1h"): 0,
        ("--offset", "5-9,7-14"): 10,
    }.items():
        assert guichet.count("letters", *conditions) == expected, conditions
    page = guichet.listed("letters", "--header", "kind=mail", "-n", "3")
    assert [it["letter"]["offset"] for it in page] == [0, 4, 8]
    assert "rejected after 1 try, at orders-0 offset 0" in guichet.run("letters").stdout

    mail = ("--header", "kind=mail")
    assert "would redrive 1000 dead letters" in guichet.run("redrive", *mail, "--dry-run").stdout
    declined = guichet.run("redrive", *mail, stdin="n\n", check=False)
    assert declined.returncode == 1 and "redrive 1000 dead letters" in declined.stderr

    # Its pace leaves time to lose the letters' leader, and for a letter that was not counted.
    doomed = cluster.leader("billing-dead")
    survivor = cluster.brokers[doomed.id - 1]
    with ThreadPoolExecutor() as threads:
        began = time.monotonic()
        command = threads.submit(guichet.act, "redrive", *mail, "--rate", "400", via=survivor)
        wait.until("the redrive to begin", lambda: queue.figures().get("redriven"))
        [first] = cluster.client.read("billing-dead")[1:2]
        late = [("kind", b"mail"), *first.headers[1:]]
        cluster.client.produce("billing-dead", [Record(first.value, first.key, late)])
        doomed.kill()
        assert 0 < command.result()["redriven"] <= 1000
        assert time.monotonic() - began > 2
    queue.workers("python")
    queue.await_figures(backlog=0, redriven=1000, acknowledged=1000, outstandingLetters=3001)
    queue.crew.until_accepted([Job(f"job{n}") for n in range(0, 4000, 4)])

    assert guichet.act("discard", "--header", "kind=sms")["discarded"] == 3000
    assert guichet.run("discard", "--yes").stdout == "discarded 1 dead letter\n"
    cluster.restart()
    queue.await_figures(outstandingLetters=0)
    assert guichet.act("redrive", "--again") == {
        "redriven": 0,
        "alreadyBack": 1000,
        "foreign": 0,
        "unrecoverable": 0,
        "passedOver": {"the letter was discarded": 3001},
    }
    top = cluster.guichet("top", "--once", "--interval", "100ms").stdout
    assert top.splitlines()[1].split()[9] == "0"


def test_letters_that_cannot_go_back_say_why_and_count_until_they_are_gone(declare, cluster):
    queue, guichet = declare(), Commands(cluster)
    queue.write(6)
    reject(queue, 6)
    queue.await_figures(backlog=0, outstandingLetters=6)
    cluster.client.delete_records("billing-dead", 1)
    queue.await_figures(outstandingLetters=5)

    def causes():
        [cause] = guichet.act("redrive", "--again")["passedOver"]
        assert guichet.act("redrive", "--reason", "rejected")["passedOver"] == {cause: 5}
        assert guichet.listed("letters")[0]["letter"]["obstacle"] == cause
        assert guichet.act("redrive", "--dry-run") == {"count": 0, "passedOver": {cause: 5}}
        return cause

    cluster.apply(resource("ShareGroup", "billing", topics=["other"]))
    cluster.guichet("undeclare", "topic", "orders")
    offsets = {"GroupId": "billing", "Topics": [{"TopicName": "orders"}]}
    coordinator = cluster.coordinator("billing").address
    reply = cluster.client.call("DeleteShareGroupOffsets", 0, to=coordinator, **offsets)
    ok(ok(reply)["Responses"][0])
    assert causes() == "the group no longer reads the job's topic"
    cluster.client.delete_topic("orders")
    assert causes() == "the job's topic was deleted"
    assert "topic other does not exist" in guichet.run("stuck", check=False).stderr
    assert "topic other does not exist" in guichet.run("top", "--once", "--interval=100ms").stdout
    queue.change()
    assert causes() == "the job's topic was deleted and made again"
    queue.await_figures(outstandingLetters=5, backlog=0)
    assert guichet.act("discard", "--offset", "0-2")["discarded"] == 2
    queue.await_figures(outstandingLetters=3)


def test_waiting_jobs_are_found_run_now_and_cancelled(declare, cluster):
    queue, guichet = (
        declare(lockDuration="1h", retry={"initialDelay": "1h", "maxDelay": "1h"}),
        Commands(cluster),
    )
    cluster.client.produce(queue.topic, mixed(2))
    worker = queue.member()
    worker.take(2)
    assert not worker.ack((0, 0, RELEASE))
    cluster.client.produce(queue.topic, mixed(18, 2, [("guichet-delay", b"30d")]))
    cluster.client.produce(queue.topic, mixed(4, 20))
    queue.await_figures(acquired=1, delayed=19, available=4)

    counts = [guichet.count("jobs", "--state", it) for it in ("acquired", "delayed", "available")]
    assert (counts, guichet.count("jobs"), guichet.count("jobs", "-k", "key0")) == (
        [1, 19, 4],
        24,
        8,
    )
    retry, scheduled = (it["job"] for it in guichet.listed("jobs", "--state", "delayed", "-n", "2"))
    days = [round((it["untilUnixMs"] / 1000 - time.time()) / 86_400) for it in (retry, scheduled)]
    assert (retry["deliveries"], scheduled["deliveries"], days) == (1, 0, [0, 30])
    assert (
        "takes no job that is acquired"
        in guichet.run("cancel", "--state", "acquired", check=False).stderr
    )

    assert guichet.act("cancel", "--header", "kind=sms", "--offset", "0-9,21")["cancelled"] == 7
    assert guichet.act("run-now", "--header", "kind=mail")["due"] == 5
    assert not worker.ack((1, 1, ACCEPT))
    queue.kill_leader()
    worker = queue.member()
    assert str(worker.take(8)) == "0#2 4#1 8#1 12#1 16#1 20#1 22-23#1"
    queue.await_figures(skipped=7, delayed=8, retried=1)


def test_an_act_leaves_the_jobs_that_came_to_match_after_its_count(declare, cluster):
    queue, guichet = declare(retry={"initialDelay": "1h", "maxDelay": "1h"}), Commands(cluster)
    cluster.client.produce(queue.topic, mixed(10))
    worker = queue.member()
    worker.take(10)
    assert not worker.ack((0, 0, RELEASE), (2, 2, RELEASE), (9, 9, RELEASE))
    with ThreadPoolExecutor() as threads:
        command = threads.submit(guichet.act, "cancel", "--state", "delayed", "--rate", "1")
        wait.until("the first to be cancelled", lambda: queue.figures().get("skipped"))
        assert not worker.ack((3, 8, RELEASE))
        assert command.result()["cancelled"] == 3
    queue.await_figures(skipped=3, delayed=6)


def test_a_leader_without_a_majority_does_not_say_that_there_is_no_job(declare, cluster):
    queue, guichet = declare(), Commands(cluster)
    assert guichet.count("jobs") == 0
    leader = cluster.leader(queue.topic)
    for broker in cluster.brokers:
        if broker is not leader:
            broker.pause()
    # A successor may have taken jobs.
    admin = cluster.guichet("jobs", "billing", "--count", via=leader, check=False)
    assert (admin.returncode, admin.stdout) == (1, ""), admin.stderr


def test_a_broker_that_is_behind_neither_says_that_there_is_no_letter_nor_acts(declare, cluster):
    queue, guichet = declare(), Commands(cluster)
    stale, *others = cluster.brokers
    assert guichet.run("letters", "--count", via=stale).stdout == "0\n"
    early = guichet.run("discard", "--offset", "7", "--yes", check=False)
    assert early.returncode and "billing-dead does not exist yet" in early.stderr
    stale.stop()
    queue.write(1)
    reject(queue, 1)
    queue.await_figures(outstandingLetters=1)
    for broker in others:
        broker.kill()
    stale.start()
    stale.await_health("livez")

    commands = ["letters --count", "discard --yes", "redrive --again --yes", "cancel --yes"]
    with ThreadPoolExecutor(len(commands)) as threads:
        for it in threads.map(
            lambda it: guichet.run(*it.split(), via=stale, check=False), commands
        ):
            assert it.returncode and "the metadata's leader did not answer" in it.stderr, it
    for broker in others:
        broker.start()
    queue.await_figures(outstandingLetters=1)


def test_status_shows_what_holds_the_disks(declare, cluster):
    queue = declare(topic_spec={"retention": {"time": "1s"}})
    for _ in range(3):
        cluster.client.produce(queue.topic, [bytes(500_000)])
    cluster.brokers[2].kill()

    def disks():
        *answering, silent = cluster.status()["disks"]
        assert silent["room"] is None
        for disk in answering:
            assert 0 < disk["room"]["freeBytes"] < disk["room"]["totalBytes"]
            largest = disk["topics"][0]
            assert (largest["topic"], largest["heldBackBy"]) == ("orders", ["billing"])
            assert 1_000_000 <= largest["heldBackBytes"] <= largest["bytes"]
        return True

    wait.until("the disks", disks, every=0.5, ignoring=(AssertionError,))
    shown = cluster.guichet("status").stdout
    assert re.search(
        r"^0 .* orders 1\.4 MiB +1\.\d MiB of orders kept past retention for billing$", shown, re.M
    )
    assert re.search(r"^2( +-){4} +the broker does not answer$", shown, re.M)
