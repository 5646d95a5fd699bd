//! The reconciler of what lives inside the brokers: topics, share groups and users.

mod autoscale;
mod losses;
mod share_group;
mod tenancy;
mod topic;
mod user;
mod waiting;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use guichet_admin::{
    AdminClient, AdminError,
    proto::{Owner, ReleaseRequest},
};
use guichet_crds::{BrokerCluster, Confined, DeletionPolicy, MANIFEST_OWNER_UID, ShareGroup};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Resource, ResourceExt,
    runtime::{
        Controller, WatchStreamExt, controller::Action, predicates, reflector, reflector::ObjectRef,
    },
};

use self::tenancy::Standing;
pub use self::user::remove_orphans;
use crate::{
    conditions::{Finding, READY, Reason, Report, age, sentence},
    context::{Context, PassError, again_in, bounded, log_watch_error},
    links::{Brokers, ClusterKey},
    watched::{Kind, Status, Watched, watch},
    writes::{Notice, announce, has_finalizer, set_finalizer, set_status},
};

const FIRST_RETRY: Duration = Duration::from_millis(300);
const LAST_RETRY: Duration = Duration::from_secs(10);

type Answer<T> = Result<T, AdminError>;

/// A kind whose resources are declared to a cluster's brokers.
pub trait Declared: Kind + Confined {
    /// The brokers' description.
    type Live: Send + Sync;
    /// What a declaration needs besides the resource.
    type Input: Send + Sync;

    /// What messages call it.
    const NOUN: &str;
    /// How often a healthy resource is declared again and has its status refreshed.
    const PERIOD: Duration;

    fn cluster(&self) -> &str {
        &self.cluster_ref().name
    }
    fn name_in_brokers(&self) -> String;
    fn deletion_policy(&self) -> DeletionPolicy;
    fn owner(live: &Self::Live) -> Option<&Owner>;

    /// Fails with why the resource cannot be declared.
    fn prepare(
        &self,
        context: &Context,
        brokers: &Brokers,
    ) -> impl Future<Output = kube::Result<Result<Self::Input, Report>>> + Send;
    fn describe(&self, admin: &AdminClient) -> impl Future<Output = Answer<Self::Live>> + Send;
    fn declare(
        &self,
        admin: &AdminClient,
        input: &Self::Input,
        before: Option<&Self::Live>,
        replaces_owner_uid: Option<String>,
    ) -> impl Future<Output = Answer<Self::Live>> + Send;
    fn release(
        admin: &AdminClient,
        request: ReleaseRequest,
    ) -> impl Future<Output = Answer<()>> + Send;

    /// What a declaration changed, if anything.
    fn change(
        &self,
        status: &Self::Status,
        before: Option<&Self::Live>,
        after: &Self::Live,
    ) -> Option<Notice>;
    fn assess(&self, status: &Self::Status, live: &Self::Live) -> (Self::Status, Report);
    /// Whatever else follows in Kubernetes from a declaration that went through.
    fn follow_up(
        &self,
        context: &Context,
        pass: Pass<'_, Self>,
    ) -> impl Future<Output = kube::Result<()>> + Send;
    /// The part of a status that stays true while the brokers cannot be asked.
    fn lasting(status: &Self::Status) -> Self::Status;
    /// What a change of the status calls for, beyond its conditions.
    fn news(_before: &Self::Status, _after: &Self::Status) -> Option<Notice> {
        None
    }
}

/// A pass whose declaration went through.
pub struct Pass<'a, K: Declared> {
    input: &'a K::Input,
    before: Option<&'a K::Live>,
    after: &'a K::Live,
    old_status: &'a K::Status,
    status: &'a mut K::Status,
    report: &'a mut Report,
}

