//! `guichet undeclare`: what the operator does when a resource is deleted with `Retain`.

use anyhow::{Context, ensure};
use guichet_admin::proto::{DescribeRequest, ReleaseRequest};
use guichet_crds::MANIFEST_OWNER_UID;
use guichet_model::FeatureLevel;

use crate::output::{printable, say};
use crate::target::Target;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Topic,
    /// A share group
    Group,
}

#[derive(clap::Args)]
pub struct Args {
    kind: Kind,
    /// The topic's name, or the group's id. A group needs feature level 2
    name: String,
    /// Also if a Kubernetes resource declares it. If that still exists, the operator declares it again
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { kind, name, force, target }: Args) -> anyhow::Result<()> {
    let admin = target.connect()?;
    if matches!(kind, Kind::Group) {
        ensure!(
            FeatureLevel::from_wire(admin.describe_cluster().await?.level) >= FeatureLevel::V2,
            "at feature level 1 the group would lose its dead letters; run `guichet finalize` first"
        );
    }
    let describe = DescribeRequest { name: name.clone() };
    let (what, owner) = match kind {
        Kind::Topic => (format!("topic {name}"), admin.describe_topic(describe).await?.owner),
        Kind::Group => {
            (format!("share group {name}"), admin.describe_share_group(describe).await?.owner)
        }
    };
    let outcome =
        if owner.is_some() { "is no longer declared; its data stays" } else { "was not declared" };
    if let Some(owner) = owner {
        ensure!(
            force || owner.uid == MANIFEST_OWNER_UID,
            "{what} is declared by the resource {}: delete that or, if it is gone, add --force",
            owner.name
        );
        let release = ReleaseRequest { name, owner_uid: owner.uid, delete_data: false };
        match kind {
            Kind::Topic => admin.release_topic(release).await,
            Kind::Group => admin.release_share_group(release).await,
        }
        .with_context(|| format!("cannot undeclare {what}"))?;
    }
    Ok(say(printable(format!("{what} {outcome}")))?)
}
