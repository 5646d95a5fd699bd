//! Which mechanisms each user can log in with. Only a `BrokerUser` changes that.

use std::collections::BTreeSet;

use guichet_cluster::User;
use guichet_model::{ErrorCode, Refusal};
use kacrab_protocol::generated::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kacrab_protocol::generated::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kacrab_protocol::generated::{
    AlterUserScramCredentialsRequestData, AlterUserScramCredentialsResponseData,
    DescribeUserScramCredentialsRequestData, DescribeUserScramCredentialsResponseData,
};

use super::edit_the_resource;
use crate::Context;
use crate::convert::{Outcome, text};

/// Kafka's `ScramMechanism`.
const MECHANISMS: [(i8, &str); 2] = [(1, "SCRAM-SHA-256"), (2, "SCRAM-SHA-512")];

pub(crate) async fn describe(
    context: Context,
    request: DescribeUserScramCredentialsRequestData,
) -> DescribeUserScramCredentialsResponseData {
    if let Err(refusal) = context.access.check_manages_cluster() {
        return DescribeUserScramCredentialsResponseData {
            error_code: refusal.error_code(),
            error_message: refusal.error_message(),
            ..Default::default()
        };
    }
    context.broker.cluster.catch_up().await;
    let metadata = context.broker.metadata();
    let users = metadata.users();
    let mut names: Vec<_> = request.users.iter().flatten().map(|it| it.name.as_str()).collect();
    if names.is_empty() {
        names.extend(users.keys().map(|name| &**name));
    }
    names.sort_unstable();
    let results = names.chunk_by(|a, b| a == b).map(|mentions| {
        let found = match mentions {
            [name] => users.get(*name).map(|user| mechanisms(user)).ok_or_else(no_such_user),
            _ => Err(ErrorCode::DuplicateResource.because("the user is named more than once")),
        };
        DescribeUserScramCredentialsResult {
            user: text(mentions[0]),
            error_code: found.error_code(),
            error_message: found.error_message(),
            credential_infos: found.unwrap_or_default(),
            ..Default::default()
        }
    });
    DescribeUserScramCredentialsResponseData { results: results.collect(), ..Default::default() }
}

fn mechanisms(user: &User) -> Vec<CredentialInfo> {
    let known = MECHANISMS.into_iter().filter_map(|(mechanism, name)| {
        let iterations = user.credentials.get(name)?.iterations as i32;
        Some(CredentialInfo { mechanism, iterations, ..Default::default() })
    });
    known.collect()
}

fn no_such_user() -> Refusal {
    ErrorCode::ResourceNotFound.because("no BrokerUser declares this user")
}

pub(crate) async fn alter(
    context: Context,
    request: AlterUserScramCredentialsRequestData,
) -> AlterUserScramCredentialsResponseData {
    let (allowed, metadata) = (context.access.check_manages_cluster(), context.broker.metadata());
    let users = metadata.users();
    let set: BTreeSet<_> = request.upsertions.iter().map(|it| it.name.as_str()).collect();
    let deleted: BTreeSet<_> = request.deletions.iter().map(|it| it.name.as_str()).collect();
    let results = set.union(&deleted).map(|&name| {
        let refusal = match &allowed {
            Err(denial) => denial.clone(),
            Ok(()) if !set.contains(name) && users.get(name).is_none() => no_such_user(),
            Ok(()) => ErrorCode::PolicyViolation.because(edit_the_resource(users, Some(name))),
        };
        AlterUserScramCredentialsResult {
            user: text(name),
            error_code: refusal.error_code(),
            error_message: refusal.error_message(),
            ..Default::default()
        }
    });
    AlterUserScramCredentialsResponseData { results: results.collect(), ..Default::default() }
}
