//! The reconciler of BrokerClusters: `observe`, then `plan`, then `act`.

mod access;
mod act;
mod archive;
mod certificates;
mod external;
mod facts;
mod health;
mod image;
mod image_check;
mod inherited;
mod level;
mod listeners;
mod memory;
mod names;
mod objects;
mod observe;
mod plan;
mod pod_template;
mod retained;
mod roll;
mod security;
#[cfg(test)]
mod tests;
mod volumes;

use std::{
    collections::BTreeMap,
    fmt::Debug,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt};
use guichet_admin::FeatureLevel;
use guichet_crds::{BrokerCluster, BrokerClusterStatus, DeletionPolicy};
use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{PersistentVolumeClaim, Pod, Service},
        networking::v1::NetworkPolicy,
        policy::v1::PodDisruptionBudget,
    },
    jiff::Timestamp,
};
use kube::{
    Resource, ResourceExt,
    core::PartialObjectMeta,
    runtime::{
        Controller, WatchStreamExt, controller::Action, predicates, reflector,
        reflector::ObjectRef, watcher,
    },
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use self::{
    act::Actor,
    certificates::Issued,
    facts::Facts,
    inherited::Inherited,
    listeners::Listeners,
    memory::{Memory, UpgradeTurn},
    names::CLUSTER_LABEL,
    observe::{AdminClients, Live},
    plan::{Plan, Situation, Step},
    volumes::Volumes,
};
use crate::{
    conditions::{Finding, Reason, Report, sentence},
    context::{Context, Namespaced, PassError, again_in, bounded, log_watch_error},
    links::{Brokers, ClusterKey, HealthSummary, Link, Login},
    metrics::Expiries,
    watched::{Watched, watch},
    writes::{has_finalizer, set_finalizer, set_status},
};

/// Brokers cannot be watched, so they are asked: this often while all is well, and while not.
const CALM_PERIOD: Duration = Duration::from_secs(5);
const BUSY_PERIOD: Duration = Duration::from_secs(1);

type Clusters = Controller<Watched<BrokerCluster>>;

struct Reconciler {
    context: Arc<Context>,
    memories: Mutex<BTreeMap<ClusterKey, Memory>>,
    upgrade_turn: Mutex<UpgradeTurn>,
}

pub async fn run(context: Arc<Context>) {
    let reconciler = Arc::new(Reconciler {
        context: context.clone(),
        memories: Mutex::default(),
        upgrade_turn: Mutex::default(),
    });
    let (store, writer) = reflector::store();
    context.metrics.count(store.clone());
    let mourner = reconciler.clone();
    let edits = watch::<BrokerCluster>(context.watched(), writer)
        .inspect_ok(move |event| {
            if let watcher::Event::Delete(cluster) = event {
                mourner.forget(ClusterKey::of(cluster));
            }
        })
        .applied_objects()
        .predicate_filter(predicates::generation, Default::default());
    let watches = [
        woken_by::<StatefulSet>,
        woken_by::<Pod>,
        woken_by::<PersistentVolumeClaim>,
        woken_by::<Service>,
        woken_by::<PodDisruptionBudget>,
        woken_by::<NetworkPolicy>,
    ];
    let clusters = Controller::for_stream(edits, store);
    let reconcile = |cluster: Arc<Watched<BrokerCluster>>, reconciler: Arc<Reconciler>| async move {
        let pass = Box::pin(bounded(reconciler.reconcile(&cluster)));
        reconciler.context.metrics.time::<BrokerCluster, _, _>(pass).await
    };
    let passes = (watches.into_iter().fold(clusters, |clusters, watch| watch(clusters, &context)))
        .run(reconcile, |_, error, _| error.retry(), reconciler)
        .for_each(async |outcome| log_watch_error(outcome));
    tokio::select! {
        () = passes => {}
        () = volumes::sweep(&context) => {}
    }
}

/// Only metadata is watched, and none of it is kept.
fn woken_by<K>(clusters: Clusters, context: &Context) -> Clusters
where
    K: Namespaced + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let ours = watcher::Config::default().labels(CLUSTER_LABEL);
    clusters.watches(context.watched::<PartialObjectMeta<K>>(), ours, |object| {
        Some(ObjectRef::new(object.labels().get(CLUSTER_LABEL)?).within(&object.namespace()?))
    })
}

impl Reconciler {
    fn forget(&self, cluster: ClusterKey) {
        self.memories.lock().remove(&cluster);
        self.upgrade_turn.lock().give_up(&cluster);
        self.context.metrics.set_expiries(&cluster, Expiries::default());
        self.context.links.forget(cluster);
    }

