//! The resources against the tables of settings. Nothing here names a setting, so each new one is
//! tested as it is added.

use guichet_cluster::settings::{FieldType, Overrides, Scope, Setting, Values};
use guichet_crds::manifest::{Manifests, Problem};
use guichet_crds::{BrokerClusterSpec, ShareGroupSpec, definitions};
use serde_json::{Value, json};

struct Kind {
    name: &'static str,
    scope: Scope,
    least: Value,
    /// The fields that are no settings.
    others: &'static str,
}

fn kinds() -> [Kind; 3] {
    [
        Kind {
            name: "BrokerCluster",
            scope: Scope::Broker,
            least: json!({"replicas": 1, "storage": {"size": "1Gi"}}),
            others: "archive config external http image networkPolicy podTemplate rackLabel \
                     reconcilePaused replicas resources restoreFrom security storage tenants upgrade",
        },
        Kind {
            name: "Topic",
            scope: Scope::Topic,
            least: json!({"clusterRef": {"name": "main"}, "partitions": 1}),
            others: "clusterRef config deletionPolicy partitions replicationFactor topicName",
        },
        Kind {
            name: "ShareGroup",
            scope: Scope::Group,
            least: json!({"clusterRef": {"name": "main"}, "topics": ["orders"]}),
            others: "autoscale clusterRef deadLetter.enabled deletionPolicy groupId topics",
        },
    ]
}

impl Kind {
    fn fields(&self) -> impl Iterator<Item = (&'static Setting, &'static str, FieldType)> {
        self.scope.settings().filter_map(|row| row.field.map(|(path, type_)| (row, path, type_)))
    }

    fn schema(&self, path: &str) -> Value {
        let definition = definitions().into_iter().find(|it| it.spec.names.kind == self.name);
        let root = json!(definition.unwrap().spec.versions[0].schema)["openAPIV3Schema"].take();
        path.split('.').fold(root, |mut object, name| object["properties"][name].take())
    }

    /// The settings that are sent for a resource with this field, or the field that is refused.
    fn declare(&self, path: &str, value: &Value) -> Result<Overrides, String> {
        let mut spec = self.least.clone();
        *path.split('.').fold(&mut spec, |object, name| &mut object[name]) = value.clone();
        let document = json!({
            "apiVersion": "guichet.dev/v1", "kind": self.name, "metadata": {"name": "main"},
            "spec": spec,
        });
        let mut read = Manifests::default();
        read.add("a.json", &document.to_string()).map_err(|error| match error.problem {
            Problem::Invalid { error, .. } => error.field,
            other => panic!("{other}"),
        })?;
        Ok(match self.scope {
            Scope::Broker => {
                let defaults = BrokerClusterSpec::default_settings();
                read.cluster.unwrap().declaration_over(&defaults).settings
            }
            Scope::Topic => read.topics[0].declaration().settings,
            Scope::Group => {
                read.share_groups[0].declaration_over(&ShareGroupSpec::default_settings()).settings
            }
        })
    }
}

