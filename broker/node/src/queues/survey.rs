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
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(super) async fn keep_surveying(queues: &Queues, id: QueueId, epoch: u64) {
    let admit = |done: Option<&Survey>| {
        queues.shards.partition(id.log).with(|shard, now| {
            let QueueMut { queue, ledger, log } = shard.queues().get_in_epoch(&id, epoch, now)?;
            if let Some(survey) = done {
                queue.dispatcher.surveyed(ledger, survey, now);
            }
            let wanted = queue.dispatcher.wanted_survey(ledger, log);
            queue.surveying = wanted.is_some();
            wanted.map(|(from, keyed)| (from..log.end, keyed))
        })
    };
    let (mut wanted, mut prepared, mut is_first) = (admit(None), None::<Survey>, true);
    while let Some((offsets, keyed)) = wanted {
        let fitting = prepared.take().and_then(|it| from_offset(it, offsets.start, keyed));
        let done = match fitting {
            Some(survey) => Ok(survey),
            None => prepare(queues, id.log, offsets.clone(), keyed).await,
        };
        let Ok(done) = done else {
            tokio::time::sleep(RETRY_PAUSE).await;
            wanted = admit(None);
            continue;
        };
        // A queue that has wanted two in a row will likely want the next.
        let rest = done.offsets.end..offsets.end;
        if std::mem::take(&mut is_first) || rest.is_empty() {
            wanted = admit(Some(&done));
            continue;
        }
        let mut next = std::pin::pin!(prepare(queues, id.log, rest, keyed));
        let early = futures::poll!(&mut next);
        wanted = admit(Some(&done));
        prepared = match early {
            std::task::Poll::Ready(next) => next.ok(),
            std::task::Poll::Pending if wanted.is_some() => next.await.ok(),
            std::task::Poll::Pending => None,
        };
    }
}

fn from_offset(mut survey: Survey, from: Offset, keyed: bool) -> Option<Survey> {
    (survey.keyed == keyed && survey.offsets.contains(&from)).then(|| {
        survey.records.drain(..survey.records.partition_point(|it| it.offset < from));
        Survey { offsets: from..survey.offsets.end, ..survey }
    })
}

/// Surveys the first of these offsets.
async fn prepare(
    Queues { reader, process, cluster, .. }: &Queues,
    log: LogId,
    offsets: Offsets,
    keyed: bool,
) -> Result<Survey, Refusal> {
    let (Offsets { start: from, end }, level) = (offsets, cluster.metadata().level());
    let (mut batches, applied) = reader.cached_from(log, from, SURVEY_BYTES)?;
    if batches.is_empty() {
        let kind = Kind { level, keyed };
        let stored = reader.read_log(log, move |it| Ok(from_index(it, from..end, kind))).await?;
        if !stored.offsets.is_empty() {
            return Ok(stored);
        }
        batches = reader.read_batches(log, from, applied, SURVEY_BYTES).await?;
    }
    Ok(process.opening(move || survey(from, end, keyed, level, &batches)).await)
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
