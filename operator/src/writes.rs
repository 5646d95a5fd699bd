//! What the operator writes on, and about, its own resources. It never writes to a spec.

use k8s_openapi::{api::core::v1::ObjectReference, jiff::Timestamp};
use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::events::{Event, EventType},
};
use serde_json::{Value, json};
use tracing::{info, warn};

use crate::{
    conditions::{DEGRADED, READY, Report, STALLED, shortened},
    context::Context,
    watched::{Kind, Status, Watched},
};

const FINALIZER: &str = "guichet.dev/cleanup";

pub fn has_finalizer(resource: &impl ResourceExt) -> bool {
    resource.finalizers().iter().any(|name| name == FINALIZER)
}

pub async fn set_finalizer<K: Kind>(
    context: &Context,
    resource: &Watched<K>,
    wanted: bool,
) -> kube::Result<()> {
    if has_finalizer(resource) == wanted {
        return Ok(());
    }
    let others = resource.finalizers().iter().map(String::as_str).filter(|&name| name != FINALIZER);
    let finalizers: Vec<_> = others.chain(wanted.then_some(FINALIZER)).collect();
    // With the version, the patch fails rather than undo another controller's change.
    let patch = json!({
        "metadata": {"resourceVersion": resource.resource_version(), "finalizers": finalizers},
    });
    let api = context.beside::<Watched<K>>(resource);
    api.patch(&resource.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
}

/// Gives `status` the report's conditions, and stores it unless the resource has it already.
pub async fn set_status<K: Kind>(
    context: &Context,
    resource: &Watched<K>,
    mut status: K::Status,
    report: &Report,
) -> kube::Result<K::Status> {
    let (before, generation) = (resource.status.conditions(), resource.meta().generation);
    status.set_conditions(report.conditions(before, generation, Timestamp::now()), generation);
    if status == resource.status {
        return Ok(status);
    }
    let patch = json!([
        {"op": "test", "path": "/metadata/uid", "value": resource.uid()},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let patch = Patch::<Value>::Json(serde_json::from_value(patch).expect("a JSON patch"));
    let api = context.beside::<Watched<K>>(resource);
    api.patch_status(&resource.name_any(), &PatchParams::default(), &patch).await?;

    for now in &status.conditions().0 {
        let is_trouble = [STALLED, DEGRADED].contains(&&*now.type_) && now.status == "True";
        // What befalls a cluster is told once, not for each of its thousand topics.
        let is_worth_telling = now.type_ == STALLED || K::kind(&()) == "BrokerCluster";
        let is_new = before.get(&now.type_).is_none_or(|before| before.reason != now.reason);
        if is_trouble && is_worth_telling && is_new {
            let warning = Notice::warning(now.reason.clone(), now.message.clone());
            announce(context, resource, warning).await;
        } else if now.type_ == READY && is_new {
            info!(status = now.status, reason = now.reason, "Ready changed. {}", now.message);
        }
    }
    Ok(status)
}

/// An event to be.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub reason: String,
    pub note: String,
    pub is_warning: bool,
    /// Events of one reason merge into the first, unless they are about different objects.
    pub about: Option<ObjectReference>,
}

impl From<guichet_crds::Warning> for Notice {
    fn from(warning: guichet_crds::Warning) -> Self {
        Self::warning(warning.reason, warning.note)
    }
}

impl Notice {
    pub fn normal(reason: impl Into<String>, note: impl Into<String>) -> Self {
        Self { reason: reason.into(), note: note.into(), is_warning: false, about: None }
    }

    pub fn warning(reason: impl Into<String>, note: impl Into<String>) -> Self {
        Self { is_warning: true, ..Self::normal(reason, note) }
    }
}

/// Logs the notice and records it as an event. An event that is lost fails no pass.
pub async fn announce(
    context: &Context,
    resource: &impl Resource<DynamicType = ()>,
    notice: Notice,
) {
    let Notice { reason, note, is_warning, about } = notice;
    info!(reason, "{note}");
    // The recorder takes events of one reason and action for repeats, and keeps the first note.
    let action = format!("Reconcile generation {}", resource.meta().generation.unwrap_or_default());
    let type_ = if is_warning { EventType::Warning } else { EventType::Normal };
    let event = Event { type_, reason, note: Some(shortened(note)), action, secondary: about };
    if let Err(error) = context.recorder.publish(&event, &resource.object_ref(&())).await {
        warn!(%error, "an event was not recorded");
    }
}
