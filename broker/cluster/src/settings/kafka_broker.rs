//! The rest of what people have in a `server.properties` or a Strimzi resource: the settings of
//! Kafka 4.4's own threads, files and internal topics, and a few that Kafka 3 had.
//!
//! They are taken so that such a block can be pasted. One that would guard something is taken only
//! with a value that guards nothing, since whoever sets it would believe that it does.

use super::Values::{self, Bool, OneOf, Text};
use super::values::LIMIT;
use super::{Setting, list_items};

const NUMBERS: &str = "
    add.partitions.to.txn.retry.backoff.max.ms add.partitions.to.txn.retry.backoff.ms
    alter.log.dirs.replication.quota.window.num alter.log.dirs.replication.quota.window.size.seconds
    background.threads broker.heartbeat.interval.ms broker.id broker.session.timeout.ms
    connection.failed.authentication.delay.ms connections.max.idle.ms
    controller.quorum.append.linger.ms controller.quorum.election.backoff.max.ms
    controller.quorum.election.timeout.ms controller.quorum.fetch.max.bytes
    controller.quorum.fetch.snapshot.max.bytes controller.quorum.fetch.timeout.ms
    controller.quorum.request.timeout.ms controller.quorum.retry.backoff.ms
    controller.quota.window.num controller.quota.window.size.seconds controller.socket.timeout.ms
    delete.records.purgatory.purge.interval.requests
    fetch.purgatory.purge.interval.requests group.coordinator.append.linger.ms
    group.coordinator.background.threads group.coordinator.cached.buffer.max.bytes
    group.coordinator.threads group.streams.assignment.interval.ms
    group.streams.heartbeat.interval.ms group.streams.initial.rebalance.delay.ms
    group.streams.max.assignment.interval.ms group.streams.max.heartbeat.interval.ms
    group.streams.max.session.timeout.ms group.streams.max.size group.streams.max.standby.replicas
    group.streams.min.assignment.interval.ms group.streams.min.heartbeat.interval.ms
    group.streams.min.session.timeout.ms group.streams.num.standby.replicas
    group.streams.session.timeout.ms initial.broker.registration.timeout.ms
    kafka.metrics.polling.interval.secs leader.imbalance.check.interval.seconds
    leader.imbalance.per.broker.percentage log.cleaner.backoff.ms log.cleaner.dedupe.buffer.size
    log.cleaner.io.buffer.size log.cleaner.threads log.dir.failure.timeout.ms
    log.flush.offset.checkpoint.interval.ms log.flush.scheduler.interval.ms
    log.flush.start.offset.checkpoint.interval.ms max.connections
    max.incremental.fetch.session.cache.slots max.request.partition.size.limit
    metadata.log.max.record.bytes.between.snapshots metadata.log.max.snapshot.interval.ms
    metadata.log.segment.bytes metadata.log.segment.ms metadata.max.idle.interval.ms
    metadata.max.retention.bytes metadata.max.retention.ms metrics.num.samples
    metrics.sample.window.ms node.id num.io.threads num.network.threads
    num.recovery.threads.per.data.dir num.replica.alter.log.dirs.threads num.replica.fetchers
    offsets.commit.required.acks offsets.commit.timeout.ms offsets.load.buffer.size
    offsets.topic.compression.codec offsets.topic.num.partitions offsets.topic.replication.factor
    offsets.topic.segment.bytes producer.purgatory.purge.interval.requests queued.max.request.bytes
    queued.max.requests quota.window.num quota.window.size.seconds remote.fetch.max.wait.ms
    remote.list.offsets.request.timeout.ms remote.log.index.file.cache.total.size.bytes
    remote.log.manager.copier.thread.pool.size remote.log.manager.copy.max.bytes.per.second
    remote.log.manager.copy.quota.window.num remote.log.manager.copy.quota.window.size.seconds
    remote.log.manager.expiration.thread.pool.size remote.log.manager.fetch.max.bytes.per.second
    remote.log.manager.fetch.quota.window.num remote.log.manager.fetch.quota.window.size.seconds
    remote.log.manager.follower.thread.pool.size remote.log.manager.task.interval.ms
    remote.log.manager.thread.pool.size remote.log.metadata.custom.metadata.max.bytes
    remote.log.reader.max.pending.tasks remote.log.reader.threads replica.fetch.backoff.ms
    replica.fetch.max.bytes replica.fetch.min.bytes replica.fetch.response.max.bytes
    replica.fetch.wait.max.ms replica.high.watermark.checkpoint.interval.ms replica.lag.time.max.ms
    replica.socket.receive.buffer.bytes replica.socket.timeout.ms replication.quota.window.num
    replication.quota.window.size.seconds request.timeout.ms reserved.broker.max.id
    share.coordinator.append.linger.ms share.coordinator.cached.buffer.max.bytes
    share.coordinator.load.buffer.size share.coordinator.snapshot.update.records.per.snapshot
    share.coordinator.state.topic.compression.codec share.coordinator.state.topic.min.isr
    share.coordinator.state.topic.num.partitions share.coordinator.state.topic.replication.factor
    share.coordinator.state.topic.segment.bytes share.coordinator.threads
    share.coordinator.write.timeout.ms share.fetch.purgatory.purge.interval.requests
    socket.connection.setup.timeout.max.ms socket.connection.setup.timeout.ms
    socket.listen.backlog.size socket.receive.buffer.bytes socket.request.max.bytes
    socket.send.buffer.bytes telemetry.max.bytes
    transaction.abort.timed.out.transaction.cleanup.interval.ms
    transaction.remove.expired.transaction.cleanup.interval.ms
    transaction.state.log.load.buffer.size transaction.state.log.min.isr
    transaction.state.log.num.partitions transaction.state.log.replication.factor
    transaction.state.log.segment.bytes
    zookeeper.connection.timeout.ms zookeeper.session.timeout.ms";
