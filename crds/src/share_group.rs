use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ClusterRef, Conditions, DeletionPolicy, FieldError,
    values::{Bounded, GroupId, LockDuration, StartFrom, TopicName},
};

const MAX_TOPICS: usize = 1000;

type DeliveryLimit = Bounded<1, 10_000>;
type InFlightLimit = Bounded<1, 1_000_000>;

/// What the queue should be.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "guichet.dev", version = "v1", kind = "ShareGroup", namespaced)]
#[kube(doc = "A queue: workers with this group id share the records of its topics.")]
#[kube(status = "ShareGroupStatus", category = "guichet", derive = "PartialEq")]
#[serde(rename_all = "camelCase")]
pub struct ShareGroupSpec {
    pub cluster_ref: ClusterRef,
    /// Kafka topic names. They are tracked from now on, before any worker has joined.
    #[schemars(length(min = 1, max = MAX_TOPICS), extend("x-kubernetes-list-type" = "set"))]
    pub topics: Vec<TopicName>,
    /// The workers' `group.id`; by default, the resource's name. It cannot be changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_id: Option<GroupId>,
    /// Earliest, Latest, or a duration back such as 2h. Counts only when a topic is first tracked.
    #[serde(default)]
    pub start_from: StartFrom,
    /// How long a worker may hold a record before it goes to another: 1s to 12h.
    #[serde(default)]
    pub lock_duration: LockDuration,
    /// How many times a record is tried.
    #[serde(default = "DeliveryLimit::of::<5>")]
    pub delivery_limit: DeliveryLimit,
    /// How many records of one partition the workers may hold at once.
    #[serde(default = "InFlightLimit::of::<100_000>")]
    pub max_in_flight_per_partition: InFlightLimit,
    /// What deleting this resource does to the group's record of what is settled.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShareGroupStatus {
    #[serde(default)]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The number of workers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<i64>,
    /// Records that are not settled yet. Absent while a partition does not answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog: Option<i64>,
    /// When the oldest record that is not settled was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_unsettled: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub records: Option<RecordCounts>,
}

/// The number of records in each state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RecordCounts {
    pub available: i64,
    pub acquired: i64,
    pub acknowledged: i64,
    pub archived: i64,
}

impl ShareGroup {
    /// The id that workers use.
    pub fn group_id(&self) -> &str {
        self.spec.group_id.as_deref().or(self.metadata.name.as_deref()).unwrap_or_default()
    }

    /// The rules that span more than one value.
    pub(crate) fn validate(&self) -> Result<(), FieldError> {
        let topics = &self.spec.topics;
        if !(1..=MAX_TOPICS).contains(&topics.len()) {
            let problem = format!("must name between 1 and {MAX_TOPICS} topics");
            return Err(FieldError::new("spec.topics", problem));
        }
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
