//! What follows a seed's random faults: job headers, transactions, tenants, receipts, triage or a backup, on new topics.
//! Each ending begins on a sound cluster, where its checks can be strict, and then brings faults of its own.

mod backup;
mod depth;
mod due_order;
mod expiry;
mod lanes;
mod member;
mod quota;
mod receipts;
mod sender;
mod tenancy;
mod transactions;
mod triage;
mod turns;

use std::future::pending;

use futures::FutureExt;

use crate::clients::Partition;
use crate::scenarios::Scenario;
use crate::world::{broker_count, now_ms};
use crate::{administrator, nemesis, random};

/// How long a sound cluster may take over what it has been given.
const PATIENCE_MS: i64 = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Ending {
    Lanes,
    Expiry,
    Depth,
    Transactions,
    Orphans,
    Tenancy,
    Receipts,
    Triage,
    Backup,
}

impl Ending {
    pub fn after(scenario: Scenario) -> Option<Self> {
        match scenario {
            Scenario::WaitingJobs | Scenario::OlderCopiesFirst => Some(Self::Lanes),
            Scenario::UnreachableLetters | Scenario::RestoredCopies => Some(Self::Expiry),
            Scenario::WipedVoter => Some(Self::Depth),
            Scenario::Plain | Scenario::WakeUps | Scenario::DeposedLeader => {
                Some(Self::Transactions)
            }
            Scenario::FlippedLength => Some(Self::Triage),
            // It loses a replica, and this scenario has damaged no other.
            Scenario::CompressedRejects => Some(Self::Orphans),
            Scenario::BulkyRejects => Some(Self::Receipts),
            Scenario::Durability => Some(Self::Tenancy),
        }
    }

    pub async fn run(self) {
        set_clocks_right();
        match self {
            Self::Lanes => lanes::run().await,
            Self::Expiry => expiry::run().await,
            Self::Depth => {
                due_order::run().await;
                depth::run().await;
            }
            Self::Transactions => transactions::run().await,
            Self::Orphans => transactions::orphans::run().await,
            Self::Tenancy => {
                tenancy::run().await;
                administrator::until_healthy().await;
                quota::run().await;
            }
            Self::Receipts => receipts::run().await,
            Self::Triage => triage::run().await,
            Self::Backup => backup::run().boxed().await,
        }
    }
}

fn set_clocks_right() {
    (0..broker_count()).for_each(|id| nemesis::set_clock(id, 0));
}

async fn fail_over(partition: Partition) {
    nemesis::kill(partition.ask_for_leader().await, random::pause(200..2_500)).await;
}

/// Waits until nothing is missing, and else fails with what is.
async fn expect_soon(missing: impl Fn() -> Option<String>) {
    expect_within(PATIENCE_MS, missing).await;
}

async fn expect_within(patience_ms: i64, missing: impl Fn() -> Option<String>) {
    let deadline_ms = now_ms() + patience_ms;
    while let Some(missing) = missing() {
        assert!(now_ms() < deadline_ms, "{missing}");
        random::pause(50..100).await;
    }
}

/// Ends with `main`, wherever `background` then is.
async fn beside<T>(background: impl Future, main: impl Future<Output = T>) -> T {
    tokio::select! {
        biased;
        result = main => result,
        never = async { (background.await, pending().await).1 } => never,
    }
}
