//! The tables of settings in the docs. `tests/run regenerate` writes them.

use std::{env, fs, path::Path};

use guichet_cluster::settings::{Scope, Setting, Values};

const END: &str = "<!-- end of generated table -->";

/// The settings in which a declared group can differ from any other.
fn group_fields() -> String {
    let rows = Scope::Group.settings();
    let mut rows: Vec<_> =
        rows.filter(|row| row.field.is_some() || row.declared_default.is_some()).collect();
    rows.sort_by_key(|row| (row.field.is_none(), row.field.map(|(path, _)| path)));
    let rows = rows.into_iter().map(|row| {
        let field = row.field.map(|(path, _)| code(path)).unwrap_or_default();
        let declared = row.declared_default.unwrap_or(&row.default);
        [field, code(&row.name), code(declared), code(&row.default)]
    });
    table(["Field", "Setting", "Declared group", "Any other"], rows)
}

/// Broker settings that only supply a topic's or group's default or bounds are shown beside those.
fn broker_settings() -> String {
    let others = || Scope::Topic.settings().chain(Scope::Group.settings());
    let rows = (Scope::Broker.settings())
        .filter(|row| !others().any(|other| broker_names(other).contains(&&*row.name)))
        .map(|row| [code(&row.name), default(row), meaning(row)]);
    table(["Setting", "Default", "Meaning"], rows)
}

fn topic_settings() -> String {
    let rows = Scope::Topic.settings().filter(|row| row.has_effect).map(|row| {
        let broker: Vec<_> = broker_names(row).into_iter().map(code).collect();
        [code(&row.name), default(row), meaning(row), broker.join(", ")]
    });
    table(["Setting", "Default", "Meaning", "Broker settings"], rows)
}

/// Those that have a field are in [`group_fields`].
fn group_settings() -> String {
    let rows = Scope::Group.settings().filter(|row| row.field.is_none());
    let rows = rows.map(|row| [code(&row.name), default(row), meaning(row)]);
    table(["Setting", "Default", "Meaning"], rows)
}

/// Each is followed by the broker settings that give its default.
fn topic_settings_without_effect() -> String {
    let rows = Scope::Topic.settings().filter(|row| !row.has_effect);
    let lines = rows.map(|row| {
        let others = broker_names(row).into_iter().filter(|name| *name != row.name.as_str());
        let names: Vec<_> = [row.name.as_str()].into_iter().chain(others).map(code).collect();
        format!("- {}\n", names.join(", "))
    });
    lines.collect()
}

/// Those that take only some values.
fn restricted_broker_settings() -> String {
    let rows = (Scope::Broker.settings_without_default().filter(|row| !row.doc.is_empty()))
        .map(|row| [code(&row.name), row.values.to_string()]);
    table(["Setting", "Values"], rows)
}

/// The others, in a line for each first letter.
fn free_broker_settings() -> String {
    let rows = Scope::Broker.settings_without_default().filter(|row| row.doc.is_empty());
    let names: Vec<_> = rows.map(|row| code(&row.name)).collect();
    names.chunk_by(|a, b| a[..2] == b[..2]).map(|line| format!("- {}\n", line.join(", "))).collect()
}

fn broker_names(row: &Setting) -> Vec<&str> {
    let synonyms = row.synonyms.iter().map(|synonym| synonym.name);
    let bounds = row.bounded_by.iter().flatten().map(String::as_str);
    row.broker_name.as_deref().into_iter().chain(synonyms).chain(bounds).collect()
}

/// A field is explained in `resources.md`. Values that go without saying are left out.
fn meaning(row: &Setting) -> String {
    let text = match row.field {
        Some((path, _)) => format!("Same as `spec.{path}`."),
        None => row.doc.clone(),
    };
    match row.values {
        Values::Bool | Values::Int(..=1, i32::MAX) | Values::Long(..=1, i64::MAX) => text,
        Values::Int(min, max) => format!("{text} From {min} to {max}."),
        Values::Long(min, max) => format!("{text} From {min} to {max}."),
        values => format!("{text} Values: {values}."),
    }
}

fn default(row: &Setting) -> String {
    match row.declared_default.filter(|declared| *declared != row.default) {
        Some(declared) => format!("{}; declared: {}", code(&row.default), code(declared)),
        None => code(&row.default),
    }
}

fn code(text: &str) -> String {
    if text.is_empty() { "empty".into() } else { format!("`{text}`") }
}

fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: String = rows.map(|row| format!("| {} |\n", row.join(" | "))).collect();
    format!("| {} |\n{}|\n{rows}", heading.join(" | "), "|---".repeat(N))
}

#[test]
fn generated_tables_match_the_settings() {
    for (page, name, table) in [
        ("compatibility.md", "broker settings", broker_settings()),
        ("compatibility.md", "topic settings", topic_settings()),
        ("kafka-settings.md", "topic settings", topic_settings_without_effect()),
        ("kafka-settings.md", "restricted broker settings", restricted_broker_settings()),
        ("kafka-settings.md", "free broker settings", free_broker_settings()),
        ("compatibility.md", "group settings", group_settings()),
        ("queues.md", "fields and settings", group_fields()),
    ] {
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(page);
        let mut text = fs::read_to_string(&file).unwrap();
        let marker = format!("<!-- generated: {name} -->\n");
        let start = text.find(&marker).expect(&marker) + marker.len();
        let end = start + text[start..].find(END).expect(END);
        if env::var_os("GUICHET_REGENERATE").is_some() {
            text.replace_range(start..end, &table);
            fs::write(&file, text).unwrap();
        } else {
            assert!(
                text[start..end] == table,
                "docs/{page} is out of date: run tests/run regenerate"
            );
        }
    }
}
