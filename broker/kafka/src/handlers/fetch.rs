//! Fetch, without sessions: the broker declines to open one, so every request lists all it wants.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use guichet_cluster::settings::IsolationLevel;
use guichet_model::{ErrorCode, Refusal, TopicPartition};
use guichet_node::{Bounds, Fetched, Flow, Read};
use guichet_records::Header;
use kacrab_protocol::generated::fetch_request::FetchPartition;
use kacrab_protocol::generated::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, LeaderIdAndEpoch, NodeEndpoint, PartitionData,
};
use kacrab_protocol::generated::{FetchRequestData, FetchResponseData};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::partitions::{Endpoint, Named, Redirects, check_leader_epoch};
use super::produce::is_zstd;
use super::readable::{Readable, isolation};
use super::throttle_time_ms;
use crate::Context;
use crate::access::Need;
use crate::convert::{Outcome, millis};
use crate::limits::{LARGE_BATCH, MAX_POLL_WAIT};
use crate::server::Reservation;

const FIRST_WITH_ZSTD: i16 = 10;
const FIRST_WITH_TOPIC_IDS: i16 = 13;
const FIRST_WITH_REDIRECTS: i16 = 16;
/// Beside workers, a reply that has this much takes no more old data. While a large one is being
/// built and sent, their jobs wait.
const ENOUGH_BESIDE_WORKERS: usize = 512 << 10;
/// While jobs flow, a reply with old data is held back for this many times as long as it took to
/// read. Its reader would otherwise keep the cores and the disk busy without a break.
const REST_PER_READ: u32 = 3;
const MAX_REST: Duration = Duration::from_millis(20);
/// A client that ignores its throttle time, and asks for no wait, would otherwise spin.
const MIN_QUOTA_WAIT: Duration = Duration::from_millis(500);

pub(crate) async fn handle(context: Context, request: FetchRequestData) -> FetchResponseData {
    // 0 asks for a new session and -1 for none. Any other continues one.
    if !matches!(request.session_epoch, -1 | 0) {
        let error_code = ErrorCode::FetchSessionIdNotFound.into();
        return FetchResponseData { error_code, ..Default::default() };
    }
    let deadline = Instant::now() + millis(request.max_wait_ms).min(MAX_POLL_WAIT);
    let min_bytes = usize::try_from(request.min_bytes).unwrap_or(0);
    let longest = deadline.saturating_duration_since(Instant::now()).max(MIN_QUOTA_WAIT);
    let is_over_quota = !context.throttle.wait(Flow::Consume, longest).await.is_zero();
    loop {
        let mut pass = Pass { is_over_quota, ..Pass::new(&context, &request) };
        let (began, share_requests) = (Instant::now(), context.broker.queues.request_count());
        pass.read_all().await;
        let is_enough = pass.bytes >= min_bytes || pass.is_final || pass.reads.is_empty();
        if is_enough || Instant::now() >= deadline {
            let jobs_flow = context.broker.queues.request_count() != share_requests;
            let rest = rest(began, Instant::now(), deadline);
            // The timer would round no rest up to a millisecond.
            if jobs_flow && pass.has_old_data() && !rest.is_zero() {
                let _counted = context.budgets.hold_reply(pass.bytes);
                sleep(rest).await;
            }
            return pass.respond();
        }
        // What a waiting fetch has read is in no budget, so it is read again rather than kept.
        let changed = Arc::clone(&pass.changed);
        let unchanged = (pass.bytes == 0).then_some(pass);
        if let (Err(_), Some(pass)) = (timeout_at(deadline, changed.notified()).await, unchanged) {
            return pass.respond();
        }
    }
}

fn rest(read_from: Instant, now: Instant, deadline: Instant) -> Duration {
    let allowed = deadline.saturating_duration_since(now).min(MAX_REST);
    ((now - read_from) * REST_PER_READ).min(allowed)
}

