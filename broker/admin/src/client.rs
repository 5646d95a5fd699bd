use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use guichet_security::{CommandTls, PeerTls};
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Response, Status};

use crate::proto::{self, admin_client::AdminClient as Stub, queues_client::QueuesClient};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than a broker waits for anything, so that its own account of a delay comes through.
const CALL_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AdminError {
    /// The request cannot be carried out as written.
    #[error("{0}")]
    Invalid(String),
    /// Another resource owns the topic, group or user.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    NotFound(String),
    /// The state of the cluster forbids it for now.
    #[error("{0}")]
    NotNow(String),
    #[error("{address} refused the token")]
    Unauthenticated { address: String },
    /// On the HTTP port, the login is wrong or lacks a right.
    #[error("{0}")]
    Denied(String),
    /// No broker gave an answer; this is the last one tried. The call may have taken effect.
    #[error("{address} is unavailable: {cause}")]
    Unavailable { address: String, cause: String },
}

impl AdminError {
    fn from_status(address: &str, status: &Status, has_token: bool) -> Self {
        let message = status.message().to_owned();
        let address = address.to_owned();
        match status.code() {
            Code::InvalidArgument | Code::OutOfRange => Self::Invalid(message),
            Code::AlreadyExists => Self::Conflict(message),
            Code::NotFound => Self::NotFound(message),
            Code::FailedPrecondition => Self::NotNow(message),
            Code::Unimplemented => Self::NotNow(format!(
                "the broker at {address} runs a release that is too old for this"
            )),
            Code::Unauthenticated if has_token => Self::Unauthenticated { address },
            Code::Unauthenticated => Self::Denied(format!("{address} refused the call: {message}")),
            Code::PermissionDenied => Self::Denied(message),
            _ => {
                let root = std::iter::successors(status.source(), |&error| error.source()).last();
                Self::Unavailable { address, cause: root.map_or(message, ToString::to_string) }
            }
        }
    }

    /// The same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable { .. } | Self::NotNow(_))
    }
}

/// Calls one of a cluster's brokers, with a deadline, and the next if that one is unavailable.
///
/// Clones share their connections, which are made on first use.
#[derive(Clone)]
pub struct AdminClient {
    brokers: Arc<[(String, Channel)]>,
    /// The broker to try first: the last that answered.
    preferred: Arc<AtomicUsize>,
    authorization: Option<AsciiMetadataValue>,
    has_token: bool,
    timeout: Duration,
}

impl AdminClient {
    /// `addresses` are HOST:PORT. Must be called within a Tokio runtime.
    pub fn new(
        addresses: impl IntoIterator<Item = impl Into<String>>,
        token: &str,
    ) -> Result<Self, AdminError> {
        Self::with_tls(addresses, token, None)
    }

    pub fn with_tls(
        addresses: impl IntoIterator<Item = impl Into<String>>,
        token: &str,
        tls: Option<PeerTls>,
    ) -> Result<Self, AdminError> {
        let brokers = addresses.into_iter().map(Into::into).map(|address: String| {
            let endpoint = endpoint(&address)?;
            let secured = tls.as_ref().map(|tls| tls.channel(&endpoint));
            Ok::<_, AdminError>((address, secured.unwrap_or_else(|| endpoint.connect_lazy())))
        });
        let brokers: Arc<[_]> = brokers.collect::<Result<_, _>>()?;
        if brokers.is_empty() {
            return Err(AdminError::Invalid("no broker address was given".into()));
        }
        let authorization = Some(secret_header(format!("Bearer {}", token.trim()))?);
        let (preferred, timeout) = (Arc::default(), CALL_TIMEOUT);
        Ok(Self { brokers, preferred, authorization, has_token: true, timeout })
    }

    /// For the calls that a user may make. `login` is a name and a password, which each call carries.
    pub fn of_http_port(
        address: String,
        login: Option<(&str, &str)>,
        tls: Option<&CommandTls>,
    ) -> Result<Self, AdminError> {
        // The way from a laptop can be long, and a tunnel is slow to open.
        let endpoint = endpoint(&address)?.connect_timeout(CALL_TIMEOUT / 2);
        let channel = tls.map_or_else(|| endpoint.connect_lazy(), |tls| tls.channel(&endpoint));
        let login =
            login.map(|(name, password)| BASE64_STANDARD.encode(format!("{name}:{password}")));
        Ok(Self {
            brokers: Arc::new([(address, channel)]),
            preferred: Arc::default(),
            authorization: login.map(|it| secret_header(format!("Basic {it}"))).transpose()?,
            has_token: false,
            timeout: CALL_TIMEOUT,
        })
    }

    /// Sets how long each broker has to answer.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// One client for each broker, in the order given, for calls about that very broker.
    pub fn each_broker(&self) -> impl Iterator<Item = Self> {
        self.brokers.iter().map(|broker| Self {
            brokers: Arc::new([broker.clone()]),
            preferred: Arc::default(),
            ..self.clone()
        })
    }

