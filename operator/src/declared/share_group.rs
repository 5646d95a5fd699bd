use std::time::Duration;

use guichet_admin::{
    AdminClient, FeatureLevel,
    proto::{self, DeclareShareGroupRequest, DescribeRequest, Owner, ReleaseRequest, Sample},
};
use guichet_crds::{DeletionPolicy, Pause, RecordCounts, ShareGroup, ShareGroupStatus};
use k8s_openapi::jiff::Timestamp;

use super::{Answer, Declared, Pass, autoscale, changed_settings, losses, updated, waiting};
use crate::{
    conditions::{Reason, Report, sentence, whole_seconds},
    context::Context,
    links::Brokers,
    writes::Notice,
};

impl Declared for ShareGroup {
    type Live = proto::ShareGroup;
    type Input = FeatureLevel;

    const NOUN: &str = "share group";
    /// This also caps the rate at which the counters are written.
    const PERIOD: Duration = Duration::from_secs(5);

    fn name_in_brokers(&self) -> String {
        self.group_id().into()
    }

    fn deletion_policy(&self) -> DeletionPolicy {
        self.spec.deletion_policy
    }

    fn owner(live: &proto::ShareGroup) -> Option<&Owner> {
        live.owner.as_ref()
    }

    async fn prepare(
        &self,
        _: &Context,
        brokers: &Brokers,
    ) -> kube::Result<Result<FeatureLevel, Report>> {
        Ok(Ok(brokers.level))
    }

    async fn describe(&self, admin: &AdminClient) -> Answer<proto::ShareGroup> {
        admin.describe_share_group(DescribeRequest { name: self.group_id().into() }).await
    }

    async fn declare(
        &self,
        admin: &AdminClient,
        level: &FeatureLevel,
        before: Option<&proto::ShareGroup>,
        replaces_owner_uid: Option<String>,
    ) -> Answer<proto::ShareGroup> {
        let request = match before {
            _ if *level == FeatureLevel::V1 => self.declaration_at_level_1(),
            Some(before) => self.declaration_over(&before.settings),
            None => self.declaration(),
        };
        admin.declare_share_group(DeclareShareGroupRequest { replaces_owner_uid, ..request }).await
    }

    async fn release(admin: &AdminClient, request: ReleaseRequest) -> Answer<()> {
        admin.release_share_group(request).await.map(drop)
    }

    fn change(
        &self,
        status: &ShareGroupStatus,
        before: Option<&proto::ShareGroup>,
        after: &proto::ShareGroup,
    ) -> Option<Notice> {
        let id = &after.group_id;
        match before {
            None => Some(Notice::normal("Created", format!("Created the share group {id}."))),
            Some(before) if before.owner != after.owner => {
                Some(Notice::normal("Adopted", format!("Adopted the share group {id}.")))
            }
            Some(before) => {
                updated(self, status, &changed_settings(&before.settings, &after.settings))
            }
        }
    }

