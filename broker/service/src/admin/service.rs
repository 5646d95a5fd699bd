//! The admin gRPC service.

use std::sync::Arc;
use std::time::Duration;

use guichet_admin::proto::admin_server::{Admin, AdminServer};
use guichet_admin::proto::{self, Done, Sample};
use guichet_cluster::{
    BrokerSpec, Command, GroupDeclaration, Metadata, Owner, Ownership, TopicDeclaration,
};
use guichet_model::{BrokerId, ErrorCode, FeatureLevel, Refusal};
use guichet_node::health::{describe_cluster, describe_placements, describe_topic, number};
use guichet_node::{Actor, AuditEvent, Broker, Measurement};
use tonic::{Request, Response, Status};

use super::audit::{self, What, actor, actor_for};
use super::{recovery, share_groups, tenants, users};

/// A description that is not current is still of use, so it does not wait long to be.
const CURRENT_TIMEOUT: Duration = Duration::from_secs(1);
/// So that a new partition, or one whose leader is handing over, is seldom reported as unusable.
const ELECTION_WAIT: Duration = Duration::from_secs(1);

pub(crate) fn admin_service(broker: Broker) -> AdminServer<impl Admin> {
    AdminServer::new(Service(broker))
}

pub(crate) struct Service(pub Broker);

type Answer<T> = Result<Response<T>, Status>;

impl Service {
    fn member(&self) -> Result<&Broker, Status> {
        match self.0.metadata().is_member(self.0.id()) {
            true => Ok(&self.0),
            false => Err(Status::unavailable(format!(
                "broker {} is in no cluster; the operator or `guichet init` adds it to one",
                self.0.id()
            ))),
        }
    }

    async fn latest(&self) -> Result<Arc<Metadata>, Status> {
        self.member()?.cluster.latest_metadata().await.map_err(status)
    }

    async fn change(
        &self,
        actor: Actor,
        what: What,
        plan: impl FnOnce(&Metadata) -> Result<Option<Command>, Refusal>,
    ) -> Answer<Done> {
        audit::change(self.member()?, &actor, what, |metadata, _| plan(metadata))
            .await
            .map_err(status)?;
        Ok(Response::new(Done {}))
    }
}

#[tonic::async_trait]
impl Admin for Service {
    async fn describe_broker(
        &self,
        _: Request<proto::DescribeBrokerRequest>,
    ) -> Answer<proto::BrokerIdentity> {
        let identity = self.0.process.data.identity();
        let Measurement { free_bytes, total_bytes, reserve_bytes, .. } = self.0.room.latest();
        let tls = self.0.process.config.client_tls.as_ref();
        Ok(Response::new(proto::BrokerIdentity {
            id: number(self.0.id()),
            disk_id: identity.disk_id.to_string(),
            cluster_id: identity.cluster_id,
            serving: self.0.process.is_serving(),
            known_brokers: self.0.metadata().brokers().map(|broker| number(broker.id)).collect(),
            room: Some(proto::Room { free_bytes, total_bytes, reserve_bytes }),
            certificate: tls.map(|tls| tls.certificate.leaf()),
            external_certificate: tls.and_then(|tls| tls.certificate.external_leaf()),
            supported_level: self.0.process.data.supported_level().number(),
            data_level: identity.level.number(),
            restoring: self.0.restorer.progress(),
            restore_source: (self.0.process.config.restore.as_ref())
                .map(|it| proto::RestoreSource { url: it.store.url().into(), unix_ms: it.unix_ms }),
        }))
    }

    async fn found_cluster(&self, request: Request<proto::FoundClusterRequest>) -> Answer<Done> {
        let proto::FoundClusterRequest { cluster_id, disk_id, brokers, level } =
            request.into_inner();
        let disk = self.0.process.data.identity().disk_id;
        if disk.to_string() != disk_id {
            return Err(Status::failed_precondition(format!("this broker's disk is now {disk}")));
        }
        let level = FeatureLevel::from_wire(level);
        if level > self.0.process.data.supported_level() {
            return Err(Status::failed_precondition(format!(
                "this broker does not support level {level}"
            )));
        }
        let command = Command::found(cluster_id, self.0.id(), disk, specs(brokers)?, level)
            .map_err(status)?;
        self.0.membership.found(command).await.map_err(|refusal| match refusal.code {
            ErrorCode::InvalidConfig => Status::invalid_argument(refusal.message),
            _ => Status::failed_precondition(refusal.message),
        })?;
        Ok(Response::new(Done {}))
    }

    async fn restore_topic(
        &self,
        request: Request<proto::RestoreTopicRequest>,
    ) -> Answer<proto::RestoredTopic> {
        let (broker, actor, request) = (self.member()?, actor(&request), request.into_inner());
        let act =
            broker.audit.begin(&actor, AuditEvent::RestoreTopic, &request.name, String::new());
        let restored = broker.archiver.restore_topic(request).await;
        match &restored {
            Ok(_) => act.done(),
            Err(status) if status.code() == tonic::Code::FailedPrecondition => act.cancel(),
            Err(_) => drop(act),
        }
        restored.map(Response::new)
    }

