//! The Guichet operator.
//!
//! Every pass observes, plans with a pure function, takes the steps that are safe, and writes the
//! status if it changed. What the process remembers only saves calls, so it may be killed at any
//! point.

mod cluster;
mod conditions;
mod context;
mod declared;
mod digest;
mod election;
mod links;
mod metrics;
mod options;
mod watched;
mod writes;

use std::{
    io::IsTerminal,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context as _, bail};
use axum::{Router, routing::get};
use clap::Parser;
use guichet_crds::{BrokerUser, ShareGroup, Topic};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing::{info, warn};
use tracing_subscriber::EnvFilter;

use crate::{
    context::Context,
    election::Election,
    options::{LogFormat, Options},
};

// The work is all waiting, and a thread for each core of a large node would only cost memory.
#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let mut options = Options::parse();
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_new(&options.log).context("--log")?);
    match options.pods.log_format {
        LogFormat::Text => log.with_ansi(std::io::stdout().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    let mut terminate = signal(SignalKind::terminate())?;

    let mut config = kube::Config::infer().await.context("cannot find the Kubernetes API")?;
    // A call that is repeated later would act on an observation that has gone stale.
    config.default_retry = false;
    let client = kube::Client::try_from(config)?;

    if options.cluster_domain.is_none() {
        let resolv_conf = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
        options.cluster_domain = options::cluster_domain(&resolv_conf);
    }
    match &options.cluster_domain {
        Some(domain) => info!("brokers' names end in .svc.{domain}"),
        None => warn!("brokers' names end in .svc, since --cluster-domain is not known"),
    }

    // The second is for a machine without IPv6.
    let any = SocketAddr::from((Ipv4Addr::UNSPECIFIED, options.health_listen.port()));
    let instead = (options.health_listen.ip() == Ipv6Addr::UNSPECIFIED).then_some(any);
    let addresses = Vec::from_iter([options.health_listen].into_iter().chain(instead));
    let health = TcpListener::bind(&addresses[..])
        .await
        .with_context(|| format!("cannot listen on {}", options.health_listen))?;

    let mut election = Election::new(client.clone(), &options);
    let context = Arc::new(Context::new(client, options));
    let scraped = context.clone();
    let routes = Router::new()
        .route("/livez", get(async || "ok\n"))
        .route("/metrics", get(async move || scraped.metrics.scrape()));
    let lead = async {
        election.win().await;
        info!("leading");
        context.metrics.leading.set(1);
        tokio::select! {
            () = election.hold() => "the lease could not be renewed",
            () = cluster::run(context.clone()) => "the watch of clusters ended",
            () = declared::run::<Topic>(context.clone()) => "the watch of topics ended",
            () = declared::run::<ShareGroup>(context.clone()) => "the watch of groups ended",
            () = declared::run::<BrokerUser>(context.clone()) => "the watch of users ended",
        }
    };
    tokio::select! {
        cause = lead => bail!(cause),
        served = axum::serve(health, routes) => served?,
        _ = terminate.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    election.resign().await;
    Ok(())
}
