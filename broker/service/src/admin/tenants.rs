//! Tenants, between the admin API and the metadata.

use guichet_admin::proto;
use guichet_cluster::{Metadata, Tenant, TenantQuota};

pub(super) fn declaration(request: proto::DeclareTenantsRequest) -> Vec<Tenant> {
    let tenant = |proto::TenantSpec { namespace, prefixes, may_read, quota }| {
        let quota: proto::TenantQuota = quota.unwrap_or_default();
        Tenant {
            namespace: namespace.into(),
            prefixes: prefixes.into_iter().collect(),
            may_read: may_read.into_iter().collect(),
            quota: TenantQuota {
                storage_bytes: quota.storage_bytes,
                partitions: quota.partitions,
                produce_bytes_per_second: quota.produce_bytes_per_second,
                consume_bytes_per_second: quota.consume_bytes_per_second,
            },
        }
    };
    request.tenants.into_iter().map(tenant).collect()
}

/// For the audit log: the tenants that go, and all of those that come or change.
pub(super) fn difference(metadata: &Metadata, wanted: &[Tenant]) -> String {
    let before = metadata.tenants();
    let gone = before.iter().filter(|old| wanted.iter().all(|it| it.namespace != old.namespace));
    let changed =
        wanted.iter().filter(|it| before.get(&it.namespace).is_none_or(|old| **old != **it));
    let changes = gone.map(|it| format!("{} is removed", it.namespace)).chain(changed.map(json));
    changes.collect::<Vec<_>>().join("; ")
}

fn json(Tenant { namespace, prefixes, may_read, quota }: &Tenant) -> String {
    let quota = serde_json::json!({
        "storage": quota.storage_bytes,
        "partitions": quota.partitions,
        "produceBytesPerSecond": quota.produce_bytes_per_second,
        "consumeBytesPerSecond": quota.consume_bytes_per_second,
    });
    format!(
        "{namespace} is {}",
        serde_json::json!({"prefixes": prefixes, "mayRead": may_read, "quota": quota})
    )
}
