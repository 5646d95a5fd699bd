//! The other namespaces that may use a cluster.

use guichet_cluster::limits::{MAX_PREFIXES_PER_TENANT, MAX_READS_PER_TENANT};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    BrokerCluster, FieldError,
    values::{Bounded, Namespace, Prefix, Size, TopicPattern},
};

/// A namespace whose Topics, ShareGroups and BrokerUsers may name this cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tenant {
    /// Not the cluster's own, whose resources are not confined.
    pub namespace: Namespace,
    /// It owns the topics, groups and transactional ids that begin with one of these. No prefix
    /// may begin another. By default, the namespace and a dot.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_PREFIXES_PER_TENANT))]
    pub prefixes: Option<Vec<Prefix>>,
    /// The other topics that it may consume. An entry that ends in * or in a dot is a prefix.
    #[serde(default)]
    #[schemars(length(max = MAX_READS_PER_TENANT))]
    pub may_read: Vec<TopicPattern>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<TenantQuota>,
}

/// What the tenant may use. What is left out has no limit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TenantQuota {
    /// The size of its topics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Size>,
    /// The partitions of its topics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<Bounded<1, 200_000>>,
    /// What its users together may write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub produce_bytes_per_second: Option<Size>,
    /// What its users together may read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consume_bytes_per_second: Option<Size>,
}

impl Tenant {
    /// As the brokers hold it.
    pub fn resolved(&self) -> guichet_cluster::Tenant {
        let prefixes = match &self.prefixes {
            Some(all) => all.iter().map(|it| it.trim_end_matches('*').to_owned()).collect(),
            None => [format!("{}.", self.namespace)].into(),
        };
        let pattern =
            |it: &TopicPattern| if it.ends_with('.') { format!("{it}*") } else { it.to_string() };
        let quota = self.quota.clone().unwrap_or_default();
        guichet_cluster::Tenant {
            namespace: (*self.namespace).into(),
            prefixes,
            may_read: self.may_read.iter().map(pattern).collect(),
            quota: guichet_cluster::TenantQuota {
                storage_bytes: quota.storage.map(|it| it.bytes()),
                partitions: quota.partitions.map(Bounded::get),
                produce_bytes_per_second: quota.produce_bytes_per_second.map(|it| it.bytes()),
                consume_bytes_per_second: quota.consume_bytes_per_second.map(|it| it.bytes()),
            },
        }
    }
}

impl BrokerCluster {
    /// The API server cannot afford to compare every two prefixes, so the operator asks this too.
    pub fn check_tenants(&self) -> Result<(), FieldError> {
        let tenants = &self.spec.tenants;
        let is_own = |it: &Tenant| self.metadata.namespace.as_deref() == Some(&it.namespace);
        if let Some(index) = tenants.iter().position(is_own) {
            let problem = "is the cluster's own, whose resources are not confined; leave it out";
            return Err(FieldError::new(format_args!("spec.tenants[{index}].namespace"), problem));
        }
        guichet_cluster::check_tenants(&Vec::from_iter(tenants.iter().map(Tenant::resolved)))
            .map_err(|refusal| FieldError::new("spec.tenants", refusal.message))
    }
}
