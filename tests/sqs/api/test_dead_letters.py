"""Redrive policies, and the tasks that move dead letters."""

import json

from harness import wait
from sqs.queues import INVALID, MIB, bodies, refused, text, tries


def policy(target, count=1):
    return {"deadLetterTargetArn": target.arn, "maxReceiveCount": count}


def bury(source, dead, count):
    """Fails that many new messages, of a queue that gives each one try."""
    before = dead.counts()[0]
    sent = source.fill(count)
    source.take(count, VisibilityTimeout=0)
    dead.await_counts(visible=before + count)
    return sent


def tasks(sqs, dead, count=10):
    return sqs.list_message_move_tasks(SourceArn=dead.arn, MaxResults=count).get("Results", [])


def await_task(sqs, dead, status):
    wait.until_equal(lambda: tasks(sqs, dead)[0]["Status"], status, every=0.2)
    return tasks(sqs, dead)[0]


def sources_of(dead):
    urls = dead.call("list_dead_letter_source_queues")["queueUrls"]
    return [url.rpartition("/")[2] for url in urls]


def test_a_message_that_used_its_tries_goes_to_the_target_as_it_was(sqs):
    dead = sqs.create()
    source = sqs.create(RedrivePolicy=policy(dead, "2"))
    assert json.loads(source.attributes()["RedrivePolicy"]) == policy(dead, 2)
    assert (sources_of(dead), sources_of(source)) == ([source.name], [])

    attributes = {"n": text("1", "Number.small")}
    sent = source.send("poison", MessageAttributes=attributes)
    source.change(source.one(), 0)
    assert tries(source.one(VisibilityTimeout=1)) == 2
    letter = dead.one()
    assert (letter["Body"], letter["MessageId"]) == ("poison", sent["MessageId"])
    assert letter["MessageAttributes"] == attributes
    assert letter["Attributes"]["DeadLetterQueueSourceArn"] == source.arn
    assert tries(letter) == 3
    source.await_empty()


def test_a_policy_can_be_set_and_removed_later(sqs, queue):
    dead = sqs.create()
    queue.set(RedrivePolicy=policy(dead))
    bury(queue, dead, 1)
    queue.set(RedrivePolicy="")
    assert "RedrivePolicy" not in queue.attributes() and sources_of(dead) == []
    queue.send()
    assert [tries(queue.one(VisibilityTimeout=0)) for _ in range(3)] == [1, 2, 3]


def test_a_dead_letter_of_a_fifo_queue_opens_its_group(sqs):
    dead = sqs.create_fifo()
    source = sqs.create_fifo(ContentBasedDeduplication=True, RedrivePolicy=policy(dead))
    for body in ("poison", "next"):
        source.send(body, MessageGroupId="a")
    source.change(source.one(), 0)
    assert bodies(source.take(1)) == ["next"]
    letter = dead.one()
    assert (letter["Body"], letter["Attributes"]["MessageGroupId"]) == ("poison", "a")


def test_fifo_messages_are_no_duplicates_on_their_way_to_the_target_or_back(sqs):
    dead = sqs.create_fifo()
    sources = [sqs.create_fifo(RedrivePolicy=policy(dead)) for _ in range(2)]
    for source in sources:
        source.send(source.name, MessageGroupId="a", MessageDeduplicationId="same")
    for _ in range(2):
        for source in sources:
            assert source.one(VisibilityTimeout=0)["Body"] == source.name
        dead.await_counts(visible=2)
        sqs.start_message_move_task(SourceArn=dead.arn)
        assert await_task(sqs, dead, "COMPLETED")["ApproximateNumberOfMessagesMoved"] == 2
    assert [source.one()["Attributes"]["MessageGroupId"] for source in sources] == ["a", "a"]


def test_a_full_mebibyte_fits_in_the_target_and_back(sqs):
    dead, body = sqs.create(), "x" * MIB
    source = sqs.create(RedrivePolicy=policy(dead))
    source.send(body)
    source.one(VisibilityTimeout=0)
    assert dead.one(VisibilityTimeout=0)["Body"] == body
    sqs.start_message_move_task(SourceArn=dead.arn)
    assert source.one()["Body"] == body


def test_a_bad_policy_is_refused(sqs, empty):
    dead = sqs.create()
    for bad in (
        "not JSON",
        {"maxReceiveCount": 1},
        *(policy(dead, count) for count in (0, 1001, "many")),
        policy(dead) | {"deadLetterTargetArn": dead.arn + "-absent"},
        policy(sqs.create_fifo()),
        policy(empty),
    ):
        with refused(INVALID, "RedrivePolicy"):
            empty.set(RedrivePolicy=bad)
    assert "RedrivePolicy" not in empty.attributes()


