//! `guichet dev`: the real brokers, in one process on loopback.

mod cluster;
mod endpoint;
mod home;

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use guichet_crds::manifest::Manifests;
use tracing::level_filters::LevelFilter;

use crate::apply;
use crate::archive::ArchiveFlags;
use crate::output::say;
use crate::process::{self, StopSignals};
pub use cluster::LocalCluster;
pub use endpoint::Endpoint;
pub use home::Home;

pub const DEFAULT_PORT: u16 = 9092;
const DEFAULT_HTTP_PORT: u16 = 9095;
const MAX_BROKERS: u16 = 32;

#[derive(clap::Args)]
pub struct Args {
    /// A manifest in YAML or JSON, or a directory of them. Each start applies them again, over any
    /// later `apply` of the same names
    #[arg(short, long = "filename", value_name = "FILE|DIR")]
    files: Vec<PathBuf>,
    /// How many brokers to run, up to 32. A kept cluster cannot shrink [default: the
    /// BrokerCluster's replicas, or as before, or 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_BROKERS)))]
    brokers: Option<u16>,
    /// The Kafka port of the first broker, or 0 for any. The others take free ports
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
    /// The port of the console and the SQS API, or 0 for any [default: 9095, or any if that is busy]
    #[arg(long, value_name = "PORT")]
    http_port: Option<u16>,
    /// Keep the data here, and resume from it on the peer ports in its dev.json [default: a
    /// temporary directory, removed at the end]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    shards: crate::serve::ShardArgs,
    #[command(flatten, next_help_heading = "Backup")]
    backup: ArchiveFlags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut signals = StopSignals::listen()?;
    process::prepare(LevelFilter::WARN, process::LogFormat::Text)?;
    let manifests = apply::read(&args.files)?;
    apply::note_security(&manifests, "these brokers serve plaintext on loopback");
    if !manifests.users.is_empty() {
        eprintln!("note: no BrokerUser is applied; these brokers ask for no login");
    }
    let brokers = args.brokers.map(Ok).or_else(|| declared_brokers(&manifests)).transpose()?;
    let backup = match &manifests.cluster {
        Some(cluster) => args.backup.or_from(&cluster.spec),
        None => args.backup,
    };
    backup.archive()?.map(|it| it.store.open()).transpose()?;
    let home = match &args.data_dir {
        Some(directory) => Home::open(directory)?,
        None => Home::temporary()?,
    };

    let http = match args.http_port {
        Some(port) => cluster::bind(port).with_context(|| {
            format!("cannot listen on port {port}; choose another with --http-port")
        })?,
        None => cluster::bind(DEFAULT_HTTP_PORT).or_else(|_| cluster::bind(0))?,
    };
    let http_address = http.local_addr()?;
    let cluster =
        LocalCluster::start(home, brokers, args.port, Some(http), args.shards, &backup).await?;
    let outcome = tokio::select! {
        () = signals.next() => Ok(()),
        failed = serve(&cluster, &manifests, http_address) => failed,
    };
    cluster.stop().await;
    outcome
}

/// Returns only with an error.
async fn serve(
    cluster: &LocalCluster,
    manifests: &Manifests,
    http: SocketAddr,
) -> anyhow::Result<()> {
    cluster.declare(manifests).await?;
    let address = cluster.kafka_addresses()[0];
    let _file = cluster.endpoint().publish(address.port()).inspect_err(|error| {
        tracing::warn!("other commands will not find this cluster by themselves: {error:#}");
    });
    say(format_args!("ready: {address}"))?;
    // A script may have closed the pipe after the first line.
    say(format_args!("http: http://{http}")).ok();
    say(format_args!("console: http://{http}/")).ok();
    std::future::pending().await
}

fn declared_brokers(manifests: &Manifests) -> Option<anyhow::Result<u16>> {
    let cluster = manifests.cluster.as_ref()?;
    let replicas = cluster.spec.replicas.get();
    Some(u16::try_from(replicas).ok().filter(|&count| count <= MAX_BROKERS).with_context(|| {
        let origin = apply::origin(
            manifests,
            "BrokerCluster",
            cluster.metadata.name.as_deref().unwrap_or_default(),
        );
        format!("{origin}: spec.replicas: one process runs at most {MAX_BROKERS}; use --brokers")
    }))
}
