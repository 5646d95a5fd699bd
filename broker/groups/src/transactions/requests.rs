//! What producers, participants and the clock do to a transactional id.

use guichet_model::{ErrorCode, Marker, Now, ProducerEpoch, Refusal};

use super::table::{Head, Identity, Index};
use super::{Ending, Participant, State, Table, Transaction, TransactionChange, Transactions};
use crate::limits::{MAX_TRANSACTION_BYTES, MAX_TRANSACTIONAL_ID_BYTES, SLICE_ITEMS, check_length};
use crate::stored::{self, Change};
use crate::{ActiveCoordinator, Output};

/// Only markers have this epoch. Its producer goes on under a new id.
const EXHAUSTED_EPOCH: i32 = i16::MAX as i32;
/// A full coordinator forgets an id early to make room, if it has been idle for so long.
const MIN_IDLE_MS: i64 = 3_600_000;
/// Deadlines follow the wall clock, which may jump.
const LONGEST_SLEEP_MS: u64 = 10_000;

/// What became of a request. Unless it is done, the caller makes it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt<T> {
    Done(T),
    /// The markers of the id's last transaction are being written.
    AwaitsMarkers,
    /// It must come with a producer id that nobody has had.
    NeedsProducerId,
}

#[derive(Clone, Copy, Debug)]
pub struct Init {
    /// What a producer that goes on after an error has now. One that starts has nothing.
    pub current: Option<ProducerEpoch>,
    pub timeout_ms: i32,
    pub max_timeout_ms: i32,
}

/// What an enrolment may do for participants that are not part of the transaction yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Begin {
    /// Nothing: an older client enrols them itself, before it writes.
    Never,
    /// They are being written to, in the second version of the protocol.
    Implicitly,
    /// An older client asks, on this connection. A later connection has a higher number.
    OnConnection(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct End {
    pub producer: ProducerEpoch,
    pub commits: bool,
    /// As the second version of the protocol does.
    pub raises_epoch: bool,
    pub connection: u64,
}

/// What a participant is to do with a transaction that it still has open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The coordinator will send a marker.
    Unfinished,
    /// It is sending one that commits.
    Committing,
    /// It will send none. This is the one that it would have sent.
    Ended(Marker),
}

/// The transactions of a leading coordinator, at one instant.
pub struct ActiveTransactions<'a> {
    state: &'a mut Transactions,
    output: &'a mut Output,
    term: u64,
    now: Now,
}

impl ActiveCoordinator<'_> {
    pub fn transactions(&mut self) -> ActiveTransactions<'_> {
        let leader = &mut *self.leader;
        let (state, output) = (&mut leader.transactions, &mut leader.output);
        ActiveTransactions { state, output, term: leader.term, now: self.now }
    }
}

