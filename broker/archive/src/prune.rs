//! Deletes old points, and then the packs that only they needed.
//!
//! A point names only packs of the point before it, and new ones. So a pack that is no newer than the
//! oldest kept point, and that this point does not name, is named by no later one either.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;

use crate::format::{DATA, point_name};
use crate::{Archive, Error, Manifest, Pack};

const DELETIONS_AT_ONCE: usize = 1_000;

pub struct Pruned {
    /// Those that the newest point names and that somebody else has deleted.
    pub lost: BTreeSet<Pack>,
    /// A store that refuses deletions can still take points.
    pub deletion: Result<(), Error>,
}

impl Archive {
    /// Keeps all that a restore to `unix_ms` or any later time needs.
    pub async fn prune(&self, unix_ms: i64) -> Result<Pruned, Error> {
        let points = self.points().await?;
        let mut lost = match points.last() {
            Some(&newest) => packs_of(&self.point(newest).await?),
            None => BTreeSet::new(),
        };
        let (oldest, needed, mut deletion) = match self.delete_points(&points, unix_ms).await {
            Ok(oldest) => (oldest.point, packs_of(&oldest), Ok(())),
            Err(error) => (0, BTreeSet::new(), Err(error)),
        };
        let mut pages = self.0.list(Some(&DATA.into())).try_chunks(DELETIONS_AT_ONCE);
        while let Some(page) = pages.try_next().await.map_err(|it| Error::Store(it.1))? {
            let mut unneeded = Vec::new();
            for pack in page.iter().filter_map(|it| Pack::named(it.location.as_ref())) {
                lost.remove(&pack);
                unneeded
                    .extend((pack.point <= oldest && !needed.contains(&pack)).then(|| pack.name()));
            }
            if deletion.is_ok() {
                deletion = self.delete(unneeded).await;
            }
        }
        Ok(Pruned { lost, deletion })
    }

    /// Returns the oldest that is left, or a blank manifest if none is old enough to matter.
    async fn delete_points(&self, points: &[u64], unix_ms: i64) -> Result<Manifest, Error> {
        let oldest = self.last_by(points, unix_ms).await?.unwrap_or_default();
        let expired = &points[..points.partition_point(|it| *it < oldest.point)];
        self.delete(expired.iter().copied().map(point_name).collect()).await.map(|()| oldest)
    }

    async fn delete(&self, names: Vec<String>) -> Result<(), Error> {
        let paths = stream::iter(names).map(|name| Ok(Path::from(name)));
        let mut deletions = self.0.delete_stream(paths.boxed());
        while let Some(deleted) = deletions.next().await {
            match deleted {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(Error::Store(error)),
            }
        }
        Ok(())
    }
}

fn packs_of(manifest: &Manifest) -> BTreeSet<Pack> {
    manifest.parts().filter_map(|it| it.pack).collect()
}
