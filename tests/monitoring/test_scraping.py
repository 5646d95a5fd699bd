"""A real Prometheus scrapes real brokers, with the PodMonitor's relabeling."""

import re
from dataclasses import replace

import pytest
import yaml

from harness import paths, wait
from harness.archive import cluster_with
from harness.client import BROKER
from harness.cluster import resource, with_tenants
from harness.connection import Connection, LoginRefused
from harness.declared import AT_ONCE, Declared
from harness.errors import Error
from harness.secured import SecuredCluster
from harness.workers import Crew, Job, jobs
from monitoring import shipped
from monitoring.prometheus import scraping
from placement.helpers import create_on, reassign
from streams.groups import Group

AWKWARD = 'a"} 1 \\ {{ $value }} <b>é'


@pytest.fixture
def cluster(tmp_path):
    with cluster_with(tmp_path / "cluster", 3, f"--archive=file://{tmp_path}/archive") as cluster:
        yield cluster


@pytest.fixture
def prometheus(cluster, tmp_path):
    (endpoint,) = shipped.objects()["PodMonitor/guichet-brokers"]["spec"]["podMetricsEndpoints"]
    found = {"namespace": "default", "__meta_kubernetes_pod_label_guichet_dev_cluster": "main"}
    targets = {each.health_address: found | {"pod": f"main-{each.id}"} for each in cluster.brokers}
    with scraping(tmp_path, targets, endpoint["relabelings"]) as running:
        yield running


@pytest.fixture
def queue(cluster, tmp_path):
    with Crew(tmp_path / "crew", cluster.bootstrap) as crew:
        yield Declared(cluster, crew, partitions=3, deliveryLimit=3, retry=AT_ONCE)


def test_the_figures_are_right_and_every_query_has_data(cluster, prometheus, queue):
    cluster.apply(
        resource(
            "ShareGroup",
            "idle",
            groupId=AWKWARD,
            topics=["orders"],
            paused=True,
            deadLetter={"enabled": False},
        )
    )
    prometheus.await_values("sum(guichet_produced_records_total)", 0)
    prometheus.await_values("up", 1, 1, 1)
    workers = queue.workers("python", count=2)
    queue.crew.produce("python", queue.topic, [*jobs(200), Job("poison", "release")], size=100)
    assert not Group(cluster.client, "audit").commit(queue.topic, 0)

    for query, expected in {
        "sum(guichet_consumer_group_lag)": cluster.client.end_offset(queue.topic),
        'guichet_group_acknowledged_total{group="billing"}': 200,
        'guichet_group_redeliveries_total{group="billing"}': 2,
        'guichet_group_archived_total{group="billing"}': 1,
        'guichet_group_dead_letters_total{group="billing"}': 1,
        'guichet_group_outstanding_letters{group="billing"}': 1,
        'guichet_group_oldest_age_seconds{group="billing"}': 0,
        "count(guichet_group_oldest_age_seconds > 0)": 1,
        "sum(guichet_group_backlog)": 201,
        "sum(guichet_group_records)": 201,
        "sum(guichet_produced_records_total)": 201,
        "sum(guichet_produced_bytes_total) > bool 201 * 100": 1,
        "sum(guichet_leaders) / sum(guichet_cluster_partitions)": 1,
        "sum(guichet_replicas) / sum(guichet_cluster_partitions)": 3,
        "sum(guichet_connections) > bool 0": 1,
    }.items():
        prometheus.await_values(query, expected)
    assert [each["metric"]["group"] for each in prometheus.query("guichet_group_paused == 1")] == [
        AWKWARD
    ]

    cluster.apply(
        resource("Topic", "keyed", partitions=1),
        resource("ShareGroup", "keyed", topics=["keyed"], ordering="Key"),
    )
    flags = ["--key", "k", "--priority", "9", "--tenant", AWKWARD]
    cluster.guichet("send", "keyed", *flags, stdin="job\n" * 1001)
    prometheus.await_values('guichet_group_held_up{group="keyed",cause="key_order"}', 1)
    prometheus.await_values('guichet_group_available_by_priority{priority="9"}', 1)
    prometheus.await_values("guichet_group_tenants", 1)
    (largest,) = prometheus.query("guichet_group_available_by_tenant")
    assert largest["metric"]["tenant"] == AWKWARD

    hourly = {"records": 1, "per": "1h"}
    cluster.apply(resource("ShareGroup", "slow", topics=["orders"], rateLimit=hourly))
    queue.crew.workers("python", "slow", "orders")
    prometheus.await_values('guichet_group_limited{group="slow",cause="rate_limit"}', 1)

    cluster.apply(with_tenants(shop={"storage": "1Mi"}), resource("Topic", "shop.a", partitions=2))
    cluster.guichet("send", "shop.a", stdin="job\n")
    prometheus.await_values('guichet_tenant_quota{tenant="shop",quota="storage_bytes"}', 2**20)
    prometheus.await_values('guichet_tenant_usage{quota="partitions"}', 2)
    prometheus.await_values('guichet_tenant_usage{quota="storage_bytes"} > bool 0', 1)

    prometheus.check_what_is_shipped(of_operator=False)
    _, *variables = shipped.dashboard()["templating"]["list"]
    for variable in variables:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert prometheus.query(shipped.filled(series))[0]["metric"][label]

    workers.finish()
    queue.write(7)
    (trigger,) = yaml.safe_load((paths.ROOT / "examples/keda.yaml").read_text())["spec"]["triggers"]
    prometheus.await_data(f"{trigger['metadata']['query']} >= 7")
    prometheus.await_data(shipped.alerts()["GuichetDeadLetters"]["expr"])
    cluster.guichet("discard", "billing", "--yes")
    prometheus.await_values('guichet_group_outstanding_letters{group="billing"}', 0)


