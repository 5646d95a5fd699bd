//! SQS's tasks that move the messages of dead-letter queues.

use guichet_model::{ErrorCode, Refusal};
use uuid::Uuid;

use crate::limits::{MAX_MOVE_TASKS, MAX_RUNNING_MOVE_TASKS};
use crate::{MoveStatus, MoveTask};

/// SQS lists no more.
const KEPT_FOR_EACH_QUEUE: usize = 10;

/// The oldest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MoveTasks(pub(crate) Vec<MoveTask>);

impl MoveTask {
    pub fn uuid(&self) -> Uuid {
        self.id.unwrap_or_default().into()
    }

    pub fn is_running(&self) -> bool {
        self.status() == MoveStatus::Running
    }
}

impl MoveTasks {
    pub fn get(&self, id: Uuid) -> Option<&MoveTask> {
        self.0.iter().find(|task| task.uuid() == id)
    }

    pub fn running(&self) -> impl Iterator<Item = &MoveTask> {
        self.0.iter().filter(|task| task.is_running())
    }

    /// The newest first.
    pub fn of(&self, source: &str) -> impl Iterator<Item = &MoveTask> {
        self.0.iter().rev().filter(move |task| task.source == source)
    }

    /// Starts a task, or notes its progress. One that has ended stays so.
    pub(crate) fn put(&mut self, task: MoveTask) -> Result<(), Refusal> {
        if let Some(known) = self.0.iter_mut().find(|it| it.id == task.id) {
            let moved = known.moved.max(task.moved);
            if known.is_running() {
                *known = task;
            }
            known.moved = moved;
            return Ok(());
        }
        // News of a task whose queue was deleted meanwhile.
        if task.moved > 0 || !task.is_running() {
            return Ok(());
        }
        if self.of(&task.source).any(MoveTask::is_running) {
            let cause = format!("a task is moving the messages of {} already", task.source);
            return Err(ErrorCode::InvalidRequest.because(cause));
        }
        if self.running().count() >= MAX_RUNNING_MOVE_TASKS {
            let cause = format!("a cluster runs at most {MAX_RUNNING_MOVE_TASKS} move tasks");
            return Err(ErrorCode::PolicyViolation.because(cause));
        }
        let outdated = self.of(&task.source).nth(KEPT_FOR_EACH_QUEUE - 1).or_else(|| {
            self.0.iter().find(|it| self.0.len() >= MAX_MOVE_TASKS && !it.is_running())
        });
        let outdated = outdated.map(MoveTask::uuid);
        self.0.retain(|it| Some(it.uuid()) != outdated);
        self.0.push(task);
        Ok(())
    }

    pub(crate) fn forget(&mut self, source: &str) {
        self.0.retain(|task| task.source != source);
    }
}
