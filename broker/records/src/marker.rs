//! The control batch that ends a transaction in a partition.

use guichet_model::Marker;

use crate::header::CONTROL;
use crate::{Batch, BatchBuilder, Malformed, NewRecord, Producer};

const FORMAT: [u8; 2] = [0, 0];

impl Batch {
    /// Kafka's format has no room for the transaction's number.
    pub fn of_marker(marker: Marker, unix_ms: i64) -> Self {
        let Marker { producer, commits, coordinator_epoch, .. } = marker;
        let producer = Producer { id: producer.id, epoch: producer.epoch, base_sequence: -1 };
        let key = [FORMAT, i16::from(commits).to_be_bytes()].concat();
        let value = [&FORMAT[..], &coordinator_epoch.to_be_bytes()].concat();
        let builder = BatchBuilder::new().producer(producer).transactional().with_flag(CONTROL);
        let (key, value) = (Some(&key[..]), Some(&value[..]));
        builder.finish_with(NewRecord { timestamp: unix_ms, key, value, headers: &[] })
    }

    /// Whether it is a marker that aborts.
    pub fn is_abort(&self) -> Result<bool, Malformed> {
        if !self.header().is_control() {
            return Ok(false);
        }
        let opened = self.open()?;
        let record = opened.records().next().transpose()?;
        Ok(record.is_some_and(|it| it.key == Some(&[0; 4])))
    }
}
