use std::sync::Arc;

use guichet_model::Refusal;

use super::within;
use crate::limits::MAX_USERS;
use crate::{Metadata, User, stored};

impl Metadata {
    pub(super) fn declare_user(&mut self, declaration: stored::DeclareUser) -> Result<(), Refusal> {
        let stored::DeclareUser { name, ownership, credentials, rights, quota, sqs_secret } =
            declaration;
        let ownership = ownership.unwrap_or_default();
        match self.users.get(name.as_str()) {
            Some(user) => ownership.check(Some(&user.owner), &format!("user {name}"))?,
            None => within(MAX_USERS, self.users.len() + 1, "users")?,
        }
        let user = User {
            name: name.into(),
            owner: ownership.owner.unwrap_or_default(),
            credentials,
            declared_rights: rights.unwrap_or_default().into(),
            quota: quota.unwrap_or_default(),
            generation: self.index,
            sqs_secret,
            ..User::default()
        };
        let user = user.confined(&self.tenants);
        Arc::make_mut(&mut self.users).insert(user.name.clone(), Arc::new(user));
        Ok(())
    }

    pub(super) fn release_user(&mut self, release: &stored::ReleaseUser) {
        let name = release.name.as_str();
        if self.users.get(name).is_some_and(|user| user.owner.uid == release.owner_uid) {
            Arc::make_mut(&mut self.users).remove(name);
        }
    }
}
