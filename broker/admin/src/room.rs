use crate::proto::Room;

impl Room {
    /// How much more may be produced.
    pub fn spare_bytes(self) -> u64 {
        self.free_bytes.saturating_sub(self.reserve_bytes)
    }

    /// Produces are refused.
    pub fn is_spent(self) -> bool {
        self.free_bytes < self.reserve_bytes
    }
}
