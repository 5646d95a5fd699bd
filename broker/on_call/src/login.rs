//! Logging in with a name and a password.

use std::sync::Arc;
use std::time::Duration;

use guichet_cluster::User;
use guichet_node::{Actor, Broker};
use guichet_security::scram::{Credential, Mechanism};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tonic::Status;

/// A check takes milliseconds of a core, and anybody can ask for one.
static CHECKS: Semaphore = Semaphore::const_new(2);
const TURN_TIMEOUT: Duration = Duration::from_secs(3);
/// Slows down guessing.
const FAILURE_DELAY: Duration = Duration::from_millis(100);

/// Fails with `UNAUTHENTICATED`, in the same words and time whatever was wrong, or with `UNAVAILABLE`.
pub async fn log_in(
    broker: &Broker,
    name: &str,
    password: &str,
    actor: Actor,
) -> Result<Arc<User>, Status> {
    // Or a broker that is cut off would let a deleted user in.
    if !broker.process.is_serving() || !broker.readiness.confirm_metadata().await {
        return Err(Status::unavailable(
            "this broker cannot reach the metadata's leader, and so cannot check a password",
        ));
    }
    let Ok(Ok(turn)) = timeout(TURN_TIMEOUT, CHECKS.acquire()).await else {
        return Err(Status::unavailable("this broker has too many passwords to check"));
    };
    let user = broker.metadata().users().get(name).cloned();
    let (mechanism, credential) = user
        .as_deref()
        .and_then(credential)
        .unwrap_or_else(|| (Mechanism::Sha512, Credential::decoy(Mechanism::Sha512, &[], "")));
    let password = password.to_owned();
    let check = move || (credential.fits(mechanism, &password), drop(turn)).0;
    let fits = broker.process.blocking(check).await;

    let cause = match &user {
        None => "the user is unknown",
        Some(_) if !fits => "the password is wrong",
        Some(user) if !user.is_admitted => "the user's namespace is no longer a tenant",
        Some(user) => return Ok(Arc::clone(user)),
    };
    let actor = Actor { user: user.map(|it| Arc::clone(&it.name)), ..actor };
    broker.audit.failed_login(&actor, cause);
    sleep(FAILURE_DELAY).await;
    Err(Status::unauthenticated("the user is unknown or the password is wrong"))
}

/// The user that logged in as `earlier`, with its present rights. `None` once it is deleted, its
/// tenant is removed or its password has changed.
pub fn current_user(broker: &Broker, earlier: &Arc<User>) -> Option<Arc<User>> {
    let user = broker.metadata().users().get(&earlier.name).cloned();
    user.filter(|now| now.is_admitted && now.credentials == earlier.credentials)
}

fn credential(user: &User) -> Option<(Mechanism, Credential)> {
    Mechanism::ALL.into_iter().find_map(|mechanism| {
        let guichet_cluster::Credential { salt, iterations, stored_key, server_key } =
            user.credentials.get(mechanism.name())?.clone();
        Some((mechanism, Credential { salt, iterations, stored_key, server_key }))
    })
}
