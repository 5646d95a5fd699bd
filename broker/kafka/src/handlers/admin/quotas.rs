//! DescribeClientQuotas and AlterClientQuotas. Quotas come from resources, so they can only be read.

use std::collections::BTreeSet;

use guichet_cluster::{Metadata, TenantQuota, UserQuota};
use guichet_model::{ErrorCode, Refusal};
use kacrab_protocol::generated::describe_client_quotas_request::ComponentData;
use kacrab_protocol::generated::{
    AlterClientQuotasRequestData, AlterClientQuotasResponseData, DescribeClientQuotasRequestData,
    DescribeClientQuotasResponseData, alter_client_quotas_response,
    describe_client_quotas_response,
};

use crate::Context;
use crate::convert::{Outcome, optional, text};

const USER: &str = "user";
/// Kafka has no such type of entity.
const TENANT: &str = "tenant";
const PRODUCE_RATE: &str = "producer_byte_rate";
const CONSUME_RATE: &str = "consumer_byte_rate";

const MATCH_EXACT: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

struct Entity<'a> {
    kind: &'static str,
    name: &'a str,
    values: Vec<(&'static str, u64)>,
}

/// Kafka's tools can ask only about users, so a user shows its tenant's rate where that is lower.
fn entities(metadata: &Metadata) -> impl Iterator<Item = Entity<'_>> {
    let entity = |kind, name, values: &[(&'static str, Option<u64>)]| {
        let values = Vec::from_iter(values.iter().filter_map(|&(key, value)| Some((key, value?))));
        (!values.is_empty()).then_some(Entity { kind, name, values })
    };
    let users = metadata.users().values().filter_map(move |user| {
        let UserQuota { produce_bytes_per_second, consume_bytes_per_second, connections } =
            user.quota;
        let tenant = user.tenant.as_ref().and_then(|it| metadata.tenants().get(it));
        let shared = tenant.map(|it| it.quota).unwrap_or_default();
        let lower = |own: Option<u64>, shared: Option<u64>| own.into_iter().chain(shared).min();
        let values = [
            (PRODUCE_RATE, lower(produce_bytes_per_second, shared.produce_bytes_per_second)),
            (CONSUME_RATE, lower(consume_bytes_per_second, shared.consume_bytes_per_second)),
            ("connections", connections.map(Into::into)),
        ];
        entity(USER, &*user.name, &values)
    });
    users.chain(metadata.tenants().iter().filter_map(move |tenant| {
        let TenantQuota { storage_bytes, partitions, .. } = tenant.quota;
        let values = [
            (PRODUCE_RATE, tenant.quota.produce_bytes_per_second),
            (CONSUME_RATE, tenant.quota.consume_bytes_per_second),
            ("storage_bytes", storage_bytes),
            ("partitions", partitions.map(Into::into)),
        ];
        entity(TENANT, &*tenant.namespace, &values)
    }))
}

fn check_filter(filter: &[ComponentData]) -> Result<(), Refusal> {
    let is_valid = |it: &ComponentData| match it.match_type {
        MATCH_EXACT => it.r#match.is_some(),
        other => matches!(other, MATCH_DEFAULT | MATCH_ANY),
    };
    let cause = "a filter must match a given name, the default or any name";
    filter
        .iter()
        .all(is_valid)
        .then_some(())
        .ok_or_else(|| ErrorCode::InvalidRequest.because(cause))
}

fn matches(request: &DescribeClientQuotasRequestData, entity: &Entity<'_>) -> bool {
    let fits = |it: &ComponentData| {
        let is_named = it.match_type == MATCH_EXACT && optional(&it.r#match) == Some(entity.name);
        it.entity_type.as_str() == entity.kind && (is_named || it.match_type == MATCH_ANY)
    };
    request.components.iter().all(fits) && !(request.strict && request.components.is_empty())
}

pub(crate) async fn describe(
    context: Context,
    request: DescribeClientQuotasRequestData,
) -> DescribeClientQuotasResponseData {
    use describe_client_quotas_response::{EntityData, EntryData, ValueData};

    let allowed =
        context.access.check_manages_cluster().and_then(|()| check_filter(&request.components));
    let metadata = context.broker.metadata();
    let shown = entities(&metadata).filter(|it| allowed.is_ok() && matches(&request, it));
    let entries = shown.map(|Entity { kind, name, values }| EntryData {
        entity: vec![EntityData {
            entity_type: text(kind),
            entity_name: Some(text(name)),
            ..Default::default()
        }],
        values: (values.into_iter())
            .map(|(key, it)| ValueData { key: text(key), value: it as f64, ..Default::default() })
            .collect(),
        ..Default::default()
    });
    DescribeClientQuotasResponseData {
        error_code: allowed.error_code(),
        error_message: allowed.error_message(),
        // Never null, on which Java's client throws.
        entries: Some(entries.collect()),
        ..Default::default()
    }
}

pub(crate) async fn alter(
    context: Context,
    request: AlterClientQuotasRequestData,
) -> AlterClientQuotasResponseData {
    use alter_client_quotas_response::{EntityData, EntryData};

    let (allowed, metadata) = (context.access.check_manages_cluster(), context.broker.metadata());
    let limited = BTreeSet::from_iter(entities(&metadata).map(|it| (it.kind, Some(it.name))));
    let entries = request.entries.iter().map(|entry| {
        let mut named = entry.entity.iter().map(|it| (it.entity_type.as_str(), optional(&it.entity_name)));
        let is_void = entry.ops.iter().all(|it| it.remove) && !named.any(|it| limited.contains(&it));
        let cause = "quotas come from a BrokerUser's `quota` and a BrokerCluster's `tenants`: change that resource instead";
        let outcome = match is_void {
            true => allowed.clone(),
            false => allowed.clone().and(Err(ErrorCode::InvalidRequest.because(cause))),
        };
        let entity = entry.entity.iter().map(|it| EntityData {
            entity_type: it.entity_type.clone(),
            entity_name: it.entity_name.clone(),
            ..Default::default()
        });
        EntryData {
            error_code: outcome.error_code(),
            error_message: outcome.error_message(),
            entity: entity.collect(),
            ..Default::default()
        }
    });
    AlterClientQuotasResponseData { entries: entries.collect(), ..Default::default() }
}
