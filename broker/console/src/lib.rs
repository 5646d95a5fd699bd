//! The web console, as routes for a broker's HTTP port.
//!
//! The broker renders every page, and one script keeps it up to date and drives long work.
//! - `access` decides whether a request is served, and for whom. [`guichet_on_call`] checks rights.
//! - `figures` has the polls that all viewers share, and the last hour of each queue.
//! - `pages` answers GET, which changes nothing, and `acts` answers POST.
//! - `view` has the markup that several pages use.

mod access;
mod acts;
mod assets;
mod failure;
mod figures;
mod filter;
mod pages;
mod view;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};
use guichet_node::Broker;
use guichet_on_call::Turns;
use guichet_security::ServerTls;

use access::Sessions;
use figures::Figures;

/// A job that is sent, or a search over many partitions.
const MAX_FORM_BYTES: usize = 2 << 20;
/// Anybody may send one.
const MAX_LOGIN_BYTES: usize = 8 << 10;

/// How the port is secured.
#[derive(Clone, Default)]
pub struct Options {
    pub tls: Option<ServerTls>,
    pub requires_login: bool,
}

struct Console {
    broker: Broker,
    options: Options,
    figures: Arc<Figures>,
    sessions: Sessions,
    turns: Turns,
}

/// Each request must have a `ConnectInfo<SocketAddr>` among its extensions.
pub fn router(broker: Broker, options: Options) -> Router {
    let figures = Figures::start(&broker);
    let (sessions, turns) = Default::default();
    let console = Arc::new(Console { broker, options, figures, sessions, turns });
    let payloads_and_acts = Router::new()
        .route("/job", get(pages::job::show))
        .route("/topic", get(pages::topic::show))
        .route("/search", post(acts::steps::search))
        .route("/act", post(acts::steps::act))
        .route("/pause", post(acts::pause::pause))
        .route("/send", post(acts::send::send))
        .route_layer(from_fn_with_state(Arc::clone(&console), access::confirm_rights));
    let for_viewers = Router::new()
        .route("/", get(pages::queues::show))
        .route("/queue", get(pages::queue::show))
        .route("/jobs", get(pages::search::jobs))
        .route("/letters", get(pages::search::letters))
        .route("/dead-letters", get(pages::dead_letters::show))
        .route("/topics", get(pages::topics::show))
        .route("/consumer-groups", get(pages::consumer_groups::show))
        .route("/brokers", get(pages::brokers::show))
        .merge(payloads_and_acts)
        .route("/logout", post(access::login::log_out))
        .fallback(pages::not_found)
        .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
        .layer(from_fn_with_state(Arc::clone(&console), access::admit));
    Router::new()
        .route("/assets/{name}", get(assets::serve))
        .route("/login", post(access::login::log_in).layer(DefaultBodyLimit::max(MAX_LOGIN_BYTES)))
        .merge(for_viewers)
        .layer(from_fn_with_state(Arc::clone(&console), access::guard))
        .with_state(console)
}
