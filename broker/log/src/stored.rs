//! The envelope of every stored message: a checksum, a length and a version.
//!
//! Those take 4, 4 and 1 bytes, little-endian, and a protobuf message of that length follows. The
//! checksum is a CRC-32C of all that follows it. The identity, a manifest, an index, a vote, a
//! mark, a note of damage and a queue's page are stored in this way.

use std::io::IoSlice;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};
use prost::Message;

use crate::disk::{self, File};
use crate::{Error, Result};

pub const VERSION: u8 = 1;
const CHECKSUM_BYTES: usize = 4;
pub const ENVELOPE_BYTES: usize = CHECKSUM_BYTES + 4 + 1;

pub fn encode(message: &impl Message) -> Vec<u8> {
    encode_as(VERSION, message)
}

pub fn encode_as(version: u8, message: &impl Message) -> Vec<u8> {
    let length = message.encoded_len();
    let mut bytes = Vec::with_capacity(ENVELOPE_BYTES + length);
    bytes.put_u32_le(0);
    bytes.put_u32_le(u32::try_from(length).expect("a stored message is under 4 GiB"));
    bytes.put_u8(version);
    message.encode(&mut bytes).expect("a vector grows");
    let checksum = crc_fast::crc32_iscsi(&bytes[CHECKSUM_BYTES..]);
    bytes[..CHECKSUM_BYTES].copy_from_slice(&checksum.to_le_bytes());
    bytes
}

/// Decodes the message at the start of `bytes`, which came from `path`.
pub fn decode<M: Message + Default>(bytes: &Bytes, path: &Path) -> Result<M> {
    decode_up_to(VERSION, bytes, path).map(|(_, message)| message)
}

/// For a message that has several versions. Also gives the one that was found.
pub fn decode_up_to<M: Message + Default>(
    newest: u8,
    bytes: &Bytes,
    path: &Path,
) -> Result<(u8, M)> {
    let cut_short = || Error::damaged(path, "it is cut short");
    let mut envelope = bytes.get(..ENVELOPE_BYTES).ok_or_else(cut_short)?;
    let checksum = envelope.get_u32_le();
    let end = ENVELOPE_BYTES + envelope.get_u32_le() as usize;
    // The checksum comes first, so that a flipped bit is not taken for a newer release.
    if crc_fast::crc32_iscsi(bytes.get(CHECKSUM_BYTES..end).ok_or_else(cut_short)?) != checksum {
        return Err(Error::damaged(path, "it does not match its checksum"));
    }
    let version = envelope.get_u8();
    if !(VERSION..=newest).contains(&version) {
        return Err(Error::NewerFormat { path: path.into(), version });
    }
    let message = M::decode(bytes.slice(ENVELOPE_BYTES..end));
    Ok((version, message.map_err(|e| Error::damaged(path, e))?))
}

pub fn load<M: Message + Default>(path: &Path) -> Result<Option<M>> {
    disk::exists(path)?.then(|| decode(&disk::read(path)?, path)).transpose()
}

/// Writes and syncs a file. Its name is not durable until its directory is synced.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let file = File::create(path)?;
    file.write_at(0, &mut [IoSlice::new(bytes)])?;
    file.sync()
}

pub fn draft(directory: &Path, name: &str) -> PathBuf {
    directory.join(format!("{name}.new"))
}

/// Replaces a file atomically and durably.
pub fn replace(directory: &Path, name: &str, message: &impl Message) -> Result<()> {
    replace_with(directory, name, &encode(message))
}

pub fn replace_with(directory: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    let draft = draft(directory, name);
    // What was written of it may be the last room on the disk.
    write_file(&draft, bytes).inspect_err(|_| drop(disk::remove_file(&draft)))?;
    disk::rename(&draft, &directory.join(name))?;
    disk::sync_directory(directory)
}
