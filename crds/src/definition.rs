//! The CustomResourceDefinitions: what the types derive, and what only the whole resource can say.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition as Column, CustomResourceDefinition, JSON, JSONSchemaProps,
    JSONSchemaPropsOrArray, ValidationRule,
};
use kube::{CustomResourceExt, ResourceExt};
use serde_json::json;

use crate::{
    BROKER_SUFFIX, BrokerCluster, BrokerUser, EXTERNAL_SUFFIX, PEERS_SUFFIX, ShareGroup, Topic,
    values::{ClusterName, TopicName},
};

/// The API server refuses a definition with a rule that may cost more than this.
const MAX_RULE_COST: i64 = 10_000_000;
/// It takes a string or a list without a limit to fill a whole request.
const MAX_REQUEST_BYTES: i64 = 3 << 20;

pub fn definitions() -> [CustomResourceDefinition; 4] {
    [broker_cluster(), topic(), share_group(), broker_user()]
}

fn broker_cluster() -> CustomResourceDefinition {
    let (max_length, pattern) = (ClusterName::MAX_LENGTH, ClusterName::PATTERN);
    let of_pods = format!("{BROKER_SUFFIX}|{EXTERNAL_SUFFIX}");
    let rules = vec![
        rule(
            format!(
                "size(self.metadata.name) <= {max_length} \
                 && self.metadata.name.matches('{pattern}')"
            ),
            format!("metadata.name is not {}", ClusterName::EXPECTED),
        ),
        rule(
            format!("!self.metadata.name.matches('({PEERS_SUFFIX}|-[0-9]+({of_pods}))$')"),
            format!("metadata.name {}", BrokerCluster::RESERVED_SUFFIX),
        ),
    ];
    let columns = vec![
        column("Brokers", "integer", ".spec.replicas"),
        column("Serving", "integer", ".status.readyReplicas"),
        column("Under-replicated", "integer", ".status.underReplicatedPartitions"),
        wide(column("Level", "integer", ".status.featureLevel")),
        wide(column("Bootstrap", "string", ".status.bootstrapServers")),
        wide(column("External", "string", ".status.externalBootstrapServers")),
    ];
    complete(BrokerCluster::crd(), rules, columns)
}

fn topic() -> CustomResourceDefinition {
    let rules = vec![
        keeps_its_name("topicName"),
        rule(
            format!(
                "has(self.spec.topicName) || size(self.metadata.name) <= {}",
                TopicName::MAX_LENGTH
            ),
            format!("metadata.name is not {}", TopicName::EXPECTED),
        ),
    ];
    let columns = vec![
        column("Cluster", "string", ".spec.clusterRef.name"),
        column("Partitions", "integer", ".status.partitions"),
        column("Replicas", "integer", ".status.replicationFactor"),
        wide(column("Under-replicated", "integer", ".status.underReplicatedPartitions")),
        wide(column("Moving", "integer", ".status.movingPartitions")),
    ];
    complete(Topic::crd(), rules, columns)
}

fn share_group() -> CustomResourceDefinition {
    let columns = vec![
        column("Cluster", "string", ".spec.clusterRef.name"),
        column("Members", "integer", ".status.members"),
        column("Backlog", "integer", ".status.backlog"),
        column("Oldest", "date", ".status.oldestUnsettled"),
        wide(column("Acquired", "integer", ".status.records.acquired")),
        wide(column("Delayed", "integer", ".status.records.delayed")),
        column("Dead", "integer", ".status.records.outstandingLetters"),
    ];
    complete(ShareGroup::crd(), vec![keeps_its_name("groupId")], columns)
}

fn broker_user() -> CustomResourceDefinition {
    let columns = vec![
        column("Cluster", "string", ".spec.clusterRef.name"),
        column("Secret", "string", ".status.secretName"),
        wide(column("Admin", "boolean", ".spec.admin")),
    ];
    complete(BrokerUser::crd(), Vec::new(), columns)
}

