//! Starts a broker on a real machine, and serves its gRPC and HTTP ports.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use guichet_node::{Broker, Config, StartError};
use guichet_replication::shell::{Admit, Machine, Token};
use tokio::net::TcpListener;
use tonic::Request;
use tonic::service::{Interceptor, InterceptorLayer, Routes};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::admin::{actor, admin_service, queues_service};
use crate::probes;

/// How often the token and the certificates are read.
const RELOAD: Duration = Duration::from_secs(2);

pub struct Listeners {
    /// For peers and the admin API.
    pub grpc: TcpListener,
    pub health: Option<TcpListener>,
}

/// Returns once the data directory is open. See [`guichet_node::Process::until_serving`].
pub async fn start(config: Config, listeners: Listeners) -> Result<Broker, StartError> {
    let runtime = tokio::runtime::Handle::current();
    let machine = Arc::new(Machine { runtime, tls: config.peer_tls.clone() });
    let token = Token::load(&config.token_file)?;
    let broker = Broker::start(machine, config, token.clone()).await?;
    serve(&broker, listeners, token.clone());
    keep_reloading(&broker, "token", move |_| token.reload());
    if let Some(tls) = broker.process.config.client_tls.clone() {
        keep_reloading(&broker, "client certificate", move |now| tls.certificate.reload(now));
    }
    if let Some(tls) = broker.process.config.peer_tls.clone() {
        keep_reloading(&broker, "peer certificate", move |now| tls.reload(now));
    }
    Ok(broker)
}

/// Every gRPC service, without the check of the token.
pub fn routes(broker: &Broker) -> Routes {
    broker
        .peer_routes()
        .add_service(admin_service(broker.clone()))
        .add_service(queues_service(broker.clone()))
}

fn serve(broker: &Broker, listeners: Listeners, token: Token) {
    let (audit, mut admit) = (Arc::clone(&broker.audit), Admit(token));
    let admit = move |request: Request<()>| {
        let actor = actor(&request);
        admit.call(request).inspect_err(|status| _ = audit.failed_login(&actor, status.message()))
    };
    let grpc = Server::builder()
        .http2_keepalive_interval(Some(Duration::from_secs(10)))
        // At the default of 16 KiB, a large append costs a system call for each frame.
        .max_frame_size(1 << 20)
        .layer(InterceptorLayer::new(admit))
        .add_routes(routes(broker));
    // Each connection is a task of its own, so only a graceful shutdown ends them all.
    let incoming = TcpIncoming::from(listeners.grpc).with_nodelay(Some(true));
    let process = Arc::clone(&broker.process);
    broker.process.spawn_graceful(|stop| async move {
        let stopping = stop.clone().cancelled_owned();
        let serving = match process.config.peer_tls.clone() {
            Some(tls) => {
                grpc.serve_with_incoming_shutdown(tls.incoming(incoming), stopping).boxed()
            }
            None => grpc.serve_with_incoming_shutdown(incoming, stopping).boxed(),
        };
        let patience_ends = async {
            stop.cancelled().await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        };
        tokio::select! {
            served = serving => served.unwrap_or_else(|error| process.halt(error)),
            () = patience_ends => {}
        }
    });
    if let Some(listener) = listeners.health {
        let (serving, process) =
            (axum::serve(listener, probes::router(broker.clone())), Arc::clone(&broker.process));
        broker
            .process
            .spawn(async move { serving.await.unwrap_or_else(|error| process.halt(error)) });
    }
}

/// `reload` is given the Unix time in seconds.
fn keep_reloading<E: Display>(
    broker: &Broker,
    what: &'static str,
    reload: impl Fn(i64) -> Result<(), E> + Send + 'static,
) {
    let process = Arc::clone(&broker.process);
    broker.process.spawn(async move {
        let mut last_cause = None;
        loop {
            let cause = reload(process.now().unix_ms / 1000).err().map(|it| it.to_string());
            if let Some(cause) = cause.as_ref().filter(|_| cause != last_cause) {
                tracing::warn!("keeping the old {what}: {cause}");
            }
            last_cause = cause;
            tokio::time::sleep(RELOAD).await;
        }
    });
}
