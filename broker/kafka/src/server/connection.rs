//! One client connection: a single task that reads requests and writes replies in their order.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::{Buf, Bytes};
use futures::future::ready;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use guichet_cluster::Users;
use guichet_node::{Actor, Denials};
use guichet_security::{HandshakeError, Stream};
use kacrab_protocol::generated::ApiKey;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::{debug, warn};

use super::budgets::Budgets;
use super::frames::{Frame, Frames};
use super::login::{FAILURE_DELAY, LoginFault, log_in};
use super::memory::Reservation;
use super::progress::{GRACE, Progress};
use super::revocation::{refresh, until_revoked};
use super::{Fault, Guard};
use crate::apis::{Api, Pace, Reply, ReplyFuture};
use crate::{Access, Context, codec, handlers};

/// Produces of one connection that may wait for their commit together.
const MAX_PIPELINED: usize = 64;

type Encoded = kacrab_protocol::Result<Reply<Bytes>>;

/// `login_permit` counts it among the listener's pending logins.
pub(super) async fn run(
    socket: TcpStream,
    guard: Guard,
    login_permit: Option<OwnedSemaphorePermit>,
    mut context: Context,
    user_changes: watch::Receiver<Arc<Users>>,
) {
    let _counted = context.broker.process.meters.count_connection();
    let ended =
        authenticate_and_serve(socket, guard, login_permit, &mut context, user_changes).await;
    handlers::disconnected(&context);
    let (host, client_id) = (context.host, &*context.client_id);
    let user = context.access.user().map(|user| &*user.name);
    match ended {
        Ok(()) | Err(Fault::Tls(HandshakeError::Silent)) => {}
        Err(Fault::Login(fault)) => {
            let actor = Actor { user: fault.user(), ..context.actor() };
            if context.broker.audit.failed_login(&actor, &fault) {
                warn!(%host, client_id, "closing a Kafka connection: {fault}");
            }
        }
        Err(Fault::OverQuota(cause)) => context.broker.audit.refused(&context.actor(), "", cause),
        Err(Fault::Io(error)) => debug!(%host, client_id, user, %error, "lost a Kafka connection"),
        Err(fault @ Fault::UsersInDoubt) => debug!(%host, "closing a Kafka connection: {fault}"),
        Err(fault) => warn!(%host, client_id, user, "closing a Kafka connection: {fault}"),
    }
}

async fn authenticate_and_serve(
    socket: TcpStream,
    guard: Guard,
    login_permit: Option<OwnedSemaphorePermit>,
    context: &mut Context,
    user_changes: watch::Receiver<Arc<Users>>,
) -> Result<(), Fault> {
    let deadline = Instant::now() + context.budgets.login();
    let mut stream = match &guard.tls {
        None => Stream::Plain(socket),
        Some(tls) => timeout_at(deadline, tls.accept(socket))
            .await
            .map_err(|_| HandshakeError::TimedOut)??,
    };
    let conversation = async {
        if !guard.requires_login {
            drop(login_permit);
            context.access = Access::Open;
            return serve_requests(&mut stream, context).await;
        }
        // A closed connection sends the client to another broker, where a refusal would end it.
        if !context.broker.readiness.confirm_metadata().await {
            return Err(Fault::UsersInDoubt);
        }
        let login = timeout_at(deadline, log_in(&mut stream, context)).await;
        let user = login.map_err(|_| LoginFault::TimedOut)??;
        drop(login_permit);
        let actor = Actor { user: Some(Arc::clone(&user.name)), ..context.actor() };
        context.access =
            Access::User(Arc::clone(&user), Denials::new(&context.broker.audit, actor));
        // An error in the login would end most clients for good, whereas they retry after this.
        let _admission = match context.broker.quotas.admit(&user) {
            Ok(admission) => admission,
            Err(refusal) => {
                sleep(FAILURE_DELAY).await;
                return Err(Fault::OverQuota(refusal));
            }
        };
        context.throttle = Arc::new(context.broker.quotas.throttle(&user));
        if let Some(tenant) = &user.tenant {
            context.budgets = context.budgets.share_of(tenant);
        }
        tokio::select! {
            biased;
            fault = until_revoked(user, user_changes, context.broker.clone()) => Err(fault),
            ended = serve_requests(&mut stream, context) => ended,
        }
    };
    let ended = conversation.await;
    stream.close();
    ended
}

async fn serve_requests(stream: &mut Stream, context: &mut Context) -> Result<(), Fault> {
    let (budgets, throttle) = (context.budgets.clone(), context.throttle.clone());
    let mut frames = Frames::new(stream, &budgets, &throttle);
    let mut replies = Replies { budgets: &budgets, pipelined: FuturesOrdered::new() };
    loop {
        let has_room = replies.pipelined.len() < MAX_PIPELINED;
        let frame = tokio::select! {
            biased;
            Some(reply) = replies.pipelined.next() => {
                replies.send_pipelined(reply, frames.stream()).await?;
                continue;
            }
            frame = frames.next(), if has_room => frame,
        };
        let frame = match frame {
            Ok(Some(frame)) => frame,
            Ok(None) => return replies.drain(frames.stream()).await,
            // Or it would send the produces before it again.
            Err(Fault::SlowRequest) => {
                return replies.drain(frames.stream()).await.and(Err(Fault::SlowRequest));
            }
            Err(fault) => return Err(fault),
        };

        let pace = frame.api.pace;
        if pace == Pace::Pipelined {
            replies.pipelined.push_back(start(frame, context)?);
            continue;
        }
        // Any other request sees the effect of the produces before it.
        replies.drain(frames.stream()).await?;
        let answer = async {
            if matches!(frame.api.key, ApiKey::Fetch | ApiKey::ShareFetch) {
                budgets.until_replies_fit().await;
            }
            frame_of(start(frame, context)?.await)
        };
        let reply = tokio::select! {
            biased;
            reply = answer => reply?,
            () = frames.hang_up(), if pace == Pace::LongPoll => return Ok(()),
        };
        let turn = context.large_read.lock().take();
        replies.send(reply, turn, frames.stream()).await?;
        if context.is_sent_away.load(Ordering::Relaxed) {
            return Ok(());
        }
    }
}

