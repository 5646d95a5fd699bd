//! The `guichet` command: the broker, and the tools that found, declare and inspect a cluster.

mod apply;
mod archive;
mod demo;
mod dev;
mod finalize;
mod init;
mod login;
mod on_call;
mod output;
mod passwords;
mod process;
mod recover;
#[cfg(test)]
mod reference;
mod serve;
mod status;
mod supported_level;
mod target;
mod tenants;
mod undeclare;
mod verify;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::on_call::selection::{Jobs, Letters};
use crate::on_call::{act, pause, peek, redrive, rewind, search, send, skip, stuck, top};

/// A queue broker for Kafka clients
#[derive(Parser)]
#[command(name = "guichet", version)]
enum Command {
    /// Run jobs through three local brokers, stop a leader midway, and count what happened
    Demo,
    /// Run a cluster on this machine, from the same manifests as on Kubernetes
    Dev(dev::Args),
    /// Run one broker
    Serve(serve::Args),
    /// Found a cluster from running brokers, or adopt the one on their disks
    Init(init::Args),
    /// Declare the settings, topics, share groups and users of manifests to a running cluster
    Apply(apply::Args),
    /// End the declaration of a topic or share group, and keep its data
    Undeclare(undeclare::Args),
    /// End an upgrade: raise the feature level, after which older releases no longer run
    Finalize(finalize::Args),
    /// Describe a running cluster, or one of its topics or share groups
    Status(status::Args),
    /// Check every byte of a stopped broker's data directory
    Verify(verify::Args),
    /// List the logs that have lost their majority, or go on from what is left of them
    Recover(recover::Args),
    /// List or verify an archive's points, or restore a topic from it
    #[command(subcommand)]
    Archive(archive::Command),
    /// Watch the backlog, rates and oldest age of share groups
    Top(top::Args),
    /// List a group's records that are held, delayed or were tried before
    Stuck(stuck::Args),
    /// Search or count a group's outstanding dead letters
    Letters(search::Args<Letters>),
    /// Search or count a group's unsettled jobs
    Jobs(search::Args<Jobs>),
    /// Show records without consuming them
    Peek(peek::Args),
    /// Write records to a topic
    Send(send::Args),
    /// Give dead letters back to the group that failed them
    Redrive(redrive::Args),
    /// Mark dead letters as dealt with, and never run their jobs
    Discard(act::Args<Letters>),
    /// End the wait of scheduled or retrying jobs
    RunNow(act::Args<Jobs>),
    /// Settle waiting jobs without running them
    Cancel(act::Args<Jobs>),
    /// Settle records without running them, even held ones, but not those awaiting a dead letter
    Skip(skip::Args),
    /// Move a share group to another position, or give it the records that it skipped
    Rewind(rewind::Args),
    /// Stop handing out a share group's jobs, whatever its resource says
    Pause(pause::Args),
    /// End a pause that `guichet pause` began
    Resume(pause::Args),
    /// Print the highest feature level that this release supports
    SupportedLevel(supported_level::Args),
    /// Print the script by which a shell completes these commands, as in `source <(guichet
    /// completions bash)`
    Completions { shell: clap_complete::Shell },
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo => demo::run().await,
            Self::Dev(args) => dev::run(args).await,
            Self::Serve(args) => serve::run(args).await,
            Self::Init(args) => init::run(args).await,
            Self::Apply(args) => apply::run(args).await,
            Self::Undeclare(args) => undeclare::run(args).await,
            Self::Finalize(args) => finalize::run(args).await,
            Self::Recover(args) => recover::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Verify(args) => verify::run(&args),
            Self::Top(args) => top::run(args).await,
            Self::Stuck(args) => stuck::run(args).await,
            Self::Archive(command) => archive::run(command).await,
            Self::Peek(args) => peek::run(args).await,
            Self::Send(args) => send::run(args).await,
            Self::Redrive(args) => redrive::run(args).await,
            Self::Letters(args) => search::letters(args).await,
            Self::Jobs(args) => search::jobs(args).await,
            Self::Discard(args) => act::discard(args).await,
            Self::RunNow(args) => act::run_now(args).await,
            Self::Cancel(args) => act::cancel(args).await,
            Self::Skip(args) => skip::run(args).await,
            Self::Rewind(args) => rewind::run(args).await,
            Self::Pause(args) => pause::run(args, true).await,
            Self::Resume(args) => pause::run(args, false).await,
            Self::SupportedLevel(args) => supported_level::run(&args),
            Self::Completions { shell } => completions(shell),
        }
    }
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // Given standard output itself, the generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "guichet", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

fn main() -> ExitCode {
    let command = Command::parse();
    // One that changes something has failed if its reader cut it short.
    let only_shows = matches!(
        command,
        Command::Status(_)
            | Command::Top(_)
            | Command::Stuck(_)
            | Command::Peek(_)
            | Command::Letters(_)
            | Command::Jobs(_)
            | Command::Completions { .. }
    );
    match process::block_on(command.run()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if only_shows && output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("guichet: {}", output::printable(format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
