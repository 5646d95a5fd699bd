use std::collections::{BTreeMap, BTreeSet};

use guichet_cluster::settings::{GroupSettings, Layers, Role, Scope};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Autoscale, AutoscaleStatus, ClusterRef, Conditions, DeletionPolicy, FieldError,
    fields::{SettingFields, Table},
    values::{GroupId, TopicName},
};

const MAX_TOPICS: usize = 1000;
const LOOP: &str = "is among the group's own topics, so dead letters would come back for ever";

impl Table for GroupSettings {
    const SCOPE: Scope = Scope::Group;
    const OBJECTS: &[(&str, &str)] = &[
        ("rateLimit", "Limits the whole group's delivery rate."),
        ("retry", "The backoff for failed records."),
    ];
}

/// What the queue should be.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "guichet.dev", version = "v1", kind = "ShareGroup", namespaced)]
#[kube(doc = "A queue: workers with this group id share the records of its topics.")]
#[kube(status = "ShareGroupStatus", category = "guichet", derive = "PartialEq")]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!self.deadLetter.enabled || !has(self.deadLetter.topic) \
             || !(self.deadLetter.topic in self.topics)",
    "fieldPath": ".deadLetter.topic",
    "message": LOOP,
}]))]
pub struct ShareGroupSpec {
    pub cluster_ref: ClusterRef,
    /// Kafka topic names. They are tracked even before a worker joins.
    #[schemars(length(min = 1, max = MAX_TOPICS), extend("x-kubernetes-list-type" = "set"))]
    pub topics: Vec<TopicName>,
    /// The workers' `group.id`; by default, the resource's name. It cannot be changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_id: Option<GroupId>,
    #[serde(flatten)]
    pub(crate) fields: SettingFields<GroupSettings>,
    #[serde(default)]
    pub dead_letter: DeadLetter,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscale: Option<Autoscale>,
    /// Whether the group's progress outlives this resource. Either way, it stops holding back
    /// retention.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

fn yes() -> bool {
    true
}

/// Where rejected and exhausted records are copied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeadLetter {
    /// If false, such records are archived without a copy.
    #[serde(default = "yes")]
    pub enabled: bool,
    /// By default `<group>-dead`. It is created if missing, and cannot be among `topics`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<TopicName>,
}

impl Default for DeadLetter {
    fn default() -> Self {
        Self { enabled: true, topic: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShareGroupStatus {
    #[serde(default)]
    pub conditions: Conditions,
    /// The generation of the spec that this status is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The number of workers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<i64>,
    /// Unsettled records: those available, acquired, delayed, blocked or archiving.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog: Option<i64>,
    /// When the oldest unsettled record was written, or its producer's delay ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_unsettled: Option<Time>,
    /// Bytes that `retainUnsettled` keeps past retention.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_back_bytes: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    /// Why `rateLimit` or `maxInFlight` is holding records back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limited: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub records: Option<RecordCounts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub losses: Option<Losses>,
    /// Available records by priority, once a priority other than 4 has appeared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub available_by_priority: Option<BTreeMap<String, i64>>,
    /// The tenants that have available records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenants: Option<Tenants>,
    /// Why records or producers are held up, and what to do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notes: Option<Vec<String>>,
    /// What autoscaling last decided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscale: Option<AutoscaleStatus>,
}

/// Present from `guichet pause` until `guichet resume`, whatever `spec.paused` says.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Pause {
    /// Who paused the group.
    pub by: String,
    /// When it was paused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Tenants {
    /// Their number. Across partitions, it is an estimate above 127.
    pub count: i64,
    /// Up to five, the largest first.
    pub largest: Vec<TenantRecords>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TenantRecords {
    /// Its guichet-tenant header, cut to 64 bytes.
    pub name: String,
    /// Its available records.
    pub available: i64,
}

/// Increases in `records.lost`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Losses {
    /// Its last known value.
    pub noted: i64,
    /// The increase, which resets after a day without one.
    pub recent: i64,
    /// When it last rose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_noticed: Option<Time>,
}

/// The number of records in each state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RecordCounts {
    /// Waiting for a worker.
    pub available: i64,
    /// Held by a worker.
    pub acquired: i64,
    /// Waiting for a retry or a producer's delay.
    pub delayed: i64,
    /// Behind another record of their key, or in an open transaction.
    pub blocked: i64,
    /// Waiting for their dead letter to be written.
    pub archiving: i64,
    /// Accepted by a worker.
    pub acknowledged: i64,
    /// Given up on, with or without a dead letter.
    pub archived: i64,
    /// Archived and copied to the dead-letter topic.
    pub dead_lettered: i64,
    /// Dead letters that are neither redriven nor discarded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outstanding_letters: Option<i64>,
    /// Archived because their time to live passed.
    pub expired: i64,
    /// Passed over by an administrator.
    pub skipped: i64,
    /// Deleted before they were settled.
    pub lost: i64,
    /// Never delivered, because a worker started the group past them before it was declared.
    pub before_start: i64,
    /// Records whose header was ignored, because it was unreadable or needs a higher feature level.
    pub unreadable_delays: i64,
    /// Not delivered, because an earlier record had their guichet-dedup-id.
    pub duplicates: i64,
    /// Delivered without a duplicate check, because their id was unusable.
    pub unchecked_dedup_ids: i64,
    /// De-duplication ids forgotten early, for lack of room.
    pub forgotten_dedup_ids: i64,
}

impl ShareGroup {
    /// The id that workers use.
    pub fn group_id(&self) -> &str {
        self.spec.group_id.as_deref().or(self.metadata.name.as_deref()).unwrap_or_default()
    }

    /// What the spec asks of the brokers.
    pub fn settings(&self) -> GroupSettings {
        let (own, role) = (self.spec.overrides(), Role::DeclaredGroup(self.group_id()));
        GroupSettings::resolve(&Layers { role, ..Layers::only(Scope::Group, &own) })
    }

    /// The rules that span more than one value.
    pub(crate) fn validate(&self) -> Result<(), FieldError> {
        let topics = &self.spec.topics;
        if !(1..=MAX_TOPICS).contains(&topics.len()) {
            let problem = format!("must name between 1 and {MAX_TOPICS} topics");
            return Err(FieldError::new("spec.topics", problem));
        }
        let DeadLetter { enabled, topic } = &self.spec.dead_letter;
        if *enabled && topic.as_ref().is_some_and(|topic| topics.contains(topic)) {
            return Err(FieldError::new("spec.deadLetter.topic", LOOP));
        }
        self.spec.autoscale.as_ref().map_or(Ok(()), Autoscale::validate)?;
        let mut seen = BTreeSet::new();
        match topics.iter().position(|topic| !seen.insert(topic)) {
            Some(index) => Err(FieldError::new(
                format_args!("spec.topics[{index}]"),
                format_args!("{} is named twice", topics[index]),
            )),
            None => Ok(()),
        }
    }
}
