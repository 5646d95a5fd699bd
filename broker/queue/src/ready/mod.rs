//! The records that may go out, and which goes next: by priority, then the tenants in turn, then offset
//! or due time.

mod due_order;
mod quiet_streak;
mod shared_lane;
mod tenant_lane;
mod tenants;

use guichet_model::Offset;

use self::quiet_streak::QuietStreak;
use self::shared_lane::SharedLane;
use self::tenants::Tenants;
use crate::offset_set::OffsetSet;
use crate::paged::{First, Pages};
use crate::{Lane, Offsets, TenantHash, Urgency, width};

/// How many pairs of a tenant and a priority one queue tells apart. The rest count as having no tenant.
pub const MAX_TENANT_LANES: usize = 250_000;

/// The records whose turn it is.
#[derive(Clone, Debug)]
pub struct Turn {
    pub offsets: Offsets,
    pub lane: Lane,
    pub urgency: Urgency,
    /// How many records the lane may have before the next one does.
    share: u64,
}

/// The ready records of one tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TenantCount {
    pub tenant: TenantHash,
    pub records: u64,
    /// One of its latest records, which has its name.
    pub sample: Offset,
}

#[derive(Debug, Default)]
pub struct Ready {
    /// The priorities that were ever used, highest first.
    levels: Vec<Level>,
}

#[derive(Debug, Default)]
struct Level {
    priority: u8,
    shared: SharedLane,
    /// Only while it has records.
    tenants: Option<Box<Tenants>>,
    streak: QuietStreak,
    /// Records that left a tenant's lane unseen, and that it may still count.
    miscounted: u64,
}

impl Level {
    fn sets(&self) -> impl Iterator<Item = &OffsetSet> {
        self.shared.sets().into_iter().chain(self.tenants.as_ref().map(|it| it.records()))
    }

    fn is_empty(&self) -> bool {
        self.shared.is_empty() && self.tenants.is_none()
    }

    fn urgency(&self) -> Urgency {
        let is_quiet =
            self.tenants.as_ref().is_some_and(|it| it.is_quiet_next(&self.shared, self.streak));
        Urgency { priority: self.priority, is_quiet }
    }

    fn remove(&mut self, offsets: Offsets, of: Option<TenantHash>, pages: &mut Pages) {
        let removed = self.tenants.as_mut().map_or(0, |it| it.remove(offsets.clone(), of, pages));
        self.miscounted += if of.is_none() { removed } else { 0 };
        if let Some(tenants) = self.tenants.take_if(|it| it.records().is_empty()) {
            self.miscounted = 0;
            tenants.clear(pages);
        }
        if removed < width(&offsets) {
            self.shared.remove(offsets, pages);
        }
    }
}

impl Ready {
    /// Each record is in one of them, which comes with its priority.
    pub fn sets(&self) -> impl Iterator<Item = (u8, &OffsetSet)> {
        self.levels.iter().flat_map(|level| level.sets().map(|set| (level.priority, set)))
    }

    pub fn record_count(&self) -> u64 {
        self.sets().map(|(_, set)| set.offset_count()).sum()
    }

    pub fn first_from(&self, from: Offset) -> Option<Offset> {
        self.sets().filter_map(|(_, set)| set.first_from(from)).min()
    }

    pub fn urgency(&self) -> Option<Urgency> {
        self.levels.iter().find(|level| !level.is_empty()).map(Level::urgency)
    }

    /// A tenant comes once for each of its priorities.
    pub fn tenant_counts(&self) -> impl Iterator<Item = TenantCount> {
        self.tenants().flat_map(Tenants::counts)
    }

    pub fn has_too_many_tenants(&self) -> bool {
        self.tenants().map(Tenants::lane_count).sum::<usize>() >= MAX_TENANT_LANES
    }

    /// By how much the counts by tenant are too high, at most.
    pub fn miscounted(&self) -> u64 {
        self.levels.iter().map(|it| it.miscounted).sum()
    }

    pub fn insert(&mut self, offsets: Offsets, lane: Lane, pages: &mut Pages) {
        self.push(offsets, lane, false, pages);
    }

