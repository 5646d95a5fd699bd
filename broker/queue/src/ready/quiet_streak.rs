use crate::Urgency;

/// How many deliveries in a row one priority has given to quiet tenants alone. It outlasts their lanes,
/// or tenants that come one at a time would starve the records that have none.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct QuietStreak {
    deliveries: u8,
    /// Whether all that the current delivery has had was for being quiet.
    was_only_quiet: Option<bool>,
}

impl QuietStreak {
    pub fn may_go_on(self) -> bool {
        self.deliveries < Urgency::MAX_QUIET_STREAK
    }

    pub fn note_served(&mut self, urgency: Urgency) {
        *self.was_only_quiet.get_or_insert(true) &= urgency.is_quiet;
    }

    pub fn end_delivery(&mut self) {
        if let Some(was_only_quiet) = self.was_only_quiet.take() {
            self.deliveries = if was_only_quiet { self.deliveries + 1 } else { 0 };
        }
    }
}
