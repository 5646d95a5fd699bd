//! The replicas of one shard: starting and stopping them, and what a caller has one of them do.

mod disk;
mod freeze;
mod inputs;
mod queries;
mod walks;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use guichet_log::{Log, Recovered};
use guichet_model::{LogId, ReplicaId};

use crate::campaigns::Campaigns;
use crate::checkpoint::UnreadableCheckpoint;
use crate::doubt::Doubt;
use crate::io::{DecodedState, Event, Outbox, Output, ProposeError};
use crate::members::Target;
use crate::peers::Peers;
use crate::replica::{Replica, Surroundings, term_of_clock};
use crate::schedule::{Pace, Schedule, Walk};
use crate::{Counters, Moment};

/// How often [`Replicas::tick`] must be called. Ticks that were missed must not be made up for.
pub const TICK: Duration = Duration::from_millis(50);

pub(crate) const fn ticks(ms: u64) -> u64 {
    ms / TICK.as_millis() as u64
}

/// After any call, take [`next_event`](Self::next_event) until there is none, then
/// [`take_outputs`](Self::take_outputs). No call works on more than a slice of the logs, so
/// [`advance`](Self::advance) must follow for as long as it [`has_backlog`](Self::has_backlog).
pub struct Replicas {
    replicas: BTreeMap<LogId, Box<Replica>>,
    schedule: Schedule,
    /// Those that may have something to write, send or apply.
    touched: BTreeSet<LogId>,
    /// Those that wanted a handover at their last tick.
    to_hand_over: BTreeSet<LogId>,
    broker: Broker,
    /// Set while the disk is full.
    room_for_records: Option<u64>,
    out: Outbox,
}

#[derive(Default)]
struct Broker {
    peers: Peers,
    tick: u64,
    counters: Arc<Counters>,
    stopping: bool,
    doubt: Option<Doubt>,
    /// The tick at which a freeze ends by itself.
    frozen_until: Option<u64>,
}

impl Broker {
    fn around(&self) -> Surroundings<'_> {
        let Self { ref peers, tick, ref counters, stopping, doubt, frozen_until } = *self;
        let is_frozen = frozen_until.is_some();
        Surroundings { peers, tick, moment: counters.latest_moment(), stopping, doubt, is_frozen }
    }
}

impl Default for Replicas {
    fn default() -> Self {
        Self::new(&Arc::default())
    }
}

impl Replicas {
    pub fn new(counters: &Arc<Counters>) -> Self {
        let broker = Broker { counters: Arc::clone(counters), ..Broker::default() };
        let campaigns = Campaigns::new(counters);
        let out = Outbox { counters: Arc::clone(counters), campaigns, ..Outbox::default() };
        let (replicas, schedule, touched, to_hand_over) = Default::default();
        Self { replicas, schedule, touched, to_hand_over, broker, room_for_records: None, out }
    }

    /// Runs a replica from what its files hold, and returns their writer for the disk threads.
    ///
    /// `resumed_at_ms` is the Unix time, unless the log is known to be newer than this process.
    pub fn start(
        &mut self,
        log: LogId,
        recovered: Recovered,
        state: DecodedState,
        resumed_at_ms: Option<i64>,
    ) -> Result<Log, UnreadableCheckpoint> {
        let least_term = resumed_at_ms.map_or(0, term_of_clock);
        let (replica, writer) =
            Replica::start(log, recovered, state, least_term, self.broker.tick, &mut self.out)?;
        let earlier = self.replicas.insert(log, Box::new(replica));
        assert!(earlier.is_none(), "log {log} already has a replica here");
        self.touch(log, |_, _, _| ());
        Ok(writer)
    }

    pub fn stop(&mut self, log: LogId) {
        if let Some(mut replica) = self.replicas.remove(&log) {
            replica.resign(&mut self.out);
            replica.call_off_all_snapshots(&mut self.out);
            self.out.counters.end_write(replica.unsynced_bytes());
            self.out.campaigns.set_running(log, false);
            self.schedule.set_pace(log, Pace::Asleep);
            self.to_hand_over.remove(&log);
        }
    }

