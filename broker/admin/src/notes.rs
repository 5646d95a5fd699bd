//! What is the matter with a queue, in the words of `guichet top` and of the console.

use crate::proto::{GroupQueues, QueueFigures};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// It comes and goes in a busy queue.
    Ordinary,
    /// Somebody should have a look.
    Notable,
    /// Somebody should act.
    Trouble,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub severity: Severity,
    pub text: String,
    /// What follows from it and what to do, in sentences.
    pub advice: Option<String>,
}

impl Note {
    pub fn new(severity: Severity, text: impl Into<String>) -> Self {
        Self { severity, text: text.into(), advice: None }
    }
}

impl GroupQueues {
    pub fn missing_note(&self) -> Option<Note> {
        let name = self.missing_topics.first()?;
        Some(Note::new(Severity::Notable, format!("its topic {name} does not exist")))
    }
}

impl QueueFigures {
    pub fn notes(&self) -> Vec<Note> {
        let trouble = |text: &String| Note::new(Severity::Trouble, text);
        let notable = |count: u64, what: &str| {
            (count > 0).then(|| Note::new(Severity::Notable, format!("{count} {what}")))
        };
        let notes = [
            self.limit().map(|limit| Note::new(Severity::Ordinary, limit.note())),
            self.dead_letter_trouble.as_ref().map(trouble),
            (self.produce_trouble.as_ref().map(trouble))
                .or_else(|| notable(self.held_back_bytes >> 20, "MiB kept past retention")),
            notable(self.lost, "deleted unsettled"),
            notable(self.before_start, "before start (rewind --skipped)"),
        ];
        let hold_ups = self.hold_ups.iter().map(|it| Note {
            severity: if it.is_trouble { Severity::Trouble } else { Severity::Ordinary },
            text: it.note.clone(),
            advice: Some(it.advice.clone()),
        });
        notes.into_iter().flatten().chain(hold_ups).collect()
    }
}
