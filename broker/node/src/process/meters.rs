//! What is counted as it happens.

use std::fmt::Debug;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

/// Above Kafka's highest API key.
const API_KEYS: usize = 128;
const BUCKETS_SECONDS: [f64; 14] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0];

pub struct Meters {
    requests: Family<[(&'static str, String); 1], Histogram>,
    /// The members of `requests`, so that a request needs neither the family's lock nor a hash.
    requests_by_key: [OnceLock<Histogram>; API_KEYS],
    syncs: Histogram,
    connections: Gauge,
    failed_logins: Counter,
    denied_requests: Counter,
}

impl Default for Meters {
    fn default() -> Self {
        let durations = || Histogram::new(BUCKETS_SECONDS);
        Self {
            requests: Family::new_with_constructor(durations),
            requests_by_key: [const { OnceLock::new() }; API_KEYS],
            syncs: durations(),
            connections: Gauge::default(),
            failed_logins: Counter::default(),
            denied_requests: Counter::default(),
        }
    }
}

impl Meters {
    /// Times a request to a served API until the result is dropped.
    pub fn time_request(&self, key: i16, name: &dyn Debug) -> impl Send + use<> {
        let durations = self.requests_by_key[key as usize]
            .get_or_init(|| self.requests.get_or_create(&[("api", format!("{name:?}"))]).clone());
        Timing { durations: durations.clone(), since: Instant::now() }
    }

    /// Counts a client's connection until the result is dropped.
    pub fn count_connection(&self) -> impl Send + use<> {
        self.connections.inc();
        Open(self.connections.clone())
    }

    pub(crate) fn note_failed_login(&self) {
        self.failed_logins.inc();
    }

    pub(crate) fn note_denied_request(&self) {
        self.denied_requests.inc();
    }

    pub(crate) fn note_sync(&self, took: Duration) {
        self.syncs.observe(took.as_secs_f64());
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register(
            "request_duration_seconds",
            "From a Kafka request to its reply, with any wait that it asked for",
            self.requests.clone(),
        );
        registry.register(
            "disk_sync_duration_seconds",
            "Writing and syncing what waited",
            self.syncs.clone(),
        );
        registry.register(
            "connections",
            "Open connections of Kafka clients",
            self.connections.clone(),
        );
        registry.register("failed_logins", "Logins that were refused", self.failed_logins.clone());
        registry.register(
            "denied_requests",
            "Requests that lacked a right",
            self.denied_requests.clone(),
        );
    }
}

struct Timing {
    durations: Histogram,
    since: Instant,
}

impl Drop for Timing {
    fn drop(&mut self) {
        self.durations.observe(self.since.elapsed().as_secs_f64());
    }
}

struct Open(Gauge);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.dec();
    }
}
