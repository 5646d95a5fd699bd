//! The admin API's calls on queues.

use guichet_admin::proto::queues_server::{Queues, QueuesServer};
use guichet_admin::proto::{
    ActRequest, Acted, DescribeQueuesRequest, Found, GroupsQueues, ListStuckRequest,
    NewProducerRequest, PartitionName, PeekRequest, PeekedRecords, Producer, RedriveProgress,
    RedriveRequest, RewindRequest, Rewound, SearchRequest, SendRequest, Sent, SkipRequest, Skipped,
    StuckRecords,
};
use guichet_node::{AuditEvent, Broker, FORWARDED, PreviewRewind, QueueCall};
use guichet_replication::shell::MAX_PEER_MESSAGE_BYTES;
use tonic::{Request, Response, Status};

use super::audit;

type Answer<T> = Result<Response<T>, Status>;

pub(crate) fn queues_service(broker: Broker) -> QueuesServer<impl Queues> {
    QueuesServer::new(Service(broker)).max_decoding_message_size(MAX_PEER_MESSAGE_BYTES)
}

struct Service(Broker);

impl Service {
    /// The broker that the caller reached writes the line, and not the leader that it passes the call to.
    async fn audited<R: QueueCall>(
        &self,
        event: AuditEvent,
        group: String,
        detail: String,
        request: Request<R>,
    ) -> Answer<R::Answer> {
        let act = (!request.metadata().contains_key(FORWARDED))
            .then(|| self.0.audit.begin(&audit::actor(&request), event, group, detail));
        let answer = self.0.queues.call(request).await;
        act.into_iter().for_each(|act| audit::end(act, &answer));
        answer.map(Response::new)
    }
}

fn name(partition: &Option<PartitionName>) -> String {
    partition.as_ref().map(|it| format!("{}-{}", it.topic, it.partition)).unwrap_or_default()
}

#[tonic::async_trait]
impl Queues for Service {
    async fn describe_queues(
        &self,
        request: Request<DescribeQueuesRequest>,
    ) -> Answer<GroupsQueues> {
        let groups = self.0.queues.describe_for(request).await?;
        Ok(Response::new(GroupsQueues { groups }))
    }

    async fn list_stuck(&self, request: Request<ListStuckRequest>) -> Answer<StuckRecords> {
        self.0.queues.call(request).await.map(Response::new)
    }

    async fn peek(&self, request: Request<PeekRequest>) -> Answer<PeekedRecords> {
        self.0.queues.call(request).await.map(Response::new)
    }

    async fn send(&self, request: Request<SendRequest>) -> Answer<Sent> {
        self.0.queues.call(request).await.map(Response::new)
    }

    async fn new_producer(&self, _: Request<NewProducerRequest>) -> Answer<Producer> {
        let id = self
            .0
            .partitions
            .new_producer_id()
            .await
            .map_err(|it| Status::unavailable(it.message))?;
        Ok(Response::new(Producer { id }))
    }

    async fn skip(&self, request: Request<SkipRequest>) -> Answer<Skipped> {
        let SkipRequest { group_id, partition, offsets, .. } = request.get_ref();
        let offsets = Vec::from_iter(offsets.iter().map(|it| it.start..it.end));
        let detail = format!("{}, offsets {offsets:?}", name(partition));
        self.audited(AuditEvent::Skip, group_id.clone(), detail, request).await
    }

    async fn rewind(&self, request: Request<RewindRequest>) -> Answer<Rewound> {
        let asked = request.get_ref();
        let to = match (asked.to_offset, asked.to_unix_ms) {
            (Some(offset), _) => format!("offset {offset}"),
            (_, Some(unix_ms)) => format!("Unix time {unix_ms} ms"),
            _ => "its skipped records".into(),
        };
        let detail = format!("{} to {to}", name(&asked.partition));
        self.audited(AuditEvent::Rewind, asked.group_id.clone(), detail, request).await
    }

    async fn preview_rewind(&self, request: Request<RewindRequest>) -> Answer<Rewound> {
        self.0.queues.call(request.map(PreviewRewind)).await.map(Response::new)
    }

    async fn search(&self, request: Request<SearchRequest>) -> Answer<Found> {
        self.0.queues.search(request.into_inner()).await.map(Response::new)
    }

    async fn act(&self, request: Request<ActRequest>) -> Answer<Acted> {
        self.0.queues.act(request.into_inner()).await.map(Response::new)
    }

    async fn redrive(&self, request: Request<RedriveRequest>) -> Answer<RedriveProgress> {
        let RedriveRequest { group_id, partition, from_offset, .. } = request.get_ref();
        // The dead-letter queue knows which letters were moved or deleted, and the group does not.
        let metadata = self.0.metadata();
        let made_by_sqs = metadata.group(group_id).filter(|it| it.sqs.is_some());
        let letters =
            made_by_sqs.and_then(|it| metadata.topic(it.settings.dead_letter_topic.as_ref()?));
        if let Some((queue, _)) = letters.and_then(|it| metadata.groups_tracking(it.id).next())
            && !request.metadata().contains_key(FORWARDED)
        {
            return Err(Status::invalid_argument(format!(
                "the dead letters of {group_id} are in the SQS queue {}; return them with StartMessageMoveTask",
                queue.id
            )));
        }
        let detail = format!("letters of partition {partition} from offset {from_offset}");
        self.audited(AuditEvent::Redrive, group_id.clone(), detail, request).await
    }
}
