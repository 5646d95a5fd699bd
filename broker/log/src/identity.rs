//! The file that says whose disk this is. Its version is that of the whole directory.

use std::path::Path;

use guichet_model::BrokerId;
use uuid::Uuid;

use crate::{Error, Result, stored};

const FILE: &str = "identity";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Made when the directory is first used, so a wiped disk has another.
    pub disk_id: Uuid,
    pub broker: BrokerId,
    pub cluster_id: Option<String>,
    /// Every replica placed here up to this metadata index has been created. One that has no
    /// files has therefore lost them.
    pub created_through: u64,
}

#[derive(prost::Message)]
struct StoredIdentity {
    #[prost(bytes = "vec", tag = "1")]
    disk_id: Vec<u8>,
    #[prost(uint32, tag = "2")]
    broker: u32,
    #[prost(string, optional, tag = "3")]
    cluster_id: Option<String>,
    #[prost(uint64, tag = "4")]
    created_through: u64,
}

impl Identity {
    pub(crate) fn load(root: &Path) -> Result<Option<Self>> {
        let path = root.join(FILE);
        let Some(stored) = stored::load::<StoredIdentity>(&path)? else { return Ok(None) };
        Ok(Some(Self {
            disk_id: Uuid::from_slice(&stored.disk_id).map_err(|e| Error::damaged(&path, e))?,
            broker: BrokerId(stored.broker.try_into().map_err(|e| Error::damaged(&path, e))?),
            cluster_id: stored.cluster_id,
            created_through: stored.created_through,
        }))
    }

    pub(crate) fn save(&self, root: &Path) -> Result<()> {
        let stored = StoredIdentity {
            disk_id: self.disk_id.into(),
            broker: self.broker.0.into(),
            cluster_id: self.cluster_id.clone(),
            created_through: self.created_through,
        };
        stored::replace(root, FILE, &stored)
    }
}
