//! The listeners, and what their connections share.

mod budgets;
mod connection;
mod frames;
mod listener;
mod login;
mod memory;
mod progress;
mod revocation;

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::{StreamExt, stream};
use guichet_model::Refusal;
use guichet_node::Broker;
use guichet_security::HandshakeError;
use kacrab_protocol::ProtocolError;
use kacrab_protocol::generated::ApiKey;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::warn;

use crate::codec::Malformed;
use crate::{Access, Context, Limits};
pub(crate) use budgets::Budgets;
pub use listener::{Guard, Listener, ListenerName};
use login::LoginFault;
pub(crate) use memory::Reservation;

/// Idle connections stay open, so only probes can find those whose machine is gone.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);

/// Accepting fails when descriptors run out, and would fail again at once.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// How long a new connection outlasts the closing of the listeners. If one ends before its first
/// reply, franz-go takes that for a mistake in its TLS settings, and fails the records that it has.
const CLOSING_GRACE: Duration = Duration::from_millis(500);

/// How long a connection waits for a broker that is starting. Closed at once, twice in a row,
/// franz-go takes it for a TLS port and fails the records that it holds.
const STARTING_GRACE: Duration = Duration::from_secs(5);

/// Why the broker ends a connection. None of these affects another one.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Tls(#[from] HandshakeError),
    #[error(transparent)]
    Login(#[from] LoginFault),
    #[error("its user has a new password, or has lost a right")]
    UserChanged,
    #[error(transparent)]
    OverQuota(Refusal),
    #[error("its user was deleted")]
    UserDeleted,
    #[error("a request of {0} bytes is impossible: is this a plaintext Kafka client?")]
    ImpossibleSize(i32),
    #[error("API {0} is not served")]
    UnknownApi(i16),
    #[error("version {1} of {0:?} is not served")]
    UnsupportedVersion(ApiKey, i16),
    #[error("a {key:?} request of {size} bytes is over the limit of {limit}")]
    TooLarge { key: ApiKey, size: usize, limit: usize },
    #[error("malformed {0:?} request: {1}")]
    Malformed(ApiKey, Malformed),
    #[error("this broker cannot reach the metadata's leader, and so cannot check a login")]
    UsersInDoubt,
    #[error("the client stopped in the middle of a request")]
    StalledRequest,
    #[error("the client stopped reading replies")]
    StalledReply,
    #[error("the client fell behind in sending a request, while others waited for its memory")]
    SlowRequest,
    #[error("the client fell behind in reading replies, while others waited for their memory")]
    SlowReply,
    #[error("a produce with acks=0 failed")]
    UnansweredFailure,
    #[error("a reply could not be encoded: {0}")]
    Unencodable(ProtocolError),
}

/// The connections that are still being served. Dropping this closes them.
pub struct Connections {
    _tasks: [JoinSet<()>; 2],
}

/// Serves Kafka clients until `closing`. It then refuses new ones, and returns once the last that
/// came has had time for its first request.
pub async fn serve(
    listeners: Vec<Listener>,
    broker: Broker,
    limits: Limits,
    closing: impl Future<Output = ()>,
) -> Connections {
    static NEXT_CONNECTION_ID: AtomicU64 = AtomicU64::new(1);

    let budgets = Arc::new(Budgets::new(limits));
    let mut connections = JoinSet::new();
    let (users, user_changes) = watch::channel(Arc::default());
    let mut following = JoinSet::new();
    following.spawn(revocation::follow_users(broker.clone(), users));
    let mut arrivals = stream::select_all(listeners.iter().map(|listener| {
        let login_permits = Arc::new(Semaphore::new(limits.pending_logins));
        let arrival = move |accepted| Some((listener, Arc::clone(&login_permits), accepted));
        stream::poll_fn(move |cx| listener.socket.poll_accept(cx).map(&arrival))
    }));
    let (mut refusing, mut has_served) = (false, false);
    let (mut closing, mut greeted_by) = (pin!(closing), Instant::now());
    loop {
        let (listener, login_permits, accepted) = tokio::select! {
            biased;
            () = &mut closing => break,
            Some(_) = connections.join_next() => continue,
            Some(arrival) = arrivals.next() => arrival,
        };
        let (stream, address) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                warn!(%error, "cannot accept a Kafka connection");
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            }
        };

        let was_refusing = refusing;
        let is_guarded = listener.guard.tls.is_some() || listener.guard.requires_login;
        let login_permit = is_guarded.then(|| login_permits.try_acquire_owned()).transpose();
        refusing = connections.len() >= limits.connections || login_permit.is_err();
        match (refusing && !was_refusing, &login_permit) {
            (false, _) => {}
            (true, Ok(_)) => {
                warn!(limit = limits.connections, "refusing Kafka connections: too many are open")
            }
            (true, Err(_)) => warn!(
                limit = limits.pending_logins,
                "refusing Kafka connections: too many have yet to log in"
            ),
        }
        has_served |= broker.process.is_serving();
        // Turned away by a broker that has been drained, a client tries another.
        if refusing || (has_served && !broker.process.is_serving()) || configure(&stream).is_err() {
            continue;
        }

        greeted_by = Instant::now() + CLOSING_GRACE;
        let context = Context {
            broker: broker.clone(),
            version: 0,
            connection_id: NEXT_CONNECTION_ID.fetch_add(1, Ordering::Relaxed),
            client_id: Arc::default(),
            host: address.ip().to_canonical(),
            listener: listener.name,
            access: Access::Unauthenticated,
            is_java: Arc::default(),
            budgets: budgets.clone(),
            throttle: Arc::default(),
            large_read: Arc::default(),
            last_transactional_produce: Arc::default(),
            is_sent_away: Arc::default(),
        };
        let (guard, user_changes) = (listener.guard.clone(), user_changes.clone());
        connections.spawn(async move {
            if timeout(STARTING_GRACE, context.broker.process.until_serving()).await.is_ok() {
                connection::run(stream, guard, login_permit.ok().flatten(), context, user_changes)
                    .await;
            }
        });
    }
    drop(arrivals);
    drop(listeners);
    sleep_until(greeted_by).await;
    Connections { _tasks: [connections, following] }
}

fn configure(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    SockRef::from(stream).set_tcp_keepalive(&KEEPALIVE)
}
