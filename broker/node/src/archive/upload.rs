//! Uploads what one broker's noted logs add to the archive.
//!
//! No record is kept on disk for it. If retention or compaction overtakes it, what it has read still serves a
//! later instant, since that has lost the same records.

use std::collections::BTreeSet;

use guichet_archive::plan::{self, EXTENT_BYTES, Replica, Upload};
use guichet_archive::{ArchivedLog, EncodedEntries, Extent, Pack, Packer};
use guichet_cluster::{Metadata, Purpose};
use guichet_log::{Error, LogReader};
use guichet_model::{LogId, Offset};
use tonic::Status;

use super::freeze::NotedLog;
use super::{Archiver, failed, open};
use crate::proto::{Applied, UploadRequest, Uploaded};

/// After so much, progress is saved. That bounds what a crash makes a broker upload again.
const BYTES_PER_CALL: u64 = 1 << 30;
const READ_BYTES: usize = 512 << 10;

pub async fn upload(archiver: &Archiver, request: UploadRequest) -> Result<Uploaded, Status> {
    let UploadRequest { attempt, point, logs } = request;
    let noted = archiver.noted.lock().take_if(|it| it.attempt == attempt);
    let mut noted = noted.ok_or_else(|| failed("another attempt has begun"))?;
    noted.logs.retain(|log, _| logs.contains_key(&log.0));
    let mut uploaded = Uploaded { is_complete: true, ..Uploaded::default() };
    if logs.is_empty() {
        return Ok(uploaded);
    }
    let archive = open(&archiver.process, &archiver.config()?.store).await?;
    let first = Pack { point, attempt, broker: archiver.process.id().0.into(), number: 0 };
    let mut uploader = Uploader { archiver, packer: Packer::new(archive, first), bytes: 0 };
    // Each in its turn is first, so that one which outruns the store does not keep the others out.
    let mut order = Vec::from_iter(noted.logs);
    let turn = (attempt >> 16) as usize % order.len().max(1);
    order.rotate_left(turn);
    for (log, state) in order {
        let (archived, is_exact) = uploader.add(&noted.metadata, log, &logs[&log.0], state).await?;
        uploaded.logs.extend(archived.map(|it| (log.0, it)));
        uploaded.is_complete &= is_exact;
    }
    uploader.packer.finish().await.map_err(failed)?;
    Ok(uploaded)
}

struct Uploader<'a> {
    archiver: &'a Archiver,
    packer: Packer,
    bytes: u64,
}

/// The records of some entries, and the last entry that was read.
#[derive(Default)]
struct Chunk {
    entries: EncodedEntries,
    first_index: u64,
    end_offset: Offset,
    last: Option<Applied>,
}

