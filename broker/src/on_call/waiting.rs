//! What waits in a group and why, as `top` and `status` say it.

use guichet_admin::proto::QueueFigures;

/// Lines with their headings. A group that uses no header and is not held up has none.
pub fn facts(figures: &QueueFigures) -> Vec<(&'static str, String)> {
    let priorities: Vec<_> = (figures.available_by_priority.iter().rev())
        .filter(|(_, count)| **count > 0)
        .map(|(priority, count)| format!("{priority}: {count}"))
        .collect();
    let mut tenants: Vec<_> = (figures.largest_tenants.iter())
        .map(|it| format!("{}: {}", it.label(), it.available))
        .collect();
    let others = figures.tenants.saturating_sub(tenants.len() as u64);
    tenants.extend((others > 0).then(|| format!("and {others} more")));
    let lists = [("by priority", priorities), ("by tenant", tenants)].into_iter();
    let lists = lists.filter(|(_, it)| !it.is_empty()).map(|(name, it)| (name, it.join(", ")));

    let counts = [
        ("expired", figures.expired),
        ("duplicates", figures.duplicates),
        ("aborted", figures.aborted),
        ("ignored headers", figures.unreadable_delays),
    ];
    let counts = counts.into_iter().filter(|it| it.1 > 0).map(|(name, it)| (name, it.to_string()));
    let hold_ups =
        figures.hold_ups.iter().map(|it| ("held up", format!("{}. {}", it.note, it.advice)));
    lists.chain(counts).chain(hold_ups).collect()
}
