//! The Guichet operator.
//!
//! Every pass observes, plans with a pure function, takes the steps that are safe, and writes the
//! status if it changed. What the process remembers only saves calls, so it may be killed at any
//! point.

mod cluster;
mod conditions;
mod context;
mod declared;
mod election;
mod links;
mod options;
mod watched;
mod writes;

use std::{io::IsTerminal, sync::Arc};

use anyhow::{Context as _, bail};
use clap::Parser;
use guichet_crds::{ShareGroup, Topic};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing::info;
use tracing_subscriber::EnvFilter;

use crate::{context::Context, election::Election, options::Options};

// The work is all waiting, and a thread for each core of a large node would only cost memory.
#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_new(&options.log).context("--log")?)
        .with_ansi(std::io::stdout().is_terminal())
        .init();
    let mut terminate = signal(SignalKind::terminate())?;

    let mut config = kube::Config::infer().await.context("cannot find the Kubernetes API")?;
    // A call that is repeated later would act on an observation that has gone stale.
    config.default_retry = false;
    let client = kube::Client::try_from(config)?;

    let health = TcpListener::bind(options.health_listen)
        .await
        .with_context(|| format!("cannot listen on {}", options.health_listen))?;
    let routes = axum::Router::new().route("/livez", axum::routing::get(async || "ok\n"));

    let mut election = Election::new(client.clone(), &options);
    let context = Arc::new(Context::new(client, options));
    let lead = async {
        election.win().await;
        info!("leading");
        tokio::select! {
            () = election.hold() => "the lease could not be renewed",
            () = cluster::run(context.clone()) => "the watch of clusters ended",
            () = declared::run::<Topic>(context.clone()) => "the watch of topics ended",
            () = declared::run::<ShareGroup>(context.clone()) => "the watch of groups ended",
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
