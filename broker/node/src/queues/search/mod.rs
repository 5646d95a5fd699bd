//! Searches a group's letters or jobs, and acts on them, in steps that the partitions' leaders take.

mod filter;
mod jobs;
mod letters;
mod scope;

use std::collections::VecDeque;
use std::time::Duration;

use guichet_admin::proto::{ActRequest, Acted, Action, Found, SearchRequest, Selection, Stretch};
use guichet_cluster::Metadata;
use guichet_model::{FeatureLevel, TopicPartition};
use guichet_queue::Offsets;
use guichet_replication::shell::PeerChannel;
use prost::Message as _;
use tokio::time::Instant;
use tonic::{Request, Response, Status};

use super::Queues;
use super::on_call::{MAX_ITEMS, PEEK_BYTES};
use super::routing::{QueueCall, at_leader, shares_client};
use crate::proto::{ScanRequest, Scanned};
use filter::Filter;

/// A call begins no step after this.
const CALL_TIME: Duration = Duration::from_millis(500);
/// What one step reads.
const STEP_BYTES: usize = 1 << 20;
const STEP_RECORDS: usize = 4_096;

pub(super) async fn search(queues: &Queues, request: SearchRequest) -> Result<Found, Status> {
    let SearchRequest { selection, limit, record_bytes, counts_obstacles } = request;
    let (limit, action) = (limit.min(MAX_ITEMS as u32), Action::Unspecified.into());
    let Scan { scope, sum: Scanned { records, matched, examined, passed_over, .. }, counted, rest } =
        scan(queues, ScanRequest { selection, action, limit, record_bytes, counts_obstacles })
            .await?;
    Ok(Found {
        records,
        matched,
        examined,
        scope,
        rest,
        counted,
        obstacles: passed_over.into_iter().collect(),
    })
}

pub(super) async fn act(queues: &Queues, request: ActRequest) -> Result<Acted, Status> {
    let selection = request.selection.as_ref().filter(|it| !it.stretches.is_empty());
    let selection = selection
        .ok_or_else(|| Status::invalid_argument("an act needs the stretches that a search gave"))?;
    match (request.action(), selection.letters) {
        (Action::Redrive | Action::Discard, true) | (Action::Cancel, false) => {}
        (Action::RunNow, false) => check_level(&queues.cluster.metadata(), "running a job now")?,
        (_, true) => return Err(Status::invalid_argument("letters can be redriven or discarded")),
        (_, false) => return Err(Status::invalid_argument("jobs can be run now or cancelled")),
    }
    let ActRequest { selection, action, limit } = request;
    let limit = if limit == 0 { u32::MAX } else { limit };
    let Scan { sum: Scanned { done, passed_over, .. }, rest, .. } =
        scan(queues, ScanRequest { selection, action, limit, ..ScanRequest::default() }).await?;
    Ok(Acted { done, passed_over: passed_over.into_iter().collect(), rest })
}

fn check_level(metadata: &Metadata, what: &str) -> Result<(), Status> {
    match metadata.level() {
        level if level < FeatureLevel::V2 => Err(Status::invalid_argument(format!(
            "{what} needs feature level 2, and the cluster is at level {level}"
        ))),
        _ => Ok(()),
    }
}

/// The steps of one call.
struct Scan {
    scope: Vec<Stretch>,
    sum: Scanned,
    counted: Vec<Stretch>,
    rest: Vec<Stretch>,
}

