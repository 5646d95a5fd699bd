//! The other namespaces that may use a cluster.

use guichet_admin::proto::TenantSpec;
use guichet_cluster::limits::{MAX_PREFIXES_PER_TENANT, MAX_READS_PER_TENANT};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    BrokerCluster, BrokerUser, ClusterRef, FieldError, ShareGroup, Topic,
    values::{Bounded, ListedSize, Namespace, Prefix, Size, TopicPattern},
};

/// How far a tenant's resources may go: a tenant as the brokers hold it.
pub type Reach = guichet_cluster::Tenant;

/// A namespace whose Topics, ShareGroups and BrokerUsers may name this cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tenant {
    /// Any namespace but the cluster's own.
    pub namespace: Namespace,
    /// The prefixes of its topics, groups and transactional ids. They must not overlap. By default,
    /// the namespace and a dot.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_PREFIXES_PER_TENANT))]
    pub prefixes: Option<Vec<Prefix>>,
    /// Other topics that it may consume. A trailing * or dot marks a prefix.
    #[serde(default)]
    #[schemars(length(max = MAX_READS_PER_TENANT))]
    pub may_read: Vec<TopicPattern>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<TenantQuota>,
}

/// The tenant's limits. By default, none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TenantQuota {
    /// Its topics' total size, counting each partition once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<ListedSize>")]
    pub storage: Option<Size>,
    /// Its total partitions, including dead-letter topics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<Bounded<1, 200_000>>,
    /// What its users together may send to each broker.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<ListedSize>")]
    pub produce_bytes_per_second: Option<Size>,
    /// What its users together may fetch from each broker.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<ListedSize>")]
    pub consume_bytes_per_second: Option<Size>,
}

impl Tenant {
    pub fn reach(&self) -> Reach {
        let prefixes = match &self.prefixes {
            Some(all) => all.iter().map(|it| it.trim_end_matches('*').to_owned()).collect(),
            None => [format!("{}.", self.namespace)].into(),
        };
        let pattern =
            |it: &TopicPattern| if it.ends_with('.') { format!("{it}*") } else { it.to_string() };
        let quota = self.quota.clone().unwrap_or_default();
        Reach {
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
        guichet_cluster::check_tenants(&Vec::from_iter(tenants.iter().map(Tenant::reach)))
            .map_err(|refusal| FieldError::new("spec.tenants", refusal.message))
    }
}

/// Of a tenant that the brokers describe. Its quota is left out.
pub fn reach_of(tenant: &TenantSpec) -> Reach {
    Reach {
        namespace: tenant.namespace.as_str().into(),
        prefixes: tenant.prefixes.iter().cloned().collect(),
        may_read: tenant.may_read.iter().cloned().collect(),
        quota: Default::default(),
    }
}

/// A kind that a tenant may have.
pub trait Confined: kube::Resource {
    fn cluster_ref(&self) -> &ClusterRef;

    /// Names the first field that reaches further. The brokers would refuse it too.
    fn check_within(&self, reach: &Reach) -> Result<(), FieldError>;

    /// Its namespace, unless that is its cluster's.
    fn tenant(&self) -> Option<&str> {
        self.cluster_ref().tenant(self.meta())
    }
}

impl Confined for Topic {
    fn cluster_ref(&self) -> &ClusterRef {
        &self.spec.cluster_ref
    }

    fn check_within(&self, reach: &Reach) -> Result<(), FieldError> {
        let field = if self.spec.topic_name.is_some() { "spec.topicName" } else { "metadata.name" };
        at(field, reach.check_owns(self.topic_name()))
    }
}

impl Confined for ShareGroup {
    fn cluster_ref(&self) -> &ClusterRef {
        &self.spec.cluster_ref
    }

    fn check_within(&self, reach: &Reach) -> Result<(), FieldError> {
        let field = if self.spec.group_id.is_some() { "spec.groupId" } else { "metadata.name" };
        at(field, reach.check_owns(self.group_id()))?;
        each("spec.topics", &self.spec.topics, |topic| reach.check_reads(topic))?;
        // The default name begins with the group's id.
        let letters = self.spec.dead_letter.topic.as_deref();
        letters.map_or(Ok(()), |topic| at("spec.deadLetter.topic", reach.check_owns(topic)))
    }
}

impl Confined for BrokerUser {
    fn cluster_ref(&self) -> &ClusterRef {
        &self.spec.cluster_ref
    }

    fn check_within(&self, reach: &Reach) -> Result<(), FieldError> {
        let spec = &self.spec;
        if spec.admin {
            return Err(FieldError::new("spec.admin", "a tenant's user cannot be an admin"));
        }
        each("spec.produce", &spec.produce, |topic| reach.check_owns(topic))?;
        for (index, grant) in spec.consume.iter().enumerate() {
            let field = format!("spec.consume[{index}]");
            at(format_args!("{field}.group"), reach.check_owns(&grant.group))?;
            each(&format!("{field}.topics"), &grant.topics, |topic| reach.check_reads(topic))?;
        }
        each("spec.create", spec.create.iter().flatten(), |name| reach.check_owns(name))?;
        each("spec.observe", spec.observe.iter().flatten(), |group| reach.check_owns(group))?;
        each("spec.operate", spec.operate.iter().flatten(), |group| reach.check_owns(group))?;
        let ids = spec.transactional_ids.iter().flatten();
        each("spec.transactionalIds", ids, |id| reach.check_owns(id))
    }
}

fn at(field: impl ToString, checked: Result<(), impl ToString>) -> Result<(), FieldError> {
    checked.map_err(|problem| FieldError::new(field, problem))
}

fn each<T, E: ToString>(
    field: &str,
    entries: impl IntoIterator<Item = T>,
    check: impl Fn(T) -> Result<(), E>,
) -> Result<(), FieldError> {
    let mut entries = entries.into_iter().enumerate();
    entries.try_for_each(|(index, entry)| at(format_args!("{field}[{index}]"), check(entry)))
}