impl ActiveTransactions<'_> {
    /// Takes over from another leader, which may not have written all its markers.
    pub(crate) fn load(&mut self, table: &Table) {
        self.state.table = table.clone();
        table.prepared.keys().for_each(|(_, id)| self.send_markers(id));
        self.set_timer();
    }

    pub fn table(&self) -> &Table {
        &self.state.table
    }

    /// Fences whoever had the id, and aborts what that producer left open.
    pub fn init(
        &mut self,
        id: &str,
        Init { current, timeout_ms, max_timeout_ms }: Init,
        new_producer_id: Option<i64>,
    ) -> Result<Attempt<ProducerEpoch>, Refusal> {
        check_length("The transactional id", id)?;
        if !(1..=max_timeout_ms).contains(&timeout_ms) {
            return Err(ErrorCode::InvalidTransactionTimeout.because(format!(
                "The timeout is {timeout_ms} ms, and transaction.max.timeout.ms is {max_timeout_ms}."
            )));
        }
        let current = current.map(Identity::from);
        let mut head = match self.table().get(id).map(|it| it.head) {
            None => {
                self.make_room()?;
                let producer = Identity { id: -1, epoch: EXHAUSTED_EPOCH };
                Head { producer, ..Head::default() }
            }
            Some(head)
                if current.is_some_and(|it| it != head.producer) && current != head.previous =>
            {
                return Err(fenced());
            }
            Some(head) if head.state().is_prepared() => return Ok(Attempt::AwaitsMarkers),
            Some(head) if head.state() == State::Ongoing => {
                self.abort(id, head, current);
                return Ok(Attempt::AwaitsMarkers);
            }
            Some(head) => head,
        };
        let is_retry = current.is_some() && current == head.previous;
        let producer = if is_retry { head.producer } else { raised(head.producer) };
        let Some(producer) = usable(producer, new_producer_id) else {
            return Ok(Attempt::NeedsProducerId);
        };
        head.set_state(State::Empty);
        self.save(
            id,
            Head { producer, previous: current, timeout_ms, started_ms: None, ..head },
            &[],
        );
        Ok(Attempt::Done(producer.into()))
    }

    /// Returns the number of the transaction that has all these participants.
    pub fn enrol(
        &mut self,
        id: &str,
        producer: ProducerEpoch,
        participants: &[Participant],
        begin: Begin,
    ) -> Result<Attempt<u64>, Refusal> {
        let transaction = self.table().get(id).ok_or_else(unknown_producer)?;
        let mut head = transaction.head;
        check_current(&head, producer)?;
        if head.state().is_prepared() {
            // An older client's write is late, and would join the next transaction if it waited.
            return if begin == Begin::Never {
                Err(not_added())
            } else {
                Ok(Attempt::AwaitsMarkers)
            };
        }
        let joining = participants.iter().filter(|it| transaction.participants.get(*it).is_none());
        let joining = Vec::from_iter(joining.cloned());
        if joining.is_empty() {
            return Ok(Attempt::Done(head.number));
        }
        if begin == Begin::Never {
            return Err(not_added());
        }
        self.check_room(transaction, &joining)?;
        if head.state() != State::Ongoing {
            head.set_state(State::Ongoing);
            // A coordinator that went back to an older copy uses no number again, as it uses no term.
            head.number = (head.number + 1).max(self.term << u32::BITS);
            (head.previous, head.started_ms) = (None, Some(self.now.unix_ms));
            if let Begin::OnConnection(connection) = begin {
                self.state.begun_on.insert(id.into(), connection);
            }
        }
        self.save(id, head, &joining);
        Ok(Attempt::Done(head.number))
    }

    /// Decides, and returns what the producer is from now on. The markers follow.
    pub fn end(
        &mut self,
        id: &str,
        end: End,
        new_producer_id: Option<i64>,
    ) -> Result<Attempt<ProducerEpoch>, Refusal> {
        let mut head = self.table().get(id).ok_or_else(unknown_producer)?.head;
        let (state, sender) = (head.state(), Identity::from(end.producer));
        let is_repeated = state.outcome() == Some(end.commits);
        if head.previous == Some(sender) && state != State::Empty {
            // A timeout may have raised the epoch, which only the second version can be told.
            match (is_repeated, end.raises_epoch) {
                (true, true) => return Ok(self.hand_out(id, head, new_producer_id)),
                (true, false) if end.commits => return Ok(Attempt::Done(end.producer)),
                // As after a timeout. Streams goes on from this code, and dies of the next.
                (false, true) if end.commits => return Err(fenced()),
                (false, true) => return Err(ended_otherwise(state)),
                _ => {}
            }
        }
        check_current(&head, end.producer)?;
        match state {
            State::Ongoing => self.check_not_late(id, end)?,
            _ if is_repeated && !end.raises_epoch => return Ok(Attempt::Done(end.producer)),
            _ if end.commits || !end.raises_epoch => return Err(ended_otherwise(state)),
            _ if state.is_prepared() => return Ok(Attempt::AwaitsMarkers),
            // A write that the producer gave up on may be on its way, and the new epoch fences it.
            _ => {}
        }
        head.marked_as = sender;
        if end.raises_epoch {
            (head.marked_as, head.previous) = (raised(sender), Some(sender));
            let Some(producer) = usable(head.marked_as, new_producer_id) else {
                return Ok(Attempt::NeedsProducerId);
            };
            head.producer = producer;
        }
        head.set_state(match (state, end.commits) {
            (State::Ongoing, true) => State::PrepareCommit,
            (State::Ongoing, false) => State::PrepareAbort,
            _ => State::CompleteAbort,
        });
        self.save(id, head, &[]);
        Ok(Attempt::Done(head.producer.into()))
    }

    /// Every participant has stored the marker of this transaction.
    pub fn complete(&mut self, id: &str, number: u64) {
        let Some(mut head) = self.table().get(id).map(|it| it.head) else { return };
        if head.number == number && head.state().is_prepared() {
            let commits = head.state() == State::PrepareCommit;
            head.set_state(if commits { State::CompleteCommit } else { State::CompleteAbort });
            self.save(id, head, &[]);
        }
    }

    /// `aborts` is an administrator's wish to end it, which a decided transaction does not follow.
    pub fn fate(
        &mut self,
        id: &str,
        (producer, number): (ProducerEpoch, u64),
        aborts: bool,
    ) -> Fate {
        let head = self.table().get(id).map(|it| it.head).filter(|it| it.number == number);
        let state = head.map_or(State::Empty, |it| it.state());
        if let Some(head) = head.filter(|_| aborts && state == State::Ongoing) {
            self.abort(id, head, Some(head.producer));
        }
        let (commits, coordinator_epoch) = (state == State::CompleteCommit, self.epoch());
        match state {
            State::Ongoing | State::PrepareAbort => Fate::Unfinished,
            State::PrepareCommit => Fate::Committing,
            _ => Fate::Ended(Marker { producer, number, commits, coordinator_epoch }),
        }
    }

    /// Aborts overdue transactions and forgets idle ids, a slice at a time. Returns the ids that timed out.
    pub fn run_timers(&mut self, idle_ms: i64) -> Vec<String> {
        let (now_ms, mut timed_out) = (self.now.unix_ms, Vec::new());
        for _ in 0..SLICE_ITEMS {
            if let Some(id) = first_until(&self.table().ongoing, now_ms) {
                let head = self.table().get(&id).expect("an index has only known ids").head;
                self.abort(&id, head, Some(head.producer));
                timed_out.push(id);
            } else if let Some(id) = first_until(&self.table().idle, now_ms.saturating_sub(idle_ms))
            {
                self.change(&id, TransactionChange::new(None, []));
            } else {
                self.set_timer();
                return timed_out;
            }
        }
        self.state.wake_at = Some(0);
        timed_out
    }

    /// Under a raised epoch, so that its producer cannot take the next transaction for this one.
    fn abort(&mut self, id: &str, mut head: Head, previous: Option<Identity>) {
        let producer = raised(head.producer);
        head.set_state(State::PrepareAbort);
        self.save(id, Head { producer, marked_as: producer, previous, ..head }, &[]);
    }

    /// The producer's identity, which is replaced first if an abort has exhausted it.
    fn hand_out(&mut self, id: &str, head: Head, new_id: Option<i64>) -> Attempt<ProducerEpoch> {
        let Some(producer) = usable(head.producer, new_id) else { return Attempt::NeedsProducerId };
        if producer != head.producer {
            self.save(id, Head { producer, ..head }, &[]);
        }
        Attempt::Done(producer.into())
    }

    /// An older client's requests do not say which transaction they mean. But one that retried an
    /// EndTxn did so on a new connection, and began its next transaction there.
    fn check_not_late(&self, id: &str, end: End) -> Result<(), Refusal> {
        if !end.raises_epoch && self.state.begun_on.get(id).is_some_and(|it| end.connection < *it) {
            return Err(ErrorCode::CoordinatorNotAvailable
                .because("The open transaction was begun on a newer connection."));
        }
        Ok(())
    }

    fn make_room(&mut self) -> Result<(), Refusal> {
        let idle_since_ms = self.now.unix_ms - MIN_IDLE_MS;
        for _ in 0..SLICE_ITEMS {
            if self.table().bytes < MAX_TRANSACTIONAL_ID_BYTES {
                break;
            }
            let id = first_until(&self.table().idle, idle_since_ms).ok_or_else(full)?;
            self.change(&id, TransactionChange::new(None, []));
        }
        Ok(())
    }

    fn check_room(
        &self,
        transaction: &Transaction,
        joining: &[Participant],
    ) -> Result<(), Refusal> {
        let bytes: usize = joining.iter().map(Participant::bytes).sum();
        if transaction.participant_bytes + bytes > MAX_TRANSACTION_BYTES {
            return Err(ErrorCode::PolicyViolation.because(format!(
                "The partitions and groups of one transaction may take {MAX_TRANSACTION_BYTES} bytes."
            )));
        }
        // Ids alone may fill the first half. Participants leave as their transactions end.
        if self.table().bytes > 2 * MAX_TRANSACTIONAL_ID_BYTES {
            return Err(ErrorCode::CoordinatorLoadInProgress
                .because("The coordinator has too many open transactions."));
        }
        Ok(())
    }

    fn save(&mut self, id: &str, head: Head, joining: &[Participant]) {
        let was_prepared = self.table().get(id).is_some_and(|it| it.state().is_prepared());
        let head = Head { updated_ms: self.now.unix_ms, ..head };
        self.change(id, TransactionChange::new(Some(head), joining));
        if head.state().is_prepared() && !was_prepared {
            self.state.begun_on.remove(id);
            self.send_markers(id);
        }
        self.set_timer();
    }

    fn change(&mut self, id: &str, change: TransactionChange) {
        let entry = Change { group_id: id.into(), transaction: Some(change), ..Change::default() };
        self.output.changes.push(stored::encode(&entry));
        entry.transaction.into_iter().for_each(|change| self.state.table.apply(id, change));
    }

    fn send_markers(&mut self, id: &str) {
        let transaction = self.table().get(id).expect("a prepared transaction is stored");
        let Head { marked_as, number, .. } = transaction.head;
        let marker = Marker {
            producer: marked_as.into(),
            number,
            commits: transaction.state() == State::PrepareCommit,
            coordinator_epoch: self.epoch(),
        };
        let participants = transaction.participants().cloned().collect();
        self.output.endings.push(Ending { transactional_id: id.into(), marker, participants });
    }

    fn set_timer(&mut self) {
        let deadline = self.table().ongoing.keys().next().map(|(at, _)| self.now.uptime_at(*at));
        self.state.wake_at = deadline.map(|at| at.min(self.now.uptime_ms + LONGEST_SLEEP_MS));
    }

    fn epoch(&self) -> i32 {
        i32::try_from(self.term).unwrap_or(i32::MAX)
    }
}

