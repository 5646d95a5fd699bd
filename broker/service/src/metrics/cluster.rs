//! The cluster's health and its share groups. Only the metadata's leader reports these, so that a
//! sum over the brokers counts each once.

use std::time::Duration;

use guichet_admin::Limit;
use guichet_admin::proto::{Cluster, GroupQueues, QueueFigures};
use guichet_model::{FeatureLevel, LogId};
use guichet_node::Broker;
use guichet_node::health::describe_cluster;
use tokio::time::timeout;

use super::page::{Labels, Page, label};

/// Clients can make groups, and each is some 20 series, or twice that with priorities and tenants.
const MAX_GROUPS: usize = 1_000;
const CONFIRMATION: Duration = Duration::from_secs(1);

type Reading = fn(&QueueFigures) -> u64;

const STATES: [(&str, Reading); 5] = [
    ("available", |it| it.available),
    ("acquired", |it| it.acquired),
    ("delayed", |it| it.delayed),
    ("blocked", |it| it.blocked),
    ("archiving", |it| it.archiving),
];
const GAUGES: [(&str, &str, Reading); 2] = [
    ("group_backlog", "Records that are not settled", |it| it.backlog),
    ("group_held_back_bytes", "Past retention, and kept for the group", |it| it.held_back_bytes),
];
const COUNTERS: [(&str, &str, Reading); 11] = [
    ("group_acknowledged", "Records that were accepted", |it| it.acknowledged),
    ("group_redeliveries", "Failed tries after which a record is tried again", |it| it.retried),
    ("group_archived", "Records that were given up on", QueueFigures::archived),
    ("group_dead_letters", "Archived records that have a dead letter", |it| it.dead_lettered),
    ("group_expired", "Archived records whose time to live had passed", |it| it.expired),
    ("group_unreadable_headers", "Records with an ignored header", |it| it.unreadable_delays),
    ("group_lost", "Records that were deleted before they were settled", |it| it.lost),
    ("group_duplicates", "Records that repeated an id, and were not delivered", |it| it.duplicates),
    ("group_aborted", "Records of aborted transactions, which were not delivered", |it| it.aborted),
    ("group_unchecked_dedup_ids", "Records whose id was not used", |it| it.unchecked_dedup_ids),
    ("group_forgotten_dedup_ids", "Ids forgotten within the window", |it| it.forgotten_dedup_ids),
];

pub(super) struct Figures {
    cluster: Cluster,
    /// Those that a resource declares come first.
    groups: Vec<GroupQueues>,
    unix_ms: i64,
}

impl Figures {
    /// `None` unless a majority confirms that this broker leads the metadata.
    pub async fn gather(broker: &Broker) -> Option<Self> {
        let leads =
            || broker.cluster.leader(LogId::METADATA).is_some_and(|it| it.broker == broker.id());
        if !leads() {
            return None;
        }
        let metadata = timeout(CONFIRMATION, broker.cluster.sync_metadata()).await.ok()?.ok()?;
        let mut groups = broker.queues.describe(None).await;
        // The figure of level 1 counts letters that are long gone, and nobody could end its alert.
        if metadata.level() < FeatureLevel::V2 {
            groups
                .iter_mut()
                .flat_map(|it| &mut it.total)
                .for_each(|it| it.outstanding_letters = None);
        }
        groups.sort_by_cached_key(|group| {
            metadata.group(&group.group_id).is_none_or(|it| it.owner.is_none())
        });
        let viewer = broker.clone();
        let describe =
            move || describe_cluster(&viewer.cluster.whole_view(&viewer.metadata()), true);
        let cluster = Cluster {
            archive: broker.archiver.own_status(),
            ..broker.process.blocking(describe).await
        };
        leads().then(|| Self { cluster, groups, unix_ms: broker.process.now().unix_ms })
    }

    pub fn write(&self, page: &mut Page) {
        write_health(&self.cluster, page);
        write_groups(&self.groups, self.unix_ms, page);
    }
}

fn write_health(cluster: &Cluster, page: &mut Page) {
    let live = cluster.brokers.iter().filter(|broker| broker.live).count();
    let states = [("live", live), ("down", cluster.brokers.len() - live)];
    let brokers = states.map(|(state, count)| (label("state", state), count as u64));
    page.gauges("cluster_brokers", "Declared brokers, by whether they are heard", brokers);
    page.gauge("cluster_topics", "Topics", cluster.topics);
    page.gauge("cluster_partitions", "Partitions", cluster.partitions);

    if let Some(archive) = &cluster.archive {
        page.gauge(
            "cluster_archive_age_seconds",
            "Of what a restore would give",
            archive.age_ms / 1000,
        );
        page.gauge(
            "cluster_archive_behind",
            "1 if that is over three intervals",
            archive.is_behind,
        );
    }

    let Some(health) = &cluster.health else { return };
    for (name, help, sample) in [
        ("leaderless", "Logs that nobody serves", &health.leaderless),
        ("without_majority", "Logs that cannot elect a leader", &health.without_majority),
        ("under_replicated", "Logs with a replica down or behind", &health.under_replicated),
        ("moving", "Logs whose replicas are being moved", &health.moving),
    ] {
        page.gauge(&format!("cluster_logs_{name}"), help, sample.as_ref().map_or(0, |it| it.count));
    }
}