    async fn declare_brokers(
        &self,
        request: Request<proto::DeclareBrokersRequest>,
    ) -> Answer<Done> {
        let (actor, brokers) = (actor(&request), specs(request.into_inner().brokers)?);
        let ids = Vec::from_iter(brokers.iter().map(|it| it.id.0));
        let what = (AuditEvent::Declare, "brokers".into(), format!("{ids:?}"));
        self.change(actor, what, |metadata| metadata.plan_brokers(brokers)).await
    }

    async fn declare_settings(
        &self,
        request: Request<proto::DeclareSettingsRequest>,
    ) -> Answer<Done> {
        let (actor, settings) = (actor(&request), request.into_inner().settings);
        let what = (AuditEvent::AlterSettings, "cluster".into(), format!("{settings:?}"));
        self.change(actor, what, |metadata| metadata.plan_declared_settings(settings)).await
    }

    async fn declare_tenants(
        &self,
        request: Request<proto::DeclareTenantsRequest>,
    ) -> Answer<Done> {
        let (actor, tenants) = (actor(&request), tenants::declaration(request.into_inner()));
        let what = (
            AuditEvent::Declare,
            "tenants".into(),
            tenants::difference(&self.0.metadata(), &tenants),
        );
        self.change(actor, what, |metadata| metadata.plan_tenants(tenants)).await
    }

    async fn describe_cluster(
        &self,
        _: Request<proto::DescribeClusterRequest>,
    ) -> Answer<proto::Cluster> {
        let broker = self.member()?.clone();
        let synced = tokio::time::timeout(CURRENT_TIMEOUT, broker.cluster.sync_metadata()).await;
        let current = matches!(synced, Ok(Ok(_)));
        // A broker that has just started is heard before it has opened its replicas.
        let mut serving = broker.peers.serving_peers(0).await;
        serving.extend(broker.process.is_serving().then(|| broker.id()));
        broker
            .cluster
            .until_led(broker.metadata().internal_logs().map(|it| it.log).collect(), ELECTION_WAIT)
            .await;
        let describing = self.0.process.blocking(move || {
            let mut view = broker.cluster.whole_view(&broker.metadata());
            view.live.retain(|id| serving.contains(id));
            let mut cluster = describe_cluster(&view, current);
            let health = cluster.health.get_or_insert_default();
            // Only a whole plan tells how much balancing is left, which is worth it while some runs.
            if health.moving.as_ref().is_some_and(|moving| moving.count > 0) {
                let awaiting = health.awaiting_move.get_or_insert_with(Sample::default);
                for log in view.metadata.awaiting_balance(&view.live) {
                    awaiting.add(|| view.metadata.log_name(log));
                }
            }
            cluster
        });
        let (cluster, archive) = tokio::join!(describing, self.0.archiver.status());
        Ok(Response::new(proto::Cluster { archive, ..cluster }))
    }

    async fn raise_level(&self, request: Request<proto::RaiseLevelRequest>) -> Answer<Done> {
        let (broker, &proto::RaiseLevelRequest { level, dry_run }) =
            (self.member()?, request.get_ref());
        let level = FeatureLevel::from_wire(level);
        let act = (!dry_run && level > broker.metadata().level()).then(|| {
            broker.audit.begin(
                &actor(&request),
                AuditEvent::RaiseLevel,
                "cluster",
                format!("to {level}"),
            )
        });
        let raised = broker.control.raise_level(level, dry_run).await;
        act.into_iter().for_each(|act| act.end(&raised));
        raised.map_err(|refusal| match refusal.code {
            // Another broker would meet the same obstacle.
            ErrorCode::BrokerNotAvailable => Status::failed_precondition(refusal.message),
            _ => status(refusal),
        })?;
        Ok(Response::new(Done {}))
    }

    async fn declare_topic(
        &self,
        request: Request<proto::DeclareTopicRequest>,
    ) -> Answer<proto::Topic> {
        let actor = actor_for(&request, &request.get_ref().owner);
        let (broker, request) = (self.member()?, request.into_inner());
        let detail = format!("{} partitions, settings {:?}", request.partitions, request.settings);
        let what = (AuditEvent::Declare, format!("topic {}", request.name), detail);
        let declaration = TopicDeclaration {
            name: request.name.clone(),
            ownership: ownership(request.owner, request.replaces_owner_uid),
            partitions: request.partitions as usize,
            replication_factor: request.replication_factor.map(|factor| factor as usize),
            settings: request.settings,
        };
        let declared = audit::change(broker, &actor, what, |metadata, around| {
            metadata.plan_topic_declaration(declaration, around)
        });
        let metadata = declared.await.map_err(status)?;
        let topic = metadata.named_topic(&request.name).map_err(status)?;
        broker.cluster.until_led(topic.logs().collect(), ELECTION_WAIT).await;
        Ok(Response::new(describe_topic(&broker.cluster.view(&metadata, topic.logs()), topic)))
    }

