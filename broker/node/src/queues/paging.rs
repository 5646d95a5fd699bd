//! Writes and reads the pages of a deep queue, away from its shard's lock.

use std::sync::Arc;

use guichet_log::PageFile;
use guichet_queue::{PAGE_BYTES, Paged, Paging};
use guichet_shard::queues::QueueId;

use super::Queues;

const _: () = assert!(PAGE_BYTES <= PageFile::MAX_PAGE_BYTES);

pub(super) async fn page(queues: &Queues, id: QueueId, paging: Paging, file: Arc<PageFile>) {
    let data = queues.process.data.clone();
    let work = move || {
        let written = file.write(&data, &paging.writes).map_err(|error| error.to_string());
        let read = file.read(&paging.reads).map_err(|error| error.to_string());
        (paging, Paged { written, read })
    };
    let (paging, paged) = queues.process.blocking(work).await;
    if let Err(error) = &paged.read {
        tracing::warn!(group = %id.group, log = %id.log, %error, "reading a queue from its log again");
    }
    queues
        .shards
        .partition(id.log)
        .with(|shard, now| shard.queues().paged(&id, &paging, paged, now));
}
