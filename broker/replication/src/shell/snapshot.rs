//! Streams a checkpoint and the entries below it to a replica, under the throttle.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use guichet_log::{Checkpoint, Entry, LogReader};
use guichet_model::{LogId, ReplicaId};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::Shell;
use crate::io::Input;
use crate::proto::replication_client::ReplicationClient;
use crate::proto::{SnapshotOffer, SnapshotPart};

const MAX_SENT_AT_ONCE: usize = 4;
const PART_BYTES: usize = 256 << 10;

pub(super) struct Limits {
    sending: Semaphore,
    bytes_per_second: AtomicU64,
    /// When the bytes let through so far will have been paid for.
    paid_at: Mutex<Instant>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            sending: Semaphore::new(MAX_SENT_AT_ONCE),
            bytes_per_second: AtomicU64::new(u64::MAX),
            paid_at: Mutex::new(Instant::now()),
        }
    }
}

impl Limits {
    pub fn set_rate(&self, bytes_per_second: u64) {
        self.bytes_per_second.store(bytes_per_second.max(1), Ordering::Relaxed);
    }

    async fn pace(&self, bytes: usize) {
        let rate = self.bytes_per_second.load(Ordering::Relaxed);
        let turn = {
            let mut paid_at = self.paid_at.lock();
            let turn = (*paid_at).max(Instant::now());
            *paid_at = turn + Duration::from_secs_f64(bytes as f64 / rate as f64);
            turn
        };
        tokio::time::sleep_until(turn).await;
    }
}

impl Shell {
    pub(super) async fn send_snapshot(self: Arc<Self>, offer: SnapshotOffer) {
        let (log, to) = (LogId(offer.log), ReplicaId(offer.to));
        let sent = self.try_send_snapshot(offer).await;
        if let Err(status) = &sent {
            tracing::info!(%log, %to, "a snapshot was not delivered: {}", status.message());
        }
        self.host.deliver(Input::SnapshotSent { log, to, delivered: sent.is_ok() });
    }

    async fn try_send_snapshot(&self, mut offer: SnapshotOffer) -> Result<(), Status> {
        let (log, through) = (LogId(offer.log), offer.checkpoint_index);
        // A broker cannot join without the metadata, so that never waits behind partitions.
        let urgent = log == LogId::METADATA;
        let _turn = if urgent { None } else { self.snapshots.sending.acquire().await.ok() };
        let gone = || Status::aborted("the log or the peer is gone");
        let (from, reader) = self.disks.reader(log).ok_or_else(gone)?;
        let channel = self.transport.channel(ReplicaId(offer.to).broker()).ok_or_else(gone)?;
        offer.cluster_id = self.transport.cluster_id().ok_or_else(gone)?.to_owned();

        let (parts, stream) = mpsc::channel(1);
        let feed = async move {
            let mut part = SnapshotPart { offer: Some(offer), ..Default::default() };
            let mut next_index = 0;
            while !part.last {
                let entries = self.read_part(log, from, &reader, next_index, through).await?;
                next_index = entries.last().map_or(through, |last| last.index) + 1;
                if !urgent {
                    self.snapshots.pace(entries.iter().map(|entry| entry.data.len()).sum()).await;
                }
                let last = next_index > through;
                part.entries = entries.into_iter().map(Into::into).collect();
                part.last = last;
                let sent =
                    std::mem::replace(&mut part, SnapshotPart { last, ..Default::default() });
                if parts.send(sent).await.is_err() {
                    // The call has ended, and says why.
                    break;
                }
            }
            Ok(())
        };
        let mut client = ReplicationClient::new(channel);
        tokio::try_join!(client.install_snapshot(ReceiverStream::new(stream)), feed).map(drop)
    }

    async fn read_part(
        &self,
        log: LogId,
        replica: ReplicaId,
        reader: &LogReader,
        from: u64,
        through: u64,
    ) -> Result<Vec<Entry>, Status> {
        let (reader, host) = (reader.clone(), self.host.clone());
        blocking(move || {
            reader.stored(from, through, PART_BYTES).inspect_err(|error| {
                if error.is_damage() {
                    host.deliver(Input::ReadFailed { log, replica, cause: error.to_string() });
                }
            })
        })
        .await
    }

    pub(super) async fn receive_snapshot(
        &self,
        mut parts: Streaming<SnapshotPart>,
    ) -> Result<(), Status> {
        let cut_short = || Status::aborted("the snapshot ended early");
        let mut part = parts.message().await?.ok_or_else(cut_short)?;
        let offer = part.offer.take().ok_or_else(|| Status::invalid_argument("no offer"))?;
        let log = LogId(offer.log);
        let is_ours = self.transport.cluster_id() == Some(&offer.cluster_id);
        let replica = self.disks.reader(log).filter(|(id, _)| is_ours && id.0 == offer.to);
        let (_, reader) =
            replica.ok_or_else(|| Status::unavailable("the replica does not exist yet"))?;
        let data = self.data.clone();
        let mut staging = blocking(move || data.stage(log)).await?;
        staging.set_segment_bytes(reader.segment_bytes());
        loop {
            let entries: Vec<Entry> = part.entries.into_iter().map(Into::into).collect();
            staging = blocking(move || staging.append(&entries).map(|()| staging)).await?;
            if part.last {
                break;
            }
            part = parts.message().await?.ok_or_else(cut_short)?;
        }
        let checkpoint = Checkpoint {
            index: offer.checkpoint_index,
            term: offer.checkpoint_term,
            state: offer.checkpoint.clone(),
        };
        let staged = blocking(move || staging.finish(checkpoint)).await?;
        self.host.deliver(Input::SnapshotReceived { offer, staged });
        Ok(())
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, guichet_log::Error> + Send + 'static,
) -> Result<T, Status> {
    let done = tokio::task::spawn_blocking(work).await;
    let done = done.map_err(|_| Status::unavailable("the broker is stopping"))?;
    done.map_err(|error| Status::internal(error.to_string()))
}
