//! Mutual TLS on the peer port.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, future};
use hyper_util::rt::TokioIo;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tonic::transport::{Channel, Endpoint, Uri};
use tower::BoxError;

use crate::certificate::names;
use crate::files::{Configuration, Current, Pem, provider};
use crate::stream::begins_with_tls;
use crate::{HandshakeError, Stream, TlsError};

/// What both ends' certificates must name. It is fixed, since the operator dials pods by their IP.
pub const PEER_NAME: &str = "guichet-peer";

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// A resolver asks again after five seconds, if its first query was lost.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(15);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_HANDSHAKES: usize = 1_024;

/// A certificate for [`PEER_NAME`], and the CAs whose like are trusted. Clones share them.
#[derive(Clone, Debug)]
pub struct PeerTls {
    current: Current<Ends>,
    /// For a cluster that is changing over, in which some brokers know no TLS.
    allow_plaintext: bool,
}

impl PeerTls {
    pub fn from_pem(
        ca: &[u8],
        chain: &[u8],
        key: &[u8],
        allow_plaintext: bool,
    ) -> Result<Self, TlsError> {
        let pem = Pem { ca: ca.into(), chain: chain.into(), key: key.into() };
        Ok(Self { current: Current::fixed(pem)?, allow_plaintext })
    }

    /// From `ca.crt`, `tls.crt` and `tls.key`.
    pub fn load(dir: &Path, allow_plaintext: bool) -> Result<Self, TlsError> {
        Ok(Self { current: Current::load(dir)?, allow_plaintext })
    }

    /// Reads the directory again. On an error, all stays as it was.
    pub fn reload(&self, unix_s: i64) -> Result<(), TlsError> {
        self.current.reload(unix_s)
    }

    /// Connects at the first call, and again after a failure, with the certificates of that moment.
    /// Each step has a deadline of its own. One that `endpoint` sets covers them all, DNS included.
    pub fn channel(&self, endpoint: &Endpoint) -> Channel {
        let tls = self.clone();
        endpoint.connect_with_connector_lazy(tower::service_fn(move |uri: Uri| {
            let tls = tls.clone();
            async move {
                let address = uri.authority().ok_or("the address has no host")?.as_str();
                tls.connect(address).await.map(TokioIo::new)
            }
        }))
    }

    /// The connections among `sockets` that come from a peer. The others are logged and closed.
    pub fn incoming<S: futures::Stream<Item = io::Result<TcpStream>>>(
        self,
        sockets: S,
    ) -> impl futures::Stream<Item = io::Result<Stream>> {
        let handshakes = sockets.map(move |socket| {
            let tls = self.clone();
            async move {
                match socket {
                    Ok(socket) => tls.admit(socket).await.map(Ok),
                    Err(error) => Some(Err(error)),
                }
            }
        });
        handshakes.buffer_unordered(MAX_HANDSHAKES).filter_map(future::ready)
    }

    async fn admit(&self, socket: TcpStream) -> Option<Stream> {
        let peer = socket.peer_addr().ok()?;
        let accepted = timeout(HANDSHAKE_TIMEOUT, self.accept(socket)).await;
        match accepted.unwrap_or(Err(HandshakeError::TimedOut)) {
            Ok(stream) => return Some(stream),
            Err(HandshakeError::Silent) => {}
            Err(cause) => tracing::warn!(%peer, "refused a connection to the peer port: {cause}"),
        }
        None
    }

    async fn accept(&self, socket: TcpStream) -> Result<Stream, HandshakeError> {
        if !begins_with_tls(&socket).await? {
            return match self.allow_plaintext {
                true => Ok(Stream::Plain(socket)),
                false => Err(HandshakeError::Plaintext),
            };
        }
        let stream = Stream::accept(&self.current.get().acceptor, socket).await?;
        // The CA may sign for others too.
        match stream.certificate().is_some_and(|leaf| names(leaf, PEER_NAME)) {
            true => Ok(stream),
            false => Err(HandshakeError::NotAPeer),
        }
    }

    async fn connect(&self, address: &str) -> Result<Stream, BoxError> {
        let found: Vec<_> = timeout(LOOKUP_TIMEOUT, lookup_host(address)).await??.collect();
        let open = async || {
            let socket = timeout(CONNECT_TIMEOUT, TcpStream::connect(&found[..])).await??;
            socket.set_nodelay(true).map(|()| socket)
        };
        let (name, connector) = (ServerName::try_from(PEER_NAME)?, self.current.get().connector);
        let handshake = Stream::connect(&connector, name, open().await?);
        match timeout(HANDSHAKE_TIMEOUT, handshake).await.unwrap_or(Err(HandshakeError::TimedOut)) {
            // A port that knows no TLS answers in HTTP/2, or hangs up.
            Err(HandshakeError::Plaintext | HandshakeError::Io(_)) if self.allow_plaintext => {
                let socket = open().await?;
                tracing::info!(address, "a peer does not answer in TLS; speaking plaintext to it");
                Ok(Stream::Plain(socket))
            }
            connected => Ok(connected?),
        }
    }
}

#[derive(Clone)]
struct Ends {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl Configuration for Ends {
    const NEEDS_CA: bool = true;

    fn build(pem: &Pem) -> Result<Self, TlsError> {
        let chain = pem.chain()?;
        if !names(&chain[0], PEER_NAME) {
            return Err(TlsError::NotAPeer);
        }
        let mut roots = RootCertStore::empty();
        pem.ca()?.into_iter().try_for_each(|ca| roots.add(ca))?;
        let (roots, provider) = (Arc::new(roots), provider());

        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
            .build()
            .map_err(|_| TlsError::NoCertificate.within("ca.crt"))?;
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), pem.key()?)?;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, pem.key()?)?;
        server.alpn_protocols = vec![b"h2".into()];
        // A resumed session shows no certificate, and so could outlive it.
        server.send_tls13_tickets = 0;
        client.resumption = Resumption::disabled();
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }
}
