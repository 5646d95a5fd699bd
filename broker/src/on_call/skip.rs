use anyhow::ensure;
use guichet_admin::proto::{OffsetRange, SkipRequest};
use serde_json::json;

use super::dialogue::Consent;
use super::{Purpose, Scope, count, label, offsets, patiently, the_only};
use crate::output::{self, list, say};
use crate::target::Target;

const RANGES_PER_CALL: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    /// The records to give up, as in 7,10-19
    #[arg(short, long = "offset", required = true, value_delimiter = ',', value_parser = offsets::parse)]
    offsets: Vec<OffsetRange>,
    #[command(flatten)]
    consent: Consent,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(mut args: Args) -> anyhow::Result<()> {
    let admin = args.target.connect()?;
    let queues = args.scope.queues(&admin, Purpose::Change).await?;
    let (partition, queue) = the_only(&queues)?;
    let (group, name) = (&args.scope.group, label(partition));
    ensure!(queue.figures.is_some(), "the leader of {name} does not answer");
    // What is produced while the question stands has not been agreed to.
    args.offsets.iter_mut().for_each(|range| range.end = range.end.min(queue.end_offset));
    args.offsets.retain(|range| range.start < range.end);
    ensure!(
        !args.offsets.is_empty(),
        "{name} has no such offset; its next is {}",
        queue.end_offset
    );

    let shown = list(&args.offsets.iter().map(offsets::show).collect::<Vec<_>>());
    args.consent.ask(&format!(
        "Skip offsets {shown} of {name}? Share group {group:?} will never get them."
    ))?;

    let mut skipped = 0;
    for offsets in args.offsets.chunks(RANGES_PER_CALL) {
        let mut from_offset = Some(0);
        while from_offset.is_some() {
            let request = SkipRequest {
                group_id: group.clone(),
                partition: Some(partition.clone()),
                offsets: offsets.into(),
                from_offset,
            };
            let slice = patiently(|| admin.skip(request.clone())).await?;
            skipped += slice.records;
            from_offset = slice.next_offset;
        }
    }
    if skipped == 0 {
        eprintln!("the group has settled those records already, or they are gone");
    }
    if args.json {
        output::json(
            &json!({"topic": partition.topic, "partition": partition.partition, "skipped": skipped}),
        )?;
    } else {
        say(format_args!("skipped {} of {name}", count(skipped, "record")))?;
    }
    Ok(())
}
