//! Opens batches for the keys and headers of their records.

use guichet_model::{FeatureLevel, Offset};
use guichet_queue::{KeyHash, Survey, SurveyedRecord};

use crate::headers;
use crate::partitions::{HAS_OWN_HEADERS, StoredBatch};

/// A survey ends with the batch that brings it to this many, which bounds the time under the lock.
pub const SURVEY_RECORDS: usize = 5_000;
/// Or within a batch, at this many: a compressed one may hold millions.
const MAX_SURVEY_RECORDS: usize = 50_000;

pub fn survey(
    from: Offset,
    log_end: Offset,
    keyed: bool,
    level: FeatureLevel,
    batches: &[StoredBatch],
) -> Survey {
    let (mut end, mut records) = (log_end, Vec::new());
    for stored in batches {
        end = stored.batch.header().next_offset();
        let has_headers = stored.flags & HAS_OWN_HEADERS != 0;
        // A batch was validated before it was stored, so it opens.
        if (keyed || has_headers)
            && !stored.batch.header().is_control()
            && let Ok(opened) = stored.batch.open()
        {
            for record in opened.records().flatten().filter(|record| record.offset >= from) {
                if records.len() == MAX_SURVEY_RECORDS {
                    end = record.offset;
                    break;
                }
                // It waits neither for its time nor for its key, and holds up no other record.
                if stored.is_duplicate(record.offset) {
                    continue;
                }
                let plain = SurveyedRecord { offset: record.offset, ..SurveyedRecord::default() };
                let asked = if has_headers {
                    headers::read(&record, stored.appended_ms, level)
                } else {
                    plain
                };
                let key = record.key.filter(|_| keyed).map(KeyHash::of);
                if key.is_some() || asked != plain {
                    records.push(SurveyedRecord { key, ..asked });
                }
            }
        }
        if records.len() >= SURVEY_RECORDS {
            break;
        }
    }
    Survey { offsets: from..end, keyed, records }
}
