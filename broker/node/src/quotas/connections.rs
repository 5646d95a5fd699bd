//! Who holds how many of a broker's connections.

use std::collections::BTreeMap;
use std::sync::Arc;

use guichet_cluster::User;
use guichet_model::{ErrorCode, Refusal};

/// Of all the clients of one broker.
pub const MAX_CONNECTIONS: usize = 10_000;

#[derive(Default)]
pub(super) struct Connections {
    by_user: BTreeMap<Arc<str>, usize>,
    pub by_tenant: BTreeMap<Arc<str>, usize>,
    total: usize,
}

impl Connections {
    pub fn open(&mut self, user: &User) -> Result<(), Refusal> {
        let refuse = |cause: String| Err(ErrorCode::PolicyViolation.because(cause));
        let held = self.by_user.get(&user.name).copied().unwrap_or(0);
        if let Some(quota) = user.quota.connections.filter(|it| held >= *it as usize) {
            let name = &user.name;
            return refuse(format!(
                "user {name} has its quota of {quota} connections to this broker"
            ));
        }
        if let Some(tenant) = &user.tenant {
            // So however many tenants are greedy, each leaves as many as it takes.
            let held = self.by_tenant.get(tenant).copied().unwrap_or(0);
            if held >= MAX_CONNECTIONS.saturating_sub(self.total) {
                return refuse(format!(
                    "the tenant {tenant} has {held} connections to this broker, which has no more than that left"
                ));
            }
            self.by_tenant.insert(tenant.clone(), held + 1);
        }
        self.by_user.insert(user.name.clone(), held + 1);
        self.total += 1;
        Ok(())
    }

    pub fn close(&mut self, user: &User) {
        let tenant = user.tenant.as_ref().map(|it| (&mut self.by_tenant, it));
        for (counts, name) in tenant.into_iter().chain([(&mut self.by_user, &user.name)]) {
            if let Some(held @ 2..) = counts.remove(name) {
                counts.insert(name.clone(), held - 1);
            }
        }
        self.total -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_greedy_tenant_leaves_half_of_what_it_found() {
        let mut connections = Connections::default();
        let users = ["a", "b", "c"].map(|it| User {
            name: it.into(),
            tenant: Some(it.into()),
            ..User::default()
        });
        let held = users
            .each_ref()
            .map(|user| (0..).take_while(|_| connections.open(user).is_ok()).count());
        assert_eq!(held, [5_000, 2_500, 1_250]);
        for (user, held) in users.iter().zip(held) {
            (0..held).for_each(|_| connections.close(user));
        }
        assert!(connections.by_user.is_empty() && connections.by_tenant.is_empty());
    }
}