fn write_groups(groups: &[GroupQueues], unix_ms: i64, page: &mut Page) {
    // Chosen before it is known who answered, so that an outage brings in no other groups.
    let (shown, surplus) = groups.split_at(groups.len().min(MAX_GROUPS));
    let name = |group: &GroupQueues| label("group", &group.group_id);
    let known: Vec<_> =
        shown.iter().filter_map(|it| Some((name(it), it.total.as_ref()?))).collect();
    let each = |read: Reading| known.iter().map(move |(name, it)| (name.clone(), read(it)));

    let left_out = [("limit", surplus.len()), ("unanswered", shown.len() - known.len())];
    let left_out = left_out.map(|(reason, count)| (label("reason", reason), count as u64));
    page.gauges("cluster_groups_left_out", "Share groups whose figures are missing", left_out);
    let paused = shown.iter().map(|group| (name(group), group.paused.into()));
    page.gauges("group_paused", "1 while delivery is paused", paused);

    let states = STATES.into_iter().flat_map(|(state, read)| {
        each(read).map(move |(name, count)| ([name, label("state", state)].concat(), count))
    });
    page.gauges("group_records", "The backlog, by state", states);
    let limited = known.iter().map(|(name, figures)| {
        let cause = label("cause", figures.limit().map_or("none", Limit::name));
        ([name.clone(), cause].concat(), figures.limit().is_some().into())
    });
    page.gauges("group_limited", "1 while a limit keeps workers from available records", limited);
    let ages = known.iter().map(|(name, figures)| {
        let age_ms = figures.oldest_unsettled_unix_ms.map_or(0, |written| unix_ms - written);
        (name.clone(), age_ms.max(0) as u64 / 1000)
    });
    page.gauges("group_oldest_age_seconds", "Of the oldest unsettled record, or 0", ages);
    let letters =
        known.iter().filter_map(|(name, it)| Some((name.clone(), it.outstanding_letters?)));
    page.gauges("group_outstanding_letters", "Dead letters not redriven or discarded", letters);
    for (name, help, read) in GAUGES {
        page.gauges(name, help, each(read));
    }
    for (name, help, read) in COUNTERS {
        page.counters(name, help, each(read));
    }
    write_waiting(&known, page);
}

/// A group without priorities, tenants and hold-ups has none of these series.
fn write_waiting(groups: &[(Labels, &QueueFigures)], page: &mut Page) {
    let (mut priorities, mut tenants, mut largest, mut causes) = (vec![], vec![], vec![], vec![]);
    for (group, figures) in groups {
        let with = |name, value: &str| [group.clone(), label(name, value)].concat();
        let by_priority = figures.available_by_priority.iter();
        priorities
            .extend(by_priority.map(|(it, count)| (with("priority", &it.to_string()), *count)));
        tenants.extend((figures.tenants > 0).then(|| (group.clone(), figures.tenants)));
        let by_tenant = figures.largest_tenants.iter();
        largest.extend(by_tenant.map(|it| (with("tenant", &it.label()), it.available)));
        causes.extend(figures.hold_ups.iter().map(|it| (with("cause", &it.cause), 1)));
    }
    page.gauges("group_available_by_priority", "Available records, by priority", priorities);
    page.gauges("group_tenants", "Tenants that have available records", tenants);
    page.gauges("group_available_by_tenant", "Available records of the largest tenants", largest);
    page.gauges("group_held_up", "1 while records wait for this cause", causes);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(id: impl ToString, total: Option<QueueFigures>) -> GroupQueues {
        GroupQueues { group_id: id.to_string(), total, ..GroupQueues::default() }
    }

    /// The samples whose line has this in it, in order.
    fn samples(groups: &[GroupQueues], part: &str) -> Vec<String> {
        let mut page = Page::default();
        write_groups(groups, 60_000, &mut page);
        let text = page.into_text();
        let wanted = text.lines().filter(|line| !line.starts_with('#') && line.contains(part));
        let mut lines: Vec<_> = wanted.map(String::from).collect();
        lines.sort();
        lines
    }

    #[test]
    fn groups_past_the_limit_or_without_figures_are_only_counted() {
        let mut groups: Vec<_> =
            (0..MAX_GROUPS + 2).map(|n| group(n, Some(QueueFigures::default()))).collect();
        groups[7].total = None;
        assert_eq!(samples(&groups, "guichet_group_backlog").len(), MAX_GROUPS - 1);
        assert_eq!(samples(&groups, r#"group="7""#), [r#"guichet_group_paused{group="7"} 0"#]);
        assert_eq!(
            samples(&groups, "left_out"),
            [
                r#"guichet_cluster_groups_left_out{reason="limit"} 2"#,
                r#"guichet_cluster_groups_left_out{reason="unanswered"} 1"#,
            ]
        );
    }

    #[test]
    fn a_group_that_a_limit_holds_up_has_the_cause() {
        let limited = QueueFigures { limited_by: Some("rate_limit".into()), ..Default::default() };
        let groups = [group("free", Some(QueueFigures::default())), group("slow", Some(limited))];
        assert_eq!(
            samples(&groups, "group_limited"),
            [
                r#"guichet_group_limited{group="free",cause="none"} 0"#,
                r#"guichet_group_limited{group="slow",cause="rate_limit"} 1"#
            ]
        );
    }

    #[test]
    fn an_age_is_zero_without_a_record_and_when_its_leaders_clock_is_ahead() {
        let written = |oldest_unsettled_unix_ms| {
            Some(QueueFigures { oldest_unsettled_unix_ms, ..QueueFigures::default() })
        };
        let groups = [("ahead", Some(99_000)), ("empty", None), ("old", Some(18_000))]
            .map(|(id, at)| group(id, written(at)));
        let ages = samples(&groups, "oldest_age");
        let ages: Vec<_> = ages.iter().filter_map(|line| line.rsplit(' ').next()).collect();
        assert_eq!(ages, ["0", "0", "42"]);
    }
}
