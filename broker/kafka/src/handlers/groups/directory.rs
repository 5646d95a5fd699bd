//! ListGroups and DeleteGroups.

use std::collections::BTreeMap;

use guichet_groups::Summary;
use guichet_node::AuditEvent;
use kacrab_protocol::KafkaString;
use kacrab_protocol::generated::delete_groups_response::DeletableGroupResult;
use kacrab_protocol::generated::list_groups_response::ListedGroup;
use kacrab_protocol::generated::{
    DeleteGroupsRequestData, DeleteGroupsResponseData, ListGroupsRequestData,
    ListGroupsResponseData,
};

use super::for_each_group;
use crate::Context;
use crate::convert::{Outcome, text};

pub(crate) async fn list(
    context: Context,
    request: ListGroupsRequestData,
) -> ListGroupsResponseData {
    let all = context.broker.groups.list_groups().await;
    let error_code = all.error_code();
    let mut verdicts = BTreeMap::new();
    let is_wanted = |(id, summary): &(String, Summary)| {
        let (state, kind) = (summary.state.name(), summary.kind.name());
        context.access.rights().may_join(id)
            && *verdicts.entry((state, kind)).or_insert_with(|| {
                passes(&request.states_filter, state) && passes(&request.types_filter, kind)
            })
    };
    let groups = all.into_iter().flatten().filter(is_wanted).map(|(id, summary)| ListedGroup {
        group_id: text(id),
        protocol_type: text(summary.protocol_type),
        group_state: text(summary.state.name()),
        group_type: text(summary.kind.name()),
        ..Default::default()
    });
    ListGroupsResponseData { error_code, groups: groups.collect(), ..Default::default() }
}

fn passes(filter: &[KafkaString], name: &str) -> bool {
    filter.is_empty() || filter.iter().any(|word| word.as_str().trim().eq_ignore_ascii_case(name))
}

pub(crate) async fn delete(
    context: Context,
    request: DeleteGroupsRequestData,
) -> DeleteGroupsResponseData {
    let context @ Context { broker, access, .. } = &context;
    broker.cluster.catch_up().await;
    let delete = |group_id: KafkaString| async move {
        let error_code = match access.check_manages_group(group_id.as_str()) {
            Ok(()) => {
                let act = context.begin(AuditEvent::DeleteGroup, group_id.as_str(), "");
                let deleted = broker.groups.delete_group(group_id.as_str()).await;
                act.end(&deleted);
                deleted.error_code()
            }
            denied => denied.error_code(),
        };
        DeletableGroupResult { group_id, error_code, ..Default::default() }
    };
    let results = for_each_group(request.groups_names, |id| id, delete).await;
    DeleteGroupsResponseData { results, ..Default::default() }
}
