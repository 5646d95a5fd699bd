//! One step over the outstanding letters of a partition. It reads no others.

use std::ops::ControlFlow;

use guichet_admin::proto::{Action, FoundLetter, FoundRecord, PartitionName};
use guichet_cluster::Metadata;
use guichet_queue::OffsetSet;
use guichet_records::Record;
use guichet_shard::letters::{Resolution, format, way_back};
use guichet_shard::pieces::{self, Piece};
use prost::Message as _;
use tokio::time::Instant;
use tonic::Status;

use super::super::Queues;
use super::super::letters::{Redrive, Redriven, examined, not_examined, resolve};
use super::super::on_call::{PEEK_BYTES, show};
use super::super::routing::{log_of, status};
use super::{CALL_TIME, STEP_BYTES, STEP_RECORDS, Step};
use crate::proto::Scanned;

const ALREADY_BACK: &str = "the job was back already";
const COMPACTED: &str = "the letter is no longer in its topic";

pub async fn scan(queues: &Queues, step: Step) -> Result<Scanned, Status> {
    let Step { partition, action, ref bounds, .. } = step;
    let log_end = queues.partitions.confirmed_bounds(partition).await.map_err(status)?.end_offset;
    if bounds.start >= log_end {
        return Ok(Scanned { next_offset: bounds.end, ..Scanned::default() });
    }
    let needed = bounds.end.min(bounds.start.saturating_add(STEP_RECORDS as i64));
    let (index, _) = examined(queues, partition, needed, Instant::now() + CALL_TIME).await?;
    let known = bounds.start..index.examined_end().clamp(bounds.start, bounds.end);
    if known.is_empty() {
        return Err(not_examined());
    }
    if step.only_counts_offsets() {
        let sets = index.outstanding(&step.group).filter(|(reason, _)| step.filter.takes(reason));
        let matched = sets.map(|(_, set)| set.count_within(known.clone())).sum();
        return Ok(Scanned {
            matched,
            examined: matched,
            next_offset: known.end,
            ..Scanned::default()
        });
    }

    let most = step.most_records();
    let mut positions = index.first(&step.group, &step.filter.reasons, known.clone(), most + 1);
    let step_end = positions.get(most).copied().unwrap_or(known.end);
    positions.truncate(most);
    let positions: OffsetSet = positions.into_iter().map(|it| it..it + 1).collect();
    let (wanted, group) = (positions.ranges().map(Piece::in_log).collect(), step.group.clone());
    let redrives_all = action == Action::Redrive && !step.filter.needs_records();
    let (mut scanned, end, chosen) = match action {
        Action::Redrive => {
            let (limit, filter) = (step.limit.unwrap_or(1), step.filter);
            let redrive = Redrive { group: step.group, partition, index: Some(index), limit };
            let Redriven { end, mut counts } =
                redrive.run(queues, wanted, move |it| filter.matches(it)).await?;
            let back =
                (counts.already_back > 0).then(|| (ALREADY_BACK.into(), counts.already_back));
            counts.passed_over.extend(back);
            let scanned = Scanned {
                matched: counts.redriven + counts.passed_over.values().sum::<u64>(),
                done: counts.redriven,
                passed_over: counts.passed_over.into_iter().collect(),
                ..Scanned::default()
            };
            (scanned, end, OffsetSet::default())
        }
        Action::Discard if !step.filter.needs_records() => {
            let matched = positions.offset_count();
            (Scanned { matched, ..Scanned::default() }, None, positions.clone())
        }
        _ => {
            let pieces = queues.reader.gather(log_of(queues, partition)?, wanted, STEP_BYTES).await;
            let (pieces, metadata) = (pieces.map_err(status)?, queues.cluster.metadata());
            queues.process.opening(move || read(&step, &pieces, &metadata)).await
        }
    };
    if action == Action::Discard {
        resolve(queues, &group, partition, &chosen, Resolution::Discarded).await?;
        scanned.done = chosen.offset_count();
    }
    let unread = end.and_then(|end| positions.first_from(end));
    scanned.next_offset = unread.unwrap_or(step_end);
    scanned.examined = positions.count_within(0..scanned.next_offset);
    if redrives_all && scanned.examined > scanned.matched {
        scanned.passed_over.insert(COMPACTED.into(), scanned.examined - scanned.matched);
    }
    Ok(scanned)
}

/// Also returns how far it came, and the matches.
fn read(step: &Step, pieces: &[Piece], metadata: &Metadata) -> (Scanned, Option<i64>, OffsetSet) {
    let (mut scanned, mut chosen, mut bytes) = (Scanned::default(), OffsetSet::default(), 0);
    let stopped = pieces::each_record(pieces, |_, record| {
        if !step.filter.matches(record) {
            return ControlFlow::Continue(());
        }
        scanned.matched += 1;
        chosen.insert(record.offset..record.offset + 1);
        if step.counts_obstacles
            && let Some(why) = describe(record, metadata).and_then(|it| it.obstacle)
        {
            *scanned.passed_over.entry(why).or_default() += 1;
        }
        if step.action == Action::Unspecified && step.limit.is_some() {
            let (letter, record) =
                (describe(record, metadata), Some(show(record, step.record_bytes)));
            let found = FoundRecord { record, letter, ..FoundRecord::default() };
            bytes += found.encoded_len();
            scanned.records.push(found);
        }
        match step.limit == Some(scanned.matched as usize) || bytes >= PEEK_BYTES {
            true => ControlFlow::Break(record.offset + 1),
            false => ControlFlow::Continue(()),
        }
    });
    (scanned, stopped.break_value().or(pieces.last().map(|it| it.offsets.end)), chosen)
}

fn describe(record: &Record<'_>, metadata: &Metadata) -> Option<FoundLetter> {
    let letter = format::read(record)?;
    let obstacle = way_back(metadata, &letter, record.timestamp).err();
    let partition = letter.origin.partition.try_into().unwrap_or_default();
    Some(FoundLetter {
        origin: Some(PartitionName { topic: letter.origin.topic, partition }),
        offset: letter.offset,
        reason: format::reason(letter.cause).into(),
        deliveries: letter.deliveries.into(),
        redrives: letter.redrives.into(),
        obstacle: obstacle.map(|it| it.describe().into()),
    })
}
