"""One of everything that is stored from feature level 2 on, and how to see it again.

What `observe` returns is kept with each fixture, so it may gain keys but never change one.
"""

import json
from typing import Any

from console.queues import job
from formats import contents
from harness import wait
from harness.client import GROUP
from harness.cluster import Cluster, resource
from harness.share import ACCEPT, REJECT, Member, Queue
from sqs.queues import Api
from streams.transactions import OLD, V2, Transactional, committed, stable_commit

TOTALS = ("backlog", "acknowledged", "delayed", "expired", "duplicates", "outstandingLetters")
LONGEST_VISIBILITY_S = 12 * 3600


def _declare(cluster: Cluster, name: str, topic_spec: dict[str, Any], **spec: Any) -> Queue:
    cluster.apply(
        resource("Topic", name, partitions=1, replicationFactor=1, **topic_spec),
        resource("ShareGroup", name, topics=[name], **spec),
    )
    return Queue(cluster.client, name, cluster.client.topic(name))


def _totals(cluster: Cluster, group: str) -> dict[str, int]:
    def known() -> dict[str, int] | None:
        figures = cluster.status("--group", group).get("figures") or {}
        is_whole = figures.get("outstandingLetters") is not None
        return {name: figures[name] for name in TOTALS} if is_whole else None

    return wait.until("figures", known)


def _fill_headers(cluster: Cluster, name: str) -> None:
    limits = {"maxInFlight": 500, "rateLimit": {"records": 1000, "per": "1s"}}
    queue = _declare(cluster, name, {}, **limits)
    first = [job("rejected"), job("accepted"), job("late", guichet_ttl="1ms")]
    cluster.client.produce(name, first)
    wait.until_equal(lambda: _totals(cluster, name)["expired"], 1)
    worker = queue.member()
    worker.take(2)
    assert not worker.ack((0, 1, [REJECT, ACCEPT]))
    wait.until_equal(lambda: _totals(cluster, name)["outstandingLetters"], 2)
    cluster.guichet("discard", name, "--reason=rejected", "--yes")
    urgent = job("urgent", guichet_priority="9", guichet_tenant="shop", guichet_ttl="1000h")
    cluster.client.produce(name, [job("plain"), urgent])
    cluster.guichet("pause", name)


def _fill_thinned_log(cluster: Cluster, name: str) -> None:
    spec = {"retention": {"time": "1ms"}, "config": {"segment.ms": 100}}
    worker = _declare(cluster, name, spec).member()
    cluster.client.produce(name, [job("scheduled", guichet_delay="1000h"), b"done" * 10_000])
    worker.take(1)
    assert not worker.ack((1, 1, ACCEPT))
    wait.until("thinning", lambda: [it.offset for it in cluster.client.read(name)] == [0])


def _fill_transactions(cluster: Cluster, name: str) -> None:
    _declare(cluster, name, {"deduplicationWindow": "1h"})
    ends = {"committed": V2, "aborted": OLD, "open": V2}
    done, aborted, left = (
        Transactional(cluster.client, f"{name}-{end}", protocol).start()
        for end, protocol in ends.items()
    )
    for offset, producer in enumerate((done, aborted, left), 1):
        producer.write(name, job(producer.name, guichet_dedup_id=producer.name))
        assert not producer.commit_offset(f"{name}-readers", name, offset)
    done.commit()
    aborted.abort()
    cluster.client.produce(name, [job(it.name, guichet_dedup_id=it.name) for it in (done, aborted)])


def _fill_sqs(api: Api, name: str) -> None:
    queue = api.create(f"{name}.fifo", FifoQueue=True, VisibilityTimeout=LONGEST_VISIBILITY_S)
    queue.call("tag_queue", Tags={"team": "payments"})
    for body in ("received", "behind it"):
        queue.send(body, MessageGroupId="key", MessageDeduplicationId=body.replace(" ", "-"))
    queue.one()


def fill(cluster: Cluster, part: str) -> None:
    _fill_headers(cluster, f"{part}-headers")
    _fill_thinned_log(cluster, f"{part}-thinned")
    _fill_transactions(cluster, f"{part}-ledger")
    _fill_sqs(Api.of([it for it in cluster.brokers if it.up]), f"{part}-sqs")


def observe(cluster: Cluster, part: str) -> dict[str, Any]:
    """It changes nothing that it reports."""
    client, headers, ledger = cluster.client, f"{part}-headers", f"{part}-ledger"
    seen: dict[str, Any] = {}
    for kind in ("headers", "thinned", "ledger"):
        name = f"{part}-{kind}"
        seen[kind] = contents.observe_topic(client, name)
        seen[kind] |= {"group": contents.settings(client, GROUP, name), **_totals(cluster, name)}
    seen["paused by"] = cluster.status("--group", headers)["pausedBy"]
    for listing in ("jobs", "letters"):
        rows = map(json.loads, cluster.guichet(listing, headers, "--json").stdout.splitlines())
        seen[listing] = {str(row["offset"]): row.get("job") for row in rows}

    seen["committed"] = committed(client, ledger)
    seen["offsets"] = [
        stable_commit(client, f"{ledger}-readers", ledger, it) for it in (False, True)
    ]
    ids = (f"{ledger}-{end}" for end in ("committed", "aborted", "open"))
    seen["transactions"] = [Transactional(client, id).state() for id in ids]
    seen["deliverable"] = str(Member(client, ledger, client.topic(ledger)).join().drain())

    queue = Api.of([it for it in cluster.brokers if it.up]).open(f"{part}-sqs.fifo")
    seen["sqs"] = queue.attributes("FifoQueue", "VisibilityTimeout") | queue.call("list_queue_tags")
    seen["received"] = wait.until(
        "counts", lambda: queue.attributes("ApproximateNumberOfMessagesNotVisible")
    )
    seen["receivable"] = queue.receive(WaitTimeSeconds=1)
    return seen