/// Reads the header and calls the handler.
pub(super) fn start(frame: Frame, context: &mut Context) -> Result<ReplyFuture, Fault> {
    let Frame { api, mut bytes, reservation } = frame;
    if api.key == ApiKey::ApiVersions && !api.versions.contains(&(&bytes[2..]).get_i16()) {
        let refusal = handlers::api_versions::refuse_version(api, (&bytes[4..]).get_i32());
        return Ok(ready(refusal.map(Reply::Send)).boxed());
    }
    let correlation_id = read_header(api, &mut bytes, context)?;
    if let Access::User(user, _) = &mut context.access {
        refresh(user, context.broker.metadata().users())?;
    }
    let reply = (api.start)(context.clone(), correlation_id, bytes)
        .map_err(|error| Fault::Malformed(api.key, error))?;
    if reservation.is_none() {
        return Ok(reply);
    }
    Ok(reply.inspect(move |_| drop(reservation)).boxed())
}

/// Notes the version and the client id in `context`, and returns the correlation id.
pub(super) fn read_header(
    api: &Api,
    bytes: &mut Bytes,
    context: &mut Context,
) -> Result<i32, Fault> {
    let (_key, version, correlation_id) = (bytes.get_i16(), bytes.get_i16(), bytes.get_i32());
    if !api.versions.contains(&version) {
        return Err(Fault::UnsupportedVersion(api.key, version));
    }
    let client_id = codec::read_client_id(bytes, api.key, version)
        .map_err(|error| Fault::Malformed(api.key, error))?;
    if context.client_id.as_bytes() != client_id {
        context.client_id = String::from_utf8_lossy(&client_id).into();
    }
    context.version = version;
    Ok(correlation_id)
}

struct Replies<'a> {
    budgets: &'a Budgets,
    pipelined: FuturesOrdered<ReplyFuture>,
}

impl Replies<'_> {
    async fn drain(&mut self, stream: &mut Stream) -> Result<(), Fault> {
        while let Some(reply) = self.pipelined.next().await {
            self.send_pipelined(reply, stream).await?;
        }
        Ok(())
    }

    /// Writes `first`, and with it the pipelined replies that are ready: produces that shared a
    /// sync share a write.
    async fn send_pipelined(&mut self, first: Encoded, stream: &mut Stream) -> Result<(), Fault> {
        let mut frames = vec![frame_of(first)?];
        while let Some(Some(next)) = self.pipelined.next().now_or_never() {
            frames.push(frame_of(next)?);
        }
        let bytes = if frames.len() == 1 { frames.remove(0) } else { frames.concat().into() };
        // While this write waits, the connection's later requests keep their memory.
        let budgets = self.budgets;
        let holds_others_up = async {
            sleep(GRACE).await;
            budgets.until_any_wanted().await;
        };
        tokio::select! {
            biased;
            sent = self.send(bytes, None, stream) => sent,
            () = holds_others_up => Err(Fault::SlowReply),
        }
    }

    async fn send(
        &mut self,
        mut bytes: Bytes,
        turn: Option<Reservation>,
        stream: &mut Stream,
    ) -> Result<(), Fault> {
        let budgets = self.budgets;
        let _counted = budgets.hold_reply(bytes.len());
        let mut progress = Progress::new(bytes.len(), budgets.stall(), Instant::now());
        while bytes.has_remaining() {
            let behind_at = progress.behind_at();
            let writing = async {
                let written = stream.write_buf(&mut bytes).await?;
                stream.flush().await.map(|()| written)
            };
            let holds_others_up = async {
                sleep_until(behind_at).await;
                match &turn {
                    None => budgets.until_replies_overflow().await,
                    Some(turn) => tokio::select! {
                        () = budgets.until_replies_overflow() => {}
                        () = turn.until_wanted() => {}
                    },
                }
            };
            tokio::select! {
                biased;
                written = timeout(budgets.stall(), writing) => {
                    progress.note(written.map_err(|_| Fault::StalledReply)??, Instant::now());
                }
                () = holds_others_up => return Err(Fault::SlowReply),
            }
        }
        Ok(())
    }
}

pub(super) fn frame_of(reply: Encoded) -> Result<Bytes, Fault> {
    match reply.map_err(Fault::Unencodable)? {
        Reply::Send(frame) => Ok(frame),
        Reply::Nothing => Ok(Bytes::new()),
        Reply::Disconnect => Err(Fault::UnansweredFailure),
    }
}
