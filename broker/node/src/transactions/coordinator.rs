//! What only the coordinator of a transactional id answers.

use std::time::Duration;

use guichet_groups::transactions::{
    ActiveTransactions, Attempt, Begin, End, Fate, Init, Participant, Table, Transaction,
};
use guichet_model::{Enrolment, ErrorCode, ProducerEpoch, Refusal};
use guichet_shard::Shard;
use guichet_shard::coordinators::not_coordinator;
use tokio::time::{Instant, timeout_at};

use super::Transactions;
use crate::groups::in_time;

/// A request waits so long for the markers of the transaction before. Sent back at once, its client
/// would pause for much longer than they take.
const MARKER_WAIT: Duration = Duration::from_secs(2);

impl Transactions {
    /// `current` is what a producer that goes on after an error has now.
    pub async fn init(
        &self,
        id: &str,
        current: Option<ProducerEpoch>,
        timeout_ms: i32,
    ) -> Result<ProducerEpoch, Refusal> {
        let max_timeout_ms = self.cluster.metadata().settings().transaction_max_timeout_ms;
        let init = Init { current, timeout_ms, max_timeout_ms };
        self.decide(id, |transactions, new_id| transactions.init(id, init, new_id)).await
    }

    /// Returns the transaction's number.
    pub async fn enrol(
        &self,
        id: &str,
        producer: ProducerEpoch,
        participants: &[Participant],
        begin: Begin,
    ) -> Result<u64, Refusal> {
        self.decide(id, |transactions, _| transactions.enrol(id, producer, participants, begin))
            .await
    }

    /// Returns once the decision is committed, with what the producer is from then on.
    pub async fn end(&self, id: &str, end: End) -> Result<ProducerEpoch, Refusal> {
        self.decide(id, |transactions, new_id| transactions.end(id, end, new_id)).await
    }

    pub async fn describe(&self, id: &str) -> Result<Option<Transaction>, Refusal> {
        self.decide(id, |it, _| Ok(Attempt::Done(it.table().get(id).cloned()))).await
    }

    /// Those of the coordinators that this broker leads. As for groups, none may go missing.
    pub async fn tables(&self) -> Result<Vec<Table>, Refusal> {
        let electing =
            || ErrorCode::CoordinatorLoadInProgress.because("A coordinator has no leader.");
        let (metadata, mut tables) = (self.cluster.metadata(), Vec::new());
        for log in metadata.coordinators() {
            if self.cluster.leader(log).ok_or_else(electing)?.broker == self.process.id() {
                let read =
                    self.groups.read_coordinator(log, |it| it.transactions().table().clone());
                tables.push(read.await.map_err(|_| electing())?.0);
            }
        }
        Ok(tables)
    }

    pub(super) async fn fate(&self, open: &Enrolment, aborts: bool) -> Result<Fate, Refusal> {
        let (id, which) = (&open.transactional_id, (open.producer, open.number));
        self.decide(id, |it, _| Ok(Attempt::Done(it.fate(id, which, aborts)))).await
    }

    /// Makes the attempt until it is done. An answer is given once all that it rests on is
    /// committed, and this broker is known to have led since the request came.
    async fn decide<T>(
        &self,
        id: &str,
        attempt: impl Fn(&mut ActiveTransactions, Option<i64>) -> Result<Attempt<T>, Refusal>,
    ) -> Result<T, Refusal> {
        if self.check_available().is_err() {
            self.cluster.catch_up().await;
            self.check_available()?;
        }
        let log = self.cluster.metadata().coordinator_of(id);
        let (deadline, mut new_id) = (Instant::now() + MARKER_WAIT, None);
        loop {
            let (outcome, completed, vouchers) =
                self.shards.coordinators().with(|Shard { logs, machines }, now| {
                    let before = machines.decided(log);
                    let ((outcome, completed), committed) =
                        machines.serve(logs, log, now, |active, term| {
                            let outcome = attempt(&mut active.transactions(), new_id);
                            let waits = matches!(outcome, Ok(Attempt::AwaitsMarkers));
                            (outcome, waits.then(|| term.when_completed(id)))
                        })?;
                    // A commit of its own shows as well as a round of heartbeats that it leads.
                    let is_unvouched = completed.is_none() && machines.decided(log) == before;
                    let confirmed = is_unvouched.then(|| logs.when_confirmed(log));
                    Ok::<_, Refusal>((outcome, completed, [Some(committed), confirmed]))
                })?;
            let answer = match outcome {
                Ok(Attempt::Done(done)) => Ok(done),
                Err(refusal) => Err(refusal),
                Ok(Attempt::NeedsProducerId) => {
                    let reserved = self.partitions.new_producer_id().await;
                    let unavailable =
                        |it: Refusal| ErrorCode::CoordinatorLoadInProgress.because(it.message);
                    new_id = Some(reserved.map_err(unavailable)?);
                    continue;
                }
                Ok(Attempt::AwaitsMarkers) => {
                    let completed = timeout_at(deadline, completed.expect("it was made above"));
                    completed.await.map_err(|_| still_ending())?.map_err(|_| not_coordinator())?;
                    continue;
                }
            };
            for voucher in vouchers.into_iter().flatten() {
                in_time(voucher).await?;
            }
            return answer;
        }
    }
}

fn still_ending() -> Refusal {
    ErrorCode::ConcurrentTransactions
        .because("A partition or a group has yet to store the end of the transaction before.")
}