fn first_until(index: &Index, time: i64) -> Option<String> {
    index.keys().next().filter(|(at, _)| *at <= time).map(|(_, id)| id.to_string())
}

fn raised(producer: Identity) -> Identity {
    Identity { epoch: (producer.epoch + 1).min(EXHAUSTED_EPOCH), ..producer }
}

/// `None` if it is exhausted, and there is no new id.
fn usable(producer: Identity, new_id: Option<i64>) -> Option<Identity> {
    match producer.epoch {
        EXHAUSTED_EPOCH => new_id.map(|id| Identity { id, epoch: 0 }),
        _ => Some(producer),
    }
}

fn check_current(head: &Head, producer: ProducerEpoch) -> Result<(), Refusal> {
    if Identity::from(producer) == head.producer && head.producer.epoch != EXHAUSTED_EPOCH {
        Ok(())
    } else if producer.id == head.producer.id || head.previous == Some(producer.into()) {
        Err(fenced())
    } else {
        Err(unknown_producer())
    }
}

fn fenced() -> Refusal {
    ErrorCode::ProducerFenced
        .because("Another producer has taken this transactional id, or the transaction timed out.")
}

fn not_added() -> Refusal {
    ErrorCode::TransactionAbortable
        .because("The producer has not added this to a transaction that is open.")
}

fn unknown_producer() -> Refusal {
    ErrorCode::InvalidProducerIdMapping
        .because("The transactional id has expired, or belongs to another producer id.")
}

fn ended_otherwise(state: State) -> Refusal {
    ErrorCode::InvalidTxnState.because(format!("The transaction is in the state {}.", state.name()))
}

fn full() -> Refusal {
    ErrorCode::PolicyViolation.because(format!(
        "The coordinator holds its maximum of {MAX_TRANSACTIONAL_ID_BYTES} bytes of transactional \
         ids, all used within the last hour. Have producers use their ids again."
    ))
}
