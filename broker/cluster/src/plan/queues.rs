//! From what an SQS client says of a queue to the settings of a share group and its topic.

use guichet_model::{ErrorCode, FeatureLevel, Refusal};

use super::{NewTopic, Surroundings};
use crate::settings::{
    DEAD_LETTER_TOPIC, Layers, Ordering, Overrides, RETAIN_UNSETTLED, Resource, Role,
};
use crate::stored::{self, command::Kind};
use crate::{Command, Group, Metadata, MoveTask, ReceiptKey, SqsAttributes, SqsQueue, Topic};

/// The most that SQS lets a message, or a batch of them, have.
pub const SQS_MESSAGE_BYTES: u32 = 1 << 20;
/// For how long the disks keep a deleted message. An SQS user does not expect it to take room at all.
const SETTLED_RETENTION_S: u32 = 300;
const RETENTION: &str = "retention.ms";
const DELIVERY_LIMIT: &str = "share.delivery.count.limit";

/// All that SQS clients can say of a queue.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueDefinition {
    pub is_fifo: bool,
    pub redrive: Option<RedrivePolicy>,
    pub attributes: SqsAttributes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RedrivePolicy {
    pub topic: String,
    pub max_receives: u16,
}

impl Default for QueueDefinition {
    fn default() -> Self {
        let (visibility_s, max_message_bytes) = (30, SQS_MESSAGE_BYTES);
        let attributes = SqsAttributes { visibility_s, max_message_bytes, ..Default::default() };
        Self { is_fifo: false, redrive: None, attributes }
    }
}

impl QueueDefinition {
    /// Of any share group.
    pub fn of(group: &Group) -> Self {
        let settings = &group.settings;
        let attributes = group.sqs.as_ref().and_then(|queue| queue.attributes.clone());
        let visibility_s = settings.lock_duration_ms.div_ceil(1_000) as u32;
        Self {
            is_fifo: settings.ordering == Ordering::Key,
            redrive: (settings.dead_letter_topic.clone())
                .map(|topic| RedrivePolicy { topic, max_receives: settings.delivery_limit }),
            attributes: attributes
                .unwrap_or_else(|| SqsAttributes { visibility_s, ..Self::default().attributes }),
        }
    }

    /// Only a resource can have a group hold back the retention of a topic that it declares.
    fn group_settings(&self, mut own: Overrides, owns_topic: bool) -> Overrides {
        let topic = self.redrive.as_ref().map(|it| it.topic.clone());
        own.insert(DEAD_LETTER_TOPIC.into(), topic.unwrap_or_default());
        own.remove(DELIVERY_LIMIT);
        own.extend(
            self.redrive.iter().map(|it| (DELIVERY_LIMIT.into(), it.max_receives.to_string())),
        );
        own.insert("guichet.ordering".into(), if self.is_fifo { "key" } else { "none" }.into());
        let retains = owns_topic && self.attributes.retention_s.is_none();
        own.insert(RETAIN_UNSETTLED.into(), retains.to_string());
        own
    }

    fn retention_ms(&self) -> String {
        (u64::from(self.attributes.retention_s.unwrap_or(SETTLED_RETENTION_S)) * 1_000).to_string()
    }

    fn topic_settings(&self, mut own: Overrides) -> Overrides {
        own.insert(RETENTION.into(), self.retention_ms());
        // Whatever the cluster's defaults for topics are, they must cost no message.
        let fixed = [
            ("cleanup.policy", "delete".into()),
            ("retention.bytes", "-1".into()),
            ("max.message.bytes", (2 * SQS_MESSAGE_BYTES).to_string()),
        ];
        for (name, value) in fixed {
            own.entry(name.into()).or_insert(value);
        }
        own
    }
}

impl Metadata {
    pub fn check_sqs_level(&self) -> Result<(), Refusal> {
        let (needed, level) = (FeatureLevel::V2, self.level());
        match level >= needed {
            true => Ok(()),
            false => Err(ErrorCode::UnsupportedVersion.because(format!(
                "the SQS API needs feature level {needed}, and the cluster is at level {level}"
            ))),
        }
    }

    /// The name must be that of no share group. A topic may have it only if it holds dead letters.
    pub fn plan_new_queue(
        &self,
        name: &str,
        wanted: &QueueDefinition,
        around: &Surroundings,
    ) -> Result<Command, Refusal> {
        self.check_sqs_level()?;
        let mut queue = SqsQueue { created_unix_ms: around.unix_ms, ..SqsQueue::default() };
        let mut topic_settings = None;
        let new_topic = match self.topic(name) {
            Some(topic) if topic.holds_dead_letters => {
                queue.made_topic = topic.owner.is_none().then(|| topic.id.0.into());
                if wanted.attributes.retention_s.is_some() {
                    topic_settings =
                        self.topic_edit(topic, wanted.topic_settings(topic.overrides.clone()))?;
                }
                None
            }
            Some(_) => {
                return Err(ErrorCode::TopicAlreadyExists.because(format!(
                    "there is a topic {name} already; to have a queue on it, declare a ShareGroup"
                )));
            }
            None => {
                // Ids are told apart within a partition, and SQS tells them apart within a queue.
                let partitions = wanted.is_fifo.then_some(1);
                let settings = wanted.topic_settings(Overrides::new());
                let new =
                    NewTopic { name: name.into(), partitions, settings, ..Default::default() };
                let Command(Kind::CreateTopic(creation)) = self.plan_topic(new, around)? else {
                    unreachable!("that is how a topic is made")
                };
                queue.made_topic = creation.id;
                Some(creation)
            }
        };
        let put = self.put(name, queue, wanted, around.unix_ms)?;
        Ok(Command(Kind::PutQueue(stored::PutQueue { new_topic, topic_settings, ..put })))
    }

