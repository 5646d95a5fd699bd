use guichet_model::ErrorCode;
use guichet_wire::convert::text;
use kacrab_protocol::generated::*;

use super::Trial;

const TOPIC: i8 = 2;

pub(super) async fn try_it(t: &mut Trial<'_>) -> bool {
    let (name, timeout_ms) = (t.topic.name(), 10_000);
    let (setting, value) = (text("retention.ms"), Some(text("86400000")));
    let unchangeable =
        if t.with_rights { ErrorCode::PolicyViolation } else { ErrorCode::SecurityDisabled } as i16;
    match t.key {
        ApiKey::CreateTopics => {
            let num_partitions = if t.is_sound { 1 } else { 0 };
            let topic = data!(create_topics_request::CreatableTopic {
                name: t.group.clone(),
                num_partitions,
                replication_factor: 1
            });
            t.send(data!(CreateTopicsRequestData { topics: vec![topic], timeout_ms })).await;
        }
        ApiKey::DeleteTopics => {
            let name = t.group.clone();
            if t.is_sound {
                t.prepare(data!(CreateTopicsRequestData {
                    topics: vec![data!(create_topics_request::CreatableTopic {
                        name: name.clone(),
                        num_partitions: -1,
                        replication_factor: -1
                    })],
                    timeout_ms,
                }))
                .await;
            }
            let topics =
                vec![data!(delete_topics_request::DeleteTopicState { name: Some(name.clone()) })];
            let (topics, topic_names) = (t.since(6, topics), t.before(6, vec![name]));
            t.send(data!(DeleteTopicsRequestData { topics, topic_names, timeout_ms })).await;
        }
        ApiKey::CreatePartitions => {
            let count = 2 + i32::from(t.version);
            let topic = data!(create_partitions_request::CreatePartitionsTopic {
                name,
                count,
                assignments: None
            });
            t.send(data!(CreatePartitionsRequestData { topics: vec![topic], timeout_ms })).await;
        }
        ApiKey::DeleteRecords => {
            use delete_records_request::*;
            let partitions = vec![data!(DeleteRecordsPartition { offset: -1 })];
            let topics = vec![data!(DeleteRecordsTopic { name, partitions })];
            t.send(data!(DeleteRecordsRequestData { topics, timeout_ms })).await;
        }
        ApiKey::DescribeConfigs => {
            use describe_configs_request::*;
            let resources = vec![data!(DescribeConfigsResource {
                resource_type: TOPIC,
                resource_name: name,
                configuration_keys: None
            })];
            let include_documentation = t.since(3, true);
            t.send(data!(DescribeConfigsRequestData {
                resources,
                include_synonyms: true,
                include_documentation
            }))
            .await;
        }
        ApiKey::AlterConfigs => {
            use alter_configs_request::*;
            let configs = vec![data!(AlterableConfig { name: setting, value })];
            let resources = vec![data!(AlterConfigsResource {
                resource_type: TOPIC,
                resource_name: name,
                configs
            })];
            t.send(data!(AlterConfigsRequestData { resources })).await;
        }
        ApiKey::IncrementalAlterConfigs => {
            use incremental_alter_configs_request::*;
            let configs = vec![data!(AlterableConfig { name: setting, value })];
            let resources = vec![data!(AlterConfigsResource {
                resource_type: TOPIC,
                resource_name: name,
                configs
            })];
            t.send(data!(IncrementalAlterConfigsRequestData { resources })).await;
        }
        ApiKey::ListConfigResources => {
            let resource_types = t.since(1, vec![if t.is_sound { TOPIC } else { 99 }]);
            t.send(data!(ListConfigResourcesRequestData { resource_types })).await;
        }
        ApiKey::DescribeCluster => {
            let request =
                data!(DescribeClusterRequestData { include_cluster_authorized_operations: true });
            assert_eq!(t.send(request).await.brokers.len(), 1);
        }
        ApiKey::DescribeTopicPartitions => {
            let topics = vec![data!(describe_topic_partitions_request::TopicRequest { name })];
            t.send(data!(DescribeTopicPartitionsRequestData { topics })).await;
        }
        ApiKey::DescribeLogDirs => {
            let topic = data!(describe_log_dirs_request::DescribableLogDirTopic {
                topic: name,
                partitions: vec![0]
            });
            t.send(data!(DescribeLogDirsRequestData { topics: Some(vec![topic]) })).await;
        }
        ApiKey::ElectLeaders => {
            let topic =
                data!(elect_leaders_request::TopicPartitions { topic: name, partitions: vec![0] });
            let request =
                data!(ElectLeadersRequestData { topic_partitions: Some(vec![topic]), timeout_ms });
            t.send_expecting(request, ErrorCode::ElectionNotNeeded as i16).await;
        }
        ApiKey::AlterPartitionReassignments => {
            use alter_partition_reassignments_request::*;
            let partitions = vec![data!(ReassignablePartition { replicas: Some(vec![0]) })];
            let topics = vec![data!(ReassignableTopic { name, partitions })];
            t.send(data!(AlterPartitionReassignmentsRequestData { topics, timeout_ms })).await;
        }
        ApiKey::ListPartitionReassignments => {
            t.send(data!(ListPartitionReassignmentsRequestData { topics: None, timeout_ms })).await;
        }
        ApiKey::DescribeAcls => {
            let request = data!(DescribeAclsRequestData {
                resource_type_filter: 1,
                resource_name_filter: None,
                pattern_type_filter: 1,
                principal_filter: None,
                host_filter: None,
                operation: 1,
                permission_type: 1
            });
            let code = if t.with_rights { 0 } else { ErrorCode::SecurityDisabled as i16 };
            assert_eq!(t.send_expecting(request, code).await.resources.is_empty(), !t.with_rights);
        }
        ApiKey::CreateAcls => {
            let request = data!(CreateAclsRequestData { creations: vec![Default::default()] });
            t.send_expecting(request, unchangeable).await;
        }
        ApiKey::DeleteAcls => {
            let request = data!(DeleteAclsRequestData { filters: vec![Default::default()] });
            t.send_expecting(request, unchangeable).await;
        }
        ApiKey::DescribeUserScramCredentials => {
            t.send(data!(DescribeUserScramCredentialsRequestData { users: None })).await;
        }
        ApiKey::AlterUserScramCredentials => {
            let upsertions = vec![Default::default()];
            let request = data!(AlterUserScramCredentialsRequestData { upsertions });
            t.send_expecting(request, ErrorCode::PolicyViolation as i16).await;
        }
        ApiKey::DescribeClientQuotas => {
            t.send(DescribeClientQuotasRequestData::default()).await;
        }
        ApiKey::AlterClientQuotas => {
            let entry =
                data!(alter_client_quotas_request::EntryData { ops: vec![Default::default()] });
            let request = data!(AlterClientQuotasRequestData { entries: vec![entry] });
            t.send_expecting(request, ErrorCode::InvalidRequest as i16).await;
        }
        _ => return false,
    }
    true
}
