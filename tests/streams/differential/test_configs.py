"""Describing and altering the settings of topics and brokers."""

from harness import batches, wait
from harness.batches import Record
from harness.client import BROKER, GROUP, TOPIC, Client, unique_name
from harness.differential import differential
from streams import log
from streams.log import error

SET, DELETE, APPEND, SUBTRACT = range(4)
COMMON = [
    "cleanup.policy",
    "compression.type",
    "delete.retention.ms",
    "index.interval.bytes",
    "max.message.bytes",
    "message.timestamp.after.max.ms",
    "message.timestamp.before.max.ms",
    "message.timestamp.type",
    "min.compaction.lag.ms",
    "preallocate",
    "retention.bytes",
    "retention.ms",
    "segment.jitter.ms",
]


def describe(side, keys=None, kind=TOPIC, name=None, **fields):
    name = side.name if name is None else name
    resource = {"ResourceType": kind, "ResourceName": name, "ConfigurationKeys": keys}
    result = side.call("DescribeConfigs", 4, Resources=[resource], **fields)["Results"][0]
    return error(result) or {entry["Name"]: entry for entry in result["Configs"]}


def alter(side, *changes, kind=TOPIC, name=None, **fields):
    configs = [{"Name": key, "ConfigOperation": op, "Value": value} for key, op, value in changes]
    name = side.name if name is None else name
    resource = {"ResourceType": kind, "ResourceName": name, "Configs": configs}
    reply = side.call("IncrementalAlterConfigs", 1, Resources=[resource], **fields)
    return error(reply["Responses"][0])


def overrides(side):
    return {k: v["Value"] for k, v in describe(side).items() if v["ConfigSource"] == 1}


def settled_overrides(side):
    """Kafka shows a change a moment after it confirms it, but shows changes in order."""
    side.create_topic(f"{side.name}-{len(side.seen)}")
    return overrides(side)


@differential
def test_topic_settings_have_kafkas_defaults_and_types(side):
    side.create_topic(side.name)
    for name, entry in describe(side, COMMON).items():
        side.see(name, [entry[k] for k in ("Value", "ConfigSource", "ConfigType", "ReadOnly")])


@differential
def test_creating_and_describing_both_list_every_setting(side):
    configs = [{"Name": "retention.ms", "Value": "3600000"}]
    topic = {"Name": side.name, "NumPartitions": 1, "ReplicationFactor": 1, "Configs": configs}
    made = side.call("CreateTopics", 7, Topics=[topic])["Topics"][0]["Configs"]
    side.topic(side.name)
    created = {each["Name"]: (each["Value"], each["ConfigSource"]) for each in made}
    assert created == {k: (v["Value"], v["ConfigSource"]) for k, v in describe(side).items()}
    assert created.keys() >= set(COMMON)
    side.see("overrides", overrides(side))


@differential
def test_a_list_setting_grows_and_shrinks(side):
    side.create_topic(side.name)
    steps = [(APPEND, "delete,compact"), (APPEND, "delete,compact"), (SUBTRACT, "delete")]
    for step, (operation, expected) in enumerate(steps):
        side.see(f"step {step}", alter(side, ("cleanup.policy", operation, "compact")))
        wait.until_equal(lambda: overrides(side), {"cleanup.policy": expected})


@differential
def test_a_deleted_setting_returns_to_its_default(side):
    side.create_topic(side.name, config={"retention.ms": 10**9, "retention.bytes": 10**9})
    side.see("answer", alter(side, ("retention.ms", DELETE, None), ("segment.ms", DELETE, None)))
    side.see("overrides", settled_overrides(side))
    side.see("value", describe(side)["retention.ms"]["Value"])


@differential
def test_bad_topic_settings_change_nothing(side):
    side.create_topic(side.name)
    cases = {
        "unknown": ("no.such.setting", SET, "1"),
        "not a number": ("retention.ms", SET, "soon"),
        "too low": ("retention.ms", SET, "-2"),
        "too wide": ("max.message.bytes", SET, "4294967296"),
        "not a choice": ("message.timestamp.type", SET, "Sundial"),
        "not in the list": ("cleanup.policy", APPEND, "shred"),
        "not a list": ("retention.ms", APPEND, "1"),
        "null": ("retention.ms", SET, None),
        "twice": ("retention.bytes", SET, "2000000"),
    }
    for label, change in cases.items():
        side.see(label, alter(side, ("retention.bytes", SET, "1000000"), change))
    side.see("validated", alter(side, ("retention.ms", SET, "5"), ValidateOnly=True))
    side.see("overrides", settled_overrides(side))


@differential
def test_a_topic_with_a_bad_setting_is_not_created(side):
    cases = {"no.such.setting": "1", "retention.ms": "soon", "cleanup.policy": None}
    for key, value in cases.items():
        topic = {"Name": side.name, "NumPartitions": 1, "ReplicationFactor": 1}
        topic["Configs"] = [{"Name": key, "Value": value}]
        side.see(key, error(side.call("CreateTopics", 7, Topics=[topic])["Topics"][0]))
    side.see("afterwards", error(side.metadata(side.name)["Topics"][0]))