impl Uploader<'_> {
    /// Also returns whether that is exactly the noted state.
    async fn add(
        &mut self,
        metadata: &Metadata,
        log: LogId,
        before: &ArchivedLog,
        NotedLog { replica, applied, start_offset, state }: NotedLog,
    ) -> Result<(Option<ArchivedLog>, bool), Status> {
        let (mut archived, mut is_exact) = (ArchivedLog::default(), true);
        (archived.index, archived.term) = (applied.index, applied.term);
        if let Some(start_offset) = start_offset {
            let shards = &self.archiver.shards;
            // A replica that has taken its place may still be empty.
            let reader = shards
                .shell
                .disks
                .reader(log)
                .filter(|it| it.0 == replica && self.bytes < BYTES_PER_CALL);
            let Some((_, reader)) = reader else { return Ok((None, false)) };
            let segments = segment_ids(&reader);
            let replica = Replica {
                index: applied.index,
                start_offset,
                first_index: reader.first_index(),
                term_of_archived: shards
                    .of(log)
                    .look(|it| it.logs.replicas.term_at(log, before.index)),
                size_bytes: reader.size_bytes(),
            };
            let upload = plan::next_upload(Some(before), replica);
            // A log that was founded empty begins at index 2.
            let from_index = upload.from_index.max(2);
            let _hold = (from_index < replica.first_index && is_compacted(metadata, log))
                .then(|| self.archiver.compaction_holds.hold(log));
            let Some(extended) = self.add_records(log, &reader, upload, replica, applied).await?
            else {
                return Ok((None, false));
            };
            (archived, is_exact) = (extended, from_index >= reader.first_index());
            // One pass may have dropped a tombstone whose record was read before it.
            if !is_exact
                && is_compacted(metadata, log)
                && !segments.is_subset(&segment_ids(&reader))
            {
                return Ok((None, false));
            } else if archived.index < applied.index {
                return Ok((Some(archived), false));
            }
        }
        let state = self.archiver.process.blocking(state).await;
        archived.state = Some(self.packer.add(state).await.map_err(failed)?);
        Ok((Some(archived), is_exact))
    }

    /// `None` if the replica was stopped meanwhile.
    async fn add_records(
        &mut self,
        log: LogId,
        reader: &LogReader,
        Upload { kept: mut extents, mut from_index, tier }: Upload,
        replica: Replica,
        mut reached: Applied,
    ) -> Result<Option<ArchivedLog>, Status> {
        while from_index <= replica.index {
            let reader = reader.clone();
            let reading =
                self.archiver.reader.read_log(log, move |_| read(&reader, from_index, replica));
            let Some(chunk) = reading.await.map_err(|it| failed(it.message))? else {
                return Ok(None);
            };
            let Chunk { entries, first_index, end_offset, last } = chunk;
            if entries.size_bytes() > 0 {
                self.bytes += entries.size_bytes() as u64;
                let part = Some(self.packer.add(entries.finish()).await.map_err(failed)?);
                extents.push(Extent { part, first_index, end_offset, tier });
            }
            let Some(last) = last else { break };
            from_index = last.index + 1;
            // Below its first index, a later upload could not go on from here.
            if self.bytes >= BYTES_PER_CALL && from_index >= replica.first_index {
                reached = last;
                break;
            }
        }
        let Applied { index, term } = reached;
        Ok(Some(ArchivedLog { index, term, extents, ..ArchivedLog::default() }))
    }
}

/// Other entries than records are covered by the state.
fn read(reader: &LogReader, mut from_index: u64, replica: Replica) -> Result<Option<Chunk>, Error> {
    let (mut chunk, mut read_bytes) = (Chunk::default(), 0);
    while chunk.entries.size_bytes() < EXTENT_BYTES
        && read_bytes < 4 * EXTENT_BYTES
        && from_index <= replica.index
    {
        let entries = match reader.kept(from_index, replica.index, READ_BYTES) {
            Err(Error::Closed) => return Ok(None),
            entries => entries?,
        };
        let Some(last) = entries.last() else { break };
        (from_index, chunk.last) =
            (last.index + 1, Some(Applied { index: last.index, term: last.term }));
        for entry in entries {
            read_bytes += entry.data.len();
            let end_offset = entry.batch_header().map(|(_, header)| header.next_offset());
            if let Some(end_offset) = end_offset.filter(|it| *it > replica.start_offset) {
                if chunk.entries.size_bytes() == 0 {
                    chunk.first_index = entry.index;
                }
                chunk.end_offset = end_offset;
                chunk.entries.push(entry);
            }
        }
    }
    Ok(Some(chunk))
}

/// A rewrite gives a segment another id.
fn segment_ids(reader: &LogReader) -> BTreeSet<u64> {
    reader.segments().iter().map(|it| it.id).collect()
}

fn is_compacted(metadata: &Metadata, log: LogId) -> bool {
    let Some(Purpose::Partition(id)) = metadata.purpose(log) else { return false };
    metadata.topic_by_id(id.topic).is_some_and(|it| it.settings.cleanup_policy.compact)
}
