"""Stock clients consume, transform and produce exactly once, in both protocols of transactions."""

import re

import pytest

from harness import batches, wait
from harness.client import Client, ok, unique_name
from harness.transactors import OLDER_PROTOCOL, SECOND_VERSION, coordinator_id
from streams import log
from streams.pipeline import PARTITIONS, Pipeline

# JVMs are dear, and librdkafka has the older protocol too.
LIBRARIES = [
    pytest.param(library, marks=[pytest.mark.soak] if library == "java3" else [])
    for library in (*SECOND_VERSION, *OLDER_PROTOCOL)
]


def new_pipeline(directory, client):
    source, sink = (client.create_topic(unique_name(), PARTITIONS).name for _ in range(2))
    return Pipeline(directory, client, source, sink)


@pytest.mark.parametrize("rounds", [1, pytest.param(5, marks=pytest.mark.soak)])
@pytest.mark.parametrize("library", LIBRARIES)
def test_each_input_comes_out_once_while_every_broker_is_killed_in_turn(
    cluster, tmp_path, library, rounds
):
    with new_pipeline(tmp_path, cluster.client) as pipeline:
        transformer = pipeline.transformer(library, "transformer")
        for _ in range(rounds):
            pipeline.flow(transformer)
            held = pipeline.hold(transformer)
            coordinator = cluster.brokers[coordinator_id(cluster.client, "transformer")]
            pipeline.flow_without(cluster, coordinator, transformer)
            # franz-go aborts by itself if its heartbeat before a commit fails.
            assert transformer.reports.states[held] == "committed" or library == "franz"
            for other in cluster.brokers:
                if other is not coordinator:
                    pipeline.flow_without(cluster, other, transformer)
        pipeline.check_exactly_once(transformer)


def epochs_by_transaction(client, topic):
    fetched = batches.parse(ok(log.fetch(client, topic, 0))["Records"])
    control = 0x20
    return {
        batch.records[0].value.split()[1].decode(): batch.producer_epoch
        for batch in fetched
        if not batch.attributes & control
    }


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_second_instance_fences_a_zombie_and_does_its_work_again(guichet, tmp_path, library):
    client, id = Client(guichet), unique_name()
    with new_pipeline(tmp_path, client) as pipeline:
        zombie = pipeline.transformer(library, id)
        pipeline.flow(zombie)
        pipeline.drain(zombie)
        held = pipeline.hold(zombie)

        # Only the second version raises the epoch at each end, so this shows which one is in use.
        epochs = epochs_by_transaction(client, pipeline.sink)
        assert len(epochs) > 1
        assert len(set(epochs.values())) == (len(epochs) if library in SECOND_VERSION else 1)

        successor = pipeline.transformer(library, id)
        successor.release()
        zombie.release()
        (cause,) = wait.until("the zombie to give up", lambda: zombie.reports.fatal)
        assert re.search("(?i)fenced|old epoch", cause), cause
        assert zombie.reports.states[held] == "committing"

        pipeline.flow(successor)
        pipeline.check_exactly_once(zombie, successor)
