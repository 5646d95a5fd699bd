//! The calls that change nothing.

use futures::future::join_all;
use guichet_admin::proto::{
    DescribeQueuesRequest, Disks, Found, GroupQueues, GroupsQueues, ListStuckRequest, PeekRequest,
    PeekedRecords, RewindRequest, Rewound, SearchRequest, StuckRecords,
};
use guichet_node::{Flow, PreviewRewind};
use prost::Message;
use tonic::{Code, Request, Status};

use crate::rights::topic_of;
use crate::{OnCall, selection};

/// For a user with no more groups than this, the leaders are not asked about everybody's.
const FEW_GROUPS: usize = 16;

impl OnCall {
    /// With no group id, the groups that the caller may observe.
    pub async fn describe_queues(
        &self,
        request: DescribeQueuesRequest,
    ) -> Result<GroupsQueues, Status> {
        let must_be_current = request.must_be_current;
        let describe = |group_id| {
            let request = DescribeQueuesRequest { group_id, must_be_current };
            self.broker.queues.describe_for(Request::new(request))
        };
        let mut groups = Vec::new();
        if let Some(id) = request.group_id {
            self.require_observe(&id)?;
            groups = describe(Some(id)).await?;
        } else if let Some(ids) = self.few_groups() {
            for described in join_all(ids.into_iter().map(Some).map(describe)).await {
                match described {
                    Err(status) if status.code() == Code::NotFound => {}
                    described => groups.extend(described?),
                }
            }
        } else {
            groups = describe(None).await?;
        }
        Ok(GroupsQueues { groups: groups.into_iter().filter_map(|it| self.visible(it)).collect() })
    }

    /// What the caller may see of a description that was made with every right.
    pub fn visible(&self, mut group: GroupQueues) -> Option<GroupQueues> {
        let id = &group.group_id;
        if !self.may_observe(id) {
            return None;
        }
        if !self.is_admin() {
            group.queues.retain(|it| self.sees_topic_of(id, topic_of(&it.partition)));
        }
        Some(group)
    }

    fn few_groups(&self) -> Option<Vec<String>> {
        if self.rights().may_observe_all() {
            return None;
        }
        let metadata = self.broker.metadata();
        let observed = metadata.groups().filter(|it| self.may_observe(&it.id));
        let ids = Vec::from_iter(observed.map(|it| it.id.to_string()).take(FEW_GROUPS + 1));
        (ids.len() <= FEW_GROUPS).then_some(ids)
    }

    pub async fn describe_disks(&self) -> Result<Disks, Status> {
        if !self.may_see_brokers() {
            return Err(self.deny("", "see the disks; that needs `observe` of every group"));
        }
        Ok(Disks { disks: self.broker.queues.disks().await })
    }

    pub async fn list_stuck(&self, request: ListStuckRequest) -> Result<StuckRecords, Status> {
        self.require_observe(&request.group_id)?;
        self.require_topic_of(&request.group_id, topic_of(&request.partition))?;
        self.broker.queues.call(Request::new(request)).await
    }

    /// A group's jobs can be read with a right to that group. Any other record takes one to its topic.
    pub async fn peek(&self, request: PeekRequest) -> Result<PeekedRecords, Status> {
        let topic = topic_of(&request.partition);
        match &request.group_id {
            Some(group) if self.may_read_topic(topic) && self.may_observe(group) => {
                self.require_topic_of(group, topic)?;
            }
            Some(group) => self.require_jobs_in(group, topic)?,
            None if self.may_read_topic(topic) => {}
            None => {
                let what = format!("read all of the topic {topic:.255}; that needs `consume`");
                return Err(self.deny(topic, what));
            }
        }
        let throttle = self.await_quota(Flow::Consume, topic).await?;
        let peeked = self.broker.queues.call(Request::new(request)).await?;
        throttle.charge(Flow::Consume, peeked.encoded_len());
        Ok(peeked)
    }

    pub async fn preview_rewind(&self, request: RewindRequest) -> Result<Rewound, Status> {
        self.require_operate(&request.group_id)?;
        self.require_topic_of(&request.group_id, topic_of(&request.partition))?;
        self.broker.queues.call(Request::new(PreviewRewind(request))).await
    }

    /// Where no stretch is named, it looks only in the topics that the caller may look in.
    pub async fn search(&self, mut request: SearchRequest) -> Result<Found, Status> {
        let selection = request.selection.as_mut().ok_or_else(selection::missing)?;
        // A count of the records that have some text would give that text away.
        let only_counts =
            request.limit == 0 && !selection::tests_content(selection) && !request.counts_obstacles;
        if only_counts && !self.may_read_jobs(&selection.group_id) {
            self.require_observe(&selection.group_id)?;
        }
        let reads = !only_counts || !self.may_observe(&selection.group_id);
        self.check_selection(selection, reads)?;
        self.narrow(selection, reads)?;
        if !reads {
            return self.broker.queues.search(request).await;
        }
        let throttle = self.await_quota(Flow::Consume, &selection.group_id).await?;
        let found = self.broker.queues.search(request).await?;
        throttle.charge(Flow::Consume, found.encoded_len());
        Ok(found)
    }
}
