//! The settings of brokers, topics and groups, under Kafka's names where Kafka has them.
//!
//! All are cluster-wide and change without a restart. A value comes from the first of: the topic or
//! group itself, the defaults of its [`Role`], the broker setting that stands in, the default.
//!
//! A setting is one row in `broker.rs`, `topic.rs` or `group.rs`. The row makes the field of the
//! settings struct, the check of its values and its line in the docs. With `.field(..)` it also
//! makes the field of the Kubernetes resource, in `guichet_crds`.

mod broker;
mod group;
mod kafka_broker;
mod table;
mod topic;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;

use guichet_model::FeatureLevel;

pub use broker::{BrokerSettings, UndeclaredGroups};
pub use group::{DEAD_LETTER_TOPIC, GroupSettings, IsolationLevel, Ordering, StartFrom};
pub(crate) use group::{RATE_LIMIT_PER, RATE_LIMIT_RECORDS, RETAIN_UNSETTLED, START_FROM};
pub(crate) use kafka_broker::why_refused;
pub use table::{FieldType, Scope, Setting, Synonym};
pub use topic::{CleanupPolicy, CompressionType, TimestampType, TopicSettings};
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
    /// In the unit of `name`, if that is not the setting's own.
    pub as_written: Option<String>,
    pub source: Source,
}

/// What gives a topic or group safer defaults than the cluster's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role<'a> {
    Plain,
    /// With the group's id.
    DeclaredGroup(&'a str),
    DeadLetterTopic,
}

/// Whether a value for the topic setting `name` is among these broker settings, in any spelling.
pub(crate) fn is_set_by_cluster(name: &str, cluster: &Overrides) -> bool {
    let setting = Scope::Topic.find(name).expect("it has a row");
    let synonyms = setting.synonyms.iter().map(|synonym| synonym.name);
    setting.broker_name.as_deref().into_iter().chain(synonyms).any(|it| cluster.contains_key(it))
}

impl Role<'_> {
    pub(crate) fn of_topic(holds_dead_letters: bool) -> Self {
        if holds_dead_letters { Self::DeadLetterTopic } else { Self::Plain }
    }

    fn default_of(self, setting: &Setting) -> Option<String> {
        match self {
            Self::Plain => None,
            Self::DeclaredGroup(id) => Some(setting.declared_default?.replace("<group>", id)),
            Self::DeadLetterTopic => setting.dead_letter_default.map(Into::into),
        }
    }
}

/// Where the values of one broker, topic or group come from.
#[derive(Clone, Copy, Debug)]
pub struct Layers<'a> {
    pub scope: Scope,
    pub own: &'a Overrides,
    pub cluster: &'a Overrides,
    pub role: Role<'a>,
    pub level: FeatureLevel,
}

impl<'a> Layers<'a> {
    /// These values over the defaults, for those who do not know the cluster's settings.
    pub fn only(scope: Scope, own: &'a Overrides) -> Self {
        static NONE: Overrides = Overrides::new();
        Self { scope, own, cluster: &NONE, role: Role::Plain, level: FeatureLevel::LATEST }
    }

    /// The values on offer, the one in force first. The default is always among them.
    pub fn candidates(&self, setting: &'static Setting) -> Vec<Candidate> {
        let candidate = |name, value: &str, source| Candidate {
            name,
            value: value.into(),
            as_written: None,
            source,
        };
        let source = if self.scope == Scope::Broker { Source::Cluster } else { Source::Own };
        let own = self.own.get(&setting.name).map(|value| candidate(&setting.name, value, source));
        if let Some(default) = self.role.default_of(setting) {
            let default = candidate(&setting.name, &default, Source::Default);
            return own.into_iter().chain([default]).collect();
        }
        let broker_name = setting.broker_name.as_deref();
        let cluster = broker_name
            .and_then(|name| Some(candidate(name, self.cluster.get(name)?, Source::Cluster)));
        let synonyms = setting.synonyms.iter().filter_map(|synonym| {
            let written = self.cluster.get(synonym.name)?;
            let found = candidate(synonym.name, &synonym.to_ms(written)?, Source::Cluster);
            Some(Candidate { as_written: Some(written.clone()), ..found })
        });
        let default = candidate(
            broker_name.unwrap_or(&setting.name),
            setting.default_at(self.level),
            Source::Default,
        );
        own.into_iter().chain(cluster).chain(synonyms).chain([default]).collect()
    }

    /// The settings that have a value.
    pub fn settings(&self) -> impl Iterator<Item = &'static Setting> {
        let given = self.scope.settings_without_default();
        self.scope.settings().chain(given.filter(|setting| self.own.contains_key(&setting.name)))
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
    pub level: FeatureLevel,
    pub overrides: Overrides,
    pub broker: BrokerSettings,
    pub topic: Arc<TopicSettings>,
    pub group: Arc<GroupSettings>,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self::new(FeatureLevel::V1, Overrides::new())
    }
}

impl ClusterSettings {
    pub fn new(level: FeatureLevel, overrides: Overrides) -> Self {
        let none = Overrides::new();
        let layers =
            |scope, own| Layers { scope, own, cluster: &overrides, role: Role::Plain, level };
        Self {
            broker: BrokerSettings::resolve(&layers(Scope::Broker, &overrides)),
            topic: Arc::new(TopicSettings::resolve(&layers(Scope::Topic, &none))),
            group: Arc::new(GroupSettings::resolve(&layers(Scope::Group, &none))),
            level,
            overrides,
        }
    }

    pub fn layers<'a>(&'a self, scope: Scope, own: &'a Overrides) -> Layers<'a> {
        Layers { scope, own, cluster: &self.overrides, role: Role::Plain, level: self.level }
    }

    pub fn for_topic(&self, role: Role<'_>, own: &Overrides) -> Arc<TopicSettings> {
        if own.is_empty() && role == Role::Plain {
            return self.topic.clone();
        }
        Arc::new(TopicSettings::resolve(&Layers { role, ..self.layers(Scope::Topic, own) }))
    }

    pub fn for_group(&self, role: Role<'_>, own: &Overrides) -> Arc<GroupSettings> {
        if own.is_empty() && role == Role::Plain {
            return self.group.clone();
        }
        Arc::new(GroupSettings::resolve(&Layers { role, ..self.layers(Scope::Group, own) }))
    }
}
