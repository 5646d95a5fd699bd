//! Carries out a plan. One write that fails holds up no other.

mod network;
mod secrets;
mod tenants;
mod volumes;

use std::fmt::Debug;

use guichet_admin::{
    AdminClient, AdminError, FeatureLevel, founding,
    proto::{BrokerSpec, Cluster, DeclareBrokersRequest, RaiseLevelRequest},
};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{ObjectReference, PersistentVolumeClaim, Pod, PodTemplateSpec},
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, EvictParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    level,
    listeners::Listeners,
    memory::{Memory, Version},
    names::{CLUSTER_ID_ANNOTATION, LEVEL_ANNOTATION, NODE_PORT_ANNOTATION},
    objects,
    observe::{AdminClients, Live},
    plan::{Plan, Situation, Step},
    roll::Restart,
    security,
    volumes::Volumes,
};
use crate::{
    conditions::{Reason, Report, sentence},
    context::{Context, Namespaced},
    declared,
    writes::{Notice, announce},
};

const FIELD_MANAGER: &str = "guichet";

#[derive(Debug, thiserror::Error)]
enum WriteError {
    #[error(transparent)]
    Kubernetes(#[from] kube::Error),
    #[error(transparent)]
    Brokers(#[from] AdminError),
    #[error(transparent)]
    Certificate(#[from] rcgen::Error),
}

type Outcome = Result<Option<Notice>, WriteError>;

pub struct Actor<'a> {
    pub context: &'a Context,
    pub situation: Situation<'a>,
    pub live: &'a Live,
    pub reach: &'a AdminClients,
    /// The pod that would check the wanted image.
    pub image_check: Option<&'a Pod>,
    pub memory: &'a mut Memory,
    pub plan: &'a mut Plan,
    /// Something was written, or is yet to be, so the next pass should come soon.
    pub is_busy: bool,
}

impl Actor<'_> {
    /// Without a `template`, the StatefulSet is left as it is.
    pub async fn act(&mut self, next: &Listeners, template: Option<&PodTemplateSpec>) {
        let (cluster, live) = (self.situation.cluster, self.live);
        // Even while paused: a budget that stayed as it was would block drains, or allow too many.
        let budget = objects::disruption_budget(cluster, self.plan);
        self.apply(budget, live.budget.as_ref()).await;
        // `guichet finalize` works while paused, and so does `helm rollback`.
        self.take_steps(Vec::from_iter(level::mark(self.situation))).await;
        // Certificates do not stop expiring, nor do deleted users stop mattering.
        let has_certificates = self.keep_certificates().await;
        self.take_steps(security::refreshes(self.situation)).await;
        self.keep_volumes().await;
        if self.situation.facts.current().is_some() && self.memory.is_time_for_users() {
            self.remove_orphaned_users().await;
        }
        self.keep_tenants().await;
        if cluster.spec.reconcile_paused {
            return;
        }
        if live.secret.is_none() {
            self.create_token().await;
        }
        self.keep_network_policy(template).await;
        // A broker that was started without these would lead where no client can reach it.
        if !(self.keep_services(next).await && has_certificates) {
            return;
        }
        if let Some(template) = template.filter(|_| !self.plan.holds_pods) {
            let mut set = objects::stateful_set(cluster, template, self.plan.pods);
            let level = level::needed(self.situation.status, self.situation.facts);
            objects::annotate(&mut set, live.set.as_ref(), level, self.situation.facts.now);
            if let (Some(wanted), Some(stored)) =
                (&mut set.spec, live.set.as_ref().and_then(|set| set.spec.as_ref()))
            {
                // It cannot be edited; `ReplaceStatefulSet` is how it changes.
                wanted.volume_claim_templates.clone_from(&stored.volume_claim_templates);
            }
            self.apply(set, live.set.as_ref()).await;
        }
        let write = "apply spec.config";
        if let Some(before) = self.situation.facts.current()
            && !self.was_refused(write)
        {
            let outcome = self.declare_settings(before).await;
            self.conclude(write.into(), Reason::InvalidSpec, outcome).await;
        }
        let steps = std::mem::take(&mut self.plan.steps);
        self.take_steps(steps).await;
    }

    async fn take_steps(&mut self, steps: Vec<Step>) {
        for step in steps {
            let (write, refused_as) = self.label(&step);
            if !self.was_refused(&write) {
                let outcome = self.take(step).await;
                self.conclude(write, refused_as, outcome).await;
            }
        }
    }

    /// Applies unless the object is exactly as our last apply of the same content left it. Returns
    /// whether it exists.
    async fn apply<K>(&mut self, wanted: K, live: Option<&K>) -> bool
    where
        K: Namespaced + Clone + Debug + Serialize + DeserializeOwned,
    {
        let object = format!("the {} {}", K::kind(&()), wanted.name_any());
        let (write, content) = (format!("apply {object}"), json!(wanted));
        let is_applied = self.memory.applied.get(&object).is_some_and(|(applied, then)| {
            *applied == content && live.is_some_and(|live| version(live) == *then)
        });
        let is_going = live.is_some_and(|live| live.meta().deletion_timestamp.is_some());
        if is_applied || is_going || self.was_refused(&write) {
            return live.is_some();
        }
        let params = PatchParams::apply(FIELD_MANAGER).force();
        let stored =
            self.api::<K>().patch(&wanted.name_any(), &params, &Patch::Apply(&content)).await;
        let exists = live.is_some() || stored.is_ok();
        let outcome = stored.map_err(Into::into).map(|stored| {
            self.memory.applied.insert(object.clone(), (content, version(&stored)));
            let reason = match live {
                None => "Created",
                // The budget opens and closes all the time.
                Some(_) if K::kind(&()) == "PodDisruptionBudget" => return None,
                Some(live) if version(live) != version(&stored) => "Updated",
                Some(_) => return None,
            };
            let notice = Notice::normal(reason, format!("{reason} {object}."));
            Some(Notice { about: Some(stored.object_ref(&())), ..notice })
        });
        self.conclude(write, Reason::KubernetesRefused, outcome).await;
        exists
    }

    /// A failure only waits for the next time, since nothing else depends on this.
    async fn remove_orphaned_users(&mut self) {
        let cluster = self.situation.cluster;
        match declared::remove_orphans(self.context, cluster, self.members()).await {
            Ok(names) if names.is_empty() => {}
            Ok(names) => {
                let note = format!("Removed users whose resource is gone: {}.", names.join(", "));
                announce(self.context, cluster, Notice::normal("UsersRemoved", note)).await;
            }
            Err(error) => tracing::warn!(%error, "users without a resource were not looked for"),
        }
    }

    /// What a step is called in messages, and the reason to give if it is refused.
    fn label(&self, step: &Step) -> (String, Reason) {
        let (key, refused) = (self.situation.key, Reason::KubernetesRefused);
        match step {
            Step::Found { .. } => ("found the cluster".into(), Reason::InvalidSpec),
            Step::DeclareBrokers(_) => ("declare the brokers".into(), Reason::InvalidSpec),
            Step::Restart(restart) => (format!("restart {}", key.pod(restart.broker)), refused),
            Step::RefreshCertificates { broker, .. } => {
                (format!("annotate {}", key.pod(*broker)), refused)
            }
            Step::MarkVolumeClaim(broker) => (format!("annotate {}", key.claim(*broker)), refused),
            Step::DeleteVolumeClaim(broker) => (format!("delete {}", key.claim(*broker)), refused),
            Step::TakeVolumeBack(broker) => (format!("create {}", key.claim(*broker)), refused),
            Step::GrowVolumeClaim(broker) => {
                (format!("grow {}", key.claim(*broker)), Reason::VolumeCannotGrow)
            }
            Step::RaiseLevel(_) => ("raise the feature level".into(), Reason::InvalidSpec),
            Step::MarkLevel(_) => ("annotate the StatefulSet".into(), refused),
            Step::CheckImage => (format!("create the pod {}", key.image_check()), refused),
            Step::DeleteImageCheck => (format!("delete the pod {}", key.image_check()), refused),
            Step::ReplaceStatefulSet => ("replace the StatefulSet".into(), refused),
        }
    }

    async fn take(&mut self, step: Step) -> Outcome {
        let Situation { cluster, key, facts, .. } = self.situation;
        let size = &cluster.spec.storage.size;
        let notice = match step {
            Step::Found { founder, disk_id, level, brokers } => {
                let to_founder = self.reach.each[&founder].clone();
                let id = founding::found(&to_founder, &brokers, founder, disk_id, level).await?;
                self.plan.cluster_id = Some(id.clone());
                Notice::normal("Founded", format!("Founded the cluster {id}."))
            }
            Step::DeclareBrokers(brokers) => self.declare_brokers(brokers).await?,
            Step::Restart(restart) => self.restart(restart).await?,
            Step::RefreshCertificates { broker, digest } => {
                self.refresh_certificates(broker, &digest).await?;
                return Ok(None);
            }
            Step::MarkVolumeClaim(broker) => {
                let annotations = json!({
                    CLUSTER_ID_ANNOTATION: self.plan.cluster_id,
                    NODE_PORT_ANNOTATION: facts.node_port(broker).map(|port| port.to_string()),
                });
                self.patch_claim(broker, json!({"metadata": {"annotations": annotations}})).await?;
                return Ok(None);
            }
            Step::GrowVolumeClaim(broker) => {
                let spec = json!({"resources": {"requests": {"storage": size}}});
                self.patch_claim(broker, json!({"spec": spec})).await?;
                let note = format!("Asked for {} to grow to {size}.", key.claim(broker));
                self.about_pod(broker, Notice::normal("VolumeGrowing", note))
            }
            Step::DeleteVolumeClaim(broker) => {
                let (claims, name) = (self.api::<PersistentVolumeClaim>(), key.claim(broker));
                let uid = &facts.claims[&broker].uid;
                if let Some(volumes) = Volumes::new(self.context)
                    && let Some(claim) =
                        claims.get_opt(&name).await?.filter(|it| it.uid().as_ref() == Some(uid))
                {
                    volumes.give_up(&claim).await?;
                }
                claims.delete(&name, &exactly(uid)).await?;
                let note = format!("Deleted {name}, whose broker has been drained and has left.");
                self.about_pod(broker, Notice::normal("VolumeDeleted", note))
            }
            Step::TakeVolumeBack(broker) => self.take_volume_back(broker).await?,
            Step::RaiseLevel(level) => self.raise_level(level).await?,
            Step::MarkLevel(level) => {
                let annotations = json!({LEVEL_ANNOTATION: level.to_string()});
                let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
                self.api::<StatefulSet>().patch(&key.name, &PatchParams::default(), &patch).await?;
                return Ok(None);
            }
            Step::CheckImage => {
                let Some(pod) = self.image_check else { return Ok(None) };
                self.api::<Pod>().create(&PostParams::default(), pod).await?;
                return Ok(None);
            }
            Step::DeleteImageCheck => {
                let Some(check) = &facts.image_check else { return Ok(None) };
                self.api::<Pod>().delete(&key.image_check(), &exactly(&check.pod.uid)).await?;
                return Ok(None);
            }
            Step::ReplaceStatefulSet => {
                self.api::<StatefulSet>().delete(&key.name, &DeleteParams::orphan()).await?;
                let note = format!("Replacing the StatefulSet so that new volumes get {size}.");
                Notice::normal("Replacing", note)
            }
        };
        Ok(Some(notice))
    }

    /// Only the brokers can tell whether two spellings mean the same, and then they write nothing.
    async fn declare_settings(&self, before: &Cluster) -> Outcome {
        let request = self.situation.cluster.declaration_over(&before.settings);
        if request.settings == before.settings {
            return Ok(None);
        }
        self.members().declare_settings(request).await?;
        let has_changed = self.members().describe_cluster().await?.settings != before.settings;
        if has_changed {
            for warning in self.situation.cluster.warnings() {
                announce(self.context, self.situation.cluster, warning.into()).await;
            }
        }
        Ok(has_changed
            .then(|| Notice::normal("Configured", "Applied the settings, with no restart.")))
    }

    async fn raise_level(&self, level: FeatureLevel) -> Result<Notice, AdminError> {
        let request = RaiseLevelRequest { level: level.number(), dry_run: false };
        self.members().raise_level(request).await?;
        let note = format!("The feature level is now {level}. {}", level.changes().join(" "));
        Ok(Notice::normal("LevelRaised", note))
    }

    async fn declare_brokers(&self, brokers: Vec<BrokerSpec>) -> Result<Notice, AdminError> {
        let pods = self.situation.pod_names(brokers.iter().map(|broker| broker.id));
        self.members().declare_brokers(DeclareBrokersRequest { brokers }).await?;
        let note = format!("The brokers are to be {pods}. Any other is drained.");
        Ok(self.about_pod(pods.count - 1, Notice::normal("BrokersDeclared", note)))
    }

    async fn restart(
        &self,
        Restart { broker, is_serving, pauses }: Restart,
    ) -> kube::Result<Notice> {
        let (pods, name) = (self.api::<Pod>(), self.situation.key.pod(broker));
        let this_pod = exactly(&self.situation.facts.pods[&broker].uid);
        // While drains may take a pod, the budget decides between them and us.
        if is_serving && self.plan.can_spare_one {
            let params = EvictParams { delete_options: Some(this_pod), ..Default::default() };
            pods.evict(&name, &params).await?;
        } else {
            pods.delete(&name, &this_pod).await?;
        }
        let notice = match pauses {
            None => Notice::normal("Restarting", format!("Restarting {name}.")),
            Some(logs) => Notice::warning(
                "Restarting",
                format!("Restarting {name}. These have under three replicas, and pause: {logs}."),
            ),
        };
        Ok(self.about_pod(broker, notice))
    }

    async fn patch_claim(&self, broker: u32, mut patch: Value) -> kube::Result<()> {
        patch["metadata"]["uid"] = json!(self.situation.facts.claims[&broker].uid);
        let (claims, name) =
            (self.api::<PersistentVolumeClaim>(), self.situation.key.claim(broker));
        claims.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
    }

    /// Tells of a write that went through, or makes a condition of one that never will.
    async fn conclude(&mut self, write: String, refused_as: Reason, outcome: Outcome) {
        let finding = match outcome {
            Ok(notice) => {
                if let Some(notice) = notice {
                    self.is_busy = true;
                    announce(self.context, self.situation.cluster, notice).await;
                }
                return;
            }
            Err(WriteError::Brokers(AdminError::Invalid(cause))) => (refused_as, cause),
            Err(WriteError::Kubernetes(kube::Error::Api(status))) => match status.code {
                400 | 422 if refused_as == Reason::KubernetesRefused => {
                    (Reason::InvalidSpec, status.message)
                }
                400 | 403 | 422 => (refused_as, status.message),
                _ => return self.postpone(&write, status.message),
            },
            Err(passing) => return self.postpone(&write, passing),
        };
        let (reason, cause) = finding;
        let finding = reason.because(format_args!("Cannot {write}: {}", sentence(cause)));
        self.memory.note_refusal(write.clone(), finding);
        self.was_refused(&write);
    }

    fn postpone(&mut self, write: &str, cause: impl ToString) {
        self.is_busy = true;
        let message = format!("Cannot {write} yet: {}", sentence(cause));
        tracing::info!("{message}");
        self.plan.report.reconciling.push(Reason::NotPossibleYet.because(message));
    }

    /// Reports a recent refusal of this write, if there was one.
    fn was_refused(&mut self, write: &str) -> bool {
        let Some(finding) = self.memory.refusal(write) else { return false };
        let report = &mut self.plan.report;
        if finding.reason == Reason::InvalidSpec || !report.not_ready.is_empty() {
            report.put_first(Report::stuck(finding));
        } else {
            report.stalled.push(finding);
        }
        true
    }

    fn about_pod(&self, broker: u32, notice: Notice) -> Notice {
        let key = self.situation.key;
        let pod = ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            namespace: Some(key.namespace.clone()),
            name: Some(key.pod(broker)),
            ..ObjectReference::default()
        };
        Notice { about: Some(pod), ..notice }
    }

    fn members(&self) -> &AdminClient {
        self.reach.members.as_ref().expect("declarations are planned from a member's description")
    }

    fn api<K: Namespaced>(&self) -> Api<K> {
        self.context.beside(self.situation.cluster)
    }
}

fn version(object: &impl ResourceExt) -> Version {
    let generation = object.meta().generation.map(|generation| generation.to_string());
    (object.uid(), generation.or(object.resource_version()))
}

/// Spares an object that has taken the name of the one that was observed.
fn exactly(uid: &str) -> DeleteParams {
    DeleteParams::default()
        .preconditions(Preconditions { uid: Some(uid.into()), resource_version: None })
}
