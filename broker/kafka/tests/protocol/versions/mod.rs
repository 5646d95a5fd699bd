//! Every advertised version of every API, on things that exist and on things that do not.
//!
//! The codec fails to write some fields in versions that lack them, so only sending each tells.

mod admin;
mod groups;
mod records;
mod rights;
mod sasl;
mod share;
mod transactions;

use std::fmt::Debug;

use guichet_client::Connection;
use guichet_kafka::apis::SERVED;
use guichet_wire::Request;
use guichet_wire::convert::text;
use kacrab_protocol::KafkaString;
use kacrab_protocol::generated::{ApiKey, ApiVersionsRequestData};

use crate::fuzz::encoded;
use crate::support::{TestBroker, Topic};

/// One version of one API, with a topic and a group id of its own.
struct Trial<'a> {
    broker: &'a TestBroker,
    connection: Connection,
    key: ApiKey,
    version: i16,
    topic: Topic,
    group: KafkaString,
    /// Whether the topic exists, and the group is to be set up. If so the request must succeed.
    is_sound: bool,
    with_rights: bool,
    sent: &'a mut Vec<Vec<u8>>,
}

impl Trial<'_> {
    /// Sends the request under trial.
    async fn send<R: Request<Response: Debug>>(&mut self, request: R) -> R::Response {
        self.send_expecting(request, 0).await
    }

    async fn send_expecting<R: Request<Response: Debug>>(
        &mut self,
        request: R,
        code: i16,
    ) -> R::Response {
        assert_eq!(R::KEY, self.key);
        self.sent.push(encoded(&request, self.version));
        if self.with_rights {
            rights::assert_denied(self, &request).await;
        }
        let what = format!("{:?} v{}", self.key, self.version);
        let response = self.connection.send_version(&request, self.version).await.expect(&what);
        if self.is_sound {
            assert_eq!(first_error(&response), code, "{what}: {response:?}");
        }
        response
    }

    /// Sends a request that sets the scene.
    async fn prepare<R: Request<Response: Debug>>(&mut self, request: R) -> R::Response {
        let response = self.connection.send(&request).await.unwrap();
        assert_eq!(first_error(&response), 0, "{response:?}");
        response
    }

    /// A field's value from the version that introduced it, and its default before.
    fn since<T: Default>(&self, version: i16, value: T) -> T {
        if self.version >= version { value } else { T::default() }
    }

    fn before<T: Default>(&self, version: i16, value: T) -> T {
        if self.version < version { value } else { T::default() }
    }
}

/// The first error code anywhere in a response, or 0.
fn first_error(response: &impl Debug) -> i16 {
    let text = format!("{response:?}");
    let codes = text
        .split("error_code: ")
        .skip(1)
        .map(|rest| rest[..rest.find(',').unwrap()].parse().unwrap());
    codes.into_iter().find(|&code| code != 0).unwrap_or(0)
}

#[tokio::test]
async fn every_advertised_version_is_served() {
    try_every_version(&TestBroker::start().await).await;
}

/// Returns the requests under trial.
pub async fn try_every_version(broker: &TestBroker) -> Vec<Vec<u8>> {
    walk(broker, false).await
}

async fn walk(broker: &TestBroker, with_rights: bool) -> Vec<Vec<u8>> {
    broker
        .set(&[("group.initial.rebalance.delay.ms", "0"), ("auto.create.topics.enable", "false")])
        .await;
    let advertised = broker.connect().await.send(&ApiVersionsRequestData::default()).await.unwrap();
    assert_eq!(advertised.api_keys.len(), SERVED.len());

    let trials = advertised.api_keys.iter().map(async |api| {
        let key = ApiKey::from_i16(api.api_key).unwrap();
        let topic = broker.topic(&format!("{key:?}"), 1).await;
        let mut sent = Vec::new();
        for version in api.min_version..=api.max_version {
            for (topic, is_sound) in [(topic.clone(), true), (Topic::unknown(), false)] {
                let group = text(format!("{key:?}-{version}-{is_sound}"));
                let connection = match with_rights {
                    true => broker.connect_as(rights::users_of(key).0).await,
                    false => broker.connect().await,
                };
                let trial = &mut Trial {
                    broker,
                    connection,
                    key,
                    version,
                    topic,
                    group,
                    is_sound,
                    with_rights,
                    sent: &mut sent,
                };
                let tried = sasl::try_it(trial).await
                    || records::try_it(trial).await
                    || transactions::try_it(trial).await
                    || share::try_it(trial).await
                    || groups::try_it(trial).await
                    || admin::try_it(trial).await;
                assert!(tried, "{key:?} is advertised, and needs a request in this test");
            }
        }
        sent
    });
    futures::future::join_all(trials).await.concat()
}
