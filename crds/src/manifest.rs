//! Reads resources from files, with the verdicts that `kubectl apply` would give.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use kube::ResourceExt;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    API_VERSION, BrokerCluster, BrokerUser, Confined, FieldError, GROUP, ShareGroup, Topic,
    deserialize, first_dropped_field, values::ObjectName,
};

const MAX_FILE_BYTES: u64 = 16 << 20;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", file.display())]
pub struct ManifestError {
    pub file: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Unreadable(#[from] io::Error),
    #[error("the file is larger than {} MiB; split it", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("the file is not UTF-8 text; save it as UTF-8")]
    NotText,
    #[error("{0}")]
    Syntax(#[from] serde_yaml::Error),
    #[error("{resource}: {error}")]
    Invalid { resource: String, error: FieldError },
}

/// What a set of files declares for one cluster, in the order in which it was read.
#[derive(Debug, Default)]
pub struct Manifests {
    pub cluster: Option<BrokerCluster>,
    pub topics: Vec<Topic>,
    pub share_groups: Vec<ShareGroup>,
    pub users: Vec<BrokerUser>,
    /// The cluster that the first resource is about.
    cluster_name: Option<String>,
    /// Its namespace, once a resource says.
    cluster_namespace: Option<String>,
    /// By kind and by name in the brokers.
    files: BTreeMap<(&'static str, String), PathBuf>,
}

impl Manifests {
    /// Reads files, and the `.yaml`, `.yml` and `.json` files directly inside directories.
    ///
    /// Documents of other API groups are passed over.
    pub fn read(paths: &[impl AsRef<Path>]) -> Result<Self, ManifestError> {
        let mut manifests = Self::default();
        for path in paths.iter().map(AsRef::as_ref) {
            for file in files_at(path).map_err(|error| in_file(path, error.into()))? {
                let text = read_text(&file).map_err(|problem| in_file(&file, problem))?;
                manifests.add(&file, &text)?;
            }
        }
        Ok(manifests)
    }

    /// Adds YAML or JSON documents, separated by `---`. Errors name `file`.
    pub fn add(&mut self, file: impl AsRef<Path>, text: &str) -> Result<(), ManifestError> {
        let file = file.as_ref();
        // JSON is nearly YAML, but escapes an emoji in a way that YAML does not allow.
        if let Ok(document) = serde_json::from_str(text) {
            let added =
                to_json(document).map_err(Problem::from).and_then(|it| self.add_document(file, it));
            return added.map_err(|problem| in_file(file, problem));
        }
        serde_yaml::Deserializer::from_str(text)
            .try_for_each(|document| {
                self.add_document(file, to_json(Deserialize::deserialize(document)?)?)
            })
            .map_err(|problem| in_file(file, problem))
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The file that declares a `Topic` of this topic name, a `ShareGroup` of this group id, or the
    /// `BrokerCluster` of this name or the `BrokerUser` of this login.
    pub fn file_of(&self, kind: &'static str, name: &str) -> Option<&Path> {
        self.files.get(&(kind, name.to_owned())).map(PathBuf::as_path)
    }

    fn add_document(&mut self, file: &Path, mut document: Value) -> Result<(), Problem> {
        let kind = document["kind"].as_str().unwrap_or_default().to_owned();
        if let (true, Some(Value::Array(items))) =
            (kind.ends_with("List"), document.get_mut("items"))
        {
            return items.drain(..).try_for_each(|item| self.add_document(file, item));
        }
        let is_ours = match document["apiVersion"].as_str() {
            // A slip in the group's domain must not pass for somebody else's resource.
            Some(version) if version.contains('/') => {
                version.split('.').next() == GROUP.split('.').next()
            }
            // No kind of Kubernetes' core group has one of these names.
            _ => ["BrokerCluster", "Topic", "ShareGroup", "BrokerUser"].contains(&kind.as_str()),
        };
        if !is_ours {
            return Ok(());
        }
        let name = document["metadata"]["name"].as_str().unwrap_or_default();
        let resource = format!("{} {name:?}", kind.escape_debug());
        self.add_resource(file, &kind, document)
            .map_err(|error| Problem::Invalid { resource, error })
    }

    fn add_resource(
        &mut self,
        file: &Path,
        kind: &str,
        mut document: Value,
    ) -> Result<(), FieldError> {
        // An exported resource must not pass for the one that lives in Kubernetes.
        if let Some(metadata) = document["metadata"].as_object_mut() {
            metadata.retain(|field, _| !["uid", "managedFields"].contains(&field.as_str()));
        }
        if document["apiVersion"] != API_VERSION {
            return Err(FieldError::new("apiVersion", format_args!("must be {API_VERSION}")));
        }
        match kind {
            "BrokerCluster" => {
                let cluster: BrokerCluster = parse(document)?;
                cluster.validate()?;
                self.keep_to_one_cluster("metadata.name", &cluster.name_any())?;
                self.keep_to_one_namespace("metadata.namespace", cluster.namespace().as_deref())?;
                self.register("BrokerCluster", &cluster.name_any(), file)?;
                self.cluster = Some(cluster);
            }
            "Topic" => {
                let topic: Topic = parse(document)?;
                topic.validate()?;
                self.check_cluster_ref(&topic)?;
                self.register("Topic", topic.topic_name(), file)?;
                self.topics.push(topic);
            }
            "ShareGroup" => {
                let group: ShareGroup = parse(document)?;
                group.validate()?;
                self.check_cluster_ref(&group)?;
                self.register("ShareGroup", group.group_id(), file)?;
                self.share_groups.push(group);
            }
            "BrokerUser" => {
                let user: BrokerUser = parse(document)?;
                user.validate()?;
                self.check_cluster_ref(&user)?;
                self.register("BrokerUser", &user.login(), file)?;
                self.users.push(user);
            }
            _ => {
                let problem = "must be BrokerCluster, Topic, ShareGroup or BrokerUser";
                return Err(FieldError::new("kind", problem));
            }
        }
        Ok(())
    }

    fn check_cluster_ref(&mut self, resource: &impl Confined) -> Result<(), FieldError> {
        let (cluster, own) = (resource.cluster_ref(), resource.meta().namespace.as_deref());
        if own.is_none() && resource.tenant().is_some() {
            let problem = "must be given with spec.clusterRef.namespace, to say whose this is";
            return Err(FieldError::new("metadata.namespace", problem));
        }
        self.keep_to_one_cluster("spec.clusterRef.name", &cluster.name)?;
        self.keep_to_one_namespace(
            "spec.clusterRef.namespace",
            cluster.namespace.as_deref().or(own),
        )
    }

    /// A tenant's resource that left the namespace out would otherwise pass for the cluster's own.
    fn keep_to_one_namespace(&mut self, field: &str, name: Option<&str>) -> Result<(), FieldError> {
        let Some(name) = name else { return Ok(()) };
        match self.cluster_namespace.get_or_insert_with(|| name.to_owned()) {
            first if first == name => Ok(()),
            first => Err(FieldError::new(
                field,
                format_args!(
                    "puts the cluster in {name:?}, but the resources before it put it in {first:?}"
                ),
            )),
        }
    }

    fn keep_to_one_cluster(&mut self, field: &str, name: &str) -> Result<(), FieldError> {
        match self.cluster_name.get_or_insert_with(|| name.to_owned()) {
            first if first == name => Ok(()),
            first => Err(FieldError::new(
                field,
                format_args!("names the cluster {name}, but the resources before it name {first}"),
            )),
        }
    }

    fn register(&mut self, kind: &'static str, name: &str, file: &Path) -> Result<(), FieldError> {
        match self.files.insert((kind, name.to_owned()), file.to_owned()) {
            None => Ok(()),
            Some(first) => Err(FieldError::new(
                "metadata.name",
                format_args!("another {kind} in {} declares {name} already", first.display()),
            )),
        }
    }
}

/// Reads a resource of a known kind, naming the field that is wrong. Its status is left out.
fn parse<K: DeserializeOwned + Serialize>(mut document: Value) -> Result<K, FieldError> {
    if ObjectName::deserialize(&document["metadata"]["name"]).is_err() {
        return Err(FieldError::new(
            "metadata.name",
            "must be a string of up to 253 lower-case letters, digits, dots and hyphens; \
             other names go in spec.topicName or spec.groupId",
        ));
    }
    document["status"] = Value::Null;
    drop_nulls(&mut document);
    let resource: K = deserialize(&document)?;
    let kept = serde_json::to_value(&resource).expect("resources are plain JSON");
    match first_dropped_field(&document, &kept) {
        Some(field) => Err(FieldError::new(field.escape_debug(), "there is no such field")),
        None => Ok(resource),
    }
}

/// A value as one YAML document.
pub fn to_yaml(value: &impl Serialize) -> String {
    serde_yaml::to_string(value).expect("resources are plain JSON")
}

fn to_json(mut value: serde_yaml::Value) -> Result<Value, serde_yaml::Error> {
    value.apply_merge()?;
    serde_json::to_value(value).map_err(serde::de::Error::custom)
}

/// To the API server, a field without a value is a field left out.
fn drop_nulls(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, value| !value.is_null());
        fields.values_mut().for_each(drop_nulls);
    }
}

fn files_at(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let file = entry.path();
        let extension = file.extension().unwrap_or_default();
        // Editors and macOS leave hidden files of the same extension behind.
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !is_hidden
            && !file.is_dir()
            && EXTENSIONS.iter().any(|e| extension.eq_ignore_ascii_case(e))
        {
            files.push(file);
        }
    }
    files.sort();
    Ok(files)
}

fn read_text(file: &Path) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    if File::open(file)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(Problem::TooLarge);
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, _, true) => Err(Problem::NotText),
    }
}

fn in_file(file: &Path, problem: Problem) -> ManifestError {
    ManifestError { file: file.to_owned(), problem }
}
