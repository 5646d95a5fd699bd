use std::time::Duration;

use guichet_admin::{
    AdminClient,
    proto::{self, DeclareTopicRequest, DescribeRequest, Owner, ReleaseRequest, Sample},
};
use guichet_crds::{DeletionPolicy, Ordering, Topic, TopicStatus};

use super::{Answer, Declared, Pass, changed_settings, groups_beside, living_cluster, updated};
use crate::{
    conditions::{Reason, Report},
    context::Context,
    links::{Brokers, ClusterKey},
    writes::{Notice, announce},
};

impl Declared for Topic {
    type Live = proto::Topic;
    type Input = ();

    const NOUN: &str = "topic";
    const PERIOD: Duration = Duration::from_secs(30);

    fn name_in_brokers(&self) -> String {
        self.topic_name().into()
    }

    fn deletion_policy(&self) -> DeletionPolicy {
        self.spec.deletion_policy
    }

    fn owner(live: &proto::Topic) -> Option<&Owner> {
        live.owner.as_ref()
    }

    async fn prepare(&self, _: &Context, _: &Brokers) -> kube::Result<Result<(), Report>> {
        Ok(Ok(()))
    }

    async fn describe(&self, admin: &AdminClient) -> Answer<proto::Topic> {
        admin.describe_topic(DescribeRequest { name: self.topic_name().into() }).await
    }

    async fn declare(
        &self,
        admin: &AdminClient,
        (): &(),
        _: Option<&proto::Topic>,
        replaces: Option<String>,
    ) -> Answer<proto::Topic> {
        let request = DeclareTopicRequest { replaces_owner_uid: replaces, ..self.declaration() };
        admin.declare_topic(request).await
    }

    async fn release(admin: &AdminClient, request: ReleaseRequest) -> Answer<()> {
        admin.release_topic(request).await.map(drop)
    }

    fn change(
        &self,
        status: &TopicStatus,
        before: Option<&proto::Topic>,
        after: &proto::Topic,
    ) -> Option<Notice> {
        let proto::Topic { name, partitions, replication_factor, topic_id, .. } = after;
        if let Some(old_id) = status.topic_id.as_ref().filter(|old_id| *old_id != topic_id) {
            let note = format!(
                "The topic {name} was deleted outside this resource, and its records are gone. \
                 It exists again with the id {topic_id}, which was {old_id}."
            );
            return Some(Notice::warning("Recreated", note));
        }
        let Some(before) = before else {
            let note = format!(
                "Created the topic {name} with {partitions} partitions and a replication factor \
                 of {replication_factor}."
            );
            return Some(Notice::normal("Created", note));
        };
        if before.owner != after.owner {
            return Some(Notice::normal("Adopted", format!("Adopted the topic {name}.")));
        }
        let mut changes = changed_settings(&before.settings, &after.settings);
        changes.extend((before.partitions != *partitions).then_some("the number of partitions"));
        changes.extend(
            (before.replication_factor != *replication_factor).then_some("the replication factor"),
        );
        updated(self, status, &changes)
    }

    fn assess(&self, previous: &TopicStatus, live: &proto::Topic) -> (TopicStatus, Report) {
        let health = live.health.clone().unwrap_or_default();
        let some = |sample: Option<Sample>| sample.filter(|sample| sample.count > 0);
        let count = |sample: &Option<Sample>| sample.as_ref().map_or(0, |s| i64::from(s.count));
        let status = TopicStatus {
            topic_id: Some(live.topic_id.clone()),
            partitions: Some(live.partitions.into()),
            replication_factor: Some(live.replication_factor.into()),
            offline_partitions: Some(count(&health.leaderless)),
            under_replicated_partitions: Some(count(&health.under_replicated)),
            moving_partitions: Some(count(&health.moving) + count(&health.awaiting_move)),
            ..TopicStatus::default()
        };

        let mut report = Report::default();
        let declared = self.spec.partitions.get();
        if live.partitions > declared {
            report.extend(Report::stuck(Reason::MorePartitionsThanDeclared.because(format_args!(
                "The topic has {0} partitions, not {declared}, and cannot lose any. Set \
                 spec.partitions to {0}. The rest of the spec is applied.",
                live.partitions
            ))));
        }
        let is_new = previous.conditions.get("Ready").is_none_or(|ready| {
            ready.status != "True" && ready.reason != Reason::PartitionsOffline.to_string()
        });
        if let Some(lost) = some(health.without_majority).filter(|_| !live.usable) {
            report.extend(Report::waiting(Reason::PartitionsOffline.because(format_args!(
                "Most of the replicas of {lost} are down. See the conditions of the BrokerCluster \
                 {}.",
                self.cluster()
            ))));
        } else if !live.usable {
            let reason = if is_new { Reason::Starting } else { Reason::PartitionsOffline };
            report
                .extend(Report::waiting(reason.because("Some partitions are electing a leader.")));
        } else if let Some(behind) = some(health.under_replicated) {
            report.degraded.push(
                Reason::UnderReplicated
                    .because(format_args!("A replica of {behind} is down or behind.")),
            );
        }
        if let Some(moving) = some(health.moving).or(some(health.awaiting_move)) {
            report.reconciling.push(
                Reason::MovingReplicas
                    .because(format_args!("Replicas of {moving} are being moved.")),
            );
        }
        (status, report)
    }

