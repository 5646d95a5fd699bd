"""What the API server refuses at `kubectl apply`, with no webhook and no operator."""

import json

import yaml

from harness.kubernetes import broker_cluster, share_group, topic
from harness.paths import ROOT


def merged(base, over):
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return {**base, **{name: merged(base.get(name), value) for name, value in over.items()}}


def test_what_the_manifest_reader_refuses_is_refused_naming_the_field(space):
    corpus = yaml.safe_load((ROOT / "crds/tests/refused.yaml").read_text())
    create = ("create", "--dry-run=server", "-f-")
    for kind, cases in corpus["refused"].items():
        valid = {"apiVersion": "guichet.dev/v1", "kind": kind, **corpus["valid"][kind]}
        space.kubectl(*create, stdin=json.dumps(valid))
        for case in cases:
            refusal = space.refusal(*create, stdin=json.dumps(merged(valid, case["set"])))
            assert case["field"] in refusal, case
            # The lists of a thousand tenants are more than the server's rules may look at.
            assert "should match" not in refusal or "spec.tenants" in case["field"], refusal


def test_impossible_edits_are_refused_and_the_possible_ones_are_not(space):
    space.apply(
        broker_cluster(reconcilePaused=True), topic("orders"), share_group("billing", "orders")
    )

    def patch(name, spec):
        return "patch", name, "--dry-run=server", "--type=merge", "-p", json.dumps({"spec": spec})

    for name, spec, words in [
        ("brokercluster/main", {"storage": {"size": "1023Mi"}}, "size: Invalid value"),
        ("brokercluster/main", {"storage": {"size": "1G"}}, "volumes cannot shrink"),
        ("brokercluster/main", {"storage": {"storageClassName": "fast"}}, "cannot be changed"),
        ("topic/orders", {"partitions": 2}, "a topic cannot lose partitions"),
        ("topic/orders", {"topicName": "Orders"}, "spec.topicName"),
        ("topic/orders", {"clusterRef": {"name": "other"}}, "spec.clusterRef"),
        ("sharegroup/billing", {"groupId": "other"}, "spec.groupId"),
        ("sharegroup/billing", {"clusterRef": {"name": "other"}}, "spec.clusterRef"),
    ]:
        assert words in space.refusal(*patch(name, spec))
    for name, spec in [
        ("brokercluster/main", {"storage": {"size": "1024Mi"}}),
        ("brokercluster/main", {"storage": {"size": 2**31}}),
        ("topic/orders", {"partitions": 4, "topicName": "orders", "retention": {"time": "30d"}}),
        ("topic/orders", {"config": {"retention.ms": 60000, "preallocate": False}}),
        ("topic/orders", {"config": {"min.cleanable.dirty.ratio": 0.25}}),
        ("sharegroup/billing", {"groupId": "billing", "lockDuration": "11h60m"}),
    ]:
        space.kubectl(*patch(name, spec))
    assert "spec.replicas" in space.refusal("scale", "brokercluster/main", "--replicas=0")


def test_the_usual_roles_cover_the_resources(space):
    def rights(role):
        space.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")
        listed = space.kubectl("auth", "can-i", "--list", f"--as={role}").splitlines()
        [line] = [line for line in listed if line.startswith("topics.guichet.dev")]
        return {*line.rpartition("[")[2].strip("] ").split()}

    assert rights("view") == {"get", "list", "watch"}
    assert rights("edit") == rights("admin") > {"get", "create", "patch", "delete"}
