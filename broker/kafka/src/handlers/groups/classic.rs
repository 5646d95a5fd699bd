//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use bytes::Bytes;
use guichet_groups::classic::{Answer, Identity, Join, JoinedMember, Protocol, Sync};
use guichet_model::ErrorCode;
use guichet_node::AuditEvent;
use kacrab_protocol::KafkaString;
use kacrab_protocol::generated::join_group_response::JoinGroupResponseMember;
use kacrab_protocol::generated::leave_group_response::MemberResponse;
use kacrab_protocol::generated::{
    HeartbeatRequestData, HeartbeatResponseData, JoinGroupRequestData, JoinGroupResponseData,
    LeaveGroupRequestData, LeaveGroupResponseData, SyncGroupRequestData, SyncGroupResponseData,
};
use uuid::Uuid;

use super::{client, log_invalid_id, owned, read_group};
use crate::Context;
use crate::access::Need;
use crate::convert::{Outcome, text};

fn identity(member_id: &KafkaString, instance_id: &Option<KafkaString>) -> Identity {
    Identity { member_id: member_id.as_str().to_owned(), instance_id: owned(instance_id) }
}

pub(crate) async fn join(context: Context, request: JoinGroupRequestData) -> JoinGroupResponseData {
    let session_timeout_ms = request.session_timeout_ms.try_into().unwrap_or(0);
    let protocols = request.protocols.iter().map(|protocol| Protocol {
        name: protocol.name.as_str().to_owned(),
        metadata: Bytes::copy_from_slice(&protocol.metadata),
    });
    let mut join = Join {
        identity: identity(&request.member_id, &request.group_instance_id),
        client: client(&context),
        session_timeout_ms,
        // Version 0 has none.
        rebalance_timeout_ms: request.rebalance_timeout_ms.try_into().unwrap_or(session_timeout_ms),
        protocol_type: request.protocol_type.as_str().to_owned(),
        protocols: protocols.collect(),
        random: Uuid::new_v4(),
        takes_id_first: context.version >= 4,
        can_skip_assignment: context.version >= 9,
    };
    let refused = |code: ErrorCode, member_id| JoinGroupResponseData {
        error_code: code.into(),
        member_id,
        // It may be null only from version 7 on.
        protocol_name: (context.version < 7).then(KafkaString::default),
        ..Default::default()
    };
    let member = |JoinedMember { identity, metadata }| JoinGroupResponseMember {
        member_id: text(identity.member_id),
        group_instance_id: identity.instance_id.map(text),
        metadata,
        ..Default::default()
    };
    let id = request.group_id.as_str();
    // A group of the newer protocol would assign these topics, and so tell of them.
    let check_topic = |name: &str| context.access.check_topic(Need::Consume(id), name);
    let groups = &context.broker.groups;
    let prepared = async {
        context.access.check_group(id)?;
        join.topic_names().try_for_each(check_topic)?;
        groups.prepare(id, |groups| groups.prepare_join(id, &mut join)).await
    };
    if let Err(refusal) = prepared.await {
        return refused(refusal.code, request.member_id);
    }
    let answer = groups.await_group(id, |groups, ticket| groups.join(id, join, ticket)).await;
    if let Answer::Refused(refusal) = &answer {
        log_invalid_id(&context, refusal);
    }
    match answer {
        Answer::Joined(joined) => JoinGroupResponseData {
            generation_id: joined.generation,
            protocol_type: Some(text(joined.protocol_type)),
            protocol_name: Some(text(joined.protocol)),
            leader: text(joined.leader),
            skip_assignment: joined.skip_assignment,
            member_id: text(joined.member_id),
            members: joined.members.into_iter().map(member).collect(),
            ..Default::default()
        },
        Answer::MemberIdRequired(id) => refused(ErrorCode::MemberIdRequired, text(id)),
        Answer::Refused(refusal) => refused(refusal.code, request.member_id),
        Answer::Synced(_) => refused(ErrorCode::UnknownServerError, request.member_id),
    }
}

