//! `guichet pause` and `guichet resume`.

use guichet_admin::proto::PauseRequest;
use serde_json::json;

use super::{patiently, time};
use crate::output::{self, printable, say};
use crate::target::Target;

#[derive(clap::Args)]
pub struct Args {
    /// The share group
    group: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args, paused: bool) -> anyhow::Result<()> {
    let admin = args.target.connect()?;
    // Fails at once if the cluster is not there, which is not worth waiting for.
    admin.describe_broker().await?;
    let request = PauseRequest { group_id: args.group.clone(), paused };
    patiently(|| admin.pause(request.clone())).await?;
    let group = printable(&args.group);
    match (args.json, paused) {
        (true, _) => output::json(&json!({"group": args.group, "paused": paused})),
        (false, true) => say(format_args!("{group} is paused until `guichet resume {group}`")),
        (false, false) => say(format_args!("{group} is resumed")),
    }?;
    Ok(())
}

/// Who paused a group and how long ago, if that was done by a command.
pub fn describe(by: Option<&str>, unix_ms: Option<i64>) -> Option<String> {
    Some(format!("by {} {} ago", by?, time::span(time::now_ms() - unix_ms?)))
}
