//! Refuses produces before a disk fills, or a partition passes its limit.
//!
//! Settlements, votes, checkpoints, trims and dead letters go on, since they are the way out.

use std::time::Duration;

use guichet_admin::proto::Room;
use guichet_log::default_reserve_bytes;
use guichet_model::{BrokerId, ErrorCode, LogId, Refusal, TopicPartition};

use crate::Broker;
use crate::core::Core;

/// The disk is measured again before writes at this speed could reach the reserve.
const FASTEST_BYTES_PER_MS: u64 = 1 << 20;
const MIN_PAUSE_MS: u64 = 100;
const MAX_PAUSE_MS: u64 = 10_000;

/// Who may still write when only the reserve is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Writer {
    Client,
    DeadLetters,
}

impl Core {
    fn is_disk_low(&self, broker: BrokerId) -> bool {
        self.replicas.is_disk_low(broker) || (broker == self.me && self.retention.room.is_spent())
    }

    /// The code is one that clients retry, so a producer is held back rather than failed.
    pub(crate) fn check_room(
        &self,
        log: LogId,
        id: TopicPartition,
        writer: Writer,
    ) -> Result<(), Refusal> {
        let refuse = |cause| Err(ErrorCode::KafkaStorageError.because(cause));
        let replicas = self.metadata.log(log).into_iter().flat_map(|placement| placement.hosted());
        let low = replicas.map(|replica| replica.broker()).find(|broker| self.is_disk_low(*broker));
        if let Some(broker) = low.filter(|_| writer == Writer::Client) {
            return refuse(format!("broker {broker} has only its reserve of disk left"));
        }
        let topic = self.metadata.topic_by_id(id.topic);
        if let Some(limit) = topic.and_then(|topic| topic.settings.max_bytes_per_partition)
            && self.retention.readers.get(&log).is_some_and(|reader| reader.size_bytes() >= limit)
        {
            return refuse(format!("the partition has reached its limit of {limit} bytes"));
        }
        Ok(())
    }
}

impl Broker {
    /// Whether a broker that is alive has only its reserve of disk left.
    pub fn is_disk_low(&self, broker: BrokerId) -> bool {
        self.look(|core| core.is_disk_low(broker))
    }

    pub(crate) fn room(&self) -> Room {
        self.look(|core| core.retention.room)
    }

    pub(super) async fn keep_measuring_room(self) {
        let mut metadata = self.watch_metadata();
        loop {
            let setting = metadata.borrow_and_update().settings().disk_reserve_bytes;
            let data = self.data_dir().clone();
            let measured = self.blocking(move || {
                data.free_bytes().and_then(|free| Ok((free, data.total_bytes()?)))
            });
            let pause_ms = match measured.await {
                Ok((free_bytes, total_bytes)) => {
                    let reserve_bytes =
                        setting.unwrap_or_else(|| default_reserve_bytes(total_bytes));
                    let room = Room { free_bytes, total_bytes, reserve_bytes };
                    self.note_room(room);
                    (room.spare_bytes() / FASTEST_BYTES_PER_MS).clamp(MIN_PAUSE_MS, MAX_PAUSE_MS)
                }
                Err(error) => {
                    tracing::warn!("cannot tell how full the disk is: {error}");
                    MAX_PAUSE_MS
                }
            };
            let changed = metadata.wait_for(|it| it.settings().disk_reserve_bytes != setting);
            let _ = tokio::time::timeout(Duration::from_millis(pause_ms), changed).await.is_ok();
        }
    }

    fn note_room(&self, room: Room) {
        let before = self.with(|core, _| std::mem::replace(&mut core.retention.room, room));
        if room.is_spent() == before.is_spent() {
            return;
        }
        let Room { free_bytes, reserve_bytes, .. } = room;
        if room.is_spent() {
            tracing::warn!(free_bytes, reserve_bytes, "the disk is nearly full: refusing produces");
        } else {
            tracing::info!(free_bytes, reserve_bytes, "the disk has room for produces again");
        }
        self.announce_disk_low(room.is_spent());
    }
}
