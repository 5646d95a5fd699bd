//! The table of served APIs. Dispatch, ApiVersions and the docs all follow from it.
//!
//! To serve another, give it its versions in `guichet_wire`, write
//! `async fn handle(Context, Request) -> Response` in `handlers`, and add its row here. It must ask
//! `context.access` before it acts or tells.

mod row;

use guichet_wire::Request;
use kacrab_protocol::generated::*;

use crate::codec::produce::ProduceRequest;
use crate::handlers::*;
use crate::limits::*;
use row::apis;
pub use row::{Api, Pace};
pub(crate) use row::{Reply, ReplyFuture, encode_reply};

// A row is: request: its largest size, pace, handler.
apis! {
    SERVED:
    ApiVersionsRequestData: SMALL, Brief, api_versions::handle;
    SaslHandshakeRequestData: SMALL, Brief, sasl::handshake;
    SaslAuthenticateRequestData: SMALL, Brief, sasl::authenticate;

    // Records.
    MetadataRequestData: LISTS, Brief, metadata::handle;
    InitProducerIdRequestData: SMALL, Brief, init_producer_id::handle;
    ProduceRequest: RECORDS, Pipelined, produce::handle;
    FetchRequestData: LISTS, LongPoll, fetch::handle;
    ListOffsetsRequestData: LISTS, Brief, list_offsets::handle;
    OffsetForLeaderEpochRequestData: LISTS, Brief, offset_for_leader_epoch::handle;
    DeleteRecordsRequestData: LISTS, Brief, delete_records::handle;

    // Transactions.
    AddPartitionsToTxnRequestData: LISTS, Brief, transactions::producer::add_partitions;
    AddOffsetsToTxnRequestData: SMALL, Brief, transactions::producer::add_offsets;
    TxnOffsetCommitRequestData: LISTS, Brief, transactions::offsets::commit;
    EndTxnRequestData: SMALL, Brief, transactions::producer::end;
    WriteTxnMarkersRequestData: SMALL, Brief, transactions::admin::abort;
    DescribeProducersRequestData: LISTS, Brief, transactions::admin::describe_producers;
    DescribeTransactionsRequestData: LISTS, Brief, transactions::admin::describe;
    ListTransactionsRequestData: SMALL, Brief, transactions::admin::list;

    // Share consumers.
    ShareFetchRequestData: LISTS, LongPoll, share::fetch::handle;
    ShareAcknowledgeRequestData: LISTS, Brief, share::acknowledge::handle;
    DescribeShareGroupOffsetsRequestData: LISTS, Brief, share::offsets::describe;
    AlterShareGroupOffsetsRequestData: LISTS, Brief, share::offsets::alter;
    DeleteShareGroupOffsetsRequestData: LISTS, Brief, share::offsets::delete;

    // Groups.
    FindCoordinatorRequestData: LISTS, Brief, groups::find_coordinator::handle;
    ShareGroupHeartbeatRequestData: LISTS, Brief, groups::heartbeats::share;
    ConsumerGroupHeartbeatRequestData: LISTS, Brief, groups::heartbeats::consumer;
    JoinGroupRequestData: LISTS, LongPoll, groups::classic::join;
    SyncGroupRequestData: LISTS, LongPoll, groups::classic::sync;
    HeartbeatRequestData: SMALL, Brief, groups::classic::heartbeat;
    LeaveGroupRequestData: LISTS, Brief, groups::classic::leave;
    OffsetCommitRequestData: LISTS, Brief, groups::offsets::commit;
    OffsetFetchRequestData: LISTS, Brief, groups::offset_fetch::handle;
    OffsetDeleteRequestData: LISTS, Brief, groups::offsets::delete;
    ListGroupsRequestData: SMALL, Brief, groups::directory::list;
    DeleteGroupsRequestData: LISTS, Brief, groups::directory::delete;
    DescribeGroupsRequestData: LISTS, Brief, groups::describe::classic;
    ConsumerGroupDescribeRequestData: LISTS, Brief, groups::describe::consumer;
    ShareGroupDescribeRequestData: LISTS, Brief, groups::describe::share;

    // Administration.
    CreateTopicsRequestData: LISTS, Brief, admin::create_topics::handle;
    DeleteTopicsRequestData: LISTS, Brief, admin::delete_topics::handle;
    CreatePartitionsRequestData: LISTS, Brief, admin::create_partitions::handle;
    DescribeTopicPartitionsRequestData: LISTS, Brief, admin::describe_topic_partitions::handle;
    DescribeConfigsRequestData: LISTS, Brief, admin::describe_configs::describe;
    ListConfigResourcesRequestData: SMALL, Brief, admin::describe_configs::list;
    IncrementalAlterConfigsRequestData: LISTS, Brief, admin::alter_configs::edit;
    AlterConfigsRequestData: LISTS, Brief, admin::alter_configs::replace;
    DescribeClusterRequestData: SMALL, Brief, admin::describe_cluster::handle;
    DescribeLogDirsRequestData: LISTS, Brief, admin::describe_log_dirs::handle;
    ElectLeadersRequestData: LISTS, Brief, admin::elect_leaders::handle;
    AlterPartitionReassignmentsRequestData: LISTS, Brief, admin::reassignments::alter;
    ListPartitionReassignmentsRequestData: LISTS, Brief, admin::reassignments::list;

    // Users.
    DescribeAclsRequestData: SMALL, Brief, admin::acls::describe;
    CreateAclsRequestData: LISTS, Brief, admin::acls::create;
    DeleteAclsRequestData: SMALL, Brief, admin::acls::delete;
    DescribeUserScramCredentialsRequestData: SMALL, Brief, admin::credentials::describe;
    AlterUserScramCredentialsRequestData: SMALL, Brief, admin::credentials::alter;
    DescribeClientQuotasRequestData: SMALL, Brief, admin::quotas::describe;
    AlterClientQuotasRequestData: SMALL, Brief, admin::quotas::alter;
}

// Consoles offer a page for each advertised API, so these are not. Some clients send them anyway.
apis! {
    DECLINED:
    AlterReplicaLogDirsRequestData: LISTS, Brief, admin::declined::alter_log_dirs;
    CreateDelegationTokenRequestData: LISTS, Brief, admin::declined::create_token;
    RenewDelegationTokenRequestData: LISTS, Brief, admin::declined::renew_token;
    ExpireDelegationTokenRequestData: LISTS, Brief, admin::declined::expire_token;
    DescribeDelegationTokenRequestData: LISTS, Brief, admin::declined::describe_tokens;
    DescribeQuorumRequestData: LISTS, Brief, admin::declined::describe_quorum;
    UpdateFeaturesRequestData: LISTS, Brief, admin::declined::update_features;
    UnregisterBrokerRequestData: LISTS, Brief, admin::declined::unregister_broker;
    AddRaftVoterRequestData: LISTS, Brief, admin::declined::add_voter;
    RemoveRaftVoterRequestData: LISTS, Brief, admin::declined::remove_voter;
}

pub fn find(key: i16) -> Option<&'static Api> {
    SERVED.iter().chain(DECLINED).find(|api| api.key as i16 == key)
}