pub(crate) async fn sync(context: Context, request: SyncGroupRequestData) -> SyncGroupResponseData {
    let assignments = request
        .assignments
        .iter()
        .map(|part| (part.member_id.as_str().to_owned(), Bytes::copy_from_slice(&part.assignment)));
    let sync = Sync {
        identity: identity(&request.member_id, &request.group_instance_id),
        generation: request.generation_id,
        protocol_type: owned(&request.protocol_type),
        protocol: owned(&request.protocol_name),
        assignments: assignments.collect(),
    };
    let refused =
        |code: ErrorCode| SyncGroupResponseData { error_code: code.into(), ..Default::default() };
    let id = request.group_id.as_str();
    if let Err(refusal) = context.access.check_group(id) {
        return refused(refusal.code);
    }
    match context
        .broker
        .groups
        .await_group(id, |groups, ticket| groups.sync(id, &sync, ticket))
        .await
    {
        Answer::Synced(synced) => SyncGroupResponseData {
            protocol_type: Some(text(synced.protocol_type)),
            protocol_name: Some(text(synced.protocol)),
            assignment: synced.assignment,
            ..Default::default()
        },
        Answer::Refused(refusal) => refused(refusal.code),
        Answer::Joined(_) | Answer::MemberIdRequired(_) => refused(ErrorCode::UnknownServerError),
    }
}

pub(crate) async fn heartbeat(
    context: Context,
    request: HeartbeatRequestData,
) -> HeartbeatResponseData {
    let (id, generation) = (request.group_id.as_str(), request.generation_id);
    let who = identity(&request.member_id, &request.group_instance_id);
    let heard = async {
        context.access.check_group(id)?;
        let groups = &context.broker.groups;
        groups.prepare(id, |groups| groups.prepare_classic_heartbeat(id, &who, generation)).await?;
        groups.change_group(id, |groups| groups.classic_heartbeat(id, &who, generation)).await
    };
    let error_code = match heard.await {
        // Java takes this code for a fatal one here, so Kafka too answers that all is well.
        Err(refusal) if refusal.code == ErrorCode::CoordinatorLoadInProgress => 0,
        heard => heard.error_code(),
    };
    HeartbeatResponseData { error_code, ..Default::default() }
}

pub(crate) async fn leave(
    context: Context,
    request: LeaveGroupRequestData,
) -> LeaveGroupResponseData {
    let is_batched = context.version >= 3;
    let leavers: Vec<Identity> = if is_batched {
        request.members.iter().map(|m| identity(&m.member_id, &m.group_instance_id)).collect()
    } else {
        vec![identity(&request.member_id, &None)]
    };
    let id = request.group_id.as_str();
    let mut response = LeaveGroupResponseData::default();
    // A member that leaves by itself knows its id. An administrator names a static one without.
    let removed = request.members.iter().filter(|it| it.member_id.as_str().is_empty());
    let removed =
        Vec::from_iter(removed.filter_map(|it| Some(it.group_instance_id.as_ref()?.as_str())));
    let act = (!removed.is_empty())
        .then(|| context.begin(AuditEvent::RemoveMembers, id, removed.join(", ")));
    // Each member's refusal must be confirmed too.
    let left = read_group(&context, id, |groups| groups.leave(id, &leavers)).await;
    act.into_iter().for_each(|act| act.end(&left));
    match left {
        Err(refusal) => response.error_code = refusal.error_code(),
        Ok(outcomes) if !is_batched => response.error_code = outcomes[0].error_code(),
        Ok(outcomes) => {
            let members = request.members.into_iter().zip(outcomes);
            response.members.extend(members.map(|(member, outcome)| MemberResponse {
                member_id: member.member_id,
                group_instance_id: member.group_instance_id,
                error_code: outcome.error_code(),
                ..Default::default()
            }));
        }
    }
    response
}
