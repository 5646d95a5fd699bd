//! TLS for Kafka clients.

use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::net::TcpStream;

use crate::certificate::names;
use crate::files::{Configuration, Current, Pem, provider};
use crate::stream::begins_with_tls;
use crate::{HandshakeError, Stream, TlsError};

/// A certificate to show to clients, who need none themselves. Clones share it.
#[derive(Clone, Debug)]
pub struct ServerTls {
    certificates: Certificates,
    config: Arc<ServerConfig>,
}

#[derive(Clone, Debug)]
struct Certificates {
    usual: Current<Arc<CertifiedKey>>,
    /// For clients that ask for a host which it names.
    external: Option<Current<Arc<CertifiedKey>>>,
}

impl ServerTls {
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, TlsError> {
        let usual = Current::fixed(Pem { ca: Vec::new(), chain: chain.into(), key: key.into() })?;
        Self::new(Certificates { usual, external: None })
    }

    /// From `tls.crt` and `tls.key`.
    pub fn load(dir: &Path) -> Result<Self, TlsError> {
        Self::new(Certificates { usual: Current::load(dir)?, external: None })
    }

    /// Shows the certificate of `external` instead to a client that asks for one of its hosts, so
    /// that one port can serve both sides.
    pub fn with_external(self, external: &Self) -> Result<Self, TlsError> {
        let external = Some(external.certificates.usual.clone());
        Self::new(Certificates { external, ..self.certificates })
    }

    fn new(certificates: Certificates) -> Result<Self, TlsError> {
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(certificates.clone()));
        Ok(Self { certificates, config: config.into() })
    }

    /// Reads the directories again. One with an error stays as it was.
    pub fn reload(&self, unix_s: i64) -> Result<(), TlsError> {
        let Certificates { usual, external } = &self.certificates;
        usual.reload(unix_s).and(external.as_ref().map_or(Ok(()), |it| it.reload(unix_s)))
    }

    /// The certificate that clients get now, as DER.
    pub fn leaf(&self) -> Vec<u8> {
        self.certificates.usual.leaf().to_vec()
    }

    pub fn external_leaf(&self) -> Option<Vec<u8>> {
        Some(self.certificates.external.as_ref()?.leaf().to_vec())
    }

    /// The caller sets the deadline.
    pub async fn accept(&self, socket: TcpStream) -> Result<Stream, HandshakeError> {
        match begins_with_tls(&socket).await? {
            true => Stream::accept(&self.config.clone().into(), socket).await,
            false => Err(HandshakeError::Plaintext),
        }
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let is_asked_for = |it: &&Current<Arc<CertifiedKey>>| {
            hello.server_name().is_some_and(|host| names(&it.leaf(), host))
        };
        Some(self.external.as_ref().filter(is_asked_for).unwrap_or(&self.usual).get())
    }
}

impl Configuration for Arc<CertifiedKey> {
    const NEEDS_CA: bool = false;

    fn build(pem: &Pem) -> Result<Self, TlsError> {
        Ok(CertifiedKey::from_der(pem.chain()?, pem.key()?, &provider())?.into())
    }
}
