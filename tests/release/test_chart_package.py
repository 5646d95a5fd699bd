"""The chart as `helm package` makes it."""

import pytest
import yaml

from harness import chart, paths, processes

SELECTED = {"release": "prometheus"}
EVERYTHING = {
    "image": {
        "repository": "example.com/guichet",
        "tag": "9",
        "pullPolicy": "Always",
        "pullSecrets": ["pull"],
    },
    "watchNamespace": "shop",
    "replicas": 1,
    "crds": {"install": True},
    "rbac": {"readNodes": True, "autoscale": True, "outliveNamespaces": True, "aggregate": True},
    "clusterDomain": "k8s.example",
    "extraEnv": [{"name": "HTTPS_PROXY", "value": "http://proxy.example"}],
    "runAsUser": 1000,
    "monitoring": {
        "podMonitors": {"enabled": True, "labels": SELECTED, "interval": "1m"},
        "alerts": {
            "enabled": True,
            "labels": SELECTED,
            "disabled": ["GuichetMovesSlow"],
            "runbookUrl": "https://example.com/runbook",
        },
        "dashboard": {"enabled": True, "labels": SELECTED},
    },
    "logLevel": "debug",
    "logFormat": "json",
    "resources": {"limits": {"memory": "1Gi"}},
    "podAnnotations": {"a": "b"},
    "nodeSelector": {"c": "d"},
    "tolerations": [{"operator": "Exists"}],
    "priorityClassName": "high",
}
MONITORING = {"PodMonitor", "PrometheusRule", "ConfigMap"}


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return chart.package(tmp_path_factory.mktemp("chart"))


def test_the_package_renders_with_every_option(package):
    assert EVERYTHING.keys() == yaml.safe_load((chart.SOURCE / "values.yaml").read_text()).keys()
    lint = [paths.program("helm"), "lint", "--strict", package, "--values=-"]
    processes.run(lint, stdin=yaml.safe_dump(EVERYTHING))
    objects = chart.render(EVERYTHING, package)

    def of(*kinds):
        return [each for each in objects if each["kind"] in kinds]

    assert len(of("CustomResourceDefinition")) == len([*chart.SOURCE.glob("definitions/*")])
    assert [each["metadata"]["labels"]["release"] for each in of(*MONITORING)] == ["prometheus"] * 4

    pod = of("Deployment")[0]["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    assert "--log-format=json" in container["args"]
    assert "--cluster-domain=k8s.example" in container["args"]
    assert container["env"][-1] == EVERYTHING["extraEnv"][0]
    brokers, operator = (each["spec"] for each in of("PodMonitor"))
    assert brokers["namespaceSelector"] == {"matchNames": ["shop"]}
    assert operator["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert operator["podMetricsEndpoints"][0]["port"] == container["ports"][0]["name"]

    groups = of("PrometheusRule")[0]["spec"]["groups"]
    links = [rule["annotations"]["runbook_url"] for group in groups for rule in group["rules"]]
    assert "https://example.com/runbook#guichetdiskfull" in links
    assert "https://example.com/runbook#guichetmovesslow" not in links


@pytest.mark.parametrize(
    ("rbac", "expected"),
    [
        ({}, True),
        ({"readNodes": False}, False),
        ({"readNodes": False, "outliveNamespaces": True}, True),
    ],
)
def test_an_operator_without_rights_outside_its_namespace_gets_none_unasked(
    package, rbac, expected
):
    objects = chart.render({"watchNamespace": "shop", "rbac": rbac}, package)
    assert any(each["kind"] == "ClusterRoleBinding" for each in objects) == expected
    assert ("--retain-volumes" in str(objects)) == expected


def test_monitoring_is_off_by_default(package):
    kinds = {each["kind"] for each in chart.render({}, package)}
    assert "Deployment" in kinds and not kinds & MONITORING


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"logFormat": "xml"}, "logFormat"),
        ({"monitoring": {"podMonitor": {"enabled": True}}}, "podMonitor"),
        ({"monitoring": {"alerts": {"enabled": True, "disabled": ["Typo"]}}}, "no alert Typo"),
    ],
)
def test_a_mistake_in_the_values_is_named(package, values, cause):
    with pytest.raises(AssertionError, match=cause):
        chart.render(values, package)
