//! Between Raft's types and ours. Only ours are sent or stored, so Raft's codec never parses input.

use guichet_log::{Body, Entry};
use guichet_model::LogId;
use raft::eraftpb::{self, EntryType, MessageType};

use crate::proto::{self, message::Kind};

const KINDS: [(Kind, MessageType); 9] = [
    (Kind::Append, MessageType::MsgAppend),
    (Kind::AppendResponse, MessageType::MsgAppendResponse),
    (Kind::Heartbeat, MessageType::MsgHeartbeat),
    (Kind::HeartbeatResponse, MessageType::MsgHeartbeatResponse),
    (Kind::PreVote, MessageType::MsgRequestPreVote),
    (Kind::PreVoteResponse, MessageType::MsgRequestPreVoteResponse),
    (Kind::Vote, MessageType::MsgRequestVote),
    (Kind::VoteResponse, MessageType::MsgRequestVoteResponse),
    (Kind::TimeoutNow, MessageType::MsgTimeoutNow),
];

pub(crate) fn to_wire(log: LogId, damaged: bool, message: eraftpb::Message) -> proto::Message {
    let kind = KINDS.iter().find(|(_, theirs)| *theirs == message.msg_type);
    proto::Message {
        kind: kind.expect("followers forward nothing, and snapshots go apart").0.into(),
        log: log.0,
        from: message.from,
        to: message.to,
        term: message.term,
        log_term: message.log_term,
        index: message.index,
        entries: message.entries.into_iter().map(|entry| from_raft(entry).into()).collect(),
        commit: message.commit,
        commit_term: message.commit_term,
        reject: message.reject,
        reject_hint: message.reject_hint,
        context: message.context,
        damaged,
    }
}

/// `None` for a kind that a later release added.
pub(crate) fn from_wire(message: proto::Message) -> Option<eraftpb::Message> {
    Some(eraftpb::Message {
        msg_type: KINDS.iter().find(|(ours, _)| *ours == message.kind())?.1,
        from: message.from,
        to: message.to,
        term: message.term,
        log_term: message.log_term,
        index: message.index,
        entries: message.entries.into_iter().map(|entry| to_raft(entry.into())).collect(),
        commit: message.commit,
        commit_term: message.commit_term,
        reject: message.reject,
        reject_hint: message.reject_hint,
        context: message.context,
        ..Default::default()
    })
}

pub(crate) fn to_raft(Entry { index, term, data }: Entry) -> eraftpb::Entry {
    // Raft reads no payload, but must know which entries change the members.
    let entry_type = match Body::decode(&data) {
        Ok(Body::Members(_)) => EntryType::EntryConfChangeV2,
        _ => EntryType::EntryNormal,
    };
    eraftpb::Entry { entry_type, index, term, data, ..Default::default() }
}

pub(crate) fn from_raft(entry: eraftpb::Entry) -> Entry {
    Entry { index: entry.index, term: entry.term, data: entry.data }
}

impl From<Entry> for proto::Entry {
    fn from(Entry { index, term, data }: Entry) -> Self {
        Self { index, term, data }
    }
}

impl From<proto::Entry> for Entry {
    fn from(proto::Entry { index, term, data }: proto::Entry) -> Self {
        Self { index, term, data }
    }
}
