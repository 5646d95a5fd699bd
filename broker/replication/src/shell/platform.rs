//! All that a broker takes from its machine besides files and Tokio's timers. A simulation has its own.

use std::time::{Duration, SystemTime};

use guichet_security::PeerTls;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::transport::Endpoint;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

/// Carries gRPC calls to one address.
pub type Connection = BoxCloneSyncService<Request<Body>, Response<Body>, Status>;

pub trait Platform: Send + Sync + 'static {
    fn unix_ms(&self) -> i64;

    /// Starts work that waits for the disk, and returns at once.
    fn start_blocking(&self, work: Box<dyn FnOnce() + Send>);

    /// Connects at the first call, and again after a failure.
    fn dial(&self, address: &str) -> Result<Connection, BoxError>;

    /// Asked wherever a thread goes from one lock to the next. A real machine may run others there
    /// at any time, and a simulation says here for how long.
    fn preemption(&self) -> Option<Duration> {
        None
    }

    /// Ends the process, after a fault that leaves its state untrustworthy.
    fn halt(&self, cause: &str) -> !;
}

impl dyn Platform {
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (done, result) = oneshot::channel();
        self.start_blocking(Box::new(move || drop(done.send(work()))));
        match result.await {
            Ok(result) => result,
            // The runtime is shutting down, and is about to drop the caller too.
            Err(_) => std::future::pending().await,
        }
    }
}

/// The real machine.
pub struct Machine {
    pub runtime: Handle,
    pub tls: Option<PeerTls>,
}

impl Platform for Machine {
    fn unix_ms(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
    }

    fn start_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.runtime.spawn_blocking(work);
    }

    /// The name is resolved at each connection, since pods come back under new addresses.
    fn dial(&self, address: &str) -> Result<Connection, BoxError> {
        let _within_runtime = self.runtime.enter();
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?
            .http2_keep_alive_interval(Duration::from_secs(2))
            .keep_alive_timeout(Duration::from_secs(4))
            .keep_alive_while_idle(true);
        let channel = match &self.tls {
            Some(tls) => tls.channel(&endpoint),
            // Without TLS, this timeout starts only once the name is resolved.
            None => endpoint.connect_timeout(Duration::from_secs(1)).connect_lazy(),
        };
        Ok(BoxCloneSyncService::new(channel.map_err(|error| Status::from_error(error.into()))))
    }

    fn halt(&self, cause: &str) -> ! {
        tracing::error!("stopping: {cause}");
        std::process::exit(1)
    }
}
