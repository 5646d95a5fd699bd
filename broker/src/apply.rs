//! `guichet apply`: declares manifests to the brokers, as the operator does with resources.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use guichet_admin::proto::DescribeRequest;
use guichet_admin::{AdminClient, AdminError};
use guichet_crds::manifest::Manifests;
use guichet_crds::{ShareGroup, Topic, Warning};
use tokio::time::{Instant, sleep};

use crate::output::say;
use crate::passwords;
use crate::target::Target;
use crate::tenants;

/// Declarations that are under way together share a sync of the metadata.
const AT_ONCE: usize = 32;
const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub struct Args {
    /// A manifest in YAML or JSON, or a directory of them
    #[arg(short, long = "filename", value_name = "FILE|DIR", required = true)]
    files: Vec<PathBuf>,
    /// Where each BrokerUser's password and SQS secret are, in the files NAME and NAME+sqs; one that is missing is made
    #[arg(long, value_name = "DIR")]
    passwords: Option<PathBuf>,
    /// How long to wait until all that they declare is usable
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    timeout: u32,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let manifests = read(&args.files)?;
    let admin = args.target.connect()?;
    // Fails at once if the cluster is not there, which is not worth waiting for.
    let running = admin.describe_cluster().await?;
    let brokers = running.brokers.len();
    if let Some(cluster) = &manifests.cluster
        && cluster.spec.replicas.get() as usize != brokers
    {
        eprintln!(
            "note: spec.replicas is for the operator; the cluster keeps its {brokers} brokers"
        );
    }
    note_security(&manifests, "here the flags of `guichet serve` decide");
    if manifests
        .cluster
        .iter()
        .any(|it| it.spec.archive.is_some() || it.spec.restore_from.is_some())
    {
        eprintln!(
            "note: spec.archive and spec.restoreFrom are not applied; here the flags of `guichet serve` decide"
        );
    }
    if args.passwords.is_none() && !manifests.users.is_empty() {
        // Where users may count, a right that was to be withdrawn must not stay by oversight.
        let has_tls = running.brokers.iter().any(|broker| broker.tls_address.is_some());
        ensure!(!has_tls, "a BrokerUser needs --passwords DIR");
        eprintln!("note: without --passwords, no BrokerUser is applied");
    }
    let patience = Duration::from_secs(args.timeout.into());
    declare(&admin, &manifests, patience).await?;
    for topic in &manifests.topics {
        say(format_args!("topic {} is ready", topic.topic_name()))?;
    }
    for group in &manifests.share_groups {
        say(format_args!("share group {} is ready", group.group_id().escape_debug()))?;
    }
    if let Some(dir) = &args.passwords {
        declare_users(&admin, &manifests, dir, &running.cluster_id, patience).await?;
    }
    Ok(())
}

/// Says which of a `BrokerCluster`'s fields about access have no effect.
pub fn note_security(manifests: &Manifests, instead: &str) {
    let Some(cluster) = &manifests.cluster else { return };
    let fields = [
        ("security", cluster.spec.security.is_some()),
        ("external", cluster.spec.external.is_some()),
    ];
    for (field, _) in fields.into_iter().filter(|(_, is_set)| *is_set) {
        eprintln!("note: spec.{field} is for the operator; {instead}");
    }
}

async fn declare_users(
    admin: &AdminClient,
    manifests: &Manifests,
    dir: &Path,
    cluster_id: &str,
    patience: Duration,
) -> anyhow::Result<()> {
    let deadline = Instant::now() + patience;
    for user in &manifests.users {
        let name = &user.login();
        // The same each time, since another salt would close the user's connections.
        let salt = format!("{cluster_id}/{name}");
        let mut request = user.declaration(&passwords::of(name, dir)?, salt.as_bytes());
        request.sqs_secret = Some(passwords::sqs_secret_of(name, dir)?);
        let declared = persist(deadline, || admin.declare_user(request.clone())).await;
        declared.with_context(|| origin(manifests, "BrokerUser", name))?;
        say(format_args!("user {name} is ready"))?;
    }
    Ok(())
}

pub fn read(files: &[PathBuf]) -> anyhow::Result<Manifests> {
    let manifests = Manifests::read(files)?;
    if let (Some(file), true) = (files.first(), manifests.is_empty()) {
        bail!(
            "{}: there is no BrokerCluster, Topic, ShareGroup or BrokerUser in it",
            file.display()
        );
    }
    Ok(manifests)
}

