//! A session is a signed cookie, so any broker behind a Service knows it and none stores it. The
//! signature needs the cluster's token and the user's credentials, and a change of either ends it.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use guichet_cluster::User;
use parking_lot::Mutex;
use ring::hmac;

pub const LIFETIME_MS: i64 = 12 * 3_600_000;
/// With more, that user's earlier sessions end too.
const LOGOUTS_PER_USER: usize = 32;

#[derive(Debug, PartialEq)]
pub struct Session {
    pub user: String,
    began_ms: i64,
    signature: Vec<u8>,
}

impl Session {
    pub fn begin(user: &User, token: &str, now_ms: i64) -> Self {
        let signature = hmac::sign(&key(token), &statement(user, now_ms));
        Self { user: user.name.to_string(), began_ms: now_ms, signature: signature.as_ref().into() }
    }

    pub fn to_cookie(&self) -> String {
        let (user, signature) = (BASE64.encode(&self.user), BASE64.encode(&self.signature));
        format!("{user}.{}.{signature}", self.began_ms)
    }

    /// It proves nothing until [`Sessions::admits`] it.
    pub fn from_cookie(cookie: &str) -> Option<Self> {
        let mut parts = cookie.splitn(3, '.');
        Some(Self {
            user: String::from_utf8(BASE64.decode(parts.next()?).ok()?).ok()?,
            began_ms: parts.next()?.parse().ok()?,
            signature: BASE64.decode(parts.next()?).ok()?,
        })
    }
}

fn key(token: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, token.trim().as_bytes())
}

fn statement(user: &User, began_ms: i64) -> Vec<u8> {
    let name = BASE64.encode(&*user.name);
    let mut statement = format!("console session {name} {began_ms} ").into_bytes();
    user.credentials.values().for_each(|it| statement.extend_from_slice(&it.stored_key));
    statement
}

/// The sessions that were logged out at this broker, by their users.
#[derive(Default)]
pub struct Sessions(Mutex<BTreeMap<String, Logouts>>);

#[derive(Default)]
struct Logouts {
    all_through_ms: i64,
    began_ms: BTreeSet<i64>,
}

impl Sessions {
    pub fn admits(&self, session: &Session, user: &User, token: &str, now_ms: i64) -> bool {
        let Session { began_ms, signature, .. } = session;
        let has_ended =
            |it: &Logouts| *began_ms <= it.all_through_ms || it.began_ms.contains(began_ms);
        hmac::verify(&key(token), &statement(user, *began_ms), signature).is_ok()
            && now_ms - began_ms < LIFETIME_MS
            && !self.0.lock().get(&session.user).is_some_and(has_ended)
    }

    pub fn end(&self, session: Session, now_ms: i64) {
        let mut users = self.0.lock();
        users.retain(|_, it| it.began_ms.last().is_some_and(|last| now_ms - last < LIFETIME_MS));
        let logouts = users.entry(session.user).or_default();
        logouts.began_ms.insert(session.began_ms);
        if logouts.began_ms.len() > LOGOUTS_PER_USER {
            logouts.all_through_ms = logouts.began_ms.pop_first().expect("it has many");
        }
    }
}

#[cfg(test)]
mod tests {
    use guichet_cluster::Credential;

    use super::*;

    fn user(name: &str, password: u8) -> User {
        let credential = Credential { stored_key: vec![password], ..Default::default() };
        let credentials = [("SCRAM-SHA-512".into(), credential)].into();
        User { name: name.into(), credentials, ..User::default() }
    }

    #[test]
    fn a_session_holds_at_any_broker_for_its_user_its_password_its_token_and_its_time() {
        let cookie = Session::begin(&user("ann", 1), "token", 5).to_cookie();
        let admits = |cookie: &str, user: User, token, now_ms| {
            Sessions::default().admits(&Session::from_cookie(cookie).unwrap(), &user, token, now_ms)
        };
        assert!(admits(&cookie, user("ann", 1), "token\n", LIFETIME_MS + 4));
        assert!(!admits(&cookie, user("ann", 1), "token", LIFETIME_MS + 5));
        assert!(!admits(&cookie, user("bob", 1), "token", 6));
        assert!(!admits(&cookie, user("ann", 2), "token", 6));
        assert!(!admits(&cookie, user("ann", 1), "other", 6));
        assert!(!admits(&cookie.replace(".5.", ".6."), user("ann", 1), "token", 6));
    }

    #[test]
    fn a_logout_ends_one_session_and_no_number_of_others_revives_it() {
        let (sessions, ann) = (Sessions::default(), user("ann", 1));
        let session = |began_ms| Session::begin(&ann, "token", began_ms);
        sessions.end(session(2), 500);
        assert!(sessions.admits(&session(1), &ann, "token", 500));
        assert!(!sessions.admits(&session(2), &ann, "token", 500));
        (100..200).for_each(|began_ms| sessions.end(session(began_ms), 500));
        assert!(!sessions.admits(&session(2), &ann, "token", 500));
        assert!(sessions.admits(&session(200), &ann, "token", 500));
        assert_eq!(sessions.0.lock()["ann"].began_ms.len(), LOGOUTS_PER_USER);
    }
}
