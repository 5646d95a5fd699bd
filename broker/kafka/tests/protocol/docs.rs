//! The table of APIs in the docs is generated from the code.

use std::collections::BTreeMap;
use std::fs;

use guichet_kafka::apis::SERVED;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/compatibility.md");
const START: &str = "<!-- generated: APIs -->\n";
const END: &str = "<!-- end of generated table -->";

/// A row for each limit on the size of a request.
fn apis() -> String {
    let mut by_size: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for api in SERVED.iter() {
        let versions = match (api.versions.start(), api.versions.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        let entry = format!("{:?} {versions}", api.key);
        by_size.entry(api.max_request_bytes >> 10).or_default().push(entry);
    }
    let mut table = "| Largest request | APIs and versions |\n|---|---|\n".to_owned();
    for (kib, mut apis) in by_size.into_iter().rev() {
        let size = if kib < 1024 { format!("{kib} KiB") } else { format!("{} MiB", kib >> 10) };
        apis.sort();
        table += &format!("| {size} | {} |\n", apis.join(", "));
    }
    table
}

#[test]
fn generated_table_of_apis_is_current() {
    let written = fs::read_to_string(PAGE).unwrap();
    let mut current = written.clone();
    let start = current.find(START).expect(START) + START.len();
    let end = start + current[start..].find(END).expect(END);
    current.replace_range(start..end, &apis());
    if std::env::var_os("GUICHET_REGENERATE").is_some() {
        fs::write(PAGE, &current).unwrap();
    } else {
        assert!(current == written, "run `tests/run regenerate`");
    }
}
