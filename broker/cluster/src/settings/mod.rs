//! The settings of brokers, topics and groups, under Kafka's names where Kafka has them.
//!
//! All are cluster-wide and change without a restart. A value comes from the first of: the topic or
//! group itself, a declared group's defaults, the broker setting that stands in, the default.

mod broker;
mod group;
mod table;
mod topic;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use broker::{BrokerSettings, UndeclaredGroups};
pub(crate) use group::RETAIN_UNSETTLED;
pub use group::{GroupSettings, Ordering, StartFrom};
pub use table::{Scope, Setting};
pub use topic::{CleanupPolicy, TimestampType, TopicSettings};
pub use values::Values;
pub(crate) use values::list_items;

/// Settings that were given a value, by name.
pub type Overrides = BTreeMap<String, String>;

/// Kafka's reassignment tool sets these for the length of a move, and removes them after it. So a
/// declaration that does not mention them leaves them alone.
pub(crate) fn is_move_throttle(name: &str) -> bool {
    name.contains(".replication.throttled.")
}

/// What has settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Cluster,
    /// One broker, which shares the cluster's settings.
    Broker,
    Topic(&'a str),
    Group(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit<'a> {
    Set(&'a str),
    Delete,
    /// Adds to a list.
    Append(&'a str),
    /// Removes from a list.
    Subtract(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The topic or group itself.
    Own,
    /// A broker setting.
    Cluster,
    Default,
}

/// One of the values that a setting could take, with the name under which it was found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub name: &'static str,
    pub value: String,
    pub source: Source,
}

/// Where the values of one broker, topic or group come from.
#[derive(Clone, Copy, Debug)]
pub struct Layers<'a> {
    pub scope: Scope,
    pub own: &'a Overrides,
    pub cluster: &'a Overrides,
    /// The group's id, if a resource declares it.
    pub declared_as: Option<&'a str>,
}

impl Layers<'_> {
    /// The values on offer, the one in force first. The default is always among them.
    pub fn candidates(&self, setting: &'static Setting) -> Vec<Candidate> {
        let candidate = |name, value: &str, source| Candidate { name, value: value.into(), source };
        let source = if self.scope == Scope::Broker { Source::Cluster } else { Source::Own };
        let own = self.own.get(&setting.name).map(|value| candidate(&setting.name, value, source));
        if let (Some(group_id), Some(default)) = (self.declared_as, setting.declared_default) {
            let default = default.replace("<group>", group_id);
            let default = candidate(&setting.name, &default, Source::Default);
            return own.into_iter().chain([default]).collect();
        }
        let broker_name = setting.broker_name.as_deref();
        let cluster = broker_name
            .and_then(|name| Some(candidate(name, self.cluster.get(name)?, Source::Cluster)));
        let default =
            candidate(broker_name.unwrap_or(&setting.name), &setting.default, Source::Default);
        own.into_iter().chain(cluster).chain([default]).collect()
    }

    pub fn value(&self, setting: &'static Setting) -> String {
        self.candidates(setting).swap_remove(0).value
    }

    /// Skips a value that only a later release understands.
    fn resolve<T: values::FromSetting>(&self, name: &str) -> T {
        let setting = self.scope.find(name).expect("each field has a row");
        let mut candidates = self.candidates(setting).into_iter();
        candidates.find_map(|candidate| T::parse(&candidate.value)).expect("each default is valid")
    }
}

/// The broker settings, and what follows from them for topics and groups that set nothing.
#[derive(Debug, PartialEq)]
pub(crate) struct ClusterSettings {
    pub overrides: Overrides,
    pub broker: BrokerSettings,
    pub topic: Arc<TopicSettings>,
    pub group: Arc<GroupSettings>,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self::new(Overrides::new())
    }
}

impl ClusterSettings {
    pub fn new(overrides: Overrides) -> Self {
        let none = Overrides::new();
        let layers = |scope, own| Layers { scope, own, cluster: &overrides, declared_as: None };
        Self {
            broker: BrokerSettings::resolve(&layers(Scope::Broker, &overrides)),
            topic: Arc::new(TopicSettings::resolve(&layers(Scope::Topic, &none))),
            group: Arc::new(GroupSettings::resolve(&layers(Scope::Group, &none))),
            overrides,
        }
    }

    pub fn layers<'a>(&'a self, scope: Scope, own: &'a Overrides) -> Layers<'a> {
        Layers { scope, own, cluster: &self.overrides, declared_as: None }
    }

    pub fn for_topic(&self, own: &Overrides) -> Arc<TopicSettings> {
        if own.is_empty() {
            return self.topic.clone();
        }
        Arc::new(TopicSettings::resolve(&self.layers(Scope::Topic, own)))
    }

    pub fn for_group(&self, id: &str, declared: bool, own: &Overrides) -> Arc<GroupSettings> {
        if own.is_empty() && !declared {
            return self.group.clone();
        }
        let declared_as = declared.then_some(id);
        Arc::new(GroupSettings::resolve(&Layers { declared_as, ..self.layers(Scope::Group, own) }))
    }
}
