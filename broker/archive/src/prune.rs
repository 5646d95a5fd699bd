//! Deletes old points, and then the packs that only they needed.
//!
//! A point names only packs of the point before it, and new ones. So a pack that is no newer than the
//! oldest kept point, and that this point does not name, is named by no later one either.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use object_store::path::Path;

use crate::format::{DATA, point_name};
use crate::{Archive, Error, Manifest, Pack};

/// Of each kind in one pass, which holds up the next point.
const MAX_DELETIONS: usize = 20_000;

impl Archive {
    /// Keeps all that a restore to `unix_ms` or any later time needs. Returns the packs that `newest`
    /// names and that somebody else has deleted.
    pub async fn prune(&self, unix_ms: i64, newest: &Manifest) -> Result<BTreeSet<Pack>, Error> {
        let (points, packs) = (self.points().await?, self.list(DATA, Pack::named).await?);
        let lost = packs_of(newest).filter(|it| packs.binary_search(it).is_err()).collect();
        let Some(mut oldest) = self.last_by(&points, unix_ms).await? else { return Ok(lost) };
        let mut expired = &points[..points.partition_point(|it| *it < oldest.point)];
        if let Some(&first_left) = expired.get(MAX_DELETIONS) {
            (oldest, expired) = (self.point(first_left).await?, &expired[..MAX_DELETIONS]);
        }
        self.delete(expired.iter().map(|it| point_name(*it)).collect()).await?;

        let needed = BTreeSet::from_iter(packs_of(&oldest));
        let unneeded = packs.iter().filter(|it| it.point <= oldest.point && !needed.contains(it));
        self.delete(unneeded.take(MAX_DELETIONS).map(Pack::name).collect()).await?;
        Ok(lost)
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

fn packs_of(manifest: &Manifest) -> impl Iterator<Item = Pack> {
    manifest.parts().filter_map(|it| it.pack)
}
