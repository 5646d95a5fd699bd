"""Drives librdkafka, through confluent-kafka."""

import sys
import threading
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic
from stream_commands import Client, Commands, report

PROTOCOLS = {
    "classic": {},
    "cooperative": {"partition.assignment.strategy": "cooperative-sticky"},
    "consumer": {"group.protocol": "consumer"},
}


class Librdkafka(Client):
    def __init__(self, bootstrap: str, protocol: str, codec: str) -> None:
        self.common = {"bootstrap.servers": bootstrap}
        self.protocol = PROTOCOLS[protocol]
        self.admin = AdminClient({**self.common})
        self.producer = Producer(
            {**self.common, "enable.idempotence": True, "compression.type": codec}
        )
        threading.Thread(target=self.serve_deliveries, daemon=True).start()

    def serve_deliveries(self) -> None:
        while True:
            self.producer.poll(1)

    def create(self, topic: str, partitions: int, replicas: int, settings: dict[str, str]) -> None:
        self.admin.create_topics([NewTopic(topic, partitions, replicas, config=settings)])[
            topic
        ].result()

    def describe(self, topic: str) -> tuple[int, int]:
        partitions = self.admin.list_topics(timeout=60).topics[topic].partitions
        return len(partitions), len(partitions[0].replicas)

    def setting(self, topic: str, name: str) -> str:
        resource = ConfigResource(ResourceType.TOPIC, topic)
        return str(self.admin.describe_configs([resource])[resource].result()[name].value)

    def delete_topic(self, topic: str) -> None:
        self.admin.delete_topics([topic])[topic].result()

    def send(self, topic: str, partition: int, numbers: list[str]) -> None:
        def delivered(error: KafkaError | None, message: Message) -> None:
            if error:
                report("failed", error)
            else:
                report("written", partition, message.offset(), (message.key() or b"").decode())

        for number in numbers:
            self.producer.produce(
                topic, number * 40, number, partition, delivered, headers={"topic": topic}
            )

    def transact(self, transactional_id: str) -> None:
        Producer({**self.common, "transactional.id": transactional_id}).init_transactions()

    def consume(self, member: str, topic: str, group: str, leaving: threading.Event) -> None:
        consumer = Consumer(
            {**self.common, **self.protocol, "group.id": group, "auto.offset.reset": "earliest"}
        )
        consumer.subscribe([topic])
        while not leaving.is_set():
            if (message := consumer.poll(0.2)) is None:
                continue
            if error := message.error():
                report("failed" if error.fatal() else "warning", error)
                continue
            fields = (message.key(), dict(message.headers() or ())["topic"], message.value())
            texts = (field.decode() for field in fields if isinstance(field, bytes))
            report("read", member, message.partition(), message.offset(), *texts)
        consumer.close()

    def members(self, group: str) -> int:
        return len(self.admin.describe_consumer_groups([group])[group].result().members)

    def committed(self, group: str) -> dict[int, int]:
        # Not through the admin client, whose process dies if the coordinator has moved.
        topics = self.admin.list_topics(timeout=60).topics
        places = [TopicPartition(name, n) for name in topics for n in topics[name].partitions]
        with closing(Consumer({**self.common, "group.id": group})) as consumer:
            return {place.partition: place.offset for place in consumer.committed(places, 10)}

    def delete_group(self, group: str) -> None:
        # One that remembers a coordinator whose broker has died waits out its whole timeout.
        admin = AdminClient({**self.common})
        admin.delete_consumer_groups([group])[group].result()


if __name__ == "__main__":
    Commands(Librdkafka(*sys.argv[1:])).serve()