@differential
def test_settings_that_applications_commonly_ask_for_are_accepted(side):
    side.create_topic(side.name)
    cases = {
        "min.insync.replicas": "2",
        "segment.bytes": "10485760",
        "segment.ms": "600000",
        "min.cleanable.dirty.ratio": "0.1",
        "max.compaction.lag.ms": "86400000",
        "compression.type": "producer",
        "unclean.leader.election.enable": "false",
        "retention.ms": " 1000000 ",
        "cleanup.policy": "compact, delete",
    }
    for key, value in cases.items():
        side.see(key, alter(side, (key, SET, value), ValidateOnly=True))


@differential
def test_settings_that_would_risk_records(side):
    side.create_topic(side.name)
    key = "unclean.leader.election.enable"
    side.see(key, alter(side, (key, SET, "true"), ValidateOnly=True))


def test_a_topic_can_be_made_with_all_that_kafka_describes(kafka, guichet):
    source, target, name = Client(kafka), Client(guichet), unique_name()
    source.create_topic(name)
    settings = source.config(TOPIC, name)
    settings.pop("internal.segment.bytes", None)
    target.create_topic(name, config=settings)
    assert len(settings) >= 37
    assert settings.items() <= target.config(TOPIC, name).items()


@differential
def test_a_batch_is_stored_in_its_topics_codec(side):
    records = [Record(b"a" * 300, b"key", [("h", b"1")], 1000), Record(None, timestamp=2000)]
    for codec in ("uncompressed", "gzip", "snappy", "lz4", "zstd"):
        name = f"{side.name}-{codec}"
        side.create_topic(name, config={"compression.type": codec})
        for sent in batches.CODECS:
            side.produce(name, records, codec=sent)
        stored = batches.parse(log.fetch(side, name, 0)["Records"])
        side.see(codec, [(it.codec, it.max_timestamp, repr(it.records)) for it in stored])


@differential
def test_sizes_are_checked_after_decompression(side):
    limits = {"max.message.bytes": 2000, "max.decompressed.message.bytes": 1000}
    side.create_topic(side.name, config={"compression.type": "uncompressed", **limits})
    cases = {
        "at the limit": ([bytes(993)], "gzip"),
        "past it": ([bytes(994)], "gzip"),
        "not compressed": ([bytes(1500)], "none"),
        "grows too much": ([bytes(900)] * 3, "gzip"),
    }
    for label, (values, codec) in cases.items():
        side.see(label, log.write(side, side.name, batches.build(values, codec=codec)))


@differential
def test_the_older_alter_call_replaces_every_override(side):
    side.create_topic(side.name, config={"retention.ms": 10**9})
    configs = [{"Name": "retention.bytes", "Value": "5000000"}]
    resource = {"ResourceType": TOPIC, "ResourceName": side.name, "Configs": configs}
    side.see("answer", error(side.call("AlterConfigs", 2, Resources=[resource])["Responses"][0]))
    side.see("overrides", settled_overrides(side))


@differential
def test_settings_of_things_that_do_not_exist(side):
    side.see("topic", [describe(side), alter(side, ("retention.ms", SET, "5"))])
    side.see("illegal topic", describe(side, name="a b"))
    side.see("broker", describe(side, kind=BROKER, name="not a number"))
    side.see("nameless group", describe(side, kind=GROUP, name=""))
    side.create_topic(side.name)
    side.see("key", list(describe(side, ["no.such.setting", "retention.ms"])))


@differential
def test_synonyms_show_where_a_value_comes_from(side):
    side.create_topic(side.name, config={"retention.bytes": 10**9})
    keys = ["retention.bytes", "cleanup.policy"]
    for name, entry in describe(side, keys, IncludeSynonyms=True).items():
        side.see(name, [list(synonym.values()) for synonym in entry["Synonyms"]])
    side.see("unasked", describe(side, keys)["retention.bytes"]["Synonyms"])


@differential
def test_a_broker_describes_its_defaults(side):
    keys = ["num.partitions", "message.max.bytes", "offsets.retention.minutes"]
    side.see("values", {k: v["Value"] for k, v in describe(side, keys, BROKER, "0").items()})


@differential
def test_a_consumer_groups_timing_can_be_set_within_bounds(side):
    cases = {
        "consumer.session.timeout.ms": ("50000", "1"),
        "consumer.heartbeat.interval.ms": ("6000", "3600000"),
    }
    for key, values in cases.items():
        side.see(key, [alter(side, (key, SET, value), kind=GROUP) for value in values])
    expected = {key: values[0] for key, values in cases.items()}
    wait.until("both to show", lambda: expected.items() <= side.config(GROUP, side.name).items())
