//! A queue knows its tenants by their hashes. Their names are read from their records, and remembered.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use guichet_admin::proto::Tenant;
use guichet_admin::text::tenant_name;
use guichet_model::LogId;
use guichet_queue::{Ledger, TenantCount, TenantHash};
use guichet_shard::headers;
use guichet_shard::pieces::{self, Piece};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Queues;
use super::lanes::SHOWN_TENANTS;

/// At this many all are forgotten, and those that still matter are read again.
const MAX_NAMES: usize = 10_000;

#[derive(Default)]
pub(super) struct TenantNames(Mutex<BTreeMap<TenantHash, String>>);

impl TenantNames {
    fn get(&self, tenant: TenantHash) -> Option<String> {
        self.0.lock().get(&tenant).cloned()
    }

    fn insert(&self, tenant: TenantHash, name: String) {
        let mut names = self.0.lock();
        if names.len() >= MAX_NAMES {
            names.clear();
        }
        names.insert(tenant, name);
    }
}

/// A tenant, and where one of its records is.
pub(super) struct Unnamed(TenantCount, Vec<Piece>);

impl Unnamed {
    pub fn new(count: TenantCount, ledger: &Ledger) -> Self {
        Self(count, Piece::all_of(ledger, count.sample..count.sample + 1))
    }
}

/// Reads the first few names that are not known, and none after the deadline. Later calls read the rest.
pub(super) async fn name(
    queues: &Queues,
    log: LogId,
    tenants: Vec<Unnamed>,
    deadline: Instant,
) -> Vec<Tenant> {
    let (mut named, mut reads) = (Vec::new(), 0);
    for Unnamed(TenantCount { tenant, records, .. }, sample) in tenants {
        let mut name = queues.tenant_names.get(tenant);
        if name.is_none() && reads < SHOWN_TENANTS && Instant::now() < deadline {
            reads += 1;
            name = read(queues, log, tenant, sample).await;
            name.iter().for_each(|it| queues.tenant_names.insert(tenant, it.clone()));
        }
        named.push(Tenant { id: tenant.0.get(), name, available: records });
    }
    named
}

/// `None` if the record is gone.
async fn read(
    queues: &Queues,
    log: LogId,
    tenant: TenantHash,
    sample: Vec<Piece>,
) -> Option<String> {
    let pieces = queues.reader.gather(log, sample, 1).await.ok()?;
    let find = move || {
        pieces::each_record(&pieces, |_, record| {
            let name = headers::tenant(record).filter(|name| TenantHash::of(name) == tenant);
            ControlFlow::Break(name.map(|name| tenant_name(name, tenant.0.get())))
        })
    };
    queues.process.opening(find).await.break_value()?
}
