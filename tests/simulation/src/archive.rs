//! An object store that is slow and sometimes fails, and what brokers are told of it when they start.

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::stream::BoxStream;
use guichet_archive::object_store::memory::InMemory;
use guichet_archive::object_store::path::Path;
use guichet_archive::object_store::*;
use guichet_archive::{Archive, Store};
use guichet_node::{ArchiveConfig, RestoreConfig};
use parking_lot::Mutex;

use crate::random;

pub const INTERVAL: Duration = Duration::from_millis(700);

static OBJECTS: LazyLock<Arc<InMemory>> = LazyLock::new(Arc::default);
pub static SETUP: Mutex<Setup> = Mutex::new(Setup { role: Role::Unused, failing_percent: 0 });

pub struct Setup {
    pub role: Role,
    /// Of requests. Half of the writes that fail take effect all the same.
    pub failing_percent: u64,
}

#[derive(Clone, Copy)]
pub enum Role {
    Unused,
    Archive { retention: Duration },
    Source { unix_ms: Option<i64> },
}

pub fn config() -> Option<ArchiveConfig> {
    let Role::Archive { retention } = SETUP.lock().role else { return None };
    Some(ArchiveConfig { store: Arc::new(Flaky), interval: INTERVAL, retention })
}

pub fn restore_config() -> Option<RestoreConfig> {
    let Role::Source { unix_ms } = SETUP.lock().role else { return None };
    Some(RestoreConfig { store: Arc::new(Flaky), unix_ms })
}

/// Without delays or failures.
pub fn direct() -> Archive {
    Archive::new(Arc::clone(&OBJECTS) as _)
}

#[derive(Debug)]
struct Flaky;

impl fmt::Display for Flaky {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("flaky")
    }
}

impl Store for Flaky {
    fn url(&self) -> &str {
        "memory://"
    }

    fn open(&self) -> Result<Archive, guichet_archive::Error> {
        Ok(Archive::new(Arc::new(Self)))
    }
}

async fn travel() -> Result<()> {
    random::pause(if random::percent(3) { 0..800 } else { 0..20 }).await;
    let failing_percent = SETUP.lock().failing_percent;
    match random::percent(failing_percent) {
        true => Err(Error::Generic { store: "flaky", source: "it is down".into() }),
        false => Ok(()),
    }
}

#[tonic::async_trait]
impl ObjectStore for Flaky {
    async fn put_opts(
        &self,
        at: &Path,
        payload: PutPayload,
        opts: PutOptions,
    ) -> Result<PutResult> {
        travel().await?;
        let put = OBJECTS.put_opts(at, payload, opts).await;
        travel().await.and(put)
    }

    async fn get_opts(&self, at: &Path, options: GetOptions) -> Result<GetResult> {
        travel().await?;
        OBJECTS.get_opts(at, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        OBJECTS.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        OBJECTS.list(prefix)
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        unreachable!("an archive has only small objects")
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        unreachable!("an archive lists by prefix")
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unreachable!("an archive copies nothing")
    }
}
