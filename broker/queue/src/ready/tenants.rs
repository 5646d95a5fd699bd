//! The tenants of one priority take turns in a ring. With very many, a turn is slow to come round, so
//! those that have sent only a few records since they last had none also go first, as new flows do in
//! FQ-CoDel.

use std::collections::{HashMap, VecDeque};

use super::quiet_streak::QuietStreak;
use super::shared_lane::SharedLane;
use super::tenant_lane::TenantLane;
use super::{TenantCount, Turn, first_records};
use crate::offset_set::OffsetSet;
use crate::paged::{First, Pages};
use crate::{Lane, Offsets, TenantHash, Urgency, width};

/// A lane that has received more is not quiet.
const QUIET_RECORDS: u64 = 4;

/// A lane's tenant and serial. No tenant stands for the shared lane, which is always there.
type Place = (Option<TenantHash>, u64);

/// A place in `ring` or `quiet` that no longer fits its lane is dropped when it gets to the front.
#[derive(Debug)]
pub(super) struct Tenants {
    records: OffsetSet,
    /// No decision depends on its order.
    lanes: HashMap<TenantHash, TenantLane>,
    last_serial: u64,
    ring: VecDeque<Place>,
    /// How many records the first of the ring has had in its turn.
    served: u64,
    /// By how many records they have received, from one.
    quiet: [VecDeque<Place>; QUIET_RECORDS as usize],
    quiet_lanes: usize,
}

impl Default for Tenants {
    fn default() -> Self {
        Self {
            records: OffsetSet::default(),
            lanes: HashMap::new(),
            last_serial: 0,
            ring: [(None, 0)].into(),
            served: 0,
            quiet: Default::default(),
            quiet_lanes: 0,
        }
    }
}

/// Whether a place is that of a lane which has received so many records, if a number is given.
fn fits(lanes: &HashMap<TenantHash, TenantLane>, place: &Place, received: Option<u64>) -> bool {
    let Some(tenant) = place.0 else { return true };
    let is_same =
        |it: &TenantLane| it.serial == place.1 && received.is_none_or(|n| n == it.received);
    lanes.get(&tenant).is_some_and(is_same)
}

fn is_quiet(records: u64) -> bool {
    (1..=QUIET_RECORDS).contains(&records)
}

impl Tenants {
    pub fn records(&self) -> &OffsetSet {
        &self.records
    }

    pub fn lane_count(&self) -> usize {
        self.lanes.len()
    }

    pub fn has(&self, tenant: TenantHash) -> bool {
        self.lanes.contains_key(&tenant)
    }

    pub fn counts(&self) -> impl Iterator<Item = TenantCount> {
        (self.lanes.iter()).map(|(&tenant, lane)| TenantCount {
            tenant,
            records: lane.records,
            sample: lane.sample,
        })
    }

    pub fn is_quiet_next(&self, shared: &SharedLane, streak: QuietStreak) -> bool {
        streak.may_go_on() && (self.quiet_lanes > 0 || is_quiet(shared.record_count()))
    }

    pub fn insert(
        &mut self,
        offsets: Offsets,
        tenant: TenantHash,
        fell_due: bool,
        pages: &mut Pages,
    ) {
        self.records.insert(offsets.clone());
        let lane = self.lanes.entry(tenant).or_insert_with(|| {
            self.last_serial += 1;
            self.ring.push_back((Some(tenant), self.last_serial));
            TenantLane::new(self.last_serial, offsets.start)
        });
        self.quiet_lanes -= usize::from(is_quiet(lane.received));
        lane.push(offsets, fell_due, pages);
        if is_quiet(lane.received) {
            self.quiet_lanes += 1;
            self.quiet[lane.received as usize - 1].push_back((Some(tenant), lane.serial));
        }
        // Without workers nothing gets to the front.
        let most = 2 * self.lanes.len() + 16;
        for (places, received) in [&mut self.ring].into_iter().chain(&mut self.quiet).zip(0..) {
            if places.len() > most {
                places.retain(|place| fits(&self.lanes, place, (received > 0).then_some(received)));
            }
        }
    }

    /// Returns how many of the records were here. They are all of `tenant`, if that is given.
    pub fn remove(
        &mut self,
        offsets: Offsets,
        tenant: Option<TenantHash>,
        pages: &mut Pages,
    ) -> u64 {
        let removed = self.records.remove(offsets);
        if let Some(tenant) = tenant.filter(|_| removed > 0)
            && let Some(lane) = self.lanes.get_mut(&tenant)
        {
            lane.records = lane.records.saturating_sub(removed);
            self.first_of(tenant, pages);
        }
        removed
    }

