//! Whether a request is served, and for whom.

mod hosts;
pub mod login;
mod sessions;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use guichet_node::{Actor, LoggedIn};
use guichet_on_call::OnCall;
use tokio::time::timeout;

use crate::failure::Failure;
use crate::{Console, pages};
pub use sessions::Sessions;

/// A page of another site cannot send it without a preflight, which nothing here permits.
const SCRIPT_HEADER: &str = "x-guichet-console";
const TIMEOUT: Duration = Duration::from_secs(30);

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const RESPONSE_HEADERS: [(HeaderName, &str); 6] = [
    (CONTENT_SECURITY_POLICY, POLICY),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (REFERRER_POLICY, "same-origin"),
    (CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

/// Whoever made the request, with the rights that it has now.
pub type Viewer = Arc<OnCall>;

/// Keeps other sites from using the console through a viewer's browser. It covers every route.
pub async fn guard(State(console): State<Arc<Console>>, request: Request, next: Next) -> Response {
    // HTTP/2 has it in the address.
    let authority = request.uri().authority().map(|it| it.as_str());
    let host = authority.or(text(request.headers(), HOST.as_str())).unwrap_or_default();
    let checked = hosts::check(&console, host)
        .and_then(|()| check_origin(request.method(), host, request.headers()));
    let late = |_| Failure::unavailable("The broker did not answer in time.");
    let mut response = match checked {
        Ok(()) => timeout(TIMEOUT, next.run(request)).await.map_err(late).into_response(),
        Err(refusal) => refusal.into_response(),
    };
    for (name, value) in RESPONSE_HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

fn check_origin(method: &Method, host: &str, headers: &HeaderMap) -> Result<(), Failure> {
    let header = |name: &str| text(headers, name);
    // The scheme may differ, as an ingress can add TLS.
    let is_own = |origin: &str| origin.split_once("://").is_some_and(|it| it.1 == host);
    let origin = header(ORIGIN.as_str());
    let is_allowed = if method.is_safe() {
        let is_foreign = matches!(header("sec-fetch-site"), Some("cross-site" | "same-site"));
        let is_link = header("sec-fetch-dest") == Some("document");
        origin.is_none_or(is_own) && (is_link || !is_foreign)
    } else {
        origin.is_some_and(is_own) && headers.contains_key(SCRIPT_HEADER)
    };
    let refusal = || Failure::forbidden("Only the console's own pages may make this request.");
    is_allowed.then_some(()).ok_or_else(refusal)
}

/// Gives the request its [`Viewer`], or asks for a login.
pub async fn admit(
    State(console): State<Arc<Console>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Response {
    let wants_page = request.method().is_safe() && !request.headers().contains_key(SCRIPT_HEADER);
    let viewer = match identify(&console, request.headers(), actor(peer)).await {
        Ok(viewer) => Arc::new(viewer),
        Err(failure) if !wants_page => return failure.into_response(),
        Err(Failure { status: status @ StatusCode::UNAUTHORIZED, .. }) => {
            return (status, pages::login::page()).into_response();
        }
        Err(failure) => return pages::failed(None, &failure),
    };
    let turn = console.turns.take(viewer.user()).await;
    request.extensions_mut().insert(Arc::clone(&viewer));
    let mut response = next.run(request).await;
    if let Some(failure) = response.extensions().get::<Failure>().filter(|_| wants_page) {
        response = pages::failed(Some(&viewer), failure);
    }
    response.extensions_mut().insert(LoggedIn);
    response.map(|body| turn.until_written(body))
}

/// For payloads and acts. A broker that is cut off would not hear that the viewer has lost its rights.
pub async fn confirm_rights(
    State(console): State<Arc<Console>>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let readiness = &console.broker.readiness;
    if console.options.requires_login
        && !readiness.is_current()
        && !readiness.confirm_metadata().await
    {
        return Err(Failure::unavailable(
            "This broker cannot reach the metadata's leader, and so cannot check your rights.",
        ));
    }
    Ok(next.run(request).await)
}

async fn identify(console: &Console, headers: &HeaderMap, actor: Actor) -> Result<OnCall, Failure> {
    let broker = console.broker.clone();
    if !broker.process.is_serving() {
        return Err(Failure::unavailable("This broker is starting, or is in no cluster yet."));
    }
    if !console.options.requires_login {
        return Ok(OnCall::unrestricted(broker, actor));
    }
    let user = login::session_user(console, headers).await;
    let user = user.ok_or_else(|| Failure::new(StatusCode::UNAUTHORIZED, "Log in again."))?;
    Ok(OnCall::of_user(broker, user, actor))
}

fn actor(peer: SocketAddr) -> Actor {
    Actor { via: "console", host: Some(peer.ip().to_canonical()), ..Actor::default() }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