/// One look at all the partitions of a request.
struct Pass<'a> {
    context: &'a Context,
    request: &'a FetchRequestData,
    /// In the order of the request.
    reads: Vec<(Option<TopicPartition>, Result<Fetched, Refusal>)>,
    bytes: usize,
    /// How many more bytes the reply may take.
    room: usize,
    /// Waiting cannot improve on this: there is an error, or more records than fit.
    is_final: bool,
    /// The reply is to have no records.
    is_over_quota: bool,
    changed: Arc<Notify>,
    /// Held once the reply has a large batch.
    large_read: Option<Reservation>,
}

impl<'a> Pass<'a> {
    fn new(context: &'a Context, request: &'a FetchRequestData) -> Self {
        let most = context.broker.metadata().settings().fetch_max_bytes;
        let room = context.reply_allowance(request.max_bytes).min(most);
        Self {
            context,
            request,
            reads: Vec::new(),
            bytes: 0,
            room,
            is_final: false,
            is_over_quota: false,
            changed: Arc::default(),
            large_read: None,
        }
    }

    async fn read_all(&mut self) {
        let metadata = self.context.broker.metadata();
        // Fetches that wait for the disk together must not each count on the same memory.
        let _counted = self.context.budgets.hold_reply(self.room);
        let by_id = self.context.version >= FIRST_WITH_TOPIC_IDS;
        let access = &self.context.access;
        for topic in &self.request.topics {
            let named = Named::new(by_id, &topic.topic, topic.topic_id);
            for wanted in &topic.partitions {
                let read =
                    match named.find_readable(&metadata, wanted.partition, access, Need::Read) {
                        Ok(id) => (Some(id), self.read(id, wanted).await),
                        Err(refusal) => (None, Err(refusal)),
                    };
                self.is_final |= read.1.is_err();
                self.reads.push(read);
            }
        }
    }

    async fn read(
        &mut self,
        id: TopicPartition,
        wanted: &FetchPartition,
    ) -> Result<Fetched, Refusal> {
        let broker = &self.context.broker;
        let partition = Readable::new(broker, id);
        let bounds = partition.bounds().await?;
        check_leader_epoch(wanted.current_leader_epoch, bounds.leader_epoch)?;
        // The first batch of a reply goes out whatever its size, or it would block its reader.
        let is_first = self.bytes == 0;
        if self.is_over_quota || (self.room == 0 && !is_first) {
            return Ok(self.leave_for_next_reply(bounds));
        }

        let max_bytes = usize::try_from(wanted.partition_max_bytes).unwrap_or(0).min(self.room);
        let isolation = isolation(self.request.isolation_level);
        let (read, mut turn) = (Read { offset: wanted.fetch_offset, max_bytes, isolation }, None);
        let mut fetched = loop {
            let most = if turn.is_some() { usize::MAX } else { LARGE_BATCH };
            match partition.read_unless_over(most, read, Some(&self.changed)).await? {
                Some(fetched) => break fetched,
                None if is_first => turn = Some(self.context.budgets.large_read().await),
                None => return Ok(self.leave_for_next_reply(bounds)),
            }
        };
        if self.context.version < FIRST_WITH_ZSTD && fetched.batches.iter().any(|it| is_zstd(it)) {
            return Err(
                ErrorCode::UnsupportedCompressionType.because("zstd needs Fetch version 10")
            );
        }
        let last = fetched.batches.last().and_then(|batch| Header::parse(batch).ok());
        let end = fetched.bounds.readable_end(isolation);
        self.is_final |= last.is_some_and(|last| last.next_offset() < end);

        let bytes = fetched.batches.iter().map(Bytes::len).sum();
        if is_first || bytes <= max_bytes {
            // Only the first to have records takes a turn, so no reply waits for a second.
            if is_first && bytes > 0 {
                self.large_read = turn;
            }
            self.bytes += bytes;
            self.room = self.room.saturating_sub(bytes);
            if fetched.is_from_disk
                && self.bytes >= ENOUGH_BESIDE_WORKERS
                && broker.queues.has_sessions()
            {
                self.room = 0;
            }
        } else {
            fetched = Fetched::cached(Vec::new(), fetched.bounds);
            self.is_final = true;
            // Or each further partition would be read from disk only to be left out.
            if bytes > self.room {
                self.room = 0;
            }
        }
        Ok(fetched)
    }