    /// For records whose delay has just ended. They keep the order in which they come here.
    pub fn insert_due(&mut self, offsets: Offsets, lane: Lane, pages: &mut Pages) {
        self.push(offsets, lane, true, pages);
    }

    fn push(&mut self, offsets: Offsets, lane: Lane, fell_due: bool, pages: &mut Pages) {
        let has_room = lane.tenant.is_some() && !self.has_too_many_tenants();
        let at = self.levels.partition_point(|level| level.priority > lane.priority);
        if self.levels.get(at).is_none_or(|level| level.priority != lane.priority) {
            self.levels.insert(at, Level { priority: lane.priority, ..Level::default() });
        }
        let Level { shared, tenants, .. } = &mut self.levels[at];
        match lane.tenant.filter(|it| has_room || tenants.as_ref().is_some_and(|all| all.has(*it)))
        {
            Some(tenant) => {
                tenants.get_or_insert_default().insert(offsets, tenant, fell_due, pages)
            }
            None => shared.push(offsets, fell_due, pages),
        }
    }

    /// `wanted` is how many records the whole delivery may have, which the tenants share.
    pub fn next(&mut self, wanted: u64, pages: &mut Pages) -> First<Turn> {
        let Some(level) = self.levels.iter_mut().find(|level| !level.is_empty()) else {
            return First::Empty;
        };
        match &mut level.tenants {
            Some(tenants) => {
                tenants.next(level.priority, &mut level.shared, level.streak, wanted, pages)
            }
            None => level.shared.first(pages).map(|offsets| {
                let lane = Lane { priority: level.priority, tenant: None };
                Turn { offsets, lane, urgency: level.urgency(), share: u64::MAX }
            }),
        }
    }

    /// Takes the first records of the turn that [`next`](Self::next) has just given.
    pub fn take(&mut self, turn: &Turn, offsets: Offsets, pages: &mut Pages) {
        if let Some(Level { tenants, streak, .. }) = self.level(turn.lane) {
            streak.note_served(turn.urgency);
            tenants.iter_mut().for_each(|it| it.note_served(turn, width(&offsets)));
        }
        self.remove_from(turn.lane, offsets, pages);
    }

    pub fn end_delivery(&mut self) {
        self.levels.iter_mut().for_each(|it| it.streak.end_delivery());
    }

    pub fn remove_from(&mut self, lane: Lane, offsets: Offsets, pages: &mut Pages) {
        match self.level(lane) {
            Some(level) if lane.tenant.is_some() => level.remove(offsets, lane.tenant, pages),
            Some(level) => level.shared.remove(offsets, pages),
            None => {}
        }
    }

    /// For records whose lanes are not known.
    pub fn remove(&mut self, offsets: Offsets, pages: &mut Pages) {
        self.levels.iter_mut().for_each(|level| level.remove(offsets.clone(), None, pages));
    }

    /// About the next records, in the order of their turns.
    pub fn upcoming(&self, records: u64, pages: &Pages) -> Vec<Offsets> {
        let (mut found, mut left) = (Vec::new(), records);
        for level in &self.levels {
            let runs = match &level.tenants {
                Some(tenants) => tenants.upcoming(&level.shared, level.streak, left, pages),
                None => first_records(level.shared.upcoming(pages), left).collect(),
            };
            left -= runs.iter().map(width).sum::<u64>();
            found.extend(runs);
        }
        found
    }

    fn level(&mut self, lane: Lane) -> Option<&mut Level> {
        self.levels.iter_mut().find(|level| level.priority == lane.priority)
    }

    fn tenants(&self) -> impl Iterator<Item = &Tenants> {
        self.levels.iter().filter_map(|level| level.tenants.as_deref())
    }
}

/// The runs, as far as they have so many records.
fn first_records(
    runs: impl Iterator<Item = Offsets>,
    mut left: u64,
) -> impl Iterator<Item = Offsets> {
    runs.map_while(move |run| {
        let taken = width(&run).min(left);
        left -= taken;
        (taken > 0).then(|| run.start..run.start.saturating_add_unsigned(taken))
    })
}
