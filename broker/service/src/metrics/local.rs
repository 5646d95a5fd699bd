//! What each broker says of itself.

use guichet_model::LogId;
use guichet_node::{Broker, Measurement, Produced};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::info::Info;

use super::page::{Page, label};

pub(super) fn write(broker: &Broker, page: &mut Page) {
    let version = label("version", env!("CARGO_PKG_VERSION"));
    page.add("build", "The version that runs", Info::new(version));
    page.gauge("serving", "1 once it has joined a cluster", broker.process.is_serving());
    page.gauge(
        "metadata_leader_known",
        "1 while it knows who leads the metadata",
        broker.cluster.leader(LogId::METADATA).is_some(),
    );

    let Produced { records, bytes } = broker.partitions.produced();
    page.add("produced_records", "Appended for clients, as leader", ConstCounter::new(records));
    page.add("produced_bytes", "Their batches, as they were sent", ConstCounter::new(bytes));

    let left_out = ConstCounter::new(broker.audit.lines_left_out());
    page.add("audit_lines_left_out", "Those that the bound on their rate has cost", left_out);

    let (me, metadata) = (broker.id(), broker.metadata());
    let partitions = metadata.topics().flat_map(|topic| &topic.partitions);
    let hosted: Vec<_> =
        partitions.filter(|it| it.replica_on(me).is_some()).map(|it| it.log).collect();
    let view = broker.cluster.view(&metadata, hosted.iter().copied());
    let led = hosted.iter().filter(|&&log| view.leader(log).is_some_and(|it| it.broker == me));
    page.gauge("replicas", "Partitions of which it holds a copy", hosted.len() as u64);
    let awake = broker.shards.awake_partitions() as u64;
    page.gauge("replicas_awake", "Those of them that are not asleep", awake);
    page.gauge("leaders", "Partitions that it leads", led.count() as u64);

    let Measurement { free_bytes, total_bytes, reserve_bytes, .. } = broker.room.latest();
    let is_measured = total_bytes > 0;
    if is_measured {
        page.gauge("disk_size_bytes", "The size of its volume", total_bytes);
        page.gauge("disk_free_bytes", "What is free on it", free_bytes);
        page.gauge("disk_reserve_bytes", "With less free, produces are refused", reserve_bytes);
    }
}
