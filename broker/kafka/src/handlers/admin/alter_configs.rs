//! IncrementalAlterConfigs, and AlterConfigs, which replaces all of a resource's settings.

use guichet_cluster::settings::{Edit, Overrides, Resource};
use guichet_cluster::{Command, Metadata};
use guichet_model::{ErrorCode, Refusal};
use guichet_node::AuditEvent;
use kacrab_protocol::generated::{
    AlterConfigsRequestData, AlterConfigsResponseData, IncrementalAlterConfigsRequestData,
    IncrementalAlterConfigsResponseData, alter_configs_request, alter_configs_response,
    incremental_alter_configs_request, incremental_alter_configs_response,
};

use super::Repeated;
use super::resources::{check_change, check_may_alter, resource, what_changes};
use crate::Context;
use crate::convert::{Outcome, optional};

pub(crate) async fn edit(
    context: Context,
    request: IncrementalAlterConfigsRequestData,
) -> IncrementalAlterConfigsResponseData {
    let keys = request.resources.iter().map(|it| (it.resource_type, it.resource_name.as_str()));
    let outcomes =
        alter(&context, request.validate_only, keys.collect(), |metadata, resource, position| {
            let edits: Result<Vec<_>, _> =
                request.resources[position].configs.iter().map(as_edit).collect();
            metadata.plan_edits(resource, &edits?)
        });
    let responses = outcomes.await.into_iter().zip(&request.resources).map(|(outcome, asked)| {
        incremental_alter_configs_response::AlterConfigsResourceResponse {
            error_code: outcome.error_code(),
            error_message: outcome.error_message(),
            resource_type: asked.resource_type,
            resource_name: asked.resource_name.clone(),
            ..Default::default()
        }
    });
    IncrementalAlterConfigsResponseData { responses: responses.collect(), ..Default::default() }
}

pub(crate) async fn replace(
    context: Context,
    request: AlterConfigsRequestData,
) -> AlterConfigsResponseData {
    let keys = request.resources.iter().map(|it| (it.resource_type, it.resource_name.as_str()));
    let outcomes =
        alter(&context, request.validate_only, keys.collect(), |metadata, resource, position| {
            metadata.plan_settings(resource, &as_overrides(&request.resources[position].configs)?)
        });
    let responses = outcomes.await.into_iter().zip(&request.resources).map(|(outcome, asked)| {
        alter_configs_response::AlterConfigsResourceResponse {
            error_code: outcome.error_code(),
            error_message: outcome.error_message(),
            resource_type: asked.resource_type,
            resource_name: asked.resource_name.clone(),
            ..Default::default()
        }
    });
    AlterConfigsResponseData { responses: responses.collect(), ..Default::default() }
}

/// `plan` is told each resource, and its position among `keys`.
async fn alter(
    context: &Context,
    validate_only: bool,
    keys: Vec<(i8, &str)>,
    plan: impl Fn(&Metadata, Resource<'_>, usize) -> Result<Option<Command>, Refusal>,
) -> Vec<Result<(), Refusal>> {
    let repeated = Repeated::among(keys.iter().copied());
    let changes = context.broker.planner.changes(validate_only).await;
    let mut outcomes = Vec::new();
    for (position, key @ (kind, name)) in keys.into_iter().enumerate() {
        let mut act = None;
        let altering = changes.make(|metadata, _| {
            check_may_alter(&context.access, kind, name)?;
            repeated.check(&key)?;
            let resource = resource(metadata, kind, name)?;
            let change = plan(metadata, resource, position)?;
            if let Some(change) = &change {
                check_change(&context.access, metadata, resource, change)?;
                if !validate_only {
                    let (target, detail) = what_changes(metadata, resource, change);
                    act = Some(context.begin(AuditEvent::AlterSettings, target, detail));
                }
            }
            Ok(change)
        });
        let outcome = altering.await.map(drop);
        match (act, &outcome) {
            (Some(act), _) => act.end(&outcome),
            (None, Err(refusal)) => context.note_policy(name, refusal),
            (None, Ok(())) => {}
        }
        outcomes.push(outcome);
    }
    changes.publish().await;
    outcomes
}

fn as_edit(
    config: &incremental_alter_configs_request::AlterableConfig,
) -> Result<(&str, Edit<'_>), Refusal> {
    let name = config.name.as_str();
    let edit = match (config.config_operation, optional(&config.value)) {
        (0, Some(value)) => Edit::Set(value),
        (1, _) => Edit::Delete,
        (2, Some(items)) => Edit::Append(items),
        (3, Some(items)) => Edit::Subtract(items),
        (0 | 2 | 3, None) => return Err(no_value(name)),
        (other, _) => {
            return Err(ErrorCode::InvalidRequest.because(format!("there is no operation {other}")));
        }
    };
    Ok((name, edit))
}

fn as_overrides(configs: &[alter_configs_request::AlterableConfig]) -> Result<Overrides, Refusal> {
    let mut overrides = Overrides::new();
    for config in configs {
        let name = config.name.as_str();
        let value = optional(&config.value).ok_or_else(|| no_value(name))?;
        if overrides.insert(name.into(), value.into()).is_some() {
            return Err(ErrorCode::InvalidRequest.because(format!("{name} is given twice")));
        }
    }
    Ok(overrides)
}

fn no_value(name: &str) -> Refusal {
    ErrorCode::InvalidRequest.because(format!("{name} has no value"))
}
