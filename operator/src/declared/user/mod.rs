mod secret;

use std::{collections::BTreeSet, time::Duration};

use guichet_admin::{
    AdminClient, AdminError,
    proto::{self, DeclareUserRequest, DescribeRequest, ListUsersRequest, Owner, ReleaseRequest},
};
use guichet_crds::{BrokerUser, BrokerUserStatus, DeletionPolicy, MANIFEST_OWNER_UID};
use guichet_security::scram;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;

use self::secret::Wanted;
use super::{Answer, Declared, Pass, refusal, release_request};
use crate::{
    conditions::{Reason, Report, sentence},
    context::Context,
    links::Brokers,
    watched::Watched,
    writes::{Notice, announce},
};

/// What a pass made of the user's Secret.
pub struct Prepared {
    request: DeclareUserRequest,
    report: Report,
}

impl Declared for BrokerUser {
    type Live = proto::User;
    type Input = Prepared;

    const NOUN: &str = "user";
    /// Secrets are not watched, so this is also how long a new password may take.
    const PERIOD: Duration = Duration::from_secs(10);

    fn name_in_brokers(&self) -> String {
        self.login()
    }

    fn deletion_policy(&self) -> DeletionPolicy {
        DeletionPolicy::Delete
    }

    fn owner(live: &proto::User) -> Option<&Owner> {
        live.owner.as_ref()
    }

    async fn prepare(
        &self,
        context: &Context,
        brokers: &Brokers,
    ) -> kube::Result<Result<Prepared, Report>> {
        let Some(login) = &brokers.login else {
            return Ok(Err(Report::stuck(Reason::AuthenticationOff.because(format_args!(
                "The BrokerCluster {} has no spec.security.authentication, so nobody logs in and \
                 these rights limit nothing.",
                self.cluster()
            )))));
        };
        let stored = context.beside::<Secret>(self).get_opt(self.user_name()).await?;
        let wanted = match secret::wanted(self, login, stored.as_ref()) {
            Ok(wanted) => wanted,
            Err(report) => return Ok(Err(lock_out(self, &brokers.admin, report).await)),
        };
        let mut report = Report::default();
        let written = store(context, self, stored.as_ref(), &wanted).await;
        let is_written = written.is_ok();
        let secret_uid = match written {
            Ok(uid) => uid,
            Err(kube::Error::Api(status)) if [400, 403, 422].contains(&status.code) => {
                report = Report::stuck(Reason::KubernetesRefused.because(format_args!(
                    "Cannot write the Secret {}: {}",
                    self.user_name(),
                    sentence(status.message)
                )));
                if wanted.is_new {
                    return Ok(Err(lock_out(self, &brokers.admin, report).await));
                }
                stored.and_then(|secret| secret.uid())
            }
            Err(error) => return Err(error),
        };
        if !login.is_everywhere {
            report.extend(Report::waiting(Reason::Rolling.because(format_args!(
                "Not every broker of {} asks for a login. See that BrokerCluster's conditions.",
                self.cluster()
            ))));
        }
        // The same password then gives the same hashes, which the brokers take for no change.
        let salt = scram::salt(
            [self.uid(), secret_uid].map(Option::unwrap_or_default).concat().as_bytes(),
        );
        // One that could not be stored is new at each pass, and nobody has it.
        let is_stored = is_written || !wanted.changes.contains_key(secret::SQS_SECRET);
        let sqs_secret = wanted.sqs_secret.filter(|_| is_stored);
        let request =
            DeclareUserRequest { sqs_secret, ..self.declaration(&wanted.password, &salt) };
        Ok(Ok(Prepared { request, report }))
    }

    async fn describe(&self, admin: &AdminClient) -> Answer<proto::User> {
        admin.describe_user(DescribeRequest { name: self.login() }).await
    }

    async fn declare(
        &self,
        admin: &AdminClient,
        input: &Prepared,
        _: Option<&proto::User>,
        replaces_owner_uid: Option<String>,
    ) -> Answer<proto::User> {
        let wanted = &input.request;
        let user =
            admin.declare_user(DeclareUserRequest { replaces_owner_uid, ..wanted.clone() }).await?;
        // Release 0.1.0 does not refuse these fields: it skips them.
        if user.create.is_empty() != wanted.create.is_empty()
            || user.transactional_ids.is_empty() != wanted.transactional_ids.is_empty()
            || user.observe.is_empty() != wanted.observe.is_empty()
            || user.operate.is_empty() != wanted.operate.is_empty()
            || user.quota.is_some() != wanted.quota.is_some()
        {
            let cause = "create, transactionalIds, observe, operate and quota need feature level 2, which these brokers do not support";
            return Err(AdminError::Invalid(cause.into()));
        }
        Ok(user)
    }

