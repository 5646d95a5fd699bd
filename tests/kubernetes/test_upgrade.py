"""From the chart and the binaries of release 0.1.0 to these, and back, through Helm."""

from datetime import UTC, datetime, timedelta

import pytest

from harness import release
from harness.client import GROUP
from harness.kubernetes import (
    OPEN,
    broker_cluster,
    open_quickstart,
    share_group,
    topic,
    until,
    until_equal,
)
from harness.traffic import under_load

pytestmark = [pytest.mark.soak, pytest.mark.timeout(2400)]

MAIN = "brokercluster/main"
OLD = "lab.local/guichet:0.1.0"


@pytest.fixture
def helm(kubernetes, space):
    """The release's first revision is 0.1.0, on a cluster that has seen no later chart."""
    kubernetes.load(OLD, release.directory())
    kubernetes.uninstall()
    policies = "validatingadmissionpolicybinding,validatingadmissionpolicy"
    space.kubectl("delete", policies, "feature-level.guichet.dev")
    kubernetes.install("image.tag=0.1.0", chart=release.directory() / "charts/guichet")
    yield kubernetes
    kubernetes.install()


def images(space):
    pods = [pod for pod in space.get("pods")["items"] if "main-" in pod["metadata"]["name"]]
    return [pod["spec"]["containers"][0]["image"] for pod in pods]


def until_rolled_onto(space, image):
    until_equal(lambda: images(space), [image] * 3, timeout=600)
    space.until_calm()


def restart_a_broker(space):
    """Returns the brokers' pods once it is back."""
    space.kubectl("delete", "pod/main-1")
    space.kubectl("wait", "--for=create", "pod/main-1")
    space.kubectl("wait", "--for=condition=Ready", "pod/main-1", "--timeout=3m")
    return space.brokers()


def test_a_rollback_works_before_the_level_rises_and_takes_no_broker_after(helm, space, crew):
    space.apply(*open_quickstart())
    space.apply(broker_cluster("pinned", replicas=1, image=OLD), topic("kept", "pinned"))
    space.apply(share_group("keeping", "kept", cluster="pinned", deliveryLimit=7))
    space.until_ready("sharegroup/billing", "sharegroup/keeping")
    space.until_calm()
    pinned, settings = space.brokers("pinned"), space.kafka("config", GROUP, "billing")
    # The one default that the upgrade changes. Level 1 has no transactions.
    settings["share.isolation.level"] = "read_committed"

    with under_load(space, crew) as until_work_goes_on:
        helm.install()
        until_rolled_onto(space, helm.image)
        until_work_goes_on()
        deadline = until("a time", lambda: space.status(MAIN)["upgrade"].get("finalizesAt"))
        left = datetime.fromisoformat(deadline) - datetime.now(UTC)
        assert timedelta(hours=23) < left <= timedelta(hours=24)
        assert space.status(MAIN)["featureLevel"] == 1
        assert settings.items() <= space.kafka("config", GROUP, "billing").items()

        # The new operator serves brokers of the old image, and has changed nothing on them.
        space.apply(share_group("newcomer", "kept", cluster="pinned"))
        space.until_ready("sharegroup/newcomer", "sharegroup/keeping", "topic/kept")
        assert "newer image" in space.status("brokercluster/pinned")["upgrade"]["message"]
        assert space.brokers("pinned") == pinned
        assert space.events("DriftCorrected") == []

        helm.roll_back(1)
        until_rolled_onto(space, OLD)
        until_work_goes_on()

        helm.install()
        until_rolled_onto(space, helm.image)
        space.edit(MAIN, upgrade={"finalize": "Now"})
        until_equal(lambda: space.status(MAIN)["featureLevel"], 2)
        assert "0.1.0 can no longer" in space.events("LevelRaised")[0]
        until_work_goes_on()

        pods = space.brokers()
        space.edit(MAIN, image=OLD)
        assert "level 2" in space.until_reason(MAIN, "Stalled", "RollbackRefused")
        assert space.brokers().items() >= pods.items()
        restart_a_broker(space)
        space.edit(MAIN, image=None)
        until_rolled_onto(space, helm.image)

        pods = space.brokers()
        helm.roll_back(1)
        # The outgoing operator may first report the rights that the rollback took from it.
        until(
            "the policy's refusal",
            lambda: "feature level 2" in space.until_reason(MAIN, "Stalled", "KubernetesRefused"),
        )
        space.until_ready(MAIN, "topic/orders", "sharegroup/billing")
        until_work_goes_on()
        assert space.brokers() == pods
        pods = restart_a_broker(space)

        helm.install()
        until_equal(lambda: space.status(MAIN)["featureLevel"], 2)
        until_rolled_onto(space, helm.image)
        assert space.brokers() == pods
    assert space.brokers("pinned") == pinned
    helm.until_operator_is_quiet()


def test_an_open_cluster_keeps_its_clients_and_is_stalled_until_its_owner_chooses(
    helm, space, crew
):
    _, *queue = open_quickstart()
    space.apply(broker_cluster(security=None), *queue)
    space.apply(broker_cluster("pinned", replicas=1, image=OLD, security={"tls": {}}))
    space.until_ready("sharegroup/billing")
    space.until_calm()
    space.until_calm("brokercluster/pinned")

    def kept():
        policies = [each["spec"] for each in space.get("networkpolicies")["items"]]
        return policies, space.get("service/main")["spec"]["ports"], space.brokers("pinned")

    def warnings():
        return space.events("BrokerDown") + space.events("UnderReplicated")

    before, warned = kept(), warnings()
    with under_load(space, crew) as until_work_goes_on:
        helm.install()
        assert "allowPlaintext" in space.until_reason(MAIN, "Stalled", "SecurityUndecided")
        assert "None" in space.until_reason("brokercluster/pinned", "Stalled", "SecurityUndecided")
        space.kubectl("wait", "--for=condition=Reconciling=False", "--timeout=5m", MAIN)
        assert (images(space), space.status(MAIN)["readyReplicas"]) == ([helm.image] * 3, 3)
        assert warnings() == warned
        until_work_goes_on()
        space.until_reason(MAIN, "Stalled", "SecurityUndecided")

        pods = restart_a_broker(space)
        space.edit(MAIN, security=OPEN)
        space.edit("brokercluster/pinned", security={"authentication": {"type": "None"}})
        space.until_calm()
        space.until_calm("brokercluster/pinned")
        assert (kept(), space.brokers()) == (before, pods)
