//! `guichet recover`.

use std::time::Duration;

use guichet_admin::proto::RecoverRequest;

use crate::output::{printable, say};
use crate::target::Target;

/// The broker waits to see that no election succeeds, and then for every log that it recovers.
const TIMEOUT: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Args {
    /// Go on from each log's best surviving replica. What only the lost ones had is gone, and their
    /// brokers must never start again on their old disks
    #[arg(long)]
    accept_data_loss: bool,
    /// Also start again, empty, the logs of which no copy is left
    #[arg(long, requires = "accept_data_loss")]
    recreate_empty: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { accept_data_loss, recreate_empty, target }: Args) -> anyhow::Result<()> {
    let admin = target.connect()?.with_timeout(TIMEOUT);
    let recovery = admin.recover(RecoverRequest { accept_data_loss, recreate_empty }).await?;
    let with_survivor = match accept_data_loss {
        true => "recovered from a survivor",
        false => "without a majority (--accept-data-loss goes on from a survivor)",
    };
    let without_copy = match recreate_empty {
        true => "started again, empty",
        false => "without any copy (--accept-data-loss --recreate-empty starts them again)",
    };
    if recovery == Default::default() {
        say("no log has lost its majority")?;
    }
    for (fate, logs) in
        [(with_survivor, recovery.with_survivor), (without_copy, recovery.without_copy)]
    {
        if let Some(logs) = logs {
            say(printable(format!("{fate}: {logs}")))?;
        }
    }
    Ok(())
}
