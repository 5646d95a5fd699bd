//! A cluster's archive, and the one that it is restored from: what the pods get, and what is reported.

use guichet_admin::proto::RestoreSource;
use guichet_crds::{ArchiveStatus, ArchiveStore, BrokerClusterSpec};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::{Value, json};

use super::plan::{Plan, Situation};
use crate::conditions::{Finding, Reason, Report, sentence};

/// The names that one of the two has in a pod.
struct Role {
    url: &'static str,
    keys: &'static str,
    pod_identity: &'static str,
    volume: &'static str,
    directory: &'static str,
}

const ARCHIVE: Role = Role {
    url: "GUICHET_ARCHIVE",
    keys: "GUICHET_ARCHIVE_KEYS",
    pod_identity: "GUICHET_ARCHIVE_POD_IDENTITY",
    volume: "archive-keys",
    directory: "/etc/guichet-archive-keys",
};
const RESTORE: Role = Role {
    url: "GUICHET_RESTORE_FROM",
    keys: "GUICHET_RESTORE_KEYS",
    pod_identity: "GUICHET_RESTORE_POD_IDENTITY",
    volume: "restore-keys",
    directory: "/etc/guichet-restore-keys",
};

fn stores(spec: &BrokerClusterSpec) -> impl Iterator<Item = (Role, &ArchiveStore)> {
    let archive = spec.archive.iter().map(|it| (ARCHIVE, &it.store));
    archive.chain(spec.restore_from.iter().map(|it| (RESTORE, &it.store)))
}

pub fn variables(spec: &BrokerClusterSpec) -> Vec<Value> {
    let mut all = Vec::new();
    for (role, store) in stores(spec) {
        // Kubernetes would expand $(NAME).
        all.push((role.url, store.url.replace('$', "$$")));
        all.extend(store.secret_name.iter().map(|_| (role.keys, role.directory.into())));
        all.extend(store.pod_identity.then(|| (role.pod_identity, "true".into())));
    }
    if let Some(archive) = &spec.archive {
        all.push(("GUICHET_ARCHIVE_INTERVAL", archive.interval.to_string()));
        all.push(("GUICHET_ARCHIVE_RETENTION", archive.retention.to_string()));
    }
    let time = spec.restore_from.as_ref().and_then(|it| it.time.as_ref());
    all.extend(time.map(|it| ("GUICHET_RESTORE_TIME", it.0.to_string())));
    all.into_iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
}

/// Each as a volume, with where it is mounted. A Secret that is missing must keep no broker from starting.
pub fn secrets(spec: &BrokerClusterSpec) -> impl Iterator<Item = (Value, &'static str)> {
    stores(spec).filter_map(|(role, store)| {
        let secret = json!({"secretName": store.secret_name.as_ref()?, "optional": true});
        Some((json!({"name": role.volume, "secret": secret}), role.directory))
    })
}

/// Why the cluster must not be founded yet. A pod of an earlier spec, or of an image that knows
/// nothing of archives, would found an empty one.
pub fn founding_obstacle(situation: Situation) -> Option<Finding> {
    let wanted = situation.cluster.spec.restore_from.as_ref().map(|it| RestoreSource {
        url: it.store.url.trim_end_matches('/').into(),
        unix_ms: it.unix_ms(),
    });
    let identities = situation.facts.answers.values().flatten();
    let others =
        situation.pod_names(identities.filter(|it| it.restore_source != wanted).map(|it| it.id));
    (others.count > 0).then(|| {
        Reason::Starting.because(format_args!(
            "Waiting for {others} to start with spec.restoreFrom as it is now, which takes an image \
             of release 0.2.0 or later."
        ))
    })
}

pub fn report(situation: Situation, plan: &mut Plan) {
    report_restore(situation, &mut plan.report);
    let (Some(_), Some(description)) = (&situation.cluster.spec.archive, situation.facts.current())
    else {
        return;
    };
    let needs_level = description.level < 2;
    let cause = match description.archive.as_ref().filter(|it| it.is_behind) {
        _ if needs_level => "It needs feature level 2.".into(),
        Some(status) => {
            status.trouble.as_ref().map_or("The upload is still under way.".into(), sentence)
        }
        None => return,
    };
    let good = good_as_of(situation)
        .map(|it| format!("A restore gives the cluster as of {}.", it.good_as_of.0));
    let good = good.unwrap_or_else(|| "The archive has no known point.".into());
    plan.report.degraded.push(Reason::ArchiveBehind.because(format_args!("{good} {cause}")));
}

fn report_restore(situation: Situation, report: &mut Report) {
    let identities = situation.facts.answers.values().flatten();
    let restoring = Vec::from_iter(identities.filter_map(|it| Some((it, it.restoring.as_ref()?))));
    let stuck =
        restoring.iter().find_map(|(it, progress)| Some((it.id, progress.trouble.as_ref()?)));
    let (read, total) = (restoring.iter())
        .fold((0, 0), |sum, (_, it)| (sum.0 + it.read_bytes, sum.1 + it.total_bytes));
    let is_founding = restoring.iter().any(|(it, _)| !it.serving) && !report.not_ready.is_empty();
    let (finding, findings) = match stuck {
        Some((broker, why)) => {
            let pod = situation.key.pod(broker);
            let message =
                format!("{pod} cannot read the archive, and keeps trying: {}", sentence(why));
            (Reason::RestoreFailing.because(message), &mut report.stalled)
        }
        None if restoring.is_empty() => return,
        None => {
            let message = format!(
                "The brokers have read {}% of what they restore.",
                read * 100 / total.max(1)
            );
            (Reason::Restoring.because(message), &mut report.reconciling)
        }
    };
    findings.insert(0, finding.clone());
    if is_founding {
        report.not_ready.insert(0, finding);
    }
}

/// A new leader of the metadata may not know yet, and the earlier word then holds.
pub fn good_as_of(Situation { cluster, status, facts, .. }: Situation) -> Option<ArchiveStatus> {
    let url = cluster.spec.archive.as_ref()?.store.url.trim_end_matches('/');
    let told =
        facts.description.as_ref().and_then(|it| it.archive.as_ref()).filter(|it| it.url == url);
    let told = told.and_then(|it| Timestamp::from_second(it.good_unix_ms? / 1000).ok());
    let is_same_spec = status.observed_generation == cluster.metadata.generation;
    let earlier = status.archive.as_ref().filter(|_| is_same_spec).map(|it| it.good_as_of.0);
    told.max(earlier).map(|it| ArchiveStatus { good_as_of: Time(it) })
}
