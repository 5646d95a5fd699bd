//! Finds out what a queue's records ask for, away from its shard's lock: from the cache, the survey
//! index or else the log.

use std::time::Duration;

use guichet_log::LogReader;
use guichet_model::{LogId, Offset, Refusal};
use guichet_queue::{Offsets, Survey};
use guichet_shard::queues::{QueueId, QueueMut};
use guichet_shard::survey::{SURVEY_RECORDS, survey};
use guichet_shard::survey_index::{Kind, decode};

use super::Queues;

const SURVEY_BYTES: usize = 256 << 10;
/// A survey from the index ends here even if few records ask for anything.
const MAX_BLOCKS: usize = 64;
/// So few records are read in less time than it takes to wake a thread for them.
const FEW_RECORDS: i64 = 256;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(super) async fn keep_surveying(queues: &Queues, id: QueueId, epoch: u64) {
    let admit = |done: Option<(&Survey, Kind)>| {
        queues.shards.partition(id.log).with(|shard, now| {
            let QueueMut { queue, ledger, log } = shard.queues().get_in_epoch(&id, epoch, now)?;
            // Headers mean more after a rise, and the queue may hear of that before or during a survey.
            let level = queue.dispatcher.policy().level;
            if let Some((survey, _)) = done.filter(|(_, kind)| kind.level == level) {
                queue.dispatcher.surveyed(ledger, survey, now);
            }
            let wanted = queue.dispatcher.wanted_survey(ledger, log);
            queue.surveying = wanted.is_some();
            wanted.map(|(from, keyed)| (from..log.end, Kind { level, keyed }))
        })
    };
    let (mut wanted, mut prepared, mut is_first) = (admit(None), None::<(Survey, Kind)>, true);
    while let Some((offsets, kind)) = wanted {
        let fitting = prepared.take().filter(|it| it.1 == kind);
        let done = match fitting.and_then(|(survey, _)| from_offset(survey, offsets.start)) {
            Some(survey) => Ok(survey),
            None => prepare(queues, id.log, offsets.clone(), kind).await,
        };
        let Ok(done) = done else {
            tokio::time::sleep(RETRY_PAUSE).await;
            wanted = admit(None);
            continue;
        };
        // A queue that has wanted two in a row will likely want the next.
        let rest = done.offsets.end..offsets.end;
        if std::mem::take(&mut is_first) || rest.is_empty() {
            wanted = admit(Some((&done, kind)));
            continue;
        }
        let mut next = std::pin::pin!(prepare(queues, id.log, rest, kind));
        let early = futures::poll!(&mut next);
        wanted = admit(Some((&done, kind)));
        let next = match early {
            std::task::Poll::Ready(next) => next.ok(),
            std::task::Poll::Pending if wanted.is_some() => next.await.ok(),
            std::task::Poll::Pending => None,
        };
        prepared = next.map(|survey| (survey, kind));
    }
}

fn from_offset(mut survey: Survey, from: Offset) -> Option<Survey> {
    survey.offsets.contains(&from).then(|| {
        survey.records.drain(..survey.records.partition_point(|it| it.offset < from));
        Survey { offsets: from..survey.offsets.end, ..survey }
    })
}

/// Surveys the first of these offsets.
async fn prepare(
    Queues { reader, process, .. }: &Queues,
    log: LogId,
    offsets: Offsets,
    kind: Kind,
) -> Result<Survey, Refusal> {
    let (Offsets { start: from, end }, Kind { level, keyed }) = (offsets, kind);
    let (mut batches, applied) = reader.cached_from(log, from, SURVEY_BYTES)?;
    if batches.is_empty() {
        let stored = reader.read_log(log, move |it| Ok(from_index(it, from..end, kind))).await?;
        if !stored.offsets.is_empty() {
            return Ok(stored);
        }
        batches = reader.read_batches(log, from, applied, SURVEY_BYTES).await?;
    }
    let mut headers = batches.iter().map(|it| it.batch.header());
    let records: i64 = headers.clone().map(|it| i64::from(it.record_count())).sum();
    let is_quick = records <= FEW_RECORDS && !headers.any(|it| it.is_compressed());
    let work = move || survey(from, end, keyed, level, &batches);
    tokio::task::consume_budget().await;
    Ok(if is_quick { work() } else { process.opening(work).await })
}

/// As far as the index goes without a break, which may be nowhere.
fn from_index(reader: &LogReader, offsets: Offsets, kind: Kind) -> Survey {
    let mut survey =
        Survey { offsets: offsets.start..offsets.start, keyed: kind.keyed, records: Vec::new() };
    for _ in 0..MAX_BLOCKS {
        let stored = reader.stored_survey(survey.offsets.end, |stored| kind.is_met_by(stored));
        if stored.and_then(|stored| decode(stored, &mut survey)).is_none()
            || survey.offsets.end >= offsets.end
            || survey.records.len() >= SURVEY_RECORDS
        {
            break;
        }
    }
    survey
}
