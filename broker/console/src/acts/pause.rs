//! Pausing and resuming a queue.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use axum::{Extension, Form};
use guichet_admin::proto::PauseRequest;
use serde::Deserialize;
use serde_json::json;

use crate::Console;
use crate::access::Viewer;
use crate::failure::Failure;

#[derive(Deserialize)]
pub struct Pause {
    group: String,
    paused: bool,
}

pub async fn pause(
    State(console): State<Arc<Console>>,
    Extension(viewer): Extension<Viewer>,
    Form(Pause { group, paused }): Form<Pause>,
) -> Result<Response, Failure> {
    viewer.pause(PauseRequest { group_id: group, paused }).await?;
    console.figures.note_change();
    let message = if paused { "Paused. Workers keep the jobs that they hold." } else { "Resumed." };
    Ok(super::reply(json!({ "message": message })))
}