    async fn release(admin: &AdminClient, request: ReleaseRequest) -> Answer<()> {
        admin.release_user(request).await.map(drop)
    }

    fn change(
        &self,
        _: &BrokerUserStatus,
        before: Option<&proto::User>,
        after: &proto::User,
    ) -> Option<Notice> {
        match before {
            None => Some(Notice::normal("Created", format!("Created the user {}.", after.name))),
            Some(before) if before == after => None,
            Some(_) => Some(Notice::normal("Updated", "Changed the secrets or the rights.")),
        }
    }

    fn assess(&self, _: &BrokerUserStatus, _: &proto::User) -> (BrokerUserStatus, Report) {
        let secret_name = Some(self.user_name().into());
        (BrokerUserStatus { secret_name, ..BrokerUserStatus::default() }, Report::default())
    }

    async fn follow_up(&self, _: &Context, pass: Pass<'_, Self>) -> kube::Result<()> {
        pass.report.extend(pass.input.report.clone());
        Ok(())
    }

    fn lasting(status: &BrokerUserStatus) -> BrokerUserStatus {
        BrokerUserStatus { secret_name: status.secret_name.clone(), ..BrokerUserStatus::default() }
    }
}

/// Returns the Secret's uid.
async fn store(
    context: &Context,
    user: &BrokerUser,
    stored: Option<&Secret>,
    wanted: &Wanted,
) -> kube::Result<Option<String>> {
    let (secrets, name) = (context.beside::<Secret>(user), user.user_name());
    let (written, reason) = match stored {
        Some(secret) if wanted.changes.is_empty() => return Ok(secret.uid()),
        Some(secret) => {
            // With the version, the patch cannot land on a Secret other than the one checked.
            let metadata = json!({"resourceVersion": secret.resource_version()});
            let patch = Patch::Merge(json!({"metadata": metadata, "data": wanted.changes}));
            (secrets.patch(name, &PatchParams::default(), &patch).await?, "Updated")
        }
        None => {
            (secrets.create(&PostParams::default(), &secret::new(user, wanted)).await?, "Created")
        }
    };
    let note = format!("{reason} the Secret {name}.");
    announce(context, user, Notice::normal(format!("Secret{reason}"), note)).await;
    Ok(written.uid())
}

/// A password that is no longer in the user's Secret must not go on working.
async fn lock_out(user: &BrokerUser, admin: &AdminClient, mut why: Report) -> Report {
    match BrokerUser::release(admin, release_request(user)).await {
        Ok(()) | Err(AdminError::NotFound(_)) => {}
        Err(error) => why.extend(refusal(user, error)),
    }
    why
}

/// Removes the users whose resource went without releasing them, as when its finalizer was taken
/// off or the cluster was away. Returns their names.
pub async fn remove_orphans(
    context: &Context,
    cluster: &impl ResourceExt,
    admin: &AdminClient,
) -> anyhow::Result<Vec<String>> {
    // The brokers first: a user that is declared between the two lists is then in neither.
    let users = admin.list_users(ListUsersRequest {}).await?.users;
    if users.is_empty() {
        return Ok(Vec::new());
    }
    let resources =
        match users.iter().filter_map(|it| it.owner.as_ref()).any(|it| it.tenant.is_some()) {
            true => context.watched::<Watched<BrokerUser>>(),
            false => context.beside(cluster),
        };
    let resources = resources.list_metadata(&Default::default()).await?;
    let uids: BTreeSet<_> = resources.iter().filter_map(ResourceExt::uid).collect();
    let mut removed = Vec::new();
    for user in users {
        let Some(Owner { uid, tenant, .. }) = user.owner else { continue };
        let is_in_sight = tenant.is_none_or(|namespace| context.watches(&namespace));
        if uid != MANIFEST_OWNER_UID && is_in_sight && !uids.contains(&uid) {
            let name = user.name.clone();
            admin.release_user(ReleaseRequest { name, owner_uid: uid, delete_data: true }).await?;
            removed.push(user.name);
        }
    }
    Ok(removed)
}
