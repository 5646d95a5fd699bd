//! What is remembered between passes. Losing it costs a few calls and nothing else.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use guichet_admin::AdminClient;
use serde_json::Value;

use super::{certificates::Issued, listeners::PeerMode};
use crate::{conditions::Finding, links::ClusterKey};

/// How long a refused write is not tried again, unless the spec changes.
const REFUSAL_TIME: Duration = Duration::from_secs(60);
/// How long after its last restart a cluster keeps the turn to upgrade.
const TURN_TIME: Duration = Duration::from_secs(300);
/// How often users whose resource is gone are looked for.
const USERS_PERIOD: Duration = Duration::from_secs(60);
/// How often volumes are looked at while their claims stay the same.
pub const VOLUMES_PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Memory {
    /// Lets a deleted Secret be made again with the token that the brokers have.
    pub token: Option<String>,
    /// The same, for the authority that the clients trust.
    pub issued: Option<Issued>,
    /// By object: what was last applied, and the version that this gave it.
    pub applied: BTreeMap<String, (Value, Version)>,
    /// By pod uid.
    pub nodes: BTreeMap<String, NodeFacts>,
    users_checked: Option<Instant>,
    unusable_since: Option<Instant>,
    incomplete_since: Option<Instant>,
    /// When the volumes were last seen to be kept, and a digest of what that depends on.
    volumes_kept: Option<(Instant, String)>,
    refusals: BTreeMap<String, (Instant, Finding)>,
    spec: (Option<String>, Option<i64>),
    /// Those used in this pass, and those of the pass before.
    clients: [BTreeMap<ClientKey, AdminClient>; 2],
}

/// The addresses, the token, the mode, and a digest of the certificate.
type ClientKey = (Vec<String>, String, PeerMode, Option<String>);

#[derive(Clone)]
pub struct NodeFacts {
    pub rack: Option<String>,
    pub address: Option<String>,
}

/// An object's uid, with its generation, or its resource version if it has none.
pub type Version = (Option<String>, Option<String>);

impl Memory {
    pub fn begin_pass(&mut self, uid: Option<String>, generation: Option<i64>) {
        let spec = (uid, generation);
        if self.spec != spec {
            self.spec = spec;
            self.refusals.clear();
            self.nodes.clear();
        }
        self.clients[1] = std::mem::take(&mut self.clients[0]);
        self.refusals.retain(|_, (when, _)| when.elapsed() < REFUSAL_TIME);
    }

    /// Keeps connections open from one pass to the next. `None` if it lacks what `mode` needs.
    pub fn client(
        &mut self,
        addresses: Vec<String>,
        token: &str,
        mode: PeerMode,
    ) -> Option<AdminClient> {
        let issued = self.issued.as_ref().filter(|_| mode != PeerMode::Plain);
        let certificate = issued.and_then(|issued| Some(issued.leaf()?.digest()));
        let key = (addresses, token.to_owned(), mode, certificate);
        let client = match self.clients.iter().find_map(|clients| clients.get(&key)) {
            Some(client) => client.clone(),
            None if mode == PeerMode::Plain => AdminClient::new(&key.0, token).ok()?,
            None => {
                let tls = issued?.peer_tls(mode == PeerMode::Both)?;
                AdminClient::with_tls(&key.0, token, Some(tls)).ok()?
            }
        };
        self.clients[0].insert(key, client.clone());
        Some(client)
    }

    pub fn is_time_for_users(&mut self) -> bool {
        let is_time = self.users_checked.is_none_or(|then| then.elapsed() >= USERS_PERIOD);
        if is_time {
            self.users_checked = Some(Instant::now());
        }
        is_time
    }

    pub fn unusable_for(&mut self, is_usable: bool) -> Duration {
        self.unusable_since = self.unusable_since.or(Some(Instant::now())).filter(|_| !is_usable);
        self.unusable_since.map(|since| since.elapsed()).unwrap_or_default()
    }

    pub fn incomplete_for(&mut self, is_complete: bool) -> Duration {
        self.incomplete_since =
            self.incomplete_since.or(Some(Instant::now())).filter(|_| !is_complete);
        self.incomplete_since.map(|since| since.elapsed()).unwrap_or_default()
    }

    pub fn are_volumes_kept(&self, digest: &str) -> bool {
        (self.volumes_kept.as_ref())
            .is_some_and(|(then, it)| it == digest && then.elapsed() < VOLUMES_PERIOD)
    }

    pub fn note_volumes_kept(&mut self, digest: String) {
        self.volumes_kept = Some((Instant::now(), digest));
    }

    pub fn refusal(&self, write: &str) -> Option<Finding> {
        self.refusals.get(write).map(|(_, finding)| finding.clone())
    }

    pub fn note_refusal(&mut self, write: String, finding: Finding) {
        self.refusals.insert(write, (Instant::now(), finding));
    }
}

/// When the default image changes, clusters take it one after another.
#[derive(Default)]
pub struct UpgradeTurn(Option<(ClusterKey, Instant)>);

impl UpgradeTurn {
    /// Fails with the cluster whose turn it is. One that makes no progress loses it.
    pub fn take(&mut self, cluster: &ClusterKey, now: Instant) -> Result<(), ClusterKey> {
        match &self.0 {
            Some((holder, since)) if holder != cluster && now - *since < TURN_TIME => {
                Err(holder.clone())
            }
            _ => {
                self.0 = Some((cluster.clone(), now));
                Ok(())
            }
        }
    }

    pub fn give_up(&mut self, cluster: &ClusterKey) {
        self.0.take_if(|(holder, _)| holder == cluster);
    }
}