    fn leave_for_next_reply(&mut self, bounds: Bounds) -> Fetched {
        self.is_final = true;
        Fetched::cached(Vec::new(), bounds)
    }

    fn has_old_data(&self) -> bool {
        self.reads.iter().any(|(_, read)| read.as_ref().is_ok_and(|it| it.is_from_disk))
    }

    fn respond(self) -> FetchResponseData {
        let Self { context, request, reads, bytes, large_read, .. } = self;
        *context.large_read.lock() = large_read;
        let mut redirects = Redirects::default();
        let mut reads = reads.into_iter();
        let mut responses = Vec::with_capacity(request.topics.len());
        for topic in &request.topics {
            let partitions = topic.partitions.iter().zip(&mut reads).map(|(wanted, (id, read))| {
                let mut response = partition(wanted.partition, &read);
                let reads_committed =
                    isolation(request.isolation_level) == IsolationLevel::ReadCommitted;
                response.aborted_transactions = reads_committed.then(|| aborted(&read));
                if let (Err(refusal), Some(id), FIRST_WITH_REDIRECTS..) =
                    (&read, id, context.version)
                    && let Some((leader_id, leader_epoch)) = redirects.after(refusal, context, id)
                {
                    response.current_leader =
                        LeaderIdAndEpoch { leader_id, leader_epoch, ..Default::default() };
                }
                response
            });
            responses.push(FetchableTopicResponse {
                topic: topic.topic.clone(),
                topic_id: topic.topic_id,
                partitions: partitions.collect(),
                ..Default::default()
            });
        }
        let node_endpoints = (redirects.endpoints())
            .map(|Endpoint { node_id, host, port, rack }| NodeEndpoint {
                node_id,
                host,
                port,
                rack,
                ..Default::default()
            })
            .collect();
        let throttle_time_ms = throttle_time_ms(context.throttle.charge(Flow::Consume, bytes));
        FetchResponseData { responses, node_endpoints, throttle_time_ms, ..Default::default() }
    }
}

fn aborted(read: &Result<Fetched, Refusal>) -> Vec<AbortedTransaction> {
    let aborted = read.iter().flat_map(|fetched| &fetched.aborted).map(|it| AbortedTransaction {
        producer_id: it.producer_id,
        first_offset: it.first_offset,
        ..Default::default()
    });
    aborted.collect()
}

fn partition(partition_index: i32, read: &Result<Fetched, Refusal>) -> PartitionData {
    let bounds = read.as_ref().ok().map(|fetched| fetched.bounds);
    let records = match read.as_ref().map_or(&[][..], |fetched| &fetched.batches) {
        [only] => only.clone(),
        batches => batches.concat().into(),
    };
    PartitionData {
        partition_index,
        error_code: read.error_code(),
        high_watermark: bounds.map_or(-1, |it| it.end_offset),
        last_stable_offset: bounds.map_or(-1, |it| it.stable_offset),
        log_start_offset: bounds.map_or(-1, |it| it.start_offset),
        // Never null, which librdkafka cannot read.
        records: Some(records),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rest_follows_the_read_and_never_outlasts_the_wait_that_the_client_allows() {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        for (read_ms, wait_ms, rest_ms) in [(2, 500, 6), (100, 500, 20), (2, 5, 3), (2, 0, 0)] {
            assert_eq!(rest(start, at(read_ms), at(wait_ms)).as_millis(), rest_ms);
        }
    }
}
