//! What the script posts: the steps of a search or an act, a pause, and a job to send.

pub mod pause;
pub mod send;
pub mod steps;

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

fn reply(value: serde_json::Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], value.to_string()).into_response()
}
