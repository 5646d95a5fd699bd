"""Topics and share groups. One broker serves all of these tests."""

import pytest

from harness.client import BROKER, GROUP, TOPIC
from harness.kubernetes import (
    broker_cluster,
    scratch_namespace,
    share_group,
    topic,
    until,
    until_equal,
)
from harness.workers import Job, jobs

UNKNOWN_TOPIC = 3


@pytest.fixture(scope="module")
def space(kubernetes):
    with scratch_namespace(kubernetes) as space:
        space.apply(broker_cluster(replicas=1))
        space.until_calm()
        yield space


def test_an_unknown_setting_is_named_on_that_resource_alone(space):
    space.apply(topic("typo", config={"retention.mss": 5}), topic("sound"))
    assert "retention.mss" in space.until_reason("topic/typo", "Stalled", "InvalidSpec")
    assert space.conditions("topic/typo")["Ready"]["status"] == "False"
    space.until_ready("topic/sound")
    space.edit("topic/typo", config={"retention.mss": None, "preallocate": True})
    space.until_ready("topic/typo")
    until("a warning", lambda: "preallocate" in str(space.events("SettingsWithoutEffect")))


def test_a_clusters_settings_apply_with_no_restart_and_a_bad_one_stops_nothing(space):
    pods = space.uids("pods")
    space.edit("brokercluster/main", config={"num.partitionz": 4})
    assert "num.partitionz" in space.until_reason("brokercluster/main", "Ready", "InvalidSpec")
    space.apply(topic("meanwhile"))
    space.until_ready("topic/meanwhile")
    config = {"num.partitions": 4, "auto.leader.rebalance.enable": False, "num.io.threads": 8}
    space.edit("brokercluster/main", config={"num.partitionz": None, **config})
    space.until_calm()
    stored = space.kafka("config", BROKER, "")
    assert [stored[name] for name in config] == ["4", "false", "8"]
    until("a warning", lambda: "num.io.threads" in str(space.events("SettingsWithoutEffect")))
    assert space.uids("pods") == pods


def test_of_two_resources_for_one_topic_the_second_changes_and_deletes_nothing(space):
    space.apply(topic("first", topicName="Shared_1"))
    space.until_ready("topic/first")
    topic_id = space.status("topic/first")["topicId"]
    second = topic("second", topicName="Shared_1", partitions=9, deletionPolicy="Delete")
    space.apply(second)
    assert "Topic first" in space.until_reason("topic/second", "Ready", "Conflict")
    space.kubectl("delete", "topic/second")
    assert len(space.kafka("metadata", "Shared_1")["Topics"][0]["Partitions"]) == 3

    # The first retains its topic, so the second adopts it, and then deletes it.
    space.apply(second)
    space.kubectl("delete", "topic/first")
    space.until_ready("topic/second")
    assert space.status("topic/second")["topicId"] == topic_id
    space.kubectl("delete", "topic/second")
    assert space.kafka("metadata", "Shared_1")["Topics"][0]["ErrorCode"] == UNKNOWN_TOPIC


def test_what_a_kafka_client_changes_is_put_back_or_reported(space):
    space.apply(topic("altered", retention={"time": "1h"}), topic("grown"), topic("deleted"))
    space.apply(share_group("tuned", "altered", deliveryLimit=7))
    space.until_ready("topic/altered", "topic/grown", "topic/deleted", "sharegroup/tuned")

    space.kubectl("exec", "main-0", "--", "guichet", "pause", "tuned")
    space.kafka("configure", TOPIC, "altered", {"retention.ms": 5000})
    space.kafka("configure", GROUP, "tuned", {"share.delivery.count.limit": 2})
    space.kafka("add_partitions", "grown", 5)
    with pytest.raises(AssertionError, match=r"POLICY_VIOLATION.*declared by deleted"):
        space.kafka("delete_topic", "deleted")

    until("both corrections", lambda: len(space.events("DriftCorrected")) == 2)
    assert space.kafka("config", TOPIC, "altered")["retention.ms"] == "3600000"
    assert space.kafka("config", GROUP, "tuned")["share.delivery.count.limit"] == "7"
    pause = until("the pause in the status", lambda: space.status("sharegroup/tuned").get("pause"))
    assert pause["by"] == "an administrator"
    space.until_reason("topic/grown", "Ready", "MorePartitionsThanDeclared")

    space.edit("topic/altered", retention=None)
    space.until_ready("topic/altered")
    assert space.kafka("config", TOPIC, "altered")["retention.ms"] == "604800000"


