"""Creating, growing, describing and deleting topics, and describing the cluster."""

import uuid

from harness import wait
from harness.differential import differential
from streams.log import error


def create(side, name, *, validate=False, **fields):
    topic = {"Name": name, "NumPartitions": 1, "ReplicationFactor": 1, **fields}
    reply = side.call("CreateTopics", 7, Topics=[topic], validateOnly=validate)
    return reply["Topics"][0]


def assigned(*replicas):
    given = [{"PartitionIndex": n, "BrokerIds": brokers} for n, brokers in replicas]
    return {"NumPartitions": -1, "ReplicationFactor": -1, "Assignments": given}


def grow(side, count, assignments=None, validate=False):
    given = assignments and [{"BrokerIds": brokers} for brokers in assignments]
    topic = {"Name": side.name, "Count": count, "Assignments": given}
    reply = side.call(
        "CreatePartitions", 3, Topics=[topic], TimeoutMs=60_000, ValidateOnly=validate
    )
    return error(reply["Results"][0])


def delete(side, *topics):
    reply = side.call("DeleteTopics", 6, Topics=list(topics), TimeoutMs=60_000)
    return sorted(error(each) for each in reply["Responses"])


def shape(side, name):
    topic = side.metadata(name)["Topics"][0]
    partitions = sorted(topic["Partitions"], key=lambda each: each["PartitionIndex"])
    keys = ("LeaderId", "ReplicaNodes", "IsrNodes", "OfflineReplicas")
    return error(topic) or [[each[key] for key in keys] for each in partitions]


@differential
def test_a_new_topic_is_described_as_it_was_asked_for(side):
    made = create(side, side.name, NumPartitions=3)
    side.see("reply", [error(made), made["NumPartitions"], made["ReplicationFactor"]])
    side.see("same id", side.topic(side.name, 3).id == made["TopicId"])
    side.see("partitions", shape(side, side.name))
    side.see("again", error(create(side, side.name)))


@differential
def test_a_topic_may_leave_its_shape_to_the_broker(side):
    made = create(side, side.name, NumPartitions=-1, ReplicationFactor=-1)
    side.see("reply", [error(made), made["NumPartitions"], made["ReplicationFactor"]])


@differential
def test_illegal_topic_names_are_refused(side):
    names = {
        "empty": "",
        "dot": ".",
        "dots": "..",
        "path": f"../{side.name}",
        "absolute": f"/{side.name}",
        "space": f"{side.name} x",
        "accent": f"{side.name}é",
        "nul": f"{side.name}\0",
        "250 letters": side.name.ljust(250, "x"),
    }
    for label, name in names.items():
        side.see(label, [error(create(side, name)), shape(side, name)])
    side.see("249 letters", error(create(side, side.name.ljust(249, "x"))))


@differential
def test_names_that_differ_in_dots_and_underscores_collide(side):
    side.see("answers", [error(create(side, f"{side.name}{mark}a")) for mark in "._-"])


@differential
def test_impossible_topic_shapes_are_refused(side):
    cases = {
        "no partitions": {"NumPartitions": 0},
        "negative partitions": {"NumPartitions": -2},
        "absurd partitions": {"NumPartitions": 2**31 - 1},
        "no replicas": {"ReplicationFactor": 0},
        "more replicas than brokers": {"ReplicationFactor": 2},
        "counts and an assignment": assigned((0, [0])) | {"NumPartitions": 1},
        "unknown broker": assigned((0, [7])),
        "broker twice": assigned((0, [0, 0])),
        "no broker": assigned((0, [])),
        "gap": assigned((0, [0]), (2, [0])),
    }
    for label, fields in cases.items():
        side.see(label, error(create(side, side.name, **fields)))
    side.see("afterwards", shape(side, side.name))


@differential
def test_a_topic_may_be_placed_by_hand(side):
    side.see("reply", error(create(side, side.name, **assigned((1, [0]), (0, [0])))))
    side.topic(side.name, 2)
    side.see("partitions", shape(side, side.name))


@differential
def test_a_name_given_twice_creates_nothing(side):
    names = [side.name, side.name, f"{side.name}-other"]
    topics = [{"Name": name, "NumPartitions": 1, "ReplicationFactor": 1} for name in names]
    reply = side.call("CreateTopics", 7, Topics=topics)
    side.see("answers", {each["Name"]: error(each) for each in reply["Topics"]})
    side.see("afterwards", shape(side, side.name))


@differential
def test_validating_changes_nothing(side):
    made = create(side, side.name, validate=True, NumPartitions=2)
    side.see("creation", [error(made), made["NumPartitions"], shape(side, side.name)])
    side.create_topic(side.name)
    side.see("existing", error(create(side, side.name, validate=True)))
    side.see("growth", [grow(side, 3, validate=True), len(shape(side, side.name))])


@differential
def test_partitions_only_grow(side):
    side.see("no topic", grow(side, 2))
    side.create_topic(side.name, 2)
    side.produce(side.name, [b"kept"])
    side.see("refusals", [grow(side, 1), grow(side, 2), grow(side, 4, [[0]]), grow(side, 3, [[7]])])
    side.see("growth", [grow(side, 3), grow(side, 4, [[0]])])
    side.topic(side.name, 4)
    side.see("ends", [side.end_offset(side.name, n) for n in range(4)])


