//! From the names and patterns that members subscribe to, to topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use guichet_model::{ErrorCode, Refusal, TopicId};
use regex::bytes::{Regex, RegexBuilder};

use crate::limits::MAX_PATTERN_BYTES;
use crate::stored::ConsumerProfile;
use crate::{Catalog, Topic};

const MAX_COMPILED_BYTES: usize = 256 << 10;

/// A regular expression that a topic's whole name must match. The empty one matches none.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    whole: Regex,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, Refusal> {
        let invalid = |why: &dyn std::fmt::Display| {
            let message = format!("SubscribedTopicRegex is not a valid regular expression: {why}");
            ErrorCode::InvalidRegularExpression.because(message)
        };
        if text.len() > MAX_PATTERN_BYTES {
            return Err(invalid(&format_args!("it is longer than {MAX_PATTERN_BYTES} bytes")));
        }
        // As in RE2, `\w` and its like are ASCII. So are topic names.
        let compile = |text: &str| {
            let mut builder = RegexBuilder::new(text);
            builder
                .unicode(false)
                .size_limit(MAX_COMPILED_BYTES)
                .dfa_size_limit(MAX_COMPILED_BYTES);
            builder.build().map_err(|error| invalid(&error))
        };
        // On its own first, since `a)|(b` is valid once it is in parentheses.
        compile(text)?;
        Ok(Self { text: text.to_owned(), whole: compile(&format!("^(?:{text})$"))? })
    }

    pub fn matches(&self, name: &str) -> bool {
        self.whole.is_match(name.as_bytes())
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }
}

/// The topics of every member. Members mostly subscribe alike, so each set is listed once.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Subscriptions {
    pub sets: Vec<BTreeSet<Topic>>,
    /// For each member in the order of their ids, its place in `sets`.
    pub set_of_member: Vec<usize>,
}

/// A group's subscriptions as of one catalog.
#[derive(Debug)]
pub(super) struct Resolved {
    pub catalog_index: u64,
    pub subscriptions: Subscriptions,
    patterns: Vec<Matches>,
}

/// The topics that a pattern matches, and that the user may read.
#[derive(Debug)]
struct Matches {
    text: String,
    user: Option<String>,
    /// Kept for the next job. `None` if a stored pattern no longer compiles.
    compiled: Option<Pattern>,
    topics: Arc<BTreeSet<TopicId>>,
}

impl Resolved {
    pub fn new<'a>(
        members: impl Iterator<Item = &'a ConsumerProfile>,
        previous: Option<&Self>,
        group_id: &str,
        catalog: &dyn Catalog,
    ) -> Self {
        let (mut subscriptions, mut patterns) = (Subscriptions::default(), Vec::new());
        let mut match_topics = |(text, user): (&str, Option<&str>)| {
            let known = previous.iter().flat_map(|it| &it.patterns).find(|it| it.text == text);
            let compiled = known.map_or_else(|| Pattern::new(text).ok(), |it| it.compiled.clone());
            let found: Vec<Topic> = (catalog.topic_names())
                .filter(|name| {
                    compiled.as_ref().is_some_and(|it| it.whole.is_match(name.as_bytes()))
                })
                .filter(|name| user.is_none_or(|user| catalog.may_consume(user, group_id, name)))
                .filter_map(|name| catalog.topic(name))
                .collect();
            let topics = Arc::new(found.iter().map(|topic| topic.id).collect());
            let (text, user) = (text.to_owned(), user.map(str::to_owned));
            patterns.push(Matches { text, user, compiled, topics });
            found
        };
        let (mut places, mut matched) = (BTreeMap::new(), BTreeMap::new());
        for profile in members {
            let pattern = profile.pattern_and_user();
            let place = places.entry((&profile.topic_names, pattern)).or_insert_with(|| {
                let named = profile.topic_names.iter().filter_map(|name| catalog.topic(name));
                let mut set: BTreeSet<Topic> = named.collect();
                if let Some(pattern) = pattern {
                    set.extend(&*matched.entry(pattern).or_insert_with(|| match_topics(pattern)));
                }
                subscriptions.sets.push(set);
                subscriptions.sets.len() - 1
            });
            subscriptions.set_of_member.push(*place);
        }
        Self { catalog_index: catalog.index(), subscriptions, patterns }
    }

    pub fn matches(&self, pattern: (&str, Option<&str>)) -> Option<&Arc<BTreeSet<TopicId>>> {
        let found = self.patterns.iter().find(|it| (&*it.text, it.user.as_deref()) == pattern);
        found.map(|it| &it.topics)
    }
}
