use guichet_model::Now;

use crate::Acknowledged;

/// How much work a fetch should bring: enough to hide the round trip, and little enough that the
/// other workers are not left waiting for this one at the end of a backlog.
const TARGET_MS: u64 = 500;
/// Where commits are slow, a fetch must bring more. Its round trip would pass for a slow job, too,
/// and keep a fast worker at one record.
const TARGET_COMMITS: u64 = 20;
/// A lone record's time may be a cost of each poll, such as a bulk insert or a far network. Only
/// more records can tell, so they are offered after so many small samples.
const SMALL_SAMPLES_BEFORE_PROBE: u64 = 16;
/// One slow fetch can end a probe early, and leave the worker at about this many records.
const SMALL_SAMPLE_RECORDS: u64 = 8;
/// Past this, a second record would be kept from the other workers for too long.
const MAX_PROBED_MS: u64 = 2_000;
/// A worker may hold a fetch from each of several brokers, and all must fit in one lock.
const FETCHES_PER_LOCK: u64 = 8;
/// One quick record says little about the next hundred.
const MAX_GROWTH: u64 = 4;
/// How long an urgent record may wait behind the others of its fetch, and that in commits.
const MIXED_MS: u64 = 20;
const MIXED_COMMITS: u64 = 4;

/// How fast one worker finishes records, and so how many it should be given.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    /// Both are sums in which each earlier sample counts half as much as the next.
    records: f64,
    busy_ms: f64,
    /// The time for the last record that was delivered alone.
    single_ms: u64,
    small_samples: u64,
    /// How much of a fetch's time may not depend on its records.
    poll_cost_ms: u64,
    last_finish_ms: u64,
    last_delivery: u64,
    largest_delivery: u64,
    /// When it was first given records after it last finished any.
    owing_since_ms: Option<u64>,
}

impl Pace {
    pub fn delivered(&mut self, records: u64, now: Now) {
        self.last_delivery = records;
        self.largest_delivery = self.largest_delivery.max(records);
        self.owing_since_ms.get_or_insert(now.uptime_ms);
    }

    /// To be called for each request, whether or not it finishes anything.
    pub fn finished(&mut self, work: Acknowledged, lock_ms: u64, now: Now) {
        if work.records == 0 {
            // Records that expire in a worker's hands give no sample, yet prove the old ones wrong.
            if self.owing_since_ms.is_some_and(|since_ms| since_ms + lock_ms <= now.uptime_ms) {
                *self = Self::default();
            }
            return;
        }
        self.owing_since_ms = None;
        let busy_ms = now.uptime_ms - work.held_since_ms.max(self.last_finish_ms);
        self.records = self.records / 2.0 + work.records as f64;
        self.busy_ms = self.busy_ms / 2.0 + busy_ms as f64;
        self.last_finish_ms = now.uptime_ms;
        self.estimate_poll_cost(work.records, busy_ms);
    }

    fn estimate_poll_cost(&mut self, records: u64, busy_ms: u64) {
        let unexplained_ms = match (records, self.last_delivery) {
            (1, 1) => {
                self.single_ms = busy_ms;
                busy_ms
            }
            // A worker that settles a fetch record by record spends its time on each.
            (1, _) => 0,
            _ => {
                let each_further_ms = busy_ms.saturating_sub(self.single_ms) / (records - 1);
                self.single_ms.saturating_sub(each_further_ms).min(busy_ms)
            }
        };
        self.poll_cost_ms = self.poll_cost_ms.min(unexplained_ms);
        self.small_samples =
            if records <= SMALL_SAMPLE_RECORDS { self.small_samples + 1 } else { 0 };
        if self.small_samples >= SMALL_SAMPLES_BEFORE_PROBE && self.single_ms <= MAX_PROBED_MS {
            (self.poll_cost_ms, self.small_samples) = (self.single_ms.min(busy_ms), 0);
        }
    }

    /// How many records of different urgencies one fetch may have. An urgent record may come last, so
    /// none for a slow worker. A fast one would else spend its time on fetches of a few urgent records.
    pub fn mixed_allowance(&self, commit_ms: u64) -> u64 {
        let target_ms = MIXED_MS.max(commit_ms * MIXED_COMMITS).max(2 * self.poll_cost_ms);
        (target_ms as f64 * self.records / self.busy_ms.max(1.0)) as u64
    }

