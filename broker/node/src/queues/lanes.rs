//! The available records by priority and by tenant, of one queue and summed over a group's queues.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use guichet_admin::proto::{QueueFigures, Tenant};
use guichet_queue::{Lane, QueueSnapshot, TenantCount};

/// How many of its largest tenants a queue gives toward its group's sum.
const SUMMED_TENANTS: usize = 20;
pub(super) const SHOWN_TENANTS: usize = 5;
/// Fewer tenants are counted exactly, and more to within about a tenth.
const SKETCH_HASHES: usize = 128;

/// Fills in all but the names of the largest tenants, which it returns.
pub(super) fn describe(snapshot: &QueueSnapshot, figures: &mut QueueFigures) -> Vec<TenantCount> {
    if snapshot.priorities().any(|it| it != Lane::PLAIN.priority) {
        let counts = snapshot.ready_by_priority();
        figures.available_by_priority =
            snapshot.priorities().map(|it| (it.into(), counts[usize::from(it)])).collect();
    }
    let mut tenants = snapshot.ready_by_tenant();
    figures.tenants = tenants.len() as u64;
    figures.tenant_sketch = lowest(tenants.iter().map(|it| spread(it.tenant.0.get())).collect());
    tenants.truncate(SUMMED_TENANTS);
    tenants
}

/// Puts the sums of the queues into their group's total.
pub(super) fn sum(queues: &[&QueueFigures], total: &mut QueueFigures) {
    if queues.iter().any(|it| !it.available_by_priority.is_empty()) {
        for queue in queues {
            let examined = queue.available.saturating_sub(queue.unexamined);
            let plain = (queue.available_by_priority.is_empty())
                .then_some((Lane::PLAIN.priority.into(), examined));
            for (priority, records) in queue.available_by_priority.clone().into_iter().chain(plain)
            {
                *total.available_by_priority.entry(priority).or_default() += records;
            }
        }
    }
    let mut tenants = BTreeMap::new();
    for Tenant { id, name, available } in queues.iter().flat_map(|it| &it.largest_tenants) {
        let sum = tenants.entry(id).or_insert(Tenant { id: *id, name: None, available: 0 });
        sum.available += available;
        sum.name = sum.name.take().or_else(|| name.clone());
    }
    total.largest_tenants = tenants.into_values().collect();
    total.largest_tenants.sort_by_key(|it| Reverse(it.available));
    total.tenants = count_tenants(queues);
    trim(total);
}

/// Drops what only a sum needs.
pub(super) fn trim(figures: &mut QueueFigures) {
    figures.largest_tenants.truncate(SHOWN_TENANTS);
    figures.tenant_sketch = Vec::new();
}

/// A tenant may be in any number of queues. The more tenants there are, the closer the lowest of their
/// hashes lie.
fn count_tenants(queues: &[&QueueFigures]) -> u64 {
    let sketch = lowest(queues.iter().flat_map(|it| &it.tenant_sketch).copied().collect());
    let estimate = match sketch.get(SKETCH_HASHES - 1) {
        Some(&highest) => ((SKETCH_HASHES as u64 - 1) << 32) / u64::from(highest),
        None => sketch.len() as u64,
    };
    let counts = queues.iter().map(|it| it.tenants);
    estimate.clamp(counts.clone().max().unwrap_or(0), counts.sum())
}

fn lowest(mut hashes: Vec<u32>) -> Vec<u32> {
    hashes.sort_unstable();
    hashes.dedup();
    hashes[..hashes.len().min(SKETCH_HASHES)].to_vec()
}

/// The hashes of similar names are not spread evenly enough to be counted by.
fn spread(hash: u64) -> u32 {
    let stir = |it: u64| (it ^ it >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (stir(stir(hash)) >> 32) as u32
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use guichet_queue::TenantHash;

    use super::*;

    fn total(queues: &[QueueFigures]) -> QueueFigures {
        let mut total = QueueFigures::default();
        sum(&Vec::from_iter(queues), &mut total);
        total
    }

    fn with_tenants(numbers: Range<u64>) -> QueueFigures {
        let hash = |n| spread(TenantHash::of(format!("tenant-{n}").as_bytes()).0.get());
        let tenant_sketch = lowest(numbers.clone().map(hash).collect());
        QueueFigures { tenants: numbers.end - numbers.start, tenant_sketch, ..Default::default() }
    }

    #[test]
    fn a_tenant_in_several_queues_counts_once() {
        assert_eq!(total(&[0..60, 40..100, 0..0].map(with_tenants)).tenants, 100);
        assert_eq!(total(&[0..9_000, 0..0].map(with_tenants)).tenants, 9_000);
        let many = total(&[0..8_000, 4_000..12_000, 8_000..16_000].map(with_tenants)).tenants;
        assert!((13_000..19_000).contains(&many), "{many}");
    }

    #[test]
    fn the_largest_tenants_are_summed_and_named_by_any_queue() {
        let queue = |tenants: &[(u64, Option<&str>, u64)]| QueueFigures {
            largest_tenants: (tenants.iter())
                .map(|&(id, name, available)| Tenant { id, name: name.map(Into::into), available })
                .collect(),
            ..Default::default()
        };
        let queues = [queue(&[(1, Some("a"), 9), (2, None, 5)]), queue(&[(2, Some("b"), 5)])];
        assert_eq!(total(&queues), queue(&[(2, Some("b"), 10), (1, Some("a"), 9)]));
    }

    #[test]
    fn a_queue_without_priorities_counts_as_plain_beside_one_that_has_some() {
        let plain = QueueFigures { available: 7, unexamined: 2, ..Default::default() };
        let urgent = QueueFigures { available_by_priority: [(9, 1)].into(), ..Default::default() };
        assert_eq!(total(std::slice::from_ref(&plain)), QueueFigures::default());
        assert_eq!(total(&[plain, urgent]).available_by_priority, [(4, 5), (9, 1)].into());
    }
}
