//! The probes. Neither depends on the other brokers, so one outage cannot spread through them.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;

use super::Broker;

pub(super) fn router(broker: Broker) -> Router {
    Router::new().route("/livez", get(live)).route("/readyz", get(ready)).with_state(broker)
}

/// Takes the core's lock, so a broker that is stuck does not answer.
async fn live(State(broker): State<Broker>) -> &'static str {
    broker.look(|_| "alive\n")
}

async fn ready(State(broker): State<Broker>) -> (StatusCode, &'static str) {
    if broker.is_serving() {
        (StatusCode::OK, "serving\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not serving: it has yet to join a cluster\n")
    }
}
