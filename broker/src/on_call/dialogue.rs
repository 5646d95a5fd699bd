//! Questions and progress. Both go to standard error, so that a result can be piped.

use std::io::{self, BufRead, IsTerminal, Read};
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};

use crate::output::printable;

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    /// Reads the answer even from a pipe, which is what `kubectl exec -i` gives.
    pub fn ask(&self, question: &str) -> anyhow::Result<()> {
        if self.yes {
            return Ok(());
        }
        eprint!("{} [y/N] ", printable(question));
        let mut answer = String::new();
        if io::stdin().lock().take(100).read_line(&mut answer)? == 0 {
            eprintln!();
            bail!("nothing was changed: there is nobody to ask, so confirm with --yes");
        }
        ensure!(
            matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"),
            "nothing was changed"
        );
        Ok(())
    }
}

/// A line that a terminal overwrites, and that a log gets now and then. Short work shows none.
pub struct Progress {
    shown_at: Instant,
    on_terminal: bool,
}

impl Progress {
    pub fn new() -> Self {
        Self { shown_at: Instant::now(), on_terminal: io::stderr().is_terminal() }
    }

    pub fn update(&mut self, line: impl FnOnce() -> String) {
        let interval = Duration::from_millis(if self.on_terminal { 200 } else { 2000 });
        if self.shown_at.elapsed() >= interval {
            self.shown_at = Instant::now();
            self.clear();
            eprint!("{}{}", printable(line()), if self.on_terminal { "" } else { "\n" });
        }
    }

    fn clear(&self) {
        if self.on_terminal {
            eprint!("\r\x1b[K");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
