"""Who may speak to a broker as a peer, and a peer that stops without a word."""

from harness import paths, processes, wait
from harness.client import UNSETTLED


def test_an_admin_call_with_another_token_is_refused(make_cluster, tmp_path):
    [broker] = make_cluster(1).brokers
    (tmp_path / "wrong").write_text("wrong")
    admin = ["--admin", broker.peer_address, "--token-file", tmp_path / "wrong"]
    refused = processes.run([paths.GUICHET, "status", *admin], check=False)
    assert refused.returncode != 0
    assert "token" in refused.stderr


def test_a_broker_is_no_peer_until_it_has_the_clusters_token(cluster, tmp_path):
    stranger, member = cluster.brokers[2], cluster.brokers[0]
    stranger.kill()
    own_token = tmp_path / "own-token"
    own_token.write_text("another")
    stranger.command[stranger.command.index("--token-file") + 1] = str(own_token)
    stranger.start()

    wait.until("the refusal", lambda: "is not this cluster's" in stranger.log.read_text())
    assert [broker["live"] for broker in cluster.status(via=member)["brokers"]] == [
        True,
        True,
        False,
    ]

    own_token.write_text(cluster.token_file.read_text() + "\n")
    cluster.await_in_sync()
    assert all(broker["live"] for broker in cluster.status(via=member)["brokers"])


def test_a_frozen_leader_is_replaced_and_never_reports_a_stale_end(cluster):
    cluster.client.create_topic("orders")
    cluster.client.produce("orders", [b"before"])
    frozen = cluster.leader("orders")
    asked = [{"Name": "orders", "Partitions": [{"PartitionIndex": 0, "Timestamp": -1}]}]
    with cluster.client.connect(frozen.address) as connection:
        frozen.pause()
        cluster.leader("orders")
        assert cluster.client.produce("orders", [b"meanwhile"]) == 1
        frozen.resume()
        reply = connection.call("ListOffsets", 7, ReplicaId=-1, Topics=asked)
    answer = reply["Topics"][0]["Partitions"][0]
    assert answer["ErrorCode"] or answer["Offset"] == 2

    cluster.await_in_sync()
    records = wait.until("the records", lambda: cluster.client.read("orders"), ignoring=UNSETTLED)
    assert [record.value for record in records] == [b"before", b"meanwhile"]
