use std::collections::BTreeMap;

use guichet_model::{ErrorCode, FeatureLevel, Refusal};

use super::names::check_length;
use super::{Ownership, check_group_id, check_topic_name};
use crate::limits::MAX_NAMES_PER_USER;
use crate::stored::{self, command::Kind};
use crate::{Command, Credential, Metadata, OffsetsTopic, Rights, SqsSecret, UserQuota};

/// All that a `BrokerUser` says.
#[derive(Clone, Debug, Default)]
pub struct UserDeclaration {
    pub name: String,
    pub ownership: Ownership,
    pub credentials: BTreeMap<String, Credential>,
    pub rights: Rights,
    pub quota: UserQuota,
    /// Left out below feature level 2, which has no SQS.
    pub sqs_secret: Option<SqsSecret>,
}

impl Metadata {
    pub fn plan_user_declaration(
        &self,
        declaration: UserDeclaration,
    ) -> Result<Option<Command>, Refusal> {
        let UserDeclaration { name, ownership, credentials, rights, quota, sqs_secret } =
            declaration;
        let sqs_secret = sqs_secret.filter(|_| self.check_sqs_level().is_ok());
        check_length(ErrorCode::InvalidRequest, "a user's name", &name)?;
        if name.contains(|c: char| c == '/' || c.is_control()) {
            return Err(invalid("a user's name cannot have a slash or control characters".into()));
        }
        check_rights(&rights)?;
        check_level(&rights, self.level())?;
        check_quota(quota, self.level())?;
        if let Some(tenant) = self.tenant_of(&ownership.owner)? {
            tenant.check_user(&name, &rights)?;
        }
        let user = self.users.get(name.as_str());
        let ownership = ownership.checked(user.map(|user| &user.owner), &format!("user {name}"))?;
        let unchanged = user.is_some_and(|user| {
            Some(&user.owner) == ownership.owner.as_ref()
                && user.credentials == credentials
                && user.declared_rights == rights
                && user.quota == quota
                && user.sqs_secret == sqs_secret
        });
        let (rights, quota) = (Some(rights.into()), quota.if_any());
        let declaration = stored::DeclareUser {
            name,
            ownership: Some(ownership),
            credentials,
            rights,
            quota,
            sqs_secret,
        };
        Ok((!unchanged).then_some(Command(Kind::DeclareUser(declaration))))
    }

    /// Nothing, unless `owner_uid` owns the user.
    pub fn plan_user_release(&self, name: &str, owner_uid: &str) -> Option<Command> {
        self.users.get(name).filter(|user| user.owner.uid == owner_uid)?;
        let release = stored::ReleaseUser { name: name.into(), owner_uid: owner_uid.into() };
        Some(Command(Kind::ReleaseUser(release)))
    }
}

fn check_rights(rights: &Rights) -> Result<(), Refusal> {
    let topics = || rights.produce.iter().chain(rights.consume.values().flatten());
    let groups = || {
        let lists = [&rights.create, &rights.observe, &rights.operate];
        rights.consume.keys().chain(lists.into_iter().flatten())
    };
    if topics().count() + groups().count() + rights.transactional_ids.len() > MAX_NAMES_PER_USER {
        let message = format!("a user's rights can name at most {MAX_NAMES_PER_USER} things");
        return Err(ErrorCode::PolicyViolation.because(message));
    }
    topics().try_for_each(|topic| check_pattern(topic, check_topic_name))?;
    // Whatever can name a topic can name a group.
    groups().try_for_each(|group| check_pattern(group, check_group_id))?;
    if rights.create.contains(OffsetsTopic::NAME) {
        let name = OffsetsTopic::NAME;
        return Err(invalid(format!("create cannot grant {name}; to read it, name it in consume")));
    }
    let check_id = |id: &str| check_length(ErrorCode::InvalidRequest, "a transactional id", id);
    rights.transactional_ids.iter().try_for_each(|id| check_pattern(id, check_id))
}

fn check_level(rights: &Rights, level: FeatureLevel) -> Result<(), Refusal> {
    let needed = FeatureLevel::V2;
    let fields = [
        ("transactionalIds", &rights.transactional_ids),
        ("create", &rights.create),
        ("observe", &rights.observe),
        ("operate", &rights.operate),
    ];
    match fields.iter().find(|(_, names)| level < needed && !names.is_empty()) {
        Some((field, _)) => Err(invalid(format!(
            "{field} needs feature level {needed}, and the cluster is at level {level}"
        ))),
        None => Ok(()),
    }
}

fn check_quota(quota: UserQuota, level: FeatureLevel) -> Result<(), Refusal> {
    let UserQuota { produce_bytes_per_second, consume_bytes_per_second, connections } = quota;
    let needed = FeatureLevel::V2;
    if level < needed && quota.if_any().is_some() {
        let cause =
            format!("quota needs feature level {needed}, and the cluster is at level {level}");
        return Err(invalid(cause));
    }
    check_limits(&[produce_bytes_per_second, consume_bytes_per_second, connections.map(Into::into)])
}

pub(super) fn check_limits(limits: &[Option<u64>]) -> Result<(), Refusal> {
    match limits.contains(&Some(0)) {
        true => Err(invalid("a quota must be above zero; for no limit, leave it out".into())),
        false => Ok(()),
    }
}

pub(super) fn check_pattern(
    pattern: &str,
    check: fn(&str) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    match pattern.strip_suffix('*').unwrap_or(pattern) {
        name if name.contains('*') => {
            Err(invalid(format!("{pattern:?} may have * only at its end")))
        }
        _ if pattern == "*" => Ok(()),
        name => check(name),
    }
}

pub(super) fn invalid(message: String) -> Refusal {
    ErrorCode::InvalidRequest.because(message)
}
