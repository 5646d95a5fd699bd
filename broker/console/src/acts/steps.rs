//! One step of a search or of an act. The broker keeps nothing between steps: each reply has the
//! selection for the next, so the work ends when its page does.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use axum::{Extension, Form};
use guichet_admin::proto::{ActRequest, Action, SearchRequest, Selection, Stretch};
use serde::Deserialize;
use serde_json::json;

use crate::Console;
use crate::access::Viewer;
use crate::failure::Failure;
use crate::filter::{Filter, decode, encode};
use crate::pages::search::rows;

const MAX_ROWS: u32 = 100;
/// Enough for the headers, which come first, and for the start of the value.
const LISTED_BYTES: u32 = 4 << 10;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Verb {
    Redrive,
    Discard,
    RunNow,
    Cancel,
}

#[derive(Deserialize)]
pub struct Step {
    selection: String,
    /// A search with none only counts, and an act with none goes as fast as it can.
    #[serde(default)]
    limit: u32,
    /// In a search: counts only what this could be done to.
    action: Option<Verb>,
    /// The query of the page that lists the rows, for their links.
    #[serde(default)]
    query: String,
}

pub async fn search(
    State(console): State<Arc<Console>>,
    Extension(viewer): Extension<Viewer>,
    Form(step): Form<Step>,
) -> Result<Response, Failure> {
    let mut selection = decode(&step.selection)?;
    if let Some(Verb::RunNow) = step.action {
        if selection.reasons.iter().any(|it| it != "delayed") {
            return Err(Failure::invalid("Only a delayed job can be run now."));
        }
        selection.reasons = vec!["delayed".into()];
    }
    let request = SearchRequest {
        selection: Some(selection.clone()),
        limit: step.limit.min(MAX_ROWS),
        record_bytes: Some(LISTED_BYTES),
        counts_obstacles: false,
    };
    let found = viewer.search(request).await?;
    let query: Vec<_> = serde_urlencoded::from_str(&step.query).unwrap_or_default();
    let filter = Filter::from_query(&query, selection.letters)
        .unwrap_or_else(|_| Filter::new(&selection.group_id, selection.letters));
    let rows = rows(&viewer, &filter, &found, console.broker.process.now().unix_ms);
    Ok(super::reply(json!({
        "rows": rows.into_string(),
        "matched": found.matched,
        "examined": found.examined,
        "counted": within(&selection, found.counted),
        "rest": within(&selection, found.rest),
    })))
}

pub async fn act(
    State(console): State<Arc<Console>>,
    Extension(viewer): Extension<Viewer>,
    Form(step): Form<Step>,
) -> Result<Response, Failure> {
    let selection = decode(&step.selection)?;
    let action = match step.action.ok_or_else(|| Failure::invalid("No action is named."))? {
        Verb::Redrive => Action::Redrive,
        Verb::Discard => Action::Discard,
        Verb::RunNow => Action::RunNow,
        Verb::Cancel => Action::Cancel,
    };
    let request =
        ActRequest { selection: Some(selection.clone()), action: action.into(), limit: step.limit };
    let acted = viewer.act(request).await?;
    if acted.rest.is_empty() {
        console.figures.note_change();
    }
    Ok(super::reply(json!({
        "done": acted.done,
        "passedOver": acted.passed_over,
        "rest": within(&selection, acted.rest),
    })))
}

/// `None` without stretches, which in a selection would mean everywhere.
fn within(selection: &Selection, stretches: Vec<Stretch>) -> Option<String> {
    (!stretches.is_empty()).then(|| encode(&Selection { stretches, ..selection.clone() }))
}
