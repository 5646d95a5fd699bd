//! The APIs by which Kafka's admin clients and tools manage topics, settings, placement and users.

pub(crate) mod acls;
pub(crate) mod alter_configs;
pub(crate) mod create_partitions;
pub(crate) mod create_topics;
pub(crate) mod credentials;
pub(crate) mod declined;
pub(crate) mod delete_topics;
pub(crate) mod describe_cluster;
pub(crate) mod describe_configs;
pub(crate) mod describe_log_dirs;
pub(crate) mod describe_topic_partitions;
pub(crate) mod elect_leaders;
pub(crate) mod quotas;
pub(crate) mod reassignments;
mod resources;

use std::collections::BTreeSet;
use std::time::Duration;

use guichet_cluster::Users;
use guichet_model::{BrokerId, ErrorCode, Refusal};

use crate::convert::millis;

/// Kafka's election tool gives up on a request after 15 s, whatever timeout it names in it.
const LONGEST_WAIT: Duration = Duration::from_secs(12);

/// How long to wait for leaders: short of the client's timeout, so that the reply is still read.
fn patience(timeout_ms: i32) -> Duration {
    (millis(timeout_ms) * 3 / 4).min(LONGEST_WAIT)
}

/// What a request names more than once. Kafka acts on none of those.
struct Repeated<K>(BTreeSet<K>);

impl<K: Ord + Clone> Repeated<K> {
    fn among(keys: impl IntoIterator<Item = K>) -> Self {
        let mut seen = BTreeSet::new();
        Self(keys.into_iter().filter(|key| !seen.insert(key.clone())).collect())
    }

    fn check(&self, key: &K) -> Result<(), Refusal> {
        if self.0.contains(key) {
            return Err(ErrorCode::InvalidRequest.because("the request names this more than once"));
        }
        Ok(())
    }
}

fn broker_ids(ids: &[i32]) -> Result<Vec<BrokerId>, Refusal> {
    let unknown = |id| {
        ErrorCode::InvalidReplicaAssignment.because(format!("broker {id} is not in the cluster"))
    };
    ids.iter().map(|&id| id.try_into().map(BrokerId).map_err(|_| unknown(id))).collect()
}

/// Says where a change to a user is made instead.
fn edit_the_resource(users: &Users, name: Option<&str>) -> String {
    match name.and_then(|name| users.get(name)) {
        Some(user) => format!(
            "user {} is declared by a BrokerUser ({}): change that resource instead",
            user.name, user.owner.name
        ),
        None => "users and their rights come from BrokerUser resources: apply one instead".into(),
    }
}
