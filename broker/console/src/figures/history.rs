//! The last hour of each queue, and its rates. It does no I/O, and is told the time.

use std::collections::{BTreeMap, VecDeque};

use guichet_admin::proto::GroupQueues;

pub const HOUR_MS: i64 = 3_600_000;
/// The least time between two points. It keeps all of them within about 20 MB.
const STEP_MS: i64 = 10_000;
const STEP_OF_MANY_MS: i64 = 58_000;
const MANY_GROUPS: usize = 1_000;
/// Nothing is known of the time between two points that are further apart.
pub const MAX_GAP_MS: i64 = 150_000;
/// A rate over less time jumps too much to be read.
const STEADY_RATE_MS: i64 = 5_000;

#[derive(Clone, Copy)]
pub enum Measure {
    Backlog,
    OldestSeconds,
    Letters,
    Produced,
    Acknowledged,
    Retried,
}

#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub unix_ms: i64,
    /// By [`Measure`]. What is unknown is NaN, which takes half the room of an `Option`.
    values: [f32; 6],
}

impl Point {
    pub fn get(&self, measure: Measure) -> Option<f64> {
        Some(f64::from(self.values[measure as usize])).filter(|value| !value.is_nan())
    }

    fn of(group: &GroupQueues, unix_ms: i64, since: Option<Counts>) -> Self {
        let total = group.total.as_ref();
        let rates = Counts::of(group, unix_ms).zip(since).and_then(|(now, then)| now.rates(&then));
        let age_ms =
            |written: Option<i64>| written.map_or(0, |it| unix_ms.saturating_sub(it).max(0));
        let values = [
            total.map(|it| it.backlog as f32),
            total.map(|it| age_ms(it.oldest_unsettled_unix_ms) as f32 / 1000.0),
            total.and_then(|it| it.outstanding_letters).map(|it| it as f32),
            rates.map(|it| it[0]),
            rates.map(|it| it[1]),
            rates.map(|it| it[2]),
        ];
        Self { unix_ms, values: values.map(|it| it.unwrap_or(f32::NAN)) }
    }
}

/// What was produced, accepted and retried so far.
#[derive(Clone, Copy)]
struct Counts {
    unix_ms: i64,
    partitions: usize,
    counts: [u64; 3],
}

impl Counts {
    fn of(group: &GroupQueues, unix_ms: i64) -> Option<Self> {
        let total = group.total.as_ref()?;
        let ends = group.queues.iter().map(|it| it.figures.as_ref().map(|_| it.end_offset as u64));
        let produced = ends.sum::<Option<u64>>()?;
        let counts = [produced, total.acknowledged, total.retried];
        Some(Self { unix_ms, partitions: group.queues.len(), counts })
    }

    /// A count that fell belongs to a group or topic that was made again, and gives no rate. Nor does
    /// one that took in another partition, with all that was ever written there.
    fn rates(&self, then: &Self) -> Option<[f32; 3]> {
        let then = Some(then).filter(|it| it.partitions == self.partitions)?;
        let ms = Some(self.unix_ms - then.unix_ms).filter(|ms| (1..=MAX_GAP_MS).contains(ms))?;
        let rate = |it: usize| {
            Some(self.counts[it].checked_sub(then.counts[it])? as f32 * 1000.0 / ms as f32)
        };
        Some([rate(0)?, rate(1)?, rate(2)?])
    }
}

#[derive(Default)]
struct Track {
    points: VecDeque<Point>,
    /// As of the last point, and of the one before it.
    counts: [Option<Counts>; 2],
}

impl Track {
    fn record(&mut self, group: &GroupQueues, now_ms: i64, step_ms: i64) -> Point {
        // The clock may have been set back.
        self.points.retain(|it| (0..HOUR_MS).contains(&(now_ms - it.unix_ms)));
        let [last, before] = self.counts;
        let is_steady = last.is_some_and(|it| now_ms - it.unix_ms >= STEADY_RATE_MS);
        let recent = before.filter(|it| !is_steady && now_ms - it.unix_ms <= MAX_GAP_MS);
        let point = Point::of(group, now_ms, recent.or(last));
        if self.points.back().is_none_or(|it| now_ms - it.unix_ms >= step_ms) {
            self.points.push_back(point);
            self.counts = [Counts::of(group, now_ms), last];
        }
        point
    }
}

