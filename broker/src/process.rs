//! What belongs to the process rather than to a broker: its runtime, logs, limits and signals.

use std::io::{self, IsTerminal};

use anyhow::Context;
use guichet_node::AUDIT_TARGET;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{FilterExt, Targets};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

pub fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let outcome = runtime.block_on(command);
    // A name look-up or a read of the terminal may never return.
    runtime.shutdown_background();
    outcome
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    /// One object a line
    Json,
}

/// Readies the process to host brokers. It logs from `level` up, unless `GUICHET_LOG` says otherwise.
/// The audit log is on from the level `INFO`, and `GUICHET_LOG` has no say in that.
pub fn prepare(level: LevelFilter, format: LogFormat) -> anyhow::Result<()> {
    let filter =
        EnvFilter::builder().with_env_var("GUICHET_LOG").with_default_directive(level.into());
    let filter = filter.from_env().context("GUICHET_LOG is not a log filter")?;
    let logs = fmt::layer().with_writer(io::stderr);
    let logs = match format {
        LogFormat::Text => logs.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => logs.json().flatten_event(true).boxed(),
    };
    let all_but_audit =
        Targets::new().with_default(LevelFilter::TRACE).with_target(AUDIT_TARGET, LevelFilter::OFF);
    let audit = fmt::layer().without_time().with_level(false).with_target(false).with_ansi(false);
    tracing_subscriber::registry()
        .with(logs.with_filter(filter.and(all_but_audit)))
        .with(
            audit
                .with_writer(io::stderr)
                .with_filter(Targets::new().with_target(AUDIT_TARGET, level)),
        )
        .init();

    // A broker that has lost one task must not go on confirming writes, whatever the build profile.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));

    raise_open_file_limit();
    Ok(())
}

/// Every connection and every busy partition takes a descriptor, and the usual soft limit is 1024.
fn raise_open_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // No system lets it be unlimited in practice.
    let current = maximum.or(Some(65_536));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// SIGTERM and Ctrl-C. From its making on, they no longer end the process by themselves.
pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
