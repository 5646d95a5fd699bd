"""One loopback port in front of the brokers' HTTP ports, as a Kubernetes Service would be."""

import selectors
import socket
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Self

from harness.cluster import Broker
from harness.processes import LOOPBACK


class Service:
    """Each connection goes to the next broker that takes it, and ends when either side does."""

    def __init__(self, brokers: Sequence[Broker]):
        self._brokers = list(brokers)
        self._unready: set[int] = set()
        self._listener = socket.create_server((LOOPBACK, 0))
        self.address = f"{LOOPBACK}:{self._listener.getsockname()[1]}"
        self.connections: Counter[int] = Counter()
        """By broker."""
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    @contextmanager
    def without(self, broker: Broker) -> Iterator[None]:
        """Its pod is not ready. The connections that it has stay open."""
        self._unready.add(broker.id)
        yield
        self._unready.remove(broker.id)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._brokers.append(self._brokers.pop(0))
                ready = [each for each in self._brokers if each.id not in self._unready]
                threading.Thread(target=self._forward, args=(client, ready), daemon=True).start()

    def _forward(self, client: socket.socket, brokers: Sequence[Broker]) -> None:
        with client, suppress(OSError):
            for broker in brokers:
                host, _, port = (broker.http_address or "").partition(":")
                try:
                    server = socket.create_connection((host, int(port)))
                except ConnectionRefusedError:
                    continue
                self.connections[broker.id] += 1
                with server:
                    return _copy_both_ways(client, server)


def _copy_both_ways(one: socket.socket, other: socket.socket) -> None:
    with selectors.DefaultSelector() as selector:
        for source, sink in ((one, other), (other, one)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(source, selectors.EVENT_READ, (source, sink))
        while True:
            for key, _ in selector.select():
                source, sink = key.data
                if not (data := source.recv(1 << 16)):
                    return
                sink.sendall(data)
