//! One client connection: a single task that reads requests and writes replies in their order.

use bytes::{Buf, Bytes};
use futures::future::ready;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use kacrab_protocol::generated::ApiKey;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::WriteHalf;
use tokio::time::timeout;
use tracing::{debug, warn};

use super::Fault;
use super::budgets::Budgets;
use super::frames::{Frame, Frames};
use crate::apis::{Pace, Reply, ReplyFuture};
use crate::{Context, codec, handlers};

/// Produces of one connection that may wait for their commit together.
const MAX_PIPELINED: usize = 64;

type Encoded = kacrab_protocol::Result<Reply<Bytes>>;

pub(super) async fn run(mut stream: TcpStream, mut context: Context) {
    let ended = converse(&mut stream, &mut context).await;
    handlers::disconnected(&context);
    let (host, client_id) = (context.host, &*context.client_id);
    match ended {
        Ok(()) => {}
        Err(Fault::Io(error)) => debug!(%host, client_id, %error, "lost a Kafka connection"),
        Err(fault) => warn!(%host, client_id, "closing a Kafka connection: {fault}"),
    }
}

async fn converse(stream: &mut TcpStream, context: &mut Context) -> Result<(), Fault> {
    let budgets = context.budgets.clone();
    let (reader, socket) = stream.split();
    let mut frames = Frames::new(reader, &budgets);
    let mut replies = Replies { socket, budgets: &budgets, pipelined: FuturesOrdered::new() };
    loop {
        let has_room = replies.pipelined.len() < MAX_PIPELINED;
        let frame = tokio::select! {
            biased;
            Some(reply) = replies.pipelined.next() => {
                replies.send(reply).await?;
                continue;
            }
            frame = frames.next(), if has_room => frame?,
        };
        let Some(frame) = frame else { return replies.drain().await };

        let pace = frame.api.pace;
        if pace == Pace::Pipelined {
            replies.pipelined.push_back(start(frame, context)?);
            continue;
        }
        // Any other request sees the effect of the produces before it.
        replies.drain().await?;
        let reply = tokio::select! {
            biased;
            reply = start(frame, context)? => reply,
            () = frames.hang_up(), if pace == Pace::LongPoll => return Ok(()),
        };
        replies.send(reply).await?;
    }
}

/// Reads the header and calls the handler.
fn start(frame: Frame, context: &mut Context) -> Result<ReplyFuture, Fault> {
    let Frame { api, mut bytes, reservation } = frame;
    let (_key, version, correlation_id) = (bytes.get_i16(), bytes.get_i16(), bytes.get_i32());
    if !api.versions.contains(&version) {
        if api.key != ApiKey::ApiVersions {
            return Err(Fault::UnsupportedVersion(api.key, version));
        }
        let refusal = handlers::api_versions::refuse_version(api, correlation_id);
        return Ok(ready(refusal.map(Reply::Send)).boxed());
    }

    let malformed = |error| Fault::Malformed(api.key, error);
    let client_id = codec::read_client_id(&mut bytes, api.key, version).map_err(malformed)?;
    if context.client_id.as_bytes() != client_id {
        context.client_id = String::from_utf8_lossy(&client_id).into();
    }
    context.version = version;

    let reply = (api.start)(context.clone(), correlation_id, bytes).map_err(malformed)?;
    if reservation.is_empty() {
        return Ok(reply);
    }
    Ok(reply.inspect(move |_| drop(reservation)).boxed())
}

struct Replies<'a> {
    socket: WriteHalf<'a>,
    budgets: &'a Budgets,
    pipelined: FuturesOrdered<ReplyFuture>,
}

impl Replies<'_> {
    async fn drain(&mut self) -> Result<(), Fault> {
        while let Some(reply) = self.pipelined.next().await {
            self.send(reply).await?;
        }
        Ok(())
    }

    /// Writes `first`, and with it the pipelined replies that are ready: produces that shared a
    /// sync share a write.
    async fn send(&mut self, first: Encoded) -> Result<(), Fault> {
        let mut frames = vec![frame_of(first)?];
        while let Some(Some(next)) = self.pipelined.next().now_or_never() {
            frames.push(frame_of(next)?);
        }
        let mut bytes = if frames.len() == 1 { frames.remove(0) } else { frames.concat().into() };

        let _counted = self.budgets.hold_reply(bytes.len());
        while bytes.has_remaining() {
            let written = timeout(self.budgets.stall(), self.socket.write_buf(&mut bytes)).await;
            written.map_err(|_| Fault::StalledReply)??;
        }
        Ok(())
    }
}

fn frame_of(reply: Encoded) -> Result<Bytes, Fault> {
    match reply.map_err(Fault::Unencodable)? {
        Reply::Send(frame) => Ok(frame),
        Reply::Nothing => Ok(Bytes::new()),
        Reply::Disconnect => Err(Fault::UnansweredFailure),
    }
}
