//! The table of settings, and the macro that makes a struct and its rows from one listing.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use guichet_model::FeatureLevel;

use super::{BrokerSettings, GroupSettings, TopicSettings, Values, kafka_broker};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Broker,
    Topic,
    Group,
}

/// How a resource writes the value of a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldType {
    /// A boolean, a number, or one of the words with a capital.
    Plain,
    /// Milliseconds, as `30s`. -1 is `Unlimited`.
    Duration,
    /// Bytes, as `1Gi`.
    Size,
    /// `Earliest`, `Latest`, or a duration back.
    StartFrom,
    /// The resource has code of its own for this field.
    HandWritten,
}

/// A broker setting that says the same as another in a larger unit.
#[derive(Clone, Copy, Debug)]
pub struct Synonym {
    pub name: &'static str,
    pub unit_ms: i64,
}

impl Synonym {
    /// Anything negative means no limit.
    pub(super) fn to_ms(self, value: &str) -> Option<String> {
        Some(value.parse::<i64>().ok()?.saturating_mul(self.unit_ms).max(-1).to_string())
    }

    fn row(self, of: &Setting) -> Setting {
        let default = of.default.parse::<i64>().expect("it counts milliseconds") / self.unit_ms;
        let least = match of.values {
            Values::Long(min, _) => min as i32,
            _ => 0,
        };
        let doc = format!("Gives `{}` where that is not set.", of.name);
        let row = Setting::new(self.name, &default.to_string(), Values::Int(least, i32::MAX), &doc);
        Setting { first_level: FeatureLevel::V2, has_effect: of.has_effect, ..row }
    }
}

#[derive(Clone, Debug)]
pub struct Setting {
    pub name: String,
    pub default: String,
    pub values: Values,
    /// It describes the field too, so it should hold in both notations.
    pub doc: String,
    /// The path below `spec` in a BrokerCluster, Topic or ShareGroup.
    pub field: Option<(&'static str, FieldType)>,
    /// The broker setting that gives the value when the topic or group does not.
    pub broker_name: Option<String>,
    /// The broker settings that stand in for that one, the first before the second.
    pub synonyms: Vec<Synonym>,
    /// Otherwise it is only kept and described back.
    pub has_effect: bool,
    /// The default of a group that a resource declares. `<group>` stands for its id.
    pub declared_default: Option<&'static str>,
    /// The default of a topic that holds dead letters.
    pub dead_letter_default: Option<&'static str>,
    /// The default below a feature level.
    former_default: Option<(FeatureLevel, &'static str)>,
    /// Below this level it cannot be given a value.
    pub(crate) first_level: FeatureLevel,
    /// The only values below a feature level.
    pub(crate) former_values: Option<(FeatureLevel, Values)>,
    /// The broker settings that narrow what a group may choose: the least, then the most.
    pub bounded_by: Option<[String; 2]>,
}

impl Setting {
    pub(super) fn new(name: &str, default: &str, values: Values, doc: &str) -> Self {
        Self {
            name: name.into(),
            default: default.into(),
            values,
            doc: doc.trim().into(),
            field: None,
            broker_name: None,
            synonyms: Vec::new(),
            has_effect: true,
            declared_default: None,
            dead_letter_default: None,
            former_default: None,
            first_level: FeatureLevel::V1,
            former_values: None,
            bounded_by: None,
        }
    }

    pub(super) fn field(self, path: &'static str, type_: FieldType) -> Self {
        Self { field: Some((path, type_)), ..self }
    }

    pub(super) fn broker(self, name: &str) -> Self {
        Self { broker_name: Some(name.into()), ..self }
    }

    pub(super) fn minutes(mut self, name: &'static str) -> Self {
        self.synonyms.push(Synonym { name, unit_ms: 60_000 });
        self
    }

    pub(super) fn hours(mut self, name: &'static str) -> Self {
        self.synonyms.push(Synonym { name, unit_ms: 3_600_000 });
        self
    }

    pub(super) fn without_effect(self) -> Self {
        Self { has_effect: false, ..self }
    }

    /// For values that an older release would take and not heed.
    pub(super) fn narrower_below(self, level: FeatureLevel, values: Values) -> Self {
        Self { former_values: Some((level, values)), ..self }
    }

    pub(super) fn declared(self, default: &'static str) -> Self {
        Self { declared_default: Some(default), ..self }
    }

    pub(super) fn dead_letters(self, default: &'static str) -> Self {
        Self { dead_letter_default: Some(default), ..self }
    }

    pub(super) fn below(self, level: FeatureLevel, default: &'static str) -> Self {
        Self { former_default: Some((level, default)), ..self }
    }

    /// For a feature that starts at `level`. Below it, the value is always `off`.
    pub(super) fn since(self, level: FeatureLevel, off: &'static str) -> Self {
        Self { first_level: level, ..self.below(level, off) }
    }

    pub fn default_depends_on_level(&self) -> bool {
        self.former_default.is_some()
    }

    pub(super) fn default_at(&self, level: FeatureLevel) -> &str {
        match self.former_default {
            Some((until, default)) if level < until => default,
            _ => &self.default,
        }
    }

    /// `share.x` gets its default from `group.share.x`, and its bounds from `group.share.min.x` and
    /// `group.share.max.x`.
    pub(super) fn bounded(self) -> Self {
        let bound = |which| format!("group.{}", self.name.replacen('.', which, 1));
        let bounded_by = Some([bound(".min."), bound(".max.")]);
        Self { broker_name: Some(format!("group.{}", self.name)), bounded_by, ..self }
    }

    /// The broker settings that this setting of a topic or group brings with it.
    fn broker_rows(&self, scope: Scope) -> Vec<Self> {
        let name = &self.name;
        let doc = format!("The default of a {scope}'s `{name}`.");
        let mut rows = Vec::new();
        if let Some(broker_name) = &self.broker_name {
            let row = Self {
                synonyms: self.synonyms.clone(),
                has_effect: self.has_effect,
                first_level: self.first_level,
                former_values: self.former_values,
                ..Self::new(broker_name, &self.default, self.values, &doc)
            };
            rows.extend(self.synonyms.iter().map(|synonym| synonym.row(&row)));
            rows.push(row);
        }
        if let (Some([least, most]), Values::Int(min, max)) = (&self.bounded_by, self.values) {
            for (row, default, word) in [(least, min, "least"), (most, max, "greatest")] {
                let doc = format!("The {word} `{name}` that a group may be given.");
                rows.push(Self::new(row, &default.to_string(), self.values, &doc));
            }
        }
        rows
    }
}

type Table = BTreeMap<String, Setting>;

fn table(rows: impl IntoIterator<Item = Setting>) -> Table {
    rows.into_iter().map(|row| (row.name.clone(), row)).collect()
}

static TOPIC: LazyLock<Table> = LazyLock::new(|| table(TopicSettings::rows()));
static GROUP: LazyLock<Table> = LazyLock::new(|| table(GroupSettings::rows()));
static BROKER: LazyLock<Table> = LazyLock::new(|| {
    let brought = |scope: Scope| scope.settings().flat_map(move |row| row.broker_rows(scope));
    let own = BrokerSettings::rows().into_iter();
    table(own.chain(brought(Scope::Topic)).chain(brought(Scope::Group)))
});
static KAFKA_BROKER: LazyLock<Table> = LazyLock::new(|| table(kafka_broker::rows()));

impl Scope {
    fn table(self) -> &'static Table {
        match self {
            Self::Broker => &BROKER,
            Self::Topic => &TOPIC,
            Self::Group => &GROUP,
        }
    }

    /// In the order of their names.
    pub fn settings(self) -> impl Iterator<Item = &'static Setting> {
        self.table().values()
    }

