//! The names and the bytes of an archive's objects.

use bytes::Bytes;
use crc_fast::crc32_iscsi;
use prost::Message;

use crate::{ArchivedLog, Error, Manifest, Pack, Part, proto};

const VERSION: u8 = 1;
/// What every object begins with.
pub const HEADER: [u8; 8] = [b'g', b'u', b'i', b'c', b'h', b'e', b't', VERSION];
/// Enough for the manifest of about ten terabytes.
const MAX_MESSAGE_BYTES: u64 = 512 << 20;

pub const OWNER: &str = "owner";
pub const NEWEST: &str = "newest";
pub const PROGRESS: &str = "progress";
pub const POINTS: &str = "points";
pub const DATA: &str = "data";

pub fn point_name(point: u64) -> String {
    format!("{POINTS}/{point:012}")
}

pub fn point_of(name: &str) -> Option<u64> {
    name.strip_prefix(POINTS)?.strip_prefix('/')?.parse().ok()
}

impl Pack {
    pub fn name(&self) -> String {
        let Self { point, attempt, broker, number } = self;
        format!("{DATA}/{point:012}/{attempt}-{broker}-{number}")
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        let (point, rest) = name.strip_prefix(DATA)?.strip_prefix('/')?.split_once('/')?;
        let [attempt, broker, number] = Vec::from_iter(rest.split('-')).try_into().ok()?;
        Some(Self {
            point: point.parse().ok()?,
            attempt: attempt.parse().ok()?,
            broker: broker.parse().ok()?,
            number: number.parse().ok()?,
        })
    }
}

impl ArchivedLog {
    pub fn parts(&self) -> impl Iterator<Item = Part> {
        self.extents.iter().filter_map(|it| it.part).chain(self.state)
    }
}

impl Manifest {
    pub fn parts(&self) -> impl Iterator<Item = Part> {
        self.logs.values().flat_map(ArchivedLog::parts)
    }

    pub(crate) fn id_of(&self, log: &str) -> Option<u64> {
        self.logs.iter().find(|(_, it)| it.name == log).map(|(id, _)| *id)
    }

    /// What a restore reads for one replica of each log.
    pub fn bytes(&self) -> u64 {
        self.parts().map(|it| it.bytes).fold(0, u64::saturating_add)
    }

    pub fn time(&self) -> jiff::Timestamp {
        jiff::Timestamp::from_millisecond(self.unix_ms).unwrap_or_default()
    }
}

/// The header, a checksum of what follows, and the compressed message.
pub fn seal(message: &impl Message) -> Bytes {
    let body = zstd::bulk::compress(&message.encode_to_vec(), 1).expect("it writes to memory");
    [&HEADER[..], &crc32_iscsi(&body).to_le_bytes(), &body].concat().into()
}

pub fn unseal<M: Message + Default>(object: &str, bytes: &[u8]) -> Result<M, Error> {
    let damaged = |cause| Error::damaged(object, cause);
    let rest = bytes.strip_prefix(&HEADER[..7]).ok_or_else(|| damaged("it is not Guichet's"))?;
    let (&[version, a, b, c, d], body) =
        rest.split_first_chunk().ok_or_else(|| damaged("it is cut short"))?;
    if version != VERSION {
        return Err(Error::Newer { object: object.into(), version });
    }
    if crc32_iscsi(body) != u32::from_le_bytes([a, b, c, d]) {
        return Err(damaged("its checksum is wrong"));
    }
    let size = zstd::zstd_safe::get_frame_content_size(body).ok().flatten();
    let size =
        size.filter(|it| *it <= MAX_MESSAGE_BYTES).ok_or_else(|| damaged("it is too large"))?;
    let plain = zstd::bulk::decompress(body, size as usize).ok();
    plain.and_then(|it| M::decode(&it[..]).ok()).ok_or_else(|| damaged("it does not decode"))
}

/// The entries of an extent, as far as they have been read.
#[derive(Default)]
pub struct EncodedEntries(Vec<u8>);

impl EncodedEntries {
    pub fn push(&mut self, guichet_log::Entry { index, term, data }: guichet_log::Entry) {
        let entries = vec![proto::Entry { index, term, data }];
        proto::Entries { entries }.encode(&mut self.0).expect("a vector grows");
    }

    pub fn size_bytes(&self) -> usize {
        self.0.len()
    }

    pub fn finish(self) -> Bytes {
        self.0.into_boxed_slice().into()
    }
}

pub fn decode_entries(object: &str, bytes: Bytes) -> Result<Vec<guichet_log::Entry>, Error> {
    let decoded = proto::Entries::decode(bytes);
    let entries = decoded.map_err(|_| Error::damaged(object, "it does not decode"))?.entries;
    let entry = |proto::Entry { index, term, data }| guichet_log::Entry { index, term, data };
    Ok(entries.into_iter().map(entry).collect())
}
