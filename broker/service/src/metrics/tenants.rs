//! What the tenants take of this broker, and their quotas.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use guichet_cluster::TenantQuota;
use guichet_model::LogId;
use guichet_node::{Broker, TenantCounts};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use super::page::{Labels, Page, label};

const FLOWS: [&str; 2] = ["produce", "consume"];

fn labels(tenant: &str, name: &'static str, value: &str) -> Labels {
    [label("tenant", tenant), label(name, value)].concat()
}

pub(super) fn write(broker: &Broker, page: &mut Page) {
    let (metadata, quotas) = (broker.metadata(), &broker.quotas);
    let tenants = || metadata.tenants().iter();
    let names = tenants().map(|it| Arc::clone(&it.namespace)).chain([Arc::default()]);
    let (mut bytes, mut refusals) = (Vec::new(), Vec::new());
    let throttled = Family::<Labels, Counter<f64, AtomicU64>>::default();
    for name in names {
        let counts @ TenantCounts { refused_connections, refused_writes, .. } =
            quotas.counts(&name);
        for (at, flow) in FLOWS.into_iter().enumerate() {
            let labels = labels(&name, "flow", flow);
            throttled.get_or_create(&labels).inc_by(counts.throttled_ms[at] as f64 / 1e3);
            bytes.push((labels, counts.bytes[at]));
        }
        refusals.push((labels(&name, "quota", "connections"), refused_connections));
        refusals.push((labels(&name, "quota", "storage_bytes"), refused_writes));
    }
    page.counters("tenant_bytes", "What a tenant's users have sent and fetched", bytes);
    page.add("tenant_throttled_seconds", "How long they were made to wait", throttled);
    page.counters("tenant_refusals", "Connections and batches that a quota refused", refusals);
    let names = tenants().map(|it| &it.namespace);
    let open = names.map(|it| (label("tenant", it), quotas.connections(it) as u64));
    page.gauges("tenant_connections", "Their open connections", open);

    if broker.cluster.leader(LogId::METADATA).is_none_or(|it| it.broker != broker.id()) {
        return;
    }
    let (mut limits, mut used) = (Vec::new(), Vec::new());
    for tenant in tenants() {
        let (name, TenantQuota { storage_bytes, partitions, .. }) =
            (&tenant.namespace, tenant.quota);
        let count = metadata.partition_count_of(tenant) as u64;
        for (quota, limit, usage) in [
            ("storage_bytes", storage_bytes, storage_bytes.map(|_| quotas.stored_bytes(name))),
            ("partitions", partitions.map(u64::from), Some(count)),
            ("produce_bytes_per_second", tenant.quota.produce_bytes_per_second, None),
            ("consume_bytes_per_second", tenant.quota.consume_bytes_per_second, None),
        ] {
            limits.extend(limit.map(|it| (labels(name, "quota", quota), it)));
            used.extend(usage.map(|it| (labels(name, "quota", quota), it)));
        }
    }
    page.gauges("tenant_quota", "A tenant's quotas", limits);
    page.gauges("tenant_usage", "What it holds in the whole cluster", used);
}
