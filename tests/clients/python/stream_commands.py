"""The command loop that the Python stream drivers share. ../README.md has the format."""

import sys
import threading
from abc import ABC, abstractmethod


def report(*words: object) -> None:
    # One write for the whole line, as several threads report.
    sys.stdout.write(" ".join(map(str, words)) + "\n")
    sys.stdout.flush()


class Client(ABC):
    """What a library must do for the commands."""

    @abstractmethod
    def create(
        self, topic: str, partitions: int, replicas: int, settings: dict[str, str]
    ) -> None: ...

    @abstractmethod
    def describe(self, topic: str) -> tuple[int, int]:
        """The numbers of partitions and of replicas."""

    @abstractmethod
    def setting(self, topic: str, name: str) -> str: ...

    @abstractmethod
    def delete_topic(self, topic: str) -> None: ...

    @abstractmethod
    def send(self, topic: str, partition: int, numbers: list[str]) -> None:
        """Queues records, and reports each when the broker has answered."""

    @abstractmethod
    def transact(self, transactional_id: str) -> None: ...

    @abstractmethod
    def consume(self, member: str, topic: str, group: str, leaving: threading.Event) -> None:
        """Reports records until `leaving` is set, then commits and leaves the group."""

    @abstractmethod
    def members(self, group: str) -> int: ...

    @abstractmethod
    def committed(self, group: str) -> dict[int, int]: ...

    @abstractmethod
    def delete_group(self, group: str) -> None: ...


class Commands:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.members: dict[str, tuple[threading.Thread, threading.Event]] = {}

    def serve(self) -> None:
        for line in sys.stdin:
            try:
                report("ok", *self.run(line.split()))
            except Exception as failure:
                report("error", repr(failure))

    def run(self, words: list[str]) -> list[object]:
        match words:
            case ["create", topic, partitions, replicas, name, value]:
                self.client.create(topic, int(partitions), int(replicas), {name: value})
            case ["describe", topic]:
                return list(self.client.describe(topic))
            case ["setting", topic, name]:
                return [self.client.setting(topic, name)]
            case ["delete-topic", topic]:
                self.client.delete_topic(topic)
            case ["send", topic, partitions, first, count]:
                numbers = range(int(first), int(first) + int(count))
                for partition in range(int(partitions)):
                    its = [str(n) for n in numbers if n % int(partitions) == partition]
                    self.client.send(topic, partition, its)
            case ["transact", transactional_id]:
                self.client.transact(transactional_id)
            case ["join", member, topic, group]:
                leaving = threading.Event()
                arguments = (member, topic, group, leaving)
                thread = threading.Thread(target=self.consume, args=arguments, daemon=True)
                self.members[member] = (thread, leaving)
                thread.start()
            case ["leave", member]:
                thread, leaving = self.members.pop(member)
                leaving.set()
                thread.join()
            case ["group", group]:
                return [self.client.members(group)]
            case ["committed", group, _, _]:
                return [offset for _, offset in sorted(self.client.committed(group).items())]
            case ["delete-group", group]:
                self.client.delete_group(group)
            case _:
                raise ValueError(f"unknown command {words}")
        return []

    def consume(self, member: str, topic: str, group: str, leaving: threading.Event) -> None:
        try:
            self.client.consume(member, topic, group, leaving)
        except Exception as failure:
            report("failed", repr(failure))
