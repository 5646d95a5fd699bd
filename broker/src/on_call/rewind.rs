use anyhow::{Context, ensure};
use guichet_admin::proto::RewindRequest;
use jiff::Timestamp;
use serde_json::json;

use super::dialogue::Consent;
use super::{Scope, count, label, patiently, the_only, time};
use crate::output::{self, say};
use crate::target::Target;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    /// earliest, latest, an offset, a time such as 2026-03-01T08:00:00Z, or a duration back such as 2h
    #[arg(long, value_name = "POSITION", value_parser = position)]
    to: Position,
    #[command(flatten)]
    consent: Consent,
    /// Print one line of JSON for each partition
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Position {
    Earliest,
    Latest,
    Offset(i64),
    UnixMs(i64),
}

fn position(text: &str) -> Result<Position, &'static str> {
    let back = || Some(time::now_ms().saturating_sub(time::duration_ms(text).ok()?));
    let at = || Some(text.parse::<Timestamp>().ok()?.as_millisecond());
    match (text.to_lowercase().as_str(), text.parse()) {
        ("earliest", _) => Ok(Position::Earliest),
        ("latest", _) => Ok(Position::Latest),
        (_, Ok(offset @ 0..)) => Ok(Position::Offset(offset)),
        _ => (at().or_else(back).map(|unix_ms| Position::UnixMs(unix_ms.max(0))))
            .ok_or("it must be earliest, latest, an offset, a time with its zone, or a duration"),
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let admin = args.target.connect()?;
    let queues = args.scope.queues(&admin).await?;
    let group = &args.scope.group;
    if let Some((silent, _)) = queues.iter().find(|(_, queue)| queue.figures.is_none()) {
        anyhow::bail!("nothing was changed: the leader of {} does not answer", label(silent));
    }
    let effect = match args.to {
        Position::Earliest => "the earliest record? It will get every record again.".into(),
        Position::Latest => {
            let backlog = queues.iter().flat_map(|(_, queue)| &queue.figures).map(|it| it.backlog);
            format!("the end? It will never get its backlog of {}.", count(backlog.sum(), "record"))
        }
        Position::Offset(offset) => {
            // The broker would take it for the end, which gives up the whole backlog.
            let end = the_only(&queues)?.1.end_offset;
            ensure!(offset <= end, "offset {offset} is past the end, which is {end}");
            format!("offset {offset}? {FROM_THERE}")
        }
        Position::UnixMs(unix_ms) => {
            ensure!(unix_ms <= time::now_ms(), "{} is in the future", time::instant(unix_ms));
            format!("{}? {FROM_THERE}", time::instant(unix_ms))
        }
    };
    let place = match &queues[..] {
        [(only, _)] => label(only),
        all => count(all.len() as u64, "partition"),
    };
    args.consent.ask(&format!("Move share group {group:?} on {place} to {effect}"))?;

    for (partition, queue) in &queues {
        let (to_offset, to_unix_ms) = match args.to {
            Position::Earliest => (Some(0), None),
            // The end as it was asked about, so that a repeated call gives up no more.
            Position::Latest => (Some(queue.end_offset), None),
            Position::Offset(offset) => (Some(offset), None),
            Position::UnixMs(unix_ms) => (None, Some(unix_ms)),
        };
        let request = RewindRequest {
            group_id: group.clone(),
            partition: Some(partition.clone()),
            to_offset,
            to_unix_ms,
        };
        let rewound = patiently(|| admin.rewind(request.clone())).await;
        let (from, to) =
            (queue.start_offset, rewound.with_context(|| label(partition))?.start_offset);
        if args.json {
            output::json(&json!({
                "topic": partition.topic,
                "partition": partition.partition,
                "previousStartOffset": from,
                "startOffset": to,
            }))?;
        } else {
            say(format_args!("{} moved from offset {from} to {to}", label(partition)))?;
        }
    }
    Ok(())
}

const FROM_THERE: &str = "It will get every later record again, and never an earlier one.";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_is_a_word_an_offset_or_a_time_with_its_zone() {
        assert_eq!(position("Earliest"), Ok(Position::Earliest));
        assert_eq!(position("17"), Ok(Position::Offset(17)));
        assert_eq!(position("1970-01-01T01:00:02+01:00"), Ok(Position::UnixMs(2000)));
        assert!(
            matches!(position("2h"), Ok(Position::UnixMs(ms)) if ms <= time::now_ms() - 7_200_000)
        );
        assert!(["-1", "-2h", "2026-03-01 08:00", "soon"].iter().all(|bad| position(bad).is_err()));
    }
}