/// Returns once a client can use everything declared.
pub async fn declare(
    admin: &AdminClient,
    manifests: &Manifests,
    patience: Duration,
) -> anyhow::Result<()> {
    let deadline = Instant::now() + patience;
    let running = persist(deadline, || admin.describe_cluster()).await?;
    tenants::check(manifests, &running)?;
    if let Some(cluster) = &manifests.cluster {
        let name = cluster.metadata.name.as_deref().unwrap_or_default();
        persist(deadline, || admin.declare_settings(cluster.declaration())).await.with_context(
            || format!("{}: spec.config", origin(manifests, "BrokerCluster", name)),
        )?;
        warn(&origin(manifests, "BrokerCluster", name), cluster.warnings());
        tenants::declare(admin, cluster, &running, deadline).await.with_context(|| {
            format!("{}: spec.tenants", origin(manifests, "BrokerCluster", name))
        })?;
    }
    let defaults = &persist(deadline, || admin.describe_cluster()).await?.settings;
    stream::iter(&manifests.topics)
        .map(|topic| async move {
            let origin = origin(manifests, "Topic", topic.topic_name());
            declare_topic(admin, topic, deadline).await.with_context(|| origin.clone())?;
            warn(&origin, topic.warnings(defaults));
            anyhow::Ok(())
        })
        .buffered(AT_ONCE)
        .try_collect::<()>()
        .await?;
    stream::iter(&manifests.share_groups)
        .map(|group| async move {
            let outcome = declare_group(admin, group, deadline).await;
            outcome.with_context(|| origin(manifests, "ShareGroup", group.group_id()))
        })
        .buffered(AT_ONCE)
        .try_collect()
        .await
}

fn warn(origin: &str, warnings: Vec<Warning>) {
    for Warning { note, .. } in warnings {
        eprintln!("warning: {origin}: {note}");
    }
}

/// How an error names a resource.
pub fn origin(manifests: &Manifests, kind: &'static str, name: &str) -> String {
    match manifests.file_of(kind, name) {
        Some(file) => format!("{}: {kind} {name:?}", file.display()),
        None => format!("{kind} {name:?}"),
    }
}

async fn declare_topic(
    admin: &AdminClient,
    topic: &Topic,
    deadline: Instant,
) -> anyhow::Result<()> {
    let request = topic.declaration();
    let mut seen = persist(deadline, || admin.declare_topic(request.clone())).await?;
    ensure!(
        seen.partitions == request.partitions,
        "spec.partitions: the topic has {} partitions, and they can only grow",
        seen.partitions
    );
    while !seen.usable {
        let leaderless = seen.health.and_then(|health| health.leaderless).unwrap_or_default();
        ensure!(Instant::now() < deadline, "these partitions have no leader: {leaderless}");
        sleep(POLL_INTERVAL).await;
        let describe = || admin.describe_topic(DescribeRequest { name: request.name.clone() });
        seen = persist(deadline, describe).await?;
    }
    Ok(())
}

async fn declare_group(
    admin: &AdminClient,
    group: &ShareGroup,
    deadline: Instant,
) -> anyhow::Result<()> {
    let request = group.declaration();
    let mut seen = persist(deadline, || admin.declare_share_group(request.clone())).await?;
    for topic in &seen.missing_topics {
        eprintln!(
            "note: share group {:?} waits for the topic {topic} to be made",
            request.group_id
        );
    }
    while !seen.usable {
        if Instant::now() >= deadline {
            ensure!(seen.members.is_some(), "its coordinator does not answer");
            bail!("these partitions do not answer: {}", seen.unanswered.unwrap_or_default());
        }
        sleep(POLL_INTERVAL).await;
        let describe =
            || admin.describe_share_group(DescribeRequest { name: request.group_id.clone() });
        seen = persist(deadline, describe).await?;
    }
    Ok(())
}

/// Repeats a call through a failover.
pub async fn persist<T, F>(deadline: Instant, call: impl Fn() -> F) -> Result<T, AdminError>
where
    F: Future<Output = Result<T, AdminError>>,
{
    loop {
        match call().await {
            Err(AdminError::Unavailable { .. }) if Instant::now() < deadline => {
                sleep(5 * POLL_INTERVAL).await;
            }
            outcome => return outcome,
        }
    }
}
