use anyhow::{Context, ensure};
use guichet_admin::proto::{PartitionName, Queue, RewindRequest, Rewound};
use jiff::Timestamp;
use serde_json::json;

use super::dialogue::Consent;
use super::{Purpose, Scope, count, label, patiently, the_only, time};
use crate::output::{self, say};
use crate::target::Target;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    /// earliest, latest, an offset, a time such as 2026-03-01T08:00:00Z, or a duration back such as 2h
    #[arg(long, value_name = "POSITION", value_parser = position, required_unless_present = "skipped")]
    to: Option<Position>,
    /// Only deliver the records that the group skipped when it started, back to its startFrom. It
    /// needs feature level 2. After a rewind at level 1, it may miss the newest of them
    #[arg(long, conflicts_with = "to")]
    skipped: bool,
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
    let queues = args.scope.queues(&admin, Purpose::Change).await?;
    let group = &args.scope.group;
    if let Some((silent, _)) = queues.iter().find(|(_, queue)| queue.figures.is_none()) {
        anyhow::bail!("nothing was changed: the leader of {} does not answer", label(silent));
    }
    match args.to {
        Some(Position::Offset(offset)) => {
            // The broker would take it for the end, which gives up the whole backlog.
            let end = the_only(&queues)?.1.end_offset;
            ensure!(offset <= end, "offset {offset} is past the end, which is {end}");
        }
        Some(Position::UnixMs(unix_ms)) => {
            ensure!(unix_ms <= time::now_ms(), "{} is in the future", time::instant(unix_ms));
        }
        _ => {}
    }

    let (mut moves, mut given_up, mut backfilled) = (Vec::new(), 0, 0);
    for (partition, queue) in &queues {
        let request = request(group, partition, queue, args.to);
        let preview = patiently(|| admin.preview_rewind(request.clone())).await;
        let preview =
            preview.with_context(|| format!("nothing was changed: {}", label(partition)))?;
        given_up += preview.given_up;
        backfilled += preview.backfilled;
        if !args.skipped || preview.backfilled > 0 {
            moves.push((partition, queue, request));
        }
    }
    let place = match &moves[..] {
        [] => {
            eprintln!(
                "share group {group:?} has skipped nothing that its start position would deliver; \
                 if it has no ShareGroup yet, apply one first"
            );
            return Ok(());
        }
        [(only, ..)] => label(only),
        all => count(all.len() as u64, "partition"),
    };
    if given_up > 0 {
        eprintln!(
            "This gives up {}, which the group will never get.",
            count(given_up, "unsettled record")
        );
    }
    args.consent.ask(&match args.to {
        Some(to) => format!("Move share group {group:?} on {place} to {}", effect(to)),
        None => format!(
            "Give share group {group:?} the {} that it skipped on {place}? Nothing is repeated.",
            count(backfilled, "record")
        ),
    })?;

    for (partition, queue, request) in moves {
        let rewound = patiently(|| admin.rewind(request.clone())).await;
        let rewound = rewound.with_context(|| label(partition))?;
        if args.json {
            output::json(&json!({
                "topic": partition.topic,
                "partition": partition.partition,
                "previousStartOffset": queue.start_offset,
                "startOffset": rewound.start_offset,
                "givenUp": rewound.given_up,
                "kept": rewound.kept,
                "backfilled": rewound.backfilled,
            }))?;
        } else {
            say(format_args!("{} {}", label(partition), outcome(queue, rewound, args.skipped)))?;
        }
    }
    Ok(())
}

fn request(
    group: &str,
    partition: &PartitionName,
    queue: &Queue,
    to: Option<Position>,
) -> RewindRequest {
    let request = RewindRequest {
        group_id: group.into(),
        partition: Some(partition.clone()),
        ..RewindRequest::default()
    };
    match to {
        None => RewindRequest { skipped: true, ..request },
        Some(Position::Earliest) => {
            RewindRequest { to_offset: Some(0), keep_earlier: true, ..request }
        }
        // The end as it was asked about, so that a repeated call gives up no more.
        Some(Position::Latest) => RewindRequest { to_offset: Some(queue.end_offset), ..request },
        Some(Position::Offset(offset)) => RewindRequest { to_offset: Some(offset), ..request },
        Some(Position::UnixMs(unix_ms)) => RewindRequest { to_unix_ms: Some(unix_ms), ..request },
    }
}

fn effect(to: Position) -> String {
    match to {
        Position::Earliest => "the earliest record? It will get every record again.".into(),
        Position::Latest => "the end? It will get only new records.".into(),
        Position::Offset(offset) => {
            format!("offset {offset}? It will get every later record again, and no earlier one.")
        }
        Position::UnixMs(unix_ms) => format!(
            "{}? It will get every later record again, and keeps its older ones.",
            time::instant(unix_ms)
        ),
    }
}

fn outcome(before: &Queue, rewound: Rewound, skipped: bool) -> String {
    let Rewound { start_offset: to, given_up, kept, backfilled } = rewound;
    let moved = format!("moved from offset {} to {to}", before.start_offset);
    if skipped {
        format!("gets {}, from offset {to}", count(backfilled, "skipped record"))
    } else if kept > 0 {
        format!("starts again at offset {to}, and keeps {}", count(kept, "older record"))
    } else if given_up > 0 {
        format!("{moved}, and gave up {}", count(given_up, "record"))
    } else {
        moved
    }
}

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
