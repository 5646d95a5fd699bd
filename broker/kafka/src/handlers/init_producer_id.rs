use guichet_model::{ErrorCode, ProducerEpoch, Refusal};
use kacrab_protocol::generated::{InitProducerIdRequestData, InitProducerIdResponseData};

use super::transactions::{fenced_as_before, log_limit};
use crate::Context;
use crate::convert::{Outcome, optional};

const FIRST_WITH_PRODUCER_FENCED: i16 = 4;

pub(crate) async fn handle(
    context: Context,
    request: InitProducerIdRequestData,
) -> InitProducerIdResponseData {
    let outcome = (init(&context, &request).await)
        .map_err(|it| fenced_as_before(it, context.version >= FIRST_WITH_PRODUCER_FENCED));
    InitProducerIdResponseData {
        error_code: outcome.error_code(),
        producer_id: outcome.as_ref().map_or(-1, |it| it.id),
        producer_epoch: outcome.as_ref().map_or(-1, |it| it.epoch),
        ..Default::default()
    }
}

async fn init(
    Context { broker, access, .. }: &Context,
    request: &InitProducerIdRequestData,
) -> Result<ProducerEpoch, Refusal> {
    let current = match (request.producer_id, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => {
            return Err(
                ErrorCode::InvalidRequest.because("A producer has both an id and an epoch.")
            );
        }
        (id, epoch) => Some(ProducerEpoch { id, epoch }),
    };
    match optional(&request.transactional_id) {
        Some("") => Err(ErrorCode::InvalidRequest.because("The transactional id is empty.")),
        Some(id) => {
            access.check_transactional_id(id)?;
            let started = broker.transactions.init(id, current, request.transaction_timeout_ms);
            started.await.inspect_err(|refusal| log_limit(id, refusal))
        }
        None => {
            access.check_produces()?;
            let reserved = broker.partitions.new_producer_id().await;
            let id =
                reserved.map_err(|it| ErrorCode::CoordinatorLoadInProgress.because(it.message))?;
            Ok(ProducerEpoch { id, epoch: 0 })
        }
    }
}
