"""A network namespace for each broker, with this process's own as the router between them.

It must itself run in new user, mount and network namespaces, which vanish with it.
"""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import paths, processes
from harness.cluster import Broker

ISOLATED = ("unshare", "--map-root-user", "--mount", "--net")
PROGRAMS = ("unshare", "nsenter", "ip", "mount")


def require_namespaces() -> None:
    for name in PROGRAMS:
        paths.program(name)
    if processes.run([*ISOLATED, "true"], check=False).returncode:
        raise paths.NotInstalled("this machine does not allow network namespaces")


def _ip(words: str) -> None:
    processes.run(["ip", *words.split()])


def host(id: int) -> str:
    return f"10.0.{id}.2"


def entering(id: int) -> list[str]:
    """What a command is run under to be on that host."""
    return ["nsenter", f"--net=/run/netns/host{id}"]


def broker_on_its_host(id: int, directory: Path, token_file: Path) -> Broker:
    broker = Broker(id, directory, token_file, host(id))
    # Release 0.1.0 would refuse the flag.
    broker.command = [*entering(id), "env", "GUICHET_ALLOW_UNAUTHENTICATED=true", *broker.command]
    return broker


def lay(hosts: int) -> None:
    assert [name for _, name in socket.if_nameindex()] == ["lo"], f"run under {' '.join(ISOLATED)}"
    processes.run(["mount", "-t", "tmpfs", "none", "/run"])
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    _ip("link set lo up")
    for id in range(hosts):
        _ip(f"netns add host{id}")
        _ip(f"link add name wire{id} type veth peer name eth0 netns host{id}")
        _ip(f"address add 10.0.{id}.1/24 dev wire{id}")
        _ip(f"link set wire{id} up")
        _ip(f"-n host{id} address add {host(id)}/24 dev eth0")
        _ip(f"-n host{id} link set lo up")
        _ip(f"-n host{id} link set eth0 up")
        _ip(f"-n host{id} route add default via 10.0.{id}.1")


@contextmanager
def dropping(source: int, target: int, port: int | None = None) -> Iterator[None]:
    """Drops packets in silence. With a port, connections that `target` makes still work."""
    only = "" if port is None else f"ipproto tcp dport {port}"
    rule = f"from {host(source)} to {host(target)} iif wire{source} {only} blackhole"
    _ip(f"rule add {rule}")
    yield
    _ip(f"rule delete {rule}")
