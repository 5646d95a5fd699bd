use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use guichet_model::CowMap;

use super::{OffsetsTopic, Owner, Tenants};
use crate::stored::{Credential, SqsSecret, UserQuota};

pub type Users = CowMap<Arc<str>, Arc<User>>;

/// Someone who may log in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct User {
    pub name: Arc<str>,
    /// The `BrokerUser` that declares it.
    pub owner: Owner,
    /// By the name of the SASL mechanism.
    pub credentials: BTreeMap<String, Credential>,
    /// What it may do now: the part of `declared_rights` that its tenant allows.
    pub rights: Rights,
    pub declared_rights: Rights,
    /// The namespace of its tenant, which may have been removed since.
    pub tenant: Option<Arc<str>>,
    /// False while its tenant is not among the cluster's. It then has no rights, and cannot log in.
    pub is_admitted: bool,
    pub quota: UserQuota,
    /// Its access key id is its name.
    pub sqs_secret: Option<SqsSecret>,
    /// The index of the command that last changed it.
    pub generation: u64,
}

impl User {
    /// Whether a connection that logged in as `earlier` may stay open.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.is_admitted
            && self.credentials == earlier.credentials
            && self.rights.include(&earlier.rights)
    }

    /// Works out what follows from its owner and its declared rights.
    pub(crate) fn confined(mut self, tenants: &Tenants) -> Self {
        self.tenant = self.owner.tenant.as_deref().map(Into::into);
        (self.is_admitted, self.rights) = match self.tenant.as_ref().map(|it| tenants.get(it)) {
            None => (true, self.declared_rights.clone()),
            Some(Some(tenant)) => (true, tenant.confine(&self.declared_rights)),
            Some(None) => (false, Rights::none()),
        };
        self
    }
}

/// All that a user may do. A name that ends in `*` stands for every name that begins so.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rights {
    pub produce: BTreeSet<String>,
    /// For each group, the topics that may be read through it.
    pub consume: BTreeMap<String, BTreeSet<String>>,
    pub transactional_ids: BTreeSet<String>,
    /// The topics and groups that it may make, use, alter and delete.
    pub create: BTreeSet<String>,
    /// The share groups whose figures it may see.
    pub observe: BTreeSet<String>,
    /// The share groups whose jobs it may also read and act on.
    pub operate: BTreeSet<String>,
    pub admin: bool,
}

impl Rights {
    pub const fn none() -> Self {
        Self {
            produce: BTreeSet::new(),
            consume: BTreeMap::new(),
            transactional_ids: BTreeSet::new(),
            create: BTreeSet::new(),
            observe: BTreeSet::new(),
            operate: BTreeSet::new(),
            admin: false,
        }
    }

    pub const fn all() -> Self {
        let mut rights = Self::none();
        rights.admin = true;
        rights
    }

    pub fn may_observe(&self, group: &str) -> bool {
        self.may_operate(group) || any_matches(&self.observe, group)
    }

    pub fn may_observe_all(&self) -> bool {
        self.admin || self.observe.contains("*") || self.operate.contains("*")
    }

    pub fn may_operate(&self, group: &str) -> bool {
        self.admin || any_matches(&self.operate, group)
    }

    pub fn may_transact(&self, id: &str) -> bool {
        self.admin || any_matches(&self.transactional_ids, id)
    }

    /// To create, alter or delete it.
    pub fn may_manage_topic(&self, topic: &str) -> bool {
        self.admin || (topic != OffsetsTopic::NAME && any_matches(&self.create, topic))
    }

    /// To alter its settings, or delete it or its offsets.
    pub fn may_manage_group(&self, group: &str) -> bool {
        self.admin || any_matches(&self.create, group)
    }

    pub fn may_write(&self, topic: &str) -> bool {
        self.may_manage_topic(topic) || any_matches(&self.produce, topic)
    }

    pub fn may_write_some(&self) -> bool {
        self.admin || !self.produce.is_empty() || !self.create.is_empty()
    }

    pub fn may_read(&self, topic: &str) -> bool {
        self.may_manage_topic(topic)
            || self.consume.values().any(|topics| any_matches(topics, topic))
    }

    /// They are of every group, so no pattern grants them.
    pub fn may_read_all_offsets(&self) -> bool {
        self.admin || self.consume.values().any(|topics| topics.contains(OffsetsTopic::NAME))
    }

    pub fn may_describe(&self, topic: &str) -> bool {
        self.may_write(topic) || self.may_read(topic)
    }

    pub fn may_join(&self, group: &str) -> bool {
        self.may_manage_group(group) || self.consume.keys().any(|pattern| matches(pattern, group))
    }

    /// One grant must cover both, or two harmless grants would add up to taking another's jobs.
    /// Where the topic or the group is the user's own, so are the jobs.
    pub fn may_consume(&self, group: &str, topic: &str) -> bool {
        self.is_granted_pair(group, topic)
            || (self.may_manage_topic(topic) && self.may_join(group))
            || (self.may_manage_group(group) && self.may_read(topic))
    }

    /// Whether it may read the topic through the group without the help of `create`.
    pub fn is_granted_pair(&self, group: &str, topic: &str) -> bool {
        self.admin
            || (self.consume.iter())
                .any(|(pattern, topics)| matches(pattern, group) && any_matches(topics, topic))
    }

    /// Whether these allow a Kafka client all that `other` does.
    fn include(&self, other: &Self) -> bool {
        let has_all = |wanted: &BTreeSet<String>, held: &[&BTreeSet<String>]| {
            let is_held = |it| held.iter().copied().flatten().any(|wide| includes(wide, it));
            wanted.iter().map(String::as_str).all(is_held)
        };
        let has_grant = |(group, topics): (&String, _)| {
            let grants = self.consume.iter().filter(|(wide, _)| includes(wide, group));
            let held: Vec<_> = grants.map(|(_, topics)| topics).collect();
            !held.is_empty() && has_all(topics, &held)
        };
        self.admin
            || (!other.admin
                && (self.may_read_all_offsets() || !other.may_read_all_offsets())
                && has_all(&other.produce, &[&self.produce])
                && has_all(&other.transactional_ids, &[&self.transactional_ids])
                && has_all(&other.create, &[&self.create])
                && other.consume.iter().all(has_grant))
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
}

fn any_matches(patterns: &BTreeSet<String>, name: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern, name))
}

/// Whether `wide` matches every name that `narrow` does.
pub(super) fn includes(wide: &str, narrow: &str) -> bool {
    match narrow.strip_suffix('*') {
        Some(prefix) => wide.ends_with('*') && matches(wide, prefix),
        None => matches(wide, narrow),
    }
}
