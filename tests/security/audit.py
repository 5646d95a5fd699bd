"""Reads the brokers' audit lines."""

import json
from typing import Any

from harness import wait
from harness.cluster import Cluster


def lines(cluster: Cluster, **fields: object) -> list[dict[str, Any]]:
    """Those with these values. Whatever the format of the other lines, these are JSON."""
    written = (it for broker in cluster.brokers for it in broker.log.read_text().split("\n")[:-1])
    parsed = (json.loads(line) for line in written if line.startswith("{"))
    return [line for line in parsed if "audit" in line and fields.items() <= line.items()]


def await_line(cluster: Cluster, **fields: object) -> dict[str, Any]:
    return wait.until(f"an audit line with {fields}", lambda: lines(cluster, **fields))[0]
