//! `guichet demo`: the promises of a queue, shown on three brokers through Kafka's protocol.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::future::try_join_all;
use guichet_admin::AdminClient;
use guichet_admin::proto::{DescribeRequest, QueueFigures};
use guichet_client::{Cluster, Delivery, Producer, ShareConsumer, Verdict};
use guichet_crds::manifest::Manifests;
use guichet_records::NewRecord;
use tokio::time::{Instant, sleep, timeout};
use tracing::level_filters::LevelFilter;

use crate::dev::{Home, LocalCluster};
use crate::output::{list, say};
use crate::process::{self, StopSignals};

const MANIFEST: &str = include_str!("demo.yaml");
const TOPIC: &str = "orders";
const GROUP: &str = "billing";
const PARTITIONS: usize = 3;

const JOBS: usize = 3000;
const JOBS_PER_BATCH: usize = 20;
const POISON_PILL: usize = 7;
const WORKERS: usize = 8;
const WORK_TIME: Duration = Duration::from_millis(2);
const TICK: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(120);

/// What the producer and the workers saw.
struct Tally {
    written: usize,
    jobs: Vec<Job>,
    done_by_worker: [usize; WORKERS],
    delivered_after_accept: usize,
}

#[derive(Clone, Copy, Default)]
struct Job {
    tries: usize,
    accept_confirmed: bool,
}

impl Tally {
    fn done(&self) -> usize {
        self.done_by_worker.iter().sum()
    }

    fn count(&self, chosen: impl Fn(&Job) -> bool) -> usize {
        let healthy = self.jobs.iter().enumerate().filter(|(number, _)| *number != POISON_PILL);
        healthy.filter(|(_, job)| chosen(job)).count()
    }
}

pub async fn run() -> anyhow::Result<()> {
    let mut signals = StopSignals::listen()?;
    process::prepare(LevelFilter::ERROR, process::LogFormat::Text)?;
    let started = Instant::now();
    let mut cluster = LocalCluster::start(
        Home::temporary()?,
        Some(3),
        0,
        None,
        Default::default(),
        &Default::default(),
    )
    .await?;
    let outcome = tokio::select! {
        () = signals.next() => Ok(Ok(())),
        outcome = timeout(PATIENCE, show(&mut cluster, started)) => outcome,
    };
    cluster.stop().await;
    outcome.context("the demo did not finish")?
}

async fn show(cluster: &mut LocalCluster, started: Instant) -> anyhow::Result<()> {
    let mut manifests = Manifests::default();
    manifests.add("demo.yaml", MANIFEST)?;
    cluster.declare(&manifests).await?;
    let tell =
        |event: String| say(format_args!("{:5.2}s  {event}", started.elapsed().as_secs_f32()));
    let addresses = cluster.kafka_addresses().to_vec();
    tell(format!(
        "3 brokers serve the topic {TOPIC}: {PARTITIONS} partitions, 3 replicas of each"
    ))?;
    tell(format!("{WORKERS} workers share {JOBS} jobs, of which job {POISON_PILL} always fails"))?;

    let tally = RefCell::new(Tally {
        written: 0,
        jobs: vec![Job::default(); JOBS],
        done_by_worker: [0; WORKERS],
        delivered_after_accept: 0,
    });
    let admin = cluster.admin()?;
    let story = async {
        tokio::try_join!(produce(&addresses, &tally), async {
            while tally.borrow().done() < JOBS / 2 {
                sleep(TICK).await;
            }
            let leader = leader_of_first_partition(&addresses, None).await?;
            cluster.halt(leader as usize).await;
            tell(format!(
                "half are done; stopped broker {leader}, the leader of {TOPIC}-0, with no warning"
            ))?;
            let successor = leader_of_first_partition(&addresses, Some(leader)).await?;
            Ok(tell(format!("broker {successor} leads {TOPIC}-0"))?)
        })?;
        anyhow::Ok(drained(&admin).await)
    };
    let workers = try_join_all((0..WORKERS).map(|worker| work(worker, &addresses, &tally)));
    let figures = tokio::select! {
        figures = story => figures?,
        failed = workers => bail!("a worker failed: {:#}", failed.err().context("it stopped")?),
    };
    tell("the backlog is 0".into())?;
    report(&tally.borrow(), &figures)
}

