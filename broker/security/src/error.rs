use std::io;
use std::path::PathBuf;

use rustls::{AlertDescription, CertificateError};

use crate::PEER_NAME;

/// Why certificates and a key cannot be used. No message quotes them.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("in {0}: {1}")]
    In(String, Box<Self>),
    #[error("the text is not valid PEM")]
    NotPem,
    #[error("there is no certificate")]
    NoCertificate,
    #[error("a certificate is malformed: {0}")]
    Malformed(x509_cert::der::Error),
    #[error("there is no unencrypted private key")]
    NoKey,
    #[error("the key is not one of RSA with 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519")]
    UnsupportedKey,
    #[error("the key is not the certificate's")]
    OtherKey,
    #[error("the certificate does not name {PEER_NAME}")]
    NotAPeer,
    #[error("{0:?} is neither a host name nor an IP address")]
    NoHost(String),
    #[error("the certificate has expired")]
    Expired,
    #[error("the certificate is not valid yet")]
    NotYetValid,
    #[error("{0}")]
    Unusable(rustls::Error),
}

impl TlsError {
    pub(crate) fn within(self, place: impl ToString) -> Self {
        Self::In(place.to_string(), Box::new(self))
    }
}

impl From<rustls::Error> for TlsError {
    fn from(error: rustls::Error) -> Self {
        match error {
            rustls::Error::InconsistentKeys(_) => Self::OtherKey,
            error => Self::Unusable(error),
        }
    }
}

/// Why a connection did not become a TLS one. "It" is the other end.
#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    /// As a probe does.
    #[error("it hung up without a word")]
    Silent,
    #[error("it speaks plaintext, and TLS is required")]
    Plaintext,
    #[error("it did not finish the TLS handshake in time")]
    TimedOut,
    #[error("it has no certificate")]
    NoCertificate,
    #[error("its certificate has expired")]
    Expired,
    #[error("its certificate is from an unknown CA")]
    Foreign,
    #[error("its certificate does not name {PEER_NAME}")]
    NotAPeer,
    #[error("it refused our certificate ({0:?})")]
    Distrusted(AlertDescription),
    #[error("the TLS handshake failed: {0}")]
    Tls(rustls::Error),
    #[error("the TLS handshake was cut short: {0}")]
    Io(io::Error),
}

impl From<io::Error> for HandshakeError {
    fn from(error: io::Error) -> Self {
        use AlertDescription::*;
        use CertificateError::{BadSignature, Expired, ExpiredContext, UnknownIssuer};
        use rustls::Error::*;

        match error.downcast() {
            Err(error) => Self::Io(error),
            Ok(InvalidMessage(rustls::InvalidMessage::InvalidContentType)) => Self::Plaintext,
            Ok(NoCertificatesPresented) => Self::NoCertificate,
            Ok(InvalidCertificate(Expired | ExpiredContext { .. })) => Self::Expired,
            // A CA of the same name with another key shows as a bad signature.
            Ok(InvalidCertificate(UnknownIssuer | BadSignature)) => Self::Foreign,
            Ok(AlertReceived(
                alert @ (BadCertificate | CertificateExpired | CertificateUnknown | UnknownCA),
            )) => Self::Distrusted(alert),
            Ok(error) => Self::Tls(error),
        }
    }
}
