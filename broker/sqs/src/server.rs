//! The listener and its connections.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use guichet_node::Broker;
use guichet_security::{ServerTls, Stream};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::memory::{Memory, Owner, Share};
use crate::{http, mover};

/// One more is closed at once.
const MAX_CONNECTIONS: usize = 20_000;
/// Those that have yet to get through TLS and to sign a request. Further ones wait to be accepted.
const MAX_UNPROVEN: usize = 1_024;
const TIME_TO_PROVE: Duration = Duration::from_secs(10);
/// Longer than the SDKs keep an idle connection, so that none sends a request as it is closed.
const IDLE: Duration = Duration::from_secs(120);
/// How long a client may leave a reply unread.
#[cfg(target_os = "linux")]
const STALL: Duration = Duration::from_secs(30);
/// Also the most that a request's headers may take.
const READ_BUFFER_BYTES: usize = 16 << 10;
/// Accepting fails when descriptors run out, and would fail again at once.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// For the requests that are under way as the broker stops.
const CLOSING_GRACE: Duration = Duration::from_secs(7);

pub struct Listener {
    pub socket: TcpListener,
    pub tls: Option<ServerTls>,
    pub requires_login: bool,
}

/// What all connections share.
pub struct Server {
    pub broker: Broker,
    pub tls: Option<ServerTls>,
    pub requires_login: bool,
    pub memory: Memory,
    pub closing: CancellationToken,
}

pub struct Connection {
    pub server: Arc<Server>,
    pub host: IpAddr,
    share: OnceLock<Arc<Share>>,
    proven: Notify,
}

impl Connection {
    /// That of whoever made the first request that was let in.
    pub fn share(&self) -> Option<&Arc<Share>> {
        self.share.get()
    }

    /// `owner` is a tenant, or a user that has none.
    pub fn note_proven(&self, owner: &str) -> &Share {
        self.share.get_or_init(|| {
            self.proven.notify_one();
            self.server.memory.share_of(Owner::Named(owner.into()))
        })
    }
}

/// Serves SQS clients until `closing`, and returns once their requests are answered. A broker without
/// a listener still takes its turn at the move tasks.
pub async fn serve(listener: Option<Listener>, broker: Broker, closing: impl Future<Output = ()>) {
    broker.process.spawn(mover::keep_moving(broker.clone()));
    let Some(Listener { socket, tls, requires_login }) = listener else { return };
    let (memory, stop) = (Memory::default(), CancellationToken::new());
    let server = Arc::new(Server { broker, tls, requires_login, memory, closing: stop.clone() });
    let mut connections = JoinSet::new();
    tokio::select! {
        () = closing => {}
        () = keep_accepting(socket, &server, &mut connections) => {}
    }
    stop.cancel();
    let _ = timeout(CLOSING_GRACE, connections.join_all()).await;
}

async fn keep_accepting(socket: TcpListener, server: &Arc<Server>, tasks: &mut JoinSet<()>) {
    let (unproven, mut refusing) = (Arc::new(Semaphore::new(MAX_UNPROVEN)), false);
    while let Ok(permit) = Arc::clone(&unproven).acquire_owned().await {
        let accepted = loop {
            tokio::select! {
                Some(_) = tasks.join_next() => {}
                accepted = socket.accept() => break accepted,
            }
        };
        let Ok((stream, address)) =
            accepted.inspect_err(|error| warn!(%error, "cannot accept an HTTP connection"))
        else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        let was_refusing = std::mem::replace(&mut refusing, tasks.len() >= MAX_CONNECTIONS);
        if refusing && !was_refusing {
            warn!(limit = MAX_CONNECTIONS, "refusing HTTP connections: too many are open");
        }
        if !refusing && configure(&stream).is_ok() {
            let (server, host) = (Arc::clone(server), address.ip().to_canonical());
            let connection =
                Connection { server, host, share: OnceLock::new(), proven: Notify::new() };
            tasks.spawn(async move { _ = run(stream, &connection, permit).await });
        }
    }
}

fn configure(stream: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(stream);
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(STALL))?;
    socket.set_tcp_nodelay(true)
}

async fn run(
    socket: TcpStream,
    connection: &Connection,
    unproven: OwnedSemaphorePermit,
) -> Option<()> {
    let (server, deadline) = (&*connection.server, Instant::now() + TIME_TO_PROVE);
    let stream = match &server.tls {
        Some(tls) => timeout_at(deadline, Box::pin(tls.accept(socket))).await.ok()?.ok()?,
        None => Stream::Plain(socket),
    };
    if !server.requires_login {
        connection.note_proven("");
    }
    let answer = |request| {
        Box::pin(async move { Ok::<_, Infallible>(http::answer(connection, request).await) })
    };
    let mut serving = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE)
            .max_buf_size(READ_BUFFER_BYTES)
            .serve_connection(TokioIo::new(stream), service_fn(answer))
    );
    let stays = async {
        timeout_at(deadline, connection.proven.notified()).await.ok()?;
        drop(unproven);
        std::future::pending::<Option<()>>().await
    };
    // A token of its own, so that connections do not share a lock each time that they are woken.
    let closing = server.closing.child_token();
    tokio::select! {
        biased;
        _ = &mut serving => return None,
        _ = stays => return None,
        () = closing.cancelled() => {}
    }
    serving.as_mut().graceful_shutdown();
    serving.await.ok()
}
