//! The lag of consumer groups. Each is reported by the broker that coordinates it.

use guichet_node::{ConsumerGroupLag, Lag};

use super::page::{Page, label};

/// Clients can make groups, and each is three series.
const MAX_GROUPS: usize = 2_000;

pub(super) fn write(groups: &[ConsumerGroupLag], page: &mut Page) {
    let (shown, surplus) = groups.split_at(groups.len().min(MAX_GROUPS));
    let name = |group: &ConsumerGroupLag| label("group", &group.group_id);
    let each =
        |read: fn(Lag) -> u64| shown.iter().filter_map(move |it| Some((name(it), read(it.lag?))));

    let unanswered = shown.iter().filter(|group| group.lag.is_none()).count();
    let left_out = [("limit", surplus.len()), ("unanswered", unanswered)];
    let left_out = left_out.map(|(reason, count)| (label("reason", reason), count as u64));
    page.gauges("consumer_groups_left_out", "Consumer groups whose lag is missing", left_out);
    let members = shown.iter().map(|group| (name(group), group.members as u64));
    page.gauges("consumer_group_members", "Its members", members);
    page.gauges("consumer_group_lag", "Offsets past those that it committed", each(|it| it.total));
    let help = "The same, of the partition that is farthest behind";
    page.gauges("consumer_group_max_partition_lag", help, each(|it| it.largest));
}
