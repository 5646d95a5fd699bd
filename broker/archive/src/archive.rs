//! Reads and writes the objects of one archive.

use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use guichet_log::Entry;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use prost::Message;

use crate::format::{self, NEWEST, OWNER, POINTS, PROGRESS, point_name};
use crate::proto::{Newest, Owner};
use crate::{Error, Extent, Manifest, Part};

#[derive(Clone)]
pub struct Archive(pub(crate) Arc<dyn ObjectStore>);

impl Archive {
    pub fn new(store: Arc<dyn ObjectStore>) -> Self {
        Self(store)
    }

    /// Makes an unused archive this cluster's, and refuses that of another.
    pub async fn claim(&self, cluster_id: &str) -> Result<(), Error> {
        let owner = match self.read_if_there::<Owner>(OWNER).await? {
            Some(owner) => Some(owner.cluster_id),
            None => match self.points().await?.last() {
                Some(&point) => Some(self.point(point).await?.cluster_id),
                None => None,
            },
        };
        if let Some(other) = owner.filter(|it| it != cluster_id) {
            return Err(Error::OtherOwner(other));
        }
        let claim = format::seal(&Owner { cluster_id: cluster_id.into() });
        if !self.create(OWNER, claim.clone()).await? {
            return Err(Error::OtherOwner(self.read::<Owner>(OWNER).await?.cluster_id));
        }
        match self.0.put_opts(&OWNER.into(), claim.into(), PutMode::Create.into()).await {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
            Ok(_) => Err(Error::NoConditionalPut),
            Err(error) => Err(Error::Store(error)),
        }
    }

    /// The numbers of those that are there, ascending.
    pub async fn points(&self) -> Result<Vec<u64>, Error> {
        self.list(POINTS, format::point_of).await
    }

    pub async fn point(&self, point: u64) -> Result<Manifest, Error> {
        let name = point_name(point);
        let manifest: Manifest = self.read(&name).await?;
        if manifest.point != point || manifest.logs.values().any(|it| it.state.is_none()) {
            return Err(Error::damaged(&name, "it is not that point"));
        }
        Ok(manifest)
    }

    /// Fails if somebody has deleted it.
    pub async fn check_point(&self, point: u64) -> Result<(), Error> {
        let name = point_name(point);
        self.0.head(&Path::from(&*name)).await.map(drop).map_err(Error::about(&name))
    }

    /// The highest number that a point is known to have had, or 0.
    pub async fn newest_number(&self, points: &[u64]) -> Result<u64, Error> {
        let noted = self.read_if_there::<Newest>(NEWEST).await?.unwrap_or_default().point;
        Ok(points.last().map_or(noted, |it| noted.max(*it)))
    }

    /// The last point at or before a time, or the newest, and whether it is the newest. One that
    /// should be there and is not is an error, and no reason to take an older one.
    pub async fn choose(&self, unix_ms: Option<i64>) -> Result<(Manifest, bool), Error> {
        let points = self.points().await?;
        let newest = Some(self.newest_number(&points).await?).filter(|it| *it > 0);
        let newest = newest.ok_or(Error::Empty)?;
        let Some((unix_ms, &oldest)) = unix_ms.zip(points.first()) else {
            return Ok((self.point(newest).await?, true));
        };
        let Some(found) = self.last_by(&points, unix_ms).await? else {
            return Err(Error::TooEarly(self.point(oldest).await?.time()));
        };
        if found.point < newest && found.unix_ms < unix_ms {
            self.check_point(found.point + 1).await?;
        }
        let is_newest = found.point == newest;
        Ok((found, is_newest))
    }

    pub(crate) async fn last_by(
        &self,
        mut points: &[u64],
        unix_ms: i64,
    ) -> Result<Option<Manifest>, Error> {
        let mut found = None;
        while let Some(&middle) = points.get(points.len() / 2) {
            let manifest = self.point(middle).await?;
            if manifest.unix_ms <= unix_ms {
                (found, points) = (Some(manifest), &points[points.len() / 2 + 1..]);
            } else {
                points = &points[..points.len() / 2];
            }
        }
        Ok(found)
    }

    /// The last point that has a log of this name, if it had that for long enough to be found in a few
    /// reads: they go back in steps that double.
    pub async fn last_with(&self, log: &str) -> Result<Option<Manifest>, Error> {
        self.last_where(&self.points().await?, |it| it.id_of(log).is_some()).await
    }

    /// Likewise for an earlier log that had the name, before the one that this point has.
    pub async fn last_with_earlier(
        &self,
        log: &str,
        later: &Manifest,
    ) -> Result<Option<Manifest>, Error> {
        let mut points = self.points().await?;
        points.retain(|it| *it < later.point);
        // The steps start where the later log began, or a long life of it would hide the earlier.
        let mut low = 0;
        while low < points.len() {
            let middle = low.midpoint(points.len());
            match self.point(points[middle]).await?.id_of(log) == later.id_of(log) {
                true => points.truncate(middle),
                false => low = middle + 1,
            }
        }
        self.last_where(&points, |it| it.id_of(log).is_some()).await
    }

