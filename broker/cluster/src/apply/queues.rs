//! The queues that SQS clients make: a share group and its topic, in one step.

use std::sync::Arc;

use guichet_model::{ErrorCode, Refusal};

use crate::{Group, Metadata, stored};

impl Metadata {
    pub(super) fn put_queue(&mut self, put: stored::PutQueue) -> Result<(), Refusal> {
        let mut group = self.group_or_new(&put.name)?;
        let queue = put.queue.unwrap_or_default();
        check_revision(&group, queue.revision)?;
        if let Some(creation) = put.new_topic {
            self.create_topic(creation)?;
        } else if let settings @ Some(_) = put.topic_settings {
            // A resource may have declared it since the plan.
            self.made_topic(&queue).ok_or_else(|| changed_meanwhile(&group))?;
            let id = queue.made_topic;
            self.alter_topic(stored::AlterTopic { id, settings, ..Default::default() })?;
        }
        let unix_ms = queue.modified_unix_ms;
        group.sqs = Some(Arc::new(stored::SqsQueue { revision: self.index, ..queue }));
        group.declared_topics = [put.name].into();
        put.group_settings.unwrap_or_default().apply_to(&mut group.overrides);
        self.resolve_settings(&mut group);
        self.track_declared(&mut group, unix_ms);
        self.store_group(group);
        Ok(())
    }

    pub(super) fn drop_queue(&mut self, drop: stored::DropQueue) -> Result<(), Refusal> {
        let Some(group) = self.group(&drop.name).cloned() else { return Ok(()) };
        check_revision(&group, drop.revision)?;
        if let Some(topic) = drop.topic.filter(|_| self.unshared_topic(&group).is_some()) {
            self.drop_topic(topic)?;
        } else if let Some(removal) = self.retention_removal(&group) {
            // The queue's short retention was safe only while the queue held it back.
            self.alter_topic(removal)?;
        }
        self.note_untracking(&group.id);
        self.groups.remove(&group.id);
        Arc::make_mut(&mut self.move_tasks).forget(&group.id);
        Ok(())
    }

    pub(super) fn put_move_task(&mut self, task: stored::MoveTask) -> Result<(), Refusal> {
        // It would run on the next queue of that name.
        let has_source = self.group(&task.source).is_some_and(|group| group.is_share_group());
        if !has_source && self.move_tasks.get(task.uuid()).is_none() {
            let cause = format!("the queue {} has been deleted", task.source);
            return Err(ErrorCode::InvalidRequest.because(cause));
        }
        Arc::make_mut(&mut self.move_tasks).put(task)
    }
}

/// Revision 0 stands for a name that no share group has.
fn check_revision(group: &Group, expected: u64) -> Result<(), Refusal> {
    let revision = group.sqs.as_ref().map(|queue| queue.revision);
    match revision.or((!group.is_share_group()).then_some(0)) == Some(expected) {
        true => Ok(()),
        false => Err(changed_meanwhile(group)),
    }
}

fn changed_meanwhile(group: &Group) -> Refusal {
    let cause = format!("the queue {} was changed by another request", group.id);
    ErrorCode::DuplicateResource.because(cause)
}
