"""Clients that stop or trickle in the middle of a request, or read no replies, beside a stock one.

A broker gives such a client 30 s, so a write that takes less than half of that did not wait for it.
`-rP` shows how long each took.
"""

import contextlib
import socket
import struct
import threading
import time
from collections.abc import Iterator

import pytest
from confluent_kafka import Producer

from harness.cluster import Broker
from harness.connection import Connection

PATIENCE_S = 15
MEMORY_MIB = 256
LARGE = 900_000


def connect_producer(broker: Broker) -> Producer:
    producer = Producer({"bootstrap.servers": broker.address, "linger.ms": 0, "log_level": 0})
    write(producer, 1)
    return producer


def write(producer: Producer, size: int) -> None:
    errors: list[object] = []
    began = time.monotonic()
    producer.produce("orders", bytes(size), on_delivery=lambda error, _: errors.append(error))
    producer.flush(PATIENCE_S)
    print(f"{size} bytes took {time.monotonic() - began:.3f} s")
    assert errors == [None]


def offer(to: socket.socket, data: bytes) -> None:
    """Sends as much as the socket takes at once."""
    with contextlib.suppress(OSError):
        to.send(data)


@contextlib.contextmanager
def stalled(broker: Broker, count: int, size: int, sent: int, trickles: bool) -> Iterator[None]:
    beginning = struct.pack(">i", size) + bytes(sent)
    is_over = threading.Event()
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(Connection(broker.address)).socket for _ in range(count)]
        for each in sockets:
            each.setblocking(False)
            offer(each, beginning)

        def trickle() -> None:
            while trickles and not is_over.wait(0.1):
                for each in sockets:
                    offer(each, b"\0")

        thread = threading.Thread(target=trickle)
        thread.start()
        stack.callback(thread.join)
        stack.callback(is_over.set)
        # The broker takes connections in their order, so it has come to all the others.
        stack.enter_context(Connection(broker.address)).call("ApiVersions", 0)
        yield


@pytest.mark.parametrize(
    ("count", "size", "sent", "trickles"),
    [
        pytest.param(20, 1_000_000, 999_000, False, id="a few near their end"),
        pytest.param(400, 1_000_000, 100_000, False, id="many"),
        pytest.param(400, 1_000_000, 100_000, True, id="many that trickle"),
        pytest.param(400, 100_000, 90_000, True, id="many small ones"),
        pytest.param(400, 1_000_000, 0, False, id="after the size"),
        pytest.param(400, 60_000_000, 100_000, False, id="huge ones"),
    ],
)
def test_stalled_producers_hold_up_no_write(make_cluster, count, size, sent, trickles):
    cluster = make_cluster(1)
    [broker] = cluster.brokers
    cluster.client.create_topic("orders")
    producer = connect_producer(broker)
    with stalled(broker, count, size, sent, trickles):
        for value_bytes in (100, 16_000, LARGE) * 2:
            write(producer, value_bytes)
    assert broker.peak_mib() < MEMORY_MIB


def test_readers_that_take_no_replies_hold_up_nobody_and_fit_in_memory(make_cluster):
    cluster = make_cluster(1)
    [broker] = cluster.brokers
    cluster.client.create_topic("orders")
    producer = connect_producer(broker)
    write(producer, LARGE)
    wanted = [{"Topic": "orders", "Partitions": [{"FetchOffset": 1, "PartitionMaxBytes": 2**30}]}]
    with contextlib.ExitStack() as stack:
        for _ in range(300):
            reader = stack.enter_context(Connection(broker.address))
            # Or the kernel would take the replies in its place.
            reader.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            for _ in range(6):
                reader.send("Fetch", 12, Topics=wanted)
        for value_bytes in (100, LARGE):
            write(producer, value_bytes)
        began = time.monotonic()
        assert len(cluster.client.read("orders")) == 4
        print(f"reading took {time.monotonic() - began:.3f} s, in {broker.peak_mib()} MiB")
    assert broker.peak_mib() < MEMORY_MIB
