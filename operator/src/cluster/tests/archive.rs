use guichet_admin::proto::{ArchiveStatus, RestoreSource, Restoring};

use super::*;

fn store() -> Value {
    json!({"url": "s3://bucket/main/", "secretName": "keys"})
}

#[test]
fn nothing_is_founded_until_every_pod_would_restore_what_the_spec_names() {
    let mut world = World::unfounded(2);
    world.spec["restoreFrom"] = store();
    for broker in 0..2 {
        let plan = world.plan();
        assert!(!plan.steps.iter().any(|step| matches!(step, Step::Found { .. })));
        assert!(plan.report.not_ready[0].message.contains("spec.restoreFrom"));
        world.identity(broker).restore_source =
            Some(RestoreSource { url: "s3://bucket/main".into(), unix_ms: None });
    }
    assert!(matches!(world.plan().steps[..], [Step::Found { .. }]));
}

#[test]
fn an_archive_that_is_behind_degrades_the_cluster_with_its_last_good_time_and_the_cause() {
    let mut world = World::healthy(3);
    world.spec["archive"] = store();
    let mut degraded = |is_behind| {
        let description = world.facts.description.as_mut().unwrap();
        let (url, trouble) = ("s3://bucket/main".into(), Some("the store failed".into()));
        let status = ArchiveStatus {
            url,
            good_unix_ms: Some(61_500),
            is_behind,
            trouble,
            ..Default::default()
        };
        (description.level, description.archive) = (2, Some(status));
        let report = world.plan().report;
        assert_eq!(report.not_ready, []);
        report.degraded
    };
    assert_eq!(degraded(false), []);
    let [finding] = &degraded(true)[..] else { panic!() };
    assert_eq!(finding.reason, Reason::ArchiveBehind);
    assert!(
        finding.message.contains("1970-01-01T00:01:01Z")
            && finding.message.contains("store failed")
    );
}

#[test]
fn a_restore_shows_its_progress_or_what_stops_it() {
    let mut world = World::healthy(3);
    let mut report = |trouble: Option<&str>| {
        let trouble = trouble.map(Into::into);
        world.identity(1).restoring = Some(Restoring { read_bytes: 1, total_bytes: 4, trouble });
        world.plan().report
    };
    assert!(report(None).reconciling[0].message.contains("25%"));
    let stalled = report(Some("the object data/1 is missing")).stalled;
    assert!(stalled[0].message.contains("main-1") && stalled[0].message.contains("data/1"));
}
