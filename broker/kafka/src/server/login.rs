//! All that a client can reach before its login: ApiVersions, SaslHandshake and one SCRAM exchange.
//!
//! Requests are read one at a time and no further than their end, so nothing that follows the login
//! is looked at before it has succeeded.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use guichet_cluster::{Metadata, User};
use guichet_model::ErrorCode;
use guichet_security::Stream;
use guichet_security::scram::{Credential, Greeting, Mechanism, ScramError};
use kacrab_protocol::generated::{
    ApiKey, SaslAuthenticateRequestData, SaslAuthenticateResponseData, SaslHandshakeRequestData,
    SaslHandshakeResponseData,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use uuid::Uuid;

use super::Fault;
use super::connection::{frame_of, read_header, start};
use super::frames::{Frame, MIN_REQUEST_BYTES};
use crate::apis::{self, encode_reply};
use crate::convert::text;
use crate::limits::BEFORE_LOGIN;
use crate::{Context, codec};

/// Slows down guessing, as Kafka's `connection.failed.authentication.delay.ms` does.
pub(super) const FAILURE_DELAY: Duration = Duration::from_millis(100);

/// None of these quotes the client, which may have put its password in the wrong place.
#[derive(Debug, thiserror::Error)]
pub(super) enum LoginFault {
    #[error("it sent a request of {0} bytes before login, and the limit is {BEFORE_LOGIN}")]
    TooLarge(u32),
    #[error("it sent {0:?} before login: is it set to use SASL?")]
    Premature(ApiKey),
    #[error("it did not log in in time")]
    TimedOut,
    #[error("login failed: the mechanism is neither SCRAM-SHA-512 nor SCRAM-SHA-256")]
    Mechanism,
    #[error("login failed: the user is unknown")]
    UnknownUser,
    #[error("login failed: {0}")]
    Greeting(ScramError),
    #[error("login failed for user {0}: {1}")]
    Proof(Arc<str>, ScramError),
}

impl LoginFault {
    /// The user that it claimed to be, if there is one of that name.
    pub(super) fn user(&self) -> Option<Arc<str>> {
        match self {
            Self::Proof(user, _) => Some(Arc::clone(user)),
            _ => None,
        }
    }
}

/// The caller sets the deadline.
pub(super) async fn log_in(stream: &mut Stream, context: &mut Context) -> Result<Arc<User>, Fault> {
    let mut login = Login { stream, context, is_raw: false, correlation_id: 0 };
    let mechanism = login.handshake().await?;
    match login.exchange(mechanism).await {
        Err(Fault::Login(fault)) => {
            // The cause matters more than whether the client is still there to hear of it.
            let _ = login.refuse(&fault).await;
            Err(fault.into())
        }
        outcome => outcome,
    }
}

struct Login<'a> {
    stream: &'a mut Stream,
    context: &'a mut Context,
    /// After a handshake of version 0, SCRAM's messages have a size and no other wrapping.
    is_raw: bool,
    /// Of the request that is being answered.
    correlation_id: i32,
}

