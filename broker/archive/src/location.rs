//! From a URL and keys to a store.

use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{Certificate, ClientOptions, ObjectStore, RetryConfig};

use crate::error::with_causes;
use crate::keys::{self, Cloud, Keys};
use crate::{Archive, Error};

/// Callers try again by themselves, and can say why they have to.
const RETRIES: usize = 3;
const RETRY_TIMEOUT: Duration = Duration::from_secs(20);

/// Where an archive is.
pub trait Store: Debug + Send + Sync {
    fn url(&self) -> &str;

    /// It reads files, and makes no request.
    fn open(&self) -> Result<Archive, Error>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Credentials {
    /// For `file://`.
    None,
    /// A directory with one file for each key. It is read at each opening, so keys can be replaced.
    Keys(PathBuf),
    /// Whatever login the cloud gives this pod or machine.
    Ambient,
}

#[derive(Clone, Debug)]
pub struct Location {
    url: String,
    /// `None` for files.
    bucket: Option<(Cloud, String)>,
    prefix: Path,
    credentials: Credentials,
}

impl Location {
    pub fn new(url: &str, credentials: Credentials) -> Result<Self, Error> {
        let invalid = |why: &str| Error::Settings(format!("the archive's URL {why}"));
        let unknown = || invalid("must begin with s3://, gs://, az:// or file:///");
        let url = url.trim_end_matches('/');
        let (scheme, rest) = url.split_once("://").ok_or_else(unknown)?;
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        let cloud = match scheme {
            "s3" => Some(Cloud::Aws),
            "gs" => Some(Cloud::Google),
            "az" => Some(Cloud::Azure),
            "file" if bucket.is_empty() => None,
            _ => return Err(unknown()),
        };
        let is_in_name = |it: char| it.is_ascii_alphanumeric() || "-._".contains(it);
        if cloud.is_some() && (bucket.is_empty() || !bucket.chars().all(is_in_name)) {
            return Err(invalid("must name a bucket after the scheme, and no keys, host or port"));
        }
        let prefix = Path::parse(path).ok().filter(|_| !path.contains(['?', '#']));
        let prefix =
            prefix.ok_or_else(|| invalid("has a path with a query, `..` or `//` in it"))?;
        match (cloud, &credentials) {
            (Some(_), Credentials::None) => {
                return Err(invalid("needs keys, or the pod's identity"));
            }
            (None, Credentials::Keys(_) | Credentials::Ambient) => {
                return Err(invalid("is of files, which take no keys and no identity"));
            }
            _ => {}
        }
        let bucket = cloud.map(|cloud| (cloud, bucket.into()));
        Ok(Self { url: url.into(), bucket, prefix, credentials })
    }
}

impl Store for Location {
    fn url(&self) -> &str {
        &self.url
    }

