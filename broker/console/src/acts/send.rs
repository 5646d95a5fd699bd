//! Sending one job to a topic.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use axum::{Extension, Form};
use guichet_admin::proto::{NewProducerRequest, PartitionName, SendRequest};
use guichet_model::FeatureLevel;
use guichet_records::{BatchBuilder, NewRecord, Producer, RecordHeader, partition_for_key};
use guichet_shard::headers;
use serde::Deserialize;
use serde_json::json;

use crate::Console;
use crate::access::Viewer;
use crate::failure::Failure;
use crate::pages::topic::find_topic;
use crate::view::{links, records};

/// A field that is empty was not given.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Job {
    topic: String,
    value: String,
    key: String,
    /// `NAME=VALUE`, one a line.
    headers: String,
    delay: String,
    priority: String,
    tenant: String,
}

impl Job {
    /// A value that a broker would ignore is refused.
    fn headers(&self, level: FeatureLevel) -> Result<Vec<(&str, &str)>, Failure> {
        let mut all = Vec::new();
        for line in self.headers.lines().filter(|line| !line.trim().is_empty()) {
            let malformed =
                || Failure::invalid(format!("The header {line:.40} is not NAME=VALUE."));
            all.push(line.split_once('=').ok_or_else(malformed)?);
        }
        let [delay, priority, tenant] =
            [&self.delay, &self.priority, &self.tenant].map(|it| it.trim());
        if !delay.is_empty() && headers::ttl_ms(delay).is_none() {
            return Err(Failure::invalid("The delay must be a duration, as in 90s or 2h."));
        }
        if !priority.is_empty() && headers::priority(priority).is_none() {
            return Err(Failure::invalid("The priority must be from 0 to 9."));
        }
        if level < FeatureLevel::V2 && !(priority.is_empty() && tenant.is_empty()) {
            return Err(Failure::invalid("A priority or a tenant needs feature level 2."));
        }
        let own =
            [(headers::DELAY, delay), (headers::PRIORITY, priority), (headers::TENANT, tenant)];
        all.extend(own.into_iter().filter(|(_, value)| !value.is_empty()));
        Ok(all)
    }
}

pub async fn send(
    State(console): State<Arc<Console>>,
    Extension(viewer): Extension<Viewer>,
    Form(job): Form<Job>,
) -> Result<Response, Failure> {
    let metadata = console.broker.metadata();
    let partitions = find_topic(&metadata, &viewer, &job.topic)?.partitions.len();
    let headers: Vec<_> = (job.headers(metadata.level())?.into_iter())
        .map(|(name, value)| RecordHeader { key: name.as_bytes(), value: Some(value.as_bytes()) })
        .collect();
    let key = Some(job.key.as_bytes()).filter(|key| !key.is_empty());
    let partition = match key {
        Some(key) => partition_for_key(key, partitions) as u32,
        None => rand::random_range(0..partitions as u32),
    };
    let partition = PartitionName { topic: job.topic.clone(), partition };

    // With an id, the job is written once even if it is passed on to a second leader.
    let id = viewer.new_producer(NewProducerRequest {}).await?.id;
    let mut batch = BatchBuilder::new().producer(Producer { id, epoch: 0, base_sequence: 0 });
    let timestamp = console.broker.process.now().unix_ms;
    batch.push(NewRecord { timestamp, key, value: Some(job.value.as_bytes()), headers: &headers });
    let batch = batch.finish().into_bytes().into();
    let sent = viewer.send(SendRequest { partition: Some(partition.clone()), batch }).await?;

    let link =
        viewer.may_read_topic(&job.topic).then(|| links::job(None, &partition, sent.base_offset));
    let message = format!("Sent as {}.", records::place(&partition, sent.base_offset));
    Ok(super::reply(json!({ "message": message, "link": link })))
}
