//! The name and password that each call carries.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::HeaderValue;
use base64::prelude::{BASE64_STANDARD, Engine};
use guichet_cluster::User;
use guichet_node::{Actor, Broker};
use guichet_on_call::{current_user, log_in};
use guichet_security::scram;
use parking_lot::Mutex;
use tonic::Status;
use uuid::Uuid;

const MAX_REMEMBERED: usize = 1_000;

/// Remembers the logins that were right, since a long command is many calls and a check is slow.
pub(super) struct Logins {
    /// Mixed into each hash, so that the time of a search tells nothing.
    secret: Uuid,
    by_hash: Mutex<BTreeMap<Vec<u8>, Arc<User>>>,
}

impl Default for Logins {
    fn default() -> Self {
        Self { secret: Uuid::new_v4(), by_hash: Mutex::default() }
    }
}

impl Logins {
    pub async fn check(
        &self,
        broker: &Broker,
        authorization: Option<HeaderValue>,
        actor: Actor,
    ) -> Result<Arc<User>, Status> {
        let Some((name, password)) = authorization.as_ref().and_then(read_basic) else {
            broker.audit.failed_login(&actor, "the call has no name and password");
            return Err(Status::unauthenticated(
                "it needs a login; give --user and --password-file",
            ));
        };
        let hash = scram::salt(format!("{}:{name}:{password}", self.secret).as_bytes());
        let earlier = self.by_hash.lock().get(&hash).cloned();
        // A broker that is cut off would not hear of a user's deletion.
        let earlier = earlier.filter(|_| broker.readiness.is_current());
        if let Some(user) = earlier.and_then(|it| current_user(broker, &it)) {
            return Ok(user);
        }
        let user = log_in(broker, &name, &password, actor).await?;
        let mut by_hash = self.by_hash.lock();
        if by_hash.len() >= MAX_REMEMBERED {
            by_hash.clear();
        }
        by_hash.insert(hash, Arc::clone(&user));
        Ok(user)
    }
}

/// As in RFC 7617.
fn read_basic(authorization: &HeaderValue) -> Option<(String, String)> {
    let decoded = BASE64_STANDARD.decode(authorization.as_bytes().strip_prefix(b"Basic ")?).ok()?;
    let (name, password) = str::from_utf8(&decoded).ok()?.split_once(':')?;
    Some((name.into(), password.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_may_have_a_colon_and_a_token_is_no_login() {
        let read = |text| read_basic(&HeaderValue::from_static(text));
        assert_eq!(read("Basic YW5uOmE6Yg=="), Some(("ann".into(), "a:b".into())));
        for bad in ["Bearer YW5uOmE6Yg==", "Basic YW5u", "Basic ann:a", "Basic /zph", ""] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
