//! What a connection may do. Handlers ask here before they act or tell.

use std::sync::Arc;

use guichet_cluster::{Metadata, OffsetsTopic, Rights, User};
use guichet_model::{ErrorCode, Refusal};
use guichet_node::Denials;

static NO_RIGHTS: Rights = Rights::none();
static ALL_RIGHTS: Rights = Rights::all();

// Kafka's `AclOperation`s, as the bits of an `authorized_operations`.
pub(crate) const ALL: i32 = 1 << 2;
pub(crate) const READ: i32 = 1 << 3;
pub(crate) const WRITE: i32 = 1 << 4;
pub(crate) const CREATE: i32 = 1 << 5;
pub(crate) const DELETE: i32 = 1 << 6;
pub(crate) const ALTER: i32 = 1 << 7;
pub(crate) const DESCRIBE: i32 = 1 << 8;
const CLUSTER_ACTION: i32 = 1 << 9;
pub(crate) const DESCRIBE_CONFIGS: i32 = 1 << 10;
pub(crate) const ALTER_CONFIGS: i32 = 1 << 11;
const IDEMPOTENT_WRITE: i32 = 1 << 12;
/// For a client that did not ask about operations.
pub(crate) const NOT_ASKED: i32 = i32::MIN;

#[derive(Clone, Debug)]
pub enum Access {
    /// It has yet to log in.
    Unauthenticated,
    User(Arc<User>, Denials),
    /// Its listener asks for no login.
    Open,
}

/// What a request would do with a topic.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Need<'a> {
    Describe,
    Read,
    Write,
    /// Read it through this group.
    Consume(&'a str),
    /// Create, alter or delete it.
    Manage,
}

impl Access {
    pub fn user(&self) -> Option<&Arc<User>> {
        match self {
            Self::User(user, _) => Some(user),
            _ => None,
        }
    }

    pub(crate) fn rights(&self) -> &Rights {
        match self {
            Self::Unauthenticated => &NO_RIGHTS,
            Self::User(user, _) => &user.rights,
            Self::Open => &ALL_RIGHTS,
        }
    }

    pub(crate) fn allows(&self, need: Need<'_>, topic: &str) -> bool {
        let rights = self.rights();
        match need {
            Need::Describe => rights.may_describe(topic),
            Need::Read => rights.may_read(topic),
            Need::Write => rights.may_write(topic),
            Need::Consume(group) => rights.may_consume(group, topic),
            Need::Manage => rights.may_manage_topic(topic),
        }
    }

    /// The refusal does not name the topic, since the client may know only its id.
    pub(crate) fn check_topic(&self, need: Need<'_>, topic: &str) -> Result<(), Refusal> {
        let what = match need {
            Need::Describe => "describe this topic",
            Need::Read => "read this topic",
            Need::Write => "write to this topic",
            Need::Consume(_) => "read this topic in this group",
            Need::Manage => "create, alter or delete this topic",
        };
        self.require(self.allows(need, topic), ErrorCode::TopicAuthorizationFailed, topic, what)
    }

    /// To join it, read through it or describe it.
    pub(crate) fn check_group(&self, group: &str) -> Result<(), Refusal> {
        let allowed = self.rights().may_join(group);
        self.require(allowed, ErrorCode::GroupAuthorizationFailed, group, "use this group")
    }

    /// To read a topic through a share group. Its records may then be copied to the group's
    /// dead-letter topic, which `create` alone must not bring about in a topic of others.
    pub(crate) fn check_queue(
        &self,
        metadata: &Metadata,
        group: &str,
        topic: &str,
    ) -> Result<(), Refusal> {
        self.check_topic(Need::Consume(group), topic)?;
        let rights = self.rights();
        let allowed = rights.is_granted_pair(group, topic)
            || metadata.group(group).is_none_or(|it| {
                it.declared_topics.contains(topic)
                    || it.settings.dead_letter_topic.iter().all(|name| rights.may_write(name))
            });
        let what =
            "read this topic in this group, as it may not write to the group's dead-letter topic";
        self.require(allowed, ErrorCode::TopicAuthorizationFailed, topic, what)
    }

