//! Which of a group's queues have records, so that a fetch need not look at all its partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use guichet_model::{LogId, TopicPartition};
use guichet_queue::Urgency;

type Tier = BTreeMap<TopicPartition, LogId>;

/// As the shards last said. One that has since run out may still be here.
#[derive(Default)]
pub(super) struct Ready {
    /// None is empty, and a partition is in one at most.
    tiers: BTreeMap<Urgency, Tier>,
}

/// A ready partition, and the urgency under which a scan found it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub urgency: Urgency,
    pub partition: TopicPartition,
}

impl Ready {
    pub fn is_empty(&self) -> bool {
        self.tiers.is_empty()
    }

    pub fn len(&self) -> usize {
        self.tiers.values().map(Tier::len).sum()
    }

    pub fn get(&self, partition: TopicPartition) -> Option<LogId> {
        self.tiers.values().find_map(|tier| tier.get(&partition)).copied()
    }

    /// The most urgent first.
    pub fn iter(&self) -> impl Iterator<Item = (&TopicPartition, &LogId)> {
        self.tiers.values().rev().flatten()
    }

    pub fn insert(&mut self, partition: TopicPartition, log: LogId, urgency: Urgency) {
        self.remove(partition);
        self.tiers.entry(urgency).or_default().insert(partition, log);
    }

    pub fn remove(&mut self, partition: TopicPartition) {
        self.tiers.retain(|_, tier| tier.remove(&partition).is_none() || !tier.is_empty());
    }
}

/// Goes through a session's ready partitions, the most urgent first. It borrows nothing between its
/// steps, so it may meet a partition again whose urgency has fallen.
#[derive(Clone, Copy, Debug)]
pub struct Scan {
    woken_for: Option<TopicPartition>,
    /// Or a stream of quiet tenants on some partitions would starve the other partitions.
    quiet_last: bool,
    round: Option<Round>,
}

/// Goes once through a tier, from some start round to the one before it.
#[derive(Clone, Copy, Debug)]
struct Round {
    urgency: Urgency,
    from: Bound<TopicPartition>,
    start: Option<TopicPartition>,
    has_wrapped: bool,
}

impl Scan {
    pub(super) fn new(woken_for: Option<TopicPartition>, quiet_last: bool) -> Self {
        Self { woken_for, quiet_last, round: None }
    }

    pub(super) fn next(
        &mut self,
        ready: &Ready,
        wanted: &BTreeSet<TopicPartition>,
        starts: &BTreeMap<Urgency, TopicPartition>,
    ) -> Option<(Place, LogId)> {
        let rank = |it: Urgency| (it.priority, it.is_quiet != self.quiet_last);
        loop {
            if let Some(round) = &mut self.round
                && let Some(tier) = ready.tiers.get(&round.urgency)
                && let Some((partition, log)) = round.next(tier, wanted)
            {
                return Some((Place { urgency: round.urgency, partition }, log));
            }
            let is_left = |it: Urgency| self.round.is_none_or(|last| rank(it) < rank(last.urgency));
            let left = ready.tiers.iter().filter(|(urgency, _)| is_left(**urgency));
            let (&urgency, tier) = left.max_by_key(|(urgency, _)| rank(**urgency))?;
            let start =
                self.woken_for.filter(|it| tier.contains_key(it)).or(starts.get(&urgency).copied());
            let from = start.map_or(Unbounded, Included);
            self.round = Some(Round { urgency, from, start, has_wrapped: false });
        }
    }
}

impl Round {
    fn next(
        &mut self,
        tier: &Tier,
        wanted: &BTreeSet<TopicPartition>,
    ) -> Option<(TopicPartition, LogId)> {
        let mut found = first_in_both(tier, wanted, self.from);
        if found.is_none() && !std::mem::replace(&mut self.has_wrapped, true) {
            self.from = Unbounded;
            found = first_in_both(tier, wanted, self.from);
        }
        let (partition, log) =
            found.filter(|(it, _)| !self.has_wrapped || Some(*it) < self.start)?;
        self.from = Excluded(partition);
        Some((partition, log))
    }
}

/// Each side skips the other's gaps.
fn first_in_both(
    ready: &Tier,
    wanted: &BTreeSet<TopicPartition>,
    mut from: Bound<TopicPartition>,
) -> Option<(TopicPartition, LogId)> {
    loop {
        let (&partition, &log) = ready.range((from, Unbounded)).next()?;
        match *wanted.range(partition..).next()? {
            next if next == partition => return Some((partition, log)),
            next => from = Included(next),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(partition: i32) -> TopicPartition {
        TopicPartition { topic: Default::default(), partition }
    }

    fn visited(ready: &Ready, mut scan: Scan, starts: &[(Urgency, i32)]) -> Vec<i32> {
        let wanted = [0, 2, 3, 4, 7, 8].map(at).into();
        let starts = starts.iter().map(|&(urgency, start)| (urgency, at(start))).collect();
        let found = std::iter::from_fn(|| scan.next(ready, &wanted, &starts));
        found.map(|(place, _)| place.partition.partition).collect()
    }

    #[test]
    fn a_scan_visits_once_each_partition_that_is_both_ready_and_wanted() {
        let mut ready = Ready::default();
        [1, 2, 4, 6, 7].into_iter().for_each(|it| ready.insert(at(it), LogId(9), Urgency::PLAIN));
        let from = |start| visited(&ready, Scan::new(None, false), &[(Urgency::PLAIN, start)]);
        assert_eq!([0, 4, 5, 9].map(from), [[2, 4, 7], [4, 7, 2], [7, 2, 4], [2, 4, 7]]);
        assert_eq!(visited(&ready, Scan::new(Some(at(4)), false), &[]), [4, 7, 2]);
    }

    #[test]
    fn a_scan_goes_by_priority_and_then_to_quiet_tenants_unless_they_had_their_share() {
        let (mut ready, plain) = (Ready::default(), Urgency::PLAIN);
        let (quiet, high) = (Urgency { is_quiet: true, ..plain }, Urgency { priority: 9, ..plain });
        for (partition, urgency) in
            [(7, plain), (0, plain), (2, plain), (3, quiet), (4, high), (7, high)]
        {
            ready.insert(at(partition), LogId(9), urgency);
        }
        let starts = [(plain, 1), (high, 5)];
        assert_eq!(visited(&ready, Scan::new(None, false), &starts), [7, 4, 3, 2, 0]);
        assert_eq!(visited(&ready, Scan::new(Some(at(0)), true), &starts), [7, 4, 0, 2, 3]);
    }
}
