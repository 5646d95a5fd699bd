"""The `guichet` command with a user's own login, as from a laptop, and pausing a group."""

import json

from harness import paths, processes, wait
from harness.certificates import Authority
from harness.cluster import resource
from harness.share import Member, values
from security.audit import lines
from sqs.queues import Api, bodies

ORDERS = resource("Topic", "orders", partitions=2)
BILLING = resource("ShareGroup", "billing", topics=["orders"])


class Laptop:
    def __init__(self, cluster, user, password_file=None, ca=None):
        self.flags = [
            *("--url", f"https://{cluster.brokers[0].http_address}", "--user", user),
            *("--password-file", password_file or cluster.passwords / user),
            *("--ca-file", ca or cluster.authority.certificate),
        ]

    def run(self, command, check=True):
        return processes.run([paths.GUICHET, *command.split(), *self.flags], check=check)

    def says(self, command):
        return self.run(command).stdout

    def refusal(self, command):
        done = self.run(command, check=False)
        assert (done.returncode, done.stdout) == (1, ""), done
        return done.stderr

    def groups(self):
        return [row["group"] for row in json.loads(self.says("top --once --json --interval=100ms"))]


def test_a_user_does_what_its_rights_cover_and_each_act_has_its_line(secured, tmp_path):
    cluster = secured(2, http=True)
    cluster.admit(shop={})
    groups = [resource("ShareGroup", name, topics=["orders"]) for name in ("mail", "shop.own")]
    cluster.apply(ORDERS, BILLING, *groups)
    cluster.user("ann", operate=["bill*"], produce=["orders"])
    cluster.user("bob", observe=["*"])
    cluster.user("eve", tenant="shop", operate=["shop.*"])
    ann, bob, eve = (Laptop(cluster, name) for name in ("ann", "bob", "shop_eve"))

    # Each broker leads one partition, so one of each pair of calls is passed on.
    for partition in (0, 1):
        ann.run(f"send orders first second -p {partition}")
        assert "skipped 1 record" in ann.says(f"skip billing -p {partition} -o 0 --yes")
    peeked = ann.says("peek orders --group billing")
    assert (peeked.count("second"), peeked.count("first")) == (2, 0)
    assert "`consume`" in ann.refusal("peek orders")
    assert "`observe`" in ann.refusal("status --group mail")
    assert ann.groups() == ["billing"]
    assert json.loads(ann.says("status --group billing --json"))["figures"]["backlog"] == 2
    assert "not shown" in ann.says("status")

    assert bob.groups() == ["billing", "mail", "shop.own"]
    status = json.loads(bob.says("status --json"))
    assert (len(status["brokers"]), status["tenants"]) == (2, [])
    for command, right in [
        ("peek orders --group billing", "`operate` or `consume`"),
        ("skip billing -p 0 -o 1 --yes", "`operate`"),
        ("pause billing", "`operate`"),
        ("send orders forged", "`produce`"),
        ("recover", "the cluster's token"),
    ]:
        assert right in bob.refusal(command), command

    assert eve.groups() == ["shop.own"]
    assert "`observe`" in eve.refusal("top billing")
    absent = eve.refusal("status --topic absent")
    assert absent.replace("absent", "orders") == eve.refusal("peek orders --group shop.own")

    def seen(user):
        found = lines(cluster, user=user, via="command", host="127.0.0.1")
        return [(it["audit"], it.get("target"), it.get("records")) for it in found]

    assert seen("ann") == [
        *2 * [("send", "orders", 2), ("skip", "billing", 1)],
        ("refusal", "orders", None),
        ("refusal", "mail", None),
    ]
    assert [event for event, _, _ in seen("bob")] == 5 * ["refusal"]
    assert lines(cluster, audit="skip", via="admin") == []

    password = (cluster.passwords / "ann").read_text().strip()
    (kept := tmp_path / "kept").write_text(f"\ufeff{password}\r\n")
    ann = Laptop(cluster, "ann", kept)
    cluster.user("ann", observe=["billing"])
    assert "user ann may not act" in ann.refusal("pause billing")
    (cluster.passwords / "ann").unlink()
    cluster.user("ann", operate=["billing"])
    assert "the password is wrong" in ann.refusal("status")
    assert len(lines(cluster, audit="failed-login", user="ann", via="command")) == 1
    cluster.admit()
    assert "the password is wrong" in eve.refusal("status")

    # As through a tunnel, the certificate does not name the host that is dialled.
    assert bob.says("status --tls-server-name guichet-peer")
    assert "--tls-server-name" in bob.refusal("status --tls-server-name elsewhere.test")
    stranger = Authority(tmp_path / "stranger").certificate
    assert "--ca-file" in Laptop(cluster, "bob", ca=stranger).refusal("status")
    bob.flags = [*bob.flags[:2], *bob.flags[-2:]]
    assert "give --user" in bob.refusal("status")


def test_a_pause_holds_every_worker_through_a_declaration_and_a_restart(secured):
    cluster = secured(1, http=True)
    orders = resource("Topic", "orders", partitions=1)
    cluster.apply(orders, BILLING)
    cluster.user("ann", operate=["billing"])
    ann = Laptop(cluster, "ann")
    ann.run("pause billing")
    cluster.client.produce("orders", values(2))

    cluster.apply(resource("ShareGroup", "billing", topics=["orders"], paused=True))
    assert "`paused` to false in its ShareGroup" in ann.refusal("resume billing")
    cluster.apply(BILLING)
    cluster.restart()
    assert "paused by ann" in ann.says("top --once --interval=100ms")
    assert "by ann" in ann.says("status --group billing")

    keys, ca = cluster.sqs_keys("admin"), cluster.authority.certificate
    queue = Api.of(cluster.brokers, keys=keys, ca=ca).open("billing")
    worker = Member(cluster.client, "billing", cluster.client.topic("orders")).join()
    assert (worker.drain(quiet_s=0), queue.receive()) == ({}, [])

    ann.run("resume billing")
    assert bodies(queue.take(1)) == [values(1)[0].decode()]
    assert list(wait.until("the other job", lambda: worker.fetch().held)) == [1]
    assert cluster.status("--group", "billing")["pausedBy"] is None
    assert [it["audit"] for it in lines(cluster, user="ann")] == ["pause", "resume"]
    assert "no share group" in cluster.guichet("pause", "absent", check=False).stderr
