//! From a request to a command. Where the result is an `Option`, `None` means nothing would change.

mod adoption;
mod brokers;
mod groups;
mod moves;
mod names;
mod pauses;
mod queues;
mod rebalance;
mod recovery;
mod settings;
mod tenants;
mod topics;
mod users;

use std::collections::BTreeSet;
use std::sync::Arc;

use guichet_model::{BrokerId, ErrorCode, Refusal};
use guichet_placement::Host;
use uuid::Uuid;

pub use brokers::COORDINATORS;
pub(crate) use brokers::found;
pub use groups::GroupDeclaration;
pub use moves::Move;
pub use names::{check_group_id, check_topic_name};
pub use queues::{QueueDefinition, RedrivePolicy, SQS_MESSAGE_BYTES};
pub use tenants::check_tenants;
pub use topics::{NewTopic, TopicDeclaration, TopicLosses};
pub use users::UserDeclaration;

use crate::{Metadata, Owner, stored};

/// What planning needs besides the metadata.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    pub live: BTreeSet<BrokerId>,
    pub unix_ms: i64,
    /// Random. It becomes the id of a topic, should one be created.
    pub fresh_id: Uuid,
    /// The [`Command::new_partitions`](crate::Command::new_partitions) of commands on their way.
    pub pending: Vec<Arc<Vec<Vec<BrokerId>>>>,
}

/// The resource that is to own a topic, a group or a user.
#[derive(Clone, Debug, Default)]
pub struct Ownership {
    pub owner: Owner,
    /// The uid of an owner that is known to be gone.
    pub replaces_uid: Option<String>,
}

impl Ownership {
    fn checked(self, current: Option<&Owner>, what: &str) -> Result<stored::Ownership, Refusal> {
        names::check_length(ErrorCode::InvalidRequest, "an owner's uid", &self.owner.uid)?;
        names::check_length(ErrorCode::InvalidRequest, "an owner's name", &self.owner.name)?;
        let ownership =
            stored::Ownership { owner: Some(self.owner), replaces_uid: self.replaces_uid };
        ownership.check(current, what)?;
        Ok(ownership)
    }
}

impl Metadata {
    fn hosts(&self, live: &BTreeSet<BrokerId>) -> Vec<Host> {
        let hosts = self.brokers().map(|broker| Host {
            id: broker.id,
            rack: broker.rack.clone(),
            draining: broker.draining,
            live: broker.has_joined() && live.contains(&broker.id),
        });
        hosts.collect()
    }
}