const SWITCHES: &str = "
    broker.id.generation.enable controller.quorum.auto.join.enable
    follower.fetch.last.tiered.offset.enable log.message.downconversion.enable
    transaction.partition.verification.enable";
const TEXTS: &str = "
    broker.rack controller.listener.names controller.quorum.bootstrap.servers
    controller.quorum.voters early.start.listeners group.streams.assignors
    group.streams.rack.aware.assignment.tags group.streams.topology.description.plugin.class
    inter.broker.listener.name inter.broker.protocol.version kafka.metrics.reporters
    log.cleaner.io.buffer.load.factor log.cleaner.io.max.bytes.per.second log.dir log.dirs
    log.message.format.version metadata.log.dir metric.reporters metrics.recording.level
    process.roles remote.log.metadata.manager.class.name remote.log.metadata.manager.class.path
    remote.log.metadata.manager.impl.prefix remote.log.metadata.manager.listener.name
    remote.log.storage.manager.class.name remote.log.storage.manager.class.path
    remote.log.storage.manager.impl.prefix replica.selector.class
    ssl.protocol zookeeper.connect";

const SECURITY: &str =
    "TLS and logins are set in the BrokerCluster's spec.security, and rights in BrokerUsers.";
const NO_QUOTAS: &str = "Quotas are set on BrokerUsers and tenants.";
const NO_PLUGINS: &str = "Guichet loads no plugins.";
const EMPTY: Values = Text("empty", str::is_empty);
const UNLIMITED: Values = OneOf(&["2147483647"]);
const PLAIN_LISTENERS: Values = Text("listeners without SSL or SASL", |it| !asks_for_security(it));

