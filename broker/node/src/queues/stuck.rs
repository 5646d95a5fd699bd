//! Lists a queue's exceptions, with what only the headers of their records can tell.

use std::collections::VecDeque;

use guichet_admin::proto::{OffsetRange, Stuck, StuckRecords};
use guichet_admin::text::tenant_name;
use guichet_model::{FeatureLevel, Offset, TopicPartition};
use guichet_queue::{Exception, Lane, Offsets, State, SurveyedRecord, width};
use guichet_records::{Batch, Record};
use guichet_shard::headers;
use guichet_shard::partitions::{HAS_OWN_HEADERS, StoredBatch};
use guichet_shard::pieces::Piece;
use guichet_shard::queues::QueueMut;
use tonic::Status;

use super::Queues;
use super::routing::{log_of, on_slices, status};

/// A call ends after about so many bytes of the log, or so many reads.
const CALL_BYTES: usize = 4 << 20;
const CALL_READS: usize = 256;
/// A read asks for a KiB for each record, up to this many.
const READ_RECORDS: u64 = 256;

pub(super) async fn list(
    queues: &Queues,
    group: &str,
    partition: TopicPartition,
    from: Offset,
    limit: usize,
    without_blocked: bool,
) -> Result<StuckRecords, Status> {
    let (level, now_ms) = (queues.cluster.metadata().level(), queues.process.now().unix_ms);
    let mut listing = Listing { parts: VecDeque::new(), rows: Vec::new(), limit, level, now_ms };
    let (mut room, mut end) = (limit, None);
    on_slices(queues, group, partition, from, |QueueMut { queue, ledger, log }, from, now| {
        let most = if without_blocked { usize::MAX } else { room };
        let (mut found, next) = queue.dispatcher.exceptions(ledger, from, most, now);
        found.retain(|it| !without_blocked || it.state != State::Blocked);
        found.truncate(room);
        room -= found.len();
        end = found.last().filter(|_| room == 0).map(|last| last.offsets.end);
        for exception in found {
            for Piece { offsets, batch, .. } in Piece::all_of(ledger, exception.offsets.clone()) {
                let marked = log.marked.first_from(offsets.start.max(log.start));
                let source = match batch {
                    Some(batch) => Source::Redriven(batch),
                    None => marked.filter(|it| *it < offsets.end).map_or(Source::None, Source::Log),
                };
                listing.parts.push_back((Exception { offsets, ..exception.clone() }, source));
            }
        }
        next.filter(|_| room > 0)
    })
    .await?;

    let (log, mut bytes) = (log_of(queues, partition)?, 0);
    listing = queues.process.opening(move || listing.read(&[], 0)).await;
    for _ in 0..CALL_READS {
        let Some(wanted) = listing.wanted().filter(|_| bytes < CALL_BYTES) else { break };
        let max_bytes = (width(&wanted).min(READ_RECORDS) as usize) << 10;
        let batches =
            queues.reader.batches_from(log, wanted.start, max_bytes).await.map_err(status)?;
        bytes += batches.iter().map(|it| it.batch.bytes().len()).sum::<usize>();
        let read_end = batches.last().map_or(wanted.end, |it| it.batch.header().next_offset());
        listing = queues.process.opening(move || listing.read(&batches, read_end)).await;
    }
    Ok(listing.finish(end))
}

/// Where the headers of some records are.
enum Source {
    None,
    /// No record before this offset has any.
    Log(Offset),
    Redriven(Batch),
}

/// Records that are alike.
struct Row {
    exception: Exception,
    lane: Lane,
    expires_ms: i64,
    tenant: Option<String>,
}

impl Row {
    fn new(exception: Exception, asked: SurveyedRecord, record: Option<&Record<'_>>) -> Self {
        let tenant = record.and_then(headers::tenant).zip(asked.lane.tenant);
        let tenant = tenant.map(|(name, hash)| tenant_name(name, hash.0.get()));
        Self { exception, lane: asked.lane, expires_ms: asked.expires_ms, tenant }
    }
}

/// One record as a row of its own.
pub(super) fn describe(exception: Exception, asked: SurveyedRecord, record: &Record<'_>) -> Stuck {
    show(Row::new(exception, asked, Some(record)))
}

pub(super) const STATES: [&str; 7] =
    ["available", "acquired", "delayed", "blocked", "uncommitted", "expired", "archiving"];

pub(super) fn state_name(state: &State) -> &'static str {
    match state {
        State::Available => "available",
        State::Acquired { .. } => "acquired",
        State::Delayed { .. } => "delayed",
        State::Blocked => "blocked",
        State::Uncommitted => "uncommitted",
        State::Expired => "expired",
        State::Archiving => "archiving",
    }
}

/// Turns parts into rows, in the order of their offsets.
struct Listing {
    parts: VecDeque<(Exception, Source)>,
    /// One more than the limit shows where the last one ends.
    rows: Vec<Row>,
    limit: usize,
    level: FeatureLevel,
    now_ms: i64,
}

