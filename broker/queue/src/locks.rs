use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use guichet_model::Offset;

use crate::{Name, Offsets, width};

/// A member, and the fetch in which it took some records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub member: Name,
    /// Rises with each fetch of the group on this broker, and so tells one session from the next.
    pub fetch: u64,
}

#[derive(Clone, Debug)]
pub struct Lock {
    /// `None` for a durable lock, which is held by whoever has the receipt.
    pub holder: Option<Holder>,
    /// This one included.
    pub deliveries: u16,
    pub closes: u8,
    pub since_ms: u64,
    /// Tells it from a delivery that had the same count, before a replay or a redrive.
    pub since_unix_ms: i64,
    pub deadline_ms: u64,
}

/// The records that workers hold. Times are uptime.
#[derive(Debug, Default)]
pub struct Locks {
    by_end: BTreeMap<Offset, (Offset, Lock)>,
    /// The deadline and end of each entry of `by_end`.
    deadlines: BTreeSet<(u64, Offset)>,
    records: u64,
    durable_records: u64,
}

impl Locks {
    pub fn record_count(&self) -> u64 {
        self.records
    }

    /// The records whose locks end with this leader.
    pub fn transient_count(&self) -> u64 {
        self.records - self.durable_records
    }

    pub fn within(&self, bounds: Offsets) -> impl Iterator<Item = (Offsets, &Lock)> {
        self.by_end
            .range((Excluded(bounds.start), Unbounded))
            .map(move |(&end, (start, lock))| (bounds.start.max(*start)..end.min(bounds.end), lock))
            .take_while(|(part, _)| !part.is_empty())
    }

    pub fn held_by(
        &self,
        is_wanted: impl Fn(&Holder) -> bool,
        bounds: Offsets,
    ) -> impl Iterator<Item = Offsets> {
        self.within(bounds)
            .filter(move |(_, lock)| lock.holder.as_ref().is_some_and(&is_wanted))
            .map(|(part, _)| part)
    }

    /// The lock that ends first, and when.
    pub fn earliest(&self) -> Option<(Offsets, u64)> {
        self.deadlines.first().map(|&(deadline_ms, end)| (self.by_end[&end].0..end, deadline_ms))
    }

    /// When each lock ends and how many records it has, the earliest first.
    pub fn deadlines(&self) -> impl Iterator<Item = (u64, u64)> {
        self.deadlines.iter().map(|&(at_ms, end)| (at_ms, width(&(self.by_end[&end].0..end))))
    }

    /// None of these offsets may be held.
    pub fn insert(&mut self, offsets: Offsets, lock: Lock) {
        if !offsets.is_empty() {
            self.records += width(&offsets);
            self.durable_records += if lock.holder.is_none() { width(&offsets) } else { 0 };
            self.deadlines.insert((lock.deadline_ms, offsets.end));
            self.by_end.insert(offsets.end, (offsets.start, lock));
        }
    }

    /// Unlocks the lowest held range within `bounds`.
    pub fn take_first(&mut self, bounds: &Offsets) -> Option<(Offsets, Lock)> {
        let (&end, &(start, _)) = self.by_end.range((Excluded(bounds.start), Unbounded)).next()?;
        let part = start.max(bounds.start)..end.min(bounds.end);
        if part.is_empty() {
            return None;
        }
        let (_, lock) = self.by_end.remove(&end)?;
        self.deadlines.remove(&(lock.deadline_ms, end));
        self.records -= width(&(start..end));
        self.durable_records -= if lock.holder.is_none() { width(&(start..end)) } else { 0 };
        self.insert(start..part.start, lock.clone());
        self.insert(part.end..end, lock.clone());
        Some((part, lock))
    }
}
