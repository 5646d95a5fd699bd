//! What a seed brings about on purpose, because random faults seldom would. It goes by the number, so
//! that CI's seeds have each. The details are drawn from the seed, and the random faults come too.

pub mod deep_queue;
pub mod deposed_leader;
pub mod duplicates;
pub mod durability;
pub mod flipped_length;
pub mod limits;
pub mod rejection;
pub mod restore;
pub mod unreachable_letters;
pub mod waiting_jobs;
pub mod wake_ups;
pub mod wiped_voter;

use std::sync::OnceLock;

static SCENARIO: OnceLock<Scenario> = OnceLock::new();

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Scenario {
    Plain,
    /// Jobs that inflate to more than a volume are all rejected.
    CompressedRejects,
    /// Jobs that fit on a volume once, but not twice, are all rejected.
    BulkyRejects,
    RestoredCopies,
    /// The same, and the older copies surely go on before the newest comes back.
    OlderCopiesFirst,
    FlippedLength,
    Durability,
    DeposedLeader,
    WipedVoter,
    WakeUps,
    UnreachableLetters,
    WaitingJobs,
}

impl Scenario {
    pub fn of(seed: u64) -> Self {
        match seed % 16 {
            1 => Self::CompressedRejects,
            9 => Self::BulkyRejects,
            3 | 11 if seed % 32 < 16 => Self::OlderCopiesFirst,
            3 | 11 => Self::RestoredCopies,
            5 | 13 => Self::FlippedLength,
            // The others are over before the random faults begin, so long runs need them less.
            _ if seed % 32 >= 16 => Self::Plain,
            0 | 8 => Self::Durability,
            2 | 10 => Self::DeposedLeader,
            4 | 12 => Self::WipedVoter,
            6 | 14 => Self::WakeUps,
            7 => Self::UnreachableLetters,
            _ => Self::WaitingJobs,
        }
    }

    pub fn choose(self) {
        SCENARIO.set(self).unwrap();
    }

    /// A run can bear the loss of one disk's data, and these spend that themselves.
    pub fn destroys_data(self) -> bool {
        self.restores_copies() || matches!(self, Self::FlippedLength | Self::WipedVoter)
    }

    pub fn restores_copies(self) -> bool {
        matches!(self, Self::RestoredCopies | Self::OlderCopiesFirst)
    }

    /// How long the random faults go on. Less after a prologue, so that no seed takes much longer.
    pub fn faults_ms(self) -> i64 {
        match self {
            Self::Durability
            | Self::DeposedLeader
            | Self::WipedVoter
            | Self::WakeUps
            | Self::UnreachableLetters
            | Self::WaitingJobs => 8_000,
            _ => 12_000,
        }
    }

    /// Whether [`duplicates`] follows the random faults, in a cluster whose level allows it.
    pub fn ends_with_duplicates(self) -> bool {
        matches!(self, Self::Plain | Self::WakeUps | Self::DeposedLeader)
    }

    /// Likewise for [`deep_queue`].
    pub fn ends_with_a_deep_queue(self) -> bool {
        matches!(self, Self::WaitingJobs | Self::UnreachableLetters)
    }

    /// The same for [`limits`].
    pub fn ends_with_limits(self) -> bool {
        matches!(self, Self::Durability | Self::WipedVoter)
    }

    pub fn has_small_disks(self) -> bool {
        matches!(self, Self::CompressedRejects | Self::BulkyRejects)
    }
}

pub fn scenario() -> Scenario {
    *SCENARIO.get().unwrap()
}
