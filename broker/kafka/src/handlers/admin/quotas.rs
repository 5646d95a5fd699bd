//! There are no quotas. Kafka's tool asks for a user's quotas whenever it describes that user.

use guichet_model::ErrorCode;
use kacrab_protocol::generated::alter_client_quotas_response::{EntityData, EntryData};
use kacrab_protocol::generated::{
    AlterClientQuotasRequestData, AlterClientQuotasResponseData, DescribeClientQuotasRequestData,
    DescribeClientQuotasResponseData,
};

use crate::Context;
use crate::convert::Outcome;

pub(crate) async fn describe(
    context: Context,
    _: DescribeClientQuotasRequestData,
) -> DescribeClientQuotasResponseData {
    let allowed = context.access.check_manages_cluster();
    DescribeClientQuotasResponseData {
        error_code: allowed.error_code(),
        error_message: allowed.error_message(),
        // Never null, on which Java's client throws.
        entries: Some(Vec::new()),
        ..Default::default()
    }
}

pub(crate) async fn alter(
    context: Context,
    request: AlterClientQuotasRequestData,
) -> AlterClientQuotasResponseData {
    let allowed = context.access.check_manages_cluster();
    let entries = request.entries.into_iter().map(|entry| {
        let outcome = match entry.ops.iter().all(|it| it.remove) {
            true => allowed.clone(),
            false => (allowed.clone())
                .and(Err(ErrorCode::InvalidRequest.because("Guichet has no client quotas"))),
        };
        let entity = entry.entity.into_iter().map(|it| EntityData {
            entity_type: it.entity_type,
            entity_name: it.entity_name,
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
