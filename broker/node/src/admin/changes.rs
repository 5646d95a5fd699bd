//! From a request to a committed change that every live broker knows of.

use std::sync::Arc;
use std::time::Duration;

use guichet_cluster::{Command, Metadata, NewTopic, Surroundings, Topic};
use guichet_model::{ErrorCode, Refusal};

use crate::Broker;

/// Rides out an election, and still ends before the admin client's own deadline.
const TIMEOUT: Duration = Duration::from_secs(5);

/// The changes of one request, made one after another. End with [`Changes::publish`].
pub struct Changes {
    broker: Broker,
    /// In a dry run, the metadata as it would be.
    rehearsal: Option<Arc<Metadata>>,
    /// Once the metadata's leader has failed to answer, the rest of the request fails at once.
    failure: Option<Refusal>,
    written_through: Option<u64>,
}

impl Changes {
    /// Plans against the latest metadata and commits the result. Returns the metadata after it.
    pub async fn make<C: Into<Option<Command>>>(
        &mut self,
        plan: impl FnOnce(&Metadata, &Surroundings) -> Result<C, Refusal>,
    ) -> Result<Arc<Metadata>, Refusal> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let broker = &self.broker;
        if let Some(metadata) = &mut self.rehearsal {
            let command = plan(metadata, &broker.surroundings())?.into();
            if let Some(command) = command {
                let index = metadata.index() + 1;
                Arc::make_mut(metadata).apply(index, command)?;
            }
            return Ok(Arc::clone(metadata));
        }
        let committed = in_time(async {
            // Topics planned from the same metadata would all choose the same idle brokers.
            let _turn = broker.planning_turn().await;
            let command = plan(&broker.metadata(), &broker.surroundings())?.into();
            match command {
                Some(command) => broker.propose_metadata(command).await.map(Some),
                None => Ok(None),
            }
        });
        match committed.await {
            Ok(index) => {
                self.written_through = index.or(self.written_through);
                Ok(broker.metadata())
            }
            Err(refusal) => {
                if refusal.code == ErrorCode::RequestTimedOut {
                    self.failure = Some(refusal.clone());
                }
                Err(refusal)
            }
        }
    }

    /// Returns once the live brokers have applied these changes, so the client may ask any of them.
    pub async fn publish(self) {
        if let Some(index) = self.written_through {
            self.broker.serving_peers(index).await;
        }
    }
}

impl Broker {
    /// In a dry run, changes are checked as if those before them had been made, and none is.
    pub async fn changes(&self, dry_run: bool) -> Changes {
        let failure = self.latest_metadata().await.err();
        let rehearsal = dry_run.then(|| self.metadata());
        Changes { broker: self.clone(), rehearsal, failure, written_through: None }
    }

    /// Makes one change and publishes it.
    pub async fn change<C: Into<Option<Command>>>(
        &self,
        plan: impl FnOnce(&Metadata, &Surroundings) -> Result<C, Refusal>,
    ) -> Result<Arc<Metadata>, Refusal> {
        let mut changes = self.changes(false).await;
        let metadata = changes.make(plan).await;
        changes.publish().await;
        metadata
    }

    /// Returns the topic of that name, whoever created it. Its partitions may have no leader yet.
    pub async fn create_topic(&self, new: NewTopic) -> Result<Arc<Topic>, Refusal> {
        let name = new.name.clone();
        match self.change(|metadata, around| metadata.plan_topic(new, around)).await {
            Err(refusal) if refusal.code != ErrorCode::TopicAlreadyExists => Err(refusal),
            _ => self.metadata().named_topic(&name).cloned(),
        }
    }

    pub(super) async fn latest_metadata(&self) -> Result<Arc<Metadata>, Refusal> {
        in_time(self.sync_metadata()).await
    }

    fn surroundings(&self) -> Surroundings {
        let live = self.live_brokers(&self.metadata());
        Surroundings { live, unix_ms: self.now().unix_ms, fresh_id: new_topic_id() }
    }
}

/// Kafka's tools would take an id that prints with a leading dash for a flag.
fn new_topic_id() -> uuid::Uuid {
    loop {
        let id = guichet_model::TopicId(uuid::Uuid::new_v4());
        if !id.to_string().starts_with('-') {
            return id.0;
        }
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
    tokio::time::timeout(TIMEOUT, work).await.unwrap_or_else(|_| {
        let cause = "the metadata's leader did not answer in time; is a majority of its voters up?";
        Err(ErrorCode::RequestTimedOut.because(cause))
    })
}