    async fn follow_up(&self, context: &Context, pass: Pass<'_, Self>) -> kube::Result<()> {
        if pass
            .before
            .is_none_or(|it| it.settings != pass.after.settings || it.owner != pass.after.owner)
        {
            let cluster = living_cluster(context, self).await?.and_then(|it| it.resource.ok());
            let defaults = cluster.map(|it| it.declaration().settings).unwrap_or_default();
            for warning in self.warnings(&defaults) {
                announce(context, self, warning.into()).await;
            }
        }
        let had = pass.old_status.partitions.or(pass.before.map(|before| before.partitions.into()));
        if had.is_none_or(|had| had >= pass.after.partitions.into()) {
            return Ok(());
        }
        for group in groups_beside(context, self).await? {
            let reads_this = ClusterKey::named_by(&group) == ClusterKey::named_by(self)
                && group.spec.topics.iter().any(|topic| **topic == *self.topic_name());
            if reads_this && group.settings().ordering == Ordering::Key {
                let note = format!(
                    "The topic {} has gained partitions, so keys move. The group {} may deliver a \
                     key's new records before its older ones are settled.",
                    self.topic_name(),
                    group.group_id()
                );
                let warning = Notice::warning("KeyOrderAtRisk", note);
                announce(context, &group, warning.clone()).await;
                announce(context, self, warning).await;
            }
        }
        Ok(())
    }

    fn lasting(status: &TopicStatus) -> TopicStatus {
        TopicStatus {
            topic_id: status.topic_id.clone(),
            partitions: status.partitions,
            replication_factor: status.replication_factor,
            ..TopicStatus::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use guichet_crds::Conditions;
    use k8s_openapi::jiff::Timestamp;
    use serde_json::json;

    use super::*;

    fn topic(generation: i64) -> Topic {
        serde_json::from_value(json!({
            "metadata": {"name": "orders", "uid": "u", "generation": generation},
            "spec": {"clusterRef": {"name": "main"}, "partitions": 6},
        }))
        .unwrap()
    }

    fn live() -> proto::Topic {
        let (name, topic_id) = ("orders".into(), "first".into());
        proto::Topic { name, topic_id, partitions: 6, usable: true, ..Default::default() }
    }

    fn ready_status() -> TopicStatus {
        let (mut status, report) = topic(1).assess(&TopicStatus::default(), &live());
        assert_eq!(report, Report::default());
        status.conditions = report.conditions(&Conditions::default(), Some(1), Timestamp::MIN);
        status
    }

    #[test]
    fn surplus_partitions_are_reported_at_every_pass() {
        let live = proto::Topic { partitions: 9, ..live() };
        let (status, first) = topic(1).assess(&ready_status(), &live);
        assert_eq!(first.not_ready[0].reason, Reason::MorePartitionsThanDeclared);
        assert!(first.stalled[0].message.contains("Set spec.partitions to 9"));
        assert_eq!(topic(1).assess(&status, &live).1, first);
    }

    #[test]
    fn the_status_stays_small_while_thousands_of_partitions_move() {
        let mut all = Sample::default();
        (0..5000).for_each(|partition| all.add(|| format!("orders-{partition}")));
        let all = Some(all);
        let health =
            proto::Health { moving: all.clone(), under_replicated: all, ..Default::default() };
        let (mut status, report) =
            topic(1).assess(&ready_status(), &proto::Topic { health: Some(health), ..live() });
        status.conditions =
            report.conditions(&Conditions::default(), Some(1), Timestamp::UNIX_EPOCH);
        assert_eq!(status.moving_partitions, Some(5000));
        assert!(status.conditions.is_true("Ready"));
        assert!(serde_json::to_string(&status).unwrap().len() < 1500);
    }

    #[test]
    fn a_change_is_drift_unless_the_spec_changed() {
        let altered =
            proto::Topic { settings: [("retention.ms".into(), "5".into())].into(), ..live() };
        let change =
            |generation| topic(generation).change(&ready_status(), Some(&altered), &live());
        assert_eq!(change(1).unwrap().reason, "DriftCorrected");
        assert_eq!(change(2), Some(Notice::normal("Updated", "Changed retention.ms.")));
        assert_eq!(topic(1).change(&ready_status(), Some(&live()), &live()), None);
    }

    #[test]
    fn a_topic_that_was_deleted_and_made_again_is_reported() {
        let again = proto::Topic { topic_id: "second".into(), ..live() };
        let notice = topic(1).change(&ready_status(), None, &again).unwrap();
        assert!(notice.is_warning && notice.note.ends_with("the id second, which was first."));
    }
}
