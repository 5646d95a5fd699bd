use anyhow::{Context, ensure};
use guichet_admin::AdminClient;
use guichet_admin::proto::{ListStuckRequest, OffsetRange, PartitionName, Stuck};
use serde::Serialize;

use super::dialogue::Progress;
use super::{Purpose, Scope, label, offsets, time};
use crate::output::{Table, json, list, or_dash, say};
use crate::target::Target;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    /// The most rows to list, each a run of offsets that are alike. If there are more, the table
    /// omits blocked records
    #[arg(short = 'n', long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    limit: u32,
    /// Print each row as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    partition: PartitionName,
    #[serde(flatten)]
    stuck: Stuck,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let admin = args.target.connect()?;
    let limit = args.limit as usize;
    let (answering, silent): (Vec<_>, Vec<_>) = args
        .scope
        .queues(&admin, Purpose::Look)
        .await?
        .into_iter()
        .partition(|(_, queue)| queue.figures.is_some());
    let silent = Vec::from_iter(silent.iter().map(|(partition, _)| label(partition)));
    let list_all = async |without_blocked| {
        let (mut rows, mut progress) = (Vec::new(), Progress::new());
        for (partition, _) in &answering {
            let request = ListStuckRequest {
                group_id: args.scope.group.clone(),
                partition: Some(partition.clone()),
                without_blocked,
                ..ListStuckRequest::default()
            };
            // One more than the limit shows whether there are more.
            let listed = list_into(&mut rows, limit + 1, &admin, request, partition, &mut progress);
            listed.await.with_context(|| label(partition))?;
        }
        anyhow::Ok(rows)
    };
    let mut rows = list_all(false).await?;
    // Or the jobs behind one stuck key would hide the jobs that the other keys are stuck on.
    let hides_blocked =
        !args.json && rows.len() > limit && rows.iter().any(|row| row.stuck.state == "blocked");
    if hides_blocked {
        rows = list_all(true).await?;
    }

    let shown = &rows[..rows.len().min(limit)];
    if args.json {
        shown.iter().try_for_each(json)?;
    } else if !shown.is_empty() {
        say(table(shown))?;
    } else if silent.is_empty() && !hides_blocked {
        eprintln!("no record is held, delayed or waiting for another try");
    }
    if hides_blocked {
        eprintln!(
            "records that are blocked behind their keys are left out; raise --limit to see them"
        );
    }
    if rows.len() > limit {
        eprintln!("there are more; raise --limit, or choose a --topic and --partition");
    }
    ensure!(
        silent.is_empty(),
        "these partitions did not answer, and are left out: {}",
        list(&silent)
    );
    Ok(())
}

async fn list_into(
    rows: &mut Vec<Row>,
    limit: usize,
    admin: &AdminClient,
    request: ListStuckRequest,
    partition: &PartitionName,
    progress: &mut Progress,
) -> anyhow::Result<()> {
    let mut next_offset = Some(0);
    while let Some(from_offset) = next_offset.filter(|_| rows.len() < limit) {
        progress.update(|| format!("looking at {}, offset {from_offset}", label(partition)));
        let limit = (limit - rows.len()).min(1000) as u32;
        let request = ListStuckRequest { from_offset, limit, ..request.clone() };
        let page = super::patiently(|| admin.list_stuck(request.clone())).await?;
        for stuck in page.ranges {
            if let Some(last) = rows.last_mut().filter(|last| last.partition == *partition)
                && let Some(both) = joined(&last.stuck, &stuck)
            {
                last.stuck = both;
            } else {
                rows.push(Row { partition: partition.clone(), stuck });
            }
        }
        next_offset = page.next_offset;
    }
    Ok(())
}

/// A page may end within a run.
fn joined(first: &Stuck, next: &Stuck) -> Option<Stuck> {
    let (before, after) = (first.offsets?, next.offsets?);
    let with = |offsets| Stuck { offsets: Some(offsets), ..first.clone() };
    (before.end == after.start && with(after) == *next)
        .then(|| with(OffsetRange { start: before.start, end: after.end }))
}

fn table(rows: &[Row]) -> Table<11> {
    let mut table = Table::new([
        "TOPIC",
        "PARTITION",
        "OFFSETS",
        "STATE",
        "TRIES",
        "HOLDER",
        "HELD FOR",
        "ENDS IN",
        "PRIORITY",
        "TENANT",
        "EXPIRES IN",
    ]);
    let now_ms = time::now_ms();
    for Row { partition, stuck } in rows {
        table.add([
            &partition.topic,
            &partition.partition,
            &or_dash(stuck.offsets.as_ref().map(offsets::show)),
            &stuck.state,
            &stuck.deliveries,
            &or_dash(stuck.holder.as_ref()),
            &or_dash(stuck.held_since_unix_ms.map(|since| time::span(now_ms - since))),
            &or_dash(stuck.until_unix_ms.map(|until| time::span(until.saturating_sub(now_ms)))),
            &or_dash(stuck.priority),
            &or_dash(stuck.tenant.as_ref()),
            &or_dash(stuck.expires_unix_ms.map(|at| time::span(at.saturating_sub(now_ms)))),
        ]);
    }
    table.hide_if_unused(&["PRIORITY", "TENANT", "EXPIRES IN"]);
    table
}
