"""The main job, end to end: Helm, three brokers, stock workers, a poison pill and a dead node."""

from contextlib import contextmanager

import pytest

from harness.kubernetes import EXAMPLES, until_equal
from harness.workers import Crew, Job, jobs


@contextmanager
def node_lost(space, pod):
    """On somebody else's cluster, all that can be done is to kill the pod."""
    if space.kubernetes.is_lab:
        with space.kubernetes.powered_off(space.get(f"pod/{pod}")["spec"]["nodeName"]):
            yield
    else:
        space.kubectl("delete", "pod", pod, "--force", "--grace-period=0")
        yield


def printed_backlog(space):
    header, row = space.kubectl("get", "sharegroups").splitlines()
    return row[header.index("BACKLOG") : header.index("OLDEST")].strip()


@pytest.fixture
def crew(space, tmp_path):
    """Clients of the quick start, as its user."""
    space.kubectl("apply", "-f", EXAMPLES / "quickstart")
    space.edit("sharegroup/billing", retry={"initialDelay": "100ms"})  # or five tries take 85 s
    space.kubectl("wait", "--for=condition=Ready", "--timeout=3m", "-f", EXAMPLES / "quickstart")
    servers, login = space.secret("billing")["bootstrap.servers"], space.login("billing", tmp_path)
    with Crew(tmp_path, servers, prefix=space.kubernetes.prefix, login=login) as crew:
        yield crew


def test_stock_workers_share_a_queue_through_a_poison_pill_and_a_lost_node(space, crew):
    brokers = space.status("brokercluster/main")["brokers"]
    if space.kubernetes.is_lab:
        assert sorted(broker["rack"] for broker in brokers) == ["zone1", "zone2", "zone3"]
    assert space.status("topic/orders")["replicationFactor"] == 3

    # Jobs that are written before any worker exists wait for one.
    early = jobs(300, "early", partitions=6)
    producer = crew.producer("java", "orders")
    producer.send([Job("pill", "release", partition=0), *early])
    until_equal(lambda: printed_backlog(space), "301")

    # Eight workers on six partitions.
    crew.workers("java", "billing", "orders", count=4, work_ms=5)
    crew.workers("python", "billing", "orders", count=4, work_ms=5)
    stop_feeding = crew.feed(producer, lambda n: Job(f"job{n}", partition=n % 6), per_second=30)
    crew.until_accepted(early)
    crew.until("every worker to get work", lambda seen: len(seen.per_worker()) == 8)
    crew.until("the pill's last try", lambda seen: len(seen.counts("pill")) == 5, timeout=180)
    until_equal(lambda: space.status("sharegroup/billing")["records"]["archived"], 1)
    assert space.status("sharegroup/billing")["members"] == 8

    brokers = space.status("brokercluster/main")["brokers"]
    with node_lost(space, max(brokers, key=lambda broker: broker["leaders"])["pod"]):
        producer.send(late := jobs(300, "late", partitions=6))
        ids = {job.id for job in late}
        crew.until("work to go on", lambda seen: ids <= seen.attempted(), timeout=150)
        given = stop_feeding()
        ledger = crew.until(
            "every job", lambda seen: seen.sent.keys() - {"pill"} <= seen.attempted()
        )
        until_equal(lambda: printed_backlog(space), "0")
        if space.kubernetes.is_lab:
            space.until_reason("brokercluster/main", "Degraded", "BrokerDown")
        space.until_ready("brokercluster/main", "topic/orders", "sharegroup/billing")

    assert len(ledger.sent) == 601 + given
    assert crew.ledger.counts("pill") == [1, 2, 3, 4, 5]
    assert crew.ledger.broken_promises() == []
    records = space.status("sharegroup/billing")["records"]
    assert (records["acknowledged"], records["archived"]) == (600 + given, 1)
    space.until_calm()
