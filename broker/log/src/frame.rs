//! An entry as it stands in a segment: checksum, length, version, index, term and data.
//!
//! Those take 4, 4, 1, 8 and 8 bytes before the data, which is an encoded [`Body`](crate::Body).
//! Integers are little-endian. The length is that of the data, and the checksum is a CRC-32C of
//! all that follows it. Version 2 is written from feature level 2 on.

use std::io::IoSlice;
use std::ops::Range;

use bytes::{Buf, Bytes};
use crc_fast::{CrcAlgorithm, Digest};

use crate::disk::File;
use crate::{Entry, Result, tear};

const CHECKSUM: Range<usize> = 0..4;
pub const LENGTH: Range<usize> = 4..8;
pub const VERSION: usize = 8;
pub const INDEX: Range<usize> = 9..17;
const TERM: Range<usize> = 17..25;
pub const HEADER_BYTES: usize = TERM.end;

// Version 2 has the layout of version 1, and these flags beside its number.
const FOLLOWS_SYNC: u8 = 0x10;
const DENSE: u8 = 0x20;
/// Two bits that count the zeros at the end of the data, in words.
const ZERO_WORDS: u8 = 0xC0;
const ZERO_WORDS_SHIFT: u32 = ZERO_WORDS.trailing_zeros();

/// Of a frame that may or may not be sound.
#[derive(Clone, Copy, Debug)]
pub struct Header([u8; HEADER_BYTES]);

impl Header {
    pub fn at(bytes: &[u8]) -> Option<Self> {
        bytes.first_chunk().copied().map(Self)
    }

    /// Lacks the version and the checksum.
    fn of(entry: &Entry) -> Self {
        let mut header = Self([0; HEADER_BYTES]).with_data_bytes(entry.data.len());
        header.0[INDEX].copy_from_slice(&entry.index.to_le_bytes());
        header.0[TERM].copy_from_slice(&entry.term.to_le_bytes());
        header
    }

    fn finish(mut self, version: u8, data: &[u8]) -> Self {
        self.0[VERSION] = version;
        let checksum = self.checksum_with(data);
        self.0[CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
        self
    }

    pub fn with_data_bytes(mut self, bytes: usize) -> Self {
        let bytes = u32::try_from(bytes).expect("an entry is under 4 GiB");
        self.0[LENGTH].copy_from_slice(&bytes.to_le_bytes());
        self
    }

    pub fn data_bytes(self) -> usize {
        (&self.0[LENGTH]).get_u32_le() as usize
    }

    pub fn index(self) -> u64 {
        (&self.0[INDEX]).get_u64_le()
    }

    /// A release that adds a version also raises that of the whole directory.
    pub fn has_known_version(self) -> bool {
        self.0[VERSION] == 1 || self.is_version_2()
    }

    /// All that comes before the frame in its file was synced when the frame was written.
    pub fn follows_sync(self) -> bool {
        self.is_version_2() && self.0[VERSION] & FOLLOWS_SYNC != 0
    }

    /// Nothing that was written here could be taken for a sector that was not.
    pub fn is_dense(self) -> bool {
        self.is_version_2() && self.0[VERSION] & DENSE != 0
    }

    /// The data was written with at least so many zeros at its end.
    pub fn final_zeros(self) -> usize {
        let words = if self.is_version_2() { self.0[VERSION] >> ZERO_WORDS_SHIFT } else { 0 };
        usize::from(words) * tear::CHECKSUM_BYTES
    }

    /// How the checksum of the frame at the front of `bytes` differs from the stored one, if this
    /// is its header. `None` if it is not all there.
    pub fn syndrome(self, bytes: &[u8]) -> Option<u32> {
        let data = bytes.get(HEADER_BYTES..HEADER_BYTES + self.data_bytes())?;
        Some(self.checksum_with(data) ^ (&self.0[CHECKSUM]).get_u32_le())
    }

    pub fn is_sound(self, bytes: &[u8]) -> bool {
        self.has_known_version() && self.syndrome(bytes) == Some(0)
    }

    fn is_version_2(self) -> bool {
        self.0[VERSION] & !(FOLLOWS_SYNC | DENSE | ZERO_WORDS) == 2
    }

    fn checksum_with(self, data: &[u8]) -> u32 {
        let mut checksum = Digest::new(CrcAlgorithm::Crc32Iscsi);
        checksum.update(&self.0[CHECKSUM.end..]);
        checksum.update(data);
        checksum.finalize() as u32
    }
}

/// What the frames of an append say about it.
#[derive(Clone, Copy, Debug)]
pub enum Format {
    V1,
    V2 { follows_sync: bool },
}

/// The entries of one write.
#[derive(Debug)]
pub struct Frames<'a> {
    position: u64,
    headers: Vec<Header>,
    entries: &'a [Entry],
    /// Some part of them is so near to all zeros that damage could pass for a tear.
    pub is_sparse: bool,
}

impl<'a> Frames<'a> {
    pub fn new(position: u64, entries: &'a [Entry], format: Format) -> Self {
        let (mut headers, mut is_sparse) = (Vec::with_capacity(entries.len()), false);
        let mut at = position;
        for (number, entry) in entries.iter().enumerate() {
            let header = Header::of(entry);
            let is_dense = tear::is_dense(at, &header.0, &entry.data, number + 1 == entries.len());
            let version = match format {
                Format::V1 => 1,
                Format::V2 { follows_sync } => {
                    let sync_flag = if follows_sync && number == 0 { FOLLOWS_SYNC } else { 0 };
                    let words = tear::final_zero_words(&entry.data).min(tear::MAX_ZERO_WORDS);
                    2 | (words << ZERO_WORDS_SHIFT) | sync_flag | if is_dense { DENSE } else { 0 }
                }
            };
            let header = header.finish(version, &entry.data);
            is_sparse |= !is_dense || tear::starts_sparse(at, &header.0);
            headers.push(header);
            at += size(entry);
        }
        Self { position, headers, entries, is_sparse }
    }

    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        let frames = self.headers.iter().zip(self.entries);
        frames.flat_map(|(header, entry)| [&header.0[..], &entry.data])
    }

    /// One vectored write, which does not copy the data.
    pub fn write(&self, file: &File) -> Result<()> {
        file.write_at(self.position, &mut self.parts().map(IoSlice::new).collect::<Vec<_>>())
    }
}

pub fn size(entry: &Entry) -> u64 {
    (HEADER_BYTES + entry.data.len()) as u64
}

/// Takes an entry off the front of `bytes`, unless what is there is not a whole and sound frame.
pub fn take(bytes: &mut Bytes) -> Option<Entry> {
    let header = Header::at(bytes).filter(|header| header.is_sound(bytes))?;
    let mut data = bytes.split_to(HEADER_BYTES + header.data_bytes());
    data.advance(HEADER_BYTES);
    Some(Entry { index: header.index(), term: (&header.0[TERM]).get_u64_le(), data })
}
