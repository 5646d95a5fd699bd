//! Users, between the admin API and the metadata.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use guichet_admin::proto;
use guichet_cluster::{Credential, Metadata, Rights, SqsSecret, User, UserDeclaration, UserQuota};
use guichet_node::health::describe_owner;
use guichet_security::scram::{ITERATIONS, Mechanism};
use tonic::Status;

use super::service::ownership;

const SALT_BYTES: RangeInclusive<usize> = 16..=128;
const SQS_SECRET_BYTES: RangeInclusive<usize> = 16..=256;
/// What Kafka allows.
const ALLOWED_ITERATIONS: RangeInclusive<u32> = ITERATIONS..=16_384;

pub(super) fn declaration(request: proto::DeclareUserRequest) -> Result<UserDeclaration, Status> {
    let mut rights = Rights {
        produce: request.produce.into_iter().collect(),
        consume: BTreeMap::new(),
        transactional_ids: request.transactional_ids.into_iter().collect(),
        create: request.create.into_iter().collect(),
        observe: request.observe.into_iter().collect(),
        operate: request.operate.into_iter().collect(),
        admin: request.admin,
    };
    for proto::Consume { group, topics } in request.consume {
        rights.consume.entry(group).or_default().extend(topics);
    }
    if request.credentials.is_empty() {
        return Err(Status::invalid_argument("a user needs a credential"));
    }
    if request.sqs_secret.as_ref().is_some_and(|it| !SQS_SECRET_BYTES.contains(&it.len())) {
        let (least, most) = SQS_SECRET_BYTES.into_inner();
        return Err(Status::invalid_argument(format!(
            "an SQS secret needs {least} to {most} characters"
        )));
    }
    let quota = request.quota.unwrap_or_default();
    Ok(UserDeclaration {
        name: request.name,
        ownership: ownership(request.owner, request.replaces_owner_uid),
        credentials: request.credentials.into_iter().map(credential).collect::<Result<_, _>>()?,
        rights,
        sqs_secret: request.sqs_secret.map(|text| SqsSecret { text }),
        quota: UserQuota {
            produce_bytes_per_second: quota.produce_bytes_per_second,
            consume_bytes_per_second: quota.consume_bytes_per_second,
            connections: quota.connections,
        },
    })
}

fn credential((name, given): (String, proto::Credential)) -> Result<(String, Credential), Status> {
    let proto::Credential { salt, iterations, stored_key, server_key } = given;
    let fault = match Mechanism::named(&name).map(Mechanism::key_bytes) {
        None => "is for an unknown mechanism".into(),
        Some(bytes) if stored_key.len() != bytes || server_key.len() != bytes => {
            format!("needs keys of {bytes} bytes")
        }
        _ if !SALT_BYTES.contains(&salt.len()) => format!("needs a salt of {SALT_BYTES:?} bytes"),
        _ if !ALLOWED_ITERATIONS.contains(&iterations) => {
            format!("needs {ALLOWED_ITERATIONS:?} iterations")
        }
        _ => return Ok((name, Credential { salt, iterations, stored_key, server_key })),
    };
    Err(Status::invalid_argument(format!("the credential {name:?} {fault}")))
}

pub(super) fn describe(metadata: &Metadata, name: &str) -> Result<proto::User, Status> {
    let missing = || Status::not_found(format!("there is no user {name}"));
    let user = metadata.users().get(name).ok_or_else(missing)?;
    let Rights { produce, consume, transactional_ids, create, observe, operate, admin } =
        user.rights.clone();
    let consume = (consume.into_iter())
        .map(|(group, topics)| proto::Consume { group, topics: topics.into_iter().collect() });
    Ok(proto::User {
        name: name.into(),
        owner: owner(user),
        produce: produce.into_iter().collect(),
        consume: consume.collect(),
        transactional_ids: transactional_ids.into_iter().collect(),
        create: create.into_iter().collect(),
        observe: observe.into_iter().collect(),
        operate: operate.into_iter().collect(),
        admin,
        generation: user.generation,
        quota: user.quota.if_any().map(|quota| proto::UserQuota {
            produce_bytes_per_second: quota.produce_bytes_per_second,
            consume_bytes_per_second: quota.consume_bytes_per_second,
            connections: quota.connections,
        }),
    })
}

pub(super) fn list(metadata: &Metadata) -> proto::Users {
    let users = (metadata.users().values())
        .map(|user| proto::ListedUser { name: user.name.to_string(), owner: owner(user) });
    proto::Users { users: users.collect() }
}

fn owner(user: &User) -> Option<proto::Owner> {
    Some(describe_owner(&user.owner))
}
