//! A user's Secret: whose it is, and what it should hold.

use std::collections::BTreeMap;

use guichet_crds::BrokerUser;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Resource, ResourceExt, core::ObjectMeta};
use rand::distr::{Alphanumeric, SampleString};

use crate::{
    conditions::{Reason, Report},
    links::Login,
};

/// With it, whoever made a Secret gives it to the user of that name.
const USER_ANNOTATION: &str = "guichet.dev/user";
const PASSWORD: &str = "password";
pub const SQS_SECRET: &str = "AWS_SECRET_ACCESS_KEY";
/// About 190 bits.
const PASSWORD_LENGTH: usize = 32;
const MAX_PASSWORD_BYTES: usize = 256;
/// Anyone who overhears a signature can try secrets against it.
const MIN_SQS_SECRET_BYTES: usize = 16;

/// It has no `Debug`, so that it cannot be logged.
pub struct Wanted {
    pub password: String,
    /// Absent until the cluster serves SQS.
    pub sqs_secret: Option<String>,
    /// The password is not stored yet.
    pub is_new: bool,
    /// The keys to set, or to remove. Any other is left alone.
    pub changes: BTreeMap<&'static str, Option<ByteString>>,
}

/// Fails if the Secret is not the user's to use.
pub fn wanted(user: &BrokerUser, login: &Login, stored: Option<&Secret>) -> Result<Wanted, Report> {
    stored.map_or(Ok(()), |secret| check_owner(user, secret))?;
    let (name, held) = (user.user_name(), |key: &str| stored?.data.as_ref()?.get(key));
    let random = || Alphanumeric.sample_string(&mut rand::rng(), PASSWORD_LENGTH);
    let password = match held(PASSWORD) {
        None => random(),
        Some(bytes) => usable(&bytes.0).map(str::to_owned).ok_or_else(|| {
            Report::stuck(Reason::PasswordInvalid.because(format_args!(
                "The password in the Secret {name} must be 1 to {MAX_PASSWORD_BYTES} printable \
                 ASCII characters, with no line break at its end. Nobody can log in as {name}."
            )))
        })?,
    };
    let sqs_secret = match held(SQS_SECRET) {
        None => login.http_endpoint.as_ref().map(|_| random()),
        Some(bytes) => {
            let secret = usable(&bytes.0).filter(|it| it.len() >= MIN_SQS_SECRET_BYTES);
            Some(secret.map(str::to_owned).ok_or_else(|| {
                Report::stuck(Reason::PasswordInvalid.because(format_args!(
                    "{SQS_SECRET} in the Secret {name} must be {MIN_SQS_SECRET_BYTES} to {MAX_PASSWORD_BYTES} \
                     printable ASCII characters, with no line break at its end. Nobody can log in as {name}."
                )))
            })?)
        }
    };
    let quoted = password.replace('\\', r"\\").replace('"', r#"\""#);
    let username = user.login();
    let jaas = format!(
        "org.apache.kafka.common.security.scram.ScramLoginModule required \
         username=\"{username}\" password=\"{quoted}\";"
    );
    let contents = [
        ("username", Some(&*username)),
        (PASSWORD, Some(&*password)),
        ("ca.crt", login.ca_certificate.as_deref()),
        ("bootstrap.servers", Some(&login.bootstrap_servers)),
        ("external.bootstrap.servers", login.external_bootstrap_servers.as_deref()),
        ("security.protocol", Some("SASL_SSL")),
        ("sasl.mechanism", Some(login.mechanism.sasl_name())),
        ("sasl.jaas.config", Some(&jaas)),
        ("AWS_ACCESS_KEY_ID", sqs_secret.as_ref().map(|_| &*username)),
        (SQS_SECRET, sqs_secret.as_deref()),
        ("AWS_ENDPOINT_URL_SQS", login.http_endpoint.as_deref()),
        ("external.sqs.endpoint", login.external_http_endpoint.as_deref()),
    ];
    let changes = (contents.into_iter())
        .map(|(key, text)| (key, text.map(|text| ByteString(text.into()))))
        .filter(|(key, value)| held(key) != value.as_ref())
        .collect();
    Ok(Wanted { is_new: held(PASSWORD).is_none(), password, sqs_secret, changes })
}

pub fn new(user: &BrokerUser, wanted: &Wanted) -> Secret {
    let data = wanted.changes.iter().filter_map(|(&key, value)| Some((key.into(), value.clone()?)));
    let metadata = ObjectMeta {
        name: Some(user.user_name().into()),
        labels: Some([("app.kubernetes.io/managed-by".into(), "guichet-operator".into())].into()),
        // A restore from a backup drops the owner, and this lets the password survive it.
        annotations: Some([(USER_ANNOTATION.into(), user.user_name().into())].into()),
        owner_references: user.controller_owner_ref(&()).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    };
    Secret { metadata, data: Some(data.collect()), ..Secret::default() }
}

fn check_owner(user: &BrokerUser, secret: &Secret) -> Result<(), Report> {
    let name = user.user_name();
    let is_given = secret.annotations().get(USER_ANNOTATION).is_some_and(|to| to == name);
    match secret.owner_references().iter().find(|owner| owner.controller == Some(true)) {
        Some(owner) if Some(&owner.uid) == user.meta().uid.as_ref() => Ok(()),
        None if is_given => Ok(()),
        Some(owner) if is_given && owner.kind == BrokerUser::kind(&()) => {
            Err(Report::waiting(Reason::NotPossibleYet.because(format_args!(
                "Waiting for the Secret {name} of an earlier user of this name to go."
            ))))
        }
        _ => Err(Report::stuck(Reason::NameTaken.because(format_args!(
            "A Secret named {name} exists and is not this user's, so it is left alone. Delete it, \
             give the user another name, or, if it has no owner, annotate it with \
             {USER_ANNOTATION}={name}."
        )))),
    }
}

/// Clients disagree on how to normalise anything beyond ASCII.
fn usable(password: &[u8]) -> Option<&str> {
    let is_plain = password.iter().all(|byte| (b' '..=b'~').contains(byte));
    let fits = (1..=MAX_PASSWORD_BYTES).contains(&password.len());
    str::from_utf8(password).ok().filter(|_| is_plain && fits)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn user() -> BrokerUser {
        let spec = json!({"clusterRef": {"name": "main"}});
        serde_json::from_value(json!({"metadata": {"name": "shop", "uid": "u"}, "spec": spec}))
            .unwrap()
    }

    fn login() -> Login {
        Login { ca_certificate: Some("first".into()), ..Login::default() }
    }

    fn secret(metadata: Value, password: &[u8]) -> Secret {
        let data = json!({PASSWORD: ByteString(password.into())});
        serde_json::from_value(json!({"metadata": metadata, "data": data})).unwrap()
    }

    fn given() -> Value {
        json!({"annotations": {USER_ANNOTATION: "shop"}})
    }

    fn refusal(secret: &Secret) -> Option<Reason> {
        wanted(&user(), &login(), Some(secret)).err().map(|report| report.not_ready[0].reason)
    }

    #[test]
    fn a_secret_keeps_its_password_and_changes_only_with_the_cluster() {
        let first = wanted(&user(), &login(), None).unwrap();
        let stored = new(&user(), &first);
        let again = wanted(&user(), &login(), Some(&stored)).unwrap();
        assert!(first.is_new && !again.is_new && again.changes.is_empty());
        assert_eq!(again.password, first.password);
        assert_ne!(wanted(&user(), &login(), None).unwrap().password, first.password);

        let public = Login { ca_certificate: None, ..login() };
        let changes = wanted(&user(), &public, Some(&stored)).unwrap().changes;
        assert_eq!(changes, [("ca.crt", None)].into());
    }

    #[test]
    fn an_sqs_secret_comes_with_the_port_and_outlasts_it_and_the_password() {
        assert_eq!(wanted(&user(), &login(), None).unwrap().sqs_secret, None);
        let with_port = Login { http_endpoint: Some("https://main:9095".into()), ..login() };
        let first = wanted(&user(), &with_port, None).unwrap();
        assert!(first.sqs_secret.as_ref().is_some_and(|it| *it != first.password));
        let mut stored = new(&user(), &first);
        stored.data.as_mut().unwrap().remove(PASSWORD);
        assert_eq!(wanted(&user(), &login(), Some(&stored)).unwrap().sqs_secret, first.sqs_secret);
        stored.data.as_mut().unwrap().insert(SQS_SECRET.into(), ByteString(b"short".into()));
        assert_eq!(refusal(&stored), Some(Reason::PasswordInvalid));
    }

    #[test]
    fn a_tenants_secret_has_the_resources_name_and_a_login_with_its_namespace() {
        let mut user = user();
        user.metadata.namespace = Some("east".into());
        user.spec.cluster_ref.namespace = Some("platform".to_owned().try_into().unwrap());
        let secret = new(&user, &wanted(&user, &login(), None).unwrap());
        assert_eq!(secret.name_any(), "shop");
        let text = |key: &str| String::from_utf8(secret.data.as_ref().unwrap()[key].0.clone());
        assert_eq!(text("username").unwrap(), "east_shop");
        assert!(text("sasl.jaas.config").unwrap().contains(r#" username="east_shop" "#));
    }

    #[test]
    fn only_a_secret_that_is_owned_or_given_is_used() {
        let owned = |kind: &str, uid: &str| {
            let mut metadata = given();
            metadata["ownerReferences"] = json!([{"kind": kind, "uid": uid, "controller": true}]);
            metadata
        };
        for (metadata, expected) in [
            (given(), None),
            (owned("BrokerUser", "u"), None),
            (owned("BrokerUser", "earlier"), Some(Reason::NotPossibleYet)),
            (owned("BrokerCluster", "other"), Some(Reason::NameTaken)),
            (json!({}), Some(Reason::NameTaken)),
            (json!({"annotations": {USER_ANNOTATION: "other"}}), Some(Reason::NameTaken)),
        ] {
            assert_eq!(refusal(&secret(metadata.clone(), b"x")), expected, "{metadata}");
        }
    }

    #[test]
    fn a_password_that_clients_would_mangle_is_refused() {
        for password in [&b""[..], b"from echo\n", "mot de passé".as_bytes(), &[b'x'; 257]] {
            assert_eq!(refusal(&secret(given(), password)), Some(Reason::PasswordInvalid));
        }
    }

    #[test]
    fn a_password_stays_text_in_javas_login_setting() {
        let wanted = wanted(&user(), &login(), Some(&secret(given(), br#"a\" b="c"#))).unwrap();
        let jaas = wanted.changes["sasl.jaas.config"].clone().unwrap().0;
        assert!(jaas.ends_with(br#" password="a\\\" b=\"c";"#));
    }
}
