//! Whole brokers, shell included, on a simulated clock, network and disk.
//!
//! Each broker has a Tokio runtime whose clock is paused, and one thread steps them all in turn. So
//! a crash is a dropped runtime, and a frozen process is one that is not stepped. Every choice comes
//! from the seed, and each seed runs in a process of its own so that it replays exactly.

mod administrator;
mod archive;
mod clients;
mod disk;
mod endings;
mod machine;
mod nemesis;
mod network;
mod old_formats;
mod random;
mod run;
mod scenarios;
mod upgrade;
mod watchdog;
mod workers;
mod world;

use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicU64, Ordering};

use clap::{Parser, ValueEnum};

use crate::endings::Ending;
use crate::scenarios::Scenario;

#[derive(Parser)]
struct Arguments {
    /// Runs this one seed. GUICHET_LOG=info shows its faults and what the brokers say.
    #[arg(long)]
    seed: Option<u64>,
    #[arg(long, default_value_t = 0)]
    first: u64,
    #[arg(long, default_value_t = 16)]
    seeds: u64,
    /// Runs only the seeds that have this scenario.
    #[arg(long)]
    scenario: Option<Scenario>,
    /// Gives each seed this ending, and nothing before it.
    #[arg(long, conflicts_with = "scenario")]
    ending: Option<Ending>,
    /// How many seeds may fail before the run stops.
    #[arg(long, default_value_t = 1)]
    failures: u64,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let passed = match arguments.seed {
        Some(seed) => run::run(seed, arguments.ending),
        None => run_many(&arguments) && replays_exactly(arguments.first, arguments.ending),
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run_many(arguments: &Arguments) -> bool {
    let (started, failed) = (AtomicU64::new(0), AtomicU64::new(0));
    let is_chosen =
        |seed: &u64| arguments.scenario.is_none_or(|scenario| scenario == Scenario::of(*seed));
    let seeds: Vec<_> =
        (arguments.first..).filter(is_chosen).take(arguments.seeds as usize).collect();
    let work = || {
        while failed.load(Ordering::Relaxed) < arguments.failures
            && let Some(&seed) = seeds.get(started.fetch_add(1, Ordering::Relaxed) as usize)
        {
            if let Err(output) = run_in_subprocess(seed, arguments.ending, None) {
                failed.fetch_add(1, Ordering::Relaxed);
                let again = options(seed, arguments.ending).join(" ");
                println!("seed {seed} failed; run it again with {again}\n{output}");
            }
        }
    };
    std::thread::scope(|threads| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        (0..cores).for_each(|_| drop(threads.spawn(work)));
    });
    let (run, failed) = (started.into_inner().min(arguments.seeds), failed.into_inner());
    println!("{run} seeds run, {failed} failed");
    failed == 0
}

/// Also when it is asked for its log, which is how a failure is looked into.
fn replays_exactly(seed: u64, ending: Option<Ending>) -> bool {
    let digest = |filter| {
        run_in_subprocess(seed, ending, filter).map(|it| it.lines().last().map(str::to_owned))
    };
    let (once, again) = (digest(None), digest(Some("debug")));
    if once != again {
        println!("seed {seed} does not replay: {once:?}, then {again:?}");
    }
    once == again
}

fn options(seed: u64, ending: Option<Ending>) -> Vec<String> {
    let ending = ending.and_then(|it| it.to_possible_value());
    let ending = ending.map(|it| format!("--ending={}", it.get_name()));
    [format!("--seed={seed}")].into_iter().chain(ending).collect()
}

/// Returns what the seed printed, which ends in a digest of its history.
fn run_in_subprocess(
    seed: u64,
    ending: Option<Ending>,
    filter: Option<&str>,
) -> Result<String, String> {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.envs(filter.map(|filter| ("GUICHET_LOG", filter)));
    let output = command.args(options(seed, ending)).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(printed) } else { Err(printed) }
}
