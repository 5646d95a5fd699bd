use bytes::Bytes;
use guichet_model::ErrorCode;
use kacrab_protocol::generated::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kacrab_protocol::generated::{ApiKey, ApiVersionsRequestData, ApiVersionsResponseData};

use crate::Context;
use crate::apis::{Api, SERVED, encode_reply};
use crate::convert::text;

const FIRST_WITH_FEATURES: i16 = 3;
/// Clients that have the second version of the transaction protocol use it only if they find this.
const TRANSACTION_FEATURE: (&str, i16) = ("transaction.version", 2);

pub(crate) async fn handle(
    context: Context,
    request: ApiVersionsRequestData,
) -> ApiVersionsResponseData {
    if let name @ [_, ..] = request.client_software_name.as_str().as_bytes() {
        context.is_java.get_or_init(|| name == b"apache-kafka-java");
    }
    let mut api_keys: Vec<_> = SERVED.iter().map(range).collect();
    api_keys.sort_by_key(|api| api.api_key);
    let mut response = ApiVersionsResponseData { api_keys, ..Default::default() };
    if context.version >= FIRST_WITH_FEATURES
        && context.broker.transactions.check_available().is_ok()
    {
        let (name, version) = TRANSACTION_FEATURE;
        response.supported_features = vec![SupportedFeatureKey {
            name: text(name),
            min_version: version,
            max_version: version,
            ..Default::default()
        }];
        response.finalized_features = vec![FinalizedFeatureKey {
            name: text(name),
            min_version_level: version,
            max_version_level: version,
            ..Default::default()
        }];
        response.finalized_features_epoch = context.broker.metadata().level().number().into();
    }
    response
}

/// The frame for a client that opened with a version newer than ours. It is written in version 0,
/// which every client reads, and names the versions to try instead.
pub(crate) fn refuse_version(api: &Api, correlation_id: i32) -> kacrab_protocol::Result<Bytes> {
    let response = ApiVersionsResponseData {
        error_code: ErrorCode::UnsupportedVersion.into(),
        api_keys: vec![range(api)],
        ..Default::default()
    };
    let len = response.encoded_len(0)?;
    encode_reply(ApiKey::ApiVersions, 0, correlation_id, len, |out| response.write(out, 0))
}

fn range(api: &Api) -> ApiVersion {
    ApiVersion {
        api_key: api.key as i16,
        min_version: *api.versions.start(),
        max_version: *api.versions.end(),
        ..Default::default()
    }
}
