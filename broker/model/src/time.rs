/// The time as a state machine is told it. No state machine reads a clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// Since this process started; never jumps. For locks, sessions and other soft state.
    pub uptime_ms: u64,
    /// Since the Unix epoch. For times that are stored or that clients see.
    pub unix_ms: i64,
}

impl Now {
    #[must_use]
    pub fn plus_ms(self, ms: u64) -> Self {
        Self { uptime_ms: self.uptime_ms + ms, unix_ms: self.unix_ms.saturating_add_unsigned(ms) }
    }

    /// The uptime at which the wall clock will read `unix_ms`, or now if it already has.
    pub fn uptime_at(self, unix_ms: i64) -> u64 {
        let wait_ms = u64::try_from(unix_ms.saturating_sub(self.unix_ms)).unwrap_or(0);
        self.uptime_ms.saturating_add(wait_ms)
    }
}
