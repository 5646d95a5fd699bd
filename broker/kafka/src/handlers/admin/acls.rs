//! The rights of users, shown as Kafka's ACLs. Only a `BrokerUser` changes them.

use std::collections::{BTreeMap, BTreeSet};

use guichet_cluster::{Rights, Users};
use guichet_model::{ErrorCode, Refusal};
use kacrab_protocol::KafkaString;
use kacrab_protocol::generated::create_acls_response::AclCreationResult;
use kacrab_protocol::generated::delete_acls_response::DeleteAclsFilterResult;
use kacrab_protocol::generated::describe_acls_response::{AclDescription, DescribeAclsResource};
use kacrab_protocol::generated::{
    CreateAclsRequestData, CreateAclsResponseData, DeleteAclsRequestData, DeleteAclsResponseData,
    DescribeAclsRequestData, DescribeAclsResponseData,
};

use super::edit_the_resource;
use crate::access::{
    ALL, ALTER, ALTER_CONFIGS, CREATE, DELETE, DESCRIBE, DESCRIBE_CONFIGS, READ, WRITE,
};
use crate::convert::{Outcome, optional, text};
use crate::{Access, Context};

/// In a filter, for any of the kinds below, and for any operation.
const ANY: i8 = 1;
// Resource types.
const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const CLUSTER: i8 = 4;
const TRANSACTIONAL_ID: i8 = 5;
// Pattern types. A filter with the first finds every pattern that applies to its name.
const MATCH: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
// Permission types.
const ALLOW: i8 = 3;

const WILDCARD: &str = "*";
const USER_PREFIX: &str = "User:";
/// A few bytes ask for all of them, and a full cluster has millions.
const MAX_ACLS: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Pattern<'a> {
    resource_type: i8,
    name: &'a str,
    pattern_type: i8,
}

impl<'a> Pattern<'a> {
    /// From a name as a `BrokerUser` writes it.
    fn new(resource_type: i8, name: &'a str) -> Self {
        match name.strip_suffix('*') {
            Some("") | None => Self { resource_type, name, pattern_type: LITERAL },
            Some(name) => Self { resource_type, name, pattern_type: PREFIXED },
        }
    }

    fn is_found_by(&self, filter: &DescribeAclsRequestData) -> bool {
        let kind = filter.pattern_type_filter;
        let has_name = |name: &str| match (kind, self.pattern_type) {
            (MATCH, PREFIXED) => name.starts_with(self.name),
            (MATCH, _) => [name, WILDCARD].contains(&self.name),
            _ => name == self.name,
        };
        [ANY, self.resource_type].contains(&filter.resource_type_filter)
            && [ANY, MATCH, self.pattern_type].contains(&kind)
            && optional(&filter.resource_name_filter).is_none_or(has_name)
    }
}

/// Each pattern with the bits of its operations. ACLs cannot say that a topic may be read only
/// through one group.
fn grants(rights: &Rights) -> Vec<(Pattern<'_>, i32)> {
    if rights.admin {
        let everything = [
            (TOPIC, WILDCARD),
            (GROUP, WILDCARD),
            (CLUSTER, "kafka-cluster"),
            (TRANSACTIONAL_ID, WILDCARD),
        ];
        return everything.map(|(kind, name)| (Pattern::new(kind, name), ALL)).into();
    }
    let written = rights.produce.iter().map(|topic| (TOPIC, topic, WRITE));
    let joined = rights.consume.keys().map(|group| (GROUP, group, READ));
    let read = rights.consume.values().flatten().map(|topic| (TOPIC, topic, READ));
    let managed = READ | DELETE | ALTER_CONFIGS;
    let created = (rights.create.iter())
        .flat_map(|name| [(TOPIC, name, managed | WRITE | CREATE | ALTER), (GROUP, name, managed)]);
    let transacted = (rights.transactional_ids.iter())
        .map(|id| (Pattern::new(TRANSACTIONAL_ID, id), WRITE | DESCRIBE));
    (written.chain(joined).chain(read).chain(created))
        .map(|(kind, name, bits)| (Pattern::new(kind, name), bits | DESCRIBE | DESCRIBE_CONFIGS))
        .chain(transacted)
        .collect()
}

