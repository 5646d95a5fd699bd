//! From PEM files, laid out as in a Kubernetes TLS Secret, to a configuration that follows them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::TlsError;
use crate::certificate::{check_current, parse_chain};

#[derive(PartialEq, Eq)]
pub(crate) struct Pem {
    /// Empty where nobody's certificate is checked.
    pub ca: Vec<u8>,
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
}

impl Pem {
    fn read(dir: &Path, with_ca: bool) -> Result<Self, TlsError> {
        let read = |name| {
            let path = dir.join(name);
            std::fs::read(&path).map_err(|error| TlsError::Unreadable(path, error))
        };
        let ca = if with_ca { read("ca.crt")? } else { Vec::new() };
        Ok(Self { ca, chain: read("tls.crt")?, key: read("tls.key")? })
    }

    pub fn ca(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        parse_chain(&self.ca).map_err(|error| error.within("ca.crt"))
    }

    pub fn chain(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        parse_chain(&self.chain).map_err(|error| error.within("tls.crt"))
    }

    pub fn key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        let key = PrivateKeyDer::from_pem_slice(&self.key).map_err(|_| TlsError::NoKey);
        let supported = key.and_then(|key| {
            let loaded = provider().key_provider.load_private_key(key.clone_key());
            loaded.map(|_| key).map_err(|_| TlsError::UnsupportedKey)
        });
        supported.map_err(|error| error.within("tls.key"))
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is what kube links too")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

pub(crate) trait Configuration: Clone {
    const NEEDS_CA: bool;

    fn build(pem: &Pem) -> Result<Self, TlsError>;
}

/// The configuration made of the last good set of files. Clones share it.
#[derive(Clone)]
pub(crate) struct Current<C> {
    dir: Option<PathBuf>,
    loaded: Arc<RwLock<Loaded<C>>>,
}

struct Loaded<C> {
    pem: Pem,
    leaf: CertificateDer<'static>,
    configuration: C,
}

impl<C: Configuration> Loaded<C> {
    fn new(pem: Pem) -> Result<Self, TlsError> {
        Ok(Self { leaf: pem.chain()?.swap_remove(0), configuration: C::build(&pem)?, pem })
    }
}

impl<C: Configuration> Current<C> {
    pub fn fixed(pem: Pem) -> Result<Self, TlsError> {
        Ok(Self { dir: None, loaded: Arc::new(RwLock::new(Loaded::new(pem)?)) })
    }

    pub fn load(dir: &Path) -> Result<Self, TlsError> {
        let pem = Pem::read(dir, C::NEEDS_CA)?;
        let fixed = Self::fixed(pem).map_err(|error| error.within(dir.display()))?;
        Ok(Self { dir: Some(dir.into()), ..fixed })
    }

    /// An error says that the files are of no use at `unix_s`, whether or not they have changed.
    pub fn reload(&self, unix_s: i64) -> Result<(), TlsError> {
        let Some(dir) = &self.dir else { return Ok(()) };
        let pem = Pem::read(dir, C::NEEDS_CA)?;
        let in_dir = |error: TlsError| error.within(dir.display());
        if pem == self.loaded.read().pem {
            return check_current(&self.leaf(), unix_s).map_err(in_dir);
        }
        let loaded = Loaded::new(pem).map_err(in_dir)?;
        check_current(&loaded.leaf, unix_s).map_err(in_dir)?;
        *self.loaded.write() = loaded;
        tracing::info!(dir = %dir.display(), "loaded new certificates");
        Ok(())
    }

    pub fn get(&self) -> C {
        self.loaded.read().configuration.clone()
    }

    pub fn leaf(&self) -> CertificateDer<'static> {
        self.loaded.read().leaf.clone()
    }
}

impl<C> std::fmt::Debug for Current<C> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Current").field("dir", &self.dir).finish_non_exhaustive()
    }
}
