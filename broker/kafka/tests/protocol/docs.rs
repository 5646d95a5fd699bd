//! The tables of APIs and settings in the docs are generated from the code.

use std::fs;

use guichet_cluster::settings::{Scope, Setting};
use guichet_kafka::apis::SERVED;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/compatibility.md");
const END: &str = "<!-- end of generated table -->";

fn apis() -> String {
    let mut apis: Vec<_> = SERVED.iter().collect();
    apis.sort_by_key(|api| api.key as i16);
    let rows = apis.iter().map(|api| {
        let versions = match (api.versions.start(), api.versions.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        let size = match api.max_request_bytes >> 10 {
            kib @ ..1024 => format!("{kib} KiB"),
            kib => format!("{} MiB", kib >> 10),
        };
        [format!("{:?}", api.key), (api.key as i16).to_string(), versions, size]
    });
    table(["API", "Key", "Versions", "Largest request"], rows)
}

/// Broker settings that only supply a topic's or group's default or bounds are shown beside those.
fn broker_settings() -> String {
    let others = || Scope::Topic.settings().chain(Scope::Group.settings());
    let rows = (Scope::Broker.settings())
        .filter(|row| !others().any(|other| broker_names(other).contains(&&row.name)))
        .map(|row| [code(&row.name), default(row), row.values.to_string(), row.doc.clone()]);
    table(["Setting", "Default", "Values", "Meaning"], rows)
}

fn settings(scope: Scope) -> String {
    let rows = scope.settings().map(|row| {
        let broker: Vec<_> = broker_names(row).into_iter().map(|name| code(name)).collect();
        [code(&row.name), default(row), row.values.to_string(), row.doc.clone(), broker.join(", ")]
    });
    table(["Setting", "Default", "Values", "Meaning", "Broker settings"], rows)
}

fn broker_names(row: &Setting) -> Vec<&String> {
    row.broker_name.iter().chain(row.bounded_by.iter().flatten()).collect()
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
fn the_tables_of_apis_and_settings_are_current() {
    let written = fs::read_to_string(PAGE).unwrap();
    let mut current = written.clone();
    let tables = [
        ("APIs", apis()),
        ("broker settings", broker_settings()),
        ("topic settings", settings(Scope::Topic)),
        ("group settings", settings(Scope::Group)),
    ];
    for (name, table) in tables {
        let marker = format!("<!-- generated: {name} -->\n");
        let start = current.find(&marker).expect(&marker) + marker.len();
        let end = start + current[start..].find(END).expect(END);
        current.replace_range(start..end, &table);
    }
    if std::env::var_os("GUICHET_UPDATE_DOCS").is_some() {
        fs::write(PAGE, &current).unwrap();
    } else {
        assert!(current == written, "run `GUICHET_UPDATE_DOCS=1 cargo test -p guichet-kafka docs`");
    }
}
