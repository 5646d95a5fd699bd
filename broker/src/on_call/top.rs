use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use guichet_admin::proto::{DescribeQueuesRequest, GroupQueues, Queue, QueueFigures};
use serde::Serialize;
use tokio::time::sleep;

use super::{label, pause, time, waiting};
use crate::output::{Table, json, or_dash, printable, say};
use crate::target::Target;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// Show this share group partition by partition
    group: Option<String>,
    /// The time between updates, over which rates are measured
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = interval)]
    interval: Duration,
    /// Print one update and stop
    #[arg(long)]
    once: bool,
    /// Print each update as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

/// A group, or one of its partitions.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    group: String,
    /// Like `orders-3`. Absent in a group's total.
    partition: Option<String>,
    paused: bool,
    /// Both are absent unless a command paused it.
    paused_by: Option<String>,
    paused_unix_ms: Option<i64>,
    /// Absent while some leader does not answer.
    figures: Option<QueueFigures>,
    /// Absent unless there were figures both now and at the last update.
    #[serde(skip)]
    remark: Option<String>,
    rates: Option<Rates>,
    #[serde(skip)]
    produced: i64,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Rates {
    produced_per_second: f64,
    acknowledged_per_second: f64,
    retried_per_second: f64,
}

struct Sample {
    taken_at: Instant,
    rows: Vec<Row>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let admin = args.target.connect()?;
    let take_sample = async || {
        let request =
            DescribeQueuesRequest { group_id: args.group.clone(), must_be_current: false };
        let groups = admin.describe_queues(request).await?.groups;
        let rows = groups.iter().flat_map(|group| rows(group, args.group.is_some())).collect();
        Ok::<_, guichet_admin::AdminError>(Sample { taken_at: Instant::now(), rows })
    };
    let redraws = io::stdout().is_terminal() && !args.once && !args.json;
    let mut last = take_sample().await?;
    if redraws {
        say(format_args!("{CLEAR_SCREEN}{}", render(&last.rows)))?;
    }
    loop {
        sleep(args.interval).await;
        let mut sample = match take_sample().await {
            // An incident is just when it must keep running.
            Err(error) if error.is_transient() && !args.once => {
                eprintln!("{}", printable(error.to_string()));
                continue;
            }
            sample => sample?,
        };
        add_rates(&mut sample, &last);
        match (args.json, redraws) {
            (true, _) => json(&sample.rows)?,
            (false, true) => say(format_args!("{CLEAR_SCREEN}{}", render(&sample.rows)))?,
            (false, false) => say(render(&sample.rows) + if args.once { "" } else { "\n" })?,
        }
        if args.once {
            return Ok(());
        }
        last = sample;
    }
}

fn interval(text: &str) -> Result<Duration, String> {
    match time::duration_ms(text)? {
        ..100 => Err("it must be at least 100ms".into()),
        ms => Ok(Duration::from_millis(ms.unsigned_abs())),
    }
}

fn rows(group: &GroupQueues, with_partitions: bool) -> Vec<Row> {
    let row = |partition, figures: &Option<QueueFigures>, queues: &[Queue]| Row {
        group: group.group_id.clone(),
        partition,
        paused: group.paused,
        paused_by: group.paused_by.clone(),
        paused_unix_ms: group.paused_unix_ms,
        figures: figures.clone(),
        remark: None,
        rates: None,
        produced: queues.iter().map(|queue| queue.end_offset).sum(),
    };
    let partitions = group.queues.iter().filter(|_| with_partitions).map(|queue| {
        let remark = queue
            .is_left_out
            .then(|| "not in the total, as the group does not list this topic".into());
        Row {
            remark,
            ..row(queue.partition.as_ref().map(label), &queue.figures, std::slice::from_ref(queue))
        }
    });
    let remark = group.missing_note().map(|it| it.text);
    [Row { remark, ..row(None, &group.total, &group.queues) }]
        .into_iter()
        .chain(partitions)
        .collect()
}

fn add_rates(sample: &mut Sample, last: &Sample) {
    let seconds = (sample.taken_at - last.taken_at).as_secs_f64();
    let before: BTreeMap<_, _> =
        last.rows.iter().map(|row| ((&row.group, &row.partition), row)).collect();
    for row in &mut sample.rows {
        row.rates =
            before.get(&(&row.group, &row.partition)).and_then(|then| rates(row, then, seconds));
    }
}

