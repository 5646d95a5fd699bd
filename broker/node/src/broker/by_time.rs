//! Finding a partition's records by their timestamps. Both look-ups give an offset and a timestamp.

use guichet_model::{Offset, Refusal, TopicPartition};
use guichet_records::Batch;

use super::Broker;

const READ_BYTES: usize = 1 << 20;

impl Broker {
    pub async fn first_record_at_or_after(
        &self,
        id: TopicPartition,
        timestamp: i64,
    ) -> Result<Option<(Offset, i64)>, Refusal> {
        let mut found = None;
        self.scan(id, |offset, time| {
            found = (time >= timestamp).then_some((offset, time));
            found.is_none()
        })
        .await?;
        Ok(found)
    }

    pub async fn record_with_highest_timestamp(
        &self,
        id: TopicPartition,
    ) -> Result<Option<(Offset, i64)>, Refusal> {
        let mut found: Option<(Offset, i64)> = None;
        self.scan(id, |offset, time| {
            found = found.filter(|(_, highest)| *highest >= time).or(Some((offset, time)));
            true
        })
        .await?;
        Ok(found)
    }

    async fn scan(
        &self,
        id: TopicPartition,
        mut go_on: impl FnMut(Offset, i64) -> bool,
    ) -> Result<(), Refusal> {
        let mut offset = self.bounds(id)?.start_offset;
        loop {
            let batches = self.read(id, offset, READ_BYTES, None).await?.batches;
            if batches.is_empty() {
                return Ok(());
            }
            for batch in batches {
                let batch = Batch::new(batch)?.open()?;
                for record in batch.records() {
                    let record = record?;
                    if record.offset >= offset && !go_on(record.offset, record.timestamp) {
                        return Ok(());
                    }
                }
                offset = batch.header().next_offset();
            }
        }
    }
}
