//! The admin API's part of the audit log. Its callers have the token, and no user.

use std::sync::Arc;

use guichet_admin::proto::Owner;
use guichet_cluster::{Command, Metadata, Surroundings};
use guichet_model::{ErrorCode, Refusal};
use guichet_node::{Actor, AuditEvent, Broker};
use tonic::Request;

pub(crate) fn actor<T>(request: &Request<T>) -> Actor {
    let host = request.remote_addr().map(|it| it.ip().to_canonical());
    Actor { via: "admin", host, ..Actor::default() }
}

/// The resource for which it calls stands in for a client's name.
pub(super) fn actor_for<T>(request: &Request<T>, owner: &Option<Owner>) -> Actor {
    Actor {
        client: owner.as_ref().map(|it| resource(&it.tenant, &it.name).into()),
        ..actor(request)
    }
}

pub(super) fn resource(tenant: &Option<String>, name: &str) -> String {
    tenant.as_ref().map_or_else(|| name.into(), |namespace| format!("{namespace}/{name}"))
}

/// An event, its target and its detail.
pub(super) type What = (AuditEvent, String, String);

/// Changes the metadata. The operator repeats its declarations, and one that changes nothing has no line.
pub(super) async fn change(
    broker: &Broker,
    actor: &Actor,
    (event, target, detail): What,
    plan: impl FnOnce(&Metadata, &Surroundings) -> Result<Option<Command>, Refusal>,
) -> Result<Arc<Metadata>, Refusal> {
    let mut act = None;
    let changing = broker.planner.change(|metadata, around| {
        let planned = plan(metadata, around);
        let is_notable = planned
            .as_ref()
            .map_or_else(|it| it.code == ErrorCode::PolicyViolation, Option::is_some);
        act = is_notable.then(|| broker.audit.begin(actor, event, target, detail));
        planned
    });
    let outcome = changing.await;
    act.into_iter().for_each(|act| act.end(&outcome));
    outcome
}
