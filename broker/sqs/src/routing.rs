//! Which requests of the HTTP port are for SQS.

use hyper::header::{AUTHORIZATION, ORIGIN};
use hyper::{Method, Request, Version};

/// Those of the old query protocol are too, so that their senders are told what is wrong.
///
/// The limits of SQS count on one request for each connection, so HTTP/2 is never for it.
pub fn is_for_sqs<B>(request: &Request<B>) -> bool {
    let (headers, uri) = (request.headers(), request.uri());
    let is_signed =
        || headers.get(AUTHORIZATION).is_some_and(|it| it.as_bytes().starts_with(b"AWS"));
    let names_action =
        || uri.query().is_some_and(|it| it.split('&').any(|it| it.starts_with("Action=")));
    // To the endpoint, or to a queue's URL, which begins with an account. A browser's has an origin.
    let is_unsigned_post = || {
        let first_segment = uri.path().split('/').nth(1).unwrap_or_default();
        request.method() == Method::POST
            && !headers.contains_key(ORIGIN)
            && first_segment.bytes().all(|it| it.is_ascii_digit())
    };
    request.version() < Version::HTTP_2
        && (headers.contains_key("x-amz-target")
            || is_signed()
            || names_action()
            || is_unsigned_post())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_protocols_of_sqs_are_told_from_a_browser_and_a_command() {
        let json = || Request::post("/").header("x-amz-target", "AmazonSQS.ListQueues");
        for (request, expected) in [
            (json(), true),
            (json().header(ORIGIN, "http://page.test"), true),
            (Request::post("/"), true),
            (Request::post("/000000000000/orders"), true),
            (Request::post("/queue/orders").header(AUTHORIZATION, "AWS4-HMAC-SHA256 x"), true),
            (Request::get("/?Version=2012-11-05&Action=ListQueues"), true),
            (Request::get("/"), false),
            (Request::post("/login"), false),
            (Request::post("/").header(ORIGIN, "http://localhost:9095"), false),
            (json().version(Version::HTTP_2), false),
        ] {
            let request = request.body(()).unwrap();
            assert_eq!(is_for_sqs(&request), expected, "{request:?}");
        }
    }
}