pub async fn run<K: Declared>(context: Arc<Context>) {
    let (store, writer) = reflector::store();
    context.metrics.count(store.clone());
    let edits = watch::<K>(context.watched(), writer)
        .applied_objects()
        .predicate_filter(predicates::generation, Default::default());
    let resources = store.clone();
    let of_changed_clusters = context.links.changes().flat_map(move |changed| {
        let affected =
            resources.state_filter(|resource| changed.is_none() || cluster_of(resource) == changed);
        stream::iter(affected).map(|resource| ObjectRef::from_obj(&*resource))
    });
    let latest = store.clone();
    let reconcile = move |resource: Arc<Watched<K>>, context: Arc<Context>| {
        let latest = latest.clone();
        async move {
            // Any namespace can name any cluster, and must not use up its turns by that.
            let parsed = resource.resource.as_ref().ok();
            let welcome = parsed.filter(|it| tenancy::is_welcome(&context.links, *it));
            let cluster = welcome.map(ClusterKey::named_by);
            let _turn = context.links.turns(cluster.as_ref()).acquire_owned().await;
            match latest.get(&ObjectRef::from_obj(&*resource)) {
                // Boxed, so that the passes that wait for a turn stay small.
                Some(resource) => {
                    let pass = Box::pin(bounded(pass(&context, &resource)));
                    context.metrics.time::<K, _, _>(pass).await
                }
                None => Ok(Action::await_change()),
            }
        }
    };
    Controller::for_stream(edits, store)
        .reconcile_on(of_changed_clusters)
        .run(reconcile, |_, error, _| error.retry(), context)
        .for_each(async |outcome| log_watch_error(outcome))
        .await;
}

fn cluster_of<K: Declared>(watched: &Watched<K>) -> Option<ClusterKey> {
    watched.resource.as_ref().ok().map(ClusterKey::named_by)
}

async fn pass<K: Declared>(context: &Context, watched: &Watched<K>) -> Result<Action, PassError> {
    let without_figures = |report| (K::lasting(&watched.status), report);
    let is_deleted = watched.meta().deletion_timestamp.is_some();
    let (status, report) = match &watched.resource {
        Ok(resource) if is_deleted => match release(context, resource).await? {
            Some(obstacle) => without_figures(Report::waiting(obstacle)),
            None => return let_go(context, watched).await,
        },
        // With its policy unreadable, its data stays.
        Err(_) if is_deleted => return let_go(context, watched).await,
        Err(error) => without_figures(Report::stuck(Reason::InvalidSpec.because(sentence(error)))),
        Ok(resource) => match tenancy::link(context, resource).await? {
            Some(Ok(brokers)) => {
                set_finalizer(context, watched, true).await?;
                declare(context, &brokers, resource, &watched.status).await?
            }
            Some(Err(report)) => without_figures(report),
            // The operator has just started, and the cluster's first pass will wake this.
            None if living_cluster(context, resource).await?.is_some() => {
                return Ok(again_in(LAST_RETRY));
            }
            None if resource.tenant().is_some() => without_figures(tenancy::not_admitted(resource)),
            None => without_figures(Report::waiting(Reason::ClusterNotFound.because(format_args!(
                "There is no BrokerCluster named {} in this namespace. This {} is set up as soon \
                 as there is one.",
                resource.cluster(),
                K::NOUN
            )))),
        },
    };
    let status = set_status(context, watched, status, &report).await?;
    if let Some(news) = K::news(&watched.status, &status) {
        announce(context, watched, news).await;
    }
    Ok(again_in(next_pass::<K>(&status, &report, Timestamp::now())))
}

/// Soon while trouble is new, and more seldom the longer it lasts.
fn next_pass<K: Declared>(status: &K::Status, report: &Report, now: Timestamp) -> Duration {
    let ready = status.conditions().get(READY);
    match report.not_ready.first().map(|finding| finding.reason) {
        None if *report == Report::default() => K::PERIOD,
        None => K::PERIOD.min(LAST_RETRY),
        // A change of the cluster wakes these.
        Some(
            Reason::ClusterNotFound
            | Reason::ClusterNotReady
            | Reason::NotAdmitted
            | Reason::OutsideTenant,
        ) => Duration::from_secs(60),
        Some(_) => ready.map_or(FIRST_RETRY, |ready| {
            (age(&ready.last_transition_time, now) / 4).clamp(FIRST_RETRY, LAST_RETRY)
        }),
    }
}

