//! Tells a write that did not finish from damage, where the mark does not.
//!
//! A tear leaves the bytes that were written, but for sectors of zeros and an end that is missing or
//! zero. So a bad frame is damage if it lacks that shape, if a later frame shows that it was synced,
//! or if its checksum shows that it is all there. The writer helps where its own zeros would mislead.
//!
//! Two errors remain. A last write that the disk damages until it looks torn is cut off. And a tear
//! is taken for damage if one bit happens to explain its checksum: once in 500 for an entry of
//! 1 MiB, and once in 500,000 for 1 KiB. From feature level 2 on, that can happen only to an entry
//! that has zeros of its own.

use crate::disk::SECTOR_BYTES;
use crate::entry;
use crate::frame::{HEADER_BYTES, Header, INDEX, LENGTH, VERSION};

const BLANK: [u8; SECTOR_BYTES] = [0; SECTOR_BYTES];
/// CRC-32C, reflected.
const POLYNOMIAL: u32 = 0x82F6_3B78;
/// The checksum can tell whether fewer zeros than this stand for bytes that were lost.
pub const CHECKSUM_BYTES: usize = 4;
/// So many words of zeros at its end a frame can declare. Every LZ4 batch has one or two.
pub const MAX_ZERO_WORDS: u8 = 3;
/// Bounds the work on records that are made to look like frames.
const MAX_CANDIDATES: usize = 16;

/// A file from its first bad frame to its end.
pub struct Tail<'a> {
    bytes: &'a [u8],
    position: u64,
    /// That the bad frame should have.
    index: u64,
    /// Where the zeros begin that reach the end.
    zeros_from: usize,
}

impl<'a> Tail<'a> {
    pub fn new(bytes: &'a [u8], position: u64, index: u64) -> Self {
        let zeros_from = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        Self { bytes, position, index, zeros_from }
    }

    /// Whether it is what a crash leaves of `written`.
    pub fn is_part_of(&self, written: &[u8]) -> bool {
        let mut pairs = self.bytes.iter().zip(written).enumerate();
        self.bytes.len() <= written.len()
            && pairs.all(|(at, (found, written))| found == written || self.may_be_lost(at))
    }

    /// Why the frame cannot be torn, unless it may be.
    pub fn damage(&self) -> Option<&'static str> {
        let header = Header::at(self.bytes)?;
        let end = HEADER_BYTES + header.data_bytes();
        let batch_end = self.batch_end();
        if self.has_wrong_header(header) {
            Some("has a bad header")
        } else if batch_end.is_some_and(|it| !self.may_end_at(it, end))
            || self.is_whole_at_other_length(header)
        {
            Some("has a bad length")
        } else if self.is_synced(batch_end.unwrap_or(0)) {
            Some("was synced, and is bad")
        } else {
            let syndrome = header.syndrome(self.bytes)?;
            (!self.is_torn(header, end, syndrome)).then_some("is whole, and is bad")
        }
    }

    /// Whether the byte at `at` is in a sector of zeros, as far as that sector belongs to the tail.
    fn is_in_blank_sector(&self, at: usize) -> bool {
        let end = at + to_sector_end(self.position + at as u64);
        is_blank(&self.bytes[end.saturating_sub(SECTOR_BYTES)..end.min(self.bytes.len())])
    }

    fn may_be_lost(&self, at: usize) -> bool {
        at >= self.zeros_from || self.is_in_blank_sector(at)
    }

    fn has_wrong_header(&self, header: Header) -> bool {
        let mut index = INDEX.zip(self.index.to_le_bytes());
        (!header.has_known_version() && !self.may_be_lost(VERSION))
            || index.any(|(at, byte)| self.bytes[at] != byte && !self.may_be_lost(at))
    }

    fn may_end_at(&self, batch_end: usize, end: usize) -> bool {
        let has_trailer = entry::has_trailer(&self.bytes[HEADER_BYTES..]);
        if has_trailer { batch_end < end } else { batch_end == end }
    }

    /// Where the frame's batch ends, if it has one and both lengths are there.
    fn batch_end(&self) -> Option<usize> {
        let data = &self.bytes[HEADER_BYTES..];
        let data_bytes = entry::records_body_bytes(data)?;
        let mut lengths = LENGTH.start..HEADER_BYTES + entry::RECORDS_PREFIX_BYTES;
        lengths.all(|at| !self.may_be_lost(at)).then_some(HEADER_BYTES + data_bytes)
    }

    /// Tries each length that is one bit away, that leads to the next entry, or that ends the file.
    fn is_whole_at_other_length(&self, header: Header) -> bool {
        let flipped = (0..32).map(|bit| header.data_bytes() ^ (1 << bit));
        let next = self.headers(HEADER_BYTES).filter(|(_, next)| next.index() == self.index + 1);
        let ends = next.map(|(at, _)| at).take(MAX_CANDIDATES).chain([self.bytes.len()]);
        let mut lengths = flipped.chain(ends.map(|end| end - HEADER_BYTES));
        lengths.any(|length| header.with_data_bytes(length).is_sound(self.bytes))
    }

    /// Whether a frame from `from` on was written after the bad one had been synced.
    fn is_synced(&self, from: usize) -> bool {
        let later = self.index + 1..=self.index + (self.bytes.len() / HEADER_BYTES) as u64;
        (self.headers(from))
            .filter(|(_, header)| header.follows_sync() && later.contains(&header.index()))
            .take(MAX_CANDIDATES)
            .any(|(at, header)| header.is_sound(&self.bytes[at..]))
    }

    /// Whatever could be a header, at any byte.
    fn headers(&self, from: usize) -> impl Iterator<Item = (usize, Header)> {
        let all =
            (from..self.zeros_from).map_while(|at| Some((at, Header::at(&self.bytes[at..])?)));
        all.filter(|(_, header)| header.has_known_version())
    }

    /// Of a frame that has all its length.
    fn is_torn(&self, header: Header, end: usize, syndrome: u32) -> bool {
        let later_sectors = (to_sector_end(self.position)..end).step_by(SECTOR_BYTES);
        let has_hole = [0].into_iter().chain(later_sectors).any(|at| self.is_in_blank_sector(at));
        let zeros = if end < self.bytes.len() { end.saturating_sub(self.zeros_from) } else { 0 };
        if !has_hole && !is_error_within_last(zeros, header.final_zeros(), syndrome) {
            return false;
        }
        // In a large frame some bit matches by chance, so that is asked only where there is doubt.
        let is_hole_certain = has_hole && header.is_dense();
        flipped_byte(syndrome, end).is_none_or(|at| is_hole_certain && at >= HEADER_BYTES)
    }
}

