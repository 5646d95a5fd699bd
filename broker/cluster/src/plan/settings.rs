use std::collections::BTreeSet;

use guichet_model::{ErrorCode, FeatureLevel, Refusal};

use super::check_group_id;
use crate::limits::MAX_SETTING_BYTES;
use crate::settings::{
    BrokerSettings, Edit, GroupSettings, Layers, Overrides, RATE_LIMIT_PER, RATE_LIMIT_RECORDS,
    Resource, Role, Scope, Setting, TopicSettings, Values, is_move_throttle, list_items,
    why_refused,
};
use crate::stored::{self, SettingsEdit, command::Kind};
use crate::{Command, Metadata, check_topic_name};

static NONE: Overrides = Overrides::new();

impl Metadata {
    /// Where a resource's settings come from. Any group id will do, as in Kafka.
    pub fn layers(&self, resource: Resource<'_>) -> Result<Layers<'_>, Refusal> {
        Ok(match resource {
            Resource::Cluster | Resource::Broker => {
                self.settings.layers(Scope::Broker, self.overrides())
            }
            Resource::Topic(name) => {
                let topic = self.named_topic(name)?;
                Layers { role: topic.role(), ..self.new_topic_layers(&topic.overrides) }
            }
            Resource::Group(id) => {
                check_group_id(id)?;
                let group = self.group(id);
                let own = group.map_or(&NONE, |group| &group.overrides);
                let role = group.map_or(Role::Plain, |group| group.role());
                Layers { role, ..self.settings.layers(Scope::Group, own) }
            }
        })
    }

    /// Of a topic that would be created with these settings.
    pub fn new_topic_layers<'a>(&'a self, own: &'a Overrides) -> Layers<'a> {
        self.settings.layers(Scope::Topic, own)
    }

    /// Changes the settings that are named, and leaves the others.
    pub fn plan_edits(
        &self,
        resource: Resource<'_>,
        edits: &[(&str, Edit<'_>)],
    ) -> Result<Option<Command>, Refusal> {
        let layers = self.layers(resource)?;
        let mut wanted = layers.own.clone();
        let mut seen = BTreeSet::new();
        for &(name, edit) in edits {
            if !seen.insert(name) {
                return Err(ErrorCode::InvalidRequest.because(format!("{name} is altered twice")));
            }
            match edited(&layers, name, edit)? {
                Some(value) => wanted.insert(name.into(), value),
                None => wanted.remove(name),
            };
        }
        self.plan_settings(resource, &wanted)
    }

    /// Makes these the resource's only settings.
    pub fn plan_settings(
        &self,
        resource: Resource<'_>,
        wanted: &Overrides,
    ) -> Result<Option<Command>, Refusal> {
        let Some(edit) = self.layers(resource)?.edit_to(wanted)? else { return Ok(None) };
        let kind = match resource {
            Resource::Cluster => Kind::AlterCluster(edit),
            Resource::Broker
                if edit.set.keys().chain(&edit.remove).all(|name| is_move_throttle(name)) =>
            {
                Kind::AlterCluster(edit)
            }
            Resource::Broker => {
                return Err(ErrorCode::InvalidRequest.because(
                    "all brokers share their settings: alter the default broker (--entity-default)",
                ));
            }
            Resource::Topic(name) => Kind::AlterTopic(stored::AlterTopic {
                id: Some(self.named_topic(name)?.id.0.into()),
                settings: Some(edit),
                ..Default::default()
            }),
            Resource::Group(id) => Kind::AlterGroup(stored::AlterGroup {
                group: id.into(),
                settings: Some(edit),
                ..Default::default()
            }),
        };
        Ok(Some(Command(kind)))
    }

    /// As [`Self::plan_settings`] for the cluster, but a throttle that a tool has set stays.
    pub fn plan_declared_settings(&self, declared: Overrides) -> Result<Option<Command>, Refusal> {
        self.plan_settings(Resource::Cluster, &keeping_throttles(declared, self.overrides()))
    }
}

pub(super) fn keeping_throttles(mut declared: Overrides, current: &Overrides) -> Overrides {
    for (name, value) in current.iter().filter(|(name, _)| is_move_throttle(name)) {
        declared.entry(name.clone()).or_insert_with(|| value.clone());
    }
    declared
}

fn edited(layers: &Layers<'_>, name: &str, edit: Edit<'_>) -> Result<Option<String>, Refusal> {
    let list = || match layers.setting(name)? {
        setting @ Setting { values: Values::ListOf(_), .. } => Ok(layers.value(setting)),
        _ => Err(invalid(format!("{name} is not a list, so it can only be set or deleted"))),
    };
    Ok(match edit {
        Edit::Set(value) => Some(value.into()),
        Edit::Delete => None,
        Edit::Append(items) => Some(format!("{},{items}", list()?)),
        Edit::Subtract(items) => {
            let list = list()?;
            let kept =
                list_items(&list).filter(|item| !list_items(items).any(|gone| gone == *item));
            Some(kept.collect::<Vec<_>>().join(","))
        }
    })
}

impl Layers<'_> {
    fn setting(&self, name: &str) -> Result<&'static Setting, Refusal> {
        let scope = self.scope;
        scope.find(name).ok_or_else(|| {
            let reason = why_refused(name).filter(|_| scope == Scope::Broker);
            let reason = reason.map(|it| format!(". {it}")).unwrap_or_default();
            invalid(format!("Guichet has no {scope} setting {name:.200}{reason}"))
        })
    }

    /// The settings as they will be stored, if they are valid one by one and together.
    pub(super) fn checked(&self, wanted: &Overrides) -> Result<Overrides, Refusal> {
        let mut checked = Overrides::new();
        for (name, value) in wanted {
            // What is in force stays valid, whatever bounds or release have come since.
            let in_force = self.own.get(name) == Some(value);
            let value = if in_force { value.clone() } else { self.checked_value(name, value)? };
            checked.insert(name.clone(), value);
        }
        match self.scope {
            Scope::Broker => check_broker(&checked, self.level)?,
            Scope::Topic => check_topic(&Layers { own: &checked, ..*self })?,
            Scope::Group => check_group(&Layers { own: &checked, ..*self })?,
        }
        Ok(checked)
    }

    pub(super) fn edit_to(&self, wanted: &Overrides) -> Result<Option<SettingsEdit>, Refusal> {
        let mut set = self.checked(wanted)?;
        let remove: Vec<_> =
            self.own.keys().filter(|name| !set.contains_key(*name)).cloned().collect();
        set.retain(|name, value| self.own.get(name) != Some(value));
        Ok((!set.is_empty() || !remove.is_empty()).then_some(SettingsEdit { set, remove }))
    }

    fn checked_value(&self, name: &str, value: &str) -> Result<String, Refusal> {
        let setting = self.setting(name)?;
        if self.level < setting.first_level {
            let (needed, level) = (setting.first_level, self.level);
            let field = setting.field.map(|(path, _)| format!(" ({path})")).unwrap_or_default();
            return Err(invalid(format!(
                "{name}{field} needs feature level {needed}, and the cluster is at level {level}"
            )));
        }
        if value.len() > MAX_SETTING_BYTES {
            return Err(invalid(format!("{name} is longer than {MAX_SETTING_BYTES} bytes")));
        }
        let values = match (setting.values, &setting.bounded_by) {
            (Values::Int(min, max), Some([least, most])) => {
                let bound = |name| self.cluster.get(name).and_then(|bound| bound.parse().ok());
                Values::Int(bound(least).unwrap_or(min), bound(most).unwrap_or(max))
            }
            (values, _) => values,
        };
        let shown = &value[..value.floor_char_boundary(200)];
        let normalised = values.normalise(value).ok_or_else(|| {
            let message = format!("{name} must be {values}, not {shown:?}. {}", setting.doc);
            invalid(message.trim_end().into())
        })?;
        match setting.former_values {
            Some((needed, former)) if self.level < needed && former.normalise(value).is_none() => {
                Err(invalid(format!(
                    "{name}={shown} needs feature level {needed}, and the cluster is at level {}",
                    self.level
                )))
            }
            _ => Ok(normalised),
        }
    }
}

fn check_broker(own: &Overrides, level: FeatureLevel) -> Result<(), Refusal> {
    let layers =
        |scope, layer| Layers { scope, own: layer, cluster: own, role: Role::Plain, level };
    let settings = BrokerSettings::resolve(&layers(Scope::Broker, own));
    require(
        settings.default_replication_factor != Some(0),
        "default.replication.factor cannot be 0",
    )?;
    require(
        settings.classic_min_session_timeout_ms <= settings.classic_max_session_timeout_ms,
        "group.min.session.timeout.ms cannot exceed group.max.session.timeout.ms",
    )?;
    check_topic(&layers(Scope::Topic, &NONE))?;
    check_group(&layers(Scope::Group, &NONE))
}

fn check_topic(layers: &Layers<'_>) -> Result<(), Refusal> {
    let settings = TopicSettings::resolve(layers);
    require(
        settings.min_compaction_lag_ms <= settings.max_compaction_lag_ms,
        "min.compaction.lag.ms cannot exceed max.compaction.lag.ms",
    )
}

fn check_group(layers: &Layers<'_>) -> Result<(), Refusal> {
    let settings = GroupSettings::resolve(layers);
    require(
        settings.share_heartbeat_interval_ms < settings.share_session_timeout_ms,
        "share.heartbeat.interval.ms must be less than share.session.timeout.ms",
    )?;
    require(
        settings.consumer_heartbeat_interval_ms < settings.consumer_session_timeout_ms,
        "consumer.heartbeat.interval.ms must be less than consumer.session.timeout.ms",
    )?;
    if layers.own.contains_key(RATE_LIMIT_PER) && !layers.own.contains_key(RATE_LIMIT_RECORDS) {
        return Err(invalid(format!(
            "{RATE_LIMIT_PER} (rateLimit.per) limits nothing without {RATE_LIMIT_RECORDS} (rateLimit.records)"
        )));
    }
    match settings.dead_letter_topic.as_deref().map(check_topic_name) {
        Some(Err(fault)) => {
            Err(invalid(format!("the dead-letter topic needs another name: {fault}")))
        }
        _ => Ok(()),
    }
}

fn require(holds: bool, rule: &str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(invalid(rule.into())) }
}

fn invalid(message: String) -> Refusal {
    ErrorCode::InvalidConfig.because(message)
}
