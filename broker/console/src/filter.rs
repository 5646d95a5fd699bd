//! The conditions of a search: as a page's address has them, and as the script passes them back.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use guichet_admin::proto::{PeekedHeader, Selection};
use guichet_admin::text::printable;
use guichet_model::FeatureLevel;
use guichet_shard::headers::{time_ms, ttl_ms};
use prost::Message;

use crate::failure::Failure;
use crate::view::format::instant;
use crate::view::{links, records};

const FIELDS: [&str; 6] = ["reason", "header", "key", "text", "since", "until"];
/// Each listed row has links that repeat all of a page's conditions.
const MAX_QUERY_BYTES: usize = 8 << 10;
const MAX_QUERY_FIELDS: usize = 32;

#[derive(Clone)]
pub struct Filter {
    pub group: String,
    pub letters: bool,
    /// By their [`FIELDS`]. Only a header may be given several times.
    conditions: Vec<(String, String)>,
}

impl Filter {
    pub fn new(group: &str, letters: bool) -> Self {
        Self { group: group.into(), letters, conditions: Vec::new() }
    }

    pub fn from_query(query: &[(String, String)], letters: bool) -> Result<Self, Failure> {
        let bytes: usize = query.iter().map(|it| it.0.len() + it.1.len()).sum();
        if query.len() > MAX_QUERY_FIELDS || bytes > MAX_QUERY_BYTES {
            return Err(Failure::invalid(format!(
                "A search can have {MAX_QUERY_FIELDS} fields, and {MAX_QUERY_BYTES} bytes in all."
            )));
        }
        let group = query.iter().find(|it| it.0 == "group");
        let (_, group) = group.ok_or_else(|| Failure::invalid("The address names no group."))?;
        let known = query.iter().filter(|it| FIELDS.contains(&it.0.as_str()));
        Ok(known.fold(Self::new(group, letters), |filter, it| filter.with(&it.0, &it.1)))
    }

    /// An empty value takes a condition away.
    pub fn with(&self, field: &str, value: &str) -> Self {
        let mut next = self.clone();
        next.conditions.retain(|it| it.0 != field || (field == "header" && it.1 != value));
        next.conditions.extend((!value.is_empty()).then(|| (field.into(), value.into())));
        next
    }

    pub fn values(&self, field: &'static str) -> impl Iterator<Item = &str> {
        self.conditions.iter().filter(move |it| it.0 == field).map(|it| it.1.as_str())
    }

    pub fn value(&self, field: &'static str) -> Option<&str> {
        self.values(field).next()
    }

    pub fn is_empty(&self) -> bool {
        self.conditions.is_empty()
    }

    pub fn path(&self) -> &'static str {
        if self.letters { "/letters" } else { "/jobs" }
    }

    pub fn link(&self) -> String {
        let group = [("group".to_owned(), self.group.clone())];
        links::to(self.path(), [&group[..], &self.conditions[..]].concat())
    }

    /// A time back from now becomes a fixed one, so that an act takes just what was counted.
    pub fn selection(&self, now_ms: i64) -> Result<Selection, Failure> {
        let time = |field| self.value(field).map(|text| parse_time(text, now_ms)).transpose();
        let header = |text: &str| match text.split_once('=') {
            Some((name, value)) => PeekedHeader { key: name.into(), value: Some(value.into()) },
            None => PeekedHeader { key: text.into(), value: None },
        };
        Ok(Selection {
            group_id: self.group.clone(),
            letters: self.letters,
            headers: self.values("header").map(header).collect(),
            key: self.value("key").map(Into::into),
            text: self.value("text").map(Into::into),
            reasons: self.values("reason").map(Into::into).collect(),
            since_unix_ms: time("since")?,
            until_unix_ms: time("until")?,
            ..Selection::default()
        })
    }
}