/// Whether each sector that begins within a frame has two bits set, so that no flipped bit blanks
/// it, and the frame ends in few zeros. Its end counts only if nothing is written after it.
pub fn is_dense(position: u64, header: &[u8], data: &[u8], is_last: bool) -> bool {
    let bytes = header.len() + data.len();
    let starts = (to_sector_end(position)..bytes).step_by(SECTOR_BYTES);
    let mut sectors = starts.filter(|start| is_last || start + SECTOR_BYTES <= bytes);
    let ends_in_zeros = is_last && final_zero_words(data) > MAX_ZERO_WORDS;
    !ends_in_zeros
        && sectors.all(|start| {
            let in_data = |at: usize| at.clamp(header.len(), bytes) - header.len();
            let data = &data[in_data(start)..in_data(start + SECTOR_BYTES)];
            has_two_bits(header.get(start..).unwrap_or_default().iter().chain(data))
        })
}

/// Counts no further than one past [`MAX_ZERO_WORDS`].
pub fn final_zero_words(data: &[u8]) -> u8 {
    let words = data.rchunks_exact(CHECKSUM_BYTES).take(usize::from(MAX_ZERO_WORDS) + 1);
    words.take_while(|word| is_blank(word)).count() as u8
}

/// Whether the part of a frame's header in its first sector has at most one bit set.
pub fn starts_sparse(position: u64, header: &[u8]) -> bool {
    !has_two_bits(header.iter().take(to_sector_end(position)))
}

fn has_two_bits<'a>(mut bytes: impl Iterator<Item = &'a u8>) -> bool {
    let mut bits = 0;
    bytes.any(|byte| {
        bits += byte.count_ones();
        bits >= 2
    })
}

fn to_sector_end(position: u64) -> usize {
    SECTOR_BYTES - (position % SECTOR_BYTES as u64) as usize
}

fn is_blank(bytes: &[u8]) -> bool {
    *bytes == BLANK[..bytes.len()]
}

/// The syndrome, and what it was one bit of the frame earlier, and so on.
fn backwards(syndrome: u32) -> impl Iterator<Item = u32> {
    let undo = |it: &u32| Some(if it >> 31 == 1 { (it ^ POLYNOMIAL) << 1 | 1 } else { it << 1 });
    std::iter::successors(Some(syndrome), undo)
}

/// Whether other contents of the frame's last `bytes`, but for the last `right` of them, would make
/// it sound.
fn is_error_within_last(bytes: usize, right: usize, syndrome: u32) -> bool {
    let bytes = bytes.saturating_sub(right);
    let last_word = backwards(syndrome).nth(32 + 8 * right).expect("it never ends");
    bytes > 0 && last_word.trailing_zeros() as usize >= 8 * CHECKSUM_BYTES.saturating_sub(bytes)
}

/// The byte in which one flipped bit would cause `syndrome`, in a frame of `bytes`.
fn flipped_byte(syndrome: u32, bytes: usize) -> Option<usize> {
    if syndrome.is_power_of_two() {
        return Some(0);
    }
    let bits = 8 * (bytes - CHECKSUM_BYTES);
    let from_end = backwards(syndrome).skip(1).take(bits).position(|it| it == 1)?;
    Some(bytes - 1 - from_end / 8)
}
