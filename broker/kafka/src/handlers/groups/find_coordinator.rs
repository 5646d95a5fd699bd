use guichet_model::{BrokerId, ErrorCode, Refusal};
use kacrab_protocol::KafkaString;
use kacrab_protocol::generated::find_coordinator_response::Coordinator;
use kacrab_protocol::generated::{FindCoordinatorRequestData, FindCoordinatorResponseData};

use crate::Context;
use crate::convert::{Outcome, text};

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;
const FIRST_BATCHED_VERSION: i16 = 4;

pub(crate) async fn handle(
    context: Context,
    request: FindCoordinatorRequestData,
) -> FindCoordinatorResponseData {
    let find = |key| find(&context, request.key_type, key);
    if context.version >= FIRST_BATCHED_VERSION {
        let coordinators = request.coordinator_keys.into_iter().map(find).collect();
        return FindCoordinatorResponseData { coordinators, ..Default::default() };
    }
    let Coordinator { node_id, host, port, error_code, error_message, .. } = find(request.key);
    FindCoordinatorResponseData {
        node_id,
        host,
        port,
        error_code,
        error_message,
        ..Default::default()
    }
}

fn find(context: &Context, key_type: i8, key: KafkaString) -> Coordinator {
    let found =
        match key_type {
            GROUP_KEY => {
                context.access.check_group(key.as_str()).and_then(|()| of(context, key.as_str()))
            }
            TRANSACTION_KEY => of_transaction(context, key.as_str()),
            _ => Err(ErrorCode::InvalidRequest
                .because("Only groups and transactions have a coordinator.")),
        };
    let coordinator = found.unwrap_or_else(|refusal| Coordinator {
        node_id: -1,
        port: -1,
        error_code: refusal.error_code(),
        error_message: refusal.error_message(),
        ..Default::default()
    });
    Coordinator { key, ..coordinator }
}

/// Of a group or a transactional id.
fn of(context: &Context, id: &str) -> Result<Coordinator, Refusal> {
    let leader = context.broker.cluster.leader(context.broker.metadata().coordinator_of(id));
    if leader.is_none() && !context.broker.readiness.is_current() {
        context.send_away();
    }
    located(context, leader.map(|leader| leader.broker))
}

/// Below its feature level, each client is refused in the way that it passes on to its user.
fn of_transaction(context: &Context, id: &str) -> Result<Coordinator, Refusal> {
    context.access.check_transactional_id(id)?;
    match (context.broker.transactions.check_available(), context.is_java.get()) {
        // Java shows the message only with a code that it does not expect.
        (Err(refusal), Some(true)) => Err(ErrorCode::UnsupportedVersion.because(refusal.message)),
        (Err(refusal), Some(false)) => Err(refusal),
        // KafkaJS hides every error of this request, so InitProducerId refuses it next.
        _ => of(context, id),
    }
}

fn located(context: &Context, broker: Option<BrokerId>) -> Result<Coordinator, Refusal> {
    let metadata = context.broker.metadata();
    let found = broker.and_then(|broker| {
        let (host, port) = context.listener.address(metadata.broker(broker)?)?;
        Some(Coordinator {
            node_id: broker.into(),
            host: text(host),
            port: port.into(),
            ..Default::default()
        })
    });
    found.ok_or_else(|| {
        ErrorCode::CoordinatorNotAvailable.because("The coordinator is being elected.")
    })
}
