"""A cluster on its defaults, with the example worker, whose namespace is deleted."""

import json

import pytest

from harness import paths
from harness.kubernetes import EXAMPLES, broker_cluster, until, until_equal

pytestmark = pytest.mark.soak

MAIN = "brokercluster/main"


def reclaim_policy(space, volume):
    return space.get(f"pv/{volume}")["spec"]["persistentVolumeReclaimPolicy"]


def as_a_cloud_would_make_it(space):
    """The lab's volumes are retained anyway. Returns the name of the only broker's."""
    [volume] = until("the volume to be kept", space.volumes)
    patch = json.dumps({"spec": {"persistentVolumeReclaimPolicy": "Delete"}})
    space.kubectl("patch", f"pv/{volume}", "-p", patch)
    space.kubectl("annotate", "pvc/data-main-0", "touched=now")
    until_equal(lambda: reclaim_policy(space, volume), "Retain")
    return volume


def test_a_namespace_made_again_has_the_data_and_the_authority_back(kubernetes, space):
    kubernetes.require_lab()
    kubernetes.lab(
        "load", "docker.io/library/billing:1", paths.installed(paths.DRIVERS / "go/worker")
    )

    def apply():
        files = [f"-f={file}" for file in EXAMPLES.glob("quickstart/*") if file.stem != "cluster"]
        space.apply(broker_cluster(replicas=1, security=None))
        space.kubectl("apply", *files)
        space.kubectl("wait", "--for=condition=Ready", "--timeout=3m", "guichet", "--all")
        return space.status(MAIN)["clusterId"], space.secret("billing")["ca.crt"]

    before = apply()
    assert space.bootstrap() == f"main.{space.name}.svc.cluster.local:9093"
    space.kubectl("exec", "main-0", "--", "guichet", "send", "orders", "tea")
    volume = as_a_cloud_would_make_it(space)

    space.delete(waiting=True)
    space.create()
    assert apply() == before
    assert space.get("pvc/data-main-0")["spec"]["volumeName"] == volume
    space.kubectl("apply", "-f", EXAMPLES / "workers/kubernetes.yaml")
    until_equal(lambda: space.status("sharegroup/billing")["records"]["acknowledged"], 1)
    assert "billed tea" in space.kubectl("logs", "deployment/billing")


def test_a_claim_that_is_deleted_on_purpose_leaves_its_volume_to_its_owner(kubernetes, space):
    kubernetes.require_lab()
    space.apply(broker_cluster(replicas=1, security=None))
    space.until_calm()
    volume, copy = as_a_cloud_would_make_it(space), f"{space.name}.main-broker-tls"
    assert copy in kubernetes.system.names("secrets")

    space.kubectl("delete", MAIN)
    space.kubectl("delete", "pvc/data-main-0")
    until_equal(lambda: space.get(f"pv/{volume}")["metadata"].get("labels"), None, timeout=150)
    assert reclaim_policy(space, volume) == "Retain"
    space.kubectl("delete", f"pv/{volume}")
    until("the copy to go", lambda: copy not in kubernetes.system.names("secrets"))
