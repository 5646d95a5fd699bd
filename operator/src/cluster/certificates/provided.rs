use guichet_security::ServerTls;
use k8s_openapi::{
    api::core::v1::Secret,
    jiff::{SignedDuration, Timestamp},
};

use super::{CA_CERTIFICATE, CERTIFICATE, Certificate, KEY, text};

/// `ca.crt` is copied into a status and into every user's Secret.
const MAX_AUTHORITIES: usize = 16;

/// Issuers commonly renew 15 or 30 days ahead, whatever the lifetime.
const LEAST_LEAD: SignedDuration = SignedDuration::from_hours(7 * 24);

/// What may be known of a Secret that a `tls.secretName` names. Its key is not kept.
#[derive(Clone, Debug)]
pub struct Provided {
    pub leaf: Certificate,
    /// Empty if clients are to trust what their system does.
    pub authorities: Vec<Certificate>,
}

impl Provided {
    /// The error follows the Secret's name, and quotes nothing of it.
    pub fn read(secret: Option<&Secret>) -> Result<Self, String> {
        let secret = secret.ok_or("does not exist")?;
        let chain = text(secret, CERTIFICATE);
        let leaf = Certificate::all_in(&chain).into_iter().next();
        let leaf = leaf.ok_or(format!("has no PEM certificate in {CERTIFICATE}"))?;
        // As a broker would load it.
        ServerTls::from_pem(chain.as_bytes(), text(secret, KEY).as_bytes())
            .map_err(|error| format!("cannot be used: {error}"))?;
        let authorities = Certificate::all_in(text(secret, CA_CERTIFICATE));
        if authorities.len() > MAX_AUTHORITIES {
            return Err(format!("has over {MAX_AUTHORITIES} certificates in {CA_CERTIFICATE}"));
        }
        Ok(Self { leaf, authorities })
    }

    /// Its issuer has had time to renew it, and has not.
    pub fn is_running_out(&self, now: Timestamp) -> bool {
        let Certificate { not_before, not_after, .. } = self.leaf;
        not_after.duration_since(now) < LEAST_LEAD.min(not_after.duration_since(not_before) / 10)
    }
}
