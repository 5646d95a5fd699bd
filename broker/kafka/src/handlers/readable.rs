//! A partition that a consumer can read: a stored one, or one of `__consumer_offsets`.

use std::cmp::Reverse;
use std::sync::Arc;

use guichet_cluster::OffsetsTopic;
use guichet_cluster::settings::IsolationLevel;
use guichet_model::{ErrorCode, LogId, Offset, Refusal, TopicPartition};
use guichet_node::{Bounds, Broker, Fetched, Read};
use tokio::sync::Notify;

use super::offsets_topic::{batch, timestamp};

/// As Fetch and ListOffsets give it.
pub(super) fn isolation(level: i8) -> IsolationLevel {
    if level == 1 { IsolationLevel::ReadCommitted } else { IsolationLevel::ReadUncommitted }
}

/// Each method is as that of [`guichet_node::Partitions`].
#[derive(Clone, Copy)]
pub(super) struct Readable<'a> {
    broker: &'a Broker,
    id: TopicPartition,
    coordinator: Option<LogId>,
}

impl<'a> Readable<'a> {
    pub fn new(broker: &'a Broker, id: TopicPartition) -> Self {
        let coordinator = (id.topic == OffsetsTopic::ID)
            .then(|| broker.metadata().offsets_topic()?.coordinator(id))
            .flatten();
        Self { broker, id, coordinator }
    }

    pub async fn bounds(self) -> Result<Bounds, Refusal> {
        match self.coordinator {
            None => self.broker.partitions.bounds(self.id),
            Some(log) => Ok(self.broker.groups.offsets_feed(log, None).await?.bounds),
        }
    }

    pub async fn confirmed_bounds(self) -> Result<Bounds, Refusal> {
        match self.coordinator {
            None => self.broker.partitions.confirmed_bounds(self.id).await,
            Some(log) => Ok(self.broker.groups.confirmed_offsets_feed(log).await?.bounds),
        }
    }

    pub fn epoch_at(self, offset: Offset) -> Result<Option<i32>, Refusal> {
        match self.coordinator {
            None => self.broker.partitions.epoch_at(self.id, offset),
            Some(_) => Ok(None),
        }
    }

    pub async fn end_of_epoch(self, epoch: i32) -> Result<Option<(i32, Offset)>, Refusal> {
        if self.coordinator.is_none() {
            return self.broker.partitions.end_of_epoch(self.id, epoch);
        }
        let Bounds { leader_epoch, end_offset, .. } = self.bounds().await?;
        Ok((0..=leader_epoch).contains(&epoch).then_some((epoch, end_offset)))
    }

    pub async fn read_unless_over(
        self,
        most_bytes: usize,
        read: Read,
        changed: Option<&Arc<Notify>>,
    ) -> Result<Option<Fetched>, Refusal> {
        let Self { broker, id, coordinator } = self;
        let Some(log) = coordinator else {
            return broker.partitions.read_unless_over(most_bytes, id, read, changed).await;
        };
        let Read { offset, max_bytes, .. } = read;
        let mut feed = broker.groups.offsets_feed(log, changed).await?;
        if !(0..=feed.bounds.end_offset).contains(&offset) {
            feed = broker.groups.confirmed_offsets_feed(log).await?;
        }
        let (bounds, end) = (feed.bounds, feed.bounds.end_offset);
        let mut batches = Vec::new();
        if (0..end).contains(&offset) {
            let encode = move || batch(&feed, offset, max_bytes);
            batches.push(broker.process.blocking(encode).await);
        } else if offset != end {
            let cause = format!("offset {offset} is not within 0..{end}");
            return Err(ErrorCode::OffsetOutOfRange.because(cause));
        }
        Ok(Some(Fetched::cached(batches, bounds)))
    }

    pub async fn first_record_at_or_after(
        self,
        time: i64,
    ) -> Result<Option<(Offset, i64)>, Refusal> {
        match self.coordinator {
            None => self.broker.partitions.first_record_at_or_after(self.id, time).await,
            Some(log) => self.search(log, move |all| all.filter(|(_, at)| *at >= time).min()).await,
        }
    }

    pub async fn record_with_highest_timestamp(self) -> Result<Option<(Offset, i64)>, Refusal> {
        match self.coordinator {
            None => self.broker.partitions.record_with_highest_timestamp(self.id).await,
            Some(log) => self.search(log, |all| all.min_by_key(|(_, at)| Reverse(*at))).await,
        }
    }

    /// `choose` gets each record's offset and timestamp.
    async fn search<F>(self, log: LogId, choose: F) -> Result<Option<(Offset, i64)>, Refusal>
    where
        F: FnOnce(&mut dyn Iterator<Item = (Offset, i64)>) -> Option<(Offset, i64)>
            + Send
            + 'static,
    {
        let feed = self.broker.groups.offsets_feed(log, None).await?;
        let search =
            move || choose(&mut feed.applied.feed_from(0).map(|it| (it.number, timestamp(&it))));
        Ok(self.broker.process.blocking(search).await)
    }
}
