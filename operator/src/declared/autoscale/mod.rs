//! Resizes a group's workers through their scale subresource.

mod decision;

use guichet_crds::{ShareGroup, ShareGroupStatus, TargetRef};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, GroupVersionKind, Patch, PatchParams},
    discovery,
};
use serde_json::json;

use self::decision::{Limits, Load, decide};
use super::{Pass, groups_beside};
use crate::{
    conditions::{Reason, sentence},
    context::Context,
    writes::{Notice, announce},
};

#[derive(Debug, thiserror::Error)]
enum ScaleError {
    #[error("the ShareGroup {0} scales it already")]
    Taken(String),
    #[error("it does not exist, or has no scale subresource")]
    Missing,
    #[error("{0}")]
    Refused(String),
    /// The API server is busy or away.
    #[error("{0}")]
    Passing(String),
}

impl From<kube::Error> for ScaleError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Discovery(_) => Self::Missing,
            kube::Error::Api(status) if status.code == 404 => Self::Missing,
            kube::Error::Api(status) if matches!(status.code, 408 | 409 | 429 | 500..) => {
                Self::Passing(status.message)
            }
            kube::Error::Api(status) => Self::Refused(status.message),
            other => Self::Passing(other.to_string()),
        }
    }
}

pub async fn run(context: &Context, group: &ShareGroup, pass: Pass<'_, ShareGroup>) {
    let Some(autoscale) = &group.spec.autoscale else { return };
    let TargetRef { kind, name, .. } = &autoscale.target_ref;
    let resize = async {
        let targets = api_of(context, group, &autoscale.target_ref).await?;
        let scale = targets.get_scale(name).await?;
        let current = scale.spec.and_then(|spec| spec.replicas).unwrap_or_default();
        let Some(figures) = &pass.after.figures else { return Ok(()) };
        let acknowledged =
            |status: &ShareGroupStatus| status.records.as_ref().map(|records| records.acknowledged);
        let has_worked = acknowledged(pass.old_status)
            .is_some_and(|then| Some(then) != acknowledged(pass.status));
        let settings = group.settings();
        let limits = Limits {
            max_in_flight: settings.group_max_in_flight,
            has_rate: settings.rate_limit_records.is_some(),
            members: pass.after.members.unwrap_or(0).into(),
        };
        let is_paused = settings.paused || pass.after.paused_by.is_some();
        let load = Load { figures, has_worked, is_paused, limits };
        let next =
            decide(autoscale, load, current, pass.old_status.autoscale.as_ref(), Timestamp::now());
        if next.needed_replicas != current {
            check_no_rival(context, group, &autoscale.target_ref).await?;
        }
        if next.replicas != current {
            let patch = Patch::Merge(json!({"spec": {"replicas": next.replicas}}));
            targets.patch_scale(name, &PatchParams::default(), &patch).await?;
            let reason = if next.replicas > current { "ScaledUp" } else { "ScaledDown" };
            let note = format!("Scaled the {kind} {name} from {current} to {}.", next.replicas);
            announce(context, group, Notice::normal(reason, note)).await;
        }
        pass.status.autoscale = Some(next);
        Ok::<(), ScaleError>(())
    };
    match resize.await {
        Ok(()) => {}
        Err(ScaleError::Passing(cause)) => {
            // Or the wait before a scale-down would start anew.
            pass.status.autoscale.clone_from(&pass.old_status.autoscale);
            let message = format!("Cannot scale the {kind} {name} yet: {}", sentence(cause));
            pass.report.reconciling.push(Reason::NotPossibleYet.because(message));
        }
        Err(hindrance) => {
            let message = format!("Cannot scale the {kind} {name}: {}", sentence(hindrance));
            pass.report.stalled.push(Reason::CannotAutoscale.because(message));
        }
    }
}

async fn api_of(
    context: &Context,
    group: &ShareGroup,
    target: &TargetRef,
) -> kube::Result<Api<DynamicObject>> {
    let (api_group, version) =
        target.api_version.split_once('/').unwrap_or(("", &target.api_version));
    let kind = GroupVersionKind::gvk(api_group, version, &target.kind);
    let (resource, _) = discovery::pinned_kind(&context.client, &kind).await?;
    let namespace = group.namespace().unwrap_or_default();
    Ok(Api::namespaced_with(context.client.clone(), &namespace, &resource))
}

/// Two groups would pull one target back and forth, so the older has it.
async fn check_no_rival(
    context: &Context,
    group: &ShareGroup,
    target: &TargetRef,
) -> Result<(), ScaleError> {
    let seniority = |group: &ShareGroup| (group.creation_timestamp(), group.name_any());
    let rival = groups_beside(context, group).await?.into_iter().find(|other| {
        other.spec.autoscale.as_ref().is_some_and(|autoscale| autoscale.target_ref == *target)
            && seniority(other) < seniority(group)
    });
    rival.map_or(Ok(()), |rival| Err(ScaleError::Taken(rival.name_any())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_that_will_last_needs_somebody_to_act() {
        let passes = |code: u16| {
            let status = serde_json::from_value(json!({"code": code, "message": "no"})).unwrap();
            matches!(kube::Error::Api(status).into(), ScaleError::Passing(_))
        };
        assert_eq!([409, 429, 500, 503].map(passes), [true; 4]);
        assert_eq!([403, 404, 422].map(passes), [false; 3]);
    }
}
