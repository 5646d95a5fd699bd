//! The passwords and SQS secrets of `guichet apply`: a directory with two files for each user.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, ensure};
use rand::distr::{Alphanumeric, SampleString};

/// About 190 bits.
const LENGTH: usize = 32;

/// Makes the file, with a random password, if it is missing.
pub fn of(user: &str, dir: &Path) -> anyhow::Result<String> {
    read_or_make(user, "password", dir, &dir.join(user))
}

/// Likewise. No user's name has a plus sign.
pub fn sqs_secret_of(user: &str, dir: &Path) -> anyhow::Result<String> {
    read_or_make(user, "SQS secret", dir, &dir.join(format!("{user}+sqs")))
}

fn read_or_make(user: &str, what: &str, dir: &Path, file: &Path) -> anyhow::Result<String> {
    match create(dir, file) {
        Ok(()) => eprintln!("note: user {user} has a new {what}, in {}", file.display()),
        Err(_) if file.exists() => {}
        Err(error) => return Err(error).context(format!("cannot make {}", file.display())),
    }
    let text = fs::read_to_string(file).context(format!("cannot read {}", file.display()))?;
    let password = text.trim_end_matches(['\r', '\n']);
    ensure!(
        !password.is_empty() && !password.contains('\n'),
        "{} must hold the {what}, on one line",
        file.display()
    );
    Ok(password.into())
}

fn create(dir: &Path, file: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(file)?;
    writeln!(file, "{}", Alphanumeric.sample_string(&mut rand::rng(), LENGTH))?;
    file.sync_all()
}