impl Listing {
    fn next_part(&self) -> Option<&(Exception, Source)> {
        self.parts.front().filter(|_| self.rows.len() <= self.limit)
    }

    /// The records of the log that it needs next.
    fn wanted(&self) -> Option<Offsets> {
        let (Exception { offsets, .. }, Source::Log(from)) = self.next_part()? else { return None };
        Some(offsets.start.max(*from)..offsets.end)
    }

    /// The log has no other wanted records before `end`.
    fn read(mut self, batches: &[StoredBatch], end: Offset) -> Self {
        for stored in batches.iter().filter(|it| it.flags & HAS_OWN_HEADERS != 0) {
            let header = stored.batch.header();
            self.pass_to(header.base_offset());
            if self.wanted().is_some_and(|it| it.start < header.next_offset())
                && let Ok(opened) = stored.batch.open()
            {
                for record in opened.records().flatten() {
                    self.pass_to(record.offset);
                    let Some(wanted) = self.wanted() else { break };
                    if wanted.start == record.offset {
                        let asked = headers::read(&record, stored.appended_ms, self.level);
                        self.take(record.offset + 1, asked, Some(&record));
                    }
                }
            }
        }
        self.pass_to(end);
        self
    }

    /// Lists what needs no read, and the records of the log before `end` as having no headers.
    fn pass_to(&mut self, end: Offset) {
        while let Some((Exception { offsets, .. }, source)) = self.next_part() {
            match source {
                Source::None => self.take(Offset::MAX, SurveyedRecord::default(), None),
                Source::Log(_) if end <= offsets.start => return,
                Source::Log(_) => self.take(end, SurveyedRecord::default(), None),
                Source::Redriven(batch) => {
                    let opened = batch.open().ok();
                    let record = opened.as_ref().and_then(|it| it.records().next()?.ok());
                    // Its delay and its time to live are over.
                    let lane = record.as_ref().map(|it| headers::read(it, 0, self.level).lane);
                    let asked =
                        SurveyedRecord { lane: lane.unwrap_or_default(), ..Default::default() };
                    self.take(Offset::MAX, asked, record.as_ref());
                }
            }
        }
    }

    /// Lists the first part, as far as it lies before `end`.
    fn take(&mut self, end: Offset, asked: SurveyedRecord, record: Option<&Record<'_>>) {
        let Some((rest, _)) = self.parts.front_mut() else { return };
        let SurveyedRecord { due_ms, expires_ms, lane, .. } = asked;
        let mut exception = rest.clone();
        exception.offsets.end = end.min(rest.offsets.end);
        rest.offsets.start = exception.offsets.end;
        self.parts.pop_front_if(|(rest, _)| rest.offsets.is_empty());
        if let State::Delayed { until_ms: until_ms @ None } = &mut exception.state {
            *until_ms = (due_ms > self.now_ms).then_some(due_ms);
        }
        if let Some(Row { exception: last, lane: last_lane, expires_ms: last_ms, .. }) =
            self.rows.last_mut()
            && (last.offsets.end, &last.state, last.deliveries)
                == (exception.offsets.start, &exception.state, exception.deliveries)
            && (*last_lane, *last_ms) == (lane, expires_ms)
        {
            last.offsets.end = exception.offsets.end;
        } else {
            self.rows.push(Row::new(exception, asked, record));
        }
    }

    /// `end` is where its parts ended, if the queue may have more.
    fn finish(mut self, end: Option<Offset>) -> StuckRecords {
        let unlisted = self.rows.get(self.limit).map(|row| &row.exception);
        let unlisted = unlisted.or(self.parts.front().map(|(exception, _)| exception));
        let next_offset = unlisted.map(|it| it.offsets.start).or(end);
        self.rows.truncate(self.limit);
        StuckRecords { ranges: self.rows.into_iter().map(show).collect(), next_offset }
    }
}

fn show(Row { exception, lane, expires_ms, tenant }: Row) -> Stuck {
    let Exception { offsets, state, deliveries } = exception;
    let stuck = Stuck {
        offsets: Some(OffsetRange { start: offsets.start, end: offsets.end }),
        state: state_name(&state).into(),
        deliveries: deliveries.into(),
        priority: (lane.priority != Lane::PLAIN.priority).then_some(lane.priority.into()),
        tenant,
        expires_unix_ms: (expires_ms > 0).then_some(expires_ms),
        ..Stuck::default()
    };
    match state {
        State::Delayed { until_ms } => Stuck { until_unix_ms: until_ms, ..stuck },
        State::Acquired { holder, since_ms, until_ms } => Stuck {
            holder: Some(holder.to_string()),
            held_since_unix_ms: Some(since_ms),
            until_unix_ms: Some(until_ms),
            ..stuck
        },
        _ => stuck,
    }
}
