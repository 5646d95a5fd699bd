use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::{
        controller::{self, Action},
        events::{Recorder, Reporter},
        watcher,
    },
};

use crate::{links::Links, metrics::Metrics, options::Options};

/// The client has no deadline of its own, and one hung call must not hold a resource for ever.
const PASS_TIMEOUT: Duration = Duration::from_secs(60);

/// What all reconcilers share.
pub struct Context {
    pub client: Client,
    pub options: Options,
    pub links: Links,
    pub metrics: Metrics,
    pub recorder: Recorder,
}

impl Context {
    pub fn new(client: Client, options: Options) -> Self {
        let reporter = Reporter {
            controller: "guichet.dev/operator".into(),
            instance: Some(options.instance.clone()),
        };
        let recorder = Recorder::new(client.clone(), reporter);
        Self { client, options, links: Links::default(), metrics: Metrics::default(), recorder }
    }

    /// The objects of a kind, in every namespace that the operator watches.
    pub fn watched<K: Namespaced>(&self) -> Api<K> {
        match &self.options.watch_namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        }
    }

    /// Outside these namespaces, the operator has no rights.
    pub fn watches(&self, namespace: &str) -> bool {
        self.options.watch_namespace.as_ref().is_none_or(|only| only == namespace)
    }

    pub fn within<K: Namespaced>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// The objects of a kind, in the namespace of `neighbour`.
    pub fn beside<K: Namespaced>(&self, neighbour: &impl ResourceExt) -> Api<K> {
        self.within(&neighbour.namespace().unwrap_or_default())
    }
}

pub trait Namespaced: Resource<Scope = NamespaceResourceScope, DynamicType = ()> {}

impl<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>> Namespaced for K {}

/// Why a pass ended without a status. What is wrong with a resource is a condition instead.
#[derive(Debug, thiserror::Error)]
pub enum PassError {
    #[error(transparent)]
    Kubernetes(#[from] kube::Error),
    #[error("the pass took longer than {PASS_TIMEOUT:?}")]
    TimedOut,
}

impl PassError {
    pub fn retry(&self) -> Action {
        match self {
            // The object changed or went meanwhile, which a fresh look settles.
            Self::Kubernetes(kube::Error::Api(status))
                if [404, 409, 422].contains(&status.code) =>
            {
                again_in(Duration::from_secs(1))
            }
            error => {
                tracing::warn!(%error, "a pass failed");
                again_in(Duration::from_secs(10))
            }
        }
    }
}

pub async fn bounded(
    pass: impl Future<Output = Result<Action, PassError>>,
) -> Result<Action, PassError> {
    tokio::time::timeout(PASS_TIMEOUT, pass).await.map_err(|_| PassError::TimedOut)?
}

/// With jitter, so that resources that were applied together drift apart.
pub fn again_in(delay: Duration) -> Action {
    Action::requeue(delay.mul_f64(rand::random_range(0.8..1.0)))
}

/// A failed pass is logged where its retry is chosen; a failed watch has no other voice.
pub fn log_watch_error<T>(outcome: Result<T, controller::Error<PassError, watcher::Error>>) {
    if let Err(controller::Error::QueueError(error)) = outcome {
        tracing::warn!(%error, "a watch failed, and is being restarted");
    }
}
