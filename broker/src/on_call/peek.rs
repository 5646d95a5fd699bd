use std::io;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use guichet_admin::proto::{DescribeRequest, PartitionName, PeekRequest, PeekedRecord};
use serde_json::{Value, json};

use super::{label, patiently, time};
use crate::output::{self, printable, say};
use crate::target::Target;

#[derive(clap::Args)]
pub struct Args {
    /// The topic
    topic: String,
    /// Only this partition
    #[arg(short, long, value_name = "N")]
    partition: Option<u32>,
    /// Start here rather than at the first record
    #[arg(short, long, value_parser = clap::value_parser!(i64).range(0..))]
    offset: Option<i64>,
    /// Only the records that this share group has not settled
    #[arg(short, long)]
    group: Option<String>,
    /// The most records to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..))]
    limit: u64,
    /// Print each record as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let admin = args.target.connect()?;
    let count =
        admin.describe_topic(DescribeRequest { name: args.topic.clone() }).await?.partitions;
    let partitions = args.partition.map_or(0..=count - 1, |only| only..=only);
    ensure!(*partitions.end() < count, "the last partition of {} is {}", args.topic, count - 1);
    let is_one = partitions.start() == partitions.end();
    ensure!(is_one || args.offset.is_none(), "--offset needs --partition");

    let mut left = args.limit;
    for partition in partitions {
        let name = PartitionName { topic: args.topic.clone(), partition };
        let mut request = PeekRequest {
            partition: Some(name.clone()),
            from_offset: args.offset,
            limit: 0,
            group_id: args.group.clone(),
        };
        while left > 0 {
            request.limit = left.min(1000) as u32;
            let page =
                patiently(|| admin.peek(request.clone())).await.with_context(|| label(&name))?;
            for record in &page.records {
                if args.json {
                    output::json(&to_json(&name, record))
                } else {
                    print(&name, record)
                }?;
            }
            left = left.saturating_sub(page.records.len() as u64);
            request.from_offset = page.next_offset;
            if page.next_offset.is_none() {
                break;
            }
        }
    }
    if left == args.limit {
        eprintln!("there are no such records");
    }
    Ok(())
}

pub fn print(partition: &PartitionName, record: &PeekedRecord) -> io::Result<()> {
    let text = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or_else(|| "(null)".into(), printable);
    let time = time::instant(record.timestamp_unix_ms);
    let cut = if record.cut_short { "  (cut short)" } else { "" };
    let state = record.transaction.as_ref().map(|it| format!("  ({it})")).unwrap_or_default();
    say(format_args!("{} offset {}  {time}{state}{cut}", label(partition), record.offset))?;
    if record.key.is_some() {
        say(format_args!("  key     {}", text(&record.key)))?;
    }
    for header in &record.headers {
        say(format_args!("  header  {}={}", printable(&header.key), text(&header.value)))?;
    }
    say(format_args!("  value   {}", text(&record.value)))
}

pub fn to_json(partition: &PartitionName, record: &PeekedRecord) -> Value {
    let headers = (record.headers.iter())
        .map(|it| json!({"key": lossless(&it.key), "value": it.value.as_deref().map(lossless)}));
    json!({
        "topic": partition.topic,
        "partition": partition.partition,
        "offset": record.offset,
        "timestampUnixMs": record.timestamp_unix_ms,
        "key": record.key.as_deref().map(lossless),
        "value": record.value.as_deref().map(lossless),
        "headers": headers.collect::<Vec<_>>(),
        "cutShort": record.cut_short,
        "transaction": record.transaction,
    })
}

/// A string if the bytes are UTF-8, or else `{"base64": ...}`.
fn lossless(bytes: &[u8]) -> Value {
    str::from_utf8(bytes)
        .map_or_else(|_| json!({"base64": BASE64_STANDARD.encode(bytes)}), Value::from)
}
