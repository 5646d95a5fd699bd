"""What Kafka's tools and consoles see of users, and of the APIs that Guichet does not have."""

import re

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from harness import codec, java
from harness.client import Client
from harness.errors import Error
from harness.secured import BOTH


@pytest.fixture
def cluster(secured):
    cluster = secured(1, mode=BOTH)
    cluster.user("shop", produce=["orders", "logs-*"])
    cluster.user("biller", consume=[{"group": "billing", "topics": ["*"]}])
    return cluster


def test_kafkas_tools_show_what_resources_grant(cluster):
    def run(tool, words):
        return java.tool(tool, cluster.brokers[0].plaintext_address, *words.split()).stdout

    listed = set()
    for block in run("AclCommand", "--list").split("Current ACLs")[1:]:
        resource = re.search(r"resourceType=(\w+), name=(\S+), patternType=(\w+)", block).groups()
        for user, operation in re.findall(
            r"User:(\w+), host=\*, operation=(\w+), \S+=ALLOW", block
        ):
            listed.add((user, operation, *resource))
    assert {each for each in listed if not each[1].startswith("DESCRIBE")} == {
        ("admin", "ALL", "CLUSTER", "kafka-cluster", "LITERAL"),
        ("admin", "ALL", "GROUP", "*", "LITERAL"),
        ("admin", "ALL", "TOPIC", "*", "LITERAL"),
        ("admin", "ALL", "TRANSACTIONAL_ID", "*", "LITERAL"),
        ("biller", "READ", "GROUP", "billing", "LITERAL"),
        ("biller", "READ", "TOPIC", "*", "LITERAL"),
        ("shop", "WRITE", "TOPIC", "logs-", "PREFIXED"),
        ("shop", "WRITE", "TOPIC", "orders", "LITERAL"),
    }
    described = run("ConfigCommand", "--describe --entity-type users --entity-name shop")
    assert re.findall(r"(SCRAM-SHA-\d+)=iterations=\d+", described) == [
        "SCRAM-SHA-256",
        "SCRAM-SHA-512",
    ]


def test_filters_find_as_in_kafka_and_a_change_is_sent_to_the_resource(cluster):
    admin = AdminClient({"bootstrap.servers": cluster.brokers[0].plaintext_address})

    def found(name, pattern, principal=None, operation="any", permission="any"):
        wanted = AclBindingFilter("topic", name, pattern, principal, None, operation, permission)
        return {(acl.principal[5:], acl.name) for acl in admin.describe_acls(wanted).result()}

    assert found("logs-1", "match") == {("shop", "logs-"), ("biller", "*"), ("admin", "*")}
    assert found("logs-1", "any") == found("logs-", "literal") == set()
    assert found(None, "prefixed") == {("shop", "logs-")}
    assert found(None, "any", "User:shop") == {("shop", "logs-"), ("shop", "orders")}
    assert found(None, "any", operation="read") == {("biller", "*")}
    assert found(None, "any", permission="deny") == set()

    acl = ("topic", "orders", "literal", "User:shop", "*", "write", "allow")
    scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
    for futures in (
        admin.create_acls([AclBinding(*acl)]),
        admin.delete_acls([AclBindingFilter(*acl)]),
        admin.alter_user_scram_credentials([UserScramCredentialUpsertion("shop", scram, b"new")]),
    ):
        [future] = futures.values()
        with pytest.raises(
            KafkaException, match=r"POLICY_VIOLATION.*shop is declared by a BrokerU"
        ):
            future.result()
    assert ("shop", "orders") in found("orders", "literal")

    names = [{"Name": name} for name in ("biller", "nobody", "shop", "shop")]
    results = cluster.client.call("DescribeUserScramCredentials", 0, Users=names)["Results"]
    assert [each["ErrorCode"] for each in results] == [
        Error.NONE,
        Error.RESOURCE_NOT_FOUND,
        Error.DUPLICATE_RESOURCE,
    ]


def test_an_api_that_is_not_advertised_gets_an_error_and_keeps_its_connection(guichet):
    directories = [{"Path": "/other", "Topics": [{"Name": "a", "Partitions": [0]}]}]
    requests = {
        "AlterReplicaLogDirs": {"Dirs": directories},
        **{f"{verb}DelegationToken": {} for verb in ("Create", "Renew", "Expire", "Describe")},
        **{api: {} for api in ("DescribeQuorum", "UpdateFeatures")},
        **{api: {} for api in ("UnregisterBroker", "AddRaftVoter", "RemoveRaftVoter")},
    }
    with Client(guichet).connect() as connection:
        for api, fields in requests.items():
            for version in codec.versions(codec.spec(f"{api}Request")["validVersions"]):
                reply = connection.call(api, version, **fields)
                assert re.search(r"'ErrorCode': [1-9]", str(reply)), (api, version, reply)
        advertised = {api["ApiKey"] for api in connection.call("ApiVersions", 2)["ApiKeys"]}
    assert not advertised & {codec.api_keys()[api] for api in requests}
