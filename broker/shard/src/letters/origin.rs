//! Whether a dead letter still has a queue to go back to.

use guichet_cluster::Metadata;
use guichet_model::TopicPartition;

use super::format::DeadLetter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    TopicDeleted,
    TopicMadeAgain,
    NoLongerRead,
    /// Without a copy it has no topic id either, and its offset may now be that of another record.
    OlderThanTheQueue,
    OriginalGone,
}

impl Obstacle {
    pub fn describe(self) -> &'static str {
        match self {
            Self::TopicDeleted => "the job's topic was deleted",
            Self::TopicMadeAgain => "the job's topic was deleted and made again",
            Self::NoLongerRead => "the group no longer reads the job's topic",
            Self::OlderThanTheQueue => {
                "the letter has no copy of its job, and the topic or the group was made again since"
            }
            Self::OriginalGone => {
                "the job is gone from its partition, and the letter cannot replace it"
            }
        }
    }
}

pub fn way_back(
    metadata: &Metadata,
    letter: &DeadLetter<'_>,
    written_ms: i64,
) -> Result<TopicPartition, Obstacle> {
    let origin = &letter.origin;
    let topic = metadata.topic(&origin.topic).ok_or(Obstacle::TopicDeleted)?;
    let is_same = origin.topic_id.as_ref().is_none_or(|id| {
        *id == topic.id.to_string() || metadata.was_restored_from(topic.id, id, written_ms)
    });
    topic.partition(origin.partition).filter(|_| is_same).ok_or(Obstacle::TopicMadeAgain)?;
    let tracking = metadata.group(&origin.group).and_then(|it| it.tracked.get(&topic.id));
    let since_ms = tracking.ok_or(Obstacle::NoLongerRead)?.since_unix_ms;
    if letter.original.is_none() && written_ms < since_ms {
        return Err(Obstacle::OlderThanTheQueue);
    }
    Ok(TopicPartition { topic: topic.id, partition: origin.partition })
}
