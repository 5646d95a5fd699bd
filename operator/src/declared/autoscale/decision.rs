//! How many workers a group should have. All that it remembers is in the group's status.

use guichet_admin::{Limit, proto::QueueFigures};
use guichet_crds::{Autoscale, AutoscaleStatus, ScaleDown};
use k8s_openapi::jiff::Timestamp;

use crate::conditions::{age, whole_seconds};

#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub figures: &'a QueueFigures,
    /// Records were settled since the last look, though none may be in sight now.
    pub has_worked: bool,
    pub is_paused: bool,
    pub limits: Limits,
}

/// The group's `maxInFlight` and `rateLimit`, and the workers that share them.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub max_in_flight: Option<u64>,
    pub has_rate: bool,
    pub members: u64,
}

/// Up at once. Down after the delay, and only to the most that was needed during it.
pub fn decide(
    autoscale: &Autoscale,
    load: Load,
    current: i32,
    previous: Option<&AutoscaleStatus>,
    now: Timestamp,
) -> AutoscaleStatus {
    let settled =
        |replicas| AutoscaleStatus { replicas, needed_replicas: replicas, surplus_since: None };
    let needed = needed(autoscale, load, current);
    if needed >= current {
        return settled(needed);
    }
    // Whoever resized the target meanwhile starts the wait anew.
    let wait = previous.filter(|previous| previous.replicas == current);
    let (since, peak) = match wait.and_then(|wait| Some((wait.surplus_since.clone()?, wait))) {
        Some((since, wait)) => (since, wait.needed_replicas.max(needed)),
        None => (whole_seconds(now), needed),
    };
    let may_stop_workers = autoscale.scale_down == ScaleDown::Always || load.figures.acquired == 0;
    if may_stop_workers && age(&since, now) >= std::time::Duration::from(autoscale.scale_down_delay)
    {
        return settled(peak);
    }
    AutoscaleStatus { replicas: current, needed_replicas: peak, surplus_since: Some(since) }
}

fn needed(autoscale: &Autoscale, load: Load, current: i32) -> i32 {
    let Load { figures, has_worked, is_paused, .. } = load;
    let deliverable =
        if is_paused { 0 } else { figures.available.saturating_sub(figures.unexamined) };
    let for_backlog = (figures.acquired.saturating_add(deliverable))
        .div_ceil(autoscale.backlog_per_replica.get().into())
        .min(most_fed(load, current.unsigned_abs().into()));
    let keeps_one = figures.available > 0 || figures.retry_pending || has_worked;
    let (min, max) = (autoscale.min_replicas.get(), autoscale.max_replicas.get());
    for_backlog.max(keeps_one.into()).max(min.into()).min(max.into()) as i32
}

