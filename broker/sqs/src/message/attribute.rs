//! A message's attributes: their rules, their JSON and their digest.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use super::{as_text, hex};
use crate::Error;
use crate::error::{invalid, unsupported};

const MAX_NAME_BYTES: usize = 256;
/// Of a receive. Each attribute is matched against all.
const MAX_SELECTORS: usize = 100;

/// By name, which is the order of the digest.
pub type Attributes = BTreeMap<String, Attribute>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Json", try_from = "Json")]
pub struct Attribute {
    pub data_type: String,
    pub value: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
struct Json {
    data_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    string_value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    binary_value: Option<String>,
    // AWS reserves these two, and some SDKs send them empty.
    #[serde(skip_serializing)]
    string_list_values: Option<Vec<String>>,
    #[serde(skip_serializing)]
    binary_list_values: Option<Vec<String>>,
}

fn base_type(data_type: &str) -> &str {
    data_type.split_once('.').map_or(data_type, |(base, _)| base)
}

impl TryFrom<Json> for Attribute {
    type Error = String;

    fn try_from(json: Json) -> Result<Self, String> {
        let lists = [json.string_list_values, json.binary_list_values];
        if lists.iter().flatten().any(|list| !list.is_empty()) {
            return Err(unsupported("StringListValues and BinaryListValues").message);
        }
        let value = match (base_type(&json.data_type), json.string_value, json.binary_value) {
            ("Binary", None, Some(base64)) => STANDARD.decode(base64).map_err(|it| format!("BinaryValue: {it}"))?,
            ("String" | "Number", Some(text), None) => text.into_bytes(),
            _ => return Err("an attribute needs the type String or Number and a StringValue, or Binary and a BinaryValue".into()),
        };
        Ok(Self { data_type: json.data_type, value })
    }
}

impl From<Attribute> for Json {
    fn from(attribute: Attribute) -> Self {
        let (string_value, binary_value) = match attribute.is_binary() {
            true => (None, Some(STANDARD.encode(attribute.value))),
            false => (String::from_utf8(attribute.value).ok(), None),
        };
        Self { data_type: attribute.data_type, string_value, binary_value, ..Self::default() }
    }
}

impl Attribute {
    /// With the type that a header has unless it is told another.
    pub fn of(value: &[u8]) -> Self {
        Self { data_type: plain_type(value).into(), value: value.into() }
    }

    pub fn has_plain_type(&self) -> bool {
        self.data_type == plain_type(&self.value)
    }

    pub fn check(&self, name: &str) -> Result<(), Error> {
        let text = as_text(&self.value);
        let fault = match base_type(&self.data_type) {
            _ if !is_name(name) => {
                "must have a name of 1 to 256 letters, digits, hyphens, underscores and single inner dots, which does not begin with AWS. or Amazon."
            }
            _ if self.data_type.len() > MAX_NAME_BYTES
                || as_text(self.data_type.as_bytes()).is_none() =>
            {
                "must have a type of at most 256 bytes of text."
            }
            _ if self.value.is_empty() => "must not be empty.",
            "Binary" => return Ok(()),
            "String" if text.is_some() => return Ok(()),
            "String" => "has characters that SQS does not carry.",
            "Number" if text.and_then(|it| it.parse().ok()).is_some_and(f64::is_finite) => {
                return Ok(());
            }
            "Number" => "is not a number.",
            _ => "must be a String, a Number or Binary.",
        };
        Err(invalid(format_args!("The message attribute '{name:.256}' {fault}")))
    }

    fn is_binary(&self) -> bool {
        base_type(&self.data_type) == "Binary"
    }
}

fn plain_type(value: &[u8]) -> &'static str {
    if as_text(value).is_some() { "String" } else { "Binary" }
}

pub fn is_name(name: &str) -> bool {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    let is_reserved =
        |first: &str| ["aws", "amazon"].iter().any(|it| first.eq_ignore_ascii_case(it));
    name.len() <= MAX_NAME_BYTES
        && name.split('.').all(|part| !part.is_empty() && part.bytes().all(is_legal))
        && name.split_once('.').is_none_or(|(first, _)| !is_reserved(first))
}

/// `None` without attributes.
pub fn digest(attributes: &Attributes) -> Option<String> {
    let mut md5 = Md5::new();
    let add = |md5: &mut Md5, bytes: &[u8]| {
        md5.update((bytes.len() as u32).to_be_bytes());
        md5.update(bytes);
    };
    for (name, attribute) in attributes {
        add(&mut md5, name.as_bytes());
        add(&mut md5, attribute.data_type.as_bytes());
        md5.update([if attribute.is_binary() { 2 } else { 1 }]);
        add(&mut md5, &attribute.value);
    }
    (!attributes.is_empty()).then(|| hex(&md5.finalize()))
}

/// The attributes that a receive asks for.
#[derive(Default)]
pub struct Selection(Vec<String>);

impl Selection {
    pub fn new(names: Vec<String>) -> Result<Self, Error> {
        match names.len() <= MAX_SELECTORS {
            true => Ok(Self(names)),
            false => {
                Err(invalid(format_args!("A receive can name at most {MAX_SELECTORS} attributes.")))
            }
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|it| {
            let prefix = it.strip_suffix(".*").or(it.strip_suffix('*'));
            it == "All" || it == name || prefix.is_some_and(|prefix| name.starts_with(prefix))
        })
    }
}
