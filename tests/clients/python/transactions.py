"""A transformer, a transactional writer and a reader on librdkafka. ../README.md describes them."""

import itertools
import sys
import threading
import time
from collections.abc import Callable

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from jobs import ARGUMENTS, SETTINGS, STOP, report

COORDINATOR_ERRORS = (
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
)


def retrying(call: Callable[[], object]) -> None:
    while True:
        try:
            call()
            return
        except KafkaException as error:
            if not error.args[0].retriable():
                raise


def start_producer(id: str) -> Producer:
    producer = Producer({**SETTINGS, "transactional.id": id})
    retrying(producer.init_transactions)
    return producer


def transact(producer: Producer, name: str, fill: Callable[[], bool]) -> bool:
    """Commits if `fill` says so, and returns whether it did. A fatal error is raised."""
    try:
        producer.begin_transaction()
        if fill():
            report("committing", name)
            retrying(producer.commit_transaction)
            report("committed", name)
            return True
    except KafkaException as error:
        # `produce` says only that the state is wrong, and the abort tells whether that is fatal.
        if not error.args[0].txn_requires_abort() and error.args[0].code() != KafkaError._STATE:
            raise
        report("failed", name, error)
    retrying(producer.abort_transaction)
    report("aborted", name)
    return False


class Transformer:
    def __init__(self) -> None:
        self.producer = start_producer(ARGUMENTS["id"])
        reading = {"enable.auto.commit": False, "auto.offset.reset": "earliest"}
        self.consumer = Consumer({**SETTINGS, **reading, "group.id": ARGUMENTS["group"]})
        self.seen: set[str] = set()

    def run(self) -> None:
        report("ready")
        self.consumer.subscribe([ARGUMENTS["from"]])
        try:
            for number in itertools.count():
                self.transact(f"{ARGUMENTS['name']}-{number}", self.poll())
        finally:
            self.consumer.close()

    def poll(self) -> list[Message]:
        while not (messages := self.consumer.consume(500, 0.1)):
            pass
        for message in messages:
            if error := message.error():
                raise KafkaException(error)
        return messages

    def transact(self, name: str, messages: list[Message]) -> None:
        if not transact(self.producer, name, lambda: self.fill(name, messages)):
            self.rewind()

    def fill(self, name: str, messages: list[Message]) -> bool:
        actions, ends = set(), {}
        for message in messages:
            id, action = (message.value() or b"").decode().split()
            if id not in self.seen:
                self.seen.add(id)
                actions.add(action)
            partition = message.partition() or 0
            self.producer.produce(ARGUMENTS["to"], f"{id} {name}", partition=partition)
            ends[partition] = (message.offset() or 0) + 1
        offsets = [TopicPartition(ARGUMENTS["from"], *end) for end in ends.items()]
        member = self.consumer.consumer_group_metadata()
        retrying(lambda: self.producer.send_offsets_to_transaction(offsets, member))
        # Or an abort would drop the records before a broker had them.
        self.producer.flush()
        if "hold" in actions:
            report("holding", name)
            sys.stdin.readline()
        return "hold" in actions or "abort" not in actions

    def committed(self) -> list[TopicPartition]:
        """librdkafka leaves it to its caller to ask again when the coordinator has moved."""
        while True:
            try:
                return self.consumer.committed(self.consumer.assignment())
            except KafkaException as error:
                if error.args[0].code() not in COORDINATOR_ERRORS:
                    raise
                time.sleep(0.1)

    def rewind(self) -> None:
        """Asks the broker, so that an aborted offset which it had kept would show as a gap."""
        for place in self.committed():
            offset = place.offset if place.offset >= 0 else OFFSET_BEGINNING
            self.consumer.seek(TopicPartition(place.topic, place.partition, offset))


def transform() -> None:
    try:
        Transformer().run()
    except KafkaException as error:
        report("fatal", error)


def write_one(producer: Producer, name: str, action: str) -> None:
    def fill() -> bool:
        for part, partition in itertools.product(range(2), range(int(ARGUMENTS["partitions"]))):
            producer.produce(ARGUMENTS["to"], f"{part} {name}", partition=partition)
            if partition == 0:  # So that a partition gets more than one batch.
                producer.flush()
        producer.flush()
        return action == "commit"

    if action == "leave":
        producer.begin_transaction()
        fill()
        report("left", name)
    else:
        transact(producer, name, fill)


def write() -> None:
    def await_end_of_input() -> None:
        sys.stdin.read()
        STOP.set()

    threading.Thread(target=await_end_of_input).start()
    plan, producer, ids = ARGUMENTS["plan"].split(","), None, 0
    for number in itertools.count():
        is_last = STOP.wait(int(ARGUMENTS["pause-ms"]) / 1000)
        action = "abandon" if is_last else plan[number % len(plan)]
        leaves = action in ("restart", "abandon")
        try:
            if producer is None:
                producer = start_producer(f"{ARGUMENTS['id']}-{ids}")
            write_one(producer, f"{ARGUMENTS['name']}-{number}", "leave" if leaves else action)
        except KafkaException as error:
            report("fatal", error)
            producer = None
            continue
        if is_last:
            return
        if leaves:
            producer = None
            ids += action == "abandon"


def read() -> None:
    # librdkafka wants a group even of a consumer that joins none.
    alone = {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True}
    consumer = Consumer({**SETTINGS, **alone, "auto.offset.reset": "error"})
    partitions = range(int(ARGUMENTS["partitions"]))
    consumer.assign([TopicPartition(ARGUMENTS["from"], n, 0) for n in partitions])
    while True:
        if (message := consumer.poll(1)) is None:
            continue
        place = (message.partition(), message.offset())
        if (error := message.error()) is None:
            report("read", *place, (message.value() or b"").decode())
        elif error.code() == KafkaError._PARTITION_EOF:
            report("end", *place)
        else:
            report("fatal", error)


if __name__ == "__main__":
    {"transform": transform, "write": write, "read": read}[sys.argv[1]]()
