//! The words for why a queue's records wait. They have no changing count, so a status stays as it is.

use guichet_admin::proto;
use guichet_queue::{HoldUp, MAX_KEYS, MAX_KEYS_AHEAD, MAX_RETRY_RANGES, MAX_TENANT_LANES};

/// A few records behind their keys are what key order is for.
const MANY_BLOCKED: u64 = 1_000;

pub(super) fn describe(hold_ups: &[HoldUp], blocked: u64) -> Vec<proto::HoldUp> {
    let behind_keys = (blocked >= MANY_BLOCKED).then(|| {
        ordinary(
            "key_order",
            "many jobs wait behind their keys".into(),
            "Other keys go on, and more workers do not help. `guichet stuck` shows those in \
             front that are held, delayed or have failed, and `guichet skip` gives one up.",
        )
    });
    hold_ups.iter().map(explain).chain(behind_keys).collect()
}

/// Keeps the first of each cause, and puts troubles first.
pub(super) fn add(mut sum: Vec<proto::HoldUp>, more: &[proto::HoldUp]) -> Vec<proto::HoldUp> {
    sum.extend_from_slice(more);
    sum.sort_by(|a, b| (!a.is_trouble, &a.cause).cmp(&(!b.is_trouble, &b.cause)));
    sum.dedup_by(|a, b| a.cause == b.cause);
    sum
}

fn explain(hold_up: &HoldUp) -> proto::HoldUp {
    match hold_up {
        HoldUp::InFlight => ordinary(
            "partition_in_flight",
            "a partition is at its maxInFlightPerPartition".into(),
            "More jobs go out as workers settle those that they hold. If workers are idle, raise \
             it; Kafka's name for it is share.partition.max.record.locks.",
        ),
        HoldUp::Transactions => ordinary(
            "transactions",
            "jobs wait for their transactions to end".into(),
            "Other jobs go on. These run once their producers commit, and never after an abort or \
             a timeout. `guichet stuck` lists them, and kafka-transactions.sh their transactions.",
        ),
        HoldUp::KeysAhead => ordinary(
            "keys_ahead",
            format!("a partition looks no further ahead than {MAX_KEYS_AHEAD} keys"),
            "Workers have enough to do, but the priority, tenant and expiry of later jobs count \
             only as the queue gets nearer to them. Add workers, or give urgent jobs their own topic.",
        ),
        HoldUp::Tenants => ordinary(
            "tenants",
            format!("a partition tells no more than {MAX_TENANT_LANES} tenants apart"),
            "Further tenants share one turn. Check that guichet-tenant names a customer and not a job.",
        ),
        HoldUp::Keys => trouble(
            "keys",
            format!("{MAX_KEYS} keys of a partition each have an unsettled job"),
            "Later jobs wait until some of those are settled. `guichet stuck` lists them. Give \
             delayed jobs their own topic, or add partitions.",
        ),
        HoldUp::Retries => trouble(
            "retries",
            format!("a partition has {MAX_RETRY_RANGES} runs of failed jobs"),
            "Jobs that were never tried wait until there are fewer. Find out why workers fail, or \
             lower deliveryLimit.",
        ),
        HoldUp::Disk(cause) => trouble(
            "disk",
            format!("a partition cannot write its index of waiting jobs: {cause}"),
            "No job is lost, but later ones wait once the index fills its memory. Make room on \
             the volume of its leader, or replace that.",
        ),
    }
}

fn ordinary(cause: &str, note: String, advice: &str) -> proto::HoldUp {
    proto::HoldUp { cause: cause.into(), note, advice: advice.into(), is_trouble: false }
}

fn trouble(cause: &str, note: String, advice: &str) -> proto::HoldUp {
    proto::HoldUp { is_trouble: true, ..ordinary(cause, note, advice) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_has_each_cause_once_and_its_troubles_first() {
        let disk = |cause: &str| HoldUp::Disk(cause.into());
        let first = describe(&[HoldUp::InFlight, disk("no space")], MANY_BLOCKED - 1);
        let second = describe(&[HoldUp::InFlight, HoldUp::Retries, disk("other")], MANY_BLOCKED);
        assert_eq!(first.len(), 2);
        let sum = add(first, &second);
        let causes: Vec<_> = sum.iter().map(|it| it.cause.as_str()).collect();
        assert_eq!(causes, ["disk", "retries", "key_order", "partition_in_flight"]);
        assert!(sum[0].note.ends_with(": no space"));
    }
}