fn complete(
    mut definition: CustomResourceDefinition,
    rules: Vec<ValidationRule>,
    mut columns: Vec<Column>,
) -> CustomResourceDefinition {
    // Deleting a definition deletes every resource of its kind.
    definition.annotations_mut().insert("helm.sh/resource-policy".into(), "keep".into());

    let condition = |type_, field| format!(".status.conditions[?(@.type==\"{type_}\")].{field}");
    columns.extend([
        column("Ready", "string", &condition("Ready", "status")),
        column("Reason", "string", &condition("Ready", "reason")),
        column("Stalled", "string", &condition("Stalled", "status")),
        wide(column("Stalled-by", "string", &condition("Stalled", "reason"))),
        column("Age", "date", ".metadata.creationTimestamp"),
    ]);
    let version = &mut definition.spec.versions[0];
    version.additional_printer_columns = Some(columns);

    let schema = version.schema.as_mut().and_then(|schema| schema.open_api_v3_schema.as_mut());
    let schema = schema.expect("the schema is derived");
    schema.x_kubernetes_validations = Some(rules).filter(|rules| !rules.is_empty());
    put_patterns_in_words(schema, 1);
    let status = schema.properties.as_mut().and_then(|fields| fields.get_mut("status"));
    // GitOps tools take a resource without conditions to be done.
    status.expect("every kind has a status").default = Some(JSON(json!({
        "observedGeneration": 0,
        "conditions": [{
            "type": "Ready",
            "status": "Unknown",
            "reason": "WaitingForOperator",
            "message": "The operator has not seen this resource yet. \
                        If this lasts, check that it runs and watches this namespace.",
            "lastTransitionTime": "1970-01-01T00:00:00Z",
        }],
    })));
    definition
}

/// The API server quotes a `pattern` when it refuses a value, and the message of a rule. The value
/// may occur so many `times` in a resource.
fn put_patterns_in_words(schema: &mut JSONSchemaProps, times: i64) {
    if let Some(pattern) = schema.pattern.clone()
        && let Some(expected) = schema.title.take()
    {
        // The server's own estimate.
        let bytes = schema.max_length.map_or(MAX_REQUEST_BYTES, |chars| 4 * chars);
        let cost = (bytes / 10 + 1) * (pattern.len() as i64 / 4 + 1) + 10;
        if cost.saturating_mul(times) < MAX_RULE_COST {
            let or_number = if schema.type_.is_none() { "type(self) == int || " } else { "" };
            let matches = format!("{or_number}self.matches(r'{pattern}')");
            let rules = schema.x_kubernetes_validations.get_or_insert_default();
            rules.insert(0, rule(matches, format!("must be {expected}")));
            schema.pattern = None;
        }
    }
    for field in schema.properties.iter_mut().flat_map(|fields| fields.values_mut()) {
        put_patterns_in_words(field, times);
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        let items = schema.max_items.unwrap_or(MAX_REQUEST_BYTES);
        put_patterns_in_words(item, times.saturating_mul(items));
    }
}

/// The field defaults to the resource's name, so spelling that out is no change.
fn keeps_its_name(field: &str) -> ValidationRule {
    let name = |object| {
        format!("(has({object}.spec.{field}) ? {object}.spec.{field} : self.metadata.name)")
    };
    ValidationRule {
        field_path: Some(format!(".spec.{field}")),
        ..rule(
            format!("{} == {}", name("self"), name("oldSelf")),
            "cannot be changed; make a new resource instead".into(),
        )
    }
}

fn rule(rule: String, message: String) -> ValidationRule {
    ValidationRule { rule, message: Some(message), ..Default::default() }
}

fn column(name: &str, type_: &str, path: &str) -> Column {
    Column { name: name.into(), type_: type_.into(), json_path: path.into(), ..Default::default() }
}

/// Shown by `kubectl get -o wide` only.
fn wide(column: Column) -> Column {
    Column { priority: Some(1), ..column }
}
