//! The shared secret that peers and administrators present.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use subtle::ConstantTimeEq;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::{Request, Status};

const HEADER: &str = "authorization";

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("cannot read the token file {path}: {source}")]
    Unreadable { path: PathBuf, source: std::io::Error },
    #[error("the token file {0} must hold one line of printable ASCII")]
    Unusable(PathBuf),
}

/// A token that follows its file.
#[derive(Clone)]
pub struct Token {
    path: Arc<Path>,
    header: Arc<RwLock<AsciiMetadataValue>>,
}

impl Token {
    pub fn load(path: &Path) -> Result<Self, TokenError> {
        Ok(Self { path: path.into(), header: Arc::new(RwLock::new(read_header(path)?)) })
    }

    /// On an error the token stays as it was.
    pub fn reload(&self) -> Result<(), TokenError> {
        *self.header.write() = read_header(&self.path)?;
        Ok(())
    }
}

fn read_header(path: &Path) -> Result<AsciiMetadataValue, TokenError> {
    let text = std::fs::read_to_string(path)
        .map_err(|source| TokenError::Unreadable { path: path.into(), source })?;
    let header = Some(text.trim()).filter(|token| !token.is_empty());
    let mut header: AsciiMetadataValue = header
        .and_then(|token| format!("Bearer {token}").parse().ok())
        .ok_or_else(|| TokenError::Unusable(path.into()))?;
    header.set_sensitive(true);
    Ok(header)
}

/// Adds the token to outgoing calls.
#[derive(Clone)]
pub struct Present(pub Token);

impl Interceptor for Present {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert(HEADER, self.0.header.read().clone());
        Ok(request)
    }
}

/// Refuses incoming calls that lack the token.
#[derive(Clone)]
pub struct Admit(pub Token);

impl Interceptor for Admit {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let presented = request.metadata().get(HEADER).map_or(&[][..], |value| value.as_bytes());
        if presented.ct_eq(self.0.header.read().as_bytes()).into() {
            Ok(request)
        } else {
            Err(Status::unauthenticated("the token is missing, or is not this cluster's"))
        }
    }
}
