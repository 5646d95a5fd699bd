//! Replicas that cannot read some of their log.
//!
//! Every read is checked, so such a replica may go on voting and storing while the majority needs it.
//! It only leaves the leading to a sound one.

use guichet_model::ReplicaId;

use super::Replica;

impl Replica {
    pub fn is_damaged(&self) -> bool {
        self.damaged.contains(&self.id)
    }

    /// Returns whether that is news.
    pub fn note_damage(&mut self, replica: ReplicaId, is_damaged: bool) -> bool {
        if is_damaged { self.damaged.insert(replica) } else { self.damaged.remove(&replica) }
    }

    /// Whether this replica leads, and knows every voter to be damaged or lost.
    pub fn has_no_sound_copy(&self) -> bool {
        let is_unsound = |id| self.damaged.contains(&id) || self.is_replaced(id);
        self.leading.is_some() && self.members().voter_ids().all(is_unsound)
    }
}
