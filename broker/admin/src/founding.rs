//! From a list of brokers to a cluster: found one, adopt the one on their disks, or wait.
//!
//! An empty broker cannot tell a first start from a wipe, so the caller decides, having asked all.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use guichet_model::FeatureLevel;
use guichet_security::PeerTls;
use tokio::time::Instant;

use crate::proto::{
    BrokerIdentity, BrokerSpec, Cluster, DeclareBrokersRequest, FoundClusterRequest,
};
use crate::{AdminClient, AdminError};

const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// A broker that restores first reads some of the archive's manifests.
pub const CHOOSING_A_POINT: Duration = Duration::from_secs(90);

/// What each broker said to `DescribeBroker`, by the id that it is expected to have.
pub type Answers = BTreeMap<u32, Result<BrokerIdentity, AdminError>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Send `FoundCluster` to this broker.
    Found {
        broker: u32,
        disk_id: String,
        /// The highest that every broker supports.
        level: FeatureLevel,
    },
    /// The disks hold this cluster; declare the brokers to it.
    Adopt {
        cluster_id: String,
    },
    Wait(Obstacle),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("broker {broker} has not answered: {cause}")]
    Silent { broker: u32, cause: AdminError },
    #[error("broker {answered} answers at the address of broker {expected}")]
    WrongBroker { expected: u32, answered: u32 },
    #[error("the disks hold different clusters: {}", .0.join(", "))]
    SeveralClusters(Vec<String>),
    #[error("the disks hold cluster {found}, not {expected}")]
    OtherCluster { expected: String, found: String },
    #[error("every disk is empty, though cluster {0} was founded here")]
    DataGone(String),
    #[error("brokers {0} and {1} were not started with the same archive to restore from")]
    DifferentSources(u32, u32),
    #[error("there are no brokers")]
    NoBrokers,
}

/// `known_cluster_id` is the cluster that these brokers are known to have formed before, if any.
pub fn decide(known_cluster_id: Option<&str>, answers: &Answers) -> Step {
    let identities =
        || answers.iter().filter_map(|(id, answer)| Some((*id, answer.as_ref().ok()?)));
    let on_disks: BTreeSet<&str> =
        identities().filter_map(|(_, identity)| identity.cluster_id.as_deref()).collect();

    // One stray disk must not stop the care of a known cluster, whose members refuse it anyway.
    if let Some(known) = known_cluster_id.filter(|known| on_disks.contains(known)) {
        return Step::Adopt { cluster_id: known.into() };
    }
    if let Some((expected, identity)) = identities().find(|(id, identity)| identity.id != *id) {
        return Step::Wait(Obstacle::WrongBroker { expected, answered: identity.id });
    }
    if on_disks.len() > 1 {
        return Step::Wait(Obstacle::SeveralClusters(
            on_disks.into_iter().map(Into::into).collect(),
        ));
    }
    if let Some(&found) = on_disks.first() {
        return match known_cluster_id {
            None => Step::Adopt { cluster_id: found.into() },
            Some(expected) => Step::Wait(Obstacle::OtherCluster {
                expected: expected.into(),
                found: found.into(),
            }),
        };
    }
    if let Some((&broker, Err(cause))) = answers.iter().find(|(_, answer)| answer.is_err()) {
        return Step::Wait(Obstacle::Silent { broker, cause: cause.clone() });
    }
    match (known_cluster_id, identities().next()) {
        (Some(known), _) => Step::Wait(Obstacle::DataGone(known.into())),
        (None, Some((broker, lowest))) => {
            let differs = |it: &(_, &BrokerIdentity)| it.1.restore_source != lowest.restore_source;
            if let Some((other, _)) = identities().find(differs) {
                return Step::Wait(Obstacle::DifferentSources(broker, other));
            }
            let supported = identities().map(|(_, identity)| identity.supported_level);
            let level = FeatureLevel::from_wire(supported.min().unwrap_or_default());
            Step::Found { broker, disk_id: lowest.disk_id.clone(), level }
        }
        (None, None) => Step::Wait(Obstacle::NoBrokers),
    }
}

