//! A share group as an SQS queue: its names, and who may use it.

use std::sync::Arc;

use guichet_cluster::{Group, Metadata, QueueDefinition, Topic};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::error::{invalid, missing, unsupported};
use crate::{Caller, Error, Kind};

/// URLs and ARNs need one. Any other that a client sends means the same.
pub const ACCOUNT: &str = "000000000000";
const REGION: &str = "us-east-1";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Queue {
    pub metadata: Arc<Metadata>,
    pub group: Arc<Group>,
}

impl Queue {
    pub async fn at_url(caller: &Caller, url: &str) -> Result<Self, Error> {
        Self::named(caller, &name_in_url(url)?).await
    }

    pub async fn named(caller: &Caller, name: &str) -> Result<Self, Error> {
        let find = || Self::find(caller, &caller.broker.metadata(), name);
        if let Ok(queue) = find() {
            return Ok(queue);
        }
        Box::pin(caller.broker.cluster.catch_up()).await;
        // Clients give up on a queue that is said not to exist.
        if !caller.broker.readiness.is_current() && find().is_err() {
            let cause =
                "This broker cannot reach the metadata's leader, and does not know the queue.";
            return Err(Kind::ServiceUnavailable.because(cause));
        }
        find()
    }

    /// A user cannot tell a queue that it may not see from one that does not exist.
    fn find(caller: &Caller, metadata: &Arc<Metadata>, name: &str) -> Result<Self, Error> {
        let rights = caller.rights();
        match Self::seen(caller, metadata, name) {
            Some(queue) => Ok(queue),
            None if rights.may_join(name) => Err(no_such_queue(name)),
            None => Err(caller.denial(format_args!("use a queue named {name:.200}"))),
        }
    }

    pub fn seen(caller: &Caller, metadata: &Arc<Metadata>, name: &str) -> Option<Self> {
        let rights = caller.rights();
        let group = metadata
            .group(name)
            .filter(|it| it.is_share_group() && caller.is_within_tenant(metadata, name))?;
        let may_send = || metadata.queue_topics(group).any(|it| rights.may_write(&it.name));
        (rights.may_join(name) || may_send())
            .then(|| Self { metadata: Arc::clone(metadata), group: Arc::clone(group) })
    }

    pub fn name(&self) -> &str {
        &self.group.id
    }

    pub fn definition(&self) -> QueueDefinition {
        QueueDefinition::of(&self.group)
    }

    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.metadata.queue_topics(&self.group)
    }

    /// Where its messages go.
    pub fn only_topic(&self) -> Result<&Arc<Topic>, Error> {
        let (name, mut topics) = (self.name(), self.topics());
        match (topics.next(), topics.next()) {
            (Some(topic), None) if self.group.declared_topics.len() <= 1 => Ok(topic),
            (None, _) if self.group.declared_topics.len() <= 1 => Err(Kind::QueueDoesNotExist
                .because(format_args!("The topic of the queue {name} does not exist."))),
            _ => Err(unsupported(format_args!(
                "sending to {name}, a share group with several topics"
            ))),
        }
    }

    pub fn writable_topic(&self, caller: &Caller) -> Result<&Arc<Topic>, Error> {
        let topic = self.only_topic()?;
        caller.require(
            caller.rights().may_write(&topic.name),
            format_args!("send to {}", self.name()),
        )?;
        Ok(topic)
    }

    pub fn check_consumes(&self, caller: &Caller) -> Result<(), Error> {
        let (rights, name) = (caller.rights(), self.name());
        let allowed =
            rights.may_join(name) && self.topics().all(|it| rights.may_consume(name, &it.name));
        caller.require(allowed, format_args!("receive from {name}"))
    }

    pub fn check_manages(&self, caller: &Caller) -> Result<(), Error> {
        check_may_create(caller, self.name())
    }
}

pub fn check_may_create(caller: &Caller, name: &str) -> Result<(), Error> {
    let rights = caller.rights();
    let allowed = rights.may_manage_group(name) && rights.may_manage_topic(name);
    let names = Vec::from_iter(rights.create.iter().map(String::as_str));
    let names = if names.is_empty() { "nothing".into() } else { names.join(", ") };
    let what = format_args!(
        "create, change or delete the queue {name}, as its create covers {names:.200}"
    );
    caller.require(allowed, what)
}

pub fn no_such_queue(name: &str) -> Error {
    Kind::QueueDoesNotExist.because(format_args!("The queue {name:.200} does not exist."))
}

pub fn url(origin: &str, name: &str) -> String {
    format!("{origin}/{ACCOUNT}/{}", utf8_percent_encode(name, ESCAPED))
}

pub fn arn(name: &str) -> String {
    format!("arn:aws:sqs:{REGION}:{ACCOUNT}:{name}")
}

pub fn name_in_url(url: &str) -> Result<String, Error> {
    let last = url.trim_end_matches('/').rsplit('/').next().filter(|it| !it.is_empty());
    Ok(percent_decode_str(last.ok_or_else(|| missing("QueueUrl"))?).decode_utf8_lossy().into())
}

pub fn name_in_arn(arn: &str) -> Result<&str, Error> {
    match arn.splitn(6, ':').collect::<Vec<_>>()[..] {
        ["arn", _, "sqs", _, _, name] if !name.is_empty() => Ok(name),
        _ => Err(invalid(format_args!("{arn:.200} is not the ARN of a queue."))),
    }
}

/// The queue in which a topic's dead letters can be received, or the name that it would have.
pub fn name_of_reader<'a>(metadata: &'a Metadata, topic: &'a str) -> &'a str {
    let id = metadata.topic(topic).map(|it| it.id);
    let readers = id.into_iter().flat_map(|id| metadata.groups_tracking(id));
    let owner = |name| metadata.tenants().owning(name).map(|it| &it.namespace);
    let names = readers.map(|(group, _)| &*group.id).filter(|name| owner(name) == owner(topic));
    names.min_by_key(|name| *name != topic).unwrap_or(topic)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_group_id_comes_back_from_its_url_and_its_arn() {
        for name in ["jobs", "shop.jobs.fifo", "a/b c:é%41"] {
            assert_eq!(name_in_url(&url("http://host", name)).as_deref(), Ok(name));
            assert_eq!(name_in_arn(&arn(name)), Ok(name));
        }
        assert_eq!(name_in_url("https://sqs.eu-west-1.example/123/jobs/").as_deref(), Ok("jobs"));
        assert!(name_in_url("").is_err() && name_in_arn("arn:aws:sns:r:1:jobs").is_err());
    }
}
