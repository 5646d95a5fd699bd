//! Decides which audit lines are written.
//!
//! Failed logins, refusals, the steps of bulk acts and other acts each have their own budget for a window
//! of time. Within it, every source has a few lines that no other can take, and the rest go to whoever
//! comes first.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::{Actor, AuditEvent};

const WINDOW_MS: u64 = 10_000;

struct Budget {
    own_lines: u64,
    shared_lines: u64,
    /// Past this, new sources are told apart by their user alone. Users are bounded, and hosts are not.
    sources: usize,
}

const FAILURES: Budget = Budget { own_lines: 2, shared_lines: 100, sources: 100 };
const ACTS: Budget = Budget { own_lines: 20, shared_lines: 2_000, sources: 500 };

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Source {
    pub event: AuditEvent,
    pub user: Option<Arc<str>>,
    pub host: Option<IpAddr>,
}

impl Source {
    pub fn of(event: AuditEvent, actor: &Actor) -> Self {
        // Anybody can claim to be any user.
        let user = actor.user.clone().filter(|_| event != AuditEvent::FailedLogin);
        Self { event, user, host: actor.host }
    }
}

#[derive(Default)]
struct Count {
    written: u64,
    left_out: LeftOut,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct LeftOut {
    pub lines: u64,
    /// Those that the lines would have counted.
    pub records: u64,
}

#[derive(Default)]
struct Class {
    sources: BTreeMap<Source, Count>,
    shared_lines: u64,
}

#[derive(Default)]
pub(super) struct Limiter {
    /// A window begins with its first line.
    end_ms: Option<u64>,
    classes: [Class; 4],
}

impl Limiter {
    pub fn admit(&mut self, mut source: Source, records: u64, now_ms: u64) -> bool {
        self.end_ms.get_or_insert(now_ms + WINDOW_MS);
        let (class, budget) = match source.event {
            AuditEvent::FailedLogin => (&mut self.classes[0], FAILURES),
            AuditEvent::Refusal => (&mut self.classes[1], FAILURES),
            AuditEvent::Redrive
            | AuditEvent::Discard
            | AuditEvent::RunNow
            | AuditEvent::Cancel
            | AuditEvent::Send => (&mut self.classes[2], ACTS),
            _ => (&mut self.classes[3], ACTS),
        };
        if class.sources.len() >= budget.sources && !class.sources.contains_key(&source) {
            source.host = None;
        }
        let count = class.sources.entry(source).or_default();
        if count.written >= budget.own_lines {
            if class.shared_lines >= budget.shared_lines {
                count.left_out.lines += 1;
                count.left_out.records += records;
                return false;
            }
            class.shared_lines += 1;
        }
        count.written += 1;
        true
    }

    pub fn window_end_ms(&self) -> u64 {
        self.end_ms.unwrap_or(0)
    }

    /// Returns what was left out of each source, if the window is over.
    pub fn end_window(&mut self, now_ms: u64) -> Vec<(Source, LeftOut)> {
        if self.end_ms.is_none_or(|end_ms| now_ms < end_ms) {
            return Vec::new();
        }
        let sources = std::mem::take(self).classes.into_iter().flat_map(|class| class.sources);
        sources.map(|(source, it)| (source, it.left_out)).filter(|(_, it)| it.lines > 0).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::AuditEvent::*;
    use super::*;

    fn source(event: AuditEvent, user: &str, host: u32) -> Source {
        let host = Some(IpAddr::from(host.to_be_bytes()));
        Source::of(event, &Actor { user: Some(user.into()), host, ..Actor::default() })
    }

    #[test]
    fn no_flood_hides_the_act_of_another_and_every_line_is_written_or_counted() {
        let (mut limiter, mut written) = (Limiter::default(), 0);
        for n in 0..50_000 {
            let flood = [
                source(FailedLogin, &format!("user{n}"), n),
                source(Refusal, "eve", n),
                source(DeleteTopic, "eve", n),
                source(DeleteTopic, "eve", 0),
            ];
            written +=
                flood.into_iter().filter(|it| limiter.admit(it.clone(), 0, 5)).count() as u64;
        }
        assert!(written < 3_200, "{written}");
        for (event, user) in [(DeleteTopic, "bob"), (DeleteGroup, "eve"), (Refusal, "bob")] {
            assert!(limiter.admit(source(event, user, 0), 0, 6));
        }

        assert_eq!(limiter.end_window(WINDOW_MS + 4), []);
        let left_out = limiter.end_window(WINDOW_MS + 5);
        assert_eq!(written + left_out.iter().map(|(_, it)| it.lines).sum::<u64>(), 200_000);
        assert_eq!(left_out.len(), 4);
        assert!(limiter.admit(source(DeleteTopic, "eve", 0), 0, WINDOW_MS + 5));
    }

    #[test]
    fn one_user_on_two_hosts_is_two_sources() {
        let mut limiter = Limiter::default();
        while limiter.admit(source(Skip, "admin", 1), 0, 0) {}
        assert!(limiter.admit(source(Skip, "admin", 2), 0, 0));
    }

    #[test]
    fn a_bulk_act_has_all_its_records_counted_and_costs_other_acts_no_line() {
        let mut limiter = Limiter::default();
        let written = (0..5_000).filter(|_| limiter.admit(source(Discard, "ann", 1), 7, 0)).count();
        assert!((0..1_000).all(|_| limiter.admit(source(DeleteTopic, "bob", 1), 0, 0)));
        let lines = 5_000 - written as u64;
        let expected = (source(Discard, "ann", 1), LeftOut { lines, records: 7 * lines });
        assert_eq!(limiter.end_window(WINDOW_MS), [expected]);
    }
}
