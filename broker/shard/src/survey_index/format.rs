//! The surveys of one stretch of a log, as its index has them: compressed columns.

use std::num::NonZeroU64;

use bytes::Bytes;
use guichet_model::{FeatureLevel, Offset};
use guichet_queue::{KeyHash, Lane, Offsets, Survey, SurveyedRecord, TenantHash};
use prost::Message;

use crate::partitions::StoredBatch;
use crate::survey::survey;

/// Rises with any change to the layout, or to what a survey finds in the same records at the same level.
const VERSION: u32 = 1;
/// A compressed batch may hold millions of records. Those beyond so many surveys are left to the log.
const MAX_PAGES: usize = 32;
const COMPRESSION_LEVEL: i32 = 1;

const HAS_KEY: u8 = 1;
const UNREADABLE: u8 = 2;

/// What a survey depends on besides its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    pub level: FeatureLevel,
    pub keyed: bool,
}

impl Kind {
    pub fn number(self) -> u32 {
        VERSION << 16 | self.level.number() << 1 | u32::from(self.keyed)
    }

    /// Keys that nobody wants do no harm.
    pub fn is_met_by(self, stored: u32) -> bool {
        stored == self.number() || stored == Self { keyed: true, ..self }.number()
    }
}

#[derive(Message)]
struct Pages {
    #[prost(message, repeated, tag = "1")]
    pages: Vec<Page>,
}

/// One survey. It begins where the one before ends.
#[derive(Message)]
struct Page {
    #[prost(int64, tag = "1")]
    end_offset: Offset,
    #[prost(uint32, tag = "2")]
    plain_bytes: u32,
    #[prost(bytes = "bytes", tag = "3")]
    compressed: Bytes,
}

/// Each has a value for every record. Offsets and times are the steps from the record before.
#[derive(Message)]
struct Columns {
    #[prost(sint64, repeated, tag = "1")]
    offsets: Vec<i64>,
    #[prost(bytes = "vec", tag = "2")]
    flags: Vec<u8>,
    #[prost(fixed64, repeated, tag = "3")]
    keys: Vec<u64>,
    #[prost(sint64, repeated, tag = "4")]
    due_ms: Vec<i64>,
    #[prost(sint64, repeated, tag = "5")]
    expires_ms: Vec<i64>,
    #[prost(bytes = "vec", tag = "6")]
    priorities: Vec<u8>,
    #[prost(fixed64, repeated, tag = "7")]
    tenants: Vec<u64>,
}

/// Surveys the batches, which are all that the log has within `offsets`.
pub fn encode(mut offsets: Offsets, kind: Kind, mut batches: &[StoredBatch]) -> Vec<u8> {
    let mut pages = Vec::new();
    while !offsets.is_empty() && pages.len() < MAX_PAGES {
        let found = survey(offsets.start, offsets.end, kind.keyed, kind.level, batches);
        let plain = Columns::of(&found.records).encode_to_vec();
        let Ok(compressed) = zstd::bulk::compress(&plain, COMPRESSION_LEVEL) else { break };
        let (end_offset, plain_bytes) = (found.offsets.end, plain.len() as u32);
        pages.push(Page { end_offset, plain_bytes, compressed: compressed.into() });
        offsets.start = end_offset;
        let done = batches.partition_point(|it| it.batch.header().next_offset() <= end_offset);
        batches = &batches[done..];
    }
    Pages { pages }.encode_to_vec()
}

/// Extends `survey` by one page of the stretch that has the next record. `None` if it has no such page.
pub fn decode(stored: Bytes, survey: &mut Survey) -> Option<()> {
    let from = survey.offsets.end;
    let page = Pages::decode(stored).ok()?.pages.into_iter().find(|it| it.end_offset > from)?;
    let plain = zstd::bulk::decompress(&page.compressed, page.plain_bytes as usize).ok()?;
    let records = Columns::decode(&plain[..]).ok()?.records()?;
    let keyed = survey.keyed;
    let asks_nothing =
        |it: &SurveyedRecord| *it == SurveyedRecord { offset: it.offset, ..<_>::default() };
    survey.records.extend(
        (records.into_iter().map(|it| SurveyedRecord { key: it.key.filter(|_| keyed), ..it }))
            .filter(|it| it.offset >= from && !asks_nothing(it)),
    );
    survey.offsets.end = page.end_offset;
    Some(())
}

impl Columns {
    fn of(records: &[SurveyedRecord]) -> Self {
        let (mut columns, mut last) = (Self::default(), SurveyedRecord::default());
        for &record in records {
            let SurveyedRecord { offset, key, due_ms, expires_ms, lane, unreadable } = record;
            columns.offsets.push(offset - last.offset);
            columns
                .flags
                .push(key.map_or(0, |_| HAS_KEY) | if unreadable { UNREADABLE } else { 0 });
            columns.keys.push(key.map_or(0, |it| it.0));
            columns.due_ms.push(due_ms.wrapping_sub(last.due_ms));
            columns.expires_ms.push(expires_ms.wrapping_sub(last.expires_ms));
            columns.priorities.push(lane.priority);
            columns.tenants.push(lane.tenant.map_or(0, |it| it.0.get()));
            last = record;
        }
        columns
    }