def test_records_that_are_deleted_unsettled_give_a_condition_and_an_event(space, crew):
    space.apply(topic("doomed", partitions=1, deletionPolicy="Delete"))
    space.apply(share_group("bereft", "doomed"))
    space.until_ready("topic/doomed", "sharegroup/bereft")
    crew.produce("python", "doomed", jobs(10))
    space.kafka("delete_records", "doomed", 4)
    assert space.until_reason("sharegroup/bereft", "Degraded", "RecordsLost").startswith(
        "4 records"
    )
    assert until("a warning", lambda: space.events("RecordsLost"))[0].startswith("4 records")
    space.kubectl("delete", "topic/doomed")
    until_equal(lambda: space.status("sharegroup/bereft")["losses"]["recent"], 10)


def test_records_before_a_groups_start_are_shown_until_the_command_delivers_them(space, crew):
    space.apply(topic("earlier"))
    space.until_ready("topic/earlier")
    crew.produce("python", "earlier", jobs(10))
    space.apply(share_group("late", "earlier", startFrom="Latest"))
    space.until_calm("sharegroup/late")
    space.edit("sharegroup/late", startFrom="Earliest")
    message = space.until_reason("sharegroup/late", "Degraded", "RecordsSkipped")
    assert space.status("sharegroup/late")["records"]["beforeStart"] == 10
    space.kubectl("exec", "main-0", "--", *message.split("`")[1].split(), "--yes")
    space.until_calm("sharegroup/late")
    assert space.status("sharegroup/late")["backlog"] == 10


def test_adding_partitions_under_key_order_warns(space):
    space.apply(topic("keyed"), share_group("ordered", "keyed", ordering="Key"))
    space.until_ready("topic/keyed", "sharegroup/ordered")
    space.edit("topic/keyed", partitions=4)
    [warning, *_] = until("a warning", lambda: space.events("KeyOrderAtRisk"))
    assert "The group ordered" in warning


def test_dead_letters_that_cannot_be_written_wait_and_a_condition_says_why(space, crew):
    space.apply(topic("risky"), topic("graveyard", partitions=1, maxBytesPerPartition="1Ki"))
    space.apply(share_group("mourning", "risky", deadLetter={"topic": "graveyard"}))
    space.until_ready("topic/graveyard", "sharegroup/mourning")
    crew.produce("python", "graveyard", [Job("filler")], size=2000)
    crew.produce("python", "risky", [Job("bad", "reject")])
    crew.workers("python", "mourning", "risky")
    assert "limit" in space.until_reason("sharegroup/mourning", "Degraded", "DeadLettersWaiting")
    space.edit("topic/graveyard", maxBytesPerPartition=None)
    space.until_calm("sharegroup/mourning")
    assert space.status("sharegroup/mourning")["records"]["deadLettered"] == 1


def test_a_group_keeps_its_place_when_its_resource_is_retained_and_not_when_deleted(space, crew):
    def backlog_after_applying(policy):
        space.apply(share_group("placed", "kept", deletionPolicy=policy, startFrom="Latest"))
        space.until_ready("sharegroup/placed")
        return space.status("sharegroup/placed")["backlog"]

    space.apply(topic("kept"))
    assert backlog_after_applying("Retain") == 0
    crew.produce("python", "kept", jobs(10))
    space.kubectl("delete", "sharegroup/placed")
    assert backlog_after_applying("Delete") == 10
    space.kubectl("delete", "sharegroup/placed")
    assert backlog_after_applying("Retain") == 0


def test_workers_are_scaled_from_zero_and_back(space, crew):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "scaled"}
    autoscale = {
        "targetRef": target,
        "maxReplicas": 5,
        "backlogPerReplica": 10,
        "scaleDownDelay": "1s",
    }
    space.apply(topic("bursts"), share_group("scaled", "bursts", autoscale=autoscale))
    assert space.until_reason("sharegroup/scaled", "Stalled", "CannotAutoscale") == (
        "Cannot scale the Deployment scaled: it does not exist, or has no scale subresource."
    )

    # Only its size matters here: the namespace refuses its pods, and the test does the work.
    space.kubectl("create", "deployment", "scaled", "--image=none", "--replicas=0")

    def replicas():
        return space.get("deployment/scaled")["spec"]["replicas"]

    crew.produce("python", "bursts", work := jobs(25))
    until_equal(replicas, 3)
    space.apply(share_group("second-scaled", "bursts", autoscale={**autoscale, "maxReplicas": 1}))
    message = space.until_reason("sharegroup/second-scaled", "Stalled", "CannotAutoscale")
    assert "the ShareGroup scaled scales it already" in message
    crew.workers("python", "scaled", "bursts")
    crew.until_accepted(work)
    until_equal(replicas, 0)