    async fn last_where(
        &self,
        points: &[u64],
        has_it: impl Fn(&Manifest) -> bool,
    ) -> Result<Option<Manifest>, Error> {
        let read = async |back: usize| {
            let manifest = self.point(points[points.len() - 1 - back]).await?;
            Ok::<_, Error>(Some(manifest).filter(&has_it))
        };
        // It is in none of the first `later` points, counting back.
        let (mut later, mut back) = (0, 0);
        let mut found = loop {
            if later >= points.len() {
                return Ok(None);
            } else if let Some(manifest) = read(back).await? {
                break manifest;
            }
            (later, back) = (back + 1, (2 * back + 1).min(points.len() - 1));
        };
        while later < back {
            let middle = later.midpoint(back);
            match read(middle).await? {
                Some(manifest) => (found, back) = (manifest, middle),
                None => later = middle + 1,
            }
        }
        Ok(Some(found))
    }

    /// All that it names must be stored. Of two brokers that write the same point, one fails.
    pub async fn commit(&self, manifest: &Manifest) -> Result<(), Error> {
        let point = manifest.point;
        if !self.create(&point_name(point), format::seal(manifest)).await? {
            return Err(Error::Overtaken(point));
        }
        self.put(NEWEST, format::seal(&Newest { point })).await
    }

    /// So that an upload toward a point goes on after a crash.
    pub async fn save_progress(&self, manifest: &Manifest) -> Result<(), Error> {
        self.put(PROGRESS, format::seal(manifest)).await
    }

    /// What was saved toward this point. Losing it only costs uploads.
    pub async fn progress(&self, cluster_id: &str, point: u64) -> Result<Option<Manifest>, Error> {
        match self.read_if_there::<Manifest>(PROGRESS).await {
            Ok(saved) => Ok(saved.filter(|it| (&*it.cluster_id, it.point) == (cluster_id, point))),
            Err(Error::Damaged { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn part(&self, part: Option<Part>) -> Result<Bytes, Error> {
        let Part { pack, start, bytes, crc32c } = part.unwrap_or_default();
        let name = pack.unwrap_or_default().name();
        if bytes == 0 {
            return Ok(Bytes::new());
        }
        let (path, end) = (Path::from(&*name), start.saturating_add(bytes));
        let read = match self.0.get_range(&path, start..end).await {
            Err(_) if self.0.head(&path).await.is_ok_and(|it| it.size < end) => Bytes::new(),
            read => read.map_err(Error::about(&name))?,
        };
        if read.len() as u64 != bytes {
            return Err(Error::damaged(&name, "it is cut short"));
        }
        if crc_fast::crc32_iscsi(&read) != crc32c {
            return Err(Error::damaged(&name, "its checksum is wrong"));
        }
        Ok(read)
    }

    pub async fn entries(&self, extent: &Extent) -> Result<Vec<Entry>, Error> {
        let name = extent.part.and_then(|it| it.pack).unwrap_or_default().name();
        format::decode_entries(&name, self.part(extent.part).await?)
    }

    /// Ascending. Objects that `parse` does not know are somebody else's.
    pub(crate) async fn list<T: Ord>(
        &self,
        directory: &str,
        parse: fn(&str) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let (mut listing, mut found) = (self.0.list(Some(&directory.into())), Vec::new());
        while let Some(object) = listing.try_next().await.map_err(Error::Store)? {
            found.extend(parse(object.location.as_ref()));
        }
        found.sort_unstable();
        Ok(found)
    }

    async fn get(&self, name: &str) -> Result<Bytes, Error> {
        let getting = async { self.0.get(&name.into()).await?.bytes().await };
        getting.await.map_err(Error::about(name))
    }

    async fn read<M: Message + Default>(&self, name: &str) -> Result<M, Error> {
        format::unseal(name, &self.get(name).await?)
    }

    async fn read_if_there<M: Message + Default>(&self, name: &str) -> Result<Option<M>, Error> {
        match self.read(name).await {
            Err(Error::Missing(_)) => Ok(None),
            read => read.map(Some),
        }
    }

    async fn put(&self, name: &str, bytes: Bytes) -> Result<(), Error> {
        self.0.put(&name.into(), bytes.into()).await.map(drop).map_err(Error::Store)
    }

    /// Returns whether the object now has these bytes. A retry may find its own first try there.
    async fn create(&self, name: &str, bytes: Bytes) -> Result<bool, Error> {
        match self.0.put_opts(&name.into(), bytes.clone().into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(self.get(name).await? == bytes),
            Err(error) => Err(Error::Store(error)),
        }
    }
}
