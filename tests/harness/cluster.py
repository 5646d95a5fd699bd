"""A cluster of real `guichet serve` processes on loopback, and the faults it must survive."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import yaml

from harness import paths, processes, wait
from harness.client import UNSETTLED, Client

Manifest = dict[str, Any]


def resource(kind: str, name: str, **spec: Any) -> Manifest:
    """A Topic, a ShareGroup or a BrokerUser of the cluster under test."""
    return {
        "apiVersion": "guichet.dev/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"clusterRef": {"name": "main"}, **spec},
    }


def with_tenants(**quotas: Mapping[str, object]) -> Manifest:
    """The cluster under test, with a tenant for each name."""
    tenants = [{"namespace": name, "quota": quota} for name, quota in quotas.items()]
    return {
        "apiVersion": "guichet.dev/v1",
        "kind": "BrokerCluster",
        "metadata": {"name": "main", "namespace": "default"},
        "spec": {"replicas": 3, "storage": {"size": "1Gi"}, "tenants": tenants},
    }


class Broker:
    def __init__(self, id: int, directory: Path, token_file: Path, host: str = processes.LOOPBACK):
        self.id = id
        self.data = directory / f"broker-{id}"
        self.log = directory / f"broker-{id}.log"
        self.ports = [processes.Port() for _ in range(3)]
        self.address, self.peer_address, self.health_address = (
            f"{host}:{port.number}" for port in self.ports
        )
        self.command = [
            *("env", "MALLOC_ARENA_MAX=1"),  # As in a pod.
            *(str(paths.GUICHET), "serve", "--id", str(id)),
            *("--data-dir", str(self.data), "--token-file", str(token_file)),
            *("--listen", self.address, "--advertise", self.address),
            *("--peer-listen", self.peer_address, "--health-listen", self.health_address),
        ]
        self.http_address: str | None = None
        self.process: subprocess.Popen[bytes] | None = None
        self.paused = False

    @property
    def up(self) -> bool:
        return self.process is not None and not self.paused

    def declaration(self) -> str:
        """As `guichet init` takes it."""
        return f"{self.id}={self.peer_address},rack=rack{self.id}"

    def open_http(self) -> None:
        """Gives it a port for SQS from its next start."""
        self.ports.append(processes.Port())
        self.http_address = f"{self.peer_address.partition(':')[0]}:{self.ports[-1].number}"

    def start(self) -> None:
        assert self.process is None
        http = ["--http-listen", self.http_address] if self.http_address else []
        self.process = processes.spawn([*self.command, *http], self.log)

    def await_health(self, probe: str = "readyz") -> None:
        def answers() -> bool:
            self.assert_alive()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"http://{self.health_address}/{probe}", timeout=10):
                return True

        wait.until(f"broker {self.id}'s /{probe}", answers, ignoring=(OSError,))

    def readiness(self) -> str:
        """What /readyz says, whatever its status."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            reply = direct.open(f"http://{self.health_address}/readyz", timeout=10)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            return str(reply.read().decode().strip())

    def assert_alive(self) -> None:
        if self.process is not None and (status := self.process.poll()) is not None:
            raise AssertionError(f"broker {self.id} exited: {status}\n{processes.tail(self.log)}")

    def kill(self) -> None:
        """SIGKILL: no handover and no goodbye."""
        self._signal(signal.SIGKILL)
        self.await_exit(-signal.SIGKILL)

    def stop(self) -> None:
        """SIGTERM, after which the broker must exit with success."""
        self._signal(signal.SIGTERM)
        self.await_exit()

    def await_exit(self, expected: int = 0) -> None:
        assert self.process is not None
        status = self.process.wait(wait.DEADLINE_S)
        self.process, self.paused = None, False
        assert status == expected, processes.tail(self.log)

    def pause(self) -> None:
        """Freezes the process. Its connections stay open, as when a node loses power."""
        self._signal(signal.SIGSTOP)
        assert self.process is not None
        # One thread takes the signal, and the others run on until it gets a core and stops them.
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self.paused = True

    def resume(self) -> None:
        self._signal(signal.SIGCONT)
        self.paused = False

    def restart(self) -> None:
        """Kills the broker if it runs, starts it on the same disk, and waits until it is ready."""
        if self.process is not None:
            self.kill()
        self.start()
        self.await_health()

    def wipe(self) -> None:
        """Kills the broker and empties its disk."""
        if self.process is not None:
            self.kill()
        shutil.rmtree(self.data)

    def metrics(self) -> dict[str, float]:
        """By name and labels, as the page has them."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.health_address}/metrics", timeout=10) as page:
            samples = [line for line in page.read().decode().splitlines() if line[0] != "#"]
        return {name: float(value) for name, value in (it.rsplit(" ", 1) for it in samples)}

    def peak_mib(self) -> int:
        return self._status_kib("VmHWM") // 1024

    def peak_data_mib(self) -> int:
        """Without the program's code, of which a debug build has 60 to 70 MiB in memory."""
        return (self._status_kib("VmHWM") - self._status_kib("RssFile")) // 1024

    def largest_log_bytes(self) -> int:
        sizes: Counter[Path] = Counter()
        for segment in self.data.glob("logs/*/*.segment"):
            with suppress(FileNotFoundError):
                sizes[segment.parent] += segment.stat().st_size
        return max(sizes.values(), default=0)

    def _status_kib(self, field: str) -> int:
        assert self.process is not None
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0])

    def _signal(self, number: int) -> None:
        assert self.process is not None, f"broker {self.id} is not running"
        self.assert_alive()
        self.process.send_signal(number)


