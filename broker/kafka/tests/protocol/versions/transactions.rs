use kacrab_protocol::generated::*;

use super::Trial;

/// The trial's group id is its transactional id too.
pub(super) async fn try_it(t: &mut Trial<'_>) -> bool {
    let (transactional_id, group_id, name) = (t.group.clone(), t.group.clone(), t.topic.name());
    match t.key {
        ApiKey::AddPartitionsToTxn => {
            let topic = data!(add_partitions_to_txn_request::AddPartitionsToTxnTopic {
                name,
                partitions: vec![0]
            });
            let request = data!(AddPartitionsToTxnRequestData {
                v3_and_below_transactional_id: transactional_id,
                v3_and_below_producer_id: producer(t).await,
                v3_and_below_topics: vec![topic]
            });
            t.send(request).await;
        }
        ApiKey::AddOffsetsToTxn => {
            let producer_id = producer(t).await;
            t.send(data!(AddOffsetsToTxnRequestData { transactional_id, producer_id, group_id }))
                .await;
        }
        ApiKey::TxnOffsetCommit => {
            use txn_offset_commit_request::*;
            let partitions = vec![TxnOffsetCommitRequestPartition::default()];
            let topics = vec![data!(TxnOffsetCommitRequestTopic { name, partitions })];
            let producer_id = begun(t).await;
            t.send(data!(TxnOffsetCommitRequestData {
                transactional_id,
                producer_id,
                group_id,
                topics
            }))
            .await;
        }
        ApiKey::EndTxn => {
            let producer_id = begun(t).await;
            let ended = t.send(data!(EndTxnRequestData { transactional_id, producer_id })).await;
            assert_eq!(ended.producer_epoch, if t.is_sound && t.version >= 5 { 1 } else { -1 });
        }
        ApiKey::WriteTxnMarkers => {
            use write_txn_markers_request::*;
            let topics = vec![data!(WritableTxnMarkerTopic { name, partition_indexes: vec![0] })];
            let markers = vec![data!(WritableTxnMarker { topics })];
            t.send(data!(WriteTxnMarkersRequestData { markers })).await;
        }
        ApiKey::DescribeProducers => {
            let topic = data!(describe_producers_request::TopicRequest {
                name,
                partition_indexes: vec![0]
            });
            t.send(data!(DescribeProducersRequestData { topics: vec![topic] })).await;
        }
        ApiKey::DescribeTransactions => {
            begun(t).await;
            let request = data!(DescribeTransactionsRequestData {
                transactional_ids: vec![transactional_id]
            });
            let described = t.send(request).await.transaction_states;
            assert_eq!(described[0].transaction_state.as_str() == "Ongoing", t.is_sound);
        }
        ApiKey::ListTransactions => {
            if !t.with_rights {
                begun(t).await;
            }
            // With rights, it is asked by a user who may see none of the others' ids.
            let listed = t.send(ListTransactionsRequestData::default()).await.transaction_states;
            assert_eq!(
                listed.iter().any(|it| it.transactional_id == transactional_id),
                t.is_sound && !t.with_rights
            );
            assert!(listed.is_empty() || !t.with_rights, "{listed:?}");
        }
        _ => return false,
    }
    true
}

async fn producer(t: &mut Trial<'_>) -> i64 {
    if !t.is_sound {
        return 7;
    }
    let transactional_id = Some(t.group.clone());
    let request =
        data!(InitProducerIdRequestData { transactional_id, transaction_timeout_ms: 60_000 });
    t.prepare(request).await.producer_id
}

/// A producer whose transaction has the trial's group.
async fn begun(t: &mut Trial<'_>) -> i64 {
    let (producer_id, transactional_id, group_id) =
        (producer(t).await, t.group.clone(), t.group.clone());
    if t.is_sound {
        t.prepare(data!(AddOffsetsToTxnRequestData { transactional_id, producer_id, group_id }))
            .await;
    }
    producer_id
}
