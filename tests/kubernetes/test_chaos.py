"""Nodes that lose power or their network, under stock clients."""

import time

import pytest

from harness.kubernetes import until
from harness.traffic import under_load
from harness.workers import CLIENTS

pytestmark = [pytest.mark.soak, pytest.mark.timeout(1800)]

NODES = ("node1", "node2", "node3")
# Long enough for a broker that is left alone to give up leading, and for clients to notice.
OUTAGE_S = 10


def until_whole(space):
    """By the brokers' own word, since the operator may have been on the node that failed."""

    def is_whole():
        return all(
            each["live"] and each["safeToRestart"] for each in space.brokers_view()["brokers"]
        )

    until("every replica to catch up", is_whole, timeout=300, ignoring=(AssertionError,))


def test_work_goes_on_while_each_node_in_turn_is_unplugged_or_off(kubernetes, quickstart, crew):
    kubernetes.require_lab()
    with under_load(quickstart, crew, CLIENTS) as until_work_goes_on:
        for fault in (kubernetes.unplugged, kubernetes.powered_off):
            for node in NODES:
                with fault(node):
                    until_work_goes_on()
                until_whole(quickstart)
    quickstart.until_calm()


def test_nothing_is_lost_when_most_or_all_nodes_fail_at_once(kubernetes, quickstart, crew):
    kubernetes.require_lab()
    with under_load(quickstart, crew, CLIENTS) as until_work_goes_on:
        for fault, nodes in [(kubernetes.unplugged, NODES[:2]), (kubernetes.powered_off, NODES)]:
            with fault(*nodes):
                time.sleep(OUTAGE_S)
            until_work_goes_on()
            until_whole(quickstart)
    quickstart.until_calm()
