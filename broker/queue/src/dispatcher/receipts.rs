//! Deliveries to workers that have no session, as those of SQS. Such a worker gets a [`Receipt`] for
//! each record, which any later leader honours.

use guichet_model::{Now, Offset};

use super::{Acquired, Dispatcher, LogView};
use crate::keys::Keys;
use crate::locks::Lock;
use crate::{DurableLock, Holder, Lane, Ledger, Offsets, Outcome};

/// How long one delivery may last, however often its lock is changed.
pub const MAX_DURABLE_LOCK_MS: u64 = 12 * 3_600_000;

/// One delivery of one record. The caller must see to it that a worker cannot alter it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub offset: Offset,
    pub epoch: u64,
    /// This one included.
    pub deliveries: u16,
    pub lane: Lane,
    /// The Unix time of this delivery.
    pub since_ms: i64,
}

impl Receipt {
    fn is_for(&self, lock: &Lock) -> bool {
        lock.holder.is_none()
            && (lock.deliveries, lock.since_unix_ms) == (self.deliveries, self.since_ms)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReceiptFault {
    /// The record is settled or given up, or a seek or a reset has moved the group.
    Gone,
    /// A later delivery has the record, or it cannot be held any more.
    Superseded,
    /// The delivery would last longer than [`MAX_DURABLE_LOCK_MS`].
    TooLong,
    /// Ask again once what is decided has been applied.
    Committing,
}

impl Dispatcher {
    /// Replaces the locks of an acquisition by durable ones. The records may go out once the next
    /// change is applied.
    pub fn lock_durably(
        &mut self,
        ledger: &Ledger,
        holder: &Holder,
        acquired: &[Acquired],
        lock_ms: u64,
        now: Now,
    ) -> Vec<Receipt> {
        let (mut receipts, since_ms) = (Vec::new(), now.unix_ms);
        for &Acquired { ref offsets, deliveries, closes } in acquired {
            for part in self.locks.held_by(|it| it == holder, offsets.clone()).collect::<Vec<_>>() {
                self.locks.take_first(&part);
                receipts.extend(part.clone().map(|offset| {
                    let lane = self.lanes_out.within(offset..offset + 1).next();
                    let lane = lane.map_or(Lane::PLAIN, |(_, lane)| lane);
                    Receipt { offset, epoch: ledger.epoch, deliveries, lane, since_ms }
                }));
                let until_ms = now.plus_ms(lock_ms).unix_ms;
                let lock = DurableLock { deliveries, closes, since_ms, until_ms, key: None };
                self.decide_lock(part, lock, now);
            }
        }
        receipts
    }

    /// Accepts the record, also after its lock has ended: its job is done all the same.
    pub fn accept_receipt(
        &mut self,
        ledger: &Ledger,
        log: LogView,
        receipt: &Receipt,
    ) -> Result<(), ReceiptFault> {
        let record = self.check_receipt(ledger, log, receipt)?;
        // A member would have all its acknowledgements refused, and a key would have two jobs running.
        let is_in_use =
            |lock: &Lock| lock.holder.is_some() || (self.ordered && !receipt.is_for(lock));
        if self.locks.within(record.clone()).any(|(_, lock)| is_in_use(lock)) {
            return Err(ReceiptFault::Superseded);
        }
        match self.locks.take_first(&record) {
            Some(_) => self.decide(record, Outcome::Accepted),
            None => self.discard(&[(record, ())].into_iter().collect(), Outcome::Accepted, false),
        }
        Ok(())
    }

    /// Lets the lock end `lock_ms` from now. One that has ended is taken up again, as the same try,
    /// unless the record has gone out since.
    pub fn change_receipt(
        &mut self,
        ledger: &Ledger,
        log: LogView,
        receipt: &Receipt,
        lock_ms: u64,
        now: Now,
    ) -> Result<(), ReceiptFault> {
        let record = self.check_receipt(ledger, log, receipt)?;
        let &Receipt { offset, deliveries, lane, since_ms, .. } = receipt;
        // In whole seconds, or a worker could never ask for the full time.
        let held_s = u64::try_from(now.unix_ms - since_ms).unwrap_or(0) / 1_000;
        if lock_ms > 0 && held_s * 1_000 + lock_ms > MAX_DURABLE_LOCK_MS {
            return Err(ReceiptFault::TooLong);
        }
        let held = self.locks.within(record.clone()).next().map(|(_, lock)| lock.clone());
        let (_, tries) = ledger.open.within(record.clone()).next().ok_or(ReceiptFault::Gone)?;
        match held {
            Some(lock) if receipt.is_for(&lock) => {
                self.locks.take_first(&record);
                if lock_ms == 0 {
                    self.decide(record, self.released(offset, &lock, now));
                    return Ok(());
                }
            }
            None if tries.deliveries == deliveries && lock_ms == 0 => return Ok(()),
            None if tries.deliveries == deliveries && self.could_go_out(offset) => {
                self.ready.remove(record.clone(), &mut self.pages);
                self.lanes_out.insert(record.clone(), lane);
            }
            _ => return Err(ReceiptFault::Superseded),
        }
        let (closes, until_ms) = (tries.closes, now.plus_ms(lock_ms).unix_ms);
        let lock = DurableLock { deliveries, closes, since_ms, until_ms, key: None };
        self.decide_lock(record, lock, now);
        Ok(())
    }

    /// For a new leader, before it admits any record.
    pub(super) fn restore_durable_locks(&mut self, ledger: &Ledger, now: Now) {
        for (offsets, lock) in ledger.durable_locks.held.iter() {
            for (&offset, record) in ledger.redriven.range(offsets.clone()) {
                self.lanes_out.insert(offset..offset + 1, record.lane);
            }
            self.hold_durably(offsets, lock, now);
        }
        if self.ordered {
            let held = ledger.durable_locks.held.iter();
            self.keys = Keys::with_turns(held.filter_map(|(at, lock)| Some((at.start, lock.key?))));
        }
    }

    fn check_receipt(
        &self,
        ledger: &Ledger,
        log: LogView,
        &Receipt { offset, epoch, .. }: &Receipt,
    ) -> Result<Offsets, ReceiptFault> {
        if epoch != ledger.epoch || !(0..log.end).contains(&offset) || !ledger.open.contains(offset)
        {
            Err(ReceiptFault::Gone)
        } else if self.committing.contains(offset) {
            Err(ReceiptFault::Committing)
        } else {
            Ok(offset..offset + 1)
        }
    }

    fn could_go_out(&self, offset: Offset) -> bool {
        self.locks.record_count() < self.policy.max_in_flight
            && self.ready.sets().any(|(_, set)| set.contains(offset))
    }

    /// Adds their keys to the lock.
    fn decide_lock(&mut self, offsets: Offsets, lock: DurableLock, now: Now) {
        self.hold_durably(offsets.clone(), lock, now);
        self.pending_locks.note_decided(offsets.clone());
        for offset in offsets {
            let lock = DurableLock { key: self.keys.turn_of(offset), ..lock };
            self.unproposed.push(offset..offset + 1, Outcome::Locked(lock));
        }
    }

    fn hold_durably(&mut self, offsets: Offsets, lock: DurableLock, now: Now) {
        let DurableLock { deliveries, closes, since_ms: since_unix_ms, until_ms, .. } = lock;
        let since_ms = now.uptime_ms.saturating_add_signed((since_unix_ms - now.unix_ms).min(0));
        // An earlier leader's clock may have been far ahead.
        let deadline_ms = now.uptime_at(until_ms).min(now.uptime_ms + MAX_DURABLE_LOCK_MS);
        self.delivered_end = self.delivered_end.max(offsets.end);
        let lock = Lock { holder: None, deliveries, closes, since_ms, since_unix_ms, deadline_ms };
        self.locks.insert(offsets, lock);
    }
}