    /// The most records for the next fetch. It starts at one.
    pub fn allowance(&self, lock_ms: u64, commit_ms: u64) -> u64 {
        let wanted_ms = TARGET_MS.max(commit_ms * TARGET_COMMITS).max(2 * self.poll_cost_ms);
        let target_ms = wanted_ms.min(lock_ms / FETCHES_PER_LOCK) as f64;
        let fitting = (target_ms * self.records / self.busy_ms.max(1.0)) as u64;
        fitting.min(self.largest_delivery * MAX_GROWTH).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The allowances of a worker whose fetches take these times for each record.
    fn allowances(lock_ms: u64, job_ms: &[f64]) -> Vec<u64> {
        allowances_with(0, 0, lock_ms, job_ms)
    }

    /// The worker waits for one commit on each of three brokers.
    fn allowances_with_commits_of(commit_ms: u64, lock_ms: u64, job_ms: &[f64]) -> Vec<u64> {
        allowances_with(3 * commit_ms, commit_ms, lock_ms, job_ms)
    }

    fn allowances_with(poll_ms: u64, commit_ms: u64, lock_ms: u64, job_ms: &[f64]) -> Vec<u64> {
        let (mut pace, mut now) = (Pace::default(), Now::default());
        let fetch = |job_ms: &f64| {
            let (records, held_since_ms) = (pace.allowance(lock_ms, commit_ms), now.uptime_ms);
            pace.delivered(records, now);
            now = now.plus_ms(poll_ms + (records as f64 * job_ms) as u64);
            let in_time = now.uptime_ms < held_since_ms + lock_ms;
            let work = Acknowledged { records: if in_time { records } else { 0 }, held_since_ms };
            pace.finished(work, lock_ms, now);
            now = now.plus_ms(60_000);
            pace.finished(Acknowledged::NOTHING, lock_ms, now);
            records
        };
        job_ms.iter().map(fetch).collect()
    }

    #[test]
    fn a_fast_worker_soon_gets_full_batches() {
        assert_eq!(allowances(30_000, &[0.01; 6]), [1, 4, 16, 64, 256, 1024]);
    }

    #[test]
    fn slow_commits_do_not_make_a_fast_worker_look_slow() {
        assert_eq!(allowances_with_commits_of(300, 30_000, &[0.0; 5]), [1, 4, 12, 33, 89]);
        assert_eq!(allowances_with_commits_of(300, 30_000, &[5_000.0; 3]), [1, 1, 1]);
    }

    #[test]
    fn a_cost_for_each_poll_does_not_keep_a_worker_at_one_record() {
        for poll_ms in [260, 700, 1_800] {
            let last = *allowances_with(poll_ms, 0, 30_000, &[1.0; 50]).last().unwrap();
            // Its records then take about as long as the poll itself.
            assert!((poll_ms * 3 / 4..=poll_ms + 2).contains(&last), "{poll_ms} ms: {last}");
        }
    }

    #[test]
    fn a_second_record_is_seldom_offered_where_it_doubles_the_time() {
        let pairs = |lock_ms, job_ms| {
            let given = allowances(lock_ms, &[job_ms; 40]);
            assert!(given.iter().all(|&records| records <= 2), "{given:?}");
            given.iter().filter(|&&records| records == 2).count()
        };
        assert_eq!(pairs(30_000, 1_000.0), 2);
        assert_eq!(pairs(30_000, 2_500.0), 0);
        assert_eq!(pairs(8_000, 1_000.0), 0);
    }

    #[test]
    fn one_slow_fetch_does_not_keep_a_worker_at_a_few_records() {
        for slow_fetch in 16..24 {
            for slow_job_ms in (10..1_000).step_by(10) {
                let mut job_ms = [1.0; 100];
                job_ms[slow_fetch] = f64::from(slow_job_ms);
                let given = allowances_with(700, 0, 30_000, &job_ms);
                assert!(given[99] > SMALL_SAMPLE_RECORDS, "{slow_fetch}, {slow_job_ms}: {given:?}");
            }
        }
    }

    #[test]
    fn a_probe_ends_where_records_are_settled_one_by_one() {
        let (mut pace, mut now) = (Pace::default(), Now::default());
        let fetch = |_| {
            let (records, held_since_ms) = (pace.allowance(30_000, 0), now.uptime_ms);
            pace.delivered(records, now);
            for _ in 0..records {
                now = now.plus_ms(1_000);
                pace.finished(Acknowledged { records: 1, held_since_ms }, 30_000, now);
            }
            records
        };
        let probes: Vec<u64> = (0..40).map(fetch).filter(|&records| records > 1).collect();
        assert_eq!(probes, [2, 2]);
    }

    #[test]
    fn a_slow_worker_gets_half_a_second_of_work_or_one_record() {
        assert_eq!(allowances(30_000, &[50.0; 4]), [1, 4, 10, 10]);
        assert_eq!(allowances(30_000, &[5_000.0; 3]), [1, 1, 1]);
    }

    #[test]
    fn a_short_lock_or_a_slowdown_shrinks_the_allowance() {
        assert_eq!(allowances(1_000, &[50.0; 3]), [1, 2, 2]);
        assert_eq!(allowances(30_000, &[50.0, 50.0, 50.0, 1_000.0, 1_000.0]), [1, 4, 10, 10, 1]);
    }

    #[test]
    fn a_worker_whose_records_expired_starts_again_at_one() {
        let job_ms = [1.0, 1.0, 1.0, 1_000.0, 1_000.0, 1_000.0];
        assert_eq!(allowances(30_000, &job_ms), [1, 4, 16, 64, 1, 1]);
    }
}
