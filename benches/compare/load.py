"""Runs the client in tests/clients/go/load, and watches the servers meanwhile."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass

from bench import cpu_seconds
from compare import machine
from compare.systems import System
from harness import paths

PARTITIONS = 6


@dataclass
class Outcome:
    records: int
    seconds: float
    duplicates: int
    median_ms: float
    p99_ms: float
    max_ms: float
    cpu_seconds: float
    client_cpu_seconds: float
    first_mib: float
    memory_mib: float
    flushes: int
    bytes_read: int

    @property
    def per_second(self) -> float:
        return self.records / self.seconds

    @property
    def per_cpu_second(self) -> float:
        return self.records / self.cpu_seconds


def run(
    system: System, name: str, meanwhile: Callable[[], object] = lambda: None, **flags: object
) -> Outcome:
    flags |= {"protocol": system.protocol, "servers": ",".join(system.addresses), "name": name}
    flags |= system.load_flags
    command = [str(paths.DRIVERS / "go/load"), *(f"-{k}={v}" for k, v in flags.items())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
        try:
            assert client.stdout and client.stdout.readline() == "started\n", system.name
            before, flushed = system.cpu_seconds(), machine.flushes(system.directory)
            client_before, read_before = cpu_seconds(client.pid), system.bytes_read()
            first_mib = system.memory_mib()
            meanwhile()
            result = client.stdout.readline()
            spent, memory = system.cpu_seconds() - before, system.memory_mib()
            flushes = machine.flushes(system.directory) - flushed
            client_spent = cpu_seconds(client.pid) - client_before
            assert client.wait() == 0, f"the load failed on {system.name}"
            return Outcome(
                **json.loads(result),
                cpu_seconds=spent,
                client_cpu_seconds=client_spent,
                first_mib=first_mib,
                memory_mib=memory,
                flushes=flushes,
                bytes_read=system.bytes_read() - read_before,
            )
        finally:
            client.kill()


def on_new_queue(system: System, partitions: int = PARTITIONS, **flags: object) -> Outcome:
    with system.queue(partitions) as name:
        return run(system, name, lambda: None, partitions=partitions, **flags)
