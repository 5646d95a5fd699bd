//! `guichet status`.

use std::collections::BTreeMap;
use std::io;

use guichet_admin::proto::{
    Broker, Cluster, DescribeDisksRequest, DescribeRequest, Disk, Health, Placement, ShareGroup,
    Topic,
};
use guichet_model::FeatureLevel;

use crate::on_call::{disks, pause, time, waiting};
use crate::output::{Table, json, list, or_dash, printable, say};
use crate::target::Target;

#[derive(clap::Args)]
pub struct Args {
    /// Describe this topic and where its partitions are
    #[arg(long, conflicts_with = "group")]
    topic: Option<String>,
    /// Describe this share group
    #[arg(long)]
    group: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(serde::Serialize)]
struct PlacedTopic {
    #[serde(flatten)]
    topic: Topic,
    placements: Vec<Placement>,
}

#[derive(serde::Serialize)]
struct ClusterWithDisks {
    #[serde(flatten)]
    cluster: Cluster,
    disks: Vec<Disk>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let admin = args.target.connect()?;
    if let Some(name) = args.topic {
        let topic = admin.describe_topic(DescribeRequest { name: name.clone() }).await?;
        let placements = admin.describe_placements(DescribeRequest { name }).await?.partitions;
        let placed = PlacedTopic { topic, placements };
        if args.json { json(&placed) } else { print_topic(placed) }?;
    } else if let Some(name) = args.group {
        let group = admin.describe_share_group(DescribeRequest { name }).await?;
        if args.json { json(&group) } else { print_group(group) }?;
    } else {
        let cluster = admin.describe_cluster().await?;
        // A user who is not shown the brokers would only leave a refusal in the audit log.
        let disks = match cluster.brokers.is_empty() {
            true => Ok(Default::default()),
            false => admin.describe_disks(DescribeDisksRequest {}).await,
        };
        let disks = disks
            .inspect_err(|why| eprintln!("the disks are unknown: {}", printable(why.to_string())));
        let described = ClusterWithDisks { cluster, disks: disks.unwrap_or_default().disks };
        if args.json {
            json(&described)?;
        } else {
            print_cluster(described.cluster)?;
            disks::print(&described.disks)?;
        }
    }
    Ok(())
}

fn print_cluster(cluster: Cluster) -> io::Result<()> {
    fact("cluster", &cluster.cluster_id)?;
    fact("usable", yes_or_no(cluster.usable))?;
    if !cluster.current {
        fact("warning", "the metadata has no leader, so this may be out of date")?;
    }
    match FeatureLevel::from_wire(cluster.level) {
        level if level < FeatureLevel::LATEST => {
            let next = "`guichet finalize` raises it once every broker is upgraded";
            fact("feature level", format!("{level}; {next}"))?;
        }
        level => fact("feature level", level)?,
    }
    if cluster.brokers.is_empty() {
        return fact("brokers", "not shown; that needs `observe` on \"*\"");
    }
    fact("topics", format!("{}, with {} partitions", cluster.topics, cluster.partitions))?;
    print_health(cluster.health)?;
    if let Some(topics) = cluster.drain_held_by.filter(|topics| topics.count > 0) {
        fact("drain held by", topics)?;
    }
    if let Some(archive) = cluster.archive {
        let good = |ms| {
            format!("good as of {}, {} ago", time::instant(ms), time::span(archive.age_ms as i64))
        };
        let age = archive.good_unix_ms.map_or_else(|| "no point is known yet".into(), good);
        let trouble = archive.trouble.map(|it| format!("; the last try failed: {it}"));
        fact("archive", format!("{}; {age}{}", archive.url, trouble.unwrap_or_default()))?;
    }
    print_settings(cluster.settings)?;

    let mut table = Table::new([
        "BROKER",
        "STATE",
        "ADDRESS",
        "RACK",
        "REPLICAS",
        "LEADERS",
        "SAFE TO RESTART",
    ]);
    for broker in &cluster.brokers {
        table.add([
            &broker.id,
            &state(broker),
            &or_dash(broker.tls_address.as_ref().or(broker.kafka_address.as_ref())),
            &or_dash(broker.rack.as_ref()),
            &broker.replicas,
            &broker.leaders,
            &restart(broker),
        ]);
    }
    say(format_args!("\n{table}"))
}

fn restart(broker: &Broker) -> String {
    match broker.paused_by_restart.as_ref().filter(|it| broker.safe_to_restart && it.count > 0) {
        Some(logs) => format!("yes, but it pauses {} of the logs", logs.count),
        None => yes_or_no(broker.safe_to_restart).into(),
    }
}

