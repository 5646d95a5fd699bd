//! `guichet verify`: checks a stopped broker's data directory.

use std::path::PathBuf;

use anyhow::ensure;
use guichet_log::{Verified, Verifier};

use crate::output::{printable, say};

#[derive(clap::Args)]
pub struct Args {
    /// The directory of a broker that is not running. Nothing in it is changed
    #[arg(long, env = "GUICHET_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let verifier = Verifier::open(&args.data_dir)?;
    let identity = verifier.identity();
    let cluster = printable(identity.cluster_id.as_deref().unwrap_or("none"));
    say(format!("broker {}, disk {}, cluster {cluster}", identity.broker, identity.disk_id))?;
    let logs = verifier.logs()?;
    let mut failures = 0;
    for log in &logs {
        let verdict = verifier.verify(*log).map(describe).unwrap_or_else(|error| {
            failures += 1;
            format!("FAILED: {}", printable(error.to_string()))
        });
        say(format!("log {log}: {verdict}"))?;
    }
    ensure!(failures == 0, "{failures} of {} logs failed the check", logs.len());
    Ok(say(format!("all {} logs are sound", logs.len()))?)
}

fn describe(Verified { entries, records, bytes, torn_bytes, .. }: Verified) -> String {
    let sound = format!("ok, {entries} entries, {records} records, {bytes} bytes");
    match torn_bytes {
        0 => sound,
        _ => format!("{sound}, and {torn_bytes} never synced, which the next start cuts off"),
    }
}
