//! The `guichet` command's calls on the HTTP port, where a caller is a user and has no token.
//!
//! [`admit`] finds the caller before any of the body is read. The calls on queues are then those of the
//! peer port, and `status` has the few others.

mod logins;
mod status;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::{AUTHORIZATION, ORIGIN};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::post;
use guichet_admin::proto::queues_server::QueuesServer;
use guichet_cluster::User;
use guichet_node::{Actor, Broker, LoggedIn};
use guichet_on_call::{OnCall, Turns};
use tokio::time::timeout;
use tonic::Status;

use crate::admin::QueuesService;
use logins::Logins;

/// Twice the batch that a topic takes by default.
const MAX_REQUEST_BYTES: usize = 2 << 20;
/// For a turn, the body and the work together. It is longer than the command waits.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

struct Gate {
    broker: Broker,
    /// `None` where no login is asked for.
    logins: Option<Logins>,
    turns: Turns,
}

/// It has no fallback, so other routers can be merged with it. Requests must carry a [`ConnectInfo`].
pub fn commands_router(broker: Broker, requires_login: bool) -> Router {
    let logins = requires_login.then(Logins::default);
    let gate = Arc::new(Gate { broker: broker.clone(), logins, turns: Turns::default() });
    let queues =
        QueuesServer::new(QueuesService::HttpPort).max_decoding_message_size(MAX_REQUEST_BYTES);
    Router::new()
        .route_service("/guichet.admin.v1.Queues/{method}", queues)
        .route("/guichet.admin.v1.Admin/{method}", post(status::answer))
        .route_layer(from_fn_with_state(gate, admit))
        .with_state(broker)
}

async fn admit(
    State(gate): State<Arc<Gate>>,
    ConnectInfo(client): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    // Or a web page could use a broker that asks for no login.
    if request.headers().contains_key(ORIGIN) {
        return Status::permission_denied("requests from web pages are not served").into_http();
    }
    let actor = Actor { via: "command", host: Some(client.ip()), ..Actor::default() };
    let authorization = request.headers().get(AUTHORIZATION).cloned();
    let user = match &gate.logins {
        None => None,
        Some(logins) => match logins.check(&gate.broker, authorization, actor.clone()).await {
            Ok(user) => Some(user),
            Err(status) => return status.into_http(),
        },
    };
    let answered = timeout(CALL_TIMEOUT, gate.serve(user, actor, request, next)).await;
    let late = |_| Status::deadline_exceeded("the call took too long").into_http();
    let mut response = answered.unwrap_or_else(late);
    response.extensions_mut().insert(LoggedIn);
    response
}

impl Gate {
    async fn serve(
        &self,
        user: Option<Arc<User>>,
        actor: Actor,
        mut request: Request,
        next: Next,
    ) -> Response {
        let turn = self.turns.take(user.as_deref()).await;
        request.extensions_mut().insert(match user {
            Some(user) => OnCall::of_user(self.broker.clone(), user, actor),
            None => OnCall::unrestricted(self.broker.clone(), actor),
        });
        next.run(request).await.map(|body| turn.until_written(body))
    }
}