fn parse_time(text: &str, now_ms: i64) -> Result<i64, Failure> {
    let back = ttl_ms(text.trim()).map(|ms| now_ms.saturating_sub(ms));
    let is_number = text.trim().parse::<i64>().is_ok();
    let time = back.or_else(|| time_ms(&text.trim().replace(" UTC", "Z"), FeatureLevel::LATEST));
    time.filter(|_| !is_number).ok_or_else(|| {
        Failure::invalid(format!(
            "{text:.40} is no time. Write how long ago, as in 90m, or a time with its zone, as in \
             2031-03-01T08:00:00Z."
        ))
    })
}

/// For whoever is about to act on it.
pub fn describe(selection: &Selection) -> Vec<String> {
    let reasons = selection.reasons.iter().map(|it| printable(records::label(it)));
    let headers = selection.headers.iter().map(|it| match &it.value {
        Some(value) => format!("header {}={}", printable(&it.key), printable(value)),
        None => format!("header {}", printable(&it.key)),
    });
    let others = [
        selection.key.as_ref().map(|it| format!("key {}", printable(it))),
        selection.text.as_ref().map(|it| format!("payload has {}", printable(it))),
        selection.since_unix_ms.map(|it| format!("since {}", instant(it))),
        selection.until_unix_ms.map(|it| format!("until {}", instant(it))),
    ];
    reasons.chain(headers).chain(others.into_iter().flatten()).collect()
}

/// The script does not look inside, and so cannot round an offset.
pub fn encode(selection: &Selection) -> String {
    BASE64.encode(selection.encode_to_vec())
}

/// Several, separated by commas, are one that has all their stretches.
pub fn decode(encoded: &str) -> Result<Selection, Failure> {
    let mut selection = Selection::default();
    for part in encoded.split(',') {
        let merged = BASE64.decode(part).ok().and_then(|it| selection.merge(&it[..]).ok());
        merged.ok_or_else(|| Failure::invalid("The selection cannot be read. Reload the page."))?;
    }
    Ok(selection)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_add_up_and_other_conditions_replace_each_other() {
        let filter = Filter::new("a&b", true).with("header", "x=1").with("reason", "expired");
        let filter = filter.with("header", "y").with("header", "").with("reason", "rejected");
        assert_eq!(filter.link(), "/letters?group=a%26b&header=x%3D1&header=y&reason=rejected");
        assert_eq!(describe(&filter.selection(0).unwrap()), ["Rejected", "header x=1", "header y"]);
    }

    #[test]
    fn too_many_or_too_long_conditions_are_refused() {
        let is_taken = |count: usize, bytes: usize| {
            let headers = (0..count).map(|it| ("header".to_owned(), format!("{it:0bytes$}")));
            let query: Vec<_> = headers.chain([("group".into(), "g".into())]).collect();
            Filter::from_query(&query, true).is_ok()
        };
        assert_eq!([is_taken(16, 400), is_taken(40, 1), is_taken(1, 9_000)], [true, false, false]);
    }

    #[test]
    fn fuzz_searches() {
        let corpus = ["90m", "2031-03-01 08:00:00 UTC", "9999-01-03T00:00:00-23:00", "P9999D"];
        guichet_fuzz::run(5_000, &corpus, |_, bytes| {
            let text = String::from_utf8_lossy(bytes);
            let filter = FIELDS.iter().fold(Filter::new("g", true), |it, at| it.with(at, &text));
            let _from_the_script = decode(&text).map(|it| describe(&it));
            let Ok(selection) = filter.selection(1 << 41) else { return false };
            assert_eq!(describe(&selection).len(), filter.conditions.len());
            assert_eq!(decode(&encode(&selection)).ok(), Some(selection));
            true
        });
    }

    #[test]
    fn a_time_is_one_back_from_now_or_has_its_zone() {
        let times = ["1m", "1970-01-01T01:00:02+01:00", "1970-01-01 00:00:03 UTC", "15", "today"];
        let parsed = times.map(|text| parse_time(text, 61_000).ok());
        assert_eq!(parsed, [Some(1_000), Some(2_000), Some(3_000), None, None]);
    }
}
