//! The workers of one share group, and the jobs that each holds.

use std::collections::BTreeMap;

use guichet_admin::proto::{PartitionName, SearchRequest, Selection};
use guichet_node::Broker;
use guichet_node::proto::Worker;

/// As many as one step of a search lists.
const MAX_HELD: u32 = 1_000;

pub struct Held {
    pub partition: PartitionName,
    pub offset: i64,
    pub since_unix_ms: Option<i64>,
}

pub struct Workers {
    /// Those that hold jobs come first. One that is no member, as with SQS, has only an id.
    pub rows: Vec<(Worker, Vec<Held>)>,
    pub has_all_members: bool,
    pub has_all_held: bool,
}

impl Workers {
    pub(super) async fn read(broker: Broker, group_id: String) -> Self {
        let reasons = vec!["acquired".into()];
        let selection = Selection { group_id: group_id.clone(), reasons, ..Selection::default() };
        let request = SearchRequest {
            selection: Some(selection),
            limit: MAX_HELD,
            record_bytes: Some(0),
            ..Default::default()
        };
        let (members, found) =
            tokio::join!(broker.groups.workers(&group_id), broker.queues.search(request));
        let has_all_members = members.is_some();
        let has_all_held = found.as_ref().is_ok_and(|it| it.rest.is_empty());

        let members = members.into_iter().flatten();
        let mut rows: BTreeMap<_, _> =
            members.map(|it| (it.member_id.clone(), (it, Vec::new()))).collect();
        for found in found.unwrap_or_default().records {
            let (Some(partition), Some(record), Some(job)) =
                (found.partition, found.record, found.job)
            else {
                continue;
            };
            // It is `USER/MEMBER` if the worker has logged in.
            let holder = job.holder();
            let member = holder.split_once('/').map(|it| it.1).filter(|it| rows.contains_key(*it));
            let stranger =
                || (Worker { member_id: holder.into(), ..Worker::default() }, Vec::new());
            let (_, held) = rows.entry(member.unwrap_or(holder).into()).or_insert_with(stranger);
            let since_unix_ms = job.held_since_unix_ms;
            held.push(Held { partition, offset: record.offset, since_unix_ms });
        }
        let mut rows: Vec<_> = rows.into_values().collect();
        rows.sort_by_key(|(_, held)| held.is_empty());
        Self { rows, has_all_members, has_all_held }
    }
}
