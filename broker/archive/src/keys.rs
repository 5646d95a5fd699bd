//! The keys to a store, as the files of a directory. A Secret is mounted so.
//!
//! Without keys, the cloud's client would ask the machine's metadata address for some. So a name that
//! is unknown or missing is refused before there is any client.

use std::collections::BTreeMap;
use std::path::Path;

use crate::Error;

pub const AWS_KEY_ID: &str = "AWS_ACCESS_KEY_ID";
pub const AWS_SECRET: &str = "AWS_SECRET_ACCESS_KEY";
pub const AWS_TOKEN: &str = "AWS_SESSION_TOKEN";
pub const AWS_REGION: &str = "AWS_REGION";
pub const AWS_ENDPOINT: &str = "AWS_ENDPOINT_URL";
pub const GOOGLE_KEY: &str = "GOOGLE_SERVICE_ACCOUNT_KEY";
pub const AZURE_ACCOUNT: &str = "AZURE_STORAGE_ACCOUNT_NAME";
pub const AZURE_KEY: &str = "AZURE_STORAGE_ACCOUNT_KEY";
pub const AZURE_ENDPOINT: &str = "AZURE_STORAGE_ENDPOINT";
pub const AUTHORITY: &str = "ca.crt";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    Aws,
    Google,
    Azure,
}

impl Cloud {
    /// The names that it needs, and those that it may have.
    fn names(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::Aws => {
                (&[AWS_KEY_ID, AWS_SECRET], &[AWS_TOKEN, AWS_REGION, AWS_ENDPOINT, AUTHORITY])
            }
            Self::Google => (&[GOOGLE_KEY], &[AUTHORITY]),
            Self::Azure => (&[AZURE_ACCOUNT, AZURE_KEY], &[AZURE_ENDPOINT, AUTHORITY]),
        }
    }
}

#[derive(Default)]
pub struct Keys(BTreeMap<String, String>);

impl Keys {
    pub fn read(directory: &Path, cloud: Cloud) -> Result<Self, Error> {
        let read = || {
            let mut keys = BTreeMap::new();
            for file in std::fs::read_dir(directory)? {
                let file = file?;
                let name = file.file_name().to_string_lossy().into_owned();
                // The kubelet keeps its versions of a Secret under such names.
                if !name.starts_with('.') {
                    let text = std::fs::read_to_string(file.path())?;
                    keys.insert(name, text.trim_start_matches('\u{feff}').trim().to_owned());
                }
            }
            Ok(keys)
        };
        let unreadable = |error: std::io::Error| {
            Error::Settings(format!("cannot read the keys in {}: {error}", directory.display()))
        };
        Self::new(read().map_err(unreadable)?, cloud)
    }

    fn new(keys: BTreeMap<String, String>, cloud: Cloud) -> Result<Self, Error> {
        let (needed, optional) = cloud.names();
        let known = [needed, optional].concat();
        if let Some(unknown) = keys.keys().find(|it| !known.contains(&it.as_str())) {
            let known = known.join(", ");
            return Err(Error::Settings(format!("the key {unknown:.64} is none of {known}")));
        }
        let is_empty = |name: &&&str| keys.get(**name).is_some_and(String::is_empty);
        if let Some(name) = known.iter().find(is_empty) {
            return Err(Error::Settings(format!("the key {name} is empty")));
        }
        match needed.iter().find(|it| !keys.contains_key(**it)) {
            Some(name) => Err(Error::Settings(format!("the key {name} is missing"))),
            None => Ok(Self(keys)),
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_missing_misspelt_or_empty_is_named() {
        let refusal = |keys: &[(&str, &str)], cloud| {
            let keys = keys.iter().map(|(name, value)| (name.to_string(), value.to_string()));
            Keys::new(keys.collect(), cloud).err().map(|it| it.to_string()).unwrap_or_default()
        };
        assert_eq!(refusal(&[(AWS_KEY_ID, "a"), (AWS_SECRET, "b")], Cloud::Aws), "");
        assert!(
            refusal(&[(AWS_KEY_ID, "a")], Cloud::Aws).contains("AWS_SECRET_ACCESS_KEY is missing")
        );
        assert!(
            refusal(&[("AWS_ACCESS_KEY", "a")], Cloud::Aws).contains("AWS_ACCESS_KEY is none of")
        );
        assert!(refusal(&[(GOOGLE_KEY, "")], Cloud::Google).contains("is empty"));
        for cloud in [Cloud::Aws, Cloud::Google, Cloud::Azure] {
            assert!(refusal(&[], cloud).contains("is missing"));
        }
    }

    #[test]
    fn files_are_read_as_editors_and_the_kubelet_leave_them() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::create_dir(directory.path().join("..data")).unwrap();
        std::fs::write(directory.path().join(GOOGLE_KEY), "\u{feff}{}\r\n").unwrap();
        assert_eq!(
            Keys::read(directory.path(), Cloud::Google).unwrap().get(GOOGLE_KEY),
            Some("{}")
        );
    }
}
