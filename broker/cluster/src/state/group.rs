use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use guichet_model::{CowMap, ErrorCode, Refusal, TopicId};

use super::{Owner, Tenants};
use crate::settings::{GroupSettings, Overrides, Role, StartFrom};
use crate::{Pause, SqsQueue};

/// What the metadata knows of a group. Members and offsets are the coordinator's business.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub id: Arc<str>,
    /// The `ShareGroup` that declares it.
    pub owner: Option<Owner>,
    /// SQS's CreateQueue made it, and no `ShareGroup` has declared it since.
    pub sqs: Option<Arc<SqsQueue>>,
    /// Its `ShareGroup` was deleted with `Retain`.
    pub was_declared: bool,
    /// The records that it had not settled, or had lost, in topics that have been deleted.
    pub lost_with_topics: u64,
    /// The names that its owner lists. Each is tracked for as long as such a topic exists.
    pub declared_topics: BTreeSet<String>,
    /// The tracked topics that its workers brought, and that no owner has listed since.
    pub subscribed_topics: BTreeSet<String>,
    /// The topics on whose partitions it has queue state. One that is no longer declared stays, as
    /// workers may still read it, and forgetting what they accepted would deliver it again.
    pub tracked: BTreeMap<TopicId, Tracking>,
    /// If a tenant declares it, the prefixes that the tenant had then. They outlast the tenant's
    /// removal, which must not free the records that the group keeps.
    pub tenant_prefixes: BTreeSet<String>,
    /// Somebody on call has paused it. This is no setting, so no declaration changes it.
    pub pause: Option<Pause>,
    /// The settings that it gives a value itself.
    pub overrides: Overrides,
    pub settings: Arc<GroupSettings>,
}

/// When and how a share group began to track a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tracking {
    /// The index of the command that began it. Queue state of another generation is void.
    pub generation: u64,
    pub since_unix_ms: i64,
    /// How many partitions the topic had then. Later ones start at their first record.
    pub partitions: i32,
    /// Where the others start, counted from `since_unix_ms`.
    pub start: StartFrom,
    pub backfill: Backfill,
}

/// Whether a group gets, unasked, the records that its start passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backfill {
    Never,
    /// Nobody chose the start, which is Kafka's default. A declaration that comes soon overrules it.
    IfDeclared,
    /// Each partition goes back to here, once, unless somebody has moved the group on it.
    From(StartFrom),
}

impl Pause {
    /// Who made it, in words.
    pub fn by(&self) -> &str {
        self.user.as_deref().unwrap_or("an administrator")
    }
}

impl Group {
    pub fn is_paused(&self) -> bool {
        self.settings.paused || self.pause.is_some()
    }

    /// Whether it has Guichet's safe defaults rather than Kafka's.
    pub fn has_declared_defaults(&self) -> bool {
        self.owner.is_some() || self.was_declared || self.sqs.is_some()
    }