    fn assess(
        &self,
        before: &ShareGroupStatus,
        live: &proto::ShareGroup,
    ) -> (ShareGroupStatus, Report) {
        let figures = live.figures.as_ref();
        let lost = figures.map(|figures| signed(figures.lost));
        let status = ShareGroupStatus {
            losses: losses::note(losses::noted(before), lost, Timestamp::now()),
            members: live.members.map(Into::into),
            backlog: figures.map(|figures| signed(figures.backlog)),
            oldest_unsettled: figures
                .and_then(|figures| figures.oldest_unsettled_unix_ms)
                .and_then(|unix_ms| Timestamp::from_millisecond(unix_ms).ok())
                .map(whole_seconds),
            held_back_bytes: figures.map(|figures| signed(figures.held_back_bytes)),
            pause: live.paused_by.clone().map(|by| Pause {
                by,
                since: (live.paused_unix_ms)
                    .and_then(|unix_ms| Timestamp::from_millisecond(unix_ms).ok())
                    .map(whole_seconds),
            }),
            limited: figures.and_then(|figures| Some(figures.limit()?.note().into())),
            records: figures.map(|figures| RecordCounts {
                available: signed(figures.available),
                acquired: signed(figures.acquired),
                acknowledged: signed(figures.acknowledged),
                archived: signed(figures.archived()),
                delayed: signed(figures.delayed),
                blocked: signed(figures.blocked),
                archiving: signed(figures.archiving),
                dead_lettered: signed(figures.dead_lettered),
                outstanding_letters: figures.outstanding_letters.map(signed),
                expired: signed(figures.expired),
                skipped: signed(figures.skipped),
                lost: signed(figures.lost),
                before_start: signed(figures.before_start),
                unreadable_delays: signed(figures.unreadable_delays),
                duplicates: signed(figures.duplicates),
                unchecked_dedup_ids: signed(figures.unchecked_dedup_ids),
                forgotten_dedup_ids: signed(figures.forgotten_dedup_ids),
            }),
            available_by_priority: figures.and_then(waiting::by_priority),
            tenants: figures.and_then(waiting::tenants),
            notes: figures.and_then(waiting::notes),
            ..ShareGroupStatus::default()
        };

        let mut report = Report::default();
        if !live.missing_topics.is_empty() {
            let mut missing = Sample::default();
            live.missing_topics.iter().for_each(|topic| missing.add(|| topic.clone()));
            report.extend(Report::waiting(Reason::TopicMissing.because(format_args!(
                "These topics do not exist yet: {missing}. Apply a Topic for each, or correct \
                 spec.topics. The group works on the others meanwhile."
            ))));
        } else if !live.usable {
            report.extend(Report::waiting(match live.unanswered.as_ref() {
                Some(silent) if silent.count > 0 => Reason::PartitionsOffline
                    .because(format_args!("No leader serves this group on {silent} yet.")),
                _ => Reason::Starting.because("The group's coordinator does not answer yet."),
            }));
        }
        report.degraded.extend(status.losses.as_ref().and_then(losses::finding));
        if let Some(trouble) = figures.and_then(|figures| figures.dead_letter_trouble.as_ref()) {
            report.degraded.push(Reason::DeadLettersWaiting.because(format_args!(
                "Failed records wait, since their dead letters cannot be written: {}",
                sentence(trouble)
            )));
        }
        report.degraded.extend(figures.into_iter().flat_map(waiting::findings));
        let holding_back = figures.filter(|figures| figures.held_back_bytes > 0);
        if let Some(trouble) = holding_back.and_then(|figures| figures.produce_trouble.as_ref()) {
            report.degraded.push(Reason::ProducersWaiting.because(format_args!(
                "Producers wait, since {trouble}. `guichet stuck {}` lists what is not settled.",
                self.group_id()
            )));
        }
        if let Some(skipped) = figures.map(|it| it.before_start).filter(|count| *count > 0) {
            report.degraded.push(Reason::RecordsSkipped.because(format_args!(
                "{skipped} records were never delivered, since the group had started past them \
                 before spec.startFrom covered them. To deliver them, run `guichet rewind {} \
                 --skipped` in a broker's pod. To leave them, set spec.startFrom to Latest.",
                self.group_id()
            )));
        }
        (status, report)
    }

    async fn follow_up(&self, context: &Context, pass: Pass<'_, Self>) -> kube::Result<()> {
        autoscale::run(context, self, pass).await;
        Ok(())
    }

    fn lasting(status: &ShareGroupStatus) -> ShareGroupStatus {
        ShareGroupStatus { losses: losses::noted(status), ..ShareGroupStatus::default() }
    }

    fn news(before: &ShareGroupStatus, after: &ShareGroupStatus) -> Option<Notice> {
        let noted = losses::noted(before).unwrap_or_default().noted;
        let finding = losses::finding(after.losses.as_ref().filter(|now| now.noted > noted)?)?;
        Some(Notice::warning(finding.reason.to_string(), finding.message))
    }
}