/// Values as a resource writes them, each with what it is to the brokers: all the words of a row,
/// or its bounds and what lies just beyond them.
fn samples(values: Values, type_: FieldType) -> Vec<(Value, String)> {
    let around = |min: i64, max: i64| {
        [min.checked_sub(1), Some(min), Some(max), max.checked_add(1)].into_iter().flatten()
    };
    let pairs =
        |pairs: &[(&str, &str)]| pairs.iter().map(|it| (json!(it.0), it.1.into())).collect();
    match (type_, values) {
        (_, Values::Int(min, max)) => samples(Values::Long(min.into(), max.into()), type_),
        (_, Values::Count(max)) => samples(Values::Int(1, max), type_),
        (FieldType::Duration, Values::Long(-1, _)) => pairs(&[("Unlimited", "-1"), ("0s", "0")]),
        (FieldType::Duration, Values::Long(min, max)) => {
            around(min, max).map(|ms| (json!(format!("{ms}ms")), ms.to_string())).collect()
        }
        (FieldType::Size, _) => pairs(&[("1", "1"), ("8192Pi", &i64::MAX.to_string())]),
        (FieldType::StartFrom, _) => {
            pairs(&[("Latest", "latest"), ("1m", "by_duration:PT60.000S"), ("Soon", "soon")])
        }
        (FieldType::HandWritten, _) => pairs(&[("a-name", "a-name"), ("a name", "a name")]),
        (_, Values::Long(min, max)) => {
            around(min, max).map(|n| (json!(n), n.to_string())).collect()
        }
        (_, Values::Double(min, max)) => {
            [min - 0.5, min, max, max + 0.5].map(|n| (json!(n), n.to_string())).into()
        }
        (_, Values::Bool) => [true, false].map(|it| (json!(it), it.to_string())).into(),
        (_, Values::OneOf(words)) => {
            let capitalised = |part: &str| part[..1].to_uppercase() + &part[1..];
            let written = |word: &str| word.split('_').map(capitalised).collect::<String>();
            let words = words.iter().chain(&["other"]);
            words.map(|word| (json!(written(word)), (*word).into())).collect()
        }
        other => panic!("add samples for {other:?}"),
    }
}

#[test]
fn a_field_takes_the_values_that_its_setting_takes() {
    for kind in kinds() {
        for (row, path, type_) in kind.fields() {
            let schema = kind.schema(&format!("spec.{path}"));
            for (written, meant) in samples(row.values, type_) {
                let expected = row.values.normalise(&meant).ok_or(format!("spec.{path}"));
                let sent = kind.declare(path, &written).map(|sent| sent[&row.name].clone());
                assert_eq!(sent, expected, "{path}: {written}");
                if let Some(number) = written.as_f64() {
                    let [min, max] = ["minimum", "maximum"].map(|it| schema[it].as_f64().unwrap());
                    assert_eq!((min..=max).contains(&number), sent.is_ok(), "{path}: {written}");
                }
                if let Some(choices) = schema["enum"].as_array() {
                    assert_eq!(choices.contains(&written), sent.is_ok(), "{path}: {written}");
                }
            }
        }
    }
}

/// A default is not sent, so the brokers must come to the same value by themselves.
#[test]
fn the_default_of_a_field_is_what_the_brokers_take_without_it() {
    for kind in kinds() {
        for (row, path, _) in kind.fields() {
            let default = &kind.schema(&format!("spec.{path}"))["default"];
            let sent = kind.declare(path, default).unwrap().remove(&row.name);
            assert_eq!(sent, kind.declare(path, &Value::Null).unwrap().remove(&row.name), "{path}");
            if !default.is_null() {
                // No setting of the cluster may stand in for it.
                let plain = row.broker_name.is_none().then_some(&*row.default);
                assert_eq!(sent.as_deref(), row.declared_default.or(plain), "{path}");
            }
        }
    }
}

#[test]
fn a_spec_has_no_setting_of_its_own() {
    fn unexplained(path: &str, schema: &Value, known: &[&str]) -> Vec<String> {
        match schema["properties"].as_object() {
            _ if known.contains(&path) => Vec::new(),
            Some(fields) if schema["description"].is_string() => (fields.iter())
                .flat_map(|(name, field)| {
                    unexplained(format!("{path}.{name}").trim_start_matches('.'), field, known)
                })
                .collect(),
            _ => vec![path.into()],
        }
    }
    for kind in kinds() {
        let fields = kind.fields().map(|(_, path, _)| path);
        let known: Vec<_> = fields.chain(kind.others.split_whitespace()).collect();
        let found = unexplained("", &kind.schema("spec"), &known);
        assert!(found.is_empty(), "{found:?} of {} need a row, or a description", kind.name);
    }
}

#[test]
fn a_wrong_field_inside_an_object_is_named() {
    for kind in kinds() {
        for (object, _) in kind.fields().filter_map(|(_, path, _)| path.split_once('.')) {
            assert_eq!(kind.declare(object, &json!(5)), Err(format!("spec.{object}")));
            assert_eq!(kind.declare(object, &json!({"x": 5})), Err(format!("spec.{object}.x")));
        }
    }
}
