//! DescribeConfigs and ListConfigResources.

use std::collections::BTreeSet;

use guichet_cluster::Metadata;
use guichet_cluster::settings::{Layers, Resource, Setting, Values};
use guichet_model::{ErrorCode, Refusal};
use kacrab_protocol::generated::describe_configs_request::DescribeConfigsResource;
use kacrab_protocol::generated::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kacrab_protocol::generated::list_config_resources_response::ConfigResource;
use kacrab_protocol::generated::{
    DescribeConfigsRequestData, DescribeConfigsResponseData, ListConfigResourcesRequestData,
    ListConfigResourcesResponseData,
};

use super::resources::{
    BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC, check_may_describe, config_source,
    resource,
};
use crate::Context;
use crate::convert::{Outcome, text};

/// A few bytes ask for a whole table, so the request's size does not bound the reply's. This is
/// enough for the names and values of every topic of a full cluster.
const MAX_REPLY_TEXT_BYTES: usize = 24 << 20;

pub(crate) async fn describe(
    context: Context,
    request: DescribeConfigsRequestData,
) -> DescribeConfigsResponseData {
    context.broker.cluster.catch_up().await;
    let metadata = context.broker.metadata();
    let mut spent = 0;
    let results = request.resources.iter().map(|asked| {
        let configs = match spent {
            ..MAX_REPLY_TEXT_BYTES => check_may_describe(
                &context.access,
                asked.resource_type,
                asked.resource_name.as_str(),
            )
            .and_then(|()| settings(&metadata, &request, asked)),
            _ => {
                Err(ErrorCode::InvalidRequest.because("the reply is full; ask about fewer at once"))
            }
        };
        spent += configs.iter().flatten().map(text_bytes).sum::<usize>();
        DescribeConfigsResult {
            error_code: configs.error_code(),
            error_message: configs.error_message(),
            resource_type: asked.resource_type,
            resource_name: asked.resource_name.clone(),
            configs: configs.unwrap_or_default(),
            ..Default::default()
        }
    });
    DescribeConfigsResponseData { results: results.collect(), ..Default::default() }
}

fn settings(
    metadata: &Metadata,
    request: &DescribeConfigsRequestData,
    asked: &DescribeConfigsResource,
) -> Result<Vec<DescribeConfigsResourceResult>, Refusal> {
    let resource = resource(metadata, asked.resource_type, asked.resource_name.as_str())?;
    let layers = metadata.layers(resource)?;
    let keys: BTreeSet<_> =
        asked.configuration_keys.iter().flatten().map(|key| key.as_str()).collect();
    let shown = (layers.settings())
        .filter(|setting| keys.is_empty() || keys.contains(setting.name.as_str()))
        // Of the default broker, Kafka shows only what has been set.
        .filter(|setting| resource != Resource::Cluster || layers.own.contains_key(&setting.name));
    Ok(shown.map(|setting| entry(request, &layers, setting)).collect())
}

fn entry(
    request: &DescribeConfigsRequestData,
    layers: &Layers<'_>,
    setting: &'static Setting,
) -> DescribeConfigsResourceResult {
    let candidates = layers.candidates(setting);
    let synonyms =
        candidates.iter().filter(|_| request.include_synonyms).map(|it| DescribeConfigsSynonym {
            name: text(it.name),
            value: Some(text(it.as_written.as_ref().unwrap_or(&it.value))),
            source: config_source(layers.scope, it.source),
            ..Default::default()
        });
    DescribeConfigsResourceResult {
        name: text(&setting.name),
        value: Some(text(&candidates[0].value)),
        config_source: config_source(layers.scope, candidates[0].source),
        synonyms: synonyms.collect(),
        config_type: config_type(setting.values),
        documentation: request.include_documentation.then(|| text(&setting.doc)),
        ..Default::default()
    }
}

fn text_bytes(entry: &DescribeConfigsResourceResult) -> usize {
    let synonyms = entry.synonyms.iter().flat_map(|it| it.value.iter().chain([&it.name]));
    let own = entry.value.iter().chain(&entry.documentation).chain([&entry.name]);
    own.chain(synonyms).map(|text| text.as_str().len()).sum()
}

/// Kafka's `ConfigType`.
fn config_type(values: Values) -> i8 {
    match values {
        Values::Bool | Values::OneOf(["false" | "true"]) => 1,
        Values::OneOf(_) | Values::Text(..) => 2,
        Values::Int(..) | Values::Count(_) => 3,
        Values::Long(..) => 5,
        Values::Double(..) => 6,
        Values::ListOf(_) => 7,
    }
}

pub(crate) async fn list(
    context: Context,
    request: ListConfigResourcesRequestData,
) -> ListConfigResourcesResponseData {
    if let Err(refusal) = context.access.check_manages_cluster() {
        let error_code = refusal.error_code();
        return ListConfigResourcesResponseData { error_code, ..Default::default() };
    }
    context.broker.cluster.catch_up().await;
    let metadata = context.broker.metadata();
    let kinds = match request.resource_types[..] {
        // The first version could list nothing else.
        _ if context.version == 0 => BTreeSet::from([CLIENT_METRICS]),
        [] => BTreeSet::from([TOPIC, BROKER, GROUP]),
        _ => request.resource_types.into_iter().collect(),
    };
    let mut config_resources = Vec::new();
    for resource_type in kinds {
        let names: Vec<_> = match resource_type {
            TOPIC => metadata.topics().map(|topic| text(&*topic.name)).collect(),
            BROKER => metadata.brokers().map(|broker| text(broker.id.to_string())).collect(),
            GROUP => (metadata.groups().filter(|group| !group.overrides.is_empty()))
                .map(|group| text(&*group.id))
                .collect(),
            BROKER_LOGGER | CLIENT_METRICS => Vec::new(),
            _ => {
                let error_code = ErrorCode::UnsupportedVersion.into();
                return ListConfigResourcesResponseData { error_code, ..Default::default() };
            }
        };
        let resource =
            |resource_name| ConfigResource { resource_name, resource_type, ..Default::default() };
        config_resources.extend(names.into_iter().map(resource));
    }
    ListConfigResourcesResponseData { config_resources, ..Default::default() }
}
