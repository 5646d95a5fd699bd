//! What people type: durations, sizes, settings and manifests.

use guichet_cluster::settings::{Edit, Resource, Scope};
use guichet_cluster::{BrokerSpec, Command, Metadata};
use guichet_crds::manifest::{Manifests, to_yaml};
use guichet_crds::values::{Duration, Size};
use guichet_model::BrokerId;

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

#[test]
fn fuzz_durations() {
    let corpus =
        ["0s", "500ms", "1h30m", "7d", "1d2h3m4s5ms", "9999999999d", "999999999d9999999999h"];
    guichet_fuzz::run(20_000, &corpus, |_, bytes| {
        let Ok(duration) = Duration::try_from(text(bytes)) else { return false };
        assert!(i64::try_from(duration.as_millis()).is_ok());
        assert_eq!(Duration::try_from(duration.to_string()), Ok(duration));
        true
    });
}

#[test]
fn fuzz_sizes() {
    guichet_fuzz::run(
        20_000,
        &["1", "500Mi", "1.5Gi", "2T", "999999999999999999Pi"],
        |_, bytes| {
            let Ok(size) = text(bytes).parse::<Size>() else { return false };
            assert!((1..=i64::MAX as u64).contains(&size.bytes()));
            assert_eq!(size.to_string().parse(), Ok(size));
            true
        },
    );
}

/// Those of topics are covered, since each has its default in a broker setting.
#[test]
fn fuzz_settings() {
    let defaults = |scope: Scope, resource| {
        scope.settings().map(move |setting| (resource, &*setting.name, &*setting.default))
    };
    let group = Resource::Group("workers");
    let by_duration = [(group, "share.auto.offset.reset", "by_duration:P1DT2H3M4.5S"); 40];
    let settings = defaults(Scope::Broker, Resource::Cluster).chain(defaults(Scope::Group, group));
    let settings = Vec::from_iter(settings.chain(by_duration));
    let corpus = Vec::from_iter(settings.iter().map(|(.., value)| *value));
    let broker = BrokerSpec { id: BrokerId(0), peer_address: "b:1".into(), ..Default::default() };
    let mut founded = Metadata::default();
    let found = Command::found(
        "c".into(),
        broker.id,
        Default::default(),
        vec![broker],
        guichet_model::FeatureLevel::LATEST,
    );
    founded.apply(1, found.unwrap()).unwrap();
    // A period is refused without it.
    let rate = founded.plan_edits(group, &[("guichet.rate.limit.records", Edit::Set("9"))]);
    founded.apply(2, rate.unwrap().unwrap()).unwrap();
    guichet_fuzz::run(5_000, &corpus, |index, bytes| {
        let ((resource, name, _), mut metadata) = (settings[index], founded.clone());
        let Ok(change) = metadata.plan_edits(resource, &[(name, Edit::Set(&text(bytes)))]) else {
            return false;
        };
        change.into_iter().all(|command| metadata.apply(3, command).is_ok())
    });
}

#[test]
fn fuzz_manifests() {
    let read = |text: &str| {
        let mut manifests = Manifests::default();
        manifests.add("a.yaml", text).map(|()| manifests)
    };
    let declared = |it: &Manifests| {
        let topics = Vec::from_iter(it.topics.iter().map(|it| it.declaration()));
        let groups = Vec::from_iter(it.share_groups.iter().map(|it| it.declaration()));
        (it.cluster.as_ref().map(|it| it.declaration()), topics, groups)
    };
    let whole = std::fs::read_to_string(format!("{}/resources.yaml", crate::FIXTURE)).unwrap();
    let specs = whole.split("---\n").map(|document| document.split("status:").next().unwrap());
    guichet_fuzz::run(6_000, &Vec::from_iter(specs), |_, bytes| {
        let Ok(manifests) = read(&text(bytes)) else { return false };
        // The API server hands the operator what it has stored, not what was typed.
        let Manifests { cluster, topics, share_groups, .. } = &manifests;
        let stored = (cluster.iter().map(to_yaml))
            .chain(topics.iter().map(to_yaml))
            .chain(share_groups.iter().map(to_yaml));
        let again = read(&Vec::from_iter(stored).join("---\n")).unwrap();
        assert_eq!(declared(&again), declared(&manifests));
        true
    });
}