    async fn reconcile(&self, cached: &Watched<BrokerCluster>) -> Result<Action, PassError> {
        let (context, key) = (&*self.context, ClusterKey::of(cached));
        // A cached status may lack the cluster id, which is what forbids a second founding.
        let fresh = context.beside::<Watched<BrokerCluster>>(cached).get_opt(&key.name).await?;
        let watched = match fresh {
            Some(watched) if watched.meta().deletion_timestamp.is_none() => watched,
            going => {
                self.forget(key);
                if let Some(watched) = going.filter(has_finalizer) {
                    retained::clean_up(context, &watched).await?;
                }
                return Ok(Action::await_change());
            }
        };
        let cluster = match &watched.resource {
            Ok(cluster) => cluster,
            Err(error) => {
                return self.halt(&watched, Reason::InvalidSpec.because(sentence(error))).await;
            }
        };
        let mut memory = self.memories.lock().remove(&key).unwrap_or_default();
        memory.begin_pass(watched.uid(), watched.meta().generation);
        let outcome = self.pass(&watched, cluster, &mut memory).await;
        self.memories.lock().insert(key, memory);
        outcome
    }

    async fn pass(
        &self,
        watched: &Watched<BrokerCluster>,
        cluster: &BrokerCluster,
        memory: &mut Memory,
    ) -> Result<Action, PassError> {
        let (context, key, status) = (&*self.context, &ClusterKey::of(cluster), &watched.status);
        // Most clusters have no finalizer, so they can be deleted with no operator.
        let deletes_volumes = cluster.spec.storage.deletion_policy == DeletionPolicy::Delete;
        set_finalizer(context, watched, deletes_volumes).await?;

        let live = Live::read(context, cluster).await?;
        if let Some(taken) = live.name_taken(cluster) {
            return self.halt(watched, taken).await;
        }
        let inherited = Inherited::of(
            &cluster.spec,
            status,
            &live.listeners(),
            live.set.is_some(),
            live.policy.as_ref(),
        );
        let cluster = &inherited.spell_out(cluster);
        memory.token = live.token().or(memory.token.take());
        if let Some(secret) = &live.certificates {
            memory.issued = Issued::read(secret);
        }
        let listeners = self.next_listeners(cluster, &live);
        let mut template = pod_template::pod_template(cluster, &listeners, &context.options.pods);
        let check = template.as_ref().ok().and_then(|it| image_check::pod(cluster, it));
        let mut facts = live.facts(key, template.as_ref().ok(), check.as_ref(), Timestamp::now());
        (facts.inherited, facts.domain) = (inherited, listeners.domain.clone());
        let is_complete = facts
            .set
            .as_ref()
            .is_none_or(|set| (0..set.replicas).all(|it| facts.pods.contains_key(&it)));
        facts.incomplete_for = memory.incomplete_for(is_complete);
        if let Some(volumes) = Volumes::new(context)
            && status.cluster_id.is_none()
            && live.set.is_none()
        {
            facts.left_behind = volumes.left_behind(key).await?;
            if memory.issued.is_none() && !facts.left_behind.is_empty() {
                memory.issued = volumes.certificates(key).await?;
            }
            facts.left_behind.retain(|broker, _| !facts.claims.contains_key(broker));
        }
        facts.issued.clone_from(&memory.issued);
        context.metrics.set_expiries(key, expiries(&facts));
        let racks =
            observe::read_nodes(context, &cluster.spec.rack_label, memory, &mut facts).await?;
        let reach = observe::ask_brokers(status.cluster_id.as_deref(), memory, &mut facts).await;
        if let (Ok(template), Some(image)) = (&mut template, image::stand_in(status, &facts)) {
            pod_template::set_image(template, image);
            facts.set = live.set_facts(Some(template));
        }

        context.links.publish_tenants(cluster, facts.current());
        let situation = Situation { cluster, status, key, facts: &facts };
        let mut plan = plan::plan(situation);
        plan.report.degraded.extend(racks);
        if let Err(error) = &template {
            plan.report.put_first(Report::stuck(Reason::InvalidSpec.because(sentence(error))));
        }
        self.await_upgrade_turn(situation, &live, &mut plan);

        let (live, reach, image_check) = (&live, &reach, check.as_ref());
        let mut actor = Actor {
            context,
            situation,
            live,
            reach,
            image_check,
            memory,
            plan: &mut plan,
            is_busy: false,
        };
        actor.act(&listeners, template.as_ref().ok()).await;
        let has_written = actor.is_busy;
        // Only the next pass sees what the writes of this one have set off.
        let is_edited = watched.meta().generation != status.observed_generation;
        if has_written
            && is_edited
            && plan.report.reconciling.is_empty()
            && !cluster.spec.reconcile_paused
        {
            plan.report.reconciling.push(Reason::Applying.because("The spec is being applied."));
        }
        let is_busy = has_written || !plan.report.reconciling.is_empty();

        let summary = health::summary(facts.description.as_ref());
        let level = plan.level.unwrap_or_default();
        let link = link(key, plan.obstacle.as_ref(), reach, level, access::login(situation));
        context.links.publish(key.clone(), link, summary);
        set_status(context, watched, health::status(situation, &plan), &plan.report).await?;
        Ok(again_in(if is_busy { BUSY_PERIOD } else { CALM_PERIOD }))
    }