async fn declare<K: Declared>(
    context: &Context,
    brokers: &Brokers,
    resource: &K,
    status: &K::Status,
) -> kube::Result<(K::Status, Report)> {
    let (admin, input) = match resource.prepare(context, brokers).await? {
        Ok(input) => (&brokers.admin, input),
        Err(report) => return Ok((K::Status::default(), report)),
    };
    let refused = |error| Ok((K::lasting(status), refusal(resource, error)));
    let before = match resource.describe(admin).await {
        Ok(live) => Some(live),
        Err(AdminError::NotFound(_)) => None,
        Err(error) => return refused(error),
    };
    let other_owner = before
        .as_ref()
        .and_then(K::owner)
        .filter(|owner| resource.uid().as_ref() != Some(&owner.uid));
    if let Some(owner) = other_owner
        && still_holds(context, resource, owner).await?
    {
        let message = format!(
            "The {noun} {name} is declared by {owner} already, so this resource changes \
             nothing. Delete one of the two.",
            noun = K::NOUN,
            name = resource.name_in_brokers(),
            owner = tenancy::as_known_to(resource, owner),
        );
        return Ok((K::Status::default(), Report::stuck(Reason::Conflict.because(message))));
    }
    let replaces = other_owner.map(|owner| owner.uid.clone());
    match (resource.declare(admin, &input, before.as_ref(), replaces).await, &before) {
        (Ok(after), before) => {
            if let Some(change) = resource.change(status, before.as_ref(), &after) {
                announce(context, resource, change).await;
            }
            let (mut new_status, mut report) = resource.assess(status, &after);
            let pass = Pass {
                input: &input,
                before: before.as_ref(),
                after: &after,
                old_status: status,
                status: &mut new_status,
                report: &mut report,
            };
            resource.follow_up(context, pass).await?;
            Ok((new_status, report))
        }
        // An election of the metadata's leader does not make what is in place unusable.
        (Err(AdminError::Unavailable { .. }), Some(live)) if was_ready(resource, status) => {
            Ok(resource.assess(status, live))
        }
        (Err(error), _) => refused(error),
    }
}

/// Whether this generation of the spec has been in place.
fn was_ready<K: Kind>(resource: &K, status: &K::Status) -> bool {
    status.conditions().get(READY).is_some_and(|ready| {
        ready.status == "True" && ready.observed_generation == resource.meta().generation
    })
}

fn refusal<K: Declared>(resource: &K, error: AdminError) -> Report {
    let words = sentence(&error);
    match error {
        AdminError::Invalid(_) => Report::stuck(Reason::InvalidSpec.because(format_args!(
            "The brokers refuse this spec, and nothing of it is applied: {words}"
        ))),
        AdminError::Conflict(_) => Report::waiting(Reason::Conflict.because(words)),
        AdminError::NotNow(_) | AdminError::NotFound(_) => Report::waiting(
            Reason::NotPossibleYet.because(format_args!("The brokers cannot do this yet: {words}")),
        ),
        AdminError::Unavailable { .. }
        | AdminError::Unauthenticated { .. }
        | AdminError::Denied(_) => {
            Report::waiting(Reason::ClusterUnreachable.because(format_args!(
                "No broker of {} answers the operator. See that BrokerCluster's conditions.",
                resource.cluster()
            )))
        }
    }
}