pub(super) fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn assess(live: proto::ShareGroup) -> (ShareGroupStatus, Report) {
        let group: ShareGroup = serde_json::from_value(json!({
            "metadata": {"name": "billing"},
            "spec": {"clusterRef": {"name": "main"}, "topics": ["orders"]},
        }))
        .unwrap();
        group.assess(&ShareGroupStatus { backlog: Some(7), ..Default::default() }, &live)
    }

    #[test]
    fn figures_read_back_from_the_api_server_equal_the_next_ones() {
        let figures = proto::QueueFigures {
            backlog: 3,
            oldest_unsettled_unix_ms: Some(1_700_000_000_123),
            ..Default::default()
        };
        let (status, report) = assess(proto::ShareGroup {
            usable: true,
            figures: Some(figures),
            ..Default::default()
        });
        assert_eq!((status.backlog, report), (Some(3), Report::default()));
        assert_eq!(serde_json::from_value::<ShareGroupStatus>(json!(status)).unwrap(), status);
    }

    fn with_figures(figures: proto::QueueFigures) -> (ShareGroupStatus, Report) {
        assess(proto::ShareGroup { usable: true, figures: Some(figures), ..Default::default() })
    }

    #[test]
    fn a_loss_degrades_the_group_and_is_told_once_even_across_an_outage() {
        let (status, report) = with_figures(proto::QueueFigures { lost: 4, ..Default::default() });
        assert_eq!((report.degraded[0].reason, report.not_ready), (Reason::RecordsLost, vec![]));
        let news = ShareGroup::news(&ShareGroupStatus::default(), &status).unwrap();
        assert!(news.is_warning && news.note.starts_with("4 records were deleted"));
        assert_eq!(ShareGroup::news(&ShareGroup::lasting(&status), &status), None);
    }

    #[test]
    fn skipped_records_are_counted_with_the_command_that_delivers_them() {
        let (status, report) =
            with_figures(proto::QueueFigures { before_start: 100, ..Default::default() });
        assert_eq!(status.records.unwrap().before_start, 100);
        assert!(report.degraded[0].message.contains("`guichet rewind billing --skipped`"));
    }

    #[test]
    fn refused_produces_degrade_only_a_group_that_holds_back_retention() {
        let reasons = |held_back_bytes| {
            let produce_trouble = Some("orders-0 refuses produces".into());
            let figures =
                proto::QueueFigures { held_back_bytes, produce_trouble, ..Default::default() };
            Vec::from_iter(with_figures(figures).1.degraded.into_iter().map(|it| it.reason))
        };
        assert_eq!([0, 1 << 20].map(reasons), [vec![], vec![Reason::ProducersWaiting]]);
    }

    #[test]
    fn priorities_and_tenants_show_only_in_a_group_that_has_some() {
        let (plain, _) = with_figures(proto::QueueFigures { available: 9, ..Default::default() });
        assert_eq!((plain.available_by_priority, plain.tenants, plain.notes), (None, None, None));
        let (status, _) = with_figures(proto::QueueFigures {
            available_by_priority: [(4, 8), (9, 1)].into(),
            tenants: 2,
            largest_tenants: vec![proto::Tenant { id: 1, name: Some("acme".into()), available: 8 }],
            ..Default::default()
        });
        let stored = json!(status);
        assert_eq!(stored["availableByPriority"], json!({"4": 8, "9": 1}));
        let largest = json!([{"name": "acme", "available": 8}]);
        assert_eq!(stored["tenants"], json!({"count": 2, "largest": largest}));
        assert_eq!(serde_json::from_value::<ShareGroupStatus>(stored).unwrap(), status);
    }

    #[test]
    fn every_hold_up_is_noted_and_only_a_trouble_degrades_the_group() {
        let hold_up = |note: &str, is_trouble| proto::HoldUp {
            note: note.into(),
            advice: "Act.".into(),
            is_trouble,
            ..Default::default()
        };
        let hold_ups = vec![hold_up("no disk", true), hold_up("busy", false)];
        let (status, report) = with_figures(proto::QueueFigures { hold_ups, ..Default::default() });
        assert_eq!(status.notes.unwrap(), ["Held up: no disk. Act.", "Held up: busy. Act."]);
        assert_eq!(report.degraded, [Reason::QueueHeldUp.because("Held up: no disk. Act.")]);
    }

    #[test]
    fn a_pause_by_a_command_is_shown_and_is_no_trouble() {
        let (status, report) = assess(proto::ShareGroup {
            usable: true,
            paused_by: Some("ann".into()),
            paused_unix_ms: Some(60_500),
            ..Default::default()
        });
        assert_eq!(json!(status)["pause"], json!({"by": "ann", "since": "1970-01-01T00:01:00Z"}));
        assert_eq!(report, Report::default());
    }

    #[test]
    fn an_unknown_backlog_is_neither_zero_nor_the_last_one() {
        let unanswered = Some(Sample { count: 1, examples: vec!["orders-2".into()] });
        let (status, report) = assess(proto::ShareGroup { unanswered, ..Default::default() });
        assert_eq!(status.backlog, None);
        assert_eq!(report.not_ready[0].message, "No leader serves this group on orders-2 yet.");
    }

    #[test]
    fn a_group_applied_before_its_topic_waits_and_names_it() {
        let missing_topics = vec!["orders".into()];
        let (_, report) =
            assess(proto::ShareGroup { usable: true, missing_topics, ..Default::default() });
        assert_eq!(report.not_ready[0].reason, Reason::TopicMissing);
        assert!(report.stalled.is_empty() && report.not_ready[0].message.contains(": orders."));
    }
}