/// Asks all brokers at once. `client` must have their addresses, in the order of `brokers`.
pub async fn ask(client: &AdminClient, brokers: &[BrokerSpec]) -> Answers {
    let calls = brokers
        .iter()
        .zip(client.each_broker())
        .map(|(broker, client)| async move { (broker.id, client.describe_broker().await) });
    futures::future::join_all(calls).await.into_iter().collect()
}

/// Carries out [`Step::Found`], and returns the new cluster's id. `client` is as for [`ask`].
pub async fn found(
    client: &AdminClient,
    brokers: &[BrokerSpec],
    founder: u32,
    disk_id: String,
    level: FeatureLevel,
) -> Result<String, AdminError> {
    let (_, client) = brokers
        .iter()
        .zip(client.each_broker())
        .find(|(broker, _)| broker.id == founder)
        .ok_or_else(|| AdminError::Invalid(format!("broker {founder} is not in the list")))?;
    let cluster_id = new_cluster_id();
    let request = FoundClusterRequest {
        cluster_id: cluster_id.clone(),
        disk_id,
        brokers: brokers.to_vec(),
        level: level.number(),
    };
    client.with_timeout(CHOOSING_A_POINT).found_cluster(request).await?;
    Ok(cluster_id)
}

/// In Kafka's form, which never starts with a dash because tools would take it for a flag.
fn new_cluster_id() -> String {
    loop {
        let id = BASE64_URL_SAFE_NO_PAD.encode(uuid::Uuid::new_v4());
        if !id.starts_with('-') {
            return id;
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum EstablishError {
    #[error(transparent)]
    Obstacle(#[from] Obstacle),
    #[error(transparent)]
    Admin(#[from] AdminError),
    #[error("these brokers have not joined: {0:?}")]
    NotJoined(Vec<u32>),
    #[error("the cluster has not finished electing leaders and copying its metadata")]
    NotUsable,
    #[error("broker {0} is still reading the archive")]
    Restoring(u32),
    #[error("broker {0} cannot read the archive, and keeps trying: {1}")]
    CannotRestore(u32, String),
}

impl EstablishError {
    fn is_transient(&self) -> bool {
        match self {
            Self::Admin(cause) | Self::Obstacle(Obstacle::Silent { cause, .. }) => {
                cause.is_transient()
            }
            Self::Obstacle(_) | Self::CannotRestore(..) => false,
            Self::NotJoined(_) | Self::NotUsable | Self::Restoring(_) => true,
        }
    }
}

/// Founds or adopts a cluster of exactly these brokers, and waits until it is formed and usable.
///
/// Once `patience` has run out, the error is whatever was still in the way. A restore takes the time that it needs.
pub async fn establish(
    brokers: &[BrokerSpec],
    token: &str,
    tls: Option<PeerTls>,
    patience: Duration,
) -> Result<Cluster, EstablishError> {
    let addresses = brokers.iter().map(|broker| &broker.peer_address);
    let client = AdminClient::with_tls(addresses, token, tls)?;
    let mut deadline = Instant::now() + patience;
    loop {
        match advance(&client, brokers).await {
            Err(EstablishError::Restoring(_)) => {
                tokio::time::sleep(4 * POLL_INTERVAL).await;
                deadline = Instant::now() + patience;
            }
            Err(error) if error.is_transient() && Instant::now() < deadline => {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            outcome => return outcome,
        }
    }
}

async fn advance(client: &AdminClient, brokers: &[BrokerSpec]) -> Result<Cluster, EstablishError> {
    let answers = ask(client, brokers).await;
    match decide(None, &answers) {
        Step::Found { broker, disk_id, level } => {
            drop(found(client, brokers, broker, disk_id, level).await?)
        }
        Step::Adopt { .. } => {}
        Step::Wait(obstacle) => return Err(obstacle.into()),
    }
    let restoring =
        answers.iter().filter_map(|(id, it)| Some((*id, it.as_ref().ok()?.restoring.clone()?)));
    if let Some((broker, progress)) = restoring.max_by_key(|it| it.1.trouble.is_some()) {
        let stuck = |why| EstablishError::CannotRestore(broker, why);
        return Err(progress.trouble.map_or(EstablishError::Restoring(broker), stuck));
    }
    client.declare_brokers(DeclareBrokersRequest { brokers: brokers.to_vec() }).await?;
    let cluster = client.describe_cluster().await?;
    let joined = |id| cluster.brokers.iter().any(|broker| broker.id == id && broker.joined);
    let starting = |id| matches!(answers.get(&id), Some(Ok(identity)) if !identity.serving);
    let absent: Vec<u32> =
        brokers.iter().map(|broker| broker.id).filter(|&id| !joined(id) || starting(id)).collect();
    if !absent.is_empty() {
        return Err(EstablishError::NotJoined(absent));
    }
    if cluster.usable && cluster.formed { Ok(cluster) } else { Err(EstablishError::NotUsable) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SILENT: &str = "?";
    const EMPTY: &str = "";

    fn unreachable() -> AdminError {
        AdminError::Unavailable { address: "b:1".into(), cause: "refused".into() }
    }

    fn answers(disks: &[&str]) -> Answers {
        let answer = |id, disk: &str| match disk {
            SILENT => Err(unreachable()),
            _ => Ok(BrokerIdentity {
                id,
                disk_id: format!("disk-{id}"),
                cluster_id: (disk != EMPTY).then(|| disk.into()),
                supported_level: 2,
                ..BrokerIdentity::default()
            }),
        };
        (0..).zip(disks).map(|(id, disk)| (id, answer(id, disk))).collect()
    }

    #[test]
    fn the_lowest_broker_founds_when_all_are_empty() {
        assert_eq!(
            decide(None, &answers(&[EMPTY; 3])),
            Step::Found { broker: 0, disk_id: "disk-0".into(), level: FeatureLevel::V2 }
        );
    }

    #[test]
    fn one_broker_that_says_nothing_of_levels_keeps_a_new_cluster_at_the_first() {
        let mut answers = answers(&[EMPTY; 3]);
        answers.get_mut(&2).unwrap().as_mut().unwrap().supported_level = 0;
        assert!(matches!(decide(None, &answers), Step::Found { level: FeatureLevel::V1, .. }));
    }

    #[test]
    fn a_broker_that_would_found_an_empty_cluster_does_not_while_another_expects_a_restore() {
        let mut answers = answers(&[EMPTY; 3]);
        answers.get_mut(&2).unwrap().as_mut().unwrap().restore_source = Some(Default::default());
        assert_eq!(decide(None, &answers), Step::Wait(Obstacle::DifferentSources(0, 2)));
    }

    #[test]
    fn a_silent_broker_may_hold_a_cluster_so_none_is_founded() {
        assert_eq!(
            decide(None, &answers(&[EMPTY, EMPTY, SILENT])),
            Step::Wait(Obstacle::Silent { broker: 2, cause: unreachable() })
        );
    }

    #[test]
    fn one_disk_with_a_cluster_is_enough_to_adopt_it() {
        assert_eq!(
            decide(None, &answers(&[EMPTY, SILENT, "a"])),
            Step::Adopt { cluster_id: "a".into() }
        );
    }

    #[test]
    fn a_known_cluster_is_never_founded_again() {
        assert_eq!(
            decide(Some("a"), &answers(&[EMPTY; 3])),
            Step::Wait(Obstacle::DataGone("a".into()))
        );
    }

    #[test]
    fn disks_of_two_clusters_are_adopted_only_if_one_is_known() {
        let mixed = answers(&["a", "b", "b"]);
        assert_eq!(
            decide(None, &mixed),
            Step::Wait(Obstacle::SeveralClusters(vec!["a".into(), "b".into()]))
        );
        assert_eq!(decide(Some("b"), &mixed), Step::Adopt { cluster_id: "b".into() });
    }

    #[test]
    fn disks_of_another_cluster_are_left_alone() {
        assert_eq!(
            decide(Some("a"), &answers(&["b", EMPTY])),
            Step::Wait(Obstacle::OtherCluster { expected: "a".into(), found: "b".into() })
        );
    }

    #[test]
    fn an_answer_from_the_wrong_broker_does_not_count_as_empty() {
        let mut answers = answers(&[EMPTY; 2]);
        answers.insert(1, answers[&0].clone());
        assert_eq!(
            decide(None, &answers),
            Step::Wait(Obstacle::WrongBroker { expected: 1, answered: 0 })
        );
    }
}
