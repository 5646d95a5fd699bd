//! The conditions of a search. They are plain comparisons, so none can be slow.

use guichet_admin::proto::{PeekedHeader, Selection, Stretch};
use guichet_queue::OffsetSet;
use guichet_records::Record;
use guichet_shard::letters::format::{CAUSES, reason};
use memchr::memmem::Finder;
use tonic::Status;

use super::super::stuck::STATES;

const MAX_HEADERS: usize = 16;
const MAX_CONDITION_BYTES: usize = 4_096;

#[derive(Clone)]
pub struct Filter {
    /// Or states. None stand for all.
    pub reasons: Vec<String>,
    headers: Vec<PeekedHeader>,
    key: Option<Vec<u8>>,
    text: Option<Finder<'static>>,
    since_ms: Option<i64>,
    until_ms: Option<i64>,
    only: Option<OffsetSet>,
}

impl Filter {
    pub fn new(selection: &Selection) -> Result<Self, Status> {
        let Selection { headers, key, text, reasons, .. } = selection;
        let invalid = |why: String| Err(Status::invalid_argument(why));
        if headers.len() > MAX_HEADERS {
            return invalid(format!("a search can name at most {MAX_HEADERS} headers"));
        }
        let of_headers = headers.iter().flat_map(|it| it.value.iter().chain([&it.key]));
        if of_headers.chain(key).chain(text).any(|it| it.len() > MAX_CONDITION_BYTES) {
            return invalid(format!("a condition can have at most {MAX_CONDITION_BYTES} bytes"));
        }
        let (noun, known) = if selection.letters {
            ("reason", &CAUSES.map(reason)[..])
        } else {
            ("state", &STATES[..])
        };
        if reasons.iter().any(|it| !known.contains(&it.as_str())) {
            return invalid(format!("a {noun} is one of {}", known.join(", ")));
        }
        let (since_ms, until_ms) = (selection.since_unix_ms, selection.until_unix_ms);
        if since_ms.zip(until_ms).is_some_and(|(since, until)| until <= since) {
            return invalid("the time to search in ends before it starts".into());
        }
        let named = known.iter().filter(|known| reasons.iter().any(|it| it == *known));
        Ok(Self {
            reasons: named.map(|it| it.to_string()).collect(),
            headers: headers.clone(),
            key: key.clone(),
            text: text.as_ref().map(|it| Finder::new(it).into_owned()),
            since_ms,
            until_ms,
            only: None,
        })
    }

    pub fn within(self, stretch: &Stretch) -> Result<Self, Status> {
        let only = stretch.only.as_deref().map(OffsetSet::decode).transpose();
        let unreadable = |_| Status::invalid_argument("the counted offsets cannot be read");
        Ok(Self { only: only.map_err(unreadable)?, ..self })
    }

    pub fn needs_records(&self) -> bool {
        let has_time = self.since_ms.or(self.until_ms).is_some();
        let has_content = !self.headers.is_empty() || self.key.is_some() || self.text.is_some();
        has_time || has_content || self.only.is_some()
    }

    pub fn takes(&self, reason: &str) -> bool {
        self.reasons.is_empty() || self.reasons.iter().any(|it| it == reason)
    }

    pub fn matches(&self, record: &Record<'_>) -> bool {
        let has = |wanted: &PeekedHeader| {
            let mut named = record.headers().filter(|it| it.key == wanted.key);
            named.any(|it| wanted.value.is_none() || it.value == wanted.value.as_deref())
        };
        self.only.as_ref().is_none_or(|it| it.contains(record.offset))
            && self.since_ms.is_none_or(|ms| ms <= record.timestamp)
            && self.until_ms.is_none_or(|ms| record.timestamp < ms)
            && self.key.as_deref().is_none_or(|key| record.key == Some(key))
            && self.headers.iter().all(has)
            && (self.text.as_ref())
                .is_none_or(|it| it.find(record.value.unwrap_or_default()).is_some())
    }
}