    /// What this release adds to a pod waits until something else restarts it.
    fn next_listeners(&self, cluster: &BrokerCluster, live: &Live) -> Listeners {
        let (options, key) = (&self.context.options, ClusterKey::of(cluster));
        let former = Listeners::next(&cluster.spec, &live.listeners());
        let template = pod_template::pod_template(cluster, &former, &options.pods).ok();
        let facts = live.facts(&key, template.as_ref(), None, Timestamp::now());
        if inherited::keeps_pods(&facts, &former) {
            return former;
        }
        let domain = security::domain(cluster, &facts, options.cluster_domain.as_deref());
        former.up_to_date(&cluster.spec, domain, options.pod_ips.iter().any(IpAddr::is_ipv6))
    }

    /// Holds back the first restart for a new default image while another cluster takes it.
    fn await_upgrade_turn(&self, situation: Situation, live: &Live, plan: &mut Plan) {
        let (spec, mut turn) = (&situation.cluster.spec, self.upgrade_turn.lock());
        let image = &self.context.options.pods.broker_image;
        if spec.image.is_some() || spec.reconcile_paused || live.all_run(image) {
            return turn.give_up(situation.key);
        }
        let takes_a_broker = |step: &Step| matches!(step, Step::Restart(next) if next.is_serving);
        if plan.steps.iter().any(takes_a_broker)
            && turn.take(situation.key, Instant::now()).is_err()
        {
            plan.steps.retain(|step| !takes_a_broker(step));
            plan.report.reconciling.retain(|finding| finding.reason != Reason::Rolling);
            let message =
                "Another cluster is taking the operator's new image, and this one is next.";
            plan.report.reconciling.push(Reason::RollWaiting.because(message));
        }
    }

    /// Ends a pass that may touch nothing.
    async fn halt(
        &self,
        cluster: &Watched<BrokerCluster>,
        cause: Finding,
    ) -> Result<Action, PassError> {
        let key = ClusterKey::of(cluster);
        let link =
            link(&key, Some(&cause), &AdminClients::default(), FeatureLevel::default(), None);
        self.context.links.publish(key, link, HealthSummary::default());
        let (report, period) = match cause.reason {
            Reason::Starting => (Report::waiting(cause), BUSY_PERIOD),
            _ => (Report::stuck(cause), CALM_PERIOD),
        };
        let status = BrokerClusterStatus { brokers: Vec::new(), ..cluster.status.clone() };
        set_status(&self.context, cluster, status, &report).await?;
        Ok(again_in(period))
    }
}

fn expiries(facts: &Facts) -> Expiries {
    let issued =
        facts.issued.as_ref().filter(|_| facts.listeners().any(|it| it.needs_certificates()));
    Expiries {
        ca: issued.map(|issued| issued.authority().not_after),
        issued: issued.and_then(|issued| Some(issued.leaf()?.not_after)),
        provided: (facts.provided.iter().chain(&facts.provided_outside).flatten())
            .map(|provided| provided.leaf.not_after)
            .min(),
    }
}

/// What topics, groups and users are told. It has no detail, since each change is a write to all.
fn link(
    key: &ClusterKey,
    obstacle: Option<&Finding>,
    reach: &AdminClients,
    level: FeatureLevel,
    login: Option<Login>,
) -> Link {
    let (reason, state) = match (obstacle.map(|obstacle| obstacle.reason), &reach.members) {
        (None, Some(admin)) => return Ok(Brokers { admin: admin.clone(), level, login }),
        (Some(Reason::BrokersUnreachable), _) => (Reason::ClusterUnreachable, "does not answer"),
        _ => (Reason::ClusterNotReady, "is not ready"),
    };
    Err(reason.because(format_args!("The BrokerCluster {} {state}. See its conditions.", key.name)))
}
