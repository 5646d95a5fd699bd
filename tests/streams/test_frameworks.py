"""Kafka Streams and Spring get exact results through a broker's death, with few rights."""

import random
import re
from collections import Counter, defaultdict

import pytest

from harness import wait
from harness.client import TOPIC, UNSETTLED, Client, Refused
from harness.cluster import resource
from harness.errors import Error
from harness.secured import SecuredCluster
from harness.transactors import Transactors, coordinator_id
from streams.pipeline import PARTITIONS, Pipeline

WORDS = [f"word{n}" for n in range(20)]
WORDS_IN_A_LINE = 4
PLAIN_RIGHTS = {"consume": [{"group": "wordcount", "topics": ["lines"]}], "produce": ["counts"]}
RIGHTS = {**PLAIN_RIGHTS, "transactionalIds": ["wordcount-*"], "create": ["wordcount*"]}


def line(number):
    return ",".join(random.Random(number).choices(WORDS, k=WORDS_IN_A_LINE))


def declare_topics(cluster):
    cluster.apply(*(resource("Topic", name, partitions=PARTITIONS) for name in ("lines", "counts")))
    for name in ("lines", "counts"):
        cluster.client.settled_topic(name, PARTITIONS)


def start_counting(pipeline, login, state):
    settings = {
        "application.id": "wordcount",
        "processing.guarantee": "exactly_once_v2",
        "state.dir": state,
        # Every step of every count is written, so a word that counted twice or never shows.
        "statestore.cache.max.bytes": 0,
        "repartition.purge.interval.ms": 1000,
    }
    arguments = {"from": "lines", "to": "counts", **login.arguments(), **settings}
    return pipeline.drivers.start("streams", "count", arguments)


def transaction_coordinator(cluster):
    """Streams makes up its transactional id, which only the coordinator then lists."""

    def find():
        for broker in cluster.brokers:
            listed = cluster.client.call("ListTransactions", 0, to=broker.address)
            if any(
                it["TransactionalId"].startswith("wordcount-") for it in listed["TransactionStates"]
            ):
                return broker
        return None

    return wait.until("the application's coordinator", find)


@pytest.mark.parametrize("crashes", [False, pytest.param(True, marks=pytest.mark.soak)])
def test_streams_counts_words_exactly_as_a_user_who_is_no_admin(tmp_path, crashes):
    with SecuredCluster(tmp_path / "cluster") as cluster:
        declare_topics(cluster)
        login, admin = cluster.user("wordcount", **RIGHTS), cluster.client
        with Pipeline(tmp_path, admin, "lines", "counts", line, WORDS_IN_A_LINE) as pipeline:
            application = start_counting(pipeline, login, tmp_path / "state")
            pipeline.flow(application)
            pipeline.flow_without(cluster, transaction_coordinator(cluster), application)
            if crashes:
                # Its successor has another transactional id, and only the changelog to start from.
                pipeline.flow(application)
                application.kill()
                application = start_counting(pipeline, login, tmp_path / "new-state")
                pipeline.flow(application)
            pipeline.drain(application)
            pipeline.await_offsets("wordcount")

            steps = defaultdict(list)
            for records in pipeline.results().values():
                for word, count in records:
                    steps[word].append(int(count))
            totals = Counter(word for job in pipeline.jobs for word in job.action.split(","))
            assert steps == {word: list(range(1, total + 1)) for word, total in totals.items()}

            assert admin.config(TOPIC, "wordcount-counts-changelog")["cleanup.policy"] == "compact"
            wait.until(
                "Streams to trim its repartition topic",
                lambda: admin.start_offset("wordcount-words-repartition"),
                ignoring=UNSETTLED,
            )
            application.healthy()


def refusal(call, *arguments):
    with pytest.raises(Refused) as raised:
        call(*arguments)
    return raised.value.error


def test_a_user_transacts_and_creates_only_under_its_own_names(tmp_path):
    with SecuredCluster(tmp_path / "cluster", 1) as cluster:
        declare_topics(cluster)
        entitled, plain = cluster.user("wordcount", **RIGHTS), cluster.user("plain", **PLAIN_RIGHTS)

        with Transactors(tmp_path / "drivers", cluster.client) as drivers:

            def start(library, login, id):
                names = {"id": id, "group": "wordcount", "from": "lines", "to": "counts"}
                return drivers.start(library, "transform", {**login.arguments(), **names})

            start("librdkafka", entitled, "wordcount-1").until("the start", lambda it: it.ready)
            for library, login, id in [
                ("java", plain, "wordcount-2"),
                ("franz", plain, "wordcount-2"),
                ("librdkafka", plain, "wordcount-2"),
                ("librdkafka", entitled, "wordcount"),
            ]:
                driver = start(library, login, id)
                (cause,) = wait.until("a refusal", lambda it=driver: it.reports.fatal)
                expected = "TRANSACTIONAL_ID_AUTHORIZATION_FAILED|TransactionalIdAuthorization"
                assert re.search(expected, cause), cause

        own, other = Client(cluster.bootstrap, entitled), Client(cluster.bootstrap, plain)
        own.create_topic("wordcount-scratch")
        own.produce("wordcount-scratch", [b"mine"])
        assert [record.value for record in own.read("wordcount-scratch")] == [b"mine"]
        denied = Error.TOPIC_AUTHORIZATION_FAILED
        assert refusal(own.create_topic, "my-wordcount") == denied
        assert refusal(own.delete_topic, "counts") == denied
        assert refusal(other.create_topic, "wordcount-other") == denied
        assert refusal(other.delete_topic, "wordcount-scratch") == denied
        own.delete_topic("wordcount-scratch")
        left = cluster.client.call("Metadata", 12, Topics=None)["Topics"]
        assert {it["Name"] for it in left if not it["IsInternal"]} == {"lines", "counts"}


def test_spring_rolls_back_and_commits_exactly_while_its_coordinator_is_killed(cluster, tmp_path):
    cluster.client.create_topic("orders", PARTITIONS)
    with Pipeline(tmp_path, cluster.client, "orders", "invoices") as pipeline:
        application = pipeline.transformer("spring", "billing-")
        assert cluster.client.topic("invoices").partitions == PARTITIONS
        assert cluster.client.config(TOPIC, "invoices")["retention.ms"] == "86400000"

        pipeline.flow(application)
        held = pipeline.hold(application)
        # Spring numbers its producers after the prefix.
        coordinator = cluster.brokers[coordinator_id(cluster.client, "billing-0")]
        pipeline.flow_without(cluster, coordinator, application)
        assert application.reports.states[held] == "committed"
        pipeline.check_exactly_once(application)
        rollbacks = sum(job.action == "abort" for job in pipeline.jobs)
        assert len(application.reports.named("aborted")) >= rollbacks
