use crate::proto::QueueFigures;

/// Why a group's `rateLimit` or `maxInFlight` keeps workers from records that are available.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    InFlight,
    Rate,
    LostLocks,
    Coordinator,
}

impl Limit {
    pub const ALL: [Self; 4] = [Self::InFlight, Self::Rate, Self::LostLocks, Self::Coordinator];

    /// In the figures and the metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::InFlight => "max_in_flight",
            Self::Rate => "rate_limit",
            Self::LostLocks => "lost_locks",
            Self::Coordinator => "coordinator",
        }
    }

    pub fn note(self) -> &'static str {
        match self {
            Self::InFlight => "at its maxInFlight",
            Self::Rate => "at its rateLimit",
            Self::LostLocks => {
                "at its maxInFlight, which counts the jobs of a lost broker or leader for one lockDuration"
            }
            Self::Coordinator => {
                "its limits wait for its coordinator, which is new or does not answer"
            }
        }
    }
}

impl QueueFigures {
    pub fn limit(&self) -> Option<Limit> {
        Limit::ALL.into_iter().find(|it| self.limited_by.as_deref() == Some(it.name()))
    }
}
