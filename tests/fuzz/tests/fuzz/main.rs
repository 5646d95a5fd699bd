//! No input makes a parser panic, and what one accepts can be used.
//!
//! The targets of requests and of private parsers are in their own crates.

mod batches;
mod files;
mod headers;
mod state;
mod text;

use std::fs;
use std::path::Path;

use guichet_log::DataDir;
use guichet_model::BrokerId;
use tempfile::TempDir;

/// It has one of everything that is stored, which makes it the corpus.
const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../formats/0.2.0");

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.file_type().unwrap().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => drop(fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

fn open_fixture() -> (TempDir, DataDir) {
    let home = TempDir::new().unwrap();
    copy(&Path::new(FIXTURE).join("data"), home.path());
    let data = DataDir::open(home.path(), BrokerId(0)).unwrap();
    (home, data)
}
