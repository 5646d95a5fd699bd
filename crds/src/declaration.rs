//! The one step from a resource to the admin request that declares it.
//!
//! A field that has its default is left out. The brokers' default is the same, and brokers of an
//! older release would refuse the whole request over a setting that they do not know.

use std::collections::BTreeMap;

use guichet_admin::proto::{
    Consume, DeclareSettingsRequest, DeclareShareGroupRequest, DeclareTenantsRequest,
    DeclareTopicRequest, DeclareUserRequest, Owner, TenantQuota, TenantSpec, UserQuota,
};
use guichet_cluster::settings::{BrokerSettings, DEAD_LETTER_TOPIC, GroupSettings, TopicSettings};
use kube::core::ObjectMeta;

use crate::{
    BrokerCluster, BrokerClusterSpec, BrokerUser, ClusterRef, DeadLetter, ShareGroup,
    ShareGroupSpec, Topic,
    fields::SettingFields,
    values::{Bounded, NamePattern, Size, TopicPattern},
};

/// Resources read from files have no uid. They share one owner, so a renamed one keeps its topic.
pub const MANIFEST_OWNER_UID: &str = "manifest";

/// The group settings that had a field in release 0.1.0. This list never grows.
const FIELDS_AT_LEVEL_1: [&str; 10] = [
    "guichet.ordering",
    "guichet.paused",
    "guichet.retain.unsettled",
    "guichet.retry.initial.delay.ms",
    "guichet.retry.max.delay.ms",
    "guichet.retry.multiplier",
    "share.auto.offset.reset",
    "share.delivery.count.limit",
    "share.partition.max.record.locks",
    "share.record.lock.duration.ms",
];

type Settings = BTreeMap<String, String>;

/// A default that the brokers have `stored` stays, so that leaving it out is not itself a change.
fn without_defaults(mut settings: Settings, defaults: &Settings, stored: &Settings) -> Settings {
    settings
        .retain(|name, value| defaults.get(name) != Some(value) || stored.get(name) == Some(value));
    settings
}

impl BrokerCluster {
    pub fn declaration(&self) -> DeclareSettingsRequest {
        self.declaration_over(&Settings::new())
    }

    /// For brokers that have these settings.
    pub fn declaration_over(&self, stored: &Settings) -> DeclareSettingsRequest {
        let defaults = BrokerClusterSpec::default_settings();
        let mut settings = without_defaults(self.spec.fields.overrides(), &defaults, stored);
        settings.extend(self.spec.config.iter());
        DeclareSettingsRequest { settings }
    }

    /// In the form and the order in which the brokers describe them.
    pub fn tenants_declaration(&self) -> DeclareTenantsRequest {
        let specs = self.spec.tenants.iter().map(|it| it.reach()).map(|tenant| TenantSpec {
            namespace: tenant.namespace.to_string(),
            prefixes: tenant.prefixes.into_iter().collect(),
            may_read: tenant.may_read.into_iter().collect(),
            quota: Some(TenantQuota {
                storage_bytes: tenant.quota.storage_bytes,
                partitions: tenant.quota.partitions,
                produce_bytes_per_second: tenant.quota.produce_bytes_per_second,
                consume_bytes_per_second: tenant.quota.consume_bytes_per_second,
            }),
        });
        let mut tenants = Vec::from_iter(specs);
        tenants.sort_by(|a, b| a.namespace.cmp(&b.namespace));
        DeclareTenantsRequest { tenants }
    }
}

impl BrokerClusterSpec {
    /// What the fields stand for when none is written.
    pub fn default_settings() -> Settings {
        SettingFields::<BrokerSettings>::defaults()
    }
}

impl Topic {
    pub fn declaration(&self) -> DeclareTopicRequest {
        let defaults = SettingFields::<TopicSettings>::defaults();
        let mut settings =
            without_defaults(self.spec.fields.overrides(), &defaults, &Settings::new());
        settings.extend(self.spec.config.iter());
        DeclareTopicRequest {
            name: self.topic_name().into(),
            owner: Some(owner(&self.metadata, &self.spec.cluster_ref)),
            partitions: self.spec.partitions.get(),
            replication_factor: self.spec.replication_factor.map(|factor| factor.get()),
            settings,
            replaces_owner_uid: None,
        }
    }
}