def test_a_target_says_which_queues_may_use_it(sqs, queue, empty):
    allowed = {"redrivePermission": "byQueue", "sourceQueueArns": [queue.arn]}
    dead = sqs.create(RedriveAllowPolicy=allowed)
    assert json.loads(dead.attributes()["RedriveAllowPolicy"]) == allowed
    with refused(INVALID):
        empty.set(RedrivePolicy=policy(dead))
    queue.set(RedrivePolicy=policy(dead))
    dead.set(RedriveAllowPolicy={"redrivePermission": "denyAll"})
    with refused(INVALID):
        sqs.create(RedrivePolicy=policy(dead))


def test_a_task_moves_each_letter_home_or_all_to_one_queue(sqs, queue):
    dead = sqs.create()
    sources = [sqs.create(RedrivePolicy=policy(dead)) for _ in range(2)]
    sent = [bury(source, dead, count) for source, count in zip(sources, (2, 3), strict=True)]
    sqs.start_message_move_task(SourceArn=dead.arn)
    task = await_task(sqs, dead, "COMPLETED")
    assert (task["SourceArn"], task["ApproximateNumberOfMessagesMoved"]) == (dead.arn, 5)
    dead.await_empty()
    for source, its_own in zip(sources, sent, strict=True):
        back = source.take(len(its_own))
        assert sorted(bodies(back)) == its_own and {tries(each) for each in back} == {1}
        source.delete(*back)

    again = bury(sources[0], dead, 2)
    sqs.start_message_move_task(SourceArn=dead.arn, DestinationArn=queue.arn)
    assert await_task(sqs, dead, "COMPLETED")["DestinationArn"] == queue.arn
    assert sorted(bodies(queue.take(2))) == again
    assert [each["ApproximateNumberOfMessagesMoved"] for each in tasks(sqs, dead)] == [2, 5]
    assert len(tasks(sqs, dead, 1)) == 1


def test_a_slow_task_bars_another_and_can_be_cancelled_without_loss(sqs, queue):
    dead = sqs.create()
    queue.set(RedrivePolicy=policy(dead))
    sent = bury(queue, dead, 100)
    started = sqs.start_message_move_task(SourceArn=dead.arn, MaxNumberOfMessagesPerSecond=1)
    task = await_task(sqs, dead, "RUNNING")
    assert (task["TaskHandle"], task["MaxNumberOfMessagesPerSecond"]) == (started["TaskHandle"], 1)
    with refused(INVALID):
        sqs.start_message_move_task(SourceArn=dead.arn)
    wait.until("a first move", lambda: queue.counts()[0])
    sqs.cancel_message_move_task(TaskHandle=started["TaskHandle"])

    def moved():
        """The step that was under way may end after the cancel."""
        count = await_task(sqs, dead, "CANCELLED")["ApproximateNumberOfMessagesMoved"]
        return count if [queue.counts()[0], dead.counts()[0]] == [count, 100 - count] else None

    count = wait.until("the task's count to be true", moved, every=0.3)
    assert sorted(bodies(queue.take(count) + dead.take(100 - count))) == sent


def test_a_bad_task_is_refused(sqs, empty):
    dead = sqs.create()
    sqs.create(RedrivePolicy=policy(dead))
    absent = dead.arn + "-absent"
    with refused(INVALID):
        sqs.start_message_move_task(SourceArn=empty.arn)
    for rate in (0, 501):
        with refused(INVALID, "MaxNumberOfMessagesPerSecond"):
            sqs.start_message_move_task(SourceArn=dead.arn, MaxNumberOfMessagesPerSecond=rate)
    for arns in ({"SourceArn": absent}, {"SourceArn": dead.arn, "DestinationArn": absent}):
        with refused("ResourceNotFoundException"):
            sqs.start_message_move_task(**arns)
    with refused("ResourceNotFoundException"):
        sqs.list_message_move_tasks(SourceArn=absent)
    with refused("ResourceNotFoundException"):
        sqs.cancel_message_move_task(TaskHandle="garbage")
    assert tasks(sqs, dead) == []


def test_redrive_does_not_bring_back_what_the_target_has_dealt_with(common, sqs):
    dead = sqs.create()
    source = sqs.create(RedrivePolicy=policy(dead))
    bury(source, dead, 1)
    dead.delete(dead.one())
    said = common.guichet("redrive", source.name, "--yes", check=False)
    assert said.returncode == 1 and "StartMessageMoveTask" in said.stderr
    source.await_empty()