    async fn release_topic(&self, request: Request<proto::ReleaseRequest>) -> Answer<Done> {
        let proto::ReleaseRequest { name, owner_uid, delete_data } = request.get_ref().clone();
        let metadata = self.latest().await?;
        let owner = metadata.topic(&name).and_then(|it| it.owner.as_ref());
        let what = match delete_data && metadata.check_reach(owner, &name).is_ok() {
            true => (AuditEvent::DeleteTopic, name.clone(), released_by(owner)),
            false => (AuditEvent::Undeclare, format!("topic {name}"), released_by(owner)),
        };
        let deletion =
            if delete_data { Some(self.0.queues.topic_losses(&name).await) } else { None };
        self.change(actor(&request), what, |metadata| {
            Ok(metadata.plan_topic_release(&name, &owner_uid, deletion))
        })
        .await
    }

    async fn describe_topic(
        &self,
        request: Request<proto::DescribeRequest>,
    ) -> Answer<proto::Topic> {
        let metadata = self.latest().await?;
        let topic = metadata.named_topic(&request.get_ref().name).map_err(status)?;
        self.0.cluster.until_led(topic.logs().collect(), ELECTION_WAIT).await;
        Ok(Response::new(describe_topic(&self.0.cluster.view(&metadata, topic.logs()), topic)))
    }

    async fn declare_share_group(
        &self,
        request: Request<proto::DeclareShareGroupRequest>,
    ) -> Answer<proto::ShareGroup> {
        let actor = actor_for(&request, &request.get_ref().owner);
        let (broker, request) = (self.member()?, request.into_inner());
        let declaration = GroupDeclaration {
            id: request.group_id.clone(),
            ownership: ownership(request.owner, request.replaces_owner_uid),
            topics: request.topics.into_iter().collect(),
            settings: request.settings,
        };
        let metadata = share_groups::declare(broker, &actor, declaration).await.map_err(status)?;
        share_groups::describe(broker, &metadata, &request.group_id)
            .await
            .map(Response::new)
            .map_err(status)
    }

    async fn release_share_group(&self, request: Request<proto::ReleaseRequest>) -> Answer<Done> {
        let proto::ReleaseRequest { name, owner_uid, delete_data } = request.get_ref().clone();
        let metadata = self.0.metadata();
        let owner = metadata.group(&name).and_then(|it| it.owner.as_ref());
        let what = match delete_data && metadata.check_reach(owner, &name).is_ok() {
            true => (AuditEvent::DeleteGroup, name.clone(), released_by(owner)),
            false => (AuditEvent::Undeclare, format!("group {name}"), released_by(owner)),
        };
        let mut is_deleted = false;
        let done = self
            .change(actor(&request), what, |metadata| {
                let release = metadata.plan_group_release(&name, &owner_uid, !delete_data);
                let owner = metadata.group(&name).and_then(|group| group.owner.as_ref());
                is_deleted =
                    delete_data && release.is_some() && metadata.check_reach(owner, &name).is_ok();
                Ok(release)
            })
            .await?;
        if is_deleted {
            // A coordinator that is down must not hold up a finalizer. It keeps only an empty group.
            let _ = self.0.groups.delete_unused_share_group(&name).await;
        }
        Ok(done)
    }

    async fn describe_share_group(
        &self,
        request: Request<proto::DescribeRequest>,
    ) -> Answer<proto::ShareGroup> {
        let metadata = self.latest().await?;
        let described = share_groups::describe(&self.0, &metadata, &request.get_ref().name).await;
        described.map(Response::new).map_err(status)
    }

    async fn declare_user(
        &self,
        request: Request<proto::DeclareUserRequest>,
    ) -> Answer<proto::User> {
        let actor = actor_for(&request, &request.get_ref().owner);
        let (broker, declaration) = (self.member()?, users::declaration(request.into_inner())?);
        let name = declaration.name.clone();
        let what =
            (AuditEvent::Declare, format!("user {name}"), format!("{:?}", declaration.rights));
        let declared = audit::change(broker, &actor, what, |metadata, _| {
            metadata.plan_user_declaration(declaration)
        });
        let metadata = declared.await.map_err(status)?;
        users::describe(&metadata, &name).map(Response::new)
    }

