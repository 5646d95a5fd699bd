"""Kafka's own command-line tools for share groups."""

import json

from harness import java
from harness.differential import differential
from harness.share import ACCEPT, Queue, await_no_lag, progress

EAGER = {"share.heartbeat.interval.ms": 500}


def table(text, *columns):
    """The given columns of a table that a tool printed."""
    header, *rows = (line.split() for line in text.splitlines() if line.strip())
    return [[row[header.index(column)] for column in columns] for row in rows]


@differential
def test_share_group_command(side):
    def command(*arguments):
        name = "consumer.group.ShareGroupCommand"
        return java.tool(name, side.bootstrap, *arguments, "--timeout", "60000").stdout

    def on_group(*arguments):
        return command(*arguments, "--group", side.name)

    def describe(*arguments):
        # Together, the tool's runs can outlast the member's session.
        member.heartbeat()
        return on_group("--describe", *arguments)

    queue = Queue.create(side, side.name, 10, settings={"share.session.timeout.ms": 60_000})
    member = queue.member()
    member.take(10)
    member.ack((1, 4, ACCEPT))
    side.see(
        "list",
        [row for row in table(command("--list", "--state"), "GROUP", "STATE") if side.name in row],
    )
    side.see("offsets", table(describe(), "TOPIC", "PARTITION", "START-OFFSET", "LAG"))
    members = describe("--members")
    side.see("members", table(members, "HOST", "CLIENT-ID", "#PARTITIONS", "ASSIGNMENT"))
    side.see("state", describe("--state").split()[-2:])
    member.close()
    member.leave()
    member.connection.close()
    reset = on_group("--reset-offsets", "--topic", side.name, "--to-latest", "--execute")
    side.see("reset", [reset.split()[-3:], progress(side, side.name)])
    deleted = on_group("--delete-offsets", "--topic", side.name)
    side.see("delete offsets", [deleted.split(), progress(side, side.name)])
    side.see("delete", on_group("--delete").strip())


@differential
def test_console_share_consumer(side):
    Queue.create(side, side.name, 3, settings=EAGER)
    printed = java.tool(
        "consumer.ConsoleShareConsumer",
        side.bootstrap,
        *("--topic", side.name, "--group", side.name, "--max-messages", "3"),
        *(
            "--formatter-property",
            "print.offset=true",
            "--formatter-property",
            "print.delivery=true",
        ),
    )
    side.see("printed", printed.stdout.split())
    await_no_lag(side, side.name)


@differential
def test_verifiable_share_consumer(side):
    Queue.create(side, side.name, 20, settings=EAGER | {"share.auto.offset.reset": None})
    printed = java.tool(
        "VerifiableShareConsumer",
        side.bootstrap,
        *("--topic", side.name, "--group-id", side.name, "--max-messages", "20"),
        *("--acknowledgement-mode", "sync", "--offset-reset-strategy", "earliest"),
    )
    events = [json.loads(line) for line in printed.stdout.splitlines()]
    side.see("events", {event["name"] for event in events})
    for name in ("records_consumed", "offsets_acknowledged"):
        side.see(name, sum(event["count"] for event in events if event["name"] == name))
    side.see("success", {event["success"] for event in events if "success" in event})
    await_no_lag(side, side.name)


@differential
def test_share_consumer_performance(side):
    Queue.create(side, side.name, 1000, partitions=2, settings=EAGER)
    printed = java.tool(
        "ShareConsumerPerformance",
        side.bootstrap,
        *("--topic", side.name, "--group", side.name, "--num-records", "2000"),
        *("--threads", "2", "--timeout", "60000"),
    )
    lines = [line.split(", ") for line in printed.stdout.splitlines() if line.count(", ") > 4]
    side.see("records", dict(zip(lines[0], lines[-1], strict=True))["data.consumed.in.nMsg"])