    pub fn next(
        &mut self,
        priority: u8,
        shared: &mut SharedLane,
        streak: QuietStreak,
        wanted: u64,
        pages: &mut Pages,
    ) -> First<Turn> {
        while !self.lanes.is_empty() {
            let urgency = Urgency { priority, is_quiet: self.is_quiet_next(shared, streak) };
            let tenant = match urgency.is_quiet {
                true if is_quiet(shared.record_count()) => None,
                true => self.first_quiet(),
                false => self.first_in_ring(shared),
            };
            let first = match tenant {
                Some(tenant) => self.first_of(tenant, pages),
                None => shared.first(pages),
            };
            let run = match first {
                First::Is(run) => run,
                First::Loading => return First::Loading,
                First::Empty => continue,
            };
            let share = self.share(shared, wanted);
            let left = share.saturating_sub(if urgency.is_quiet { 0 } else { self.served }).max(1);
            let offsets = run.start..run.end.min(run.start.saturating_add_unsigned(left));
            return First::Is(Turn { offsets, lane: Lane { priority, tenant }, urgency, share });
        }
        First::Empty
    }

    pub fn note_served(&mut self, turn: &Turn, records: u64) {
        if !turn.urgency.is_quiet {
            self.served += records;
            if self.served >= turn.share {
                self.end_turn();
            }
        } else if turn.lane.tenant.is_some()
            && let Some(places) = self.quiet.iter_mut().find(|places| !places.is_empty())
        {
            places.rotate_left(1);
        }
    }

    pub fn upcoming(
        &self,
        shared: &SharedLane,
        streak: QuietStreak,
        records: u64,
        pages: &Pages,
    ) -> Vec<Offsets> {
        let quiet = self.quiet.iter().zip(1..).filter(|_| self.is_quiet_next(shared, streak));
        let quiet = quiet
            .flat_map(|(places, n)| places.iter().filter(move |it| fits(&self.lanes, it, Some(n))));
        let shared_first = is_quiet(shared.record_count()).then_some(&(None, 0));
        let ring = self.ring.iter().filter(|place| fits(&self.lanes, place, None));
        let share = self.share(shared, records);
        let (mut found, mut seen, mut left) = (Vec::new(), OffsetSet::default(), records);
        for (tenant, _) in
            shared_first.into_iter().chain(quiet).chain(ring).take(2 * records as usize)
        {
            if left == 0 {
                break;
            }
            let runs: Vec<_> = match tenant {
                Some(it) => {
                    first_records(self.lanes[it].upcoming(&self.records, pages), share.min(left))
                        .collect()
                }
                None => first_records(shared.upcoming(pages), share.min(left)).collect(),
            };
            for run in runs {
                if !seen.contains(run.start) {
                    left -= width(&run);
                    seen.insert(run.clone());
                    found.push(run);
                }
            }
        }
        found
    }

    pub fn clear(self, pages: &mut Pages) {
        self.lanes.into_values().for_each(|lane| lane.clear(pages));
    }

    fn share(&self, shared: &SharedLane, wanted: u64) -> u64 {
        (wanted / (self.lanes.len() as u64 + u64::from(!shared.is_empty())).max(1)).max(1)
    }

    fn end_turn(&mut self) {
        self.ring.rotate_left(1);
        self.served = 0;
    }

    /// There must be some lane.
    fn first_in_ring(&mut self, shared: &SharedLane) -> Option<TenantHash> {
        loop {
            match self.ring[0] {
                (None, _) if shared.is_empty() => self.end_turn(),
                place if fits(&self.lanes, &place, None) => return place.0,
                _ => {
                    self.ring.pop_front();
                    self.served = 0;
                }
            }
        }
    }

    fn first_quiet(&mut self) -> Option<TenantHash> {
        self.quiet.iter_mut().zip(1..).find_map(|(places, received)| {
            while places.pop_front_if(|place| !fits(&self.lanes, place, Some(received))).is_some() {
            }
            places.front()?.0
        })
    }

    /// Forgets a lane that turns out to be empty.
    fn first_of(&mut self, tenant: TenantHash, pages: &mut Pages) -> First<Offsets> {
        let first =
            self.lanes.get_mut(&tenant).map_or(First::Empty, |it| it.first(&self.records, pages));
        if first == First::Empty
            && let Some(lane) = self.lanes.remove(&tenant)
        {
            self.quiet_lanes -= usize::from(is_quiet(lane.received));
            lane.clear(pages);
        }
        first
    }
}
