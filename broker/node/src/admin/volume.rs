//! Where this broker's data is, and how much room it has.

use std::path::Path;

use guichet_model::{ErrorCode, Refusal};

use crate::Broker;

impl Broker {
    pub fn data_path(&self) -> &Path {
        self.data_dir().path()
    }

    pub async fn free_and_total_bytes(&self) -> Result<(u64, u64), Refusal> {
        let data = self.data_dir().clone();
        let measured = self.blocking(move || Ok((data.free_bytes()?, data.total_bytes()?))).await;
        measured.map_err(|error: guichet_log::Error| {
            ErrorCode::KafkaStorageError.because(error.to_string())
        })
    }
}
