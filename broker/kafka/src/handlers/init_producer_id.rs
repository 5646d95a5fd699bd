use guichet_model::ErrorCode;
use kacrab_protocol::generated::{InitProducerIdRequestData, InitProducerIdResponseData};

use crate::Context;
use crate::convert::{Outcome, optional};

pub(crate) async fn handle(
    context: Context,
    request: InitProducerIdRequestData,
) -> InitProducerIdResponseData {
    let has_half_an_identity = (request.producer_id == -1) != (request.producer_epoch == -1);
    let outcome = match optional(&request.transactional_id) {
        _ if has_half_an_identity => Err(ErrorCode::InvalidRequest),
        Some("") => Err(ErrorCode::InvalidRequest),
        Some(id) if let Err(refusal) = context.access.check_transactional_id(id) => {
            Err(refusal.code)
        }
        // There are no transactions. The reply has no message, and this is the one code that
        // every client takes as final and reports as being about the transactional id.
        Some(_) => Err(ErrorCode::TransactionalIdAuthorizationFailed),
        None if let Err(refusal) = context.access.check_produces() => Err(refusal.code),
        None => (context.broker.partitions.new_producer_id().await)
            .map_err(|_| ErrorCode::CoordinatorLoadInProgress),
    };
    InitProducerIdResponseData {
        error_code: outcome.error_code(),
        producer_id: outcome.unwrap_or(-1),
        producer_epoch: if outcome.is_ok() { 0 } else { -1 },
        ..Default::default()
    }
}
