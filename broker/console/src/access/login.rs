//! Logging in and out, and the cookie in between.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, State};
use axum::http::HeaderMap;
use axum::http::header::{COOKIE, SET_COOKIE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Form};
use guichet_cluster::User;
use guichet_node::LoggedIn;
use serde::Deserialize;

use super::sessions::{LIFETIME_MS, Session};
use crate::Console;
use crate::failure::Failure;

#[derive(Deserialize)]
pub struct Login {
    name: String,
    password: String,
}

pub async fn log_in(
    State(console): State<Arc<Console>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Form(Login { name, password }): Form<Login>,
) -> Result<Response, Failure> {
    if !console.options.requires_login {
        return Err(Failure::invalid("This port asks for no login."));
    }
    let broker = &console.broker;
    let user = guichet_on_call::log_in(broker, name.trim(), &password, super::actor(peer)).await?;
    let token = read_token(&console).await;
    let token = token.ok_or_else(|| Failure::unavailable("The broker cannot read its token."))?;
    let session = Session::begin(&user, &token, broker.process.now().unix_ms);
    let cookie = set_cookie(&console, &session.to_cookie(), LIFETIME_MS);
    Ok((Extension(LoggedIn), [(SET_COOKIE, cookie)]).into_response())
}

pub async fn log_out(State(console): State<Arc<Console>>, headers: HeaderMap) -> Response {
    if let Some(session) = presented(&console, &headers).filter(|_| console.options.requires_login)
    {
        console.sessions.end(session, console.broker.process.now().unix_ms);
    }
    [(SET_COOKIE, set_cookie(&console, "", 0))].into_response()
}

/// The user as the metadata has it now, if the request is of a session that still holds.
pub async fn session_user(console: &Console, headers: &HeaderMap) -> Option<Arc<User>> {
    let (broker, session) = (&console.broker, presented(console, headers)?);
    let user = Arc::clone(broker.metadata().users().get(session.user.as_str())?);
    let token = read_token(console).await?;
    let holds = console.sessions.admits(&session, &user, &token, broker.process.now().unix_ms);
    guichet_on_call::current_user(broker, &user).filter(|_| holds)
}

fn presented(console: &Console, headers: &HeaderMap) -> Option<Session> {
    let name = cookie_name(console);
    let lines = headers.get_all(COOKIE).iter().filter_map(|line| line.to_str().ok());
    let mut cookies = lines.flat_map(|it| it.split(';')).filter_map(|it| it.trim().split_once('='));
    Session::from_cookie(cookies.find(|(it, _)| *it == name)?.1)
}

/// Cookies are not kept apart by port, and one laptop may forward to several clusters.
fn cookie_name(console: &Console) -> String {
    let cluster = console.broker.process.cluster_id().unwrap_or_default();
    let cluster: String = cluster.chars().filter(char::is_ascii_alphanumeric).take(8).collect();
    let prefix = if console.options.tls.is_some() { "__Host-" } else { "" };
    format!("{prefix}guichet-{cluster}")
}

fn set_cookie(console: &Console, value: &str, lifetime_ms: i64) -> String {
    let (name, seconds) = (cookie_name(console), lifetime_ms / 1000);
    let secure = if console.options.tls.is_some() { "; Secure" } else { "" };
    format!("{name}={value}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}")
}

/// Read each time, since it may be replaced while the broker runs.
async fn read_token(console: &Console) -> Option<String> {
    let token = tokio::fs::read_to_string(&console.broker.process.config.token_file).await;
    token.ok().filter(|token| !token.trim().is_empty())
}
