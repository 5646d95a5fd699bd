use guichet_model::{ErrorCode, Offset, Refusal, TopicPartition};

use crate::Broker;
use crate::core::{not_leader, refusal};
use crate::proto::partition_command::Kind;

impl Broker {
    /// Deletes the records below `offset`, or all that are committed, settled or not. Returns the
    /// partition's start once a majority has it; the disk comes back a moment later.
    pub async fn delete_records(
        &self,
        id: TopicPartition,
        offset: Option<Offset>,
    ) -> Result<Offset, Refusal> {
        let bounds = self.confirmed_bounds(id).await?;
        let metadata = self.metadata();
        let policy = metadata.topic_by_id(id.topic).map(|topic| topic.settings.cleanup_policy);
        if policy.is_some_and(|policy| policy.compact && !policy.delete) {
            let cause = "records cannot be deleted from a topic that is only compacted";
            return Err(ErrorCode::PolicyViolation.because(cause));
        }
        let end = bounds.end_offset;
        let offset = offset.unwrap_or(end);
        if !(0..=end).contains(&offset) {
            let cause = format!("offset {offset} is not within 0..{end}");
            return Err(ErrorCode::OffsetOutOfRange.because(cause));
        }
        if offset > bounds.start_offset {
            let applied = self.with(|core, _| {
                let log = core.partition_log(id)?;
                let index =
                    core.propose_to_partition(log, Kind::StartAt(offset)).map_err(refusal)?;
                Ok::<_, Refusal>(core.when_applied(log, index))
            })?;
            applied.await.map_err(|_| not_leader())??;
        }
        Ok(offset.max(bounds.start_offset))
    }
}
