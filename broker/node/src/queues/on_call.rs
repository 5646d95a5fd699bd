//! Listing, peeking and skipping, as the leader of a partition does them.

use std::ops::ControlFlow;

use guichet_admin::proto::{
    ListStuckRequest, OffsetRange, PeekRequest, PeekedHeader, PeekedRecord, PeekedRecords,
    SkipRequest, Skipped, StuckRecords,
};
use guichet_cluster::Metadata;
use guichet_model::{Offset, TopicPartition};
use guichet_queue::{Offsets, TransactionOffsets};
use guichet_records::Record;
use guichet_replication::shell::PeerChannel;
use guichet_shard::not_leader;
use guichet_shard::pieces::{self, Piece};
use guichet_shard::queues::QueueMut;
use tonic::{Request, Response, Status};

use super::routing::{QueueCall, log_of, on_queue, partition_by_name, queues_client, status};
use super::{Queues, stuck};

/// The most ranges or records in one request or reply.
pub(super) const MAX_ITEMS: usize = 1_000;
pub(super) const PEEK_BYTES: usize = 1 << 20;
/// What a header costs in a reply, beyond its own bytes.
const BYTES_PER_HEADER: usize = 8;
/// How often a slice of a skip goes back for records that workers were releasing just then.
const MAX_SKIP_PASSES: usize = 32;

fn item_limit(asked: u32) -> usize {
    if asked == 0 { MAX_ITEMS } else { MAX_ITEMS.min(asked as usize) }
}

pub(super) fn checked(offset: Offset) -> Result<Offset, Status> {
    (offset >= 0)
        .then_some(offset)
        .ok_or_else(|| Status::invalid_argument(format!("{offset} is no offset")))
}

impl QueueCall for ListStuckRequest {
    type Answer = StuckRecords;

    fn partition(&self, metadata: &Metadata) -> Result<TopicPartition, Status> {
        partition_by_name(metadata, self.partition.as_ref())
    }

    async fn here(
        self,
        queues: &Queues,
        partition: TopicPartition,
    ) -> Result<StuckRecords, Status> {
        let (from, limit) = (checked(self.from_offset)?, item_limit(self.limit));
        stuck::list(queues, &self.group_id, partition, from, limit, self.without_blocked).await
    }

    async fn there(
        peer: PeerChannel,
        request: Request<Self>,
    ) -> Result<Response<StuckRecords>, Status> {
        queues_client(peer).list_stuck(request).await
    }
}

impl QueueCall for PeekRequest {
    type Answer = PeekedRecords;

    fn partition(&self, metadata: &Metadata) -> Result<TopicPartition, Status> {
        partition_by_name(metadata, self.partition.as_ref())
    }

    async fn here(
        self,
        queues: &Queues,
        partition: TopicPartition,
    ) -> Result<PeekedRecords, Status> {
        let (from, limit) = (checked(self.from_offset.unwrap_or(0))?, item_limit(self.limit));
        let end = queues.partitions.confirmed_bounds(partition).await.map_err(status)?.end_offset;
        let wanted = match &self.group_id {
            None => vec![Piece::in_log(from..end)],
            Some(group) => {
                let unsettled = |QueueMut { ledger, .. }: QueueMut<'_>, _| {
                    let open = ledger.open_within(from..end).take(limit);
                    open.flat_map(|(offsets, _)| Piece::all_of(ledger, offsets))
                        .take(limit)
                        .collect()
                };
                on_queue(queues, group, partition, unsettled).await?.1
            }
        };
        let log = log_of(queues, partition)?;
        // Reading stops at a size, so a few records are not looked for with a full budget.
        let pieces =
            queues.reader.gather(log, wanted, PEEK_BYTES.min(limit << 14)).await.map_err(status)?;
        let (mut records, next) = queues.process.opening(move || peek(&pieces, limit)).await;
        let known = queues.partitions.of_led(partition, |it| it.transaction_offsets().clone());
        let TransactionOffsets { aborted, uncommitted, .. } = known.map_err(status)?;
        for record in &mut records {
            let states = [("aborted", &aborted), ("uncommitted", &uncommitted)];
            let state = states.into_iter().find(|(_, offsets)| offsets.contains(record.offset));
            record.transaction = state.map(|(name, _)| name.into());
        }
        Ok(PeekedRecords { records, next_offset: next.filter(|&next| next < end) })
    }

    async fn there(
        peer: PeerChannel,
        request: Request<Self>,
    ) -> Result<Response<PeekedRecords>, Status> {
        queues_client(peer).peek(request).await
    }
}

