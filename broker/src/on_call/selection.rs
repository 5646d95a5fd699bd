//! The flags that choose among a group's dead letters or jobs.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, ensure};
use guichet_admin::AdminClient;
use guichet_admin::proto::{OffsetRange, PartitionName, PeekedHeader, Selection, Stretch};
use jiff::Timestamp;

use super::{Purpose, Scope, describe, offsets, the_only, time};

#[derive(clap::Args)]
pub struct Letters {
    /// The share group
    pub group: String,
    /// Only this partition of the dead-letter topic
    #[arg(short, long, value_name = "N")]
    partition: Option<u32>,
    /// Only the letters at these offsets of the dead-letter topic, as in 7,10-19
    #[arg(short, long = "offset", value_delimiter = ',', value_parser = offsets::parse)]
    offsets: Vec<OffsetRange>,
    /// Only those whose jobs ended so
    #[arg(long = "reason", value_name = "REASON", value_delimiter = ',', value_parser = ["rejected", "exhausted", "expired"])]
    reasons: Vec<String>,
    #[command(flatten)]
    conditions: Conditions,
}

#[derive(clap::Args)]
pub struct Jobs {
    #[command(flatten)]
    scope: Scope,
    /// Only the jobs at these offsets, as in 7,10-19
    #[arg(short, long = "offset", value_delimiter = ',', value_parser = offsets::parse)]
    offsets: Vec<OffsetRange>,
    /// Only those in one of these states. A job can be both blocked and delayed
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',', value_parser = STATES)]
    states: Vec<String>,
    #[command(flatten)]
    conditions: Conditions,
}

const STATES: [&str; 7] =
    ["available", "acquired", "delayed", "blocked", "uncommitted", "expired", "archiving"];

#[derive(clap::Args)]
struct Conditions {
    /// Only those with this header, of any value if none is given; up to 16 may be given
    #[arg(short = 'H', long = "header", value_name = "NAME[=VALUE]", value_parser = header)]
    headers: Vec<PeekedHeader>,
    /// Only those with this key
    #[arg(short, long)]
    key: Option<OsString>,
    /// Only those whose value contains this text, case-sensitively and with no patterns
    #[arg(long, allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    text: Option<String>,
    /// Only those from this time on: one with its zone, or a duration back such as 2h. A letter's
    /// time is when its job was given up
    #[arg(long, value_name = "TIME", value_parser = instant_ms)]
    since: Option<i64>,
    /// Only those before this time
    #[arg(long, value_name = "TIME", value_parser = instant_ms)]
    until: Option<i64>,
}

fn header(text: &str) -> Result<PeekedHeader, &'static str> {
    let (name, value) =
        text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
    let header = PeekedHeader { key: name.into(), value: value.map(Into::into) };
    (!name.is_empty()).then_some(header).ok_or("it must be NAME or NAME=VALUE")
}

fn instant_ms(text: &str) -> Result<i64, &'static str> {
    let back = || Some(time::now_ms().saturating_sub(time::duration_ms(text).ok()?));
    let at = text.parse().ok().map(Timestamp::as_millisecond);
    at.or_else(back).ok_or("it must be a time with its zone, or a duration such as 2h")
}

impl Conditions {
    fn selection(&self, group: &str, reasons: &[String]) -> Selection {
        Selection {
            group_id: group.into(),
            headers: self.headers.clone(),
            key: self.key.clone().map(OsString::into_vec),
            text: self.text.clone().map(Into::into),
            reasons: reasons.into(),
            since_unix_ms: self.since,
            until_unix_ms: self.until,
            ..Selection::default()
        }
    }
}

impl Letters {
    /// Whether they are chosen by more than their place.
    pub fn has_conditions(&self) -> bool {
        self.conditions.selection("", &self.reasons) != Selection::default()
    }

    /// It has no stretches while the dead-letter topic does not exist.
    pub(super) async fn select(
        &self,
        admin: &AdminClient,
        purpose: Purpose,
    ) -> anyhow::Result<Selection> {
        let group = describe(admin, &self.group, purpose).await?;
        let topic = group.dead_letter_topic.context("the group keeps no dead letters now; `guichet peek` shows any that an earlier dead-letter topic has")?;
        let partitions: Vec<_> = (0..group.dead_letter_partitions)
            .filter(|&partition| self.partition.is_none_or(|only| only == partition))
            .map(|partition| PartitionName { topic: topic.clone(), partition })
            .collect();
        if let (Some(partition), []) = (self.partition, &partitions[..]) {
            anyhow::bail!("{topic} has no partition {partition}");
        }
        // No stretches would stand for every letter, if the topic came meanwhile.
        ensure!(self.offsets.is_empty() || !partitions.is_empty(), "{topic} does not exist yet");
        ensure!(self.offsets.is_empty() || partitions.len() <= 1, "--offset needs --partition");
        let stretches = stretches(partitions, &self.offsets);
        Ok(Selection {
            letters: true,
            stretches,
            ..self.conditions.selection(&self.group, &self.reasons)
        })
    }
}

impl Jobs {
    pub(super) async fn select(
        &self,
        admin: &AdminClient,
        purpose: Purpose,
    ) -> anyhow::Result<Selection> {
        let queues = self.scope.queues(admin, purpose).await?;
        if !self.offsets.is_empty() {
            the_only(&queues)?;
        }
        let stretches =
            stretches(queues.into_iter().map(|(name, _)| name).collect(), &self.offsets);
        Ok(Selection { stretches, ..self.conditions.selection(&self.scope.group, &self.states) })
    }

    /// For an act that takes only jobs in these states.
    pub async fn select_among(
        &self,
        admin: &AdminClient,
        states: &[&str],
    ) -> anyhow::Result<Selection> {
        let other = self.states.iter().find(|it| !states.contains(&it.as_str()));
        if let Some(other) = other {
            anyhow::bail!("this command takes no job that is {other}");
        }
        let mut selection = self.select(admin, Purpose::Change).await?;
        if self.states.is_empty() {
            selection.reasons = states.iter().map(|it| it.to_string()).collect();
        }
        Ok(selection)
    }
}

/// Offsets that were named twice count once.
fn stretches(partitions: Vec<PartitionName>, offsets: &[OffsetRange]) -> Vec<Stretch> {
    let mut ranges = offsets.to_vec();
    ranges.extend(offsets.is_empty().then_some(OffsetRange { start: 0, end: i64::MAX }));
    ranges.sort_by_key(|it| it.start);
    ranges.dedup_by(|next, last| {
        let joins = next.start <= last.end;
        last.end = if joins { last.end.max(next.end) } else { last.end };
        joins
    });
    let of = |partition: PartitionName| {
        ranges.iter().map(move |&OffsetRange { start, end }| Stretch {
            partition: Some(partition.clone()),
            start,
            end,
            ..Stretch::default()
        })
    };
    partitions.into_iter().flat_map(of).collect()
}

pub fn noun(selection: &Selection) -> &'static str {
    if selection.letters { "dead letter" } else { "job" }
}
