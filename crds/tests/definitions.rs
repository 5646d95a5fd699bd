//! After changing a type, run `tests/run regenerate` and commit the result.

use std::{env, fs, path::Path};

use guichet_crds::{definitions, manifest::to_yaml};

#[test]
fn generated_definitions_match_the_types() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../charts/guichet/definitions");
    for definition in definitions() {
        let file = directory.join(format!("{}.yaml", definition.spec.names.plural));
        let generated =
            format!("# Generated from crds/src. Do not edit.\n{}", to_yaml(&definition));
        if env::var_os("GUICHET_REGENERATE").is_some() {
            fs::write(&file, &generated).unwrap();
        }
        assert!(
            fs::read_to_string(&file).unwrap() == generated,
            "{} is out of date: run tests/run regenerate",
            file.display()
        );
    }
}
