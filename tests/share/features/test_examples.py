"""The examples in docs/queues.md and docs/headers.md, as they are printed there."""

import re
import shlex

import yaml

from harness import paths
from harness.client import GROUP
from harness.cluster import resource

PAGES = "".join((paths.ROOT / "docs" / page).read_text() for page in ("queues.md", "headers.md"))
SETTINGS = {
    "startFrom": {"share.auto.offset.reset": "earliest"},
    "maxInFlightPerPartition": {"share.partition.max.record.locks": "5000"},
    "rateLimit": {"guichet.rate.limit.records": "50", "guichet.max.in.flight": "20"},
    "deliveryLimit": {"share.delivery.count.limit": "8", "guichet.retry.max.delay.ms": "300000"},
    "lockDuration": {"share.record.lock.duration.ms": "7200000"},
    "ordering": {"guichet.ordering": "key"},
    "deadLetter": {"errors.deadletterqueue.topic.name": "billing-failed"},
    "retainUnsettled": {"guichet.retain.unsettled": "true"},
    "paused": {"guichet.paused": "true"},
}
"""What each fragment comes to, by its first field."""


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES, re.MULTILINE | re.DOTALL)


def test_each_fragment_sets_what_it_says(make_cluster):
    cluster = make_cluster(1)
    whole, *fragments = map(yaml.safe_load, blocks("yaml"))
    cluster.apply(resource("Topic", "orders", partitions=1), whole)
    for fragment in fragments:
        cluster.apply(whole | {"spec": whole["spec"] | fragment["spec"]})
        expected = SETTINGS[next(iter(fragment["spec"]))]
        assert expected.items() <= cluster.client.config(GROUP, "billing").items()
    assert len(fragments) == len(SETTINGS)


def test_the_commands_run(make_cluster):
    cluster = make_cluster(1)
    cluster.apply(resource("Topic", "orders", partitions=1), yaml.safe_load(blocks("yaml")[0]))
    for line in "".join(blocks("sh")).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program == "guichet"
        cluster.guichet(*arguments)
    figures = cluster.status("--group", "billing")["figures"]
    assert (figures["delayed"], figures["unreadableDelays"]) == (2, 0)
    assert figures["largestTenants"] == [{"name": "acme", "available": 1}]
