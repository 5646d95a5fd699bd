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
        ("rateLimit", "How fast records are delivered, to all workers together."),
        ("retry", "How long a record that failed waits for its next try."),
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
    /// Kafka topic names. They are tracked from now on, before any worker has joined.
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
    /// What deleting this resource does to the group's record of what is settled.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

fn yes() -> bool {
    true
}

/// Where rejected records, and those that ran out of tries, are copied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeadLetter {
    /// If false, such records are archived without a copy.
    #[serde(default = "yes")]
    pub enabled: bool,
    /// By default the group's id followed by `-dead`. Made if missing, with unlimited retention.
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
    /// Records that are not settled yet. Absent while a partition does not answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog: Option<i64>,
    /// When the oldest unsettled record was written, or came due if its producer delayed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_unsettled: Option<Time>,
    /// What retention would have deleted, but for this group's `retainUnsettled`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_back_bytes: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    /// Why `rateLimit` or `maxInFlight` keeps workers from available records, while it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limited: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub records: Option<RecordCounts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub losses: Option<Losses>,
    /// The available records by priority, once there has been another priority than 4.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub available_by_priority: Option<BTreeMap<String, i64>>,
    /// The tenants that have available records, while there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenants: Option<Tenants>,
    /// Why records or producers are held up and what to do, while they are.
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
    /// The user who paused the group, or "an administrator".
    pub by: String,
    /// When that was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Tenants {
    /// How many there are. Over several partitions, more than 127 is an estimate.
    pub count: i64,
    /// Up to five, the largest first.
    pub largest: Vec<TenantRecords>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TenantRecords {
    /// Its guichet-tenant header, cut to 64 bytes.
    pub name: String,
    /// Its records that wait for a worker.
    pub available: i64,
}

/// The rises of `records.lost`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Losses {
    /// What it was when it was last known.
    pub noted: i64,
    /// By how much it has risen. This is 0 again after a day without a rise.
    pub recent: i64,
    /// When it was last seen to rise.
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
    /// Waiting for a retry, or for the time that the producer asked for.
    pub delayed: i64,
    /// Behind another record of their key, or in an open transaction.
    pub blocked: i64,
    /// Waiting for their dead letter to be written.
    pub archiving: i64,
    /// Accepted, since the group began to track their topic.
    pub acknowledged: i64,
    /// Given up on, with or without a dead letter.
    pub archived: i64,
    /// Those of the archived that were copied to the dead-letter topic.
    pub dead_lettered: i64,
    /// The dead letters that are neither redriven nor discarded. Absent while that is unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outstanding_letters: Option<i64>,
    /// Those of the archived whose time to live had passed.
    pub expired: i64,
    /// Passed over by an administrator.
    pub skipped: i64,
    /// Deleted before they were settled.
    pub lost: i64,
    /// Never delivered, because a worker started the group past them before it was declared.
    pub before_start: i64,
    /// With a header that was ignored, because its value could not be read or the feature level lacks it.
    pub unreadable_delays: i64,
    /// Not delivered, because an earlier record had their guichet-dedup-id.
    pub duplicates: i64,
    /// Delivered whether or not they were duplicates, because their id could not be used.
    pub unchecked_dedup_ids: i64,
    /// Ids that a partition forgot within their window, because it had too many.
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
