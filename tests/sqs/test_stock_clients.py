"""Six stock clients at once, with only their endpoint changed, through a kill and a roll."""

from harness import aws
from harness.cluster import Cluster
from harness.service import Service
from sqs.queues import Api


def test_every_job_is_done_through_a_kill_and_a_rolling_restart(tmp_path):
    with (
        Cluster(tmp_path / "cluster", http=True) as cluster,
        Service(cluster.brokers) as service,
        aws.Fleet(tmp_path / "clients", service.endpoint, aws.CLIENTS) as fleet,
    ):
        with fleet.fed(every_s=0.4):
            fleet.await_progress()
            cluster.await_in_sync()
            victim = cluster.leader("celery")
            victim.kill()
            fleet.await_progress()
            with service.without(victim):
                victim.restart()
            for broker in cluster.brokers:
                cluster.await_in_sync()
                with service.without(broker):
                    broker.stop()
                    broker.restart()
            fleet.await_progress()
        fleet.await_finished()
        for client in aws.CLIENTS:
            Api.of(cluster.brokers).open(client).await_counts()

        assert len(service.connections) == len(cluster.brokers)
        with fleet.accounts() as accounts:
            for client, account in accounts.items():
                print(f"{client}: {account.summary()}", *account.warnings, sep="\n  ")
                assert (list(account.broken_promises()), account.unsent) == ([], {}), client