    async fn release_user(&self, request: Request<proto::ReleaseRequest>) -> Answer<Done> {
        let proto::ReleaseRequest { name, owner_uid, .. } = request.get_ref().clone();
        let owner = released_by(self.0.metadata().users().get(name.as_str()).map(|it| &it.owner));
        self.change(actor(&request), (AuditEvent::DeleteUser, name.clone(), owner), |metadata| {
            Ok(metadata.plan_user_release(&name, &owner_uid))
        })
        .await
    }

    async fn describe_user(&self, request: Request<proto::DescribeRequest>) -> Answer<proto::User> {
        let metadata = self.latest().await?;
        users::describe(&metadata, &request.get_ref().name).map(Response::new)
    }

    async fn list_users(&self, _: Request<proto::ListUsersRequest>) -> Answer<proto::Users> {
        let metadata = self.latest().await?;
        Ok(Response::new(users::list(&metadata)))
    }

    async fn describe_placements(
        &self,
        request: Request<proto::DescribeRequest>,
    ) -> Answer<proto::Placements> {
        let metadata = self.latest().await?;
        let topic = metadata.named_topic(&request.get_ref().name).map_err(status)?;
        Ok(Response::new(describe_placements(&self.0.cluster.view(&metadata, topic.logs()), topic)))
    }

    async fn recover(&self, request: Request<proto::RecoverRequest>) -> Answer<proto::Recovery> {
        // Not `unavailable`, on which a client would try again at once through another broker.
        let (broker, asked) = (self.member()?, *request.get_ref());
        let detail = if asked.recreate_empty { "recreating what has no copy" } else { "" };
        let act = asked
            .accept_data_loss
            .then(|| broker.audit.begin(&actor(&request), AuditEvent::Recover, "cluster", detail));
        let recovered = recovery::recover(broker, asked).await;
        // One that fails may have done a part.
        act.filter(|_| recovered.is_ok()).into_iter().for_each(|act| act.done());
        recovered.map(Response::new).map_err(|refusal| Status::failed_precondition(refusal.message))
    }

    async fn place_partitions(
        &self,
        request: Request<proto::PlacePartitionsRequest>,
    ) -> Answer<Done> {
        let proto::PlacePartitionsRequest { topic, targets } = request.get_ref().clone();
        let moves =
            targets.iter().map(|it| format!("partition {} to {:?}", it.partition, it.replicas));
        let what = (AuditEvent::MoveReplicas, topic.clone(), Vec::from_iter(moves).join(", "));
        self.change(actor(&request), what, |metadata| {
            let moves = targets.into_iter().map(|target| {
                let brokers: Vec<_> =
                    target.replicas.into_iter().map(broker_id).collect::<Result<_, _>>()?;
                let partition = target.partition.try_into().unwrap_or(i32::MAX);
                metadata.plan_move(&topic, partition, (!brokers.is_empty()).then_some(&brokers))
            });
            Ok(Command::place(moves.collect::<Result<Vec<_>, _>>()?))
        })
        .await
    }
}

fn released_by(owner: Option<&Owner>) -> String {
    owner
        .map(|it| format!("it was declared by {}", audit::resource(&it.tenant, &it.name)))
        .unwrap_or_default()
}

fn broker_id(id: u32) -> Result<BrokerId, Refusal> {
    let too_large =
        |_| ErrorCode::InvalidRequest.because(format!("a broker's id is at most {}", u16::MAX));
    id.try_into().map(BrokerId).map_err(too_large)
}

fn specs(brokers: Vec<proto::BrokerSpec>) -> Result<Vec<BrokerSpec>, Status> {
    let spec = |proto::BrokerSpec { id, peer_address, rack, external_address }| {
        let external_address =
            external_address.map(|it| it.parse()).transpose().map_err(|cause| {
                Status::invalid_argument(format!("the external address of broker {id}: {cause}"))
            })?;
        Ok(BrokerSpec { id: broker_id(id).map_err(status)?, peer_address, rack, external_address })
    };
    brokers.into_iter().map(spec).collect()
}

pub(super) fn ownership(owner: Option<proto::Owner>, replaces_uid: Option<String>) -> Ownership {
    let proto::Owner { uid, name, tenant } = owner.unwrap_or_default();
    Ownership { owner: Owner { uid, name, tenant }, replaces_uid }
}

fn status(Refusal { code, message }: Refusal) -> Status {
    use ErrorCode::*;
    match code {
        DuplicateResource => Status::already_exists(message),
        UnknownTopicOrPartition | GroupIdNotFound => Status::not_found(message),
        // The same request may pass once the cluster has changed.
        InvalidReplicationFactor
        | InconsistentGroupProtocol
        | TopicAlreadyExists
        | NoReassignmentInProgress => Status::failed_precondition(message),
        InvalidRequest
        | InvalidConfig
        | InvalidTopic
        | InvalidGroupId
        | InvalidPartitions
        | InvalidReplicaAssignment
        | PolicyViolation => Status::invalid_argument(message),
        _ => Status::unavailable(message),
    }
}
