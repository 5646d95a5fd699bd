//! The metadata state machine: brokers, topics, placement, settings, users and tenants.
//!
//! A change takes two steps. Any broker *plans* it against its own [`Metadata`] (the `plan_*`
//! methods), which checks the request and makes every choice; the result is a [`Command`]. Once
//! that is committed, each broker *applies* it, checking only what may have changed in between.

mod apply;
mod checkpoint;
mod command;
pub mod limits;
mod plan;
mod restore;
pub mod settings;
mod state;
mod stored;

pub use command::Command;
pub use plan::{COORDINATORS, check_group_id, check_tenants, check_topic_name};
pub use plan::{
    GroupDeclaration, Move, NewTopic, Ownership, Surroundings, TopicDeclaration, TopicLosses,
    UserDeclaration,
};
pub use plan::{QueueDefinition, RedrivePolicy, SQS_MESSAGE_BYTES};
pub use restore::{ArchivedPoint, Source};
pub use settings::{BrokerSettings, GroupSettings, TopicSettings};
pub use state::{
    Address, Backfill, Broker, BrokerSpec, Delta, Group, Metadata, MoveTasks, OffsetsTopic, Owner,
    Placement, Purpose, Replication, Rights, Tenant, Tenants, Topic, Tracking, User, Users,
};
pub use stored::move_task::Status as MoveStatus;
pub use stored::{
    Credential, DecodeError, MoveTask, Pause, ReceiptKey, SqsAttributes, SqsQueue, SqsSecret,
    TenantQuota, UserQuota,
};
