use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use bytes::Bytes;
use guichet_model::{ErrorCode, Now, Refusal};

use crate::classic::{Answer, Ticket};
use crate::consumer::AssignmentJob;
use crate::expiry::Cursor;
use crate::feed::Feed;
use crate::group::Group;
use crate::lending::Loans;
use crate::limits::MAX_STORED_BYTES;
use crate::pending::EndedTransactions;
use crate::store::Store;
use crate::stored::{self, Checkpoint, FormatError};
use crate::transactions::{Ending, Transactions};
use crate::{ActiveCoordinator, Applied, Catalog};

/// The groups of one coordinator log, on one replica.
///
/// The caller's duties on the leader, after each use of [`Self::serve`]:
/// 1. Propose the changes of [`Self::take_output`], in order and leaving none out.
/// 2. Hold back every result and answer until all changes taken so far are applied.
/// 3. For a result that no change of its own vouches for, such as fetched offsets, also have a
///    quorum confirm the leadership.
/// 4. Run each job of the output, and give its result to [`ActiveCoordinator::finish_job`].
/// 5. Write the markers of each ending once the changes are applied, and then complete its transaction.
///
/// A request that needs an up-to-date assignment has a `prepare_` call, which may return a job.
/// The caller then waits until that job is finished and prepares again, [`MAX_JOB_WAITS`] times
/// at most, before it makes the request itself.
///
/// [`MAX_JOB_WAITS`]: crate::consumer::MAX_JOB_WAITS
#[derive(Default)]
pub struct Coordinator {
    store: Store,
    role: Role,
}

#[derive(Default)]
enum Role {
    #[default]
    Follower,
    /// Leads the log, and loads its groups once the catalog has reached `index`.
    AwaitingCatalog {
        term: u64,
        index: u64,
    },
    /// Has only some of its groups yet.
    Loading(Leader),
    Leader(Leader),
}

/// The leader's soft state.
#[derive(Default)]
pub(crate) struct Leader {
    pub term: u64,
    pub jobs_started: u64,
    pub groups: BTreeMap<String, Group>,
    /// The uptime at which each group next wants to look at its deadlines.
    pub timers: BTreeSet<(u64, String)>,
    /// Set while a pass over the offsets is under way.
    pub expiry: Option<Cursor>,
    pub transactions: Transactions,
    pub ended: EndedTransactions,
    pub output: Output,
}

#[derive(Debug, Default)]
pub struct Output {
    /// Log entries, for [`Coordinator::apply`] on every replica.
    pub changes: Vec<Bytes>,
    /// For the joins and syncs that were waiting.
    pub answers: Vec<(Ticket, Answer)>,
    pub jobs: Vec<AssignmentJob>,
    pub endings: Vec<Ending>,
}

impl Coordinator {
    pub fn restore(checkpoint: &[u8]) -> Result<Self, FormatError> {
        let mut store = Store::default();
        let Checkpoint { groups, feed } = stored::decode(checkpoint)?;
        for change in groups {
            store.apply(change);
        }
        store.feed = feed.map(Feed::restore);
        Ok(Self { store, role: Role::Follower })
    }

    /// Takes what is applied so far, cheaply. Calling the result encodes it as a checkpoint, which
    /// takes time and needs no lock.
    pub fn snapshot(&self) -> impl FnOnce() -> Bytes + Send + use<> {
        let store = self.store.clone();
        move || stored::encode(&store.checkpoint())
    }

    pub fn applied(&self) -> Applied {
        Applied(self.store.clone())
    }

    /// Rises with each change that a reader of the feed would see.
    pub fn feed_position(&self) -> Option<i64> {
        self.store.feed.as_ref().map(|feed| feed.end)
    }

    pub fn apply(&mut self, change: &[u8]) -> Result<(), FormatError> {
        self.store.apply(stored::decode(change)?);
        Ok(())
    }

    /// To be called once every entry of earlier leaders is applied. No `term` is used twice.
    pub fn lead(&mut self, term: u64) {
        self.role = Role::AwaitingCatalog { term, index: self.store.catalog_index };
    }

    /// The catalog has every change that was made before [`Self::lead`], whatever its index. That
    /// can be lower than a stored one after the metadata was recovered from a lone survivor.
    pub fn trust_catalog(&mut self) {
        if let Role::AwaitingCatalog { index, .. } = &mut self.role {
            *index = 0;
        }
    }

    /// Forgets all that was not applied. Waiting tickets are never answered. The result is the
    /// working copy of the groups, which takes time to drop.
    pub fn resign(&mut self) -> impl Send + use<> {
        mem::take(&mut self.role)
    }

    /// A new leader loads one slice of its groups in each call, and refuses until it has all.
    pub fn serve<'a>(
        &'a mut self,
        catalog: &'a dyn Catalog,
        now: Now,
    ) -> Result<ActiveCoordinator<'a>, Refusal> {
        let full = self.store.bytes >= MAX_STORED_BYTES;
        // With older metadata than its predecessor, a leader would take a new topic for a deleted
        // one, revoke its partitions and drop its offsets.
        if let Role::AwaitingCatalog { term, index } = self.role
            && catalog.index() >= index
        {
            self.role = Role::Loading(Leader { term, ..Leader::default() });
        }
        if let Role::Loading(leader) = &mut self.role
            && (ActiveCoordinator { leader, catalog, now, full }).load(&self.store)
        {
            self.role = Role::Leader(mem::take(leader));
        }
        match &mut self.role {
            Role::Follower => Err(ErrorCode::NotCoordinator
                .because("This broker is not the coordinator of the group.")),
            Role::Loading(_) => Err(ErrorCode::CoordinatorLoadInProgress
                .because("The coordinator is loading its groups.")),
            Role::AwaitingCatalog { .. } => Err(ErrorCode::CoordinatorLoadInProgress
                .because("The coordinator is catching up with the cluster's metadata.")),
            Role::Leader(leader) => Ok(ActiveCoordinator { leader, catalog, now, full }),
        }
    }

    /// It leads, and will serve once the catalog has caught up.
    pub fn awaits_catalog(&self) -> bool {
        matches!(self.role, Role::AwaitingCatalog { .. })
    }

    /// As far as they are applied.
    pub fn loans(&self, group_id: &str) -> Option<&Loans> {
        self.store.loans.get(&group_id.to_owned())
    }

    pub fn all_loans(&self) -> impl Iterator<Item = (&String, &Loans)> {
        self.store.loans.iter()
    }

    /// The log entries that remove the loans of groups without a limit.
    pub fn end_loans(&self, is_limited: impl Fn(&str) -> bool, catalog_index: u64) -> Vec<Bytes> {
        let ended = self.store.loans.iter().filter(|(id, _)| !is_limited(id));
        ended.map(|(id, _)| Loans::default().change(id, catalog_index)).collect()
    }

    pub fn take_output(&mut self) -> Output {
        match &mut self.role {
            Role::Leader(leader) => mem::take(&mut leader.output),
            _ => Output::default(),
        }
    }

    /// The uptime at which to call [`Self::serve`] and [`ActiveCoordinator::run_timers`]. It is 0
    /// between the slices of a walk.
    pub fn next_timer(&self) -> Option<u64> {
        match &self.role {
            Role::Loading(_) | Role::Leader(Leader { expiry: Some(_), .. }) => Some(0),
            Role::Leader(Leader { timers, transactions, .. }) => {
                timers.first().map(|(at, _)| *at).into_iter().chain(transactions.wake_at).min()
            }
            _ => None,
        }
    }
}
