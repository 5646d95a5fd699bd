"""Every version of every API that Guichet advertises, with the whole reply compared to Kafka's."""

import uuid
from functools import partial

import pytest

from harness import batches, codec, wait
from harness.batches import Record
from harness.client import TOPIC, UNSETTLED, Client, ok
from harness.differential import differential, render
from streams import log, transactions
from streams.groups import ClassicMember, Group, Member, share_out, subscription
from streams.transactions import OLD, Transactional

# Their values belong to one broker or one run. Other scenarios check what they can of them.
VOLATILE = {
    *("ClusterId", "ErrorMessage", "Leader", "LogDir", "MemberId", "Port", "ProducerId"),
    *("PartitionSize", "TotalBytes", "UsableBytes", "Rack", "LastTimestamp"),
    "TransactionStartTimeMs",
}
# Kafka counts these from 0, and Guichet gives Raft's terms and its own group epochs.
EPOCHS = {"LeaderEpoch", "MemberEpoch", "GroupEpoch", "AssignmentEpoch"}
EXERCISES = {}


def exercise(api):
    """Registers a function of (side, a name that is new for each version, call)."""
    return lambda function: EXERCISES.setdefault(api, function)


def leaves(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            if key in EPOCHS:
                yield f"{path}.{key}", "known" if item >= 0 else item
            elif key not in VOLATILE:
                yield from leaves(item, f"{path}.{key}")
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for position, item in enumerate(value):
            yield from leaves(item, f"{path}.{position}")
    elif isinstance(value, uuid.UUID):
        yield path, "an id" if value.int else "no id"
    else:
        yield path, value


def advertised_by(bootstrap):
    names = {key: name for name, key in codec.api_keys().items()}
    return {
        names[api["ApiKey"]]: range(api["MinVersion"], api["MaxVersion"] + 1)
        for api in Client(bootstrap).call("ApiVersions", 2)["ApiKeys"]
    }


def topic_with_a_record(side, name):
    topic = side.create_topic(name)
    side.produce(name, [Record(b"value", b"key")])
    return topic


def group_with_an_offset(side, name):
    topic, group = side.create_topic(name), Group(side, name)
    assert not group.commit(name, 5, metadata="abc")
    return topic


def stable_member(side, name):
    return ClassicMember(Group(side, name)).settle_alone()


def open_transaction(side, name):
    side.create_topic(name)
    producer = Transactional(side, name, OLD).start()
    producer.write(name, b"value")
    return producer


def share_heartbeat(name, epoch):
    return {"GroupId": name, "MemberId": "A" * 22, "MemberEpoch": epoch}


def empty_share_group(side, name):
    topic_with_a_record(side, name)
    Group(side, name)
    partitions = [{"PartitionIndex": 0, "StartOffset": 0}]
    request = {"GroupId": name, "Topics": [{"TopicName": name, "Partitions": partitions}]}

    def alter():
        reply = ok(side.call("AlterShareGroupOffsets", 0, **request))
        return ok(reply["Responses"][0]["Partitions"][0])

    wait.until("the share group", alter, ignoring=UNSETTLED)
    return request


@exercise("ApiVersions")
def _(side, name, call):
    reply = call(ClientSoftwareName="raw", ClientSoftwareVersion="1")
    return {
        "ErrorCode": reply["ErrorCode"],
        "lists itself": 18 in {a["ApiKey"] for a in reply["ApiKeys"]},
    }


@exercise("Metadata")
def _(side, name, call):
    side.create_topic(name)
    return call(Topics=[{"Name": name}])


@exercise("Produce")
def _(side, name, call):
    data = {"Name": name, "TopicId": topic_with_a_record(side, name).id}
    data["PartitionData"] = [{"Records": batches.build([b"second"])}]
    return call(Acks=-1, TimeoutMs=60_000, TopicData=[data])


@exercise("Fetch")
def _(side, name, call):
    wanted = {"Topic": name, "TopicId": topic_with_a_record(side, name).id}
    reply = call(Topics=[wanted | {"Partitions": [{"PartitionMaxBytes": 1000}]}])
    [partition] = log.fetched(reply)
    partition["Records"] = [record.value for record in batches.records_in(partition["Records"])]
    return reply


@exercise("ListOffsets")
def _(side, name, call):
    topic_with_a_record(side, name)
    return call(ReplicaId=-1, Topics=[{"Name": name, "Partitions": [{"Timestamp": log.LATEST}]}])


@exercise("OffsetForLeaderEpoch")
def _(side, name, call):
    topic_with_a_record(side, name)
    wanted = [{"LeaderEpoch": side.partition(name)["LeaderEpoch"]}]
    return call(ReplicaId=-1, Topics=[{"Topic": name, "Partitions": wanted}])


@exercise("SaslHandshake")
def _(side, name, call):
    return call(Mechanism="SCRAM-SHA-512")


@exercise("SaslAuthenticate")
def _(side, name, call):
    return call(AuthBytes=b"n,,n=user,r=nonce")


@exercise("InitProducerId")
def _(side, name, call):
    log.Producer.register(side)
    return call(TransactionalId=None)


@exercise("AddPartitionsToTxn")
def _(side, name, call):
    side.create_topic(name)
    producer = Transactional(side, name).start()
    request = producer.who | {"Topics": [{"Name": name, "Partitions": [0]}]}
    reply = call(Transactions=[request], **{f"V3AndBelow{k}": v for k, v in request.items()})
    return reply | {"afterwards": producer.state()}


@exercise("AddOffsetsToTxn")
def _(side, name, call):
    producer = Transactional(side, name).start()
    return call(GroupId=name, **producer.who) | {"afterwards": producer.state()}


@exercise("TxnOffsetCommit")
def _(side, name, call):
    topic, producer = group_with_an_offset(side, name), Transactional(side, name).start()
    assert not producer.enrol_group(name)
    commits = [{"CommittedOffset": 6, "CommittedMetadata": "def"}]
    topics = [{"Name": name, "TopicId": topic.id, "Partitions": commits}]
    reply = call(GroupId=name, Topics=topics, **producer.who)
    producer.commit()
    return reply | {"stored": Group(side, name).committed()[name, 0]}


@exercise("EndTxn")
def _(side, name, call):
    Group(side, name)
    producer = Transactional(side, name).start()
    # Below version 5, Guichet takes no end from a connection older than the one that began it.
    ok(call.func("AddOffsetsToTxn", 3, GroupId=name, **producer.who))
    return call(Committed=True, **producer.who) | {"afterwards": producer.state()}


@exercise("WriteTxnMarkers")
def _(side, name, call):
    id = open_transaction(side, name).id
    reply = call(**transactions.marker_request(name, transactions.producers(side, name)[id]))
    wait.until_equal(lambda: transactions.stable_offset(side, name), 2)
    return reply


@exercise("DescribeProducers")
def _(side, name, call):
    open_transaction(side, name)
    return call(Topics=[{"Name": name, "PartitionIndexes": [0]}])


@exercise("DescribeTransactions")
def _(side, name, call):
    open_transaction(side, name)
    return call(TransactionalIds=[name])


@exercise("ListTransactions")
def _(side, name, call):
    id = open_transaction(side, name).id
    return transactions.retrying(lambda: call(ProducerIdFilters=[id]))


@exercise("DeleteRecords")
def _(side, name, call):
    topic_with_a_record(side, name)
    return call(Topics=[{"Name": name, "Partitions": [{"Offset": 1}]}], TimeoutMs=60_000)


@exercise("CreateTopics")
def _(side, name, call):
    reply = call(Topics=[{"Name": name, "NumPartitions": 2, "ReplicationFactor": 1}])
    reply["Topics"][0].pop("Configs", None)
    side.topic(name, 2)
    return reply


@exercise("DeleteTopics")
def _(side, name, call):
    side.create_topic(name)
    return call(Topics=[{"Name": name}], TopicNames=[name], TimeoutMs=60_000)


@exercise("CreatePartitions")
def _(side, name, call):
    side.create_topic(name)
    reply = call(Topics=[{"Name": name, "Count": 2, "Assignments": None}], TimeoutMs=60_000)
    side.topic(name, 2)
    return reply


@exercise("DescribeTopicPartitions")
def _(side, name, call):
    side.create_topic(name)
    reply = call(Topics=[{"Name": name}])
    del reply["Topics"][0]["TopicAuthorizedOperations"]
    return reply


@exercise("DescribeCluster")
def _(side, name, call):
    return call()


@exercise("DescribeLogDirs")
def _(side, name, call):
    topic_with_a_record(side, name)
    return call(Topics=[{"Topic": name, "Partitions": [0]}])


@exercise("ElectLeaders")
def _(side, name, call):
    side.create_topic(name)
    return call(TopicPartitions=[{"Topic": name, "Partitions": [0]}])


@exercise("AlterPartitionReassignments")
def _(side, name, call):
    side.create_topic(name)
    return call(Topics=[{"Name": name, "Partitions": [{"Replicas": [0]}]}])


@exercise("ListPartitionReassignments")
def _(side, name, call):
    side.create_topic(name)
    return call(Topics=[{"Name": name, "PartitionIndexes": [0]}])


@exercise("DescribeConfigs")
def _(side, name, call):
    side.create_topic(name, config={"retention.ms": 10**9})
    resource = {"ResourceType": TOPIC, "ResourceName": name, "ConfigurationKeys": ["retention.ms"]}
    return call(Resources=[resource])


@exercise("AlterConfigs")
@exercise("IncrementalAlterConfigs")
def _(side, name, call):
    side.create_topic(name)
    configs = [{"Name": "retention.ms", "Value": "999999"}]
    reply = call(Resources=[{"ResourceType": TOPIC, "ResourceName": name, "Configs": configs}])
    wait.until_equal(lambda: side.config(TOPIC, name)["retention.ms"], "999999")
    return reply


@exercise("ListConfigResources")
def _(side, name, call):
    side.create_topic(name)
    reply = call(ResourceTypes=[TOPIC])
    ours = [each for each in reply["ConfigResources"] if each["ResourceName"] == name]
    return reply | {"ConfigResources": ours}


@exercise("FindCoordinator")
def _(side, name, call):
    Group(side, name)
    return call(Key=name, CoordinatorKeys=[name])


@exercise("JoinGroup")
def _(side, name, call):
    Group(side, name)
    request = {"GroupId": name, "SessionTimeoutMs": 60_000, "RebalanceTimeoutMs": 60_000}
    request["ProtocolType"] = "consumer"
    request["Protocols"] = [{"Name": "range", "Metadata": subscription("events")}]
    reply = call(**request)
    first = reply["ErrorCode"]
    return {"first": first} | (call(MemberId=reply["MemberId"], **request) if first else reply)


@exercise("SyncGroup")
def _(side, name, call):
    member = ClassicMember(Group(side, name))
    ok(member.join())
    who = {"GroupId": name, "GenerationId": member.generation, "MemberId": member.id}
    assignments = [{"MemberId": member.id, "Assignment": b"mine"}]
    return call(**who, ProtocolType="consumer", ProtocolName="range", Assignments=assignments)


@exercise("Heartbeat")
def _(side, name, call):
    member = stable_member(side, name)
    return call(GroupId=name, GenerationId=member.generation, MemberId=member.id)


@exercise("LeaveGroup")
def _(side, name, call):
    member = stable_member(side, name)
    reply = call(GroupId=name, MemberId=member.id, Members=[{"MemberId": member.id}])
    return reply | {"afterwards": member.heartbeat()}


@exercise("DescribeGroups")
def _(side, name, call):
    member = ClassicMember(Group(side, name), Protocols=[{"Name": "range", "Metadata": b"?"}])
    member.settle_alone()
    return call(Groups=[name, f"{name}-absent"])


@exercise("ListGroups")
def _(side, name, call):
    stable_member(side, name)
    reply = call()
    return reply | {"Groups": [group for group in reply["Groups"] if group["GroupId"] == name]}


@exercise("DeleteGroups")
def _(side, name, call):
    group_with_an_offset(side, name)
    return call(GroupsNames=[name])


@exercise("OffsetCommit")
def _(side, name, call):
    topic = group_with_an_offset(side, name)
    commits = [{"CommittedOffset": 6, "CommittedMetadata": "def"}]
    reply = call(GroupId=name, Topics=[{"Name": name, "TopicId": topic.id, "Partitions": commits}])
    return reply | {"stored": Group(side, name).committed()[name, 0]}


@exercise("OffsetFetch")
def _(side, name, call):
    topic = group_with_an_offset(side, name)
    asked = {"Name": name, "PartitionIndexes": [0]}
    groups = [{"GroupId": name, "Topics": [asked | {"TopicId": topic.id}]}]
    return call(GroupId=name, Topics=[asked], Groups=groups)


@exercise("OffsetDelete")
def _(side, name, call):
    group_with_an_offset(side, name)
    return call(GroupId=name, Topics=[{"Name": name, "Partitions": [{"PartitionIndex": 0}]}])


@exercise("ConsumerGroupHeartbeat")
def _(side, name, call):
    Group(side, name)
    subscribed = {"SubscribedTopicNames": [name], "TopicPartitions": []}
    return call(GroupId=name, MemberId="A" * 22, RebalanceTimeoutMs=60_000, **subscribed)


@exercise("ConsumerGroupDescribe")
def _(side, name, call):
    side.create_topic(name)
    member = Member(Group(side, name))
    member.join(name)
    share_out([member], 1)
    return call(GroupIds=[name])


@exercise("ShareGroupHeartbeat")
def _(side, name, call):
    Group(side, name)
    return call(**share_heartbeat(name, 0), SubscribedTopicNames=[name])


@exercise("ShareGroupDescribe")
def _(side, name, call):
    joining = share_heartbeat(name, 0) | {"SubscribedTopicNames": [name]}
    ok(Group(side, name).call("ShareGroupHeartbeat", 1, **joining))
    return call(GroupIds=[name])


def open_share_session(side, name, fetch):
    """Returns the reply that brings the topic's one record, and what acknowledges it."""
    empty_share_group(side, name)
    topic = {"TopicId": side.topic(name).id, "Partitions": [{"PartitionIndex": 0}]}
    who = {"GroupId": name, "MemberId": "A" * 22}
    limits = {"MaxWaitMs": 1000, "MinBytes": 1, "MaxRecords": 10, "BatchSize": 10}

    def acquire():
        reply = ok(fetch(**who, **limits, Topics=[topic]))
        found = [p for each in reply["Responses"] for p in each["Partitions"]]
        return any(partition["AcquiredRecords"] for partition in found) and reply

    reply = wait.until("the record", acquire)
    topic["Partitions"][0]["AcknowledgementBatches"] = [{"AcknowledgeTypes": [1]}]
    return reply, who | {"ShareSessionEpoch": 1, "Topics": [topic]}


@exercise("ShareFetch")
def _(side, name, call):
    reply, _ = open_share_session(side, name, call)
    partition = reply["Responses"][0]["Partitions"][0]
    partition["Records"] = [record.value for record in batches.records_in(partition["Records"])]
    del partition["CurrentLeader"]
    return reply


@exercise("ShareAcknowledge")
def _(side, name, call):
    connection = side.connect()
    _, acceptance = open_share_session(side, name, partial(connection.call, "ShareFetch", 1))
    reply = call(**acceptance)
    del reply["Responses"][0]["Partitions"][0]["CurrentLeader"]
    return reply


@exercise("AlterShareGroupOffsets")
def _(side, name, call):
    return call(**empty_share_group(side, name))


@exercise("DescribeShareGroupOffsets")
def _(side, name, call):
    empty_share_group(side, name)
    reply = call(Groups=[{"GroupId": name, "Topics": [{"TopicName": name, "Partitions": [0]}]}])
    for key in ("LeaderEpoch", "Lag"):  # Kafka knows neither until a worker has fetched.
        reply["Groups"][0]["Topics"][0]["Partitions"][0].pop(key, None)
    return reply


@exercise("DeleteShareGroupOffsets")
def _(side, name, call):
    empty_share_group(side, name)
    return call(GroupId=name, Topics=[{"TopicName": name}])


ANY_ACL = {"ResourceTypeFilter": 1, "PatternTypeFilter": 1, "Operation": 1, "PermissionType": 1}


@exercise("DescribeAcls")
def _(side, name, call):
    return call(**ANY_ACL)


@exercise("CreateAcls")
def _(side, name, call):
    acl = {"ResourceType": 2, "ResourceName": name, "ResourcePatternType": 3, "Host": "*"}
    return call(Creations=[acl | {"Principal": "User:a", "Operation": 3, "PermissionType": 3}])


@exercise("DeleteAcls")
def _(side, name, call):
    return call(Filters=[ANY_ACL])


@exercise("DescribeUserScramCredentials")
def _(side, name, call):
    return call(Users=[{"Name": name}])


@exercise("AlterUserScramCredentials")
def _(side, name, call):
    return call(Deletions=[{"Name": name, "Mechanism": 1}])


@exercise("DescribeClientQuotas")
def _(side, name, call):
    return call(Components=[{"EntityType": "user", "MatchType": 0, "Match": name}])


@exercise("AlterClientQuotas")
def _(side, name, call):
    user = [{"EntityType": "user", "EntityName": name}]
    return call(Entries=[{"Entity": user, "Ops": [{"Key": "producer_byte_rate", "Remove": True}]}])


def test_each_advertised_api_has_an_exercise(guichet):
    assert advertised_by(guichet).keys() == EXERCISES.keys()


@pytest.fixture(scope="module")
def advertised(peers):
    return advertised_by(peers.get("guichet") or peers["kafka"])


@pytest.mark.parametrize("api", EXERCISES)
@differential
def test_every_version(side, api, advertised):
    """Sees each field of the reply once, with its values over all the versions."""
    fields = {}
    for version in advertised[api]:
        if api == "Produce" and version < 3:
            continue  # Neither broker serves these, which has a scenario of its own.
        name = f"{side.name}-{version}"
        with side.connect() as connection:
            reply = EXERCISES[api](side, name, partial(connection.call, api, version))
        for path, value in leaves(reply):
            text = render(value).replace(name, "NAME")
            fields.setdefault(path[1:], {}).setdefault(text, []).append(version)
    for path, values in fields.items():
        side.see(path, {text: f"v{found[0]}-{found[-1]}" for text, found in values.items()})
