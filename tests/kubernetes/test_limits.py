"""Pods that run short of disk or of memory."""

import json

import pytest

from harness.kubernetes import broker_cluster, broker_user, share_group, topic, until
from harness.lab_store import SOURCE, forwarding_to, give_keys
from harness.traffic import under_load
from harness.workers import Crew, jobs

MAIN = "brokercluster/main"
MIB = 2**20


def test_a_filling_volume_is_reported_and_a_full_one_emptied_by_editing_a_topic(space, crew):
    # The lab's volumes share the machine's disk, so the broker's data goes to a small tmpfs.
    broker = {
        "name": "broker",
        "env": [{"name": "GUICHET_DATA_DIR", "value": "/small"}],
        "volumeMounts": [{"name": "small", "mountPath": "/small"}],
    }
    small = {"name": "small", "emptyDir": {"medium": "Memory", "sizeLimit": "64Mi"}}
    template = {"spec": {"containers": [broker], "volumes": [small]}}
    space.apply(broker_cluster(replicas=1, podTemplate=template), topic("bulk", partitions=1))
    space.until_ready("topic/bulk")
    space.until_calm()

    crew.produce("python", "bulk", jobs(80, "first"), size=MIB // 2)
    assert "main-0" in space.until_reason(MAIN, "Degraded", "DiskFilling")
    producer = crew.producer("python", "bulk", size=MIB // 2)
    producer.send(jobs(40, "second"))
    space.until_reason(MAIN, "Stalled", "DiskFull")
    space.until_ready(MAIN)

    space.edit("topic/bulk", retention={"time": "1ms"})
    producer.finish()
    assert (len(crew.ledger.sent), crew.ledger.unsent) == (120, {})
    space.until_calm()


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_brokers_limited_to_256_mib_live_through_ten_times_the_usual_load(
    kubernetes, store, space, tmp_path
):
    give_keys(space)
    features = {"security": {}, "archive": {**SOURCE, "interval": "5s"}}
    limits = {"limits": {"memory": "256Mi"}}
    space.apply(
        broker_cluster(resources=limits, podTemplate=forwarding_to(store), **features),
        topic("orders", partitions=6),
        topic("bulk", partitions=6, retention={"sizePerPartition": "64Mi"}),
        topic("deep", partitions=6),
        topic("mail"),
        share_group("billing", "orders", maxInFlight=1000),
        share_group("deep", "deep", ordering="Key"),
        share_group("mail", "mail"),
        broker_user("admin", admin=True),
    )
    space.until_ready("topic/bulk", "sharegroup/billing", "sharegroup/deep", "brokeruser/admin")
    space.until_calm()
    pods = space.uids("pods")

    def inside(pod, command):
        return space.kubectl("exec", pod, "-cbroker", "--", "sh", "-c", command)

    limit = "cat /sys/fs/cgroup/memory.max || cat /sys/fs/cgroup/memory/memory.limit_in_bytes"
    assert int(inside("main-0", limit)) == 256 * MIB

    secret, login = space.secret("admin"), space.login("admin", tmp_path)
    (tmp_path / "secret.json").write_text(json.dumps(secret | {"ca": login["ca"]}))
    with (
        Crew(tmp_path, secret["bootstrap.servers"], prefix=kubernetes.prefix, login=login) as crew,
        under_load(space, crew),
    ):
        done = json.loads(kubernetes.python("-m", "harness.flood", tmp_path / "secret.json", "10"))
    print(done, [inside(pod, "grep VmHWM /proc/1/status") for pod in pods])
    statuses = [pod["status"]["containerStatuses"][0] for pod in space.get("pods")["items"]]
    assert [status["restartCount"] for status in statuses] == [0, 0, 0], statuses
    assert space.uids("pods") == pods
    assert all(done.values()), done
    for confirmed, end in zip(done["batches"], done["ends"], strict=True):
        assert 0 < confirmed <= end
    until(
        "the deep queue", lambda: space.status("sharegroup/deep").get("backlog", 0) >= done["deep"]
    )
    space.until_calm()
