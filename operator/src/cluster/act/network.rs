//! The Services and the NetworkPolicy.

use std::{collections::BTreeSet, fmt::Debug};

use k8s_openapi::api::core::v1::{PodTemplateSpec, Service};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Actor, FIELD_MANAGER, exactly};
use crate::{
    cluster::{
        listeners::Listeners,
        names::{HTTP, PEER},
        objects,
        plan::Situation,
    },
    conditions::{Reason, Report},
    context::Namespaced,
};

impl Actor<'_> {
    /// Returns whether every broker has its own.
    pub(super) async fn keep_services(&mut self, next: &Listeners) -> bool {
        let (Situation { cluster, facts, .. }, live) = (self.situation, self.live);
        let lacks_one = live.peers.is_none()
            || live.bootstrap.is_none()
            || facts.pods.keys().any(|broker| !live.broker_services.contains_key(broker));
        if lacks_one && self.plan.report.not_ready.is_empty() {
            let message = "Clients cannot find the brokers until the Services exist.";
            self.plan.report.extend(Report::waiting(Reason::Starting.because(message)));
        }
        // A port stays for as long as any pod has it.
        let ports: BTreeSet<_> =
            facts.listeners().chain([next]).flat_map(Listeners::client_ports).collect();
        let http = facts.listeners().chain([next]).any(|it| it.http);
        let shared = ports.iter().copied().chain(http.then_some(HTTP)).collect();
        self.apply(objects::peers_service(cluster), live.peers.as_ref()).await;
        self.apply(objects::bootstrap_service(cluster, &shared), live.bootstrap.as_ref()).await;

        let wanted: BTreeSet<u32> = (0..self.plan.pods).chain(facts.pods.keys().copied()).collect();
        let mut all_exist = true;
        for &broker in &wanted {
            let service = objects::broker_service(cluster, broker, &ports);
            let exists = self.apply(service, live.broker_services.get(&broker)).await;
            all_exist &=
                exists && (facts.peer_ports.contains(&broker) || self.add_peer_port(broker).await);
            if let Some(service) = objects::external_service(cluster, broker, http) {
                let stored = live.external_services.get(&broker);
                if let (None, Some(port)) =
                    (stored, facts.claims.get(&broker).and_then(|it| it.node_port))
                {
                    self.ask_for_node_port(&service, port).await;
                }
                self.apply(service, stored).await;
            }
        }
        for (services, are_wanted) in
            [(&live.broker_services, true), (&live.external_services, next.external)]
        {
            for (broker, service) in services {
                if !(are_wanted && wanted.contains(broker)) {
                    self.delete(service).await;
                }
            }
        }
        all_exist
    }

    /// Makes the Service on the port that it had. If that is taken, the next apply gets any other.
    async fn ask_for_node_port(&self, service: &Service, port: u16) {
        let mut wanted = service.clone();
        if let Some(kafka) = wanted.spec.as_mut().and_then(|spec| spec.ports.as_mut()?.first_mut())
        {
            kafka.node_port.get_or_insert(port.into());
        }
        let (name, params) = (service.name_any(), PatchParams::apply(FIELD_MANAGER));
        if let Err(error) = self.api::<Service>().patch(&name, &params, &Patch::Apply(wanted)).await
        {
            tracing::info!(%error, "the Service {name} cannot have the node port {port} again");
        }
    }

    /// Apart from the other ports, so that an operator from before this one cannot take it away in
    /// a rollback: brokers that dial it could then never agree on another address.
    async fn add_peer_port(&mut self, broker: u32) -> bool {
        let name = self.situation.key.broker_service(broker);
        let write = format!("add the peer port to the Service {name}");
        if self.was_refused(&write) {
            return false;
        }
        let patch = Patch::Strategic(json!({"spec": {"ports": [objects::port(&PEER)]}}));
        let added = self.api::<Service>().patch(&name, &PatchParams::default(), &patch).await;
        let is_added = added.is_ok();
        self.conclude(write, Reason::KubernetesRefused, added.map(|_| None).map_err(Into::into))
            .await;
        is_added
    }

    pub(super) async fn keep_network_policy(&mut self, template: Option<&PodTemplateSpec>) {
        let (cluster, live) = (self.situation.cluster, self.live);
        if cluster.spec.network_policy.enabled {
            let pods = live.pod_specs().chain(template.and_then(|it| it.spec.as_ref()));
            let operator = self.context.client.default_namespace();
            self.apply(objects::network_policy(cluster, pods, operator), live.policy.as_ref())
                .await;
        } else if let Some(policy) = &live.policy {
            self.delete(policy).await;
        }
    }

    async fn delete<K: Namespaced + Clone + Debug + DeserializeOwned>(&mut self, object: &K) {
        let write = format!("delete the {} {}", K::kind(&()), object.name_any());
        // A load balancer's Service stays until its cloud has let go.
        if object.meta().deletion_timestamp.is_none() && !self.was_refused(&write) {
            let this_one = exactly(&object.uid().unwrap_or_default());
            let deleted = self.api::<K>().delete(&object.name_any(), &this_one).await;
            let outcome = deleted.map(|_| None).map_err(Into::into);
            self.conclude(write, Reason::KubernetesRefused, outcome).await;
        }
    }
}