/// Gives the topic, group or user up. Returns what is in the way, if anything.
async fn release<K: Declared>(context: &Context, resource: &K) -> kube::Result<Option<Finding>> {
    if !has_finalizer(resource) {
        return Ok(None);
    }
    // Waiting for a cluster that will never answer would wedge the namespace.
    let Some(cluster) = living_cluster(context, resource).await? else { return Ok(None) };
    let standing = tenancy::standing(resource, cluster.resource.as_ref().ok());
    let mut request = release_request(resource);
    // The brokers see to this too, but may not have heard yet of an edit of the tenants.
    request.delete_data &= standing == Standing::Owns;
    let cause = match context.links.get(&ClusterKey::named_by(resource)) {
        Some(Ok(brokers)) => match K::release(&brokers.admin, request).await {
            Ok(()) | Err(AdminError::NotFound(_)) => return Ok(None),
            Err(error) => sentence(error),
        },
        Some(Err(obstacle)) => obstacle.message,
        None => "The operator has not reached its brokers yet.".into(),
    };
    // A namespace that is no tenant neither waits for a cluster nor learns how it fares.
    if standing == Standing::Stranger {
        return Ok(None);
    }
    Ok(Some(Reason::DeletionWaiting.because(format_args!(
        "This resource goes once {} has released the {}, or is deleted itself. {cause}",
        resource.cluster(),
        K::NOUN
    ))))
}

fn release_request<K: Declared>(resource: &K) -> ReleaseRequest {
    ReleaseRequest {
        name: resource.name_in_brokers(),
        owner_uid: resource.uid().unwrap_or_default(),
        delete_data: resource.deletion_policy() == DeletionPolicy::Delete,
    }
}

async fn let_go<K: Kind>(context: &Context, watched: &Watched<K>) -> Result<Action, PassError> {
    set_finalizer(context, watched, false).await?;
    Ok(Action::await_change())
}

/// Asks the API server: a cache may not have the cluster yet.
async fn living_cluster<K: Declared>(
    context: &Context,
    resource: &K,
) -> kube::Result<Option<Watched<BrokerCluster>>> {
    let key = ClusterKey::named_by(resource);
    if !context.watches(&key.namespace) {
        return Ok(None);
    }
    let cluster =
        context.within::<Watched<BrokerCluster>>(&key.namespace).get_opt(&key.name).await?;
    Ok(cluster.filter(|cluster| cluster.meta().deletion_timestamp.is_none()))
}

/// Whether another resource's hold on the name that `resource` wants still counts.
async fn still_holds<K: Declared>(
    context: &Context,
    resource: &K,
    owner: &Owner,
) -> kube::Result<bool> {
    let cluster = ClusterKey::named_by(resource);
    let tenants = context.links.tenants(&cluster).unwrap_or_default();
    if owner.uid == MANIFEST_OWNER_UID || tenancy::has_lost_name(owner, resource, &tenants) {
        return Ok(false);
    }
    let namespace = owner.tenant.as_ref().unwrap_or(&cluster.namespace);
    if !context.watches(namespace) {
        return Ok(true);
    }
    let found = context.within::<Watched<K>>(namespace).get_opt(&owner.name).await?;
    Ok(found.is_some_and(|found| found.uid().as_ref() == Some(&owner.uid)))
}

/// The readable groups of a resource's namespace.
async fn groups_beside(
    context: &Context,
    resource: &impl ResourceExt,
) -> kube::Result<Vec<ShareGroup>> {
    let groups = context.beside::<Watched<ShareGroup>>(resource).list(&Default::default()).await?;
    Ok(groups.into_iter().filter_map(|group| group.resource.ok()).collect())
}

/// The names of the settings that differ.
fn changed_settings<'a, M>(before: &'a M, after: &'a M) -> Vec<&'a str>
where
    &'a M: IntoIterator<Item = (&'a String, &'a String)>,
{
    let entries = |settings: &'a M| std::collections::BTreeSet::from_iter(settings);
    let (before, after) = (entries(before), entries(after));
    let mut names: Vec<_> = before.symmetric_difference(&after).map(|(name, _)| &***name).collect();
    names.dedup();
    names
}

/// A change that no edit of the spec explains was made behind the operator's back.
fn updated<K: Kind>(resource: &K, status: &K::Status, changes: &[&str]) -> Option<Notice> {
    let changes = changes.join(", ");
    match (changes.is_empty(), was_ready(resource, status)) {
        (true, _) => None,
        (false, false) => Some(Notice::normal("Updated", format!("Changed {changes}."))),
        (false, true) => Some(Notice::warning(
            "DriftCorrected",
            format!("Put back {changes}, which had been changed outside this resource."),
        )),
    }
}
