//! One step over the unsettled jobs of a queue.

use std::ops::ControlFlow;

use bytes::Bytes;
use guichet_admin::proto::{Action, FoundRecord};
use guichet_model::{FeatureLevel, Now, Offset};
use guichet_queue::{Exception, Lane, OffsetSet, Offsets, State, SurveyedRecord, Unsettled, width};
use guichet_records::Record;
use guichet_shard::pieces::{self, Piece};
use guichet_shard::queues::QueueMut;
use guichet_shard::{headers, not_leader};
use prost::Message as _;
use tonic::Status;

use super::super::on_call::{PEEK_BYTES, show};
use super::super::routing::{on_queue, status};
use super::super::{Queues, stuck};
use super::{STEP_BYTES, Step};
use crate::proto::Scanned;

const NOT_DELAYED: &str = "the job does not wait for a time";
const NOT_FREE: &str = "a worker holds the job, or it has just ended";

/// What a step is to look at.
#[derive(Default)]
struct Candidates {
    /// Ascending, and cut to `wanted`.
    runs: Vec<Unsettled>,
    wanted: Vec<Piece>,
    /// Those that the ledger carries. Their delay and their time to live are over.
    redriven: Vec<Offset>,
    /// Matches that need no reading.
    counted: OffsetSet,
    end: Offset,
}

impl Candidates {
    fn of(step: &Step, QueueMut { queue, ledger, log }: QueueMut<'_>, now: Now) -> Self {
        let bounds = step.bounds.start..step.bounds.end.min(log.end);
        if bounds.is_empty() {
            return Self { end: step.bounds.end, ..Self::default() };
        }
        let (all, end) = queue.dispatcher.unsettled(ledger, bounds, now);
        let (mut this, mut room) = (Self { end, ..Self::default() }, step.most_records() as u64);
        for Unsettled { mut run, is_unexamined, is_also_delayed } in all {
            if is_also_delayed && !step.filter.takes("blocked") {
                run.state = State::Delayed { until_ms: None };
            }
            let is_unexamined = is_unexamined
                && log.marked.first_from(run.offsets.start).is_some_and(|it| it < run.offsets.end);
            let may_match = step.filter.takes(stuck::state_name(&run.state))
                || (is_unexamined && step.filter.takes("delayed"));
            if !may_match {
                continue;
            }
            if step.only_counts_offsets() && (!is_unexamined || step.filter.reasons.is_empty()) {
                this.counted.insert(run.offsets);
                continue;
            }
            let is_last = width(&run.offsets) >= room;
            run.offsets.end = run.offsets.end.min(run.offsets.start + room as Offset);
            room -= width(&run.offsets);
            this.wanted.extend(Piece::all_of(ledger, run.offsets.clone()));
            this.redriven.extend(ledger.redriven().range(run.offsets.clone()).map(|(at, _)| *at));
            this.runs.push(Unsettled { run, is_unexamined, is_also_delayed });
            // Counting on past records that may stay unread would count those after them twice.
            if is_last || step.only_counts_offsets() {
                this.end = this.runs[this.runs.len() - 1].run.offsets.end;
                break;
            }
        }
        this
    }

    fn run_at(&self, offset: Offset) -> &Unsettled {
        &self.runs[self.runs.partition_point(|it| it.run.offsets.end <= offset)]
    }

    /// Its state and its headers.
    fn judge(
        &self,
        record: &Record<'_>,
        asked: SurveyedRecord,
        now_ms: i64,
    ) -> (Exception, SurveyedRecord) {
        let at = record.offset;
        let asked = match self.redriven.binary_search(&at) {
            Ok(_) => SurveyedRecord { lane: asked.lane, ..SurveyedRecord::default() },
            Err(_) => asked,
        };
        let Unsettled { run, is_unexamined, .. } = self.run_at(at);
        let until_ms = (asked.due_ms > now_ms).then_some(asked.due_ms);
        let state = match run.state {
            State::Delayed { until_ms: None } => State::Delayed { until_ms },
            _ if *is_unexamined && until_ms.is_some() => State::Delayed { until_ms },
            _ => run.state.clone(),
        };
        (Exception { offsets: at..at + 1, state, deliveries: run.deliveries }, asked)
    }
}

/// Jobs to act on, in runs of one lane.
type Chosen = Vec<(Offsets, Lane)>;

