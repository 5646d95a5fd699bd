//! Reads all that a restore of one point would.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};

use crate::{Archive, Error, Manifest};

const READS_AT_ONCE: usize = 8;

impl Archive {
    /// Returns each fault of an object in words, with the logs that it spoils. A store that does
    /// not answer is an error instead.
    pub async fn verify(
        &self,
        manifest: &Manifest,
    ) -> Result<BTreeMap<String, BTreeSet<String>>, Error> {
        let mut parts = Vec::new();
        for (&id, log) in &manifest.logs {
            parts.extend(log.parts().map(|part| (id, part)));
        }
        let read = |(id, part)| async move { (id, self.part(Some(part)).await.err()) };
        let mut reads = stream::iter(parts).map(read).buffer_unordered(READS_AT_ONCE);
        let mut faults = BTreeMap::<_, BTreeSet<_>>::new();
        while let Some((log, failure)) = reads.next().await {
            match failure {
                None => {}
                Some(error @ Error::Store(_)) => return Err(error),
                Some(fault) => {
                    _ = faults
                        .entry(fault.to_string())
                        .or_default()
                        .insert(manifest.logs[&log].name.clone())
                }
            }
        }
        Ok(faults)
    }
}
