"""A cluster with TLS, users and an external listener."""

import json
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness import processes
from harness.certificates import Authority, mount
from harness.client import Client
from harness.cluster import Broker, Cluster, resource, with_tenants
from harness.login import Login

PLAIN, BOTH, TLS = "plain", "both", "tls"
"""What brokers speak, to clients and to each other. A running cluster can move one step."""


class SecuredBroker(Broker):
    """`address` is the TLS listener's, unless there is none."""

    def __init__(self, id: int, directory: Path, token_file: Path):
        super().__init__(id, directory, token_file)
        self.ports += [processes.Port(), processes.Port()]
        self.plaintext_address = self.address
        self.tls_address, self.external_address = map(str, self.ports[-2:])
        self._plain_command = [*self.command, "--external-listen", self.external_address]
        self._mounted = str(directory / "tls")

    def configure(self, mode: str, *flags: str) -> None:
        """Counts from the next start."""
        tls = ["--tls-dir", self._mounted, "--tls-listen", self.tls_address, "--authenticate"]
        tls += ["--peer-tls-dir", self._mounted]
        both = [*tls, "--allow-plaintext", "--allow-plaintext-peers"]
        self.command = [*self._plain_command, *{PLAIN: [], BOTH: both, TLS: tls}[mode], *flags]
        self.address = self.plaintext_address if mode == PLAIN else self.tls_address

    def declaration(self) -> str:
        return f"{super().declaration()},external={self.external_address}"


class SecuredCluster(Cluster):
    """`admin` may do anything, and is who `client` logs in as. `flags` go to every broker."""

    def __init__(self, directory: Path, size: int = 3, *flags: str, mode: str = TLS):
        self.authority = Authority(directory)
        self.mounted = directory / "tls"
        mount(self.authority.issue(), self.mounted)
        self.passwords = directory / "passwords"
        self.mode = mode
        self.secured_brokers: list[SecuredBroker] = []

        def new_broker(id: int, directory: Path, token_file: Path) -> Broker:
            self.secured_brokers.append(SecuredBroker(id, directory, token_file))
            self.secured_brokers[-1].configure(self.mode, *flags)
            return self.secured_brokers[-1]

        super().__init__(directory, size, new_broker)
        try:
            self.admin = self.user("admin", admin=True)
        except BaseException:
            self._kill_all()
            raise

    @property
    def client(self) -> Client:
        return Client(super().client.bootstrap, None if self.mode == PLAIN else self.admin)

    def credentials(self) -> list[str]:
        tls = ["--peer-tls-dir", str(self.mounted)]
        flags = {PLAIN: [], BOTH: [*tls, "--allow-plaintext-peers"], TLS: tls}
        return [*super().credentials(), *flags[self.mode]]

    def admit(self, **quotas: Mapping[str, object]) -> None:
        self.apply(with_tenants(**quotas))

    def user(self, name: str, *, tenant: str = "", **spec: Any) -> Login:
        """Declares a BrokerUser."""
        manifest = resource("BrokerUser", name, **spec)
        if tenant:
            manifest["metadata"]["namespace"] = tenant
            manifest["spec"]["clusterRef"]["namespace"] = "default"
            name = f"{tenant}_{name}"
        file = self.directory / f"user-{secrets.token_hex(4)}.json"
        file.write_text(json.dumps(manifest))
        self.guichet("apply", "-f", file, "--passwords", self.passwords)
        password = (self.passwords / name).read_text().strip()
        return Login(self.authority.certificate, name, password)

    def roll_to(self, mode: str) -> None:
        """Restarts the brokers one by one, as the operator would."""
        self.mode = BOTH
        for broker in self.secured_brokers:
            self.await_in_sync()
            broker.stop()
            broker.configure(mode)
            broker.restart()
        self.mode = mode
