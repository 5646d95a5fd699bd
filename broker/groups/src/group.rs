//! A group of any kind in the leader's working copy.

use guichet_model::{CowMap, TopicPartition};

use crate::classic::ClassicGroup;
use crate::consumer::ConsumerGroup;
use crate::offsets::Committed;
use crate::pending::PendingOffsets;
use crate::share::ShareGroup;
use crate::step::Step;
use crate::store::StoredGroup;
use crate::stored::{Change, Head, KindHead, KindMember, Member};
use crate::{Kind, State, Summary};

pub(crate) struct Group {
    pub membership: Membership,
    pub offsets: CowMap<TopicPartition, Committed>,
    pub pending: PendingOffsets,
    /// As last written to the log. `None` in a group that the current step is about to create.
    pub saved_head: Option<Head>,
    /// The group's entry in the leader's timers.
    pub wake_at: Option<u64>,
}

pub(crate) enum Membership {
    Share(ShareGroup),
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

impl Membership {
    pub fn new(kind: Kind) -> Self {
        match kind {
            Kind::Share => Self::Share(ShareGroup::new()),
            Kind::Classic => Self::Classic(ClassicGroup::default()),
            Kind::Consumer => Self::Consumer(ConsumerGroup::new()),
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Share(_) => Kind::Share,
            Self::Classic(_) => Kind::Classic,
            Self::Consumer(_) => Kind::Consumer,
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Share(group) => group.members.len(),
            Self::Classic(group) => group.members.len(),
            Self::Consumer(group) => group.members.len(),
        }
    }

    pub fn summary(&self) -> Summary {
        let (state, protocol_type) = match self {
            Self::Share(group) if group.members.is_empty() => (State::Empty, "share"),
            Self::Share(_) => (State::Stable, "share"),
            Self::Classic(group) => (group.state(), group.head.protocol_type.as_str()),
            Self::Consumer(group) => (group.state(), "consumer"),
        };
        let protocol_type = protocol_type.to_owned();
        Summary { kind: self.kind(), state, protocol_type, members: self.size() }
    }

    pub fn run_timers(&mut self, step: &mut Step) {
        match self {
            Self::Share(group) => group.run_timers(step),
            Self::Classic(group) => group.run_timers(step),
            Self::Consumer(group) => group.run_timers(step),
        }
    }

    fn head(&self) -> KindHead {
        match self {
            Self::Share(group) => KindHead::Share(group.head.clone()),
            Self::Classic(group) => KindHead::Classic(group.head.clone()),
            Self::Consumer(group) => KindHead::Consumer(group.head.clone()),
        }
    }

    fn stored_member(&self, id: &str) -> Option<KindMember> {
        Some(match self {
            Self::Share(group) => KindMember::Share(group.members.get(id)?.stored.clone()),
            Self::Classic(group) => KindMember::Classic(group.members.get(id)?.stored.clone()),
            Self::Consumer(group) => KindMember::Consumer(group.members.get(id)?.stored()),
        })
    }
}

impl Group {
    pub fn new(kind: Kind) -> Self {
        let membership = Membership::new(kind);
        let (offsets, pending) = Default::default();
        Self { membership, offsets, pending, saved_head: None, wake_at: None }
    }

    /// Takes over from another leader. Every member gets a whole session to find this one.
    pub fn load(&mut self, stored: &StoredGroup, step: &mut Step) {
        let members =
            stored.members.iter().filter_map(|(id, member)| Some((id, member.kind.as_ref()?)));
        self.membership = match stored.head.kind.clone() {
            Some(KindHead::Share(head)) => Membership::Share(ShareGroup::load(head, members, step)),
            Some(KindHead::Classic(head)) => {
                Membership::Classic(ClassicGroup::load(head, members, step))
            }
            Some(KindHead::Consumer(head)) => {
                Membership::Consumer(ConsumerGroup::load(head, members, step))
            }
            None => Membership::new(Kind::Classic),
        };
        (self.offsets, self.pending) = (stored.offsets.clone(), stored.pending.clone());
        self.saved_head = Some(stored.head.clone());
    }

    pub fn emptied_ms(&self) -> i64 {
        self.saved_head.as_ref().map_or(0, |head| head.emptied_ms)
    }

    /// The log entry for what the step did, if it did anything that must outlive this leader.
    pub fn take_change(&mut self, step: &mut Step) -> Option<Change> {
        let mut change = Change::default();
        for id in std::mem::take(&mut step.effects.changed_members) {
            match self.membership.stored_member(&id) {
                None => change.removed_members.push(id),
                kind => _ = change.members.insert(id, Member { kind }),
            }
        }
        change.offsets = std::mem::take(&mut step.effects.offsets);
        change.pending = std::mem::take(&mut step.effects.pending);
        let emptied = self.membership.size() == 0 && !change.removed_members.is_empty();
        let emptied_ms = if emptied { step.now.unix_ms } else { self.emptied_ms() };
        let head = Some(Head { kind: Some(self.membership.head()), emptied_ms });
        if head != self.saved_head {
            change.head.clone_from(&head);
            self.saved_head = head;
        }
        (change != Change::default()).then(|| Change {
            group_id: step.group_id.to_owned(),
            catalog_index: step.catalog.index(),
            ..change
        })
    }
}