    async fn call<Q: Clone, A, F: Future<Output = Result<Response<A>, Status>>>(
        &self,
        message: Q,
        send: impl Fn(Channel, Request<Q>) -> F,
    ) -> Result<A, AdminError> {
        let first = self.preferred.load(Ordering::Relaxed);
        let mut tried = 0;
        loop {
            let position = (first + tried) % self.brokers.len();
            let (address, channel) = &self.brokers[position];
            let mut request = Request::new(message.clone());
            if let Some(authorization) = &self.authorization {
                request.metadata_mut().insert("authorization", authorization.clone());
            }
            let answer = tokio::time::timeout(self.timeout, send(channel.clone(), request))
                .await
                .unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer in time")))
                .map(Response::into_inner)
                .map_err(|status| AdminError::from_status(address, &status, self.has_token));
            if !matches!(answer, Err(AdminError::Unavailable { .. })) {
                return answer;
            }
            tried += 1;
            self.preferred.store((position + 1) % self.brokers.len(), Ordering::Relaxed);
            if tried == self.brokers.len() {
                return answer;
            }
        }
    }

    pub async fn describe_broker(&self) -> Result<proto::BrokerIdentity, AdminError> {
        self.call(proto::DescribeBrokerRequest {}, |channel, request| async move {
            Stub::new(channel).describe_broker(request).await
        })
        .await
    }

    /// Prefers a current description, since a broker that is cut off sees the others as dead.
    pub async fn describe_cluster(&self) -> Result<proto::Cluster, AdminError> {
        let mut untried = self.brokers.len();
        loop {
            let cluster = self
                .call(proto::DescribeClusterRequest {}, |channel, request| async move {
                    Stub::new(channel).describe_cluster(request).await
                })
                .await?;
            untried -= 1;
            if cluster.current || untried == 0 {
                return Ok(cluster);
            }
            self.preferred.fetch_add(1, Ordering::Relaxed);
        }
    }
}

fn secret_header(text: String) -> Result<AsciiMetadataValue, AdminError> {
    let mut value: AsciiMetadataValue =
        text.parse().map_err(|_| AdminError::Invalid("the token has control characters".into()))?;
    value.set_sensitive(true);
    Ok(value)
}

fn endpoint(address: &str) -> Result<Endpoint, AdminError> {
    let endpoint = Endpoint::from_shared(format!("http://{address}"))
        .ok()
        .filter(|endpoint| endpoint.uri().port().is_some())
        .ok_or_else(|| AdminError::Invalid(format!("{address:?} is not HOST:PORT")))?;
    // Without pings, a connection to a machine that lost power would be used for many minutes.
    Ok(endpoint
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(CONNECT_TIMEOUT)
        .keep_alive_timeout(CALL_TIMEOUT / 2))
}

macro_rules! calls {
    ($stub:ident: $($name:ident($request:ident) -> $answer:ident;)*) => {
        impl AdminClient {$(
            pub async fn $name(&self, request: proto::$request) -> Result<proto::$answer, AdminError> {
                self.call(request, |channel, request| async move { $stub::new(channel).$name(request).await }).await
            }
        )*}
    };
}

calls! {
    Stub:
    found_cluster(FoundClusterRequest) -> Done;
    declare_brokers(DeclareBrokersRequest) -> Done;
    declare_settings(DeclareSettingsRequest) -> Done;
    declare_tenants(DeclareTenantsRequest) -> Done;
    raise_level(RaiseLevelRequest) -> Done;
    restore_topic(RestoreTopicRequest) -> RestoredTopic;
    declare_topic(DeclareTopicRequest) -> Topic;
    release_topic(ReleaseRequest) -> Done;
    describe_topic(DescribeRequest) -> Topic;
    declare_share_group(DeclareShareGroupRequest) -> ShareGroup;
    release_share_group(ReleaseRequest) -> Done;
    describe_share_group(DescribeRequest) -> ShareGroup;
    declare_user(DeclareUserRequest) -> User;
    release_user(ReleaseRequest) -> Done;
    describe_user(DescribeRequest) -> User;
    list_users(ListUsersRequest) -> Users;
    describe_placements(DescribeRequest) -> Placements;
    place_partitions(PlacePartitionsRequest) -> Done;
    recover(RecoverRequest) -> Recovery;
}

calls! {
    QueuesClient:
    describe_queues(DescribeQueuesRequest) -> GroupsQueues;
    list_stuck(ListStuckRequest) -> StuckRecords;
    peek(PeekRequest) -> PeekedRecords;
    send(SendRequest) -> Sent;
    new_producer(NewProducerRequest) -> Producer;
    skip(SkipRequest) -> Skipped;
    rewind(RewindRequest) -> Rewound;
    preview_rewind(RewindRequest) -> Rewound;
    redrive(RedriveRequest) -> RedriveProgress;
    search(SearchRequest) -> Found;
    act(ActRequest) -> Acted;
    pause(PauseRequest) -> Done;
    describe_disks(DescribeDisksRequest) -> Disks;
}