@differential
def test_a_topic_made_again_is_a_new_one(side):
    old = side.create_topic(side.name, 2, config={"retention.ms": 123_456_789})
    side.produce(side.name, [b"old"])
    side.delete_topic(side.name)
    new = side.create_topic(side.name)
    side.see("new", [new.id != old.id, new.partitions, side.end_offset(side.name)])
    side.see("retention", side.config(2, side.name)["retention.ms"])


@differential
def test_a_topic_is_deleted_by_name_or_by_id(side):
    topic = side.create_topic(side.name)
    side.see("unknown", delete(side, {"Name": f"{side.name}-absent"}, {"TopicId": uuid.uuid4()}))
    side.see("neither", delete(side, {}))
    side.see("both", delete(side, {"Name": side.name, "TopicId": topic.id}))
    side.see("twice", set(delete(side, {"Name": side.name}, {"Name": side.name})))
    side.see("by id", delete(side, {"TopicId": topic.id}))
    wait.until("the topic to go", lambda: error(side.metadata(side.name)["Topics"][0]))


@differential
def test_metadata_finds_topics_by_id_or_lists_all_or_none(side):
    topic = side.create_topic(side.name)
    for label, id in (("known", topic.id), ("unknown", uuid.uuid4())):
        [found] = side.call("Metadata", 12, Topics=[{"TopicId": id, "Name": None}])["Topics"]
        side.see(label, [error(found), found["Name"], found["TopicId"] == id])
    for version, topics in ((12, None), (12, []), (0, [])):
        names = [each["Name"] for each in side.call("Metadata", version, Topics=topics)["Topics"]]
        side.see(f"{topics} in version {version}", side.name in names)


@differential
def test_asking_about_a_topic_does_not_create_it(side):
    reply = side.call("Metadata", 12, Topics=[{"Name": side.name}], AllowAutoTopicCreation=True)
    side.see("answer", error(reply["Topics"][0]))
    side.see("creating it", error(create(side, side.name)))


@differential
def test_partitions_are_described_page_by_page(side):
    names = [f"{side.name}-{letter}" for letter in "bac"]
    for name in names[:2]:
        side.create_topic(name, 3)
    cursor, pages = None, []
    while cursor or not pages:
        asked = [{"Name": name} for name in names]
        reply = side.call(
            "DescribeTopicPartitions", 0, Topics=asked, ResponsePartitionLimit=2, Cursor=cursor
        )
        cursor = reply["NextCursor"]
        pages.append(
            [
                [topic["Name"], error(topic) or [p["PartitionIndex"] for p in topic["Partitions"]]]
                for topic in reply["Topics"]
                if topic["Partitions"] or not cursor
            ]
        )
        assert len(pages) < 10
    side.see("pages", pages)


@differential
def test_the_cluster_is_described_as_in_metadata(side):
    metadata, cluster = side.metadata(), side.call("DescribeCluster", 2)
    side.see("same id", cluster["ClusterId"] == metadata["ClusterId"] != "")
    side.see("controller", [cluster["ControllerId"], metadata["ControllerId"]])
    addresses = {b["BrokerId"]: f"{b['Host']}:{b['Port']}" for b in cluster["Brokers"]}
    side.see("same brokers", addresses == side.brokers() == {0: side.bootstrap})
    side.see(
        "other endpoints", [error(side.call("DescribeCluster", 2, EndpointType=n)) for n in (2, 9)]
    )


@differential
def test_log_dirs_give_each_replicas_size(side):
    side.create_topic(side.name, 2)
    for _ in range(10):
        side.produce(side.name, [bytes(100_000)])
    asked = [{"Topic": side.name, "Partitions": [0, 1, 2]}]
    [directory] = side.call("DescribeLogDirs", 4, Topics=asked)["Results"]
    [topic] = directory["Topics"]
    sizes = {each["PartitionIndex"]: each["PartitionSize"] for each in topic["Partitions"]}
    side.see("megabytes", {n: round(size / 10**6, 1) for n, size in sizes.items()})
    side.see("volume", 0 < directory["UsableBytes"] <= directory["TotalBytes"])


@differential
def test_an_election_is_not_needed_where_the_preferred_replica_leads(side):
    side.create_topic(side.name)
    asked = [
        {"Topic": side.name, "Partitions": [0, 1]},
        {"Topic": f"{side.name}-absent", "Partitions": [0]},
    ]
    for kind, label in enumerate(("preferred", "unclean")):
        reply = side.call("ElectLeaders", 2, ElectionType=kind, TopicPartitions=asked)
        answers = {
            (topic["Topic"], each["PartitionId"]): error(each)
            for topic in reply["ReplicaElectionResults"]
            for each in topic["PartitionResult"]
        }
        side.see(label, [error(reply), answers])


@differential
def test_impossible_reassignments_are_refused(side):
    side.create_topic(side.name)
    cases = {
        "same": (0, [0]),
        "unknown broker": (0, [7]),
        "broker twice": (0, [0, 0]),
        "no broker": (0, []),
        "nothing to cancel": (0, None),
        "unknown partition": (1, [0]),
    }
    for label, (partition, replicas) in cases.items():
        moves = [{"PartitionIndex": partition, "Replicas": replicas}]
        topics = [{"Name": side.name, "Partitions": moves}]
        reply = side.call("AlterPartitionReassignments", 1, Topics=topics)
        side.see(label, error(reply["Responses"][0]["Partitions"][0]))
    asked = [{"Name": side.name, "PartitionIndexes": [0]}]
    side.see("under way", side.call("ListPartitionReassignments", 0, Topics=asked)["Topics"])
