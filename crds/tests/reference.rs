//! The tables in `docs/resources.md`. `tests/run regenerate` writes them.

use std::{env, fs, path::Path};

use guichet_crds::definitions;
use serde_json::Value;

const END: &str = "<!-- End of the generated tables. -->";
/// Kubernetes' own types and Kafka's settings, which are documented elsewhere.
const BORROWED: [&str; 4] =
    ["autoscale.targetRef", "config", "resources", "networkPolicy.clientsFrom"];
/// Fields that several kinds have. The page describes them once, above the tables.
const COMMON: [&str; 3] = ["clusterRef", "conditions", "observedGeneration"];
/// The page says this once for all of a user's rights.
const WILDCARD: &str = " A trailing * matches a prefix.";

struct Field<'a> {
    path: String,
    schema: &'a Value,
    is_required: bool,
}

/// Depth first, and what is required before what is not.
fn fields<'a>(prefix: &str, object: &'a Value) -> Vec<Field<'a>> {
    let required = object["required"].as_array().map_or(&[][..], Vec::as_slice);
    let mut own: Vec<_> = (object["properties"].as_object().into_iter().flatten())
        .filter(|(name, _)| !COMMON.contains(&name.as_str()))
        .map(|(name, schema)| Field {
            path: format!("{prefix}{name}"),
            schema,
            is_required: required.iter().any(|it| it == name),
        })
        .collect();
    own.sort_by_key(|field| (!field.is_required, field.path.clone()));
    let with_parts = |field: Field<'a>| {
        let parts = match field.schema.get("items") {
            _ if BORROWED.contains(&field.path.as_str()) => Vec::new(),
            Some(items) => fields(&format!("{}[].", field.path), items),
            None => fields(&format!("{}.", field.path), field.schema),
        };
        [field].into_iter().chain(parts)
    };
    own.into_iter().flat_map(with_parts).collect()
}

fn literal(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.as_f64().unwrap().to_string(),
        other => other.to_string(),
    }
}

impl Field<'_> {
    fn values(&self) -> String {
        let schema = self.schema;
        if let Some(choices) = schema["enum"].as_array() {
            let choices = choices.iter().filter(|it| !it.is_null());
            return choices.map(|it| format!("`{}`", literal(it))).collect::<Vec<_>>().join(", ");
        }
        let kind = match schema["type"].as_str() {
            None => "size",
            Some("array") => "list",
            _ if schema["format"] == "date-time" => "time",
            _ if schema.get("additionalProperties").is_some() || self.path == "config" => "map",
            Some(other) => other,
        };
        let bound = |names: [&str; 2]| names.iter().find_map(|name| schema.get(name)).map(literal);
        match (bound(["minimum", "minItems"]), bound(["maximum", "maxItems"])) {
            (Some(least), Some(most)) => format!("{kind}, {least} to {most}"),
            (None, Some(most)) => format!("{kind}, up to {most}"),
            _ => kind.into(),
        }
    }

    /// An object's default is that of its fields.
    fn default(&self) -> String {
        match self.schema.get("default").filter(|it| !it.is_object()) {
            Some(value) => format!("`{}`", literal(value)),
            None if self.is_required => "required".into(),
            None => String::new(),
        }
    }

    fn meaning(&self) -> String {
        let text = self.schema["description"].as_str().unwrap_or_default();
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        text.replace(WILDCARD, "").replace('|', "\\|")
    }
}

fn tables(schema: &Value) -> String {
    let mut text = "| `spec` | Values | Default | Meaning |\n|---|---|---|---|\n".to_owned();
    for field in fields("", &schema["properties"]["spec"]) {
        let cells = [field.values(), field.default(), field.meaning()];
        text += &format!("| `{}` | {} |\n", field.path, cells.join(" | "));
    }
    text += "\nIts `status` has:\n\n";
    for field in fields("", &schema["properties"]["status"]) {
        text += &format!("- `{}` ({}): {}\n", field.path, field.values(), field.meaning());
    }
    text
}

#[test]
fn generated_tables_match_the_definitions() {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/resources.md");
    let stored = fs::read_to_string(&file).unwrap();
    let mut page = stored.clone();
    for definition in definitions() {
        let kind = &definition.spec.names.kind;
        let start = format!("<!-- Generated from the definition of {kind}. Do not edit. -->");
        let (before, rest) = page.split_once(&start).unwrap_or_else(|| panic!("add {start}"));
        let (_, after) = rest.split_once(END).expect(END);
        let version = serde_json::to_value(&definition.spec.versions[0]).unwrap();
        let tables = tables(&version["schema"]["openAPIV3Schema"]);
        page = format!("{before}{start}\n\n{tables}\n{END}{after}");
    }
    if env::var_os("GUICHET_REGENERATE").is_some() {
        fs::write(&file, page).unwrap();
    } else {
        assert!(page == stored, "docs/resources.md is out of date: run tests/run regenerate");
    }
}
