//! Keeps compaction off a log while all of it is uploaded, since a pass would spoil that upload.

use std::collections::BTreeMap;
use std::time::Duration;

use guichet_model::LogId;
use parking_lot::Mutex;
use tokio::time::Instant;

/// A slow store must not let a log grow for ever.
const LONGEST: Duration = Duration::from_secs(3_600);
/// For the upload that follows, which must find the entries that have come since.
const AFTERWARDS: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
struct Span {
    began: Instant,
    ended: Option<Instant>,
}

#[derive(Default)]
pub struct CompactionHolds(Mutex<BTreeMap<LogId, Span>>);

pub struct Hold<'a>(&'a CompactionHolds, LogId);

impl CompactionHolds {
    /// Holds that follow each other count as one.
    pub fn hold(&self, log: LogId) -> Hold<'_> {
        let mut spans = self.0.lock();
        spans.retain(|_, span| span.lasts());
        spans.entry(log).or_insert(Span { began: Instant::now(), ended: None }).ended = None;
        Hold(self, log)
    }

    pub fn holds(&self, log: LogId) -> bool {
        self.0.lock().get(&log).is_some_and(|span| span.lasts() && span.began.elapsed() < LONGEST)
    }
}

impl Span {
    fn lasts(self) -> bool {
        self.ended.is_none_or(|it| it.elapsed() < AFTERWARDS)
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.0.lock().entry(self.1).and_modify(|it| it.ended = Some(Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_hold_outlasts_its_upload_a_little_and_uploads_in_a_row_do_not_hold_for_ever() {
        let (holds, log) = (CompactionHolds::default(), LogId(9));
        drop(holds.hold(log));
        assert!(holds.holds(log) && !holds.holds(LogId(8)));
        advance(AFTERWARDS).await;
        assert!(!holds.holds(log));
        for is_held in [true, false] {
            let _hold = holds.hold(log);
            advance(LONGEST / 2).await;
            assert_eq!(holds.holds(log), is_held);
        }
    }
}