def test_a_move_and_lost_brokers_show_and_what_is_unknown_is_left_out(cluster, prometheus, queue):
    def awaits_alert(name):
        prometheus.await_data(shipped.alerts()[name]["expr"])

    first = cluster.brokers[cluster.status()["metadataLeader"]]
    second = cluster.brokers[first.id - 1]
    create_on(cluster, "single", [first.id])
    cluster.leader("single")
    cluster.client.produce("single", [b"x" * 100_000] * 5)
    rate = "guichet.rebalance.max.bytes.per.second"
    cluster.client.configure(BROKER, "", {rate: 1024})
    reassign(cluster, "single", [second.id])
    awaits_alert("GuichetMovesSlow")

    cluster.apply(resource("ShareGroup", "stranded", topics=["single"]))
    queue.write(5)
    prometheus.await_values("guichet_group_backlog", 5, 5)
    first.kill()
    for name in ("GuichetBrokerDown", "GuichetUnderReplicated", "GuichetMajorityLost"):
        awaits_alert(name)
    prometheus.await_values('guichet_cluster_groups_left_out{reason="unanswered"}', 1)
    prometheus.await_values("guichet_group_backlog", 5)
    assert not prometheus.query(shipped.alerts()["GuichetClusterDown"]["expr"])

    second.kill()
    awaits_alert("GuichetClusterDown")
    wait.until_equal(lambda: prometheus.query('{__name__=~"guichet_(cluster|group)_.+"}'), [])


def test_refusals_are_counted_and_closed_connections_are_not(tmp_path):
    with (
        SecuredCluster(tmp_path / "cluster", 1) as cluster,
        scraping(tmp_path, {cluster.brokers[0].health_address: {}}) as prometheus,
    ):
        cluster.apply(resource("Topic", "orders", partitions=1))
        nobody = cluster.user("nobody")
        with pytest.raises(LoginRefused):
            Connection(cluster.bootstrap, login=replace(nobody, password="wrong"))
        with Connection(cluster.bootstrap, login=nobody) as connection:
            # What a listing leaves out was not asked for.
            assert connection.call("Metadata", 12, Topics=None)["Topics"] == []
            for names in (["orders"], ["orders", "other"]):
                reply = connection.call("Metadata", 12, Topics=[{"Name": name} for name in names])
                assert reply["Topics"][-1]["ErrorCode"] == Error.TOPIC_AUTHORIZATION_FAILED
            prometheus.await_values("guichet_connections", 1)
        prometheus.await_values("guichet_connections", 0)
        assert prometheus.values("guichet_failed_logins_total") == [1]
        assert prometheus.values("guichet_denied_requests_total") == [2]