    /// Of a group as a change of its settings would leave it.
    pub(crate) fn check_dead_letters(
        &self,
        metadata: &Metadata,
        group: &str,
    ) -> Result<(), Refusal> {
        let Some(group) = metadata.group(group) else { return Ok(()) };
        let Some(name) = &group.settings.dead_letter_topic else { return Ok(()) };
        let code = ErrorCode::TopicAuthorizationFailed;
        // Writing is not enough: to be named changes a topic's retention, and may create it.
        let what = format!("send dead letters to {name}, which its `create` does not cover");
        self.require(self.allows(Need::Manage, name), code, &group.id, &what)?;
        let mut sources = group.tracked.keys().filter_map(|&id| metadata.topic_by_id(id));
        let what = "take the dead letters of a group that has topics which it may not read";
        self.require(sources.all(|it| self.allows(Need::Read, &it.name)), code, &group.id, what)
    }

    pub fn check_transactional_id(&self, id: &str) -> Result<(), Refusal> {
        let code = ErrorCode::TransactionalIdAuthorizationFailed;
        self.require(self.rights().may_transact(id), code, id, "use this transactional id")
    }

    pub(crate) fn check_reads_all_offsets(&self) -> Result<(), Refusal> {
        let what = "read __consumer_offsets without a grant that names it in full";
        self.require(
            self.rights().may_read_all_offsets(),
            ErrorCode::TopicAuthorizationFailed,
            OffsetsTopic::NAME,
            what,
        )
    }

    pub(crate) fn check_produces(&self) -> Result<(), Refusal> {
        let allowed = self.rights().may_write_some();
        self.require(allowed, ErrorCode::ClusterAuthorizationFailed, "", "write to any topic")
    }

    pub(crate) fn check_manages_group(&self, group: &str) -> Result<(), Refusal> {
        let allowed = self.rights().may_manage_group(group);
        self.require(
            allowed,
            ErrorCode::GroupAuthorizationFailed,
            group,
            "alter or delete this group",
        )
    }

    pub(crate) fn check_places_replicas(&self) -> Result<(), Refusal> {
        let what = "choose the brokers of a partition; leave the assignments out";
        self.require(self.rights().admin, ErrorCode::ClusterAuthorizationFailed, "", what)
    }

    pub(crate) fn check_manages_cluster(&self) -> Result<(), Refusal> {
        let what = "administer the cluster";
        self.require(self.rights().admin, ErrorCode::ClusterAuthorizationFailed, "", what)
    }

    /// Only the audit log is told the `target`.
    fn require(
        &self,
        allowed: bool,
        code: ErrorCode,
        target: &str,
        what: &str,
    ) -> Result<(), Refusal> {
        if allowed {
            return Ok(());
        }
        let refusal = code.because(match self.user() {
            Some(user) => format!("user {} may not {what}", user.name),
            None => format!("only a user may {what}"),
        });
        if let Self::User(_, denials) = self {
            denials.note(target, &refusal);
        }
        Err(refusal)
    }

    pub(crate) fn topic_operations(&self, topic: &str) -> i32 {
        let given = |need, operations| if self.allows(need, topic) { operations } else { 0 };
        given(Need::Describe, DESCRIBE | DESCRIBE_CONFIGS)
            | given(Need::Read, READ)
            | given(Need::Write, WRITE)
            | given(Need::Manage, CREATE | DELETE | ALTER | ALTER_CONFIGS)
    }

    /// Of a group that it may describe.
    pub(crate) fn group_operations(&self, group: &str) -> i32 {
        let manage = if self.rights().may_manage_group(group) { DELETE | ALTER_CONFIGS } else { 0 };
        READ | DESCRIBE | DESCRIBE_CONFIGS | manage
    }

    pub(crate) fn cluster_operations(&self) -> i32 {
        let configs = DESCRIBE_CONFIGS | ALTER_CONFIGS;
        let all = CREATE | ALTER | DESCRIBE | CLUSTER_ACTION | IDEMPOTENT_WRITE | configs;
        if self.rights().admin { all } else { 0 }
    }
}