/// A count that fell belongs to a group or topic that was made again, and gives no rate.
fn rates(now: &Row, then: &Row, seconds: f64) -> Option<Rates> {
    let rate =
        |now: u64, then: u64| Some((now.checked_sub(then)? as f64 / seconds * 10.0).round() / 10.0);
    let (figures, earlier) = (now.figures.as_ref()?, then.figures.as_ref()?);
    Some(Rates {
        produced_per_second: rate(now.produced.unsigned_abs(), then.produced.unsigned_abs())?,
        acknowledged_per_second: rate(figures.acknowledged, earlier.acknowledged)?,
        retried_per_second: rate(figures.retried, earlier.retried)?,
    })
}

fn render(rows: &[Row]) -> String {
    if rows.is_empty() {
        return "there are no share groups that you may see".into();
    }
    let mut table = Table::new([
        "GROUP", "BACKLOG", "OLDEST", "HELD", "DELAYED", "BLOCKED", "IN/S", "DONE/S", "RETRY/S",
        "DEAD", "NOTE",
    ]);
    let now_ms = time::now_ms();
    for row in rows {
        let figure = |read: fn(&QueueFigures) -> u64| or_dash(row.figures.as_ref().map(read));
        let rate = |read: fn(&Rates) -> f64| or_dash(row.rates.as_ref().map(read));
        let oldest = row.figures.as_ref().and_then(|figures| figures.oldest_unsettled_unix_ms);
        let letters = row.figures.as_ref().and_then(|it| it.outstanding_letters);
        let letters = if row.partition.is_some() { String::new() } else { or_dash(letters) };
        table.add([
            &row.partition.as_ref().map_or_else(|| row.group.clone(), |name| format!("  {name}")),
            &figure(|it| it.backlog),
            &or_dash(oldest.map(|appended_ms| time::span(now_ms - appended_ms))),
            &figure(|it| it.acquired),
            &figure(|it| it.delayed),
            &figure(|it| it.blocked),
            &rate(|it| it.produced_per_second),
            &rate(|it| it.acknowledged_per_second),
            &rate(|it| it.retried_per_second),
            &letters,
            &note(row),
        ]);
    }
    let groups = rows.iter().filter(|row| row.partition.is_none());
    table.to_string() + &groups.filter_map(details).collect::<String>()
}

/// What is too long for the table, or concerns too few groups for a column.
fn details(row: &Row) -> Option<String> {
    let lines: String = (waiting::facts(row.figures.as_ref()?).into_iter())
        .map(|(name, value)| format!("\n  {name:<17}{}", printable(value)))
        .collect();
    (!lines.is_empty()).then(|| format!("\n\n{}{lines}", printable(&row.group)))
}

fn note(row: &Row) -> String {
    let Some(figures) = &row.figures else { return "a leader does not answer".into() };
    let paused = (row.paused && row.partition.is_none()).then(|| {
        let pause = pause::describe(row.paused_by.as_deref(), row.paused_unix_ms);
        pause.map_or_else(|| "paused".into(), |it| format!("paused {it}"))
    });
    let notes = figures.notes().into_iter().map(|note| note.text);
    paused.into_iter().chain(row.remark.clone()).chain(notes).collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(produced: i64, acknowledged: Option<u64>) -> Row {
        let figures =
            acknowledged.map(|acknowledged| QueueFigures { acknowledged, ..Default::default() });
        Row { group: "g".into(), figures, produced, ..Row::default() }
    }

    #[test]
    fn rates_need_two_known_figures_that_did_not_fall() {
        let expected = Rates {
            produced_per_second: 15.0,
            acknowledged_per_second: 2.5,
            retried_per_second: 0.0,
        };
        assert_eq!(rates(&row(40, Some(6)), &row(10, Some(1)), 2.0), Some(expected));
        assert_eq!(rates(&row(40, Some(6)), &row(0, None), 2.0), None);
        assert_eq!(rates(&row(40, Some(0)), &row(10, Some(1)), 2.0), None);
    }

    #[test]
    fn an_unknown_backlog_is_never_shown_as_zero() {
        let table = render(&[row(0, None)]);
        let cells: Vec<_> = table.lines().last().unwrap().split_whitespace().collect();
        assert_eq!(cells.join(" "), "g - - - - - - - - - a leader does not answer");
    }
}