#[derive(Default)]
pub struct History(BTreeMap<String, Track>);

impl History {
    /// Takes all groups, and forgets the others. Returns the present point of each.
    pub fn record(&mut self, groups: &[GroupQueues], now_ms: i64) -> Vec<Point> {
        let step_ms = if groups.len() > MANY_GROUPS { STEP_OF_MANY_MS } else { STEP_MS };
        let mut earlier = std::mem::take(&mut self.0);
        let record = |group: &GroupQueues| {
            let new = || (group.group_id.clone(), Track::default());
            let (id, mut track) = earlier.remove_entry(&group.group_id).unwrap_or_else(new);
            let point = track.record(group, now_ms, step_ms);
            self.0.insert(id, track);
            point
        };
        groups.iter().map(record).collect()
    }

    /// The oldest first, and `present` last.
    pub fn points(&self, group_id: &str, present: Point) -> Vec<Point> {
        let kept = self.0.get(group_id).into_iter().flat_map(|track| &track.points);
        kept.filter(|it| it.unix_ms < present.unix_ms).copied().chain([present]).collect()
    }
}

#[cfg(test)]
mod tests {
    use guichet_admin::proto::{Queue, QueueFigures};

    use super::*;

    fn record(history: &mut History, acknowledged: Option<u64>, now_ms: i64) -> Point {
        let total =
            acknowledged.map(|acknowledged| QueueFigures { acknowledged, ..Default::default() });
        history.record(&[GroupQueues { group_id: "g".into(), total, ..Default::default() }], now_ms)
            [0]
    }

    #[test]
    fn a_rate_needs_two_known_counts_that_are_close_and_did_not_fall() {
        let mut history = History::default();
        let mut rate = |count, ms| record(&mut history, count, ms).get(Measure::Acknowledged);
        assert_eq!(rate(Some(0), 0), None);
        assert_eq!(rate(Some(10), 2_000), Some(5.0));
        assert_eq!(rate(Some(100), 10_000), Some(10.0));
        assert_eq!(rate(Some(110), 11_000), Some(10.0));
        assert_eq!(rate(Some(3), 20_000), None);
        assert_eq!(rate(None, 30_000), None);
        assert_eq!(rate(Some(13), 40_000), Some(0.5));
        assert_eq!(rate(Some(13), 40_001 + MAX_GAP_MS), None);
    }

    #[test]
    fn the_old_records_of_a_further_topic_are_no_rate() {
        let mut history = History::default();
        let mut rate = |ends: &[i64], ms| {
            let figures = Some(QueueFigures::default());
            let queue =
                |&end_offset| Queue { end_offset, figures: figures.clone(), ..Queue::default() };
            let queues = ends.iter().map(queue).collect();
            let group = GroupQueues { total: figures, queues, ..Default::default() };
            history.record(&[group], ms)[0].get(Measure::Produced)
        };
        rate(&[0], 0);
        assert_eq!([rate(&[0, 500], 10_000), rate(&[0, 510], 20_000)], [None, Some(1.0)]);
    }

    #[test]
    fn an_unknown_backlog_is_not_zero() {
        let mut history = History::default();
        assert_eq!(record(&mut history, None, 0).get(Measure::Backlog), None);
        assert_eq!(record(&mut history, Some(1), 1).get(Measure::Backlog), Some(0.0));
    }

    #[test]
    fn it_keeps_an_hour_of_the_groups_that_exist_however_often_it_is_told() {
        let mut history = History::default();
        (0..3 * HOUR_MS).step_by(2_000).for_each(|ms| _ = record(&mut history, Some(0), ms));
        assert_eq!(history.0["g"].points.len() as i64, HOUR_MS / STEP_MS);
        history.record(&[], 3 * HOUR_MS);
        assert!(history.0.is_empty());
    }
}
