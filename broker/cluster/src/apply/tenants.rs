use std::sync::Arc;

use crate::{Metadata, Tenant, Tenants, User, stored};

impl Metadata {
    /// No topic or group changes, so a tenant that is removed keeps its data.
    pub(super) fn declare_tenants(&mut self, declaration: stored::DeclareTenants) {
        let tenants: Tenants = declaration.tenants.into_iter().map(Tenant::from).collect();
        let before = std::mem::replace(&mut self.tenants, Arc::new(tenants));
        for user in self.users.clone().values() {
            if user.tenant.as_ref().is_some_and(|it| before.get(it) != self.tenants.get(it)) {
                let user = User::clone(user).confined(&self.tenants);
                Arc::make_mut(&mut self.users).insert(user.name.clone(), Arc::new(user));
            }
        }
    }
}