/// Each with the values that are true of Guichet, and why there are no others.
const RESTRICTED: &[(&str, Values, &str)] = &[
    ("advertised.listeners", PLAIN_LISTENERS, SECURITY),
    ("alter.config.policy.class.name", EMPTY, NO_PLUGINS),
    ("authorizer.class.name", EMPTY, SECURITY),
    ("client.quota.callback.class", EMPTY, NO_QUOTAS),
    ("config.providers", EMPTY, NO_PLUGINS),
    (
        "connections.max.reauth.ms",
        OneOf(&["0"]),
        "A changed user's connections are closed at once.",
    ),
    ("controlled.shutdown.enable", OneOf(&["true"]), "A broker hands over before it stops."),
    ("cordoned.log.dirs", EMPTY, "A broker has one directory."),
    ("create.topic.policy.class.name", EMPTY, NO_PLUGINS),
    ("errors.deadletterqueue.topic.name.prefix", EMPTY, "A dead-letter topic may have any name."),
    (
        "group.consumer.assignors",
        Text("uniform and range, in that order", |it| list_items(it).eq(["uniform", "range"])),
        "A consumer chooses with group.remote.assignor.",
    ),
    ("group.consumer.migration.policy", OneOf(&["bidirectional"]), "A group may change protocol."),
    (
        "group.coordinator.rebalance.protocols",
        Values::ListOf(&["classic", "consumer", "share", "streams"]),
        "The first three are always on, and the last never is.",
    ),
    ("group.share.enable", OneOf(&["true"]), "Share groups are always on."),
    (
        "listener.security.protocol.map",
        Text("a map that gives no listener of your own SSL or SASL", is_plain_map),
        SECURITY,
    ),
    ("listeners", PLAIN_LISTENERS, SECURITY),
    ("log.cleaner.enable", OneOf(&["true"]), "A compacted topic is always compacted."),
    ("max.connection.creation.rate", UNLIMITED, NO_QUOTAS),
    ("max.connections.per.ip", UNLIMITED, NO_QUOTAS),
    ("max.connections.per.ip.overrides", EMPTY, NO_QUOTAS),
    ("remote.log.storage.system.enable", OneOf(&["false"]), "There is no tiered storage."),
    ("security.inter.broker.protocol", OneOf(&["PLAINTEXT"]), SECURITY),
    ("ssl.client.auth", OneOf(&["none"]), "There are no client certificates."),
    (
        "ssl.enabled.protocols",
        Text("a list with TLSv1.2 and TLSv1.3", has_both_tls_versions),
        "Both versions are always offered.",
    ),
    ("transaction.two.phase.commit.enable", OneOf(&["false"]), "There is no two-phase commit."),
];

fn asks_for_security(listeners: &str) -> bool {
    let mut names = list_items(listeners).map(|it| it.split(':').next().unwrap_or_default());
    names.any(|name| ["SSL", "SASL"].iter().any(|it| name.to_ascii_uppercase().contains(it)))
}

/// Kafka's sample file also maps each protocol's name to itself, which asks for nothing.
fn is_plain_map(map: &str) -> bool {
    list_items(map).all(|entry| {
        entry.split_once(':').is_some_and(|(name, it)| name == it || !asks_for_security(it))
    })
}

fn has_both_tls_versions(list: &str) -> bool {
    ["TLSv1.2", "TLSv1.3"].iter().all(|version| list_items(list).any(|it| it == *version))
}

pub(super) fn rows() -> impl Iterator<Item = Setting> {
    let lists = [(NUMBERS, LIMIT), (SWITCHES, Bool), (TEXTS, Text("any text", |_| true))];
    let free = lists
        .into_iter()
        .flat_map(|(names, values)| names.split_whitespace().map(move |name| (name, values, "")));
    (free.chain(RESTRICTED.iter().copied()))
        .map(|(name, values, doc)| Setting::new(name, "", values, doc).without_effect())
}

/// For a broker setting of Kafka's that has no row. Many of these hold secrets, which the metadata
/// must not keep.
pub(crate) fn why_refused(name: &str) -> Option<&'static str> {
    const PREFIXES: [&str; 8] = [
        "allow.everyone.",
        "delegation.token.",
        "listener.name.",
        "principal.",
        "sasl.",
        "security.",
        "ssl.",
        "super.users",
    ];
    PREFIXES.iter().any(|prefix| name.starts_with(prefix)).then_some(SECURITY)
}