    pub fn plan_queue_change(
        &self,
        group: &Group,
        wanted: &QueueDefinition,
        unix_ms: i64,
    ) -> Result<Option<Command>, Refusal> {
        let (queue, current) = (made_by_sqs(group)?, QueueDefinition::of(group));
        if *wanted == current {
            return Ok(None);
        }
        let mut put = self.put(&group.id, queue.clone(), wanted, unix_ms)?;
        if wanted.attributes.retention_s != current.attributes.retention_s {
            let topic = self.made_topic(queue).ok_or_else(|| not_its_topic(&group.id))?;
            let settings = wanted.topic_settings(topic.overrides.clone());
            put.topic_settings = self.topic_edit(topic, settings)?;
        }
        Ok(Some(Command(Kind::PutQueue(put))))
    }

    /// Its topic goes too, unless something else has come to need it.
    pub fn plan_queue_deletion(&self, group: &Group) -> Result<Command, Refusal> {
        let queue = made_by_sqs(group)?;
        let topic = self.unshared_topic(group);
        if topic.is_some() && !self.settings().delete_topics {
            return Err(ErrorCode::TopicDeletionDisabled.because("delete.topic.enable is false"));
        }
        let topic = topic.map(|_| stored::DropTopic { id: queue.made_topic, ..Default::default() });
        let (name, revision) = (group.id.to_string(), queue.revision);
        Ok(Command(Kind::DropQueue(stored::DropQueue { name, revision, topic })))
    }

    pub fn plan_receipt_key(&self, random: [u8; 32]) -> Result<Option<Command>, Refusal> {
        self.check_sqs_level()?;
        let key = self.receipt_key.is_none().then(|| ReceiptKey { bytes: random.into() });
        Ok(key.map(Kind::OfferReceiptKey).map(Command))
    }

    /// Starts a task, or notes how far it has come.
    pub fn plan_move_task(&self, task: MoveTask) -> Result<Command, Refusal> {
        self.check_sqs_level()?;
        Ok(Command(Kind::PutMoveTask(task)))
    }

    fn topic_edit(
        &self,
        topic: &Topic,
        wanted: Overrides,
    ) -> Result<Option<stored::SettingsEdit>, Refusal> {
        self.layers(Resource::Topic(&topic.name))?.edit_to(&wanted)
    }

    /// The topic that was made with a queue, if nothing else needs it.
    pub(crate) fn unshared_topic(&self, group: &Group) -> Option<&Topic> {
        self.made_topic(group.sqs.as_ref()?).filter(|topic| {
            // Other groups than SQS's keep their letters there, and count on redriving them.
            let keeps_letters = |it: &Group| {
                it.sqs.is_none() && it.settings.dead_letter_topic.as_deref() == Some(&*topic.name)
            };
            self.groups_tracking(topic.id).all(|(it, _)| it.id == group.id)
                && !(topic.holds_dead_letters && self.groups().any(|it| keeps_letters(it)))
                && self.check_undeclared(topic).is_ok()
        })
    }

    /// Takes away the retention that a queue gave its topic, unless somebody has set another.
    pub(crate) fn retention_removal(&self, group: &Group) -> Option<stored::AlterTopic> {
        let queue = group.sqs.as_ref()?;
        let retention_ms = self.made_topic(queue)?.overrides.get(RETENTION)?;
        let edit = stored::SettingsEdit { remove: vec![RETENTION.into()], ..Default::default() };
        (*retention_ms == QueueDefinition::of(group).retention_ms()).then(|| stored::AlterTopic {
            id: queue.made_topic,
            settings: Some(edit),
            ..Default::default()
        })
    }

    pub(crate) fn made_topic(&self, queue: &SqsQueue) -> Option<&Topic> {
        let topic = self.topic_by_id(stored::topic_id(Some(queue.made_topic?)))?;
        topic.owner.is_none().then_some(topic)
    }

    fn put(
        &self,
        name: &str,
        queue: SqsQueue,
        wanted: &QueueDefinition,
        modified_unix_ms: i64,
    ) -> Result<stored::PutQueue, Refusal> {
        if wanted.attributes.retention_s.is_some() && queue.made_topic.is_none() {
            return Err(not_its_topic(name));
        }
        let layers =
            Layers { role: Role::DeclaredGroup(name), ..self.layers(Resource::Group(name))? };
        let attributes = Some(wanted.attributes.clone());
        Ok(stored::PutQueue {
            name: name.into(),
            group_settings: layers
                .edit_to(&wanted.group_settings(layers.own.clone(), queue.made_topic.is_some()))?,
            queue: Some(SqsQueue { attributes, modified_unix_ms, ..queue }),
            ..Default::default()
        })
    }
}

fn made_by_sqs(group: &Group) -> Result<&SqsQueue, Refusal> {
    let id = &group.id;
    group.sqs.as_deref().ok_or_else(|| {
        ErrorCode::PolicyViolation.because(match &group.owner {
            Some(owner) => {
                format!("{id} is declared by {}: edit that ShareGroup resource", owner.name)
            }
            None => format!("CreateQueue did not make {id}: use Kafka's admin API for it"),
        })
    })
}

fn not_its_topic(name: &str) -> Refusal {
    let cause =
        format!("MessageRetentionPeriod cannot be set, as the topic {name} is not the queue's own");
    ErrorCode::PolicyViolation.because(cause)
}