/// The most replicas that the group's limits are known to leave work for.
fn most_fed(Load { figures, limits, .. }: Load, current: u64) -> u64 {
    let members_each = limits.members.checked_div(current).unwrap_or(1).max(1);
    let for_places = limits.max_in_flight.map_or(u64::MAX, |it| it.div_ceil(members_each));
    let for_rate = match figures.limit() {
        Some(Limit::Rate | Limit::LostLocks | Limit::Coordinator) => current,
        _ if !limits.has_rate => u64::MAX,
        // Nothing says what rate a replica can do. So they are added in steps, each once the last is at work.
        _ if limits.members < current => current,
        _ => 2 * current,
    };
    for_places.min(for_rate).max(1)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::DeepMerge;
    use serde_json::{Value, json};

    use super::*;

    fn autoscale(spec: Value) -> Autoscale {
        let mut base = json!({
            "targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "billing"},
            "maxReplicas": 10, "scaleDownDelay": "3m",
        });
        base.merge_from(spec);
        serde_json::from_value(base).unwrap()
    }

    fn figures(available: u64, acquired: u64) -> QueueFigures {
        QueueFigures { available, acquired, ..Default::default() }
    }

    fn load(figures: &QueueFigures) -> Load<'_> {
        Load { figures, has_worked: false, is_paused: false, limits: Limits::default() }
    }

    /// The replicas after each look, one a minute, at so many available and acquired records.
    fn replay(spec: Value, mut current: i32, looks: &[(u64, u64)]) -> Vec<i32> {
        let (autoscale, mut status) = (autoscale(spec), None);
        let step = |(minute, &(available, acquired)): (i64, &(u64, u64))| {
            let now = Timestamp::from_second(60 * minute).unwrap();
            let figures = figures(available, acquired);
            let next = decide(&autoscale, load(&figures), current, status.as_ref(), now);
            current = status.insert(next).replicas;
            current
        };
        (0..).zip(looks).map(step).collect()
    }

    #[test]
    fn it_rises_at_once_from_zero_up_to_the_limit() {
        let looks = [(0, 0), (1, 0), (100, 1), (u64::MAX, 5)];
        assert_eq!(replay(json!({}), 0, &looks), [0, 1, 2, 10]);
        assert_eq!(replay(json!({"minReplicas": 2}), 0, &[(0, 0)]), [2]);
    }

    #[test]
    fn it_falls_after_the_delay_to_the_most_needed_meanwhile_and_then_to_zero() {
        let looks = [(0, 0), (250, 0), (0, 0), (0, 0), (0, 0), (0, 0), (0, 0), (0, 0)];
        assert_eq!(replay(json!({}), 8, &looks), [8, 8, 8, 3, 3, 3, 3, 0]);
    }

    #[test]
    fn bursts_within_the_delay_do_not_make_it_flap() {
        let looks = [(500, 0), (0, 0), (0, 0)].repeat(10);
        assert_eq!(replay(json!({}), 0, &looks), [5; 30]);
    }

    #[test]
    fn when_idle_spares_workers_that_hold_a_record() {
        let looks = [(0, 1), (0, 1), (0, 1), (0, 1), (0, 1), (0, 0)];
        assert_eq!(replay(json!({"scaleDown": "WhenIdle"}), 4, &looks), [4, 4, 4, 4, 4, 1]);
        assert_eq!(replay(json!({}), 4, &looks), [4, 4, 4, 1, 1, 1]);
    }

    #[test]
    fn it_wants_no_more_workers_than_may_hold_a_record() {
        let needed = |current, members| {
            let limits = Limits { max_in_flight: Some(6), has_rate: false, members };
            needed(&autoscale(json!({})), Load { limits, ..load(&figures(9000, 6)) }, current)
        };
        assert_eq!([needed(0, 0), needed(10, 10), needed(1, 4)], [6, 6, 2]);
    }

    #[test]
    fn under_a_rate_limit_it_doubles_the_workers_that_have_joined_until_one_waits() {
        let needed = |current, members, limit: Option<Limit>| {
            let limited_by = limit.map(|it| it.name().into());
            let figures = QueueFigures { limited_by, ..figures(9000, 0) };
            let limits = Limits { max_in_flight: None, has_rate: true, members };
            needed(&autoscale(json!({})), Load { limits, ..load(&figures) }, current)
        };
        assert_eq!([needed(0, 0, None), needed(2, 2, None), needed(4, 2, None)], [1, 4, 4]);
        for limit in [Limit::Rate, Limit::LostLocks, Limit::Coordinator] {
            assert_eq!(needed(4, 4, Some(limit)), 4);
        }
    }

    #[test]
    fn only_work_that_can_be_done_counts_but_any_sign_of_work_keeps_one() {
        let needed = |load: Load| needed(&autoscale(json!({})), load, 1);
        let delayed = QueueFigures { delayed: 9000, ..figures(0, 0) };
        assert_eq!(needed(load(&delayed)), 0);
        assert_eq!(needed(Load { has_worked: true, ..load(&delayed) }), 1);
        assert_eq!(needed(load(&QueueFigures { retry_pending: true, ..delayed })), 1);
        assert_eq!(needed(load(&QueueFigures { blocked: 9000, ..figures(0, 1) })), 1);
        assert_eq!(needed(load(&QueueFigures { unexamined: 9000, ..figures(9000, 0) })), 1);
        assert_eq!(needed(Load { is_paused: true, ..load(&figures(9000, 0)) }), 1);
    }
}
