//! What the three batch actions share.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Error, Kind};

const MAX_ENTRIES: usize = 10;
const MAX_ID_BYTES: usize = 80;

/// Keeps only one more than is allowed, as an empty entry takes a hundred times its size.
pub struct Entries<T>(pub Vec<T>);

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Results<T> {
    successful: Vec<Success<T>>,
    failed: Vec<Failure>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Success<T> {
    id: String,
    #[serde(flatten)]
    result: T,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Failure {
    id: String,
    sender_fault: bool,
    code: String,
    message: String,
}

impl<T> Entries<T> {
    /// Returns their ids.
    pub fn check(&self, id: impl Fn(&T) -> &str) -> Result<Vec<String>, Error> {
        let ids: Vec<String> = self.0.iter().map(|entry| id(entry).into()).collect();
        let is_legal = |id: &String| {
            (1..=MAX_ID_BYTES).contains(&id.len())
                && id.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it))
        };
        if ids.is_empty() {
            Err(Kind::EmptyBatchRequest.because("A batch needs an entry."))
        } else if ids.len() > MAX_ENTRIES {
            Err(Kind::TooManyEntriesInBatchRequest
                .because(format_args!("A batch can have at most {MAX_ENTRIES} entries.")))
        } else if !ids.iter().all(is_legal) {
            Err(Kind::InvalidBatchEntryId.because(format_args!(
                "An entry's id must have 1 to {MAX_ID_BYTES} letters, digits, hyphens and underscores."
            )))
        } else if let Some((_, id)) =
            ids.iter().enumerate().find(|(at, id)| ids[..*at].contains(id))
        {
            Err(Kind::BatchEntryIdsNotDistinct.because(format_args!("The id {id} is repeated.")))
        } else {
            Ok(ids)
        }
    }
}

impl<T> Results<T> {
    /// SDKs repeat a request that failed, but not an entry. So if nothing was done for a cause that
    /// may pass, the request fails.
    pub fn new(ids: Vec<String>, results: Vec<Result<T, Error>>) -> Result<Self, Error> {
        let errors = || results.iter().filter_map(|it| it.as_ref().err());
        if let Some(passing) = errors().find(|it| !it.kind.is_senders_fault())
            && errors().count() == results.len()
        {
            return Err(passing.clone());
        }
        let (mut successful, mut failed) = (Vec::new(), Vec::new());
        for (id, result) in ids.into_iter().zip(results) {
            match result {
                Ok(result) => successful.push(Success { id, result }),
                Err(Error { kind, message }) => {
                    failed.push(Failure {
                        id,
                        sender_fault: kind.is_senders_fault(),
                        code: kind.code(),
                        message,
                    });
                }
            }
        }
        Ok(Self { successful, failed })
    }
}

impl<T> Default for Entries<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(FirstEntries(PhantomData))
    }
}

struct FirstEntries<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for FirstEntries<T> {
    type Value = Entries<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of entries")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Entries<T>, A::Error> {
        let entries = std::iter::from_fn(|| list.next_element().transpose());
        let entries: Vec<T> = entries.take(MAX_ENTRIES + 1).collect::<Result<_, _>>()?;
        while entries.len() > MAX_ENTRIES && list.next_element::<IgnoredAny>()?.is_some() {}
        Ok(Entries(entries))
    }
}
