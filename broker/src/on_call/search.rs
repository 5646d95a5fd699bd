//! `guichet letters` and `guichet jobs`.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use guichet_admin::AdminClient;
use guichet_admin::proto::{FoundRecord, SearchRequest, Selection, Stretch};
use serde_json::json;

use super::dialogue::Progress;
use super::selection::{Jobs, Letters, noun};
use super::{Purpose, label, patiently, peek, time};
use crate::output::{json, printable, say};
use crate::target::Target;

#[derive(clap::Args)]
pub struct Args<S: clap::Args> {
    #[command(flatten)]
    selection: S,
    /// The most to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..))]
    limit: u64,
    /// Only say how many there are
    #[arg(short, long, conflicts_with = "limit")]
    count: bool,
    /// Print each as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn letters(args: Args<Letters>) -> anyhow::Result<()> {
    let admin = args.target.connect()?;
    args.show(&admin, args.selection.select(&admin, Purpose::Look).await?).await
}

pub async fn jobs(args: Args<Jobs>) -> anyhow::Result<()> {
    let admin = args.target.connect()?;
    args.show(&admin, args.selection.select(&admin, Purpose::Look).await?).await
}

pub struct Count {
    pub matched: u64,
    /// For an act on no more than the matches. Each part fits in a request.
    pub parts: VecDeque<Vec<Stretch>>,
    pub obstacles: BTreeMap<String, u64>,
}

pub async fn count(
    admin: &AdminClient,
    selection: &Selection,
    counts_obstacles: bool,
) -> anyhow::Result<Count> {
    let mut obstacles = BTreeMap::new();
    let (mut rest, mut parts) = (selection.clone(), VecDeque::new());
    let (mut matched, mut examined, mut progress) = (0, 0, Progress::new());
    loop {
        let request = SearchRequest {
            selection: Some(rest.clone()),
            counts_obstacles,
            ..SearchRequest::default()
        };
        let found = patiently(|| admin.search(request.clone())).await?;
        (matched, examined) = (matched + found.matched, examined + found.examined);
        super::act::add(&mut obstacles, found.obstacles);
        parts.extend(Some(found.counted).filter(|it| !it.is_empty()));
        if found.rest.is_empty() {
            return Ok(Count { matched, parts, obstacles });
        }
        rest.stretches = found.rest;
        progress.update(|| format!("counting: {matched} of {examined} match"));
    }
}

impl<S: clap::Args> Args<S> {
    async fn show(&self, admin: &AdminClient, mut selection: Selection) -> anyhow::Result<()> {
        if self.count {
            let count = count(admin, &selection, false).await?.matched;
            return Ok(if self.json { json(&json!({"count": count})) } else { say(count) }?);
        }
        let (mut left, mut examined, mut progress) = (self.limit, 0, Progress::new());
        loop {
            let (chosen, limit) = (Some(selection.clone()), left.min(1_000) as u32);
            let request = SearchRequest {
                selection: chosen,
                limit,
                record_bytes: None,
                ..Default::default()
            };
            let found = patiently(|| admin.search(request.clone())).await?;
            (left, examined) = (left.saturating_sub(found.matched), examined + found.examined);
            if found.records.is_empty() {
                progress.update(|| format!("looked at {examined}"));
            } else {
                progress = Progress::new();
                found.records.iter().try_for_each(|it| self.print(it))?;
            }
            selection.stretches = found.rest;
            if left == 0 || selection.stretches.is_empty() {
                break;
            }
        }
        drop(progress);
        if left == self.limit {
            eprintln!("no {} matches", noun(&selection));
        } else if !selection.stretches.is_empty() {
            eprintln!("there may be more; raise --limit, or use --count");
        }
        Ok(())
    }

    fn print(&self, found: &FoundRecord) -> io::Result<()> {
        let (Some(partition), Some(record)) = (&found.partition, &found.record) else {
            return Ok(());
        };
        if self.json {
            let mut line = peek::to_json(partition, record);
            match &found.letter {
                Some(letter) => line["letter"] = json!(letter),
                None => line["job"] = json!(found.job),
            }
            return json(&line);
        }
        let mut record = record.clone();
        // The line about the letter says the same.
        record.headers.retain(|it| found.letter.is_none() || !it.key.starts_with(b"__dlq.errors."));
        peek::print(partition, &record)?;
        let tries = |count| format!("{count} {}", if count == 1 { "try" } else { "tries" });
        if let Some(letter) = &found.letter {
            let origin = printable(letter.origin.as_ref().map(label).unwrap_or_default());
            let (reason, offset, tries) = (&letter.reason, letter.offset, tries(letter.deliveries));
            say(format_args!("  died    {reason} after {tries}, at {origin} offset {offset}"))?;
            letter.obstacle.iter().try_for_each(|why| say(format_args!("  stays   {why}")))?;
        }
        if let Some(job) = &found.job {
            let holder = job.holder.iter().map(|it| format!(" by {}", printable(it)));
            let until = job.until_unix_ms.map(|ms| format!(" until {}", time::instant(ms)));
            let more: String = holder.chain(until).collect();
            say(format_args!("  state   {}{more}; {}", job.state, tries(job.deliveries)))?;
        }
        Ok(())
    }
}