    /// Answers [`Event::MembersAhead`] once the target is known to be current.
    pub fn overrule_members(&mut self, log: LogId, epoch: u64) {
        self.touch(log, |replica, _, _| {
            if replica.target.epoch < epoch {
                replica.overruled_epoch = Some(epoch);
            }
        });
    }

    pub fn set_target(&mut self, log: LogId, target: Target) {
        self.touch(log, |replica, around, out| {
            replica.target = target;
            replica.campaign_if_first(around, out);
        });
        self.begin_campaign();
    }

    /// Returns the index that the entry will be applied at, unless [`Event::Resigned`] comes first.
    pub fn propose(&mut self, log: LogId, data: Bytes) -> Result<u64, ProposeError> {
        let bytes = data.len();
        let proposed = self.touch(log, |replica, _, _| replica.propose(data));
        proposed
            .unwrap_or(Err(ProposeError::NotLeader))
            .inspect(|_| self.counters().note_taken(bytes))
    }

    /// Whether this broker is known to have still led the log after `moment`.
    ///
    /// If not, a check is under way, which ends in [`Event::Confirmed`] or [`Event::Resigned`]. Any
    /// commit serves as one, and otherwise all who wait share a round of heartbeats.
    pub fn confirm(&mut self, log: LogId, moment: Moment) -> bool {
        let Some(replica) = self.replicas.get_mut(&log) else { return false };
        let alone = replica.members().voters.len() == 1;
        let Some(leading) = &mut replica.leading else { return false };
        if alone || leading.confirmed >= moment {
            return true;
        }
        leading.wanted = leading.wanted.max(moment);
        self.touch(log, |_, _, _| ());
        false
    }

    /// All of the log has been read back, so any damage has since been trimmed away.
    pub fn note_sound(&mut self, log: LogId, replica: ReplicaId) {
        if self.is_damaged(log, replica) {
            self.touch(log, |it, _, _| it.note_damage(replica, false));
        }
    }

    /// Whether another replica should lead some log, and may be able to.
    pub fn wants_handovers(&self) -> bool {
        !self.to_hand_over.is_empty() || self.schedule.is_under_way(Walk::PrepareToStop)
    }

    /// Not while this broker has begun as many elections as the disks can take.
    pub fn has_room_for_handover(&self) -> bool {
        self.out.campaigns.has_room()
    }

    /// Answers [`Event::HandoverWanted`]. Without room, that comes again at the next tick.
    pub fn hand_over(&mut self, log: LogId) {
        self.touch(log, |replica, around, out| {
            if out.campaigns.has_room() {
                replica.hand_over(around);
                out.campaigns.set_running(log, replica.is_campaigning(around));
            }
        });
    }

    /// Gives the log the next tick, however quiet it is.
    pub fn wake(&mut self, log: LogId) {
        self.touch(log, |_, _, _| ());
    }

    pub fn next_event(&mut self) -> Option<Event> {
        while self.out.events.is_empty() {
            let log = self.touched.pop_first()?;
            if let Some(replica) = self.replicas.get_mut(&log) {
                let around = self.broker.around();
                replica.flush(&around, &mut self.out);
                if !replica.is_campaigning(&around) {
                    self.out.campaigns.set_running(log, false);
                }
            }
        }
        self.out.events.pop_front()
    }

    pub fn take_outputs(&mut self) -> impl Iterator<Item = Output> + '_ {
        self.out.outputs.drain(..)
    }

    fn touch<T>(
        &mut self,
        log: LogId,
        act: impl FnOnce(&mut Replica, &Surroundings, &mut Outbox) -> T,
    ) -> Option<T> {
        let replica = self.replicas.get_mut(&log)?;
        replica.wake(self.broker.tick);
        self.schedule.set_pace(log, Pace::Fast);
        self.touched.insert(log);
        Some(act(replica, &self.broker.around(), &mut self.out))
    }
}
