//! One module for each page. Each shows only what its viewer's rights cover.

pub mod brokers;
pub mod consumer_groups;
pub mod dead_letters;
pub mod job;
pub mod login;
pub mod queue;
mod queue_heading;
pub mod queues;
pub mod search;
pub mod topic;
pub mod topics;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use guichet_on_call::OnCall;
use maud::html;

use crate::failure::Failure;
use crate::view::format::capitalized;
use crate::view::{layout, parts};

pub async fn not_found() -> Failure {
    Failure::not_found("The console has no such page.")
}

pub fn failed(viewer: Option<&OnCall>, failure: &Failure) -> Response {
    let title = match failure.status {
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::FORBIDDEN => "Not allowed",
        StatusCode::BAD_REQUEST => "That cannot be shown",
        _ => "No answer for now",
    };
    let body = html! {
        @if let Some(viewer) = viewer { (layout::top_bar(viewer, None)) }
        main #main tabindex="-1" {
            div.card { (parts::empty(title, html! { (capitalized(&failure.message)) })) }
        }
    };
    (failure.status, layout::document(title, body)).into_response()
}
