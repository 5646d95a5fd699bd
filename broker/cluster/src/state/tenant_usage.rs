//! What counts against a tenant's quota: the topics with its prefixes, whoever made them.

use std::sync::Arc;

use guichet_model::{ErrorCode, LogId, Refusal};

use super::{Metadata, Tenant, Topic};

impl Metadata {
    pub fn topics_of<'a>(&'a self, tenant: &'a Tenant) -> impl Iterator<Item = &'a Arc<Topic>> {
        tenant.prefixes.iter().flat_map(|prefix| {
            let from = self.topics.by_name.iter_from(|name| **name < **prefix);
            let own = from.take_while(move |(name, _)| name.starts_with(prefix));
            own.map(|(_, id)| &self.topics.by_id[id])
        })
    }

    pub fn partition_count_of(&self, tenant: &Tenant) -> usize {
        self.topics_of(tenant).map(|topic| topic.partitions.len()).sum()
    }

    /// Each tenant that has a storage quota, with its partitions.
    pub fn logs_under_storage_quotas(&self) -> impl Iterator<Item = (Arc<str>, Vec<LogId>)> {
        let limited = self.tenants.iter().filter(|it| it.quota.storage_bytes.is_some());
        limited
            .map(|it| (it.namespace.clone(), self.topics_of(it).flat_map(|it| it.logs()).collect()))
    }

    pub(crate) fn check_partition_quota(&self, topic: &str, added: usize) -> Result<(), Refusal> {
        let Some(tenant) = self.tenants.owning(topic) else { return Ok(()) };
        let Some(quota) = tenant.quota.partitions else { return Ok(()) };
        let (name, count) = (&tenant.namespace, self.partition_count_of(tenant));
        if count + added <= quota as usize {
            return Ok(());
        }
        Err(ErrorCode::PolicyViolation.because(format!(
            "the tenant {name} has {count} partitions, and {added} more would pass its quota of {quota}"
        )))
    }
}