/// Also returns the offset after the last one looked at.
fn peek(pieces: &[Piece], limit: usize) -> (Vec<PeekedRecord>, Option<Offset>) {
    let (mut peeked, mut bytes) = (Vec::new(), 0);
    let stopped = pieces::each_record(pieces, |_, record| {
        bytes += record.encoded_bytes() + record.headers().count() * BYTES_PER_HEADER;
        peeked.push(show(record, PEEK_BYTES));
        match peeked.len() == limit || bytes >= PEEK_BYTES {
            true => ControlFlow::Break(record.offset + 1),
            false => ControlFlow::Continue(()),
        }
    });
    (peeked, stopped.break_value().or(pieces.last().map(|piece| piece.offsets.end)))
}

pub(super) fn show(record: &Record<'_>, most_bytes: usize) -> PeekedRecord {
    let (mut room, mut cut_short) = (most_bytes, false);
    let mut fit = |bytes: &[u8]| {
        let kept = &bytes[..bytes.len().min(room)];
        (room, cut_short) = (room - kept.len(), cut_short || kept.len() < bytes.len());
        kept.to_vec()
    };
    let key = record.key.map(&mut fit);
    let mut all_headers = record.headers();
    let headers = (all_headers.by_ref().take(MAX_ITEMS))
        .map(|header| PeekedHeader { key: fit(header.key), value: header.value.map(&mut fit) })
        .collect();
    let value = record.value.map(&mut fit);
    let cut_short = cut_short || all_headers.next().is_some();
    PeekedRecord {
        offset: record.offset,
        timestamp_unix_ms: record.timestamp,
        key,
        value,
        headers,
        cut_short,
        transaction: None,
    }
}

impl QueueCall for SkipRequest {
    type Answer = Skipped;

    fn partition(&self, metadata: &Metadata) -> Result<TopicPartition, Status> {
        partition_by_name(metadata, self.partition.as_ref())
    }

    async fn here(self, queues: &Queues, partition: TopicPartition) -> Result<Skipped, Status> {
        if self.offsets.len() > MAX_ITEMS {
            return Err(Status::invalid_argument(format!(
                "one call skips at most {MAX_ITEMS} ranges"
            )));
        }
        if let Some(OffsetRange { start, end }) =
            self.offsets.iter().find(|it| it.start < 0 || it.end < it.start)
        {
            return Err(Status::invalid_argument(format!("{start}..{end} is no range of offsets")));
        }
        let mut ranges: Vec<_> = self.offsets.iter().map(|it| it.start..it.end).collect();
        let (mut records, mut from) = (0, checked(self.from_offset.unwrap_or(0))?);
        loop {
            let slice = skip_slice(queues, &self.group_id, partition, &mut ranges, from).await?;
            records += slice.records;
            match slice.next_offset {
                Some(next) if self.from_offset.is_none() => from = next,
                next_offset => return Ok(Skipped { records, next_offset }),
            }
        }
    }

    async fn there(peer: PeerChannel, request: Request<Self>) -> Result<Response<Skipped>, Status> {
        queues_client(peer).skip(request).await
    }
}

/// Returns once the slice is committed, so that an accept never waits behind more than one. Cuts the
/// ranges off at the end of the log.
async fn skip_slice(
    queues: &Queues,
    group: &str,
    partition: TopicPartition,
    ranges: &mut [Offsets],
    from: Offset,
) -> Result<Skipped, Status> {
    let mut skipped = Skipped::default();
    for _ in 0..MAX_SKIP_PASSES {
        let end = skipped.next_offset.unwrap_or(Offset::MAX);
        let pass = |QueueMut { queue, ledger, log }: QueueMut<'_>, _| {
            ranges.iter_mut().for_each(|it| it.end = it.end.min(log.end));
            let ranges: Vec<_> = ranges.iter().map(|it| it.start..it.end.min(end)).collect();
            (queue.dispatcher.skip(ledger, &ranges, from), queue.when_committed())
        };
        let (_, (slice, committed)) = on_queue(queues, group, partition, pass).await?;
        committed.await.map_err(|_| status(not_leader()))?;
        skipped.records += slice.records;
        skipped.next_offset = slice.next.or(skipped.next_offset);
        if !slice.must_repeat {
            return Ok(skipped);
        }
    }
    Err(Status::failed_precondition(
        "only some of the records were skipped, as workers keep taking and releasing others; pause the group and skip again",
    ))
}
