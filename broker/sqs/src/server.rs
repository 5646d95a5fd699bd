//! The listener and its connections.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::ConnectInfo;
use guichet_node::{Broker, LoggedIn};
use guichet_security::{ServerTls, Stream};
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::service::service_fn;
use hyper::{Request, Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use tracing::warn;

use crate::memory::{Memory, Owner, Share};
use crate::{http, mover, routing};

/// One more is closed at once.
const MAX_CONNECTIONS: usize = 20_000;
/// Those that have yet to get through TLS and to show a login. Further ones wait to be accepted.
const MAX_UNPROVEN: usize = 1_024;
const TIME_TO_PROVE: Duration = Duration::from_secs(10);
/// Longer than the SDKs keep an idle connection, so that none sends a request as it is closed.
const IDLE: Duration = Duration::from_secs(120);
/// How long a client may leave a reply unread.
#[cfg(target_os = "linux")]
const STALL: Duration = Duration::from_secs(30);
/// Also the most that a request's headers may take.
const READ_BUFFER_BYTES: usize = 16 << 10;
/// Of an HTTP/2 connection, whose requests can together have one window of bytes unread.
const MAX_STREAMS: u32 = 8;
const WINDOW_BYTES: u32 = 64 << 10;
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
    others: Router,
    protocols: auto::Builder<TokioExecutor>,
}

pub struct Connection {
    pub server: Arc<Server>,
    pub host: IpAddr,
    port: u16,
    share: OnceLock<Arc<Share>>,
    is_proven: AtomicBool,
    proven: Notify,
    /// Told of each HTTP/2 request.
    active: Notify,
}

impl Connection {
    /// That of whoever made the first request that was let in.
    pub fn share(&self) -> Option<&Arc<Share>> {
        self.share.get()
    }

    /// `owner` is a tenant, or a user that has none.
    pub fn note_proven(&self, owner: &str) -> &Share {
        self.share.get_or_init(|| {
            self.let_stay();
            self.server.memory.share_of(Owner::Named(owner.into()))
        })
    }

    fn let_stay(&self) {
        self.is_proven.store(true, Ordering::Relaxed);
        self.proven.notify_one();
    }

    async fn pass_on(&self, mut request: Request<Incoming>) -> Response<Body> {
        let is_http2 = request.version() == Version::HTTP_2;
        if is_http2 {
            self.active.notify_one();
        }
        request.extensions_mut().insert(ConnectInfo(SocketAddr::new(self.host, self.port)));
        let Ok(mut response) = self.server.others.clone().oneshot(request).await;
        if response.extensions().get::<LoggedIn>().is_some() {
            self.let_stay();
        }
        // Or its time could run out in the middle of a browser's next request.
        if !is_http2 && !self.is_proven.load(Ordering::Relaxed) {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    /// HTTP/1 has hyper's timer for this, and never gets past the first line.
    async fn until_http2_is_idle(&self) {
        self.active.notified().await;
        while Box::pin(timeout(IDLE, self.active.notified())).await.is_ok() {}
    }
}

/// Serves SQS clients until `closing`, and returns once their requests are answered. A broker without
/// a listener still takes its turn at the move tasks.
///
/// `others` gets every other request, with a [`ConnectInfo`] of the client's [`SocketAddr`]. Where logins
/// are required, its connection stays only if a response has the extension [`LoggedIn`].
pub async fn serve(
    listener: Option<Listener>,
    broker: Broker,
    others: Router,
    closing: impl Future<Output = ()>,
) {
    broker.process.spawn(mover::keep_moving(broker.clone()));
    let Some(Listener { socket, tls, requires_login }) = listener else { return };
    let (memory, stop) = (Memory::default(), CancellationToken::new());
    let server = Arc::new(Server {
        broker,
        tls,
        requires_login,
        memory,
        closing: stop.clone(),
        // Each route is then prepared once, and not for each request.
        others: others.with_state(()),
        protocols: protocols(),
    });
    let mut connections = JoinSet::new();
    tokio::select! {
        () = closing => {}
        () = keep_accepting(socket, &server, &mut connections) => {}
    }
    stop.cancel();
    let _ = timeout(CLOSING_GRACE, connections.join_all()).await;
}

fn protocols() -> auto::Builder<TokioExecutor> {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE)
        .max_buf_size(READ_BUFFER_BYTES);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(IDLE)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(READ_BUFFER_BYTES as u32)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES);
    builder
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
            let connection = Arc::new(Connection {
                server: Arc::clone(server),
                host: address.ip().to_canonical(),
                port: address.port(),
                share: OnceLock::new(),
                is_proven: AtomicBool::new(false),
                proven: Notify::new(),
                active: Notify::new(),
            });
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
    connection: &Arc<Connection>,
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
    let service = service_fn(|request: Request<Incoming>| answer(Arc::clone(connection), request));
    let mut serving = pin!(server.protocols.serve_connection(TokioIo::new(stream), service));
    let stays = async {
        timeout_at(deadline, connection.proven.notified()).await.ok()?;
        drop(unproven);
        connection.until_http2_is_idle().await;
        Some(())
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

type Answer = Pin<Box<dyn Future<Output = Result<Response<Body>, Infallible>> + Send>>;

/// Each kind has a future of its own size, since a long poll keeps it while it waits.
fn answer(connection: Arc<Connection>, request: Request<Incoming>) -> Answer {
    if routing::is_for_sqs(&request) {
        Box::pin(async move { Ok(http::answer(&connection, request).await.map(Body::new)) })
    } else {
        Box::pin(async move { Ok(connection.pass_on(request).await) })
    }
}
