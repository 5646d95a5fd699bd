//! The namespaces that share a cluster, and how far each may reach.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use super::user::includes;
use super::{OffsetsTopic, Rights};
use crate::TenantQuota;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tenant {
    pub namespace: Arc<str>,
    /// It owns the topics, groups and transactional ids that begin with one of these.
    pub prefixes: BTreeSet<String>,
    /// The other topics that it may consume. A trailing `*` matches a prefix.
    pub may_read: BTreeSet<String>,
    pub quota: TenantQuota,
}

impl Tenant {
    /// The name by which a tenant's user logs in. No Kubernetes name has an underscore, so no
    /// resource in another namespace gives the same.
    pub fn login(namespace: &str, user: &str) -> String {
        format!("{namespace}_{user}")
    }

    /// Of a name, or of all that a pattern matches.
    pub fn owns(&self, name: &str) -> bool {
        self.prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    /// Of a topic, or of all that a pattern matches.
    pub fn reads(&self, topic: &str) -> bool {
        match topic {
            // They are of every group, so no pattern grants them.
            OffsetsTopic::NAME => self.may_read.contains(topic),
            _ => self.owns(topic) || self.may_read.iter().any(|wide| includes(wide, topic)),
        }
    }

    /// The part of `rights` that lies within its reach.
    pub fn confine(&self, rights: &Rights) -> Rights {
        let Rights { produce, consume, transactional_ids, create, observe, operate, admin: _ } =
            rights;
        let own: Vec<_> = self.prefixes.iter().map(|prefix| format!("{prefix}*")).collect();
        let owned = |wanted: &BTreeSet<String>| common(wanted, own.iter());
        let mut confined = Rights {
            produce: owned(produce),
            consume: BTreeMap::new(),
            transactional_ids: owned(transactional_ids),
            create: owned(create),
            observe: owned(observe),
            operate: owned(operate),
            admin: false,
        };
        for (group, wanted) in consume {
            let mut topics = common(wanted, own.iter().chain(&self.may_read));
            topics.retain(|it| it != OffsetsTopic::NAME || (wanted.contains(it) && self.reads(it)));
            for group in common([group], own.iter()) {
                confined.consume.entry(group).or_default().extend(topics.iter().cloned());
            }
        }
        confined
    }
}

/// Patterns for the names that both lists match. Of two that meet, one includes the other.
fn common<'a>(
    wanted: impl IntoIterator<Item = &'a String>,
    allowed: impl Iterator<Item = &'a String> + Clone,
) -> BTreeSet<String> {
    let mut common = BTreeSet::new();
    for wanted in wanted {
        if allowed.clone().any(|allowed| includes(allowed, wanted)) {
            common.insert(wanted.clone());
        } else {
            common.extend(allowed.clone().filter(|allowed| includes(wanted, allowed)).cloned());
        }
    }
    common
}

/// The tenants, found by namespace or by a name that they own. No prefix begins another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tenants {
    by_namespace: BTreeMap<Arc<str>, Arc<Tenant>>,
    by_prefix: BTreeMap<String, Arc<Tenant>>,
}

impl Tenants {
    /// In the order of their namespaces.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Tenant>> {
        self.by_namespace.values()
    }

    pub fn is_empty(&self) -> bool {
        self.by_namespace.is_empty()
    }

    pub fn get(&self, namespace: &str) -> Option<&Arc<Tenant>> {
        self.by_namespace.get(namespace)
    }

    /// The one whose prefix begins this topic name, group id or transactional id.
    pub fn owning(&self, name: &str) -> Option<&Arc<Tenant>> {
        let mut before = self.by_prefix.range::<str, _>((Unbounded, Included(name)));
        before.next_back().filter(|(prefix, _)| name.starts_with(*prefix)).map(|(_, it)| it)
    }
}

impl FromIterator<Tenant> for Tenants {
    fn from_iter<I: IntoIterator<Item = Tenant>>(tenants: I) -> Self {
        let mut all = Self::default();
        for tenant in tenants.into_iter().map(Arc::new) {
            all.by_prefix.extend(tenant.prefixes.iter().map(|it| (it.clone(), tenant.clone())));
            all.by_namespace.insert(tenant.namespace.clone(), tenant);
        }
        all
    }
}