    fn records(&self) -> Option<Vec<SurveyedRecord>> {
        let mut last = SurveyedRecord::default();
        let mut records = Vec::with_capacity(self.flags.len());
        for (at, flags) in self.flags.iter().enumerate() {
            last = SurveyedRecord {
                offset: last.offset.wrapping_add(*self.offsets.get(at)?),
                key: Some(KeyHash(*self.keys.get(at)?)).filter(|_| flags & HAS_KEY != 0),
                due_ms: last.due_ms.wrapping_add(*self.due_ms.get(at)?),
                expires_ms: last.expires_ms.wrapping_add(*self.expires_ms.get(at)?),
                lane: Lane {
                    priority: *self.priorities.get(at)?,
                    tenant: NonZeroU64::new(*self.tenants.get(at)?).map(TenantHash),
                },
                unreadable: flags & UNREADABLE != 0,
            };
            records.push(last);
        }
        Some(records)
    }
}

#[cfg(test)]
mod tests {
    use guichet_log::{Body, Entry};
    use guichet_records::{BatchBuilder, NewRecord, RecordHeader};
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::partitions::HAS_OWN_HEADERS;

    const KEYED: Kind = Kind { level: FeatureLevel::LATEST, keyed: true };
    const UNKEYED: Kind = Kind { keyed: false, ..KEYED };

    type Job = (Option<String>, Vec<(&'static str, String)>);

    fn batch(offsets: Offsets, mut job: impl FnMut() -> Job) -> StoredBatch {
        let mut builder = BatchBuilder::new().base_offset(offsets.start);
        for (key, headers) in offsets.map(|_| job()) {
            let headers = Vec::from_iter(headers.iter().map(|(key, value)| RecordHeader {
                key: key.as_bytes(),
                value: Some(value.as_bytes()),
            }));
            let key = key.as_deref().map(str::as_bytes);
            builder.push(NewRecord { key, headers: &headers, ..NewRecord::default() });
        }
        let (batch, trailer) = (builder.finish().into_bytes(), Bytes::new());
        let body = Body::Records { appended_ms: 1 << 40, flags: HAS_OWN_HEADERS, batch, trailer };
        StoredBatch::of(&Entry { data: body.encode(), ..Entry::default() }).unwrap()
    }

    #[test]
    fn what_is_stored_is_what_a_survey_of_the_log_finds_from_any_offset() {
        let mut random = SmallRng::seed_from_u64(1);
        let mut job = || {
            let mut headers = vec![
                ("guichet-delay", format!("{}s", random.random_range(-5..1_000))),
                ("guichet-ttl", format!("{}h", random.random_range(1..50))),
                ("guichet-priority", random.random_range(0..10).to_string()),
                ("guichet-tenant", random.random_range(0..30).to_string()),
            ];
            headers.retain(|_| random.random());
            (random.random::<bool>().then(|| random.random::<u8>().to_string()), headers)
        };
        let batches = [100..3_000, 3_050..6_000, 6_000..7_000].map(|it| batch(it, &mut job));
        let stored = Bytes::from(encode(90..7_000, KEYED, &batches));
        for (from, keyed) in [(90, true), (3_020, false), (6_500, true)] {
            let mut read = Survey { offsets: from..from, keyed, records: Vec::new() };
            while decode(stored.clone(), &mut read).is_some() {}
            let each = batches.chunks(1).map(|it| survey(from, 7_000, keyed, KEYED.level, it));
            assert_eq!(read.offsets, from..7_000);
            assert!(read.records == Vec::from_iter(each.flat_map(|it| it.records)), "from {from}");
        }
    }

    #[test]
    fn fuzz_pages() {
        let job = || (Some("key".into()), vec![("guichet-ttl", "5s".into())]);
        let sample = encode(0..9, KEYED, &[batch(0..9, job)]);
        guichet_fuzz::run(5_000, &[sample], |_, bytes| {
            let mut read = Survey { offsets: 0..0, keyed: true, records: Vec::new() };
            while decode(Bytes::copy_from_slice(bytes), &mut read).is_some() {}
            !read.offsets.is_empty()
        });
    }

    #[test]
    fn a_scheduled_job_with_a_priority_takes_a_few_bytes() {
        let mut random = SmallRng::seed_from_u64(2);
        let job = || {
            let delay = ("guichet-delay", format!("{}ms", random.random_range(0..86_400_000)));
            (None, vec![delay, ("guichet-priority", random.random_range(0..10).to_string())])
        };
        let bytes = encode(0..500, UNKEYED, &[batch(0..500, job)]).len();
        assert!(bytes < 6 * 500, "{bytes}");
    }

    #[test]
    fn a_survey_without_keys_or_of_another_level_does_not_serve() {
        let older = Kind { level: FeatureLevel::V1, ..KEYED };
        assert!(UNKEYED.is_met_by(KEYED.number()) && UNKEYED.is_met_by(UNKEYED.number()));
        assert!(!KEYED.is_met_by(UNKEYED.number()) && !KEYED.is_met_by(older.number()));
    }
}
