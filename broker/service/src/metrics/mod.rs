//! What `/metrics` tells Prometheus. `docs/monitoring.md` lists it all.
//!
//! Events are counted as they happen, in [`guichet_node::Meters`]. Everything else is read at the scrape.

mod cluster;
mod consumer_groups;
mod local;
mod locks;
mod page;
mod tenants;

use std::time::Duration;

use bytes::Bytes;
use guichet_node::Broker;
use tokio::sync::Mutex;
use tokio::time::Instant;

use page::Page;

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A scrape needs no login and may ask every broker, so scrapes this close together share a page.
const PAGE_LIFE: Duration = Duration::from_millis(500);

pub(crate) struct Exporter {
    broker: Broker,
    latest: Mutex<Option<(Instant, Bytes)>>,
}

impl Exporter {
    pub fn new(broker: Broker) -> Self {
        Self { broker, latest: Mutex::default() }
    }

    pub async fn scrape(&self) -> Bytes {
        let mut latest = self.latest.lock().await;
        if let Some((_, text)) = latest.as_ref().filter(|(made, _)| made.elapsed() < PAGE_LIFE) {
            return text.clone();
        }
        let broker = self.broker.clone();
        let (cluster, lags) = tokio::join!(
            biased;
            cluster::Figures::gather(&broker),
            broker.groups.consumer_group_lags(&broker.peers),
        );
        let rendering = self.broker.process.blocking(move || {
            let mut page = Page::default();
            broker.process.meters.register(page.registry());
            locks::write(&broker, &mut page);
            local::write(&broker, &mut page);
            tenants::write(&broker, &mut page);
            consumer_groups::write(&lags, &mut page);
            if let Some(cluster) = cluster {
                cluster.write(&mut page);
            }
            Bytes::from(page.into_text())
        });
        let text = rendering.await;
        *latest = Some((Instant::now(), text.clone()));
        text
    }
}
