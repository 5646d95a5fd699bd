//! The APIs that Guichet speaks, and in which versions.

use std::ops::RangeInclusive;

use bytes::{Bytes, BytesMut};
use kacrab_protocol::Result;
use kacrab_protocol::generated::*;

use crate::codec::produce::{ProduceRequest, ProduceResponse};

/// The request of one API. The server serves all its versions, and the client sends the newest.
pub trait Request {
    const KEY: ApiKey;
    const VERSIONS: RangeInclusive<i16>;
    type Response;

    fn encode(&self, out: &mut BytesMut, version: i16) -> Result<()>;
    fn decode_response(body: &mut Bytes, version: i16) -> Result<Self::Response>;
}

macro_rules! requests {
    ($($key:ident($request:ty => $response:ty) $versions:expr;)*) => {$(
        impl Request for $request {
            const KEY: ApiKey = ApiKey::$key;
            const VERSIONS: RangeInclusive<i16> = $versions;
            type Response = $response;

            fn encode(&self, out: &mut BytesMut, version: i16) -> Result<()> {
                self.write(out, version)
            }

            fn decode_response(body: &mut Bytes, version: i16) -> Result<$response> {
                <$response>::read(body, version)
            }
        }
    )*};
}

requests! {
    ApiVersions(ApiVersionsRequestData => ApiVersionsResponseData) 0..=4;
    SaslHandshake(SaslHandshakeRequestData => SaslHandshakeResponseData) 0..=1;
    SaslAuthenticate(SaslAuthenticateRequestData => SaslAuthenticateResponseData) 0..=2;

    // Records.
    Metadata(MetadataRequestData => MetadataResponseData) 0..=13;
    InitProducerId(InitProducerIdRequestData => InitProducerIdResponseData) 0..=5;
    Produce(ProduceRequest => ProduceResponse) 0..=13;
    Fetch(FetchRequestData => FetchResponseData) 4..=18;
    ListOffsets(ListOffsetsRequestData => ListOffsetsResponseData) 1..=11;
    OffsetForLeaderEpoch(OffsetForLeaderEpochRequestData => OffsetForLeaderEpochResponseData) 2..=4;
    DeleteRecords(DeleteRecordsRequestData => DeleteRecordsResponseData) 0..=2;

    // Transactions. Later versions of AddPartitionsToTxn are between Kafka's brokers.
    AddPartitionsToTxn(AddPartitionsToTxnRequestData => AddPartitionsToTxnResponseData) 0..=3;
    AddOffsetsToTxn(AddOffsetsToTxnRequestData => AddOffsetsToTxnResponseData) 0..=4;
    TxnOffsetCommit(TxnOffsetCommitRequestData => TxnOffsetCommitResponseData) 0..=5;
    EndTxn(EndTxnRequestData => EndTxnResponseData) 0..=5;
    WriteTxnMarkers(WriteTxnMarkersRequestData => WriteTxnMarkersResponseData) 1..=2;
    DescribeProducers(DescribeProducersRequestData => DescribeProducersResponseData) 0..=0;
    DescribeTransactions(DescribeTransactionsRequestData => DescribeTransactionsResponseData) 0..=0;
    ListTransactions(ListTransactionsRequestData => ListTransactionsResponseData) 0..=2;

    // Share consumers.
    ShareFetch(ShareFetchRequestData => ShareFetchResponseData) 1..=2;
    ShareAcknowledge(ShareAcknowledgeRequestData => ShareAcknowledgeResponseData) 1..=2;
    DescribeShareGroupOffsets(DescribeShareGroupOffsetsRequestData
        => DescribeShareGroupOffsetsResponseData) 0..=1;
    AlterShareGroupOffsets(AlterShareGroupOffsetsRequestData
        => AlterShareGroupOffsetsResponseData) 0..=0;
    DeleteShareGroupOffsets(DeleteShareGroupOffsetsRequestData
        => DeleteShareGroupOffsetsResponseData) 0..=0;

    // Groups.
    FindCoordinator(FindCoordinatorRequestData => FindCoordinatorResponseData) 0..=6;
    ShareGroupHeartbeat(ShareGroupHeartbeatRequestData => ShareGroupHeartbeatResponseData) 1..=1;
    ConsumerGroupHeartbeat(ConsumerGroupHeartbeatRequestData
        => ConsumerGroupHeartbeatResponseData) 0..=1;
    JoinGroup(JoinGroupRequestData => JoinGroupResponseData) 0..=9;
    SyncGroup(SyncGroupRequestData => SyncGroupResponseData) 0..=5;
    Heartbeat(HeartbeatRequestData => HeartbeatResponseData) 0..=4;
    LeaveGroup(LeaveGroupRequestData => LeaveGroupResponseData) 0..=5;
    OffsetCommit(OffsetCommitRequestData => OffsetCommitResponseData) 2..=10;
    OffsetFetch(OffsetFetchRequestData => OffsetFetchResponseData) 1..=10;
    OffsetDelete(OffsetDeleteRequestData => OffsetDeleteResponseData) 0..=0;
    ListGroups(ListGroupsRequestData => ListGroupsResponseData) 0..=5;
    DeleteGroups(DeleteGroupsRequestData => DeleteGroupsResponseData) 0..=2;
    DescribeGroups(DescribeGroupsRequestData => DescribeGroupsResponseData) 0..=6;
    ConsumerGroupDescribe(ConsumerGroupDescribeRequestData
        => ConsumerGroupDescribeResponseData) 0..=1;
    ShareGroupDescribe(ShareGroupDescribeRequestData => ShareGroupDescribeResponseData) 1..=1;

    // Administration.
    CreateTopics(CreateTopicsRequestData => CreateTopicsResponseData) 2..=7;
    DeleteTopics(DeleteTopicsRequestData => DeleteTopicsResponseData) 1..=6;
    CreatePartitions(CreatePartitionsRequestData => CreatePartitionsResponseData) 0..=3;
    DescribeTopicPartitions(DescribeTopicPartitionsRequestData
        => DescribeTopicPartitionsResponseData) 0..=0;
    DescribeConfigs(DescribeConfigsRequestData => DescribeConfigsResponseData) 1..=4;
    ListConfigResources(ListConfigResourcesRequestData => ListConfigResourcesResponseData) 0..=1;
    IncrementalAlterConfigs(IncrementalAlterConfigsRequestData
        => IncrementalAlterConfigsResponseData) 0..=1;
    AlterConfigs(AlterConfigsRequestData => AlterConfigsResponseData) 0..=2;
    DescribeCluster(DescribeClusterRequestData => DescribeClusterResponseData) 0..=2;
    DescribeLogDirs(DescribeLogDirsRequestData => DescribeLogDirsResponseData) 1..=4;
    ElectLeaders(ElectLeadersRequestData => ElectLeadersResponseData) 0..=2;
    AlterPartitionReassignments(AlterPartitionReassignmentsRequestData
        => AlterPartitionReassignmentsResponseData) 0..=1;
    ListPartitionReassignments(ListPartitionReassignmentsRequestData
        => ListPartitionReassignmentsResponseData) 0..=0;

    // Users.
    DescribeAcls(DescribeAclsRequestData => DescribeAclsResponseData) 1..=3;
    CreateAcls(CreateAclsRequestData => CreateAclsResponseData) 1..=3;
    DeleteAcls(DeleteAclsRequestData => DeleteAclsResponseData) 1..=3;
    DescribeUserScramCredentials(DescribeUserScramCredentialsRequestData
        => DescribeUserScramCredentialsResponseData) 0..=0;
    AlterUserScramCredentials(AlterUserScramCredentialsRequestData
        => AlterUserScramCredentialsResponseData) 0..=0;
    DescribeClientQuotas(DescribeClientQuotasRequestData => DescribeClientQuotasResponseData) 0..=1;
    AlterClientQuotas(AlterClientQuotasRequestData => AlterClientQuotasResponseData) 0..=1;

    // Answered, and not advertised.
    AlterReplicaLogDirs(AlterReplicaLogDirsRequestData => AlterReplicaLogDirsResponseData) 1..=2;
    CreateDelegationToken(CreateDelegationTokenRequestData => CreateDelegationTokenResponseData) 1..=3;
    RenewDelegationToken(RenewDelegationTokenRequestData => RenewDelegationTokenResponseData) 1..=2;
    ExpireDelegationToken(ExpireDelegationTokenRequestData => ExpireDelegationTokenResponseData) 1..=2;
    DescribeDelegationToken(DescribeDelegationTokenRequestData
        => DescribeDelegationTokenResponseData) 1..=3;
    DescribeQuorum(DescribeQuorumRequestData => DescribeQuorumResponseData) 0..=2;
    UpdateFeatures(UpdateFeaturesRequestData => UpdateFeaturesResponseData) 0..=2;
    UnregisterBroker(UnregisterBrokerRequestData => UnregisterBrokerResponseData) 0..=0;
    AddRaftVoter(AddRaftVoterRequestData => AddRaftVoterResponseData) 0..=1;
    RemoveRaftVoter(RemoveRaftVoterRequestData => RemoveRaftVoterResponseData) 0..=0;
}
