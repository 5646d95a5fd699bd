//! `guichet discard`, `run-now` and `cancel`, and what `redrive` shares with them: count, ask, and then
//! act in steps on what was counted.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use guichet_admin::proto::{ActRequest, Action, Selection};
use guichet_admin::{AdminClient, AdminError};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use super::dialogue::{Consent, Progress};
use super::selection::{Jobs, Letters, noun};
use super::{PATIENCE, Purpose, count, search};
use crate::output::{json, printable, say};
use crate::target::Target;

const RETRY_DELAY: Duration = Duration::from_millis(250);
const STEPS_PER_SECOND: u32 = 10;

#[derive(clap::Args)]
pub struct Args<S: clap::Args> {
    #[command(flatten)]
    pub selection: S,
    /// Only say how many it would take
    #[arg(long)]
    pub dry_run: bool,
    /// Take at most so many a second
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub rate: Option<u32>,
    #[command(flatten)]
    pub consent: Consent,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub target: Target,
}

pub async fn discard(args: Args<Letters>) -> anyhow::Result<()> {
    let admin = args.target.connect()?;
    args.run(&admin, args.selection.select(&admin, Purpose::Change).await?, Action::Discard).await
}

pub async fn run_now(args: Args<Jobs>) -> anyhow::Result<()> {
    let admin = args.target.connect()?;
    args.run(&admin, args.selection.select_among(&admin, &["delayed"]).await?, Action::RunNow).await
}

pub async fn cancel(args: Args<Jobs>) -> anyhow::Result<()> {
    let (admin, waiting) =
        (args.target.connect()?, ["available", "delayed", "blocked", "uncommitted"]);
    args.run(&admin, args.selection.select_among(&admin, &waiting).await?, Action::Cancel).await
}

/// The verb, its past, and the name of its count in JSON.
fn words(action: Action) -> [&'static str; 3] {
    match action {
        Action::Redrive => ["redrive", "redrove", "redriven"],
        Action::Discard => ["discard", "discarded", "discarded"],
        Action::RunNow => ["end the wait of", "ended the wait of", "due"],
        Action::Cancel | Action::Unspecified => ["cancel", "cancelled", "cancelled"],
    }
}

impl<S: clap::Args> Args<S> {
    pub async fn run(
        &self,
        admin: &AdminClient,
        mut selection: Selection,
        action: Action,
    ) -> anyhow::Result<()> {
        let ([verb, past, key], noun) = (words(action), noun(&selection));
        let counting = search::count(admin, &selection, self.dry_run && action == Action::Redrive);
        let search::Count { matched, mut parts, obstacles } = counting.await?;
        let (group, possible) = (&selection.group_id, matched - obstacles.values().sum::<u64>());
        let what = format!("{verb} {} of share group {group:?}", count(possible, noun));
        if self.dry_run && self.json {
            return Ok(json(&json!({"count": possible, "passedOver": obstacles}))?);
        } else if self.dry_run {
            say(printable(format!("would {what}")))?;
            return Ok(say_passed_over(obstacles)?);
        } else if matched > 0 {
            self.consent.ask(&format!("This will {what}. Go on?"))?;
        } else {
            eprintln!("{}", nothing_matches(&selection));
        }
        let limit = self.rate.map_or(0, |rate| rate.div_ceil(STEPS_PER_SECOND));
        let (mut done, mut passed_over, mut progress) = (0, BTreeMap::new(), Progress::new());
        while let Some(part) = parts.pop_front() {
            selection.stretches = part;
            let request =
                ActRequest { selection: Some(selection.clone()), action: action.into(), limit };
            let (so_far, began) = (format!("{past} {done} of {matched}"), Instant::now());
            let step = when_possible(&mut progress, &so_far, || admin.act(request.clone())).await;
            let step = match step {
                Err(refusal @ AdminError::Denied(_)) if done == 0 => return Err(refusal.into()),
                step => step.with_context(|| stopped_after(done, noun))?,
            };
            done += step.done;
            if !step.rest.is_empty() {
                parts.push_front(step.rest);
            }
            add(&mut passed_over, step.passed_over);
            if let Some(rate) = self.rate.filter(|_| !parts.is_empty()) {
                sleep_until(began + Duration::from_secs(step.done) / rate).await;
            }
        }
        drop(progress);
        if self.json {
            return Ok(json(&json!({key: done, "passedOver": passed_over}))?);
        }
        say(format_args!("{past} {}", count(done, noun)))?;
        Ok(say_passed_over(passed_over)?)
    }
}

fn nothing_matches(selection: &Selection) -> String {
    match selection.letters {
        true => {
            "no outstanding dead letter matches; those that were redriven or discarded do not count"
                .into()
        }
        false => format!("no job matches that is {}", selection.reasons.join(" or ")),
    }
}

pub fn add(sum: &mut BTreeMap<String, u64>, more: BTreeMap<String, u64>) {
    more.into_iter().for_each(|(why, count)| *sum.entry(why).or_default() += count);
}

pub fn say_passed_over(by_cause: BTreeMap<String, u64>) -> std::io::Result<()> {
    let mut some = by_cause.into_iter().filter(|(_, count)| *count > 0);
    some.try_for_each(|(why, count)| say(format_args!("passed over {count}: {}", printable(why))))
}

pub fn stopped_after(done: u64, noun: &str) -> String {
    format!("stopped after {}; it is safe to run this again", count(done, noun))
}

/// Rides out a failover, and waits for as long as the broker says what the step waits for.
pub async fn when_possible<T, F: Future<Output = Result<T, AdminError>>>(
    progress: &mut Progress,
    so_far: &str,
    step: impl Fn() -> F,
) -> Result<T, AdminError> {
    let mut answered_at = Instant::now();
    progress.update(|| so_far.into());
    loop {
        match step().await {
            Err(AdminError::NotNow(why)) => {
                answered_at = Instant::now();
                progress.update(|| format!("{so_far}; waiting: {why}"));
            }
            Err(error) if error.is_transient() && answered_at.elapsed() < PATIENCE => {}
            result => return result,
        }
        sleep(RETRY_DELAY).await;
    }
}
