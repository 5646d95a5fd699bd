//! `guichet archive`: lists and verifies points without a cluster, and restores a topic into one.

mod flags;
mod topic;

use std::path::PathBuf;

use anyhow::ensure;
use guichet_archive::{Archive, Manifest};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::on_call::{disks::size, time};
use crate::output::{Table, json, list, printable, say};
pub use flags::ArchiveFlags;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the newest points and the oldest
    List {
        #[command(flatten)]
        point: Point,
        /// The most to show
        #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
        limit: usize,
    },
    /// Read every byte that a restore would, and check it
    Verify(Point),
    /// Bring a deleted topic back into a running cluster, from that cluster's archive
    RestoreTopic(topic::Args),
}

#[derive(clap::Args)]
pub struct Point {
    /// The archive, as in s3://BUCKET/PATH
    #[arg(env = "GUICHET_ARCHIVE")]
    url: String,
    /// The store's keys, one in each file
    #[arg(long, env = "GUICHET_ARCHIVE_KEYS", value_name = "DIR")]
    keys: Option<PathBuf>,
    /// Use the login that the cloud gives this pod or machine
    #[arg(long, env = "GUICHET_ARCHIVE_POD_IDENTITY")]
    pod_identity: bool,
    /// The last point that is not after this time, which has a zone [default: the newest]
    #[arg(long, value_name = "TIME", value_parser = time::with_zone)]
    time: Option<Timestamp>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Point {
    async fn read(&self) -> anyhow::Result<(Archive, Manifest)> {
        let archive = flags::locate(&self.url, self.keys.clone(), self.pod_identity)?.open()?;
        let (manifest, _) = archive.choose(self.time.map(Timestamp::as_millisecond)).await?;
        Ok((archive, manifest))
    }
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::List { point, limit } => list_points(point, limit).await,
        Command::Verify(point) => verify(point).await,
        Command::RestoreTopic(args) => topic::run(args).await,
    }
}

fn describe(manifest: &Manifest) -> Value {
    json!({
        "point": manifest.point,
        "time": format!("{:.3}", manifest.time()),
        "clusterId": manifest.cluster_id,
        "logs": manifest.logs.len(),
        "bytes": manifest.bytes(),
    })
}

async fn list_points(point: Point, limit: usize) -> anyhow::Result<()> {
    let (archive, last) = point.read().await?;
    let mut numbers = archive.points().await?;
    numbers.retain(|it| *it <= last.point);
    let (count, mut shown) = (numbers.len(), Vec::from_iter(numbers.iter().rev().take(limit)));
    shown.extend(numbers.first().filter(|_| count > limit));
    let mut table = Table::new(["POINT", "TIME", "LOGS", "SIZE"]);
    for &number in shown {
        let it = archive.point(number).await?;
        match point.json {
            true => json(&describe(&it))?,
            false => table.add([
                &it.point,
                &format!("{:.3}", it.time()),
                &it.logs.len(),
                &size(it.bytes()),
            ]),
        }
    }
    if !point.json {
        say(format_args!(
            "{table}\n\n{count} points of the cluster {}",
            printable(&last.cluster_id)
        ))?;
    }
    Ok(())
}

async fn verify(point: Point) -> anyhow::Result<()> {
    let (archive, manifest) = point.read().await?;
    let (faults, Manifest { point: number, .. }) = (archive.verify(&manifest).await?, &manifest);
    if point.json {
        let mut described = describe(&manifest);
        described["faults"] = json!(faults);
        json(&described)?;
    } else if faults.is_empty() {
        let (time, size) = (manifest.time(), size(manifest.bytes()));
        say(format_args!(
            "point {number} of {time:.3} is whole: {size} in {} logs",
            manifest.logs.len()
        ))?;
    } else {
        for (fault, logs) in &faults {
            say(printable(format!("{fault}; it has part of {}", list(&Vec::from_iter(logs)))))?;
        }
    }
    ensure!(faults.is_empty(), "point {number} cannot be restored");
    Ok(())
}
