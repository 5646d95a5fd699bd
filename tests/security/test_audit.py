"""The audit log says who was turned away and who destroyed what, and no flood hides that."""

from dataclasses import replace

import pytest

from harness import paths, processes
from harness.client import GROUP, TOPIC, Client, Refused
from harness.cluster import resource
from harness.connection import Connection, LoginRefused
from security.audit import lines

AWKWARD = 'shop-"}\n{"audit":"forged"}\x1b[2J\u202e'
FLOOD = 300


def test_each_act_has_its_line_though_another_client_floods_the_log(secured, tmp_path):
    cluster = secured(1)
    orders = resource("Topic", "orders", partitions=1)
    billing = resource("ShareGroup", "billing", topics=["orders"])
    cluster.apply(orders, billing)
    cluster.apply(orders, billing)
    cluster.client.produce("orders", [b"a", b"b"])
    login = cluster.user("shop", create=["shop-*"])
    shop = Client(cluster.bootstrap, login)

    with Client(cluster.bootstrap, cluster.user("nobody")).connect() as nobody:
        for _ in range(FLOOD):
            nobody.call("DeleteTopics", 5, TopicNames=["orders"])
    for wrong in (replace(login, password="wrong"), replace(login, user=login.password)):
        with pytest.raises(LoginRefused):
            Connection(cluster.bootstrap, login=wrong)
    (token := tmp_path / "wrong-token").write_text("wrong")
    target = ["--admin", cluster.brokers[0].peer_address, "--peer-tls-dir", cluster.mounted]
    processes.run([paths.GUICHET, "status", *target, "--token-file", token], check=False)
    for client in (shop, cluster.client):
        with pytest.raises(Refused):
            client.delete_topic("orders")

    shop.create_topic("shop-a")
    shop.produce("shop-a", [b"a"])
    shop.delete_records("shop-a", 1)
    shop.configure(TOPIC, "shop-a", {"retention.ms": 5000})
    shop.configure(GROUP, AWKWARD, {"share.delivery.count.limit": 3})
    shop.add_partitions("shop-a", 2)
    offsets = [{"TopicName": "shop-a", "Partitions": [{"PartitionIndex": 0, "StartOffset": 1}]}]
    shop.call("AlterShareGroupOffsets", 0, GroupId="shop-g", Topics=offsets)
    shop.call("DeleteShareGroupOffsets", 0, GroupId="shop-g", Topics=[{"TopicName": "shop-a"}])
    shop.call("DeleteGroups", 2, GroupsNames=["shop-g", "shop-missing"])
    shop.delete_topic("shop-a")
    cluster.guichet("skip", "billing", "--topic=orders", "--partition=0", "--offset=0", "--yes")
    cluster.guichet("rewind", "billing", "--to=earliest", "--yes")
    cluster.guichet("undeclare", "topic", "orders")
    cluster.brokers[0].stop()

    def seen(**fields):
        return [(it["audit"], it.get("target")) for it in lines(cluster, **fields)]

    assert seen(user="shop", via="kafka", host="127.0.0.1", client="raw") == [
        ("failed-login", None),
        ("refusal", "orders"),
        ("delete-records", "shop-a"),
        ("alter-settings", "topic shop-a"),
        ("alter-settings", f"group {AWKWARD}"),
        ("add-partitions", "shop-a"),
        ("rewind", "shop-g"),
        ("delete-offsets", "shop-g"),
        ("delete-group", "shop-g"),
        ("delete-topic", "shop-a"),
    ]
    assert lines(cluster, target="topic shop-a")[0]["detail"] == "retention.ms: 604800000 -> 5000"
    assert seen(user=None, via="kafka") == [("failed-login", None)]
    assert seen(user="admin") == [("refusal", "orders")]
    by_token = seen(via="admin", host="127.0.0.1")
    assert by_token.count(("declare", "topic orders")) == 1
    assert ("failed-login", None) in by_token
    assert by_token[-3:] == [("skip", "billing"), ("rewind", "billing"), ("undeclare", "topic orders")]

    flood = lines(cluster, user="nobody")
    assert len(flood) < FLOOD and sum(it.get("left_out", 1) for it in flood) == FLOOD
    assert not {"\x1b", "\u202e"} & set(cluster.brokers[0].log.read_text())
