//! From an HTTP request to an action, and from its result to a response.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use guichet_cluster::User;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE, HOST, ORIGIN};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use serde_json::json;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::actions::{self, Call};
use crate::error::invalid;
use crate::memory::MAX_BODY_BYTES;
use crate::server::{Connection, Server};
use crate::signature::Signature;
use crate::{Caller, Error, Kind};

const JSON: &str = "application/x-amz-json-1.0";
/// A client has so long to send a body, and longer by the second for each of these bytes.
const BODY_TIME: Duration = Duration::from_secs(5);
const BODY_BYTES_PER_SECOND: usize = 128 << 10;
const STARTING_GRACE: Duration = Duration::from_secs(5);
/// Slows down guessing.
const FAILURE_DELAY: Duration = Duration::from_millis(100);

/// In XML, which is all that the senders of such requests read.
const NOT_JSON: &str = "<ErrorResponse><Error><Type>Sender</Type><Code>InvalidAction</Code><Message>\
Guichet serves the JSON protocol of SQS, and not its query protocol. Use an SDK of 2024 or later.\
</Message></Error></ErrorResponse>";

pub async fn answer(connection: &Connection, request: Request<Incoming>) -> Response<Full<Bytes>> {
    let response = Response::builder().header("x-amzn-requestid", Uuid::new_v4().to_string());
    let (response, body) = if request.method() != Method::POST
        || !request.headers().contains_key("x-amz-target")
    {
        let response = response.status(StatusCode::BAD_REQUEST).header(CONTENT_TYPE, "text/xml");
        (response, Bytes::from_static(NOT_JSON.as_bytes()))
    } else {
        let response = response.header(CONTENT_TYPE, JSON);
        match serve(connection, request).await {
            Ok(body) => (response, body),
            Err(Error { kind, message }) => {
                let side = if kind.is_senders_fault() { "Sender" } else { "Receiver" };
                let mut response = (response.status(kind.status()))
                    .header("x-amzn-query-error", format!("{};{side}", kind.code()));
                // The client's next try then has a chance of another broker.
                if kind == Kind::ServiceUnavailable || !connection.is_proven() {
                    response = response.header(CONNECTION, "close");
                }
                (
                    response,
                    json!({"__type": kind.type_name(), "message": message}).to_string().into(),
                )
            }
        }
    };
    response.body(Full::new(body)).expect("the headers are valid")
}

async fn serve(connection: &Connection, request: Request<Incoming>) -> Result<Bytes, Error> {
    let server = &*connection.server;
    let (caller, origin, call, memory) = Box::pin(admit(connection, request)).await?;
    server.broker.metadata().check_sqs_level()?;
    let reply = actions::run(Call { server, caller: &caller, origin: &origin }, call).await?;
    drop(memory);
    Ok(server.memory.count_reply(reply, caller.user_name().unwrap_or_default()))
}

/// Returns who calls, the address that they called, what they ask, and its share of the memory.
async fn admit(
    connection: &Connection,
    request: Request<Incoming>,
) -> Result<(Caller, String, actions::Action, impl Send), Error> {
    let (server, (request, body)) = (&*connection.server, request.into_parts());
    // Or a web page could use a broker that asks for no login.
    if request.headers.contains_key(ORIGIN) {
        return Err(Kind::AccessDenied.because("Requests from web pages are not served."));
    }
    let too_large = || {
        Kind::RequestTooLarge
            .because(format_args!("A request can have at most {MAX_BODY_BYTES} bytes."))
    };
    let size =
        body.size_hint().exact().map_or(MAX_BODY_BYTES, |it| it.try_into().unwrap_or(usize::MAX));
    if size > MAX_BODY_BYTES {
        return Err(too_large());
    }
    if timeout(STARTING_GRACE, server.broker.process.until_serving()).await.is_err() {
        return Err(Kind::ServiceUnavailable.because("This broker is not a member of a cluster."));
    }
    let now_ms = server.broker.process.now().unix_ms;
    let signature = server.requires_login.then(|| Signature::of(&request, now_ms)).transpose()?;

    let memory = server.memory.for_request(size, connection.is_proven()).await;
    let patience = BODY_TIME + Duration::from_secs((size / BODY_BYTES_PER_SECOND) as u64);
    let body = match timeout(patience, Limited::new(body, size).collect()).await {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
        _ => {
            return Err(
                Kind::ServiceUnavailable.because("The request's body did not come in time.")
            );
        }
    };
    let user = match signature {
        Some(signature) => Some(log_in(connection, &signature, &request, &body).await?),
        None => None,
    };
    let caller = Caller::new(server.broker.clone(), user, connection.host);
    connection.note_proven();

    let text = |name: &str| request.headers.get(name).and_then(|it| it.to_str().ok());
    let host = text(HOST.as_str()).ok_or_else(|| invalid("The request has no Host header."))?;
    let origin = format!("{}://{host}", scheme(server, text("x-forwarded-proto")));
    let action = actions::Action::read(text("x-amz-target").unwrap_or_default(), &body)?;
    Ok((caller, origin, action, memory))
}

/// Some SDKs send their calls to a queue's URL, so it must be right behind a proxy that ends TLS.
fn scheme(server: &Server, forwarded: Option<&str>) -> &'static str {
    if server.tls.is_some() || forwarded == Some("https") { "https" } else { "http" }
}

async fn log_in(
    connection: &Connection,
    signature: &Signature<'_>,
    request: &Parts,
    body: &[u8],
) -> Result<Arc<User>, Error> {
    let broker = &connection.server.broker;
    let signer = || {
        let user = broker.metadata().users().get(signature.access_key_id).cloned();
        let secret = user.as_ref().and_then(|it| it.sqs_secret.as_ref());
        // An unknown user takes as long as a known one.
        let is_right = signature.is_made_with(secret.map_or("", |it| &it.text), request, body);
        let is_known = secret.is_some();
        user.filter(|user| is_right && is_known && user.is_admitted)
    };
    // As with Kafka, a connection that is in keeps its rights while the broker is cut off.
    if let Some(user) = signer().filter(|_| connection.is_proven() || broker.readiness.is_current())
    {
        return Ok(user);
    }
    if !broker.readiness.confirm_metadata().await {
        let cause =
            "This broker cannot reach the metadata's leader, and so cannot check a signature.";
        return Err(Kind::ServiceUnavailable.because(cause));
    }
    broker.metadata().check_sqs_level()?;
    if let Some(user) = signer() {
        return Ok(user);
    }
    sleep(FAILURE_DELAY).await;
    Err(Kind::SignatureDoesNotMatch.because("The access key is unknown, or the secret is wrong."))
}
