//! `guichet redrive`. It takes the outstanding letters. At feature level 1, which does not know those, and
//! with `--again`, it goes through the whole dead-letter topic.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use guichet_admin::AdminClient;
use guichet_admin::proto::{Action, RedriveRequest, Selection};
use guichet_model::FeatureLevel;
use serde::Serialize;

use super::Purpose;
use super::act::{self, add, say_passed_over, stopped_after, when_possible};
use super::count;
use super::dialogue::Progress;
use super::selection::Letters;
use crate::output::{json, say};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Totals {
    redriven: u64,
    already_back: u64,
    foreign: u64,
    unrecoverable: u64,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    passed_over: BTreeMap<String, u64>,
}

#[derive(clap::Args)]
#[group(id = "redrive")]
pub struct Args {
    #[command(flatten)]
    act: act::Args<Letters>,
    /// Also take the letters that were redriven before, if a rewind has given up their jobs. It
    /// selects only by --partition and --offset
    #[arg(long, conflicts_with_all = ["rate", "dry_run"])]
    again: bool,
}

pub async fn run(Args { act: args, again }: Args) -> anyhow::Result<()> {
    let admin = args.target.connect()?;
    let selection = args.selection.select(&admin, Purpose::Change).await?;
    let is_choosy = args.selection.has_conditions() || args.rate.is_some() || args.dry_run;
    ensure!(!(again && is_choosy), "--again can choose letters only by --partition and --offset");
    let level = FeatureLevel::from_wire(admin.describe_cluster().await?.level);
    if is_choosy || (level >= FeatureLevel::V2 && !again) {
        return args.run(&admin, selection, Action::Redrive).await;
    }
    let (group, more) = (&selection.group_id, ", and those whose jobs a rewind gave up,");
    args.consent.ask(&format!("Give these dead letters{more} back to share group {group:?}?"))?;

    let mut totals = redrive(&admin, &selection).await?;
    if args.json {
        return Ok(json(&totals)?);
    }
    say(format_args!("redrove {}", count(totals.redriven, "dead letter")))?;
    // Release 0.1.0 gives no causes.
    let unexplained = totals.unrecoverable.saturating_sub(totals.passed_over.values().sum());
    totals.passed_over.extend([
        ("given back before".into(), totals.already_back),
        ("not this group's dead letters".into(), totals.foreign),
        ("their topic or their original is gone".into(), unexplained),
    ]);
    Ok(say_passed_over(totals.passed_over)?)
}

async fn redrive(admin: &AdminClient, selection: &Selection) -> anyhow::Result<Totals> {
    let (mut totals, mut progress) = (Totals::default(), Progress::new());
    for stretch in &selection.stretches {
        let partition = stretch.partition.as_ref().map_or(0, |it| it.partition);
        let (mut from_offset, mut end) = (stretch.start, stretch.end);
        while from_offset < end {
            let (group_id, end_offset) = (selection.group_id.clone(), Some(end));
            let request = RedriveRequest { group_id, partition, from_offset, end_offset };
            let so_far = format!(
                "{} redriven; partition {partition} is at offset {from_offset}",
                totals.redriven
            );
            let step =
                when_possible(&mut progress, &so_far, || admin.redrive(request.clone())).await;
            let step = step.with_context(|| stopped_after(totals.redriven, "record"))?;
            totals.redriven += step.redriven;
            totals.already_back += step.already_back;
            totals.foreign += step.foreign;
            totals.unrecoverable += step.unrecoverable;
            add(&mut totals.passed_over, step.passed_over);
            (from_offset, end) = (step.next_offset, step.end_offset);
        }
    }
    Ok(totals)
}
