//! `__consumer_offsets`. It is not stored: each partition shows one coordinator's offsets.

use guichet_model::{FeatureLevel, LogId, TopicId, TopicPartition};
use uuid::Uuid;

use super::{Metadata, Placement};

#[derive(Clone, Copy)]
pub struct OffsetsTopic<'a>(&'a Metadata);

impl Metadata {
    /// There is none while an ordinary topic has the name, which release 0.1.0 allowed.
    pub fn offsets_topic(&self) -> Option<OffsetsTopic<'_>> {
        (self.level() >= FeatureLevel::V2 && self.topic(OffsetsTopic::NAME).is_none())
            .then_some(OffsetsTopic(self))
    }
}

impl<'a> OffsetsTopic<'a> {
    pub const NAME: &'static str = "__consumer_offsets";
    /// No random id has these version bits.
    pub const ID: TopicId = TopicId(Uuid::from_bytes(*b"consum\0r offsets"));

    pub fn placements(self) -> impl Iterator<Item = (i32, &'a Placement)> {
        (0..).zip(self.0.coordinators().filter_map(move |log| self.0.log(log)))
    }

    /// `None` for a partition of any other topic.
    pub fn coordinator(self, id: TopicPartition) -> Option<LogId> {
        let index = usize::try_from(id.partition).ok().filter(|_| id.topic == Self::ID)?;
        self.0.coordinators().nth(index)
    }
}
