//! Answers to the calls for what Guichet does not have. They tell nothing, so they need no right.

use guichet_model::ErrorCode::{DelegationTokenAuthDisabled, LogDirNotFound, UnsupportedVersion};
use kacrab_protocol::generated::*;

use crate::Context;
use crate::convert::text;

const VOTERS: &str = "Guichet chooses the metadata's voters itself; `guichet status` shows them";

/// A row is: handler(request) -> response, its code, and its message if it has room for one.
macro_rules! refuse {
    ($($handler:ident($request:ty) -> $response:ident, $code:expr $(, $message:expr)?;)*) => {$(
        pub(crate) async fn $handler(_: Context, _: $request) -> $response {
            $response {
                error_code: $code.into(),
                $(error_message: Some(text($message)),)?
                ..Default::default()
            }
        }
    )*};
}

refuse! {
    create_token(CreateDelegationTokenRequestData) -> CreateDelegationTokenResponseData,
        DelegationTokenAuthDisabled;
    renew_token(RenewDelegationTokenRequestData) -> RenewDelegationTokenResponseData,
        DelegationTokenAuthDisabled;
    expire_token(ExpireDelegationTokenRequestData) -> ExpireDelegationTokenResponseData,
        DelegationTokenAuthDisabled;
    describe_tokens(DescribeDelegationTokenRequestData) -> DescribeDelegationTokenResponseData,
        DelegationTokenAuthDisabled;
    describe_quorum(DescribeQuorumRequestData) -> DescribeQuorumResponseData, UnsupportedVersion;
    add_voter(AddRaftVoterRequestData) -> AddRaftVoterResponseData, UnsupportedVersion, VOTERS;
    remove_voter(RemoveRaftVoterRequestData) -> RemoveRaftVoterResponseData,
        UnsupportedVersion, VOTERS;
    update_features(UpdateFeaturesRequestData) -> UpdateFeaturesResponseData,
        UnsupportedVersion, "Guichet has one feature level, which `guichet finalize` raises";
    unregister_broker(UnregisterBrokerRequestData) -> UnregisterBrokerResponseData,
        UnsupportedVersion, "to remove a broker, lower the replicas of the BrokerCluster";
}

/// A broker has one directory, so there is no other to move a replica to.
pub(crate) async fn alter_log_dirs(
    _: Context,
    request: AlterReplicaLogDirsRequestData,
) -> AlterReplicaLogDirsResponseData {
    use alter_replica_log_dirs_response::{
        AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
    };

    let partition = |partition_index| AlterReplicaLogDirPartitionResult {
        partition_index,
        error_code: LogDirNotFound.into(),
        ..Default::default()
    };
    let topics = request.dirs.into_iter().flat_map(|dir| dir.topics);
    let results = topics.map(|topic| AlterReplicaLogDirTopicResult {
        topic_name: topic.name,
        partitions: topic.partitions.into_iter().map(partition).collect(),
        ..Default::default()
    });
    AlterReplicaLogDirsResponseData { results: results.collect(), ..Default::default() }
}
