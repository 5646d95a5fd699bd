//! TLS for a command that calls a broker's HTTP port.

use std::path::Path;
use std::sync::Arc;

use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{CertificateError, ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint, Uri};
use tower::BoxError;

use crate::certificate::parse_chain;
use crate::files::provider;
use crate::{HandshakeError, Stream, TlsError};

/// The authorities that a command trusts, and the name that a broker's certificate must have.
#[derive(Clone)]
pub struct CommandTls {
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl CommandTls {
    /// Without a file, it trusts the system's authorities.
    pub fn load(ca_file: Option<&Path>, host: &str) -> Result<Self, TlsError> {
        let name = ServerName::try_from(host.to_owned());
        let name = name.map_err(|_| TlsError::NoHost(host.into()))?;
        let mut roots = RootCertStore::empty();
        match ca_file {
            Some(file) => read_authorities(file)?.into_iter().try_for_each(|it| roots.add(it))?,
            None => {
                _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs)
            }
        }
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self { connector: Arc::new(config).into(), name })
    }

    /// Connects at the first call, and again after a failure. `endpoint` sets the deadline.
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

    async fn connect(self, address: &str) -> Result<Stream, BoxError> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Stream::connect(&self.connector, self.name, socket).await.map_err(|it| explain(it).into())
    }
}

fn read_authorities(file: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let pem = std::fs::read(file).map_err(|error| TlsError::Unreadable(file.into(), error))?;
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
    parse_chain(pem).map_err(|error| error.within(file.display()))
}

fn explain(error: HandshakeError) -> String {
    match error {
        HandshakeError::Foreign => format!("{error}; give the cluster's ca.crt as --ca-file"),
        HandshakeError::Plaintext => {
            "it has no TLS; if that is as it should be, use http://".into()
        }
        HandshakeError::Tls(rustls::Error::InvalidCertificate(
            cause @ CertificateError::NotValidForNameContext { .. },
        )) => format!("{cause}; through a tunnel, give one of those as --tls-server-name"),
        other => other.to_string(),
    }
}