fn print_topic(PlacedTopic { topic, placements }: PlacedTopic) -> io::Result<()> {
    fact("topic", format!("{} ({})", topic.name, topic.topic_id))?;
    fact("usable", yes_or_no(topic.usable))?;
    fact("declared by", or_dash(topic.owner.map(|owner| owner.name)))?;
    print_health(topic.health)?;
    print_settings(topic.settings)?;

    let mut table = Table::new(["PARTITION", "LEADER", "REPLICAS", "IN SYNC", "LEAVING"]);
    for placed in placements {
        table.add([
            &placed.partition,
            &or_dash(placed.leader),
            &list(&placed.replicas),
            &list(&placed.in_sync),
            &list(&placed.leaving),
        ]);
    }
    say(format_args!("\n{table}"))
}

fn print_group(group: ShareGroup) -> io::Result<()> {
    fact("share group", &group.group_id)?;
    fact("usable", yes_or_no(group.usable))?;
    fact("declared by", or_dash(group.owner.map(|owner| owner.name)))?;
    fact("topics", list(&group.tracked_topics))?;
    if !group.missing_topics.is_empty() {
        fact("missing topics", list(&group.missing_topics))?;
    }
    if let Some(pause) = pause::describe(group.paused_by.as_deref(), group.paused_unix_ms) {
        fact("paused", format!("{pause}; `guichet resume {}` ends that", group.group_id))?;
    }
    fact("members", or_dash(group.members))?;
    match group.figures {
        Some(figures) => {
            fact("backlog", figures.backlog)?;
            fact("available", figures.available)?;
            fact("acquired", figures.acquired)?;
            fact("delayed", figures.delayed)?;
            fact("blocked", figures.blocked)?;
            fact("archiving", figures.archiving)?;
            fact("acknowledged", figures.acknowledged)?;
            fact("archived", figures.archived())?;
            fact("dead-lettered", figures.dead_lettered)?;
            fact("outstanding", or_dash(figures.outstanding_letters))?;
            let uncommon = [
                ("redriven", figures.redriven),
                ("skipped", figures.skipped),
                ("lost", figures.lost),
                ("unchecked ids", figures.unchecked_dedup_ids),
                ("forgotten ids", figures.forgotten_dedup_ids),
                ("held-back bytes", figures.held_back_bytes),
            ];
            for (name, count) in uncommon.into_iter().filter(|(_, count)| *count > 0) {
                fact(name, count)?;
            }
            waiting::facts(&figures).into_iter().try_for_each(|(name, value)| fact(name, value))?;
            if figures.before_start > 0 {
                let command = format!("guichet rewind {} --skipped", group.group_id);
                let count = figures.before_start;
                fact(
                    "before start",
                    format!("{count}, never delivered; `{command}` delivers them"),
                )?;
            }
            if let Some(limit) = figures.limit() {
                fact("limited", limit.note())?;
            }
            if let Some(trouble) = figures.dead_letter_trouble {
                fact("letters wait", trouble)?;
            }
            if let Some(trouble) = figures.produce_trouble {
                fact("producers wait", trouble)?;
            }
        }
        None => fact("no answer from", group.unanswered.unwrap_or_default())?,
    }
    print_settings(group.settings)?;
    group.defaults.iter().try_for_each(|(name, value)| fact("default", format!("{name}={value}")))
}

fn print_health(health: Option<Health>) -> io::Result<()> {
    let health = health.unwrap_or_default();
    let troubles = [
        ("without majority", health.without_majority),
        ("leaderless", health.leaderless),
        ("under-replicated", health.under_replicated),
        ("moving", health.moving),
        ("waiting to move", health.awaiting_move),
    ];
    for (trouble, logs) in troubles {
        if let Some(logs) = logs.filter(|logs| logs.count > 0) {
            fact(trouble, logs)?;
        }
    }
    Ok(())
}

fn print_settings(settings: impl IntoIterator<Item = (String, String)>) -> io::Result<()> {
    let sorted = BTreeMap::from_iter(settings);
    sorted.iter().try_for_each(|(name, value)| fact("setting", format!("{name}={value}")))
}

fn fact(name: &str, value: impl ToString) -> io::Result<()> {
    say(format_args!("{name:<18}{}", printable(value.to_string())))
}

fn state(broker: &Broker) -> &'static str {
    match broker {
        Broker { joined: false, .. } => "not joined",
        Broker { live: false, .. } => "down",
        Broker { draining: true, .. } => "draining",
        _ => "up",
    }
}

fn yes_or_no(answer: bool) -> &'static str {
    if answer { "yes" } else { "no" }
}
