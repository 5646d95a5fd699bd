//! `guichet archive restore-topic`.

use std::time::Duration;

use anyhow::bail;
use guichet_admin::founding::CHOOSING_A_POINT;
use guichet_admin::proto::{DescribeRequest, RestoreTopicRequest};
use jiff::Timestamp;
use tokio::time::sleep;

use crate::on_call::{patiently, time};
use crate::output::{printable, say};
use crate::target::Target;

const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    topic: String,
    /// As it was at this time, which has a zone [default: as it was last archived]
    #[arg(long, value_name = "TIME", value_parser = time::with_zone)]
    time: Option<Timestamp>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { topic, time, target }: Args) -> anyhow::Result<()> {
    let (admin, unix_ms) = (target.connect()?, time.map(Timestamp::as_millisecond));
    let patient = target.connect()?.with_timeout(CHOOSING_A_POINT);
    let restored =
        patient.restore_topic(RestoreTopicRequest { name: topic.clone(), unix_ms }).await?;
    eprintln!(
        "the brokers are reading the topic as it was at {}",
        time::instant(restored.point_unix_ms)
    );
    while !patiently(|| admin.describe_topic(DescribeRequest { name: topic.clone() })).await?.usable
    {
        let asked = admin.describe_broker().await.ok().and_then(|it| it.restoring?.trouble);
        if let Some(trouble) = asked {
            bail!("{trouble}. The brokers keep trying; delete the topic to call that off");
        }
        sleep(POLL).await;
    }
    say(printable(format!("restored topic {topic}")))?;
    for group in restored.paused_groups {
        say(printable(format!(
            "share group {group} is paused, as it would repeat later work; `guichet resume` ends that"
        )))?;
    }
    Ok(())
}
