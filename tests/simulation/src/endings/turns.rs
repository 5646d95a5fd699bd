//! The tenants of one partition and priority take turns, under one leader, in replies of one job.

use std::collections::{BTreeMap, BTreeSet};

/// A tenant with more jobs than this is not quiet.
pub const QUIET_JOBS: usize = 4;
/// So many replies in a row may be for quiet tenants.
const QUIET_STREAK: usize = 4;

/// The jobs without one count as a tenant too.
pub type Tenant = Option<usize>;

/// What there was to choose from.
#[derive(Default)]
pub struct Choice {
    /// How many jobs each tenant surely had that could go out.
    pub available: BTreeMap<Tenant, usize>,
    /// Those of them that are surely quiet.
    pub quiet: BTreeSet<Tenant>,
    /// All that may have had any.
    pub possible: BTreeSet<Tenant>,
}

#[derive(Default)]
pub struct Turns(BTreeMap<Tenant, Wait>);

/// Since a tenant was last served, or was first known to have work.
struct Wait {
    /// The most tenants that can be before it.
    rivals: usize,
    replies: usize,
    backlogs_served: BTreeSet<Tenant>,
    last_was_backlog: bool,
}

impl Turns {
    pub fn check(&mut self, served: Tenant, choice: &Choice) {
        let has_backlog = choice.available.get(&served).is_some_and(|jobs| *jobs > QUIET_JOBS);
        self.0.retain(|tenant, _| *tenant != served && choice.available.contains_key(tenant));
        for &tenant in choice.available.keys().filter(|it| **it != served) {
            let wait = self.0.entry(tenant).or_insert_with(|| Wait {
                rivals: choice.possible.len(),
                replies: 0,
                backlogs_served: BTreeSet::new(),
                last_was_backlog: false,
            });
            assert!(
                !has_backlog || wait.backlogs_served.insert(served),
                "out of turn: tenant {served:?} was served twice while {tenant:?} waited"
            );
            assert!(
                !(has_backlog && wait.last_was_backlog && choice.quiet.contains(&tenant)),
                "behind a backlog: quiet tenant {tenant:?} waited for two turns of busy ones"
            );
            (wait.replies, wait.last_was_backlog) = (wait.replies + 1, has_backlog);
            let Wait { replies, rivals, .. } = *wait;
            assert!(
                replies <= (rivals + 1) * (QUIET_STREAK + 1),
                "starved: tenant {tenant:?} waited {replies} replies, as one of {rivals} tenants"
            );
        }
    }
}