async fn scan(queues: &Queues, request: ScanRequest) -> Result<Scan, Status> {
    let deadline = Instant::now() + CALL_TIME;
    let mut selection =
        request.selection.ok_or_else(|| Status::invalid_argument("nothing is selected"))?;
    Filter::new(&selection)?;
    let scope = scope::resolve(queues, &selection).await?;
    let (mut rest, mut sum, mut bytes) = (VecDeque::from(scope.clone()), Scanned::default(), 0);
    let (mut counted, mut has_advanced) = (Vec::new(), false);
    while let Some(stretch) = rest.front_mut() {
        selection.stretches = vec![stretch.clone()];
        let limit = request.limit.saturating_sub(sum.matched.try_into().unwrap_or(u32::MAX));
        let step = ScanRequest { selection: Some(selection.clone()), limit, ..request };
        let step = match at_leader(queues, step).await {
            Ok(step) => step,
            // What was done must be counted. The next call meets the failure again.
            Err(_) if has_advanced => break,
            Err(status) => return Err(status),
        };
        if request.limit == 0 && step.matched > 0 {
            let only = step.counted.as_deref().map(Vec::from).or_else(|| stretch.only.clone());
            join(&mut counted, Stretch { end: step.next_offset, only, ..stretch.clone() });
        }
        (stretch.start, has_advanced) = (step.next_offset, true);
        rest.pop_front_if(|it| it.start >= it.end);
        bytes += step.encoded_len();
        sum.records.extend(step.records);
        sum.matched += step.matched;
        sum.examined += step.examined;
        sum.done += step.done;
        for (why, count) in step.passed_over {
            *sum.passed_over.entry(why).or_default() += count;
        }
        let is_full =
            (request.limit > 0 && sum.matched >= request.limit.into()) || bytes >= PEEK_BYTES;
        if is_full || Instant::now() >= deadline {
            break;
        }
    }
    Ok(Scan { scope, sum, counted, rest: rest.into() })
}

fn join(stretches: &mut Vec<Stretch>, next: Stretch) {
    let follows = |last: &&mut Stretch| {
        (&last.partition, last.end, &last.only) == (&next.partition, next.start, &next.only)
    };
    match stretches.last_mut().filter(follows) {
        Some(last) => last.end = next.end,
        None => stretches.push(next),
    }
}

/// One step, as its leader sees it.
struct Step {
    group: String,
    partition: TopicPartition,
    bounds: Offsets,
    filter: Filter,
    action: Action,
    /// The most matches. `None` only counts them.
    limit: Option<usize>,
    record_bytes: usize,
    counts_obstacles: bool,
}

impl Step {
    /// A step that takes every record which it reads must not read more than it may take.
    fn most_records(&self) -> usize {
        self.limit.filter(|_| !self.filter.needs_records()).unwrap_or(STEP_RECORDS)
    }

    fn only_counts_offsets(&self) -> bool {
        self.limit.is_none() && !self.filter.needs_records() && !self.counts_obstacles
    }
}

impl ScanRequest {
    fn parts(&self) -> Result<(&Selection, &Stretch), Status> {
        let parts = self.selection.as_ref().and_then(|it| Some((it, it.stretches.first()?)));
        parts.ok_or_else(|| Status::invalid_argument("nothing is selected"))
    }
}

impl QueueCall for ScanRequest {
    type Answer = Scanned;

    fn partition(&self, metadata: &Metadata) -> Result<TopicPartition, Status> {
        let (selection, stretch) = self.parts()?;
        scope::partition_of(metadata, selection, stretch)
    }

    async fn here(self, queues: &Queues, partition: TopicPartition) -> Result<Scanned, Status> {
        let (selection, stretch) = self.parts()?;
        let step = Step {
            group: selection.group_id.clone(),
            partition,
            bounds: stretch.start..stretch.end,
            filter: Filter::new(selection)?.within(stretch)?,
            action: self.action(),
            counts_obstacles: self.counts_obstacles && selection.letters,
            limit: (self.limit > 0).then(|| MAX_ITEMS.min(self.limit as usize)),
            record_bytes: self.record_bytes.map_or(PEEK_BYTES, |it| PEEK_BYTES.min(it as usize)),
        };
        let mut scanned = match selection.letters {
            true => letters::scan(queues, step).await?,
            false => jobs::scan(queues, step).await?,
        };
        scanned.records.iter_mut().for_each(|it| it.partition = stretch.partition.clone());
        Ok(scanned)
    }

    async fn there(peer: PeerChannel, request: Request<Self>) -> Result<Response<Scanned>, Status> {
        shares_client(peer).scan(request).await
    }
}
