//! What a Produce of a transaction needs before its batches can be proposed.

use std::collections::BTreeMap;

use guichet_model::{Enrolment, ErrorCode, Refusal, TopicPartition};
use guichet_node::TransactionalWriter;
use guichet_records::Header;
use kacrab_protocol::generated::ProduceRequestData;
use tokio::sync::oneshot;

use crate::Context;
use crate::access::Need;
use crate::codec::produce::FIRST_WITH_TOPIC_IDS;
use crate::convert::optional;
use crate::handlers::partitions::Named;

const FIRST_THAT_ENROLS: i16 = 12;

pub(crate) type Enrolments = BTreeMap<TopicPartition, Result<Enrolment, Refusal>>;

/// Keeps a connection's requests in their order while some wait for their coordinator. The next
/// request goes on once this is dropped.
pub(crate) struct Turn {
    _done: oneshot::Sender<()>,
}

impl Turn {
    /// Takes its place in line at once.
    pub(crate) fn next(context: &Context) -> impl Future<Output = Self> + use<> {
        let (done, awaited) = oneshot::channel();
        let earlier = context.last_transactional_produce.lock().replace(awaited);
        async move {
            if let Some(earlier) = earlier {
                // It only ever ends by being dropped.
                let _ = earlier.await;
            }
            Self { _done: done }
        }
    }
}

/// For the partitions that the user may write to, and that have a transactional batch.
pub(crate) async fn enrol(context: &Context, request: &ProduceRequestData) -> Enrolments {
    let Context { broker, version, access, .. } = context;
    let (metadata, mut producer, mut partitions) = (broker.metadata(), None, Vec::new());
    for topic in &request.topic_data {
        let named = Named::new(*version >= FIRST_WITH_TOPIC_IDS, &topic.name, topic.topic_id);
        for sent in &topic.partition_data {
            if let Some(Ok(header)) = sent.records.as_deref().map(Header::parse)
                && header.is_transactional()
                && let Ok((_, id)) = named.find(&metadata, sent.index, access, Need::Write)
                && *producer.get_or_insert(header.producer()) == header.producer()
            {
                partitions.push((id, header.base_sequence()));
            }
        }
    }
    let (Some(transactional_id), Some(producer)) = (optional(&request.transactional_id), producer)
    else {
        return Enrolments::new();
    };
    if let Err(refusal) = access.check_transactional_id(transactional_id) {
        return partitions.into_iter().map(|(id, _)| (id, Err(refusal.clone()))).collect();
    }
    let enrols_by_writing = *version >= FIRST_THAT_ENROLS;
    let writer = TransactionalWriter { transactional_id, producer, enrols_by_writing };
    let ids = Vec::from_iter(partitions.iter().map(|(id, _)| *id));
    let mut enrolments = broker.transactions.enrol_partitions(writer, ids).await;
    // Each such transaction has its own epoch, so even a producer that is unknown starts at 0.
    for (id, _) in partitions.into_iter().filter(|(_, first)| enrols_by_writing && *first != 0) {
        if let Some(enrolment @ Ok(_)) = enrolments.get_mut(&id)
            && broker.partitions.is_new_producer(id, producer.id)
        {
            let cause = "the producer's first batch has yet to arrive";
            *enrolment = Err(ErrorCode::OutOfOrderSequenceNumber.because(cause));
        }
    }
    enrolments
}
