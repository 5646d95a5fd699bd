//! Carries gRPC calls between runtimes, and clients' requests into them.
//!
//! A connection behaves as TCP does: a cut stalls it until its keep-alive gives up. On top of that,
//! Raft's own messages are lost, repeated and reordered, as they can be across reconnections.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use guichet_node::Broker;
use guichet_replication::proto::{Envelope, Message};
use guichet_replication::shell::Connection;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use prost::Message as _;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tower::ServiceExt;

use crate::machine::Process;
use crate::random;
use crate::world::{DesiredState, now_ms, until, world};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const KEEP_ALIVE_PROBE: Duration = Duration::from_secs(2);
const KEEP_ALIVE_PROBES: u32 = 3;
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(3);

pub fn address(broker: usize) -> String {
    format!("broker-{broker}:9091")
}

pub fn broker_at(address: &str) -> usize {
    address.trim_start_matches("broker-").trim_end_matches(":9091").parse().unwrap()
}

/// `from` is `None` for a client, which no cut keeps from any broker.
pub fn connection(from: Option<Arc<Process>>, to: usize) -> Connection {
    Connection::new(tower::service_fn(move |request| call(from.clone(), to, request)))
}

/// Runs a client's request on a broker. `None` means that the client does not know what came of it.
pub async fn on_broker<T, F>(
    broker: usize,
    request: impl FnOnce(Broker) -> F + Send + 'static,
) -> Option<T>
where
    T: Send + 'static,
    F: Future<Output = T> + Send,
{
    on_broker_within(broker, CLIENT_TIMEOUT, request).await
}

pub async fn on_broker_within<T, F>(
    broker: usize,
    patience: Duration,
    request: impl FnOnce(Broker) -> F + Send + 'static,
) -> Option<T>
where
    T: Send + 'static,
    F: Future<Output = T> + Send,
{
    random::pause(1..10).await;
    let process = world().machines[broker].process.clone()?;
    let broker = process.serving.get()?.0.clone();
    let answering = AbortOnDropHandle::new(process.runtime.spawn(async move {
        if broker.process.is_serving() { Some(request(broker).await) } else { None }
    }));
    let answer = timeout(patience, answering).await.ok()?.ok()?;
    let message_fault_percent = world().message_fault_percent;
    answer.filter(|_| !random::percent(message_fault_percent / 4))
}

fn is_cut(from: Option<usize>, to: Option<usize>) -> bool {
    from.zip(to).is_some_and(|direction| world().cuts.contains(&direction))
}

fn delay_ms() -> i64 {
    let max_delay_ms = world().max_delay_ms;
    random::within(0..max_delay_ms + 1) as i64
}

async fn call(
    from: Option<Arc<Process>>,
    to: usize,
    request: Request<Body>,
) -> Result<Response<Body>, Status> {
    let sender = from.as_ref().map(|process| process.id);
    if is_cut(sender, Some(to)) {
        sleep(CONNECT_TIMEOUT).await;
        return Err(Status::unavailable("no route"));
    }
    let refused = || Status::unavailable("connection refused");
    let target = world().machines[to].process.clone().ok_or_else(refused)?;
    let routes = target.serving.get().ok_or_else(refused)?.1.clone();

    let is_raft = request.uri().path().ends_with("/Talk");
    let (head, body) = request.into_parts();
    let (frames, arriving) = mpsc::unbounded_channel();
    let _sending = AbortOnDropHandle::new(tokio::spawn(send(body, frames, from.clone(), is_raft)));
    let request = Request::from_parts(head, receive(arriving, from, to));
    let answering = target.runtime.spawn(async move {
        let Ok(response) = routes.oneshot(request).await;
        let (head, body) = response.into_parts();
        Ok::<_, Status>(Response::from_parts(head, Body::new(body.collect().await?)))
    });
    let answered = async {
        let answer = answering.await;
        let arrives_ms = now_ms() + delay_ms();
        let lost_power = || target.lost_power.load(Ordering::Relaxed);
        until(|| now_ms() >= arrives_ms && !is_cut(Some(to), sender) && !lost_power()).await;
        answer.map_err(|_| Status::unavailable("connection reset"))?
    };
    let keep_alive = async {
        let mut unanswered = 0;
        while unanswered < KEEP_ALIVE_PROBES {
            sleep(KEEP_ALIVE_PROBE).await;
            let frozen = world().machines[to].desired == DesiredState::Frozen;
            let silent = frozen || target.lost_power.load(Ordering::Relaxed);
            unanswered = if silent || is_cut(sender, Some(to)) || is_cut(Some(to), sender) {
                unanswered + 1
            } else {
                0
            };
        }
    };
    tokio::select! {
        answer = answered => answer,
        () = keep_alive => Err(Status::unavailable("keep-alive timed out")),
    }
}

/// When it arrives, and its bytes or else the end of the request.
type Sent = (i64, Option<Bytes>);

async fn send(
    mut body: Body,
    frames: mpsc::UnboundedSender<Sent>,
    from: Option<Arc<Process>>,
    is_raft: bool,
) {
    let mut held_back = Vec::new();
    while let Some(Ok(frame)) = body.frame().await {
        let Ok(mut data) = frame.into_data() else { continue };
        let message_fault_percent = world().message_fault_percent;
        if is_raft && message_fault_percent > 0 {
            data = lose_repeat_and_reorder(data, message_fault_percent, &mut held_back);
        }
        if from.as_ref().is_some_and(|process| !process.is_alive()) {
            return;
        }
        let _ = frames.send((now_ms() + delay_ms(), Some(data)));
    }
    let _ = frames.send((now_ms(), None));
}

fn receive(frames: mpsc::UnboundedReceiver<Sent>, from: Option<Arc<Process>>, to: usize) -> Body {
    let next = move |(mut frames, from): (mpsc::UnboundedReceiver<Sent>, Option<Arc<Process>>)| async move {
        let sent = frames.recv().await;
        let arrives_ms = sent.as_ref().map_or(0, |(at, _)| *at);
        let sender = from.as_ref().map(|process| process.id);
        until(|| now_ms() >= arrives_ms && !is_cut(sender, Some(to))).await;
        let frame = match sent {
            Some((_, data)) => Ok(Frame::data(data?)),
            None => {
                if from.as_ref().is_some_and(|process| process.lost_power.load(Ordering::Relaxed)) {
                    sleep(KEEP_ALIVE_PROBE * 10).await;
                }
                Err(Status::unavailable("connection reset"))
            }
        };
        Some((frame, (frames, from)))
    };
    Body::new(StreamBody::new(futures::StreamExt::fuse(futures::stream::unfold(
        (frames, from),
        next,
    ))))
}

/// Takes whole gRPC messages, each a flag, a length and an envelope.
fn lose_repeat_and_reorder(
    mut data: Bytes,
    message_fault_percent: u64,
    held_back: &mut Vec<Message>,
) -> Bytes {
    let mut delivered = Vec::new();
    while data.has_remaining() {
        let (flag, length) = (data.get_u8(), data.get_u32());
        let mut envelope = Envelope::decode(data.split_to(length as usize)).unwrap();
        let late: Vec<_> = held_back.extract_if(.., |_| random::percent(10)).collect();
        held_back.extend(
            envelope.messages.iter().filter(|_| random::percent(message_fault_percent)).cloned(),
        );
        envelope.messages.retain(|_| !random::percent(message_fault_percent));
        envelope.messages.extend(late);
        delivered.put_u8(flag);
        delivered.put_u32(envelope.encoded_len() as u32);
        envelope.encode(&mut delivered).unwrap();
    }
    delivered.into()
}
