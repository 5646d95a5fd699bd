//! What a user or a tenant may take of a broker, whatever protocol it speaks.
//!
//! A front end asks [`Quotas::admit`] after a login, and paces the client with a [`Throttle`]. It need
//! do nothing for the other quotas: [`Partitions`](crate::Partitions) refuses a write past the storage
//! quota, and the metadata a partition too many.

mod connections;
mod measuring;
mod rates;
mod storage;
mod throttle;

use std::collections::BTreeMap;
use std::sync::Arc;

use guichet_cluster::{Metadata, Tenant, User};
use guichet_model::Refusal;
use guichet_shard::room::Writer;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Cluster, Process};
use connections::Connections;
pub use connections::MAX_CONNECTIONS;
pub(crate) use measuring::keep_measuring;
use rates::Bucket;
use storage::Usage;
pub use throttle::Throttle;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Produce,
    Consume,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Holder {
    User(Arc<str>),
    Tenant(Arc<str>),
}

impl Holder {
    /// Counts for the users that have a quota and no tenant.
    fn no_tenant() -> Self {
        Self::Tenant(Arc::default())
    }
}

/// What one tenant's users have done on this broker. The arrays are by [`Flow`].
#[derive(Clone, Copy, Default)]
pub struct TenantCounts {
    pub bytes: [u64; 2],
    pub throttled_ms: [u64; 2],
    pub refused_connections: u64,
    pub refused_writes: u64,
}

#[derive(Default)]
struct Account {
    buckets: [Bucket; 2],
    counts: TenantCounts,
}

type Accounts = BTreeMap<Holder, Account>;

pub struct Quotas {
    process: Arc<Process>,
    cluster: Arc<Cluster>,
    accounts: Mutex<Accounts>,
    connections: Mutex<Connections>,
    usage: Mutex<Usage>,
    is_filling_up: Notify,
}

/// For front ends.
impl Quotas {
    /// Counts a connection until the result is dropped.
    pub fn admit(self: &Arc<Self>, user: &Arc<User>) -> Result<Admission, Refusal> {
        let opened = self.connections.lock().open(user);
        opened.inspect_err(|_| {
            let tenant = Holder::Tenant(user.tenant.clone().unwrap_or_default());
            self.account(&mut self.accounts.lock(), &tenant).counts.refused_connections += 1;
        })?;
        Ok(Admission { quotas: Arc::clone(self), user: Arc::clone(user) })
    }

    /// For a client's write that is no produce, and so is not checked as it is appended.
    pub fn check_room(&self, metadata: &Metadata, topic: &str) -> Result<(), Refusal> {
        metadata.tenants().owning(topic).map_or(Ok(()), |it| self.check_storage(it, Writer::Client))
    }

    /// For one connection, or for one request where connections mean nothing.
    pub fn throttle(self: &Arc<Self>, user: &User) -> Throttle {
        Throttle::new(self, &user.name)
    }
}

/// For the metrics.
impl Quotas {
    /// The users without a tenant are under the empty name.
    pub fn counts(&self, tenant: &Arc<str>) -> TenantCounts {
        let accounts = self.accounts.lock();
        accounts.get(&Holder::Tenant(Arc::clone(tenant))).map(|it| it.counts).unwrap_or_default()
    }

    pub fn connections(&self, tenant: &str) -> usize {
        self.connections.lock().by_tenant.get(tenant).copied().unwrap_or(0)
    }

    /// In the whole cluster. It is measured only for a tenant with a storage quota.
    pub fn stored_bytes(&self, tenant: &str) -> u64 {
        self.usage.lock().bytes(tenant)
    }
}

impl Quotas {
    pub(crate) fn new(process: &Arc<Process>, cluster: &Arc<Cluster>) -> Self {
        Self {
            process: Arc::clone(process),
            cluster: Arc::clone(cluster),
            accounts: Mutex::default(),
            connections: Mutex::default(),
            usage: Mutex::default(),
            is_filling_up: Notify::new(),
        }
    }

    pub(crate) fn check_storage(&self, tenant: &Tenant, writer: Writer) -> Result<(), Refusal> {
        let Some(quota) = tenant.quota.storage_bytes else { return Ok(()) };
        let checked = self.usage.lock().check(&tenant.namespace, quota, writer);
        checked.inspect_err(|_| {
            let tenant = Holder::Tenant(Arc::clone(&tenant.namespace));
            self.account(&mut self.accounts.lock(), &tenant).counts.refused_writes += 1;
        })
    }

    /// Why the topic refuses produces, if that is for its tenant's storage. Another tenant's group is not told.
    pub(crate) fn storage_trouble(
        &self,
        metadata: &Metadata,
        group: &str,
        topic: &str,
    ) -> Option<String> {
        let tenants = metadata.tenants();
        let tenant = tenants
            .owning(topic)
            .filter(|it| tenants.owning(group).is_none_or(|reader| reader == *it))?;
        let checked =
            self.usage.lock().check(&tenant.namespace, tenant.quota.storage_bytes?, Writer::Client);
        checked.err().map(|refusal| refusal.message)
    }

    pub(crate) fn note_written(&self, metadata: &Metadata, tenant: &Tenant, bytes: usize) {
        let Some(quota) = tenant.quota.storage_bytes else { return };
        let brokers = metadata.brokers().count() as u64;
        if self.usage.lock().note_written(&tenant.namespace, bytes as u64, quota, brokers) {
            self.is_filling_up.notify_one();
        }
    }

    /// Those of deleted users and tenants go once they outnumber the others.
    fn account<'a>(&self, accounts: &'a mut Accounts, holder: &Holder) -> &'a mut Account {
        if !accounts.contains_key(holder) {
            let metadata = self.cluster.metadata();
            let (users, tenants) = (metadata.users(), metadata.tenants());
            if accounts.len() > 2 * (users.len() + tenants.iter().len()) {
                accounts.retain(|holder, _| match holder {
                    Holder::User(name) => users.get(name).is_some(),
                    Holder::Tenant(name) => name.is_empty() || tenants.get(name).is_some(),
                });
            }
        }
        accounts.entry(holder.clone()).or_default()
    }
}

pub struct Admission {
    quotas: Arc<Quotas>,
    user: Arc<User>,
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.quotas.connections.lock().close(&self.user);
    }
}