    fn open(&self) -> Result<Archive, Error> {
        let store = match (&self.bucket, &self.credentials) {
            (None, _) => {
                let files = LocalFileSystem::new().with_fsync(true).with_automatic_cleanup(true);
                Ok(Arc::new(files) as _)
            }
            (Some((cloud, bucket)), Credentials::Keys(directory)) => {
                connect(*cloud, bucket, Some(Keys::read(directory, *cloud)?))
            }
            (Some((cloud, bucket)), _) => connect(*cloud, bucket, None),
        };
        let store =
            store.map_err(|it| Error::Settings(format!("{}: {}", self.url, with_causes(&it))))?;
        Ok(Archive::new(Arc::new(PrefixStore::new(store, self.prefix.clone()))))
    }
}

/// Without keys, the cloud's usual variables and its metadata address count.
fn connect(
    cloud: Cloud,
    bucket: &str,
    keys: Option<Keys>,
) -> object_store::Result<Arc<dyn ObjectStore>> {
    // It fails only if this has been done before.
    #[expect(deprecated, reason = "all of the broker's TLS is ring's")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let (is_ambient, keys) = (keys.is_none(), keys.unwrap_or_default());
    let retry =
        RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_TIMEOUT, ..Default::default() };
    let endpoint = keys.get(keys::AWS_ENDPOINT).or(keys.get(keys::AZURE_ENDPOINT));
    let is_plain = endpoint.is_some_and(|it| it.starts_with("http://"));
    let authorities =
        Certificate::from_pem_bundle(keys.get(keys::AUTHORITY).unwrap_or("").as_bytes())?;
    // The client would insist on the system's authorities, which a small image may lack.
    let options =
        ClientOptions::new().with_allow_http(is_plain).with_no_system_certificates(is_plain);
    let options = authorities.into_iter().fold(options, ClientOptions::with_root_certificate);
    Ok(match cloud {
        Cloud::Aws => {
            let mut builder = match is_ambient {
                true => AmazonS3Builder::from_env(),
                false => AmazonS3Builder::new().with_client_options(options),
            };
            for (name, setting) in [
                (keys::AWS_KEY_ID, AmazonS3ConfigKey::AccessKeyId),
                (keys::AWS_SECRET, AmazonS3ConfigKey::SecretAccessKey),
                (keys::AWS_TOKEN, AmazonS3ConfigKey::Token),
                (keys::AWS_REGION, AmazonS3ConfigKey::Region),
                (keys::AWS_ENDPOINT, AmazonS3ConfigKey::Endpoint),
            ] {
                if let Some(value) = keys.get(name) {
                    builder = builder.with_config(setting, value);
                }
            }
            // The library panics on some answers that look-alikes might give to a bulk deletion.
            let builder = builder.with_disable_bulk_delete(endpoint.is_some());
            Arc::new(builder.with_bucket_name(bucket).with_retry(retry).build()?)
        }
        Cloud::Google => {
            let builder = match keys.get(keys::GOOGLE_KEY) {
                Some(key) => GoogleCloudStorageBuilder::new()
                    .with_service_account_key(key)
                    .with_client_options(options),
                None => GoogleCloudStorageBuilder::from_env(),
            };
            // The cause may quote the key.
            let source = "the credentials are not the JSON of a service account's key".into();
            let built = builder.with_bucket_name(bucket).with_retry(retry).build();
            Arc::new(built.map_err(|error| match error {
                object_store::Error::Generic { store: store @ "GCS", .. } => {
                    object_store::Error::Generic { store, source }
                }
                error => error,
            })?)
        }
        Cloud::Azure => {
            let mut builder = match is_ambient {
                true => MicrosoftAzureBuilder::from_env(),
                false => MicrosoftAzureBuilder::new().with_client_options(options),
            };
            for (name, setting) in [
                (keys::AZURE_ACCOUNT, AzureConfigKey::AccountName),
                (keys::AZURE_KEY, AzureConfigKey::AccessKey),
                (keys::AZURE_ENDPOINT, AzureConfigKey::Endpoint),
            ] {
                if let Some(value) = keys.get(name) {
                    builder = builder.with_config(setting, value);
                }
            }
            Arc::new(builder.with_container_name(bucket).with_retry(retry).build()?)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_cannot_be_read_is_not_quoted() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join(keys::GOOGLE_KEY), "\"private\"").unwrap();
        let location = Location::new("gs://b", Credentials::Keys(directory.path().into())).unwrap();
        let refusal = location.open().err().unwrap().to_string();
        assert!(refusal.contains("service account") && !refusal.contains("private"), "{refusal}");
    }

    #[test]
    fn a_url_has_a_known_scheme_a_bucket_and_the_credentials_that_suit_it() {
        let keys = || Credentials::Keys("keys".into());
        for url in ["s3://b", "gs://b/a/b/", "az://b-1/a"] {
            assert!(
                Location::new(url, keys()).is_ok()
                    && Location::new(url, Credentials::None).is_err()
            );
        }
        for url in [
            "b/a",
            "https://b/a",
            "s3://",
            "s3://k:secret@b/a",
            "s3://b/../a",
            "s3://b/a?x",
            "file:///a",
        ] {
            let refusal = Location::new(url, keys()).unwrap_err().to_string();
            assert!(!refusal.contains("secret"), "{refusal}");
        }
        assert!(Location::new("file:///a b", Credentials::None).is_ok());
        assert!(Location::new("file://a/b", Credentials::None).is_err());
    }
}
