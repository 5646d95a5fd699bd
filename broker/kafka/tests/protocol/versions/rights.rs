//! Who may send each request. It is first sent by users who fall just short, and must be denied.
//! That it then succeeds for one who does not shows that the denied ones had no effect.

use std::fmt::Debug;

use guichet_model::ErrorCode::{
    self, ClusterAuthorizationFailed as CLUSTER, GroupAuthorizationFailed as GROUP,
    TopicAuthorizationFailed as TOPIC, TransactionalIdAuthorizationFailed as ID,
};
use guichet_wire::Request;
use kacrab_protocol::generated::ApiKey;

use super::{Trial, first_error, walk};
use crate::support::{Grants, TestBroker};

#[tokio::test]
async fn every_advertised_version_checks_its_right() {
    let broker = TestBroker::start().await;
    broker.user("nobody", Grants::default()).await;
    broker.user("neighbour", Grants::of(&["other"], &[("other", "other")])).await;
    broker.user("any-group", Grants::of(&["*"], &[("*", "other"), ("other", "*")])).await;
    broker.user("worker", Grants::of(&["*"], &[("*", "*")])).await;
    let elsewhere = &["other*"];
    broker.user("creator", data!(Grants { create: elsewhere, transactional_ids: elsewhere })).await;
    let any = &["*"];
    let transacting = Grants { transactional_ids: any, ..Grants::of(any, &[("*", "*")]) };
    broker.user("transacting", transacting).await;
    broker.user("any-id", data!(Grants { transactional_ids: any })).await;
    broker.user("admin", data!(Grants { admin: true })).await;
    walk(&broker, true).await;
}

/// The user who may just send it, and those who may not with the code that each gets.
pub(super) fn users_of(key: ApiKey) -> (&'static str, Vec<(&'static str, ErrorCode)>) {
    use ApiKey::*;
    let outsiders = |code| vec![("nobody", code), ("neighbour", code), ("creator", code)];
    let admin = |code| ("admin", vec![("nobody", code), ("worker", code), ("creator", code)]);
    let without_id = || [outsiders(ID), vec![("worker", ID)]].concat();
    match key {
        ApiVersions | SaslHandshake | SaslAuthenticate | DescribeCluster => ("nobody", vec![]),
        // It leaves out what the user may not see.
        ListGroups | ListTransactions => ("worker", vec![]),
        EndTxn | DescribeTransactions => ("transacting", without_id()),
        AddPartitionsToTxn => ("transacting", [without_id(), vec![("any-id", TOPIC)]].concat()),
        AddOffsetsToTxn | TxnOffsetCommit => {
            ("transacting", [without_id(), vec![("any-id", GROUP)]].concat())
        }
        InitProducerId => ("neighbour", vec![("nobody", CLUSTER)]),
        Metadata
        | Produce
        | Fetch
        | ListOffsets
        | OffsetForLeaderEpoch
        | DescribeProducers
        | DescribeTopicPartitions
        | DescribeConfigs => ("worker", outsiders(TOPIC)),
        FindCoordinator
        | JoinGroup
        | SyncGroup
        | Heartbeat
        | LeaveGroup
        | DescribeGroups
        | ConsumerGroupDescribe
        | ShareGroupDescribe
        | ShareAcknowledge => ("worker", outsiders(GROUP)),
        ShareFetch
        | ShareGroupHeartbeat
        | ConsumerGroupHeartbeat
        | OffsetCommit
        | OffsetFetch
        | DescribeShareGroupOffsets => {
            ("worker", [outsiders(GROUP), vec![("any-group", TOPIC)]].concat())
        }
        CreateTopics
        | DeleteTopics
        | CreatePartitions
        | DeleteRecords
        | AlterConfigs
        | IncrementalAlterConfigs => admin(TOPIC),
        DeleteGroups | OffsetDelete | AlterShareGroupOffsets | DeleteShareGroupOffsets => {
            admin(GROUP)
        }
        ListConfigResources
        | DescribeLogDirs
        | ElectLeaders
        | AlterPartitionReassignments
        | ListPartitionReassignments
        | WriteTxnMarkers
        | DescribeAcls
        | CreateAcls
        | DeleteAcls
        | DescribeUserScramCredentials
        | AlterUserScramCredentials
        | DescribeClientQuotas
        | AlterClientQuotas => admin(CLUSTER),
        _ => panic!("{key:?} is advertised: say here who may send it"),
    }
}

pub(super) async fn assert_denied<R: Request<Response: Debug>>(t: &Trial<'_>, request: &R) {
    for (user, denial) in users_of(t.key).1 {
        let response = t.broker.connect_as(user).await.send_version(request, t.version).await;
        let what = format!("{:?} v{} by {user}: {response:?}", t.key, t.version);
        let code = first_error(&response.expect(&what));
        if t.key == ApiKey::DescribeLogDirs && t.version < 3 {
            assert!(what.contains("results: []"), "with no error code, it must be empty: {what}");
        } else if t.is_sound {
            assert_eq!(code, denial as i16, "{what}");
        } else {
            // An unknown id has no name to check, and an unknown type of key no group.
            let allowed = [denial, ErrorCode::UnknownTopicId, ErrorCode::InvalidRequest];
            assert!(allowed.map(i16::from).contains(&code), "{what}");
        }
    }
}