impl ShareGroup {
    pub fn declaration(&self) -> DeclareShareGroupRequest {
        self.declaration_over(&Settings::new())
    }

    /// Brokers at level 1 keep only what was sent once a group's resource is gone. So this has the
    /// defaults too, as the declaration of release 0.1.0 had.
    pub fn declaration_at_level_1(&self) -> DeclareShareGroupRequest {
        let mut defaults = ShareGroupSpec::default_settings();
        defaults.retain(|name, _| FIELDS_AT_LEVEL_1.contains(&name.as_str()));
        self.declaration_over(&defaults)
    }

    /// For brokers that have these settings of the group.
    pub fn declaration_over(&self, stored: &Settings) -> DeclareShareGroupRequest {
        let defaults = ShareGroupSpec::default_settings();
        DeclareShareGroupRequest {
            group_id: self.group_id().into(),
            owner: Some(owner(&self.metadata, &self.spec.cluster_ref)),
            topics: self.spec.topics.iter().map(ToString::to_string).collect(),
            settings: without_defaults(self.spec.overrides(), &defaults, stored),
            replaces_owner_uid: None,
        }
    }
}

impl ShareGroupSpec {
    /// What the fields stand for when none is written.
    pub fn default_settings() -> Settings {
        SettingFields::<GroupSettings>::defaults()
    }

    pub(crate) fn overrides(&self) -> Settings {
        let dead_letter_topic = match &self.dead_letter {
            DeadLetter { enabled: false, .. } => Some(String::new()),
            // The brokers name the default.
            DeadLetter { topic, .. } => topic.as_ref().map(ToString::to_string),
        };
        let mut settings = self.fields.overrides();
        settings.extend(dead_letter_topic.map(|topic| (DEAD_LETTER_TOPIC.into(), topic)));
        settings
    }
}

impl BrokerUser {
    /// The request holds only salted hashes of the password, and no SQS secret.
    pub fn declaration(&self, password: &str, salt: &[u8]) -> DeclareUserRequest {
        let names = |topics: &[TopicPattern]| topics.iter().map(ToString::to_string).collect();
        let patterns = |all: &Option<Vec<NamePattern>>| {
            all.iter().flatten().map(ToString::to_string).collect()
        };
        let consume = self.spec.consume.iter();
        let quota = self.spec.quota.as_ref().map(|quota| UserQuota {
            produce_bytes_per_second: quota.produce_bytes_per_second.as_ref().map(Size::bytes),
            consume_bytes_per_second: quota.consume_bytes_per_second.as_ref().map(Size::bytes),
            connections: quota.connections.map(Bounded::get),
        });
        DeclareUserRequest {
            name: self.login(),
            owner: Some(owner(&self.metadata, &self.spec.cluster_ref)),
            replaces_owner_uid: None,
            credentials: guichet_admin::credentials(password, salt),
            produce: names(&self.spec.produce),
            consume: consume
                .map(|it| Consume { group: it.group.to_string(), topics: names(&it.topics) })
                .collect(),
            transactional_ids: patterns(&self.spec.transactional_ids),
            create: patterns(&self.spec.create),
            observe: patterns(&self.spec.observe),
            operate: patterns(&self.spec.operate),
            admin: self.spec.admin,
            sqs_secret: None,
            quota: quota.filter(|quota| *quota != UserQuota::default()),
        }
    }
}

fn owner(metadata: &ObjectMeta, cluster: &ClusterRef) -> Owner {
    let tenant = cluster.tenant(metadata).map(Into::into);
    match (metadata.uid.clone(), metadata.name.clone()) {
        (Some(uid), Some(name)) => Owner { uid, name, tenant },
        _ => Owner { uid: MANIFEST_OWNER_UID.into(), name: "a manifest file".into(), tenant },
    }
}
