"""Drives kcat. It can only list metadata, so confluent-kafka makes the other admin calls."""

import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from stream_commands import Commands, report
from stream_librdkafka import Librdkafka


class Kcat(Librdkafka):
    def __init__(self, bootstrap: str, protocol: str, codec: str) -> None:
        super().__init__(bootstrap, protocol, codec)
        self.kcat = ["kcat", "-b", bootstrap]
        self.codec = codec
        self.sender = ThreadPoolExecutor(max_workers=1)

    def describe(self, topic: str) -> tuple[int, int]:
        listing = json.loads(subprocess.check_output([*self.kcat, "-L", "-J", "-t", topic]))
        partitions = listing["topics"][0]["partitions"]
        return len(partitions), len(partitions[0]["replicas"])

    def send(self, topic: str, partition: int, numbers: list[str]) -> None:
        self.sender.submit(self.produce, topic, partition, numbers)

    def produce(self, topic: str, partition: int, numbers: list[str]) -> None:
        # kcat holds back what it has read from a pipe until the pipe ends: one process a call.
        where = ["-t", topic, "-p", str(partition), "-H", f"topic={topic}"]
        how = ["-K:", "-z", self.codec, "-X", "enable.idempotence=true", "-vv"]
        lines = "".join(f"{number}:{number * 40}\n" for number in numbers)
        done = subprocess.run(
            [*self.kcat, "-P", *where, *how], input=lines, capture_output=True, text=True
        )
        offsets = re.findall(r"delivered to partition \d+ \(offset (\d+)\)", done.stderr)
        if len(offsets) != len(numbers):
            report("failed", repr(done.stderr))
        for offset, number in zip(offsets, numbers, strict=False):
            report("written", partition, offset, number)

    def transact(self, transactional_id: str) -> None:
        command = [
            *self.kcat,
            "-P",
            "-t",
            transactional_id,
            "-X",
            f"transactional.id={transactional_id}",
        ]
        done = subprocess.run(command, input="value\n", capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)

    def consume(self, member: str, topic: str, group: str, leaving: threading.Event) -> None:
        how = ["-u", "-q", "-X", "auto.offset.reset=earliest", "-f", "%p %o %k %h %s\n"]
        with subprocess.Popen(
            [*self.kcat, *how, "-G", group, topic], stdout=subprocess.PIPE, text=True
        ) as kcat:

            def end_on_leaving() -> None:
                leaving.wait()
                kcat.terminate()

            threading.Thread(target=end_on_leaving, daemon=True).start()
            for line in kcat.stdout or ():
                report("read", member, line.replace(" topic=", " ").strip())
        if not leaving.is_set():
            report("failed", "kcat exited with", kcat.returncode)


if __name__ == "__main__":
    Commands(Kcat(*sys.argv[1:])).serve()
