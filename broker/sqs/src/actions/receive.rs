//! ReceiveMessage.

use std::time::Duration;

use guichet_node::{Flow, Receive, Received, partition_of};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::attributes::{MAX_VISIBILITY_S, MAX_WAIT_S};
use super::{Call, InTurn, within};
use crate::Error;
use crate::handle::Handles;
use crate::memory::Reservation;
use crate::message::{Delivery, Message, Selection};
use crate::queue::Queue;

const MAX_MESSAGES: u32 = 10;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct Request {
    queue_url: String,
    attribute_names: Option<Vec<String>>,
    message_system_attribute_names: Option<Vec<String>>,
    message_attribute_names: Option<Vec<String>>,
    max_number_of_messages: Option<i64>,
    visibility_timeout: Option<i64>,
    wait_time_seconds: Option<i64>,
    /// Frameworks always send it. A receive that is repeated gets other messages, and those of the
    /// first come back after their visibility, as they would on AWS without it.
    #[serde(rename = "ReceiveRequestAttemptId")]
    _attempt_id: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Reply {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    messages: Vec<Message>,
}

pub async fn receive(call: Call<'_>, request: Request) -> Result<InTurn<Reply>, Error> {
    let caller = call.caller;
    let queue = Queue::at_url(caller, &request.queue_url).await?;
    queue.check_consumes(caller)?;
    let definition = queue.definition();
    let count = within("MaxNumberOfMessages", request.max_number_of_messages, 1, MAX_MESSAGES)?;
    let visibility_s =
        within("VisibilityTimeout", request.visibility_timeout, 0, MAX_VISIBILITY_S)?
            .unwrap_or(definition.attributes.visibility_s);
    let wait_s = within("WaitTimeSeconds", request.wait_time_seconds, 0, MAX_WAIT_S)?
        .unwrap_or(definition.attributes.wait_s);
    let of_system = [request.attribute_names, request.message_system_attribute_names];
    let wanted_of_system = &Selection::new(of_system.into_iter().flatten().flatten().collect())?;
    let wanted = &Selection::new(request.message_attribute_names.unwrap_or_default())?;
    let (name, is_fifo) = (queue.group.id.clone(), definition.is_fifo);
    // A long poll must not keep an old version of the metadata alive.
    drop((queue, definition));

    let handles = Handles::of(caller, &name).await?;
    let lock_ms = u64::from(visibility_s) * 1_000;
    let receive = Receive::new(&caller.broker.receipts, name.clone(), count.unwrap_or(1), lock_ms);
    let receive = if wait_s > 0 { receive.behind_others() } else { receive };
    let polled = poll(call, &name, receive, Duration::from_secs(wait_s.into())).await?;
    let (received, _turn) = polled.map_or_else(Default::default, |(it, turn)| (it, Some(turn)));
    let messages = received.map(|record, receipt, first_ms| {
        let delivery = Delivery {
            partition: partition_of(receipt.partition.as_ref()).ok()?,
            is_fifo,
            receipt_handle: handles.write(receipt),
            deliveries: receipt.deliveries,
            first_ms,
            wanted,
            wanted_of_system,
        };
        Some(match record {
            Some(record) => Message::of(record, delivery),
            None => Message::too_large(receipt.offset, first_ms, delivery),
        })
    });
    Ok(InTurn { reply: Reply { messages: messages.into_iter().flatten().collect() }, _turn })
}

async fn poll(
    call: Call<'_>,
    name: &str,
    mut receive: Receive,
    wait: Duration,
) -> Result<Option<(Received, Reservation)>, Error> {
    let (Call { server, caller, .. }, deadline) = (call, Instant::now() + wait);
    let throttle = caller.throttle();
    loop {
        let longest = deadline.saturating_duration_since(Instant::now());
        let is_allowed = async { throttle.wait(Flow::Consume, longest).await.is_zero() };
        // The user's rights, or the group's topics, may have changed while it waited.
        if server.closing.run_until_cancelled(is_allowed).await != Some(true)
            || !caller.is_unchanged()
        {
            return Ok(None);
        }
        Queue::named(caller, name).await?.check_consumes(caller)?;
        let turn = call.share.turn().await;
        let received = receive.take().await?;
        throttle.charge(Flow::Consume, received.bytes());
        if !received.is_empty() || Instant::now() >= deadline {
            return Ok(Some((received, turn)));
        }
        drop(turn);
        tokio::select! {
            biased;
            () = receive.until_work() => {}
            () = sleep_until(deadline) => return Ok(None),
            () = server.closing.cancelled() => return Ok(None),
        }
    }
}
