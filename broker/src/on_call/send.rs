use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use guichet_admin::AdminClient;
use guichet_admin::proto::{DescribeRequest, NewProducerRequest, PartitionName, SendRequest};
use guichet_model::FeatureLevel;
use guichet_records::partition_for_key;
use guichet_records::{BatchBuilder, NewRecord, Producer, RecordHeader};
use serde_json::json;

use super::dialogue::Progress;
use super::job_headers::JobHeaders;
use super::{count, patiently, time};
use crate::output::{self, say};
use crate::target::Target;

/// As in Kafka's producers, and so within what topics usually accept.
const BATCH_BYTES: usize = 16 * 1024;
/// What a record takes in a batch besides its key, value and headers, at most.
const RECORD_OVERHEAD: usize = 20;
/// No topic accepts a larger record.
const MAX_LINE_BYTES: u64 = 16 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The topic, which must exist
    topic: String,
    /// One record each. Without any, each line of standard input that is not empty is one, and
    /// input with a byte-order mark is converted to UTF-8
    values: Vec<OsString>,
    /// The key of every record; it chooses the partition as in the Java client
    #[arg(short, long)]
    key: Option<String>,
    /// A header for every record
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = header)]
    headers: Vec<(String, String)>,
    #[command(flatten)]
    job: JobHeaders,
    /// The partition [default: by the key, or else by the id, or else each in turn]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Print each record's partition and offset as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it must be NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

pub async fn run(mut args: Args) -> anyhow::Result<()> {
    let admin = args.target.connect()?;
    // Fails at once if the cluster is not there, which is not worth waiting for.
    admin.describe_broker().await?;
    ensure!(
        args.job.dedup_id.is_none() || args.values.len() == 1,
        "--dedup-id names one job, so give exactly one value as an argument"
    );
    ensure!(
        !args.job.expires_before_due(super::time::now_ms()),
        "the job would expire before it is due; --ttl counts from now, and --expire-at must be ahead"
    );
    if let Some(flag) = args.job.flag_that_needs_level_2() {
        let level = FeatureLevel::from_wire(admin.describe_cluster().await?.level);
        ensure!(
            level >= FeatureLevel::V2,
            "{flag} needs feature level 2, and the cluster is at level {level}"
        );
    }
    let describe = || admin.describe_topic(DescribeRequest { name: args.topic.clone() });
    let partitions = patiently(describe).await?.partitions as usize;
    let producer_id = patiently(|| admin.new_producer(NewProducerRequest {})).await?.id;
    args.headers.extend(args.job.headers());
    let given: Vec<_> = args.values.drain(..).map(OsString::into_vec).collect();

    let mut sender = Sender {
        args: &args,
        admin,
        producer_id,
        next_sequences: BTreeMap::new(),
        partitions,
        turn: rand::random_range(0..partitions),
        sent: 0,
        last: (0, 0),
    };
    let outcome =
        if given.is_empty() { sender.send_lines().await } else { sender.send(&given).await };
    let (sent, (partition, offset)) = (sender.sent, sender.last);
    outcome.with_context(|| format!("stopped after {}", count(sent, "confirmed record")))?;
    match (args.json, sent) {
        (true, _) => {}
        (false, 1) => {
            say(format_args!("sent 1 record to {}-{partition}, offset {offset}", args.topic))?
        }
        (false, _) => say(format_args!("sent {sent} records to {}", args.topic))?,
    }
    Ok(())
}

struct Sender<'a> {
    args: &'a Args,
    admin: AdminClient,
    producer_id: i64,
    /// By partition.
    next_sequences: BTreeMap<i32, i32>,
    partitions: usize,
    turn: usize,
    sent: u64,
    /// The partition and offset of the last record.
    last: (i32, i64),
}

