//! The calls that change something. The broker that the caller reached writes the audit line, and not
//! the leader that it passes the call to.

use guichet_admin::proto::{
    ActRequest, Acted, Action, Done, NewProducerRequest, PauseRequest, Producer, RedriveProgress,
    RedriveRequest, RewindRequest, Rewound, SendRequest, Sent, SkipRequest, Skipped,
};
use guichet_model::{ErrorCode, Refusal};
use guichet_node::{Act, AuditEvent, Flow};
use guichet_records::Header;
use tonic::{Code, Request, Status};

use crate::OnCall;
use crate::rights::topic_of;
use crate::selection::{self, label};

impl OnCall {
    pub async fn send(&self, request: SendRequest) -> Result<Sent, Status> {
        let topic = topic_of(&request.partition);
        if !self.may_send(topic) {
            let what = format!("write to the topic {topic:.255}; that needs `produce`");
            return Err(self.deny(topic, what));
        }
        self.await_quota(Flow::Produce, topic).await?.charge(Flow::Produce, request.batch.len());
        let records = Header::parse(&request.batch).map_or(0, |it| it.record_count().max(0));
        // Without a user, a line would tell no more than the topic does.
        let act = (self.user.is_some())
            .then(|| self.begin(AuditEvent::Send, topic, label(&request.partition)));
        let sent = self.broker.queues.call(Request::new(request)).await;
        if let Some(act) = act {
            end(act, &sent, |_| Some(records as u64));
        }
        sent
    }

    pub async fn new_producer(&self, _: NewProducerRequest) -> Result<Producer, Status> {
        if !self.rights().may_write_some() {
            return Err(self.deny("", "write to any topic; that needs `produce`"));
        }
        let id = self.broker.partitions.new_producer_id().await;
        Ok(Producer { id: id.map_err(|it| Status::unavailable(it.message))? })
    }

    pub async fn skip(&self, request: SkipRequest) -> Result<Skipped, Status> {
        let SkipRequest { group_id, partition, offsets, .. } = &request;
        self.require_operate(group_id)?;
        self.require_topic_of(group_id, topic_of(partition))?;
        let offsets = Vec::from_iter(offsets.iter().map(|it| it.start..it.end));
        let detail = format!("{}, offsets {offsets:?}", label(partition));
        let act = self.begin(AuditEvent::Skip, group_id, detail);
        let skipped = self.broker.queues.call(Request::new(request)).await;
        match &skipped {
            // It gave up, having skipped some.
            Err(status) if status.code() == Code::FailedPrecondition => drop(act),
            _ => end(act, &skipped, |it| Some(it.records)),
        }
        skipped
    }

    pub async fn rewind(&self, request: RewindRequest) -> Result<Rewound, Status> {
        self.require_operate(&request.group_id)?;
        self.require_topic_of(&request.group_id, topic_of(&request.partition))?;
        let to = match (request.to_offset, request.to_unix_ms) {
            (Some(offset), _) => format!("offset {offset}"),
            (_, Some(unix_ms)) => format!("Unix time {unix_ms} ms"),
            _ => "its skipped records".into(),
        };
        let detail = format!("{} to {to}", label(&request.partition));
        let act = self.begin(AuditEvent::Rewind, &request.group_id, detail);
        let rewound = self.broker.queues.call(Request::new(request)).await;
        end(act, &rewound, |_| None);
        rewound
    }

    pub async fn redrive(&self, request: RedriveRequest) -> Result<RedriveProgress, Status> {
        let RedriveRequest { group_id, partition, from_offset, .. } = &request;
        self.require_operate(group_id)?;
        let detail = format!("letters of partition {partition} from offset {from_offset}");
        let act = self.begin(AuditEvent::Redrive, group_id, detail);
        let progress = self.broker.queues.call(Request::new(request)).await;
        end(act, &progress, |it| Some(it.redriven));
        progress
    }

    /// A call that finds nothing to do has its audit line too: a leader that was lost may have done it.
    pub async fn act(&self, request: ActRequest) -> Result<Acted, Status> {
        let selection = request.selection.as_ref().ok_or_else(selection::missing)?;
        self.require_operate(&selection.group_id)?;
        self.check_selection(selection, selection::tests_content(selection))?;
        let event = match request.action() {
            Action::Redrive => AuditEvent::Redrive,
            Action::Discard => AuditEvent::Discard,
            Action::RunNow => AuditEvent::RunNow,
            Action::Cancel => AuditEvent::Cancel,
            Action::Unspecified => return Err(Status::invalid_argument("no action is named")),
        };
        let act = self.begin(event, &selection.group_id, selection::describe(selection));
        let acted = self.broker.queues.act(request).await;
        end(act, &acted, |it| Some(it.done));
        acted
    }

    /// Pauses or resumes. A group that is as it was asked to be stays so, with no audit line.
    pub async fn pause(&self, request: PauseRequest) -> Result<Done, Status> {
        let PauseRequest { group_id, paused } = request;
        self.require_operate(&group_id)?;
        if !self.broker.process.is_serving() {
            return Err(Status::unavailable("this broker has not joined a cluster yet"));
        }
        let mut act = None;
        let changing = self.broker.planner.change(|metadata, around| {
            let (event, command) = match paused {
                true => {
                    let pause = metadata.plan_pause(&group_id, self.user_name(), around.unix_ms)?;
                    (AuditEvent::Pause, pause)
                }
                false => (AuditEvent::Resume, metadata.plan_resume(&group_id)?),
            };
            act = command.is_some().then(|| self.begin(event, &group_id, String::new()));
            Ok(command)
        });
        let outcome = changing.await;
        if let Some(act) = act {
            act.end(&outcome);
        }
        outcome.map(|_| Done {}).map_err(|Refusal { code, message }| match code {
            ErrorCode::GroupIdNotFound => Status::not_found(message),
            ErrorCode::PolicyViolation => Status::failed_precondition(message),
            _ => Status::unavailable(message),
        })
    }

    fn begin(&self, event: AuditEvent, target: &str, detail: String) -> Act<'_> {
        self.broker.audit.begin(&self.actor, event, target, detail)
    }
}

/// After any other error, the act may have taken effect, and is logged as unconfirmed.
fn end<T>(act: Act<'_>, outcome: &Result<T, Status>, count: impl FnOnce(&T) -> Option<u64>) {
    match outcome.as_ref().map(count).map_err(Status::code) {
        Ok(Some(records)) => act.done_to(records),
        Ok(None) => act.done(),
        Err(Code::InvalidArgument | Code::NotFound | Code::FailedPrecondition) => act.cancel(),
        Err(_) => drop(act),
    }
}
