//! The `guichet` command: the broker, and the tools that found, declare and inspect a cluster.

mod apply;
mod dev;
mod init;
mod output;
mod process;
mod recover;
mod serve;
mod status;
mod target;
mod verify;

use std::process::ExitCode;

use clap::Parser;

/// A queue broker for Kafka clients
#[derive(Parser)]
#[command(name = "guichet", version)]
enum Command {
    /// Run a cluster on this machine, from the same manifests as on Kubernetes
    Dev(dev::Args),
    /// Run one broker
    Serve(serve::Args),
    /// Found a cluster from running brokers, or adopt the one on their disks
    Init(init::Args),
    /// Declare the settings, topics and share groups of manifests to a running cluster
    Apply(apply::Args),
    /// Describe a running cluster, or one of its topics or share groups
    Status(status::Args),
    /// Check every byte of a stopped broker's data directory
    Verify(verify::Args),
    /// List the logs that have lost their majority, or go on from what is left of them
    Recover(recover::Args),
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Dev(args) => dev::run(args).await,
            Self::Serve(args) => serve::run(args).await,
            Self::Init(args) => init::run(args).await,
            Self::Apply(args) => apply::run(args).await,
            Self::Recover(args) => recover::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Verify(args) => verify::run(&args),
        }
    }
}

fn main() -> ExitCode {
    let command = Command::parse();
    match process::block_on(command.run()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("guichet: {}", output::printable(format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