async fn produce(addresses: &[SocketAddr], tally: &RefCell<Tally>) -> anyhow::Result<()> {
    let mut producer = Producer::new(Cluster::new(addresses));
    let jobs: Vec<_> = (0..JOBS).map(|number| number.to_string()).collect();
    for (turn, batch) in jobs.chunks(JOBS_PER_BATCH).enumerate() {
        // Stays a little ahead of the workers, so that it too is at work when the leader stops.
        while tally.borrow().written > tally.borrow().done() + JOBS / 5 {
            sleep(TICK).await;
        }
        let timestamp = jiff::Timestamp::now().as_millisecond();
        let records: Vec<_> = (batch.iter())
            .map(|job| NewRecord { timestamp, value: Some(job.as_bytes()), ..Default::default() })
            .collect();
        producer.send(TOPIC, (turn % PARTITIONS) as i32, &records).await?;
        tally.borrow_mut().written += records.len();
    }
    Ok(())
}

/// Returns only with an error.
async fn work(
    worker: usize,
    addresses: &[SocketAddr],
    tally: &RefCell<Tally>,
) -> anyhow::Result<()> {
    let mut consumer = ShareConsumer::new(Cluster::new(addresses), GROUP, &[TOPIC]);
    loop {
        let deliveries = consumer.poll(10, 5 * TICK).await?;
        let numbers = deliveries.iter().map(job_number).collect::<anyhow::Result<Vec<_>>>()?;
        let mut verdicts = Vec::new();
        for (delivery, &number) in deliveries.iter().zip(&numbers) {
            let tally = &mut *tally.borrow_mut();
            let job = &mut tally.jobs[number];
            tally.delivered_after_accept += usize::from(job.accept_confirmed);
            job.tries += 1;
            let verdict = if number == POISON_PILL { Verdict::Release } else { Verdict::Accept };
            tally.done_by_worker[worker] +=
                usize::from(job.tries == 1 && verdict == Verdict::Accept);
            verdicts.push((delivery, verdict));
        }
        sleep(WORK_TIME * deliveries.len() as u32).await;
        for (confirmed, number) in consumer.acknowledge(&verdicts).await.into_iter().zip(numbers) {
            tally.borrow_mut().jobs[number].accept_confirmed |= confirmed && number != POISON_PILL;
        }
    }
}

fn job_number(delivery: &Delivery) -> anyhow::Result<usize> {
    let value = String::from_utf8_lossy(delivery.record.value.as_deref().unwrap_or_default());
    value.parse().ok().filter(|&number| number < JOBS).context("a record is not one of the jobs")
}

async fn leader_of_first_partition(
    addresses: &[SocketAddr],
    except: Option<i32>,
) -> anyhow::Result<i32> {
    let mut cluster = Cluster::new(addresses);
    loop {
        match cluster.topic(TOPIC).await?.leaders[0] {
            Some(leader) if Some(leader) != except => return Ok(leader),
            _ => cluster.forget_leaders(),
        }
        sleep(TICK).await;
    }
}

/// The group's figures, once they show no backlog.
async fn drained(admin: &AdminClient) -> QueueFigures {
    loop {
        let group = admin.describe_share_group(DescribeRequest { name: GROUP.into() }).await;
        match group.ok().and_then(|group| group.figures) {
            Some(figures) if figures.backlog == 0 => return figures,
            _ => sleep(5 * TICK).await,
        }
    }
}

fn report(tally: &Tally, figures: &QueueFigures) -> anyhow::Result<()> {
    let lost = tally.count(|job| job.tries == 0);

    let counts = [
        ("jobs confirmed to the producer", tally.written),
        ("accepted", figures.acknowledged as usize),
        ("moved to the dead-letter topic", figures.dead_lettered as usize),
        ("tries of the failing job", tally.jobs[POISON_PILL].tries),
        ("run again, being in hand at the failover", tally.count(|job| job.tries > 1)),
        ("delivered after a confirmed accept", tally.delivered_after_accept),
        ("lost", lost),
    ];
    say("")?;
    for (name, count) in counts {
        say(format_args!("{name:<42}{count:>5}"))?;
    }
    say(format_args!("{:<42}{}", "jobs of each worker", list(&tally.done_by_worker)))?;

    let accounted_for = (figures.acknowledged, figures.dead_lettered) == (JOBS as u64 - 1, 1);
    ensure!(
        accounted_for && lost == 0 && tally.delivered_after_accept == 0,
        "a promise was broken"
    );
    Ok(())
}