pub async fn scan(queues: &Queues, step: Step) -> Result<Scanned, Status> {
    let (group, partition, action) = (step.group.clone(), step.partition, step.action);
    let (id, mut candidates) =
        on_queue(queues, &group, partition, |queue, now| Candidates::of(&step, queue, now)).await?;
    let wanted = std::mem::take(&mut candidates.wanted);
    if wanted.is_empty() {
        let Candidates { counted, end: next_offset, .. } = candidates;
        let (matched, counted) = (counted.offset_count(), to_remember(&step, &counted));
        return Ok(Scanned {
            matched,
            examined: matched,
            next_offset,
            counted,
            ..Scanned::default()
        });
    }
    let pieces = queues.reader.gather(id.log, wanted, STEP_BYTES).await.map_err(status)?;
    let (level, now_ms) = (queues.cluster.metadata().level(), queues.process.now().unix_ms);
    let (mut scanned, chosen) =
        queues.process.opening(move || read(&step, &candidates, &pieces, level, now_ms)).await;
    if action == Action::Unspecified {
        return Ok(scanned);
    }

    let act = |QueueMut { queue, ledger, .. }: QueueMut<'_>, _| {
        let dispatcher = &mut queue.dispatcher;
        let runs = chosen.into_iter();
        let done = match action {
            Action::Cancel => runs.map(|(run, _)| dispatcher.cancel(ledger, run)).sum(),
            _ if runs.clone().all(|(run, _)| dispatcher.can_expedite(ledger, run)) => {
                runs.map(|(run, lane)| dispatcher.expedite(ledger, run, lane)).sum()
            }
            _ => return None,
        };
        Some((done, queue.when_committed()))
    };
    let acted: Option<(u64, _)> = on_queue(queues, &group, partition, act).await?.1;
    let why = "the queue has all the retries and early jobs that it can hold; workers must settle some first";
    let (done, committed) = acted.ok_or_else(|| Status::failed_precondition(why))?;
    committed.await.map_err(|_| status(not_leader()))?;
    let why = if action == Action::Cancel { NOT_FREE } else { NOT_DELAYED };
    let left = (done < scanned.matched).then(|| (why.into(), scanned.matched - done));
    scanned.passed_over.extend(left);
    Ok(Scanned { done, ..scanned })
}

fn read(
    step: &Step,
    candidates: &Candidates,
    pieces: &[Piece],
    level: FeatureLevel,
    now_ms: i64,
) -> (Scanned, Chosen) {
    let (mut chosen, mut bytes) = (Chosen::new(), 0);
    let mut matches = candidates.counted.clone();
    let counted = matches.offset_count();
    let mut scanned = Scanned { matched: counted, examined: counted, ..Scanned::default() };
    let stopped = pieces::each_record(pieces, |_, record| {
        let at = record.offset;
        let piece = &pieces[pieces.partition_point(|it| it.offsets.end <= at)];
        let asked = headers::read(record, piece.appended_ms, level);
        let (job, asked) = candidates.judge(record, asked, now_ms);
        scanned.examined += 1;
        if !step.filter.takes(stuck::state_name(&job.state)) || !step.filter.matches(record) {
            return ControlFlow::Continue(());
        }
        scanned.matched += 1;
        match (step.action, chosen.last_mut()) {
            (Action::Unspecified, _) if step.limit.is_none() => matches.insert(at..at + 1),
            (Action::Unspecified, _) => {
                let mut job = stuck::describe(job, asked, record);
                if candidates.run_at(at).is_also_delayed {
                    job.until_unix_ms = Some(asked.due_ms);
                }
                let job = Some(job);
                let record = Some(show(record, step.record_bytes));
                let found = FoundRecord { record, job, ..FoundRecord::default() };
                bytes += found.encoded_len();
                scanned.records.push(found);
            }
            (Action::RunNow, _) if !matches!(job.state, State::Delayed { .. }) => {}
            (_, Some((run, lane))) if (run.end, *lane) == (at, asked.lane) => run.end += 1,
            _ => chosen.push((at..at + 1, asked.lane)),
        }
        match step.limit == Some(scanned.matched as usize) || bytes >= PEEK_BYTES {
            true => ControlFlow::Break(at + 1),
            false => ControlFlow::Continue(()),
        }
    });
    let read_end = stopped.break_value().or(pieces.last().map(|it| it.offsets.end));
    let wanted_end = candidates.runs.last().map(|it| it.run.offsets.end);
    scanned.next_offset = read_end.filter(|_| read_end < wanted_end).unwrap_or(candidates.end);
    scanned.counted = to_remember(step, &matches);
    (scanned, chosen)
}

/// A job's state is the one thing that can make it match later.
fn to_remember(step: &Step, matches: &OffsetSet) -> Option<Bytes> {
    (step.limit.is_none() && !step.filter.reasons.is_empty()).then(|| matches.encode())
}
