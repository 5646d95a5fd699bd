//! Checks a request's SigV4 signature, by signing the request again.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4;
use hyper::header::AUTHORIZATION;
use hyper::http::request::Parts;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use subtle::ConstantTimeEq;

use crate::{Error, Kind};

const MAX_SKEW_MS: u64 = 15 * 60 * 1_000;
/// Without one of these, a request that was overheard could be sent again as another.
const MUST_BE_SIGNED: [&str; 3] = ["host", "x-amz-date", "x-amz-target"];

/// What a request says of its signature.
pub struct Signature<'a> {
    pub access_key_id: &'a str,
    region: &'a str,
    signed_headers: &'a str,
    hex: &'a str,
    time: SystemTime,
}

impl<'a> Signature<'a> {
    pub fn of(request: &'a Parts, now_ms: i64) -> Result<Self, Error> {
        let text = |name: &str| request.headers.get(name)?.to_str().ok();
        let incomplete = |lack: &str| {
            Kind::IncompleteSignature.because(format_args!("The request needs {lack}."))
        };
        let authorization = text(AUTHORIZATION.as_str()).ok_or_else(|| {
            Kind::MissingAuthenticationToken.because("The request is not signed.")
        })?;
        let fields = (authorization.strip_prefix("AWS4-HMAC-SHA256 "))
            .ok_or_else(|| incomplete("a signature of the kind AWS4-HMAC-SHA256"))?;
        let field = |name: &str| {
            let value =
                fields.split(',').find_map(|it| it.trim().strip_prefix(name)?.strip_prefix('='));
            value.ok_or_else(|| incomplete(&format!("{name} in its Authorization header")))
        };
        let scope: Vec<_> = field("Credential")?.rsplitn(5, '/').collect();
        let ["aws4_request", "sqs", region, _date, access_key_id] = scope[..] else {
            return Err(incomplete("a credential of the form KEY/DATE/REGION/sqs/aws4_request"));
        };
        let (signed_headers, hex) = (field("SignedHeaders")?, field("Signature")?);
        if let Some(name) =
            MUST_BE_SIGNED.iter().find(|it| signed_headers.split(';').all(|signed| signed != **it))
        {
            return Err(incomplete(&format!("{name} among its signed headers")));
        }
        let signed_ms =
            text("x-amz-date").and_then(unix_ms).ok_or_else(|| incomplete("a valid X-Amz-Date"))?;
        if signed_ms.abs_diff(now_ms) > MAX_SKEW_MS {
            let cause = "Signature expired: its time is more than 15 minutes from the broker's.";
            return Err(Kind::SignatureDoesNotMatch.because(cause));
        }
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(signed_ms.unsigned_abs());
        Ok(Self { access_key_id, region, signed_headers, hex, time })
    }

    pub fn is_made_with(&self, secret: &str, request: &Parts, body: &[u8]) -> bool {
        let expected = self.expected(secret, request, body);
        expected.is_some_and(|it| it.as_bytes().ct_eq(self.hex.as_bytes()).into())
    }

    fn expected(&self, secret: &str, request: &Parts, body: &[u8]) -> Option<String> {
        let is_signed = |name: &str| self.signed_headers.split(';').any(|it| it == name);
        let signed = request.headers.iter().filter(|(name, _)| is_signed(name.as_str()));
        let headers = signed
            .map(|(name, value)| Some((name.as_str(), str::from_utf8(value.as_bytes()).ok()?)));
        let headers = headers.collect::<Option<Vec<_>>>()?.into_iter();
        // Only the path and the query count, as the host is among the headers.
        let uri = format!("http://host{}", request.uri.path_and_query()?);
        let signable =
            SignableRequest::new(request.method.as_str(), uri, headers, SignableBody::Bytes(body));

        let identity = Credentials::new(self.access_key_id, secret, None, None, "guichet").into();
        let mut settings = SigningSettings::default();
        settings.excluded_headers = None;
        let params =
            v4::SigningParams::builder().identity(&identity).region(self.region).name("sqs");
        let params = params.time(self.time).settings(settings).build().ok()?;
        Some(sign(signable.ok()?, &params.into()).ok()?.into_parts().1)
    }
}

fn unix_ms(date: &str) -> Option<i64> {
    let time = DateTime::strptime("%Y%m%dT%H%M%SZ", date).ok()?;
    Some(Offset::UTC.to_timestamp(time).ok()?.as_millisecond())
}
