//! Declaring tenants, and keeping what they declare within their reach.

use std::collections::BTreeSet;

use guichet_model::{ErrorCode, FeatureLevel, Refusal};

use super::check_topic_name;
use super::users::{check_limits, check_pattern, invalid};
use crate::limits::{MAX_PREFIXES_PER_TENANT, MAX_READS_PER_TENANT, MAX_TENANTS};
use crate::stored::{self, command::Kind};
use crate::{Command, Group, Metadata, Owner, Rights, Tenant, TenantQuota, Tenants};

impl Metadata {
    /// Makes these the only tenants.
    pub fn plan_tenants(&self, tenants: Vec<Tenant>) -> Result<Option<Command>, Refusal> {
        let (needed, level) = (FeatureLevel::V2, self.level());
        if level < needed && !tenants.is_empty() {
            return Err(invalid(format!(
                "tenants need feature level {needed}, and the cluster is at level {level}"
            )));
        }
        check_tenants(&tenants)?;
        let declaration =
            stored::DeclareTenants { tenants: tenants.iter().map(Into::into).collect() };
        let is_change = Tenants::from_iter(tenants) != *self.tenants;
        Ok(is_change.then_some(Command(Kind::DeclareTenants(declaration))))
    }

    /// `None` for a resource of the cluster's own namespace.
    pub(crate) fn tenant_of(&self, owner: &Owner) -> Result<Option<&Tenant>, Refusal> {
        let Some(namespace) = &owner.tenant else { return Ok(None) };
        let cause = || outside(format!("the namespace {namespace:.63} is not among the tenants"));
        Ok(Some(self.tenants.get(namespace).ok_or_else(cause)?))
    }

    /// Whether a topic or group of this name may be `owner`'s. Returns its tenant, if it has one.
    pub fn check_reach(
        &self,
        owner: Option<&Owner>,
        name: &str,
    ) -> Result<Option<&Tenant>, Refusal> {
        let tenant = owner.map_or(Ok(None), |owner| self.tenant_of(owner))?;
        tenant.map_or(Ok(()), |tenant| tenant.check_owns(name))?;
        Ok(tenant)
    }

    /// Whether a tracked topic counts in a group's figures, which a tenant reads in a status. One
    /// that only its workers brought stays tracked after the tenant has lost the right to read it.
    pub fn counts_for(&self, group: &Group, topic: &str) -> bool {
        let tenant = self.check_reach(group.owner.as_ref(), &group.id).ok().flatten();
        group.answers_for(topic)
            && (group.declared_topics.contains(topic) || tenant.is_none_or(|it| it.reads(topic)))
    }

    /// Whether a group's dead letters may be made of this topic's records. The brokers write them
    /// as no user, and need no worker to, so rights alone would not stop them.
    pub fn check_letters(&self, group: &Group, from: &str) -> Result<(), Refusal> {
        let Some(to) = &group.settings.dead_letter_topic else { return Ok(()) };
        let tenant = match self.check_reach(group.owner.as_ref(), &group.id)? {
            Some(tenant) => Some(tenant),
            // The cluster's owner chose this way itself.
            None if group.owner.is_some() && group.declared_topics.contains(from) => None,
            None => self.tenants.owning(&group.id).map(AsRef::as_ref),
        };
        tenant.map_or(Ok(()), |tenant| tenant.check_reads(from).and(tenant.check_owns(to)))
    }
}

impl Tenant {
    pub fn check_owns(&self, name: &str) -> Result<(), Refusal> {
        if self.owns(name) {
            return Ok(());
        }
        Err(outside(format!("{name:?} is outside {}", self.reach())))
    }

    pub fn check_reads(&self, topic: &str) -> Result<(), Refusal> {
        if self.reads(topic) {
            return Ok(());
        }
        Err(outside(format!("{topic:?} is outside {}, and not in its mayRead", self.reach())))
    }

    fn reach(&self) -> String {
        let prefixes = Vec::from_iter(self.prefixes.iter().map(|prefix| format!("{prefix:?}")));
        format!("the prefixes of the tenant {} ({})", self.namespace, prefixes.join(", "))
    }

    pub(super) fn check_user(&self, name: &str, rights: &Rights) -> Result<(), Refusal> {
        let Rights { produce, consume, transactional_ids, create, observe, operate, admin } =
            rights;
        let start = Self::login(&self.namespace, "");
        if !name.starts_with(&start) {
            return Err(outside(format!("the name of this tenant's user must begin with {start}")));
        }
        if *admin {
            return Err(outside("a tenant's user cannot be an admin".into()));
        }
        let owned = [produce, transactional_ids, create, observe, operate].into_iter().flatten();
        owned.chain(consume.keys()).try_for_each(|name| self.check_owns(name))?;
        consume.values().flatten().try_for_each(|topic| self.check_reads(topic))
    }
}

/// Whether these can be a cluster's tenants.
pub fn check_tenants(tenants: &[Tenant]) -> Result<(), Refusal> {
    if tenants.len() > MAX_TENANTS {
        return Err(invalid(format!("there can be at most {MAX_TENANTS} tenants")));
    }
    let (mut namespaces, mut prefixes) = (BTreeSet::new(), Vec::new());
    for tenant in tenants {
        let namespace = &*tenant.namespace;
        check_tenant(tenant).map_err(|it| invalid(format!("the tenant {namespace:.63}: {it}")))?;
        if !namespaces.insert(namespace) {
            return Err(invalid(format!("the tenant {namespace} is listed twice")));
        }
        prefixes.extend(tenant.prefixes.iter().map(|it| (it.replace('_', "."), it, namespace)));
    }
    // If a prefix begins any other, it begins the next.
    prefixes.sort();
    for ((key, first, of), (next_key, second, next_of)) in
        prefixes.iter().zip(prefixes.iter().skip(1))
    {
        if next_key.starts_with(key) {
            // Two topics cannot differ in those alone, so one tenant could block the other's names.
            let note =
                if second.starts_with(*first) { "" } else { ", as '.' and '_' count as one" };
            return Err(invalid(format!(
                "the prefix {first:?} of {of} overlaps the prefix {second:?} of {next_of}{note}"
            )));
        }
    }
    Ok(())
}

fn check_tenant(Tenant { namespace, prefixes, may_read, quota }: &Tenant) -> Result<(), Refusal> {
    let is_legal = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    if !(1..=63).contains(&namespace.len()) || !namespace.bytes().all(is_legal) {
        return Err(invalid(
            "a namespace has 1 to 63 lower-case letters, digits and hyphens".into(),
        ));
    }
    if !(1..=MAX_PREFIXES_PER_TENANT).contains(&prefixes.len()) {
        return Err(invalid(format!("it must have 1 to {MAX_PREFIXES_PER_TENANT} prefixes")));
    }
    for prefix in prefixes {
        // This keeps every tenant from Kafka's internal topics.
        if !prefix.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Err(invalid("a prefix must begin with a letter or a digit".into()));
        }
        check_topic_name(prefix)?;
    }
    if may_read.len() > MAX_READS_PER_TENANT {
        return Err(invalid(format!("mayRead can have at most {MAX_READS_PER_TENANT} entries")));
    }
    may_read.iter().try_for_each(|topic| check_pattern(topic, check_topic_name))?;
    let TenantQuota { storage_bytes, partitions, .. } = *quota;
    let (produce, consume) = (quota.produce_bytes_per_second, quota.consume_bytes_per_second);
    check_limits(&[storage_bytes, partitions.map(Into::into), produce, consume])
}

fn outside(message: String) -> Refusal {
    ErrorCode::PolicyViolation.because(message)
}
