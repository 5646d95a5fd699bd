"""A job producer and share workers on librdkafka. ../README.md describes them."""

import functools
import sys
import threading
import time
from typing import Any

from confluent_kafka import (
    AcknowledgeType,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    ShareConsumer,
)

ARGUMENTS = dict(word.split("=", 1) for word in sys.argv[2:])
SETTINGS: dict[str, Any] = {name: value for name, value in ARGUMENTS.items() if "." in name}
SETTINGS["bootstrap.servers"] = ARGUMENTS["bootstrap"]
if "ca" in ARGUMENTS:
    SETTINGS |= {"security.protocol": "SSL", "ssl.ca.location": ARGUMENTS["ca"]}
if "user" in ARGUMENTS:
    SETTINGS |= {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": ARGUMENTS.get("mechanism", "SCRAM-SHA-512"),
        "sasl.username": ARGUMENTS["user"],
        "sasl.password": ARGUMENTS["password"],
    }
ACKS = ARGUMENTS.get("acks", "sync")
STOP = threading.Event()
# librdkafka never returns from a close that overtakes the metadata of its first assignment, on
# Kafka too. It has left the group by then, so a consumer that got no record is waited for so long.
IDLE_CLOSE_S = 10
HAVE_RECORDS: set[str] = set()
_printing = threading.Lock()


def report(event: str, *fields: object) -> None:
    line = " ".join(map(str, (event, time.time_ns() // 1_000_000, *fields))).replace("\n", " ")
    with _printing:
        print(line, flush=True)


def position(message: Message) -> str:
    return f"{message.topic()} {message.partition()} {message.offset()}"


def produce() -> None:
    def delivered(id: str, error: KafkaError | None, message: Message) -> None:
        if error is None:
            report("sent", id, position(message))
        else:
            report("unsent", id, error)

    def serve_callbacks() -> None:
        while not STOP.is_set():
            producer.poll(0.2)

    producer = Producer({"enable.idempotence": True, "queue.buffering.max.messages": 0, **SETTINGS})
    callbacks = threading.Thread(target=serve_callbacks)
    callbacks.start()
    try:
        for line in sys.stdin:
            id, action, partition, key, *headers = line.split()
            producer.produce(
                ARGUMENTS["topic"],
                value=f"{id} {action} ".ljust(int(ARGUMENTS.get("size", 0)), "x"),
                key=None if key == "-" else key,
                partition=-1 if partition == "-" else int(partition),
                headers=[(each.partition("=")[0], each.partition("=")[2]) for each in headers],
                on_delivery=functools.partial(delivered, id),
            )
        producer.flush()
    finally:
        STOP.set()
        callbacks.join()


def job(message: Message) -> list[str]:
    return (message.value() or b"").decode().split(" ", 2)


def work(message: Message) -> AcknowledgeType | None:
    """None means that the consumer must close with this poll unacknowledged."""
    action, _, amount = job(message)[1].partition(":")
    milliseconds = int(amount if action == "work" else ARGUMENTS.get("work-ms", 0))
    if action == "crash" or (milliseconds and STOP.wait(milliseconds / 1000)):
        return None
    if action == "release" and (not amount or (message.delivery_count() or 0) <= int(amount)):
        return AcknowledgeType.RELEASE
    return AcknowledgeType.REJECT if action == "reject" else AcknowledgeType.ACCEPT


def poll_once(name: str, consumer: ShareConsumer) -> bool:
    messages = list(consumer.poll(0.5))
    for message in messages:
        if error := message.error():
            raise KafkaException(error)
        HAVE_RECORDS.add(name)
        report("got", name, position(message), message.delivery_count(), job(message)[0])
    decisions = []
    for message in messages:
        if (decision := work(message)) is None:
            return False
        decisions.append((message, decision))
    if ACKS != "implicit":
        for message, decision in decisions:
            consumer.acknowledge(message, decision)
    if ACKS == "sync" and decisions:
        outcomes = {(p.topic, p.partition): error for p, error in consumer.commit_sync().items()}
        for message, decision in decisions:
            outcome = outcomes.get((message.topic() or "", message.partition() or 0), "no outcome")
            fields = (name, position(message), decision.name.lower())
            if outcome is None:
                report("confirmed", *fields)
            else:
                report("unconfirmed", *fields, outcome)
    return True


def worker(name: str) -> None:
    settings = {
        "group.id": ARGUMENTS["group"],
        "client.id": name,
        "share.acknowledgement.mode": "implicit" if ACKS == "implicit" else "explicit",
    }
    try:
        while not STOP.is_set():
            HAVE_RECORDS.discard(name)
            with ShareConsumer(SETTINGS | settings) as consumer:
                consumer.subscribe(ARGUMENTS["topics"].split(","))
                report("subscribed", name)
                while not STOP.is_set() and poll_once(name, consumer):
                    pass
    except Exception as error:
        report("error", name, repr(error))


def run_workers() -> None:
    prefix, count = ARGUMENTS.get("name", "python"), int(ARGUMENTS.get("count", 1))
    names = [f"{prefix}-{index}" for index in range(count)]
    threads = [threading.Thread(target=worker, name=it, args=[it], daemon=True) for it in names]
    for thread in threads:
        thread.start()
    sys.stdin.read()
    STOP.set()
    for thread in threads:
        thread.join(IDLE_CLOSE_S)
        if thread.name in HAVE_RECORDS:
            thread.join()


if __name__ == "__main__":
    {"produce": produce, "work": run_workers}[sys.argv[1]]()
