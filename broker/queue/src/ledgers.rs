use std::collections::BTreeMap;
use std::sync::Arc;

use guichet_model::Offset;

use crate::{Change, Command, Holes, Ledger, Marked, Name, Offsets, Outcome, Settlement};

/// The replicated state of every share group that reads one partition.
///
/// A clone shares the ledgers, and a later change copies only the part that it touches. So a
/// checkpoint can be taken under a lock and encoded outside it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ledgers {
    pub(crate) groups: BTreeMap<Name, Arc<Ledger>>,
    pub(crate) marked: Marked,
}

/// What a command did, as far as the leader's dispatcher must follow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Applied {
    Nothing,
    /// The ledger is new, reset, adopted or gone. Its dispatcher is void.
    Replaced,
    /// Records may be open again, in the same epoch.
    Reopened,
    Settled,
    Redriven(Vec<Offset>),
}

impl Ledgers {
    pub fn get(&self, group: &str) -> Option<&Ledger> {
        self.groups.get(group).map(Arc::as_ref)
    }

    /// Keeps all that a ledger has now. A change then frees none of it, which is what takes time in a
    /// rewind, and the caller can do that later.
    pub fn keep(&self, group: &str) -> Option<Arc<Ledger>> {
        self.groups.get(group).cloned()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Ledger)> {
        self.groups.iter().map(|(group, ledger)| (group, &**ledger))
    }

    pub fn marked(&self) -> Marked {
        self.marked
    }

    /// To be called as a batch that has headers of our own is applied.
    pub fn mark(&mut self, offsets: Offsets) {
        self.marked.add(offsets, || self.groups.values().map(|it| it.start).min().unwrap_or(0));
    }

    /// To be called as a marker is applied, so that it is in no backlog. A group that goes back
    /// over one settles it when a fetch gets there.
    pub fn pass_marker(&mut self, offset: Offset) {
        let marker = [Settlement { offsets: offset..offset + 1, outcome: Outcome::Marker }];
        self.groups.values_mut().for_each(|ledger| Arc::make_mut(ledger).settle(&marker, None));
    }

    /// Applies the command at `index` of the partition's log.
    pub fn apply(&mut self, index: u64, command: &Command) -> Applied {
        let group = command.group.as_str();
        match (&command.change, self.groups.get_mut(group).map(Arc::make_mut)) {
            (Change::Settle { epoch, settlements, unreadable }, Some(ledger))
                if ledger.epoch == *epoch =>
            {
                ledger.settle(settlements, *unreadable);
                Applied::Settled
            }
            (Change::Redrive { source, covers, letters }, Some(ledger)) => {
                Applied::Redriven(ledger.redrive(*source, covers, letters))
            }
            (Change::Reset { generation, start }, Some(ledger))
                if ledger.generation == *generation =>
            {
                ledger.reset(index, *start);
                Applied::Replaced
            }
            (Change::Seek { generation, start, holes }, Some(ledger))
                if ledger.generation == *generation =>
            {
                ledger.seek(index, *start);
                ledger.holes = *holes;
                Applied::Replaced
            }
            (Change::Replay { generation, start, holes }, Some(ledger))
                if ledger.generation == *generation =>
            {
                ledger.replay(*start);
                ledger.holes.add(*holes);
                Applied::Reopened
            }
            (Change::Backfill { generation, start, unless_moved, holes }, Some(ledger))
                if ledger.generation == *generation =>
            {
                let changed = ledger.backfill(*start, *unless_moved);
                if !changed {
                    return Applied::Nothing;
                }
                ledger.holes.add(*holes);
                Applied::Reopened
            }
            (Change::Adopt { generation, orphan }, Some(ledger))
                if ledger.generation == *orphan =>
            {
                ledger.generation = *generation;
                Applied::Replaced
            }
            (
                Change::Open { generation, start, .. } | Change::Reset { generation, start },
                ledger,
            ) if ledger.as_ref().is_none_or(|ledger| ledger.generation < *generation) => {
                let holes = match command.change {
                    Change::Open { holes, .. } => holes,
                    _ => Holes::NONE,
                };
                let ledger = Ledger::new(*generation, index, *start, holes);
                self.groups.insert(group.into(), Arc::new(ledger));
                Applied::Replaced
            }
            (Change::Close { generation }, Some(ledger)) if ledger.generation <= *generation => {
                self.groups.remove(group);
                Applied::Replaced
            }
            _ => Applied::Nothing,
        }
    }
}