    pub(crate) fn role(&self) -> Role<'_> {
        if self.has_declared_defaults() { Role::DeclaredGroup(&self.id) } else { Role::Plain }
    }

    /// Settings alone do not say what kind of group this is.
    pub fn is_share_group(&self) -> bool {
        self.owner.is_some()
            || self.sqs.is_some()
            || !self.tracked.is_empty()
            || self.lost_with_topics > 0
            || self.pause.is_some()
    }

    /// Whether a tracked topic counts towards its backlog, and may have its retention held back.
    pub fn answers_for(&self, topic_name: &str) -> bool {
        // Its maker may be able to read topics of others, which must not grow without end.
        if self.sqs.is_some() {
            return self.declared_topics.contains(topic_name);
        }
        self.owner.is_none()
            || self.declared_topics.contains(topic_name)
            || self.subscribed_topics.contains(topic_name)
    }

    /// Whether it may hold back a topic's retention. If a tenant could do that to a topic that it
    /// only reads, its stalled workers would fill the storage of another.
    pub fn may_hold_back(&self, topic_name: &str, tenants: &Tenants) -> bool {
        let (prefixes, own) =
            (&self.tenant_prefixes, self.owner.as_ref().and_then(|it| it.tenant.as_deref()));
        // A prefix that was only taken away keeps its data. One that was given on is another's.
        let is_anothers = tenants.owning(topic_name).is_some_and(|it| Some(&*it.namespace) != own);
        prefixes.is_empty()
            || (!is_anothers && prefixes.iter().any(|prefix| topic_name.starts_with(prefix)))
    }

    /// The refusal for dropping its record of what is settled in a topic that it declares, or in
    /// any. It would start over at once, and so repeat or skip all its work.
    pub(crate) fn check_undeclared(&self, topic: Option<&str>) -> Result<(), Refusal> {
        let declares = topic.is_none_or(|name| self.declared_topics.contains(name));
        if declares && self.sqs.is_some() {
            let cause = format!("group {} is an SQS queue: use DeleteQueue or PurgeQueue", self.id);
            return Err(ErrorCode::PolicyViolation.because(cause));
        }
        let Some(owner) = self.owner.as_ref().filter(|_| declares) else { return Ok(()) };
        let (id, owner) = (&self.id, &owner.name);
        Err(ErrorCode::PolicyViolation.because(format!(
            "group {id} is declared by {owner}: delete that ShareGroup resource or, without the operator, first run `guichet undeclare group {id}`"
        )))
    }

    pub(crate) fn is_blank(&self) -> bool {
        !self.is_share_group() && self.overrides.is_empty()
    }
}

/// The groups, found by id or by a topic.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Groups {
    pub by_id: CowMap<Arc<str>, Arc<Group>>,
    by_tracked_topic: GroupIndex<TopicId>,
    /// By the names that they declare, and that of their dead-letter topic.
    by_topic_name: GroupIndex<Box<str>>,
}

type GroupIndex<K> = CowMap<(K, Arc<str>), ()>;

impl Groups {
    pub fn tracking(&self, topic: TopicId) -> impl Iterator<Item = &Arc<Group>> {
        let from = self.by_tracked_topic.iter_from(move |(it, _)| *it < topic);
        from.map_while(move |((it, group), ())| (*it == topic).then(|| &self.by_id[group]))
    }

    /// Those that declare a topic of this name, or send their dead letters there.
    pub fn naming(&self, topic: &str) -> impl Iterator<Item = &Arc<Group>> {
        let from = self.by_topic_name.iter_from(move |(it, _)| **it < *topic);
        from.map_while(move |((it, group), ())| (**it == *topic).then(|| &self.by_id[group]))
    }

    pub fn insert(&mut self, group: Group) {
        let group = Arc::new(group);
        let earlier = self.by_id.insert(group.id.clone(), group.clone());
        self.reindex(&group.id, earlier.as_deref(), Some(&group));
    }

    pub fn remove(&mut self, id: &Arc<str>) {
        let earlier = self.by_id.remove(id);
        self.reindex(id, earlier.as_deref(), None);
    }

    fn reindex(&mut self, id: &Arc<str>, before: Option<&Group>, after: Option<&Group>) {
        let tracked = |group: &Group| group.tracked.keys().copied().collect();
        update_index(&mut self.by_tracked_topic, id, [before, after].map(|it| it.map(tracked)));
        let names = |group: &Group| {
            let names = group.declared_topics.iter().chain(&group.settings.dead_letter_topic);
            names.map(|name| name.as_str().into()).collect()
        };
        update_index(&mut self.by_topic_name, id, [before, after].map(|it| it.map(names)));
    }
}

fn update_index<K: Ord + Clone>(
    index: &mut GroupIndex<K>,
    group: &Arc<str>,
    before_and_after: [Option<BTreeSet<K>>; 2],
) {
    let [before, after] = before_and_after.map(Option::unwrap_or_default);
    for key in before.difference(&after) {
        index.remove(&(key.clone(), group.clone()));
    }
    for key in after.difference(&before) {
        index.insert((key.clone(), group.clone()), ());
    }
}