impl Sender<'_> {
    async fn send_lines(&mut self) -> anyhow::Result<()> {
        let mut text = DecodeReaderBytesBuilder::new();
        let text = text.utf8_passthru(true).strip_bom(true).build(io::stdin());
        let mut input = BufReader::with_capacity(16 * BATCH_BYTES, text);
        let mut progress = Progress::new();
        while let Some(values) = read_ready_lines(&mut input)? {
            self.send(&values).await?;
            progress.update(|| format!("{} sent", self.sent));
        }
        Ok(())
    }

    async fn send(&mut self, values: &[Vec<u8>]) -> anyhow::Result<()> {
        let key = self.args.key.as_deref().map(str::as_bytes);
        let headers: Vec<_> = (self.args.headers.iter())
            .map(|(name, value)| RecordHeader {
                key: name.as_bytes(),
                value: Some(value.as_bytes()),
            })
            .collect();
        let of_headers: usize =
            self.args.headers.iter().map(|(name, value)| name.len() + value.len() + 8).sum();
        let overhead = RECORD_OVERHEAD + key.map_or(0, <[u8]>::len) + of_headers;
        let placed_by = key.or(self.args.job.dedup_id.as_deref().map(str::as_bytes));
        let fixed =
            self.args.partition.or(placed_by.map(|it| partition_for_key(it, self.partitions)));

        let mut rest = values;
        while !rest.is_empty() {
            let mut bytes = 0;
            let fitting = rest.iter().take_while(|value| {
                bytes += value.len() + overhead;
                bytes <= BATCH_BYTES
            });
            let values;
            (values, rest) = rest.split_at(fitting.count().max(1));
            let timestamp = time::now_ms();
            let records: Vec<_> = (values.iter())
                .map(|value| NewRecord { timestamp, key, value: Some(value), headers: &headers })
                .collect();
            self.turn = (self.turn + 1) % self.partitions;
            let partition = fixed.unwrap_or(self.turn as i32);
            let first = self.send_batch(partition, &records).await?;

            self.sent += records.len() as u64;
            self.last = (partition, first + records.len() as i64 - 1);
            for offset in (first..=self.last.1).filter(|_| self.args.json) {
                output::json(
                    &json!({"topic": self.args.topic, "partition": partition, "offset": offset}),
                )?;
            }
        }
        Ok(())
    }

    /// Returns the offset of the first record. However often it is tried, the log gets it once.
    async fn send_batch(
        &mut self,
        partition: i32,
        records: &[NewRecord<'_>],
    ) -> anyhow::Result<i64> {
        let sequence = self.next_sequences.entry(partition).or_default();
        let producer = Producer { id: self.producer_id, epoch: 0, base_sequence: *sequence };
        *sequence = sequence.wrapping_add(records.len() as i32) & i32::MAX;
        let mut batch = BatchBuilder::new().producer(producer);
        records.iter().for_each(|record| batch.push(*record));
        let name = PartitionName { topic: self.args.topic.clone(), partition: partition as u32 };
        let request =
            SendRequest { partition: Some(name), batch: batch.finish().into_bytes().into() };
        Ok(patiently(|| self.admin.send(request.clone())).await?.base_offset)
    }
}

/// Waits for one line, and takes with it those that have arrived. `None` at the end of the input.
fn read_ready_lines(input: &mut BufReader<impl Read>) -> anyhow::Result<Option<Vec<Vec<u8>>>> {
    let mut lines = Vec::new();
    loop {
        let mut line = Vec::new();
        let read = input.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line)?;
        if read == 0 {
            return Ok(None);
        }
        ensure!(
            read as u64 <= MAX_LINE_BYTES,
            "a line is longer than {} MiB",
            MAX_LINE_BYTES >> 20
        );
        line.pop_if(|last| *last == b'\n');
        line.pop_if(|last| *last == b'\r');
        lines.extend((!line.is_empty()).then_some(line));
        if !input.buffer().contains(&b'\n') {
            return Ok(Some(lines));
        }
    }
}