class Cluster:
    """Brokers 0 to size - 1, each in a rack of its own, founded and ready.

    `program` runs the commands. With `http`, every broker serves SQS too.
    """

    def __init__(
        self,
        directory: Path,
        size: int = 3,
        new_broker: Callable[[int, Path, Path], Broker] = Broker,
        program: Path = paths.GUICHET,
        http: bool = False,
    ):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory, self._new_broker, self.program = directory, new_broker, program
        self._http = http
        self.token_file = directory / "token"
        self.token_file.write_text(secrets.token_hex(32))
        self.brokers: list[Broker] = []
        try:
            self.add_brokers(size)
            if size > 1:
                self._await_preferred_leaders()
        except BaseException:
            self._kill_all()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends every broker, and fails if one had ended by itself."""
        try:
            for broker in self.brokers:
                broker.assert_alive()
        finally:
            self._kill_all()

    def _await_preferred_leaders(self) -> None:
        """A broker that joins late loses the first elections, and then takes its logs over.

        Stock clients ride that out, but a raw request would get NOT_COORDINATOR.
        """

        def settled() -> bool:
            health = self.status()["health"]
            # Release 0.1.0 does not tell.
            unsettled = (health.get(name) for name in ("leaderless", "moving", "ledElsewhere"))
            return not any(sample and sample["count"] for sample in unsettled)

        wait.until("the preferred leaders", settled, every=0.2)

    def _kill_all(self) -> None:
        for broker in self.brokers:
            if broker.process is not None:
                broker.process.kill()
                broker.process.wait()
            for port in broker.ports:
                port.close()

    @property
    def bootstrap(self) -> str:
        """Every broker, dead or alive, as a user's configuration would have it."""
        return ",".join(broker.address for broker in self.brokers)

    @property
    def client(self) -> Client:
        """Raw requests, through the brokers that are up now."""
        return Client(",".join(broker.address for broker in self.brokers if broker.up))

    def credentials(self) -> list[str]:
        """The flags that let a command in."""
        return ["--token-file", str(self.token_file)]

    def add_brokers(self, count: int = 1) -> list[Broker]:
        first = len(self.brokers)
        added = [self._new_broker(first + n, self.directory, self.token_file) for n in range(count)]
        self.brokers += added
        for broker in added:
            if self._http:
                broker.open_http()
            broker.start()
        declared = [f"--broker={broker.declaration()}" for broker in self.brokers]
        processes.run([self.program, "init", *self.credentials(), *declared])
        for broker in added:
            broker.await_health()
        return added

    def restart(self) -> None:
        """Kills every broker that runs before it starts any."""
        for broker in self.brokers:
            if broker.process is not None:
                broker.kill()
        for broker in self.brokers:
            broker.start()
        for broker in self.brokers:
            broker.await_health()

    def leader(self, topic: str, partition: int = 0) -> Broker:
        """Waits for the partition to have a leader that is up and serves."""

        def serving() -> Broker | None:
            id = self.client.partition(topic, partition)["LeaderId"]
            if id < 0 or not self.brokers[id].up:
                return None
            self.client.end_offset(topic, partition)
            return self.brokers[int(id)]

        return wait.until(f"a leader of {topic}-{partition}", serving, ignoring=UNSETTLED)

    def coordinator(self, group: str) -> Broker:
        def live() -> Broker | None:
            broker = self.brokers[self.client.coordinator(group)[0]]
            return broker if broker.up else None

        return wait.until(f"a live coordinator of {group}", live)

    def guichet(
        self, *arguments: str | Path, via: Broker | None = None, check: bool = True, stdin: str = ""
    ) -> subprocess.CompletedProcess[str]:
        """Runs a subcommand of `guichet` against a broker's admin API."""
        via = via or next(broker for broker in self.brokers if broker.up)
        admin = ["--admin", via.peer_address, *self.credentials()]
        return processes.run([self.program, *arguments, *admin], check=check, stdin=stdin)

    def apply(self, *manifests: Manifest | Path) -> None:
        """Applies files or resources, and returns once they are usable."""
        files = [each for each in manifests if isinstance(each, Path)]
        if inline := [each for each in manifests if not isinstance(each, Path)]:
            files.append(self.directory / f"manifest-{secrets.token_hex(4)}.yaml")
            files[-1].write_text(yaml.safe_dump_all(inline))
        self.guichet("apply", *(word for file in files for word in ("-f", str(file))))

    def status(self, *arguments: str, via: Broker | None = None) -> Any:
        return json.loads(self.guichet("status", "--json", *arguments, via=via).stdout)

    def await_in_sync(self) -> None:
        """Waits until any one broker can be lost."""

        def safe() -> bool:
            return all(broker["safeToRestart"] for broker in self.status()["brokers"])

        wait.until("every replica to be in sync", safe, every=0.3)