    /// Kafka's settings for parts that Guichet does not have. They have no default here, and are
    /// described only once they are set.
    pub fn settings_without_default(self) -> impl Iterator<Item = &'static Setting> {
        (self == Self::Broker).then(|| KAFKA_BROKER.values()).into_iter().flatten()
    }

    pub fn find(self, name: &str) -> Option<&'static Setting> {
        self.table().get(name).or_else(|| KAFKA_BROKER.get(name).filter(|_| self == Self::Broker))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Broker => "broker",
            Self::Topic => "topic",
            Self::Group => "group",
        })
    }
}

/// A row is: its doc, `field: Type = ("name", "default", values)`, and any of the modifiers above.
///
/// Rows under `facts` have no field. They admit only values that are true of Guichet as it is, or
/// are `.without_effect()`.
macro_rules! settings {
    (
        $(#[$meta:meta])*
        pub struct $struct:ident {$(
            $(#[doc = $doc:literal])+
            $field:ident: $type:ty = ($name:expr, $default:expr, $values:expr)
                $(.$modifier:ident($($argument:expr),*))*;
        )*}
        facts {$(
            $(#[doc = $fact_doc:literal])+
            ($fact:expr, $fact_default:expr, $fact_values:expr)
                $(.$fact_modifier:ident($($fact_argument:expr)?))*;
        )*}
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $struct {
            $($(#[doc = $doc])+ pub $field: $type,)*
        }

        impl $struct {
            pub(super) fn rows() -> Vec<super::Setting> {
                vec![
                    $(super::Setting::new($name, $default, $values, concat!($($doc),+))
                        $(.$modifier($($argument),*))*,)*
                    $(super::Setting::new($fact, $fact_default, $fact_values, concat!($($fact_doc),+))
                        $(.$fact_modifier($($fact_argument)?))*,)*
                ]
            }

            pub fn resolve(layers: &super::Layers<'_>) -> Self {
                Self { $($field: layers.resolve($name),)* }
            }
        }
    };
}
pub(super) use settings;