fn find(
    users: &Users,
    filter: &DescribeAclsRequestData,
) -> Result<Vec<DescribeAclsResource>, Refusal> {
    if ![ANY, ALLOW].contains(&filter.permission_type)
        || optional(&filter.host_filter).is_some_and(|host| host != WILDCARD)
    {
        return Ok(Vec::new());
    }
    let is_wanted = |name: &str| {
        optional(&filter.principal_filter)
            .is_none_or(|principal| principal.strip_prefix(USER_PREFIX) == Some(name))
    };
    let (mut found, mut count) = (BTreeMap::<_, BTreeSet<_>>::new(), 0);
    for user in users.values().filter(|user| is_wanted(&user.name)) {
        for (pattern, bits) in grants(&user.rights) {
            if !pattern.is_found_by(filter) {
                continue;
            }
            let operations = (0..16_i8).filter(|operation| bits & (1 << operation) != 0);
            for operation in operations.filter(|it| [ANY, *it].contains(&filter.operation)) {
                let acl = (&*user.name, operation);
                count += usize::from(found.entry(pattern).or_default().insert(acl));
            }
        }
        if count > MAX_ACLS {
            let cause = format!("more than {MAX_ACLS} ACLs match; filter by principal or resource");
            return Err(ErrorCode::InvalidRequest.because(cause));
        }
    }
    let acl = |(name, operation): (&str, i8)| AclDescription {
        principal: text(format!("{USER_PREFIX}{name}")),
        host: text(WILDCARD),
        operation,
        permission_type: ALLOW,
        ..Default::default()
    };
    let resources = found.into_iter().map(|(pattern, acls)| DescribeAclsResource {
        resource_type: pattern.resource_type,
        resource_name: text(pattern.name),
        pattern_type: pattern.pattern_type,
        acls: acls.into_iter().map(acl).collect(),
        ..Default::default()
    });
    Ok(resources.collect())
}

/// On an open cluster this gives Kafka's code, the only one that MirrorMaker takes for "no ACLs".
fn check_has_acls(context: &Context) -> Result<(), Refusal> {
    context.access.check_manages_cluster()?;
    if matches!(context.access, Access::Open) && context.broker.metadata().users().is_empty() {
        let cause = "this cluster asks for no login, and no BrokerUser resource grants any rights";
        return Err(ErrorCode::SecurityDisabled.because(cause));
    }
    Ok(())
}

pub(crate) async fn describe(
    context: Context,
    filter: DescribeAclsRequestData,
) -> DescribeAclsResponseData {
    let found = async {
        context.broker.cluster.catch_up().await;
        check_has_acls(&context)?;
        let metadata = context.broker.metadata();
        context.broker.process.blocking(move || find(metadata.users(), &filter)).await
    };
    let found = found.await;
    DescribeAclsResponseData {
        error_code: found.error_code(),
        error_message: found.error_message(),
        resources: found.unwrap_or_default(),
        ..Default::default()
    }
}

fn refusals<'a>(
    context: &Context,
    principals: impl Iterator<Item = Option<&'a str>>,
) -> impl Iterator<Item = (i16, Option<KafkaString>)> {
    let (allowed, metadata) = (check_has_acls(context), context.broker.metadata());
    principals.map(move |principal| {
        let name = principal.and_then(|it| it.strip_prefix(USER_PREFIX));
        let refusal = allowed.clone().err().unwrap_or_else(|| {
            ErrorCode::PolicyViolation.because(edit_the_resource(metadata.users(), name))
        });
        (refusal.error_code(), refusal.error_message())
    })
}

pub(crate) async fn create(
    context: Context,
    request: CreateAclsRequestData,
) -> CreateAclsResponseData {
    let principals = request.creations.iter().map(|it| Some(it.principal.as_str()));
    let results = refusals(&context, principals).map(|(error_code, error_message)| {
        AclCreationResult { error_code, error_message, ..Default::default() }
    });
    CreateAclsResponseData { results: results.collect(), ..Default::default() }
}

pub(crate) async fn delete(
    context: Context,
    request: DeleteAclsRequestData,
) -> DeleteAclsResponseData {
    let principals = request.filters.iter().map(|it| optional(&it.principal_filter));
    let results = refusals(&context, principals).map(|(error_code, error_message)| {
        DeleteAclsFilterResult { error_code, error_message, ..Default::default() }
    });
    DeleteAclsResponseData { filter_results: results.collect(), ..Default::default() }
}