impl Login<'_> {
    async fn handshake(&mut self) -> Result<Mechanism, Fault> {
        let mut frame = self.request().await?;
        while frame.api.key == ApiKey::ApiVersions {
            let reply = frame_of(start(frame, self.context)?.await)?;
            self.send(&reply).await?;
            frame = self.request().await?;
        }
        let request = self.open(frame, ApiKey::SaslHandshake, SaslHandshakeRequestData::read)?;
        let mechanism = Mechanism::named(request.mechanism.as_str());
        let response = SaslHandshakeResponseData {
            error_code: mechanism.map_or(ErrorCode::UnsupportedSaslMechanism.into(), |_| 0),
            mechanisms: Mechanism::ALL.map(|it| text(it.name())).into(),
            ..Default::default()
        };
        self.reply(ApiKey::SaslHandshake, |out, version| response.write(out, version)).await?;
        self.is_raw = self.context.version == 0;
        Ok(mechanism.ok_or(LoginFault::Mechanism)?)
    }

    /// An unknown user is led through the same steps as a known one.
    async fn exchange(&mut self, mechanism: Mechanism) -> Result<Arc<User>, Fault> {
        let first = self.token().await?;
        let greeting = Greeting::parse(&first).map_err(LoginFault::Greeting)?;
        let (user, credential) =
            look_up(&self.context.broker.metadata(), &greeting.user, mechanism);
        let (challenge, message) =
            greeting.challenge(mechanism, credential, Uuid::new_v4().as_bytes());
        self.answer(message).await?;

        let verified = challenge.verify(&self.token().await?);
        let user = user.ok_or(LoginFault::UnknownUser)?;
        self.answer(verified.map_err(|cause| LoginFault::Proof(user.name.clone(), cause))?).await?;
        Ok(user)
    }

    async fn token(&mut self) -> Result<Bytes, Fault> {
        if self.is_raw {
            return self.receive().await;
        }
        let frame = self.request().await?;
        Ok(self
            .open(frame, ApiKey::SaslAuthenticate, SaslAuthenticateRequestData::read)?
            .auth_bytes)
    }

    async fn answer(&mut self, token: String) -> Result<(), Fault> {
        if self.is_raw {
            return self
                .send(&[&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat())
                .await;
        }
        let response =
            SaslAuthenticateResponseData { auth_bytes: token.into(), ..Default::default() };
        self.reply(ApiKey::SaslAuthenticate, |out, version| response.write(out, version)).await
    }

    async fn refuse(&mut self, fault: &LoginFault) -> Result<(), Fault> {
        let message = match fault {
            LoginFault::UnknownUser | LoginFault::Proof(..) => {
                tokio::time::sleep(FAILURE_DELAY).await;
                "Authentication failed: the user is unknown or the password is wrong".into()
            }
            LoginFault::Greeting(cause) => format!("Authentication failed: {cause}"),
            _ => return Ok(()),
        };
        if self.is_raw {
            return Ok(());
        }
        let response = SaslAuthenticateResponseData {
            error_code: ErrorCode::SaslAuthenticationFailed.into(),
            error_message: Some(text(message)),
            ..Default::default()
        };
        self.reply(ApiKey::SaslAuthenticate, |out, version| response.write(out, version)).await
    }

    /// Decodes a request, which must be of the API `expected`.
    fn open<T>(
        &mut self,
        Frame { api, mut bytes, .. }: Frame,
        expected: ApiKey,
        read: fn(&mut Bytes, i16) -> kacrab_protocol::Result<T>,
    ) -> Result<T, Fault> {
        self.correlation_id = read_header(api, &mut bytes, self.context)?;
        if api.key != expected {
            return Err(LoginFault::Premature(api.key).into());
        }
        read(&mut bytes, self.context.version)
            .map_err(|error| Fault::Malformed(api.key, codec::Malformed::from(error)))
    }

    async fn request(&mut self) -> Result<Frame, Fault> {
        let bytes = self.receive().await?;
        if bytes.len() < MIN_REQUEST_BYTES {
            return Err(Fault::ImpossibleSize(bytes.len() as i32));
        }
        let key = (&bytes[..]).get_i16();
        let api = apis::find(key).ok_or(Fault::UnknownApi(key))?;
        Ok(Frame { api, bytes, reservation: None })
    }

    async fn receive(&mut self) -> Result<Bytes, Fault> {
        let size = self.stream.read_u32().await?;
        if size as usize > BEFORE_LOGIN {
            return Err(LoginFault::TooLarge(size).into());
        }
        let mut bytes = vec![0; size as usize];
        self.stream.read_exact(&mut bytes).await?;
        Ok(bytes.into())
    }

    async fn reply(
        &mut self,
        key: ApiKey,
        write: impl FnOnce(&mut bytes::BytesMut, i16) -> kacrab_protocol::Result<()>,
    ) -> Result<(), Fault> {
        let version = self.context.version;
        let frame = encode_reply(key, version, self.correlation_id, 0, |out| write(out, version));
        self.send(&frame.map_err(Fault::Unencodable)?).await
    }

    async fn send(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.stream.write_all(bytes).await?;
        Ok(self.stream.flush().await?)
    }
}

fn look_up(
    metadata: &Metadata,
    name: &str,
    mechanism: Mechanism,
) -> (Option<Arc<User>>, Credential) {
    // Random, the same on every broker, and never shown to a client.
    let secret = metadata.brokers().find_map(|broker| broker.disk_id).unwrap_or_default();
    let decoy = Credential::decoy(mechanism, secret.as_bytes(), name);
    let known = metadata.users().get(name).filter(|user| user.is_admitted).and_then(|user| {
        let guichet_cluster::Credential { salt, iterations, stored_key, server_key } =
            user.credentials.get(mechanism.name())?.clone();
        Some((Some(Arc::clone(user)), Credential { salt, iterations, stored_key, server_key }))
    });
    known.unwrap_or((None, decoy))
}
