//! Numbered pages that a running broker keeps on disk to save memory.

use std::io::IoSlice;
use std::path::PathBuf;
use std::sync::OnceLock;

use bytes::Bytes;

use crate::disk::{self, File};
use crate::scratch::Scratch;
use crate::{DataDir, Result, stored};

const SLOT_BYTES: usize = 1_024;

#[derive(prost::Message)]
struct Page {
    #[prost(bytes = "bytes", tag = "1")]
    bytes: Bytes,
}

/// It is made at the first write, never synced, and deleted when this is dropped or at the next start.
/// One caller at a time may use it.
#[derive(Debug, Default)]
pub struct PageFile(OnceLock<Scratch>);

fn path(scratch: &Scratch) -> PathBuf {
    scratch.path().join("pages")
}

fn position(page: u32) -> u64 {
    u64::from(page) * SLOT_BYTES as u64
}

impl PageFile {
    /// What is left of a slot beside a page's envelope.
    pub const MAX_PAGE_BYTES: usize = SLOT_BYTES - 12;

    pub fn write(&self, data: &DataDir, pages: &[(u32, Bytes)]) -> Result<()> {
        if pages.is_empty() {
            return Ok(());
        }
        let file = match self.0.get() {
            Some(scratch) => File::open_to_write(&path(scratch))?,
            None => {
                let scratch = data.scratch()?;
                File::create(&path(&scratch)).inspect(|_| _ = self.0.set(scratch))?
            }
        };
        for run in pages.chunk_by(|a, b| a.0 + 1 == b.0) {
            let mut slots = vec![0; run.len() * SLOT_BYTES];
            for (slot, (_, bytes)) in slots.chunks_mut(SLOT_BYTES).zip(run) {
                let page = stored::encode(&Page { bytes: bytes.clone() });
                slot[..page.len()].copy_from_slice(&page);
            }
            file.write_at(position(run[0].0), &mut [IoSlice::new(&slots)])?;
        }
        Ok(())
    }

    pub fn read(&self, pages: &[u32]) -> Result<Vec<Bytes>> {
        let mut found = Vec::new();
        let path = self.0.get().map(path).unwrap_or_default();
        for run in pages.chunk_by(|a, b| a + 1 == *b) {
            let slots = disk::read_at(&path, position(run[0]), (run.len() * SLOT_BYTES) as u64)?;
            for slot in slots.chunks(SLOT_BYTES) {
                // A copy, or one page would keep the whole run in memory.
                found.push(stored::decode::<Page>(&Bytes::copy_from_slice(slot), &path)?.bytes);
            }
        }
        Ok(found)
    }
}
