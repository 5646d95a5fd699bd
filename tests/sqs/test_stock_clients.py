"""Six stock clients at once, with only their endpoint changed, through a kill and a roll."""

import pytest

from harness import aws
from harness.cluster import Cluster
from harness.secured import SecuredCluster
from harness.service import Service
from sqs.queues import Api


def test_every_job_is_done_through_a_kill_and_a_rolling_restart(tmp_path):
    with Cluster(tmp_path / "cluster", http=True) as cluster:
        strike_and_account(cluster, tmp_path / "clients", aws.OPEN)


@pytest.mark.soak
def test_the_same_with_tls_and_signatures(tmp_path):
    with SecuredCluster(tmp_path / "cluster", http=True) as cluster:
        login = cluster.user("jobs", create=list(aws.CLIENTS))
        access = aws.Access(cluster.sqs_keys(login.user), login.ca)
        strike_and_account(cluster, tmp_path / "clients", access)


def strike_and_account(cluster, directory, access):
    scheme = "https" if access.ca else "http"
    with (
        Service(cluster.brokers) as service,
        aws.Fleet(directory, f"{scheme}://{service.address}", aws.CLIENTS, access) as fleet,
    ):
        with fleet.fed(every_s=0.5):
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
            Api.of(cluster.brokers, **access._asdict()).open(client).await_counts()

        assert len(service.connections) == len(cluster.brokers)
        with fleet.accounts() as accounts:
            for client, account in accounts.items():
                print(f"{client}: {account.summary()}", *account.warnings, sep="\n  ")
                assert (list(account.broken_promises()), account.unsent) == ([], {}), client
