//! What a resource may say, and probably does not mean. The operator makes events of these, and
//! `guichet apply` prints them.

use guichet_cluster::settings::{Layers, Overrides, Scope, TopicSettings};

use crate::{BrokerCluster, Topic};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub reason: &'static str,
    pub note: String,
}

impl BrokerCluster {
    pub fn warnings(&self) -> Vec<Warning> {
        without_effect(Scope::Broker, &self.declaration().settings).into_iter().collect()
    }

    /// Only the operator can tell, since elsewhere the flags of `guichet serve` decide.
    pub fn tenants_warning(&self) -> Option<Warning> {
        (!self.spec.tenants.is_empty() && self.spec.mechanism().is_none()).then(|| Warning {
            reason: "TenantsWithoutLogins",
            note: "This cluster asks for no login. The tenants' resources are confined, but their \
                   clients can use every topic, and no rate limits them."
                .into(),
        })
    }
}

impl Topic {
    /// `cluster` has the broker settings.
    pub fn warnings(&self, cluster: &Overrides) -> Vec<Warning> {
        let own = self.declaration().settings;
        let settings =
            TopicSettings::resolve(&Layers { cluster, ..Layers::only(Scope::Topic, &own) });
        without_effect(Scope::Topic, &own).into_iter().chain(full_too_early(&settings)).collect()
    }
}

fn without_effect(scope: Scope, settings: &Overrides) -> Option<Warning> {
    let is_idle = |name: &&str| scope.find(name).is_some_and(|setting| !setting.has_effect);
    let names: Vec<_> = settings.keys().map(String::as_str).filter(is_idle).collect();
    (!names.is_empty()).then(|| Warning {
        reason: "SettingsWithoutEffect",
        note: format!(
            "These settings are kept, and have no effect in Guichet: {}.",
            names.join(", ")
        ),
    })
}

fn full_too_early(settings: &TopicSettings) -> Option<Warning> {
    let (limit, retention) = settings.max_bytes_per_partition.zip(settings.retention_bytes)?;
    (settings.cleanup_policy.delete && limit <= retention).then(|| Warning {
        reason: "LimitBelowRetention",
        note: format!(
            "maxBytesPerPartition is {limit} bytes, and retention keeps {retention}. So a partition \
             refuses produces before retention by size frees anything. Raise the limit, or lower \
             retention.sizePerPartition."
        ),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn reasons(mut spec: Value, cluster: &[(&str, &str)]) -> Vec<&'static str> {
        (spec["clusterRef"], spec["partitions"]) = (json!({"name": "main"}), json!(1));
        let topic = json!({"metadata": {"name": "orders"}, "spec": spec});
        let topic: Topic = serde_json::from_value(topic).unwrap();
        let cluster = cluster.iter().map(|(name, it)| (name.to_string(), it.to_string())).collect();
        topic.warnings(&cluster).into_iter().map(|warning| warning.reason).collect()
    }

    #[test]
    fn a_limit_is_compared_with_the_retention_in_force() {
        let limited = |config| json!({"maxBytesPerPartition": "1000", "config": config});
        let by_cluster = [("log.retention.bytes", "2000")];
        assert_eq!(reasons(limited(json!({})), &by_cluster), ["LimitBelowRetention"]);
        for harmless in [json!({"retention.bytes": 500}), json!({"cleanup.policy": "compact"})] {
            assert!(reasons(limited(harmless), &by_cluster).is_empty());
        }
        assert!(reasons(limited(json!({})), &[]).is_empty());
    }
}
