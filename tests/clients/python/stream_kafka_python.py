"""Drives kafka-python."""

import sys
import threading

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.admin import ConfigResource
from stream_commands import Client, Commands, report


class KafkaPython(Client):
    def __init__(self, bootstrap: str, _protocol: str, codec: str) -> None:
        self.brokers = bootstrap.split(",")
        self.admin = KafkaAdminClient(bootstrap_servers=self.brokers)
        self.producer = KafkaProducer(bootstrap_servers=self.brokers, compression_type=codec)

    def create(self, topic: str, partitions: int, replicas: int, settings: dict[str, str]) -> None:
        self.admin.create_topics(
            {
                topic: {
                    "num_partitions": partitions,
                    "replication_factor": replicas,
                    "configs": settings,
                }
            }
        )

    def describe(self, topic: str) -> tuple[int, int]:
        partitions = self.admin.describe_topics([topic])[0]["partitions"]
        return len(partitions), len(partitions[0]["replica_nodes"])

    def setting(self, topic: str, name: str) -> str:
        described = self.admin.describe_configs([ConfigResource("topic", topic)])
        return str(described["topic"][topic][name]["value"])

    def delete_topic(self, topic: str) -> None:
        self.admin.delete_topics([topic])

    def send(self, topic: str, partition: int, numbers: list[str]) -> None:
        for number in numbers:
            key = number.encode()
            sent = self.producer.send(topic, key * 40, key, [("topic", topic.encode())], partition)
            sent.add_callback(lambda n, at: report("written", partition, at.offset, n), number)
            sent.add_errback(lambda failure: report("failed", repr(failure)))

    def transact(self, transactional_id: str) -> None:
        KafkaProducer(
            bootstrap_servers=self.brokers, transactional_id=transactional_id
        ).init_transactions()

    def consume(self, member: str, topic: str, group: str, leaving: threading.Event) -> None:
        consumer = KafkaConsumer(
            topic, bootstrap_servers=self.brokers, group_id=group, auto_offset_reset="earliest"
        )
        while not leaving.is_set():
            for records in consumer.poll(timeout_ms=200).values():
                for record in records:
                    texts = map(
                        bytes.decode, (record.key, dict(record.headers)["topic"], record.value)
                    )
                    report("read", member, record.partition, record.offset, *texts)
        consumer.close()

    def members(self, group: str) -> int:
        return len(self.admin.describe_groups([group])[group]["members"])

    def committed(self, group: str) -> dict[int, int]:
        found = self.admin.list_group_offsets(group)[group]
        return {place.partition: commit.offset for place, commit in found.items()}

    def delete_group(self, group: str) -> None:
        if (result := self.admin.delete_groups([group])[group]) != "OK":
            raise RuntimeError(result)


if __name__ == "__main__":
    Commands(KafkaPython(*sys.argv[1:])).serve()
