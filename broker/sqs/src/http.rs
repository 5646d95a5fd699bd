//! From an HTTP request to an action, and from its result to a response.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use guichet_cluster::User;
use guichet_node::Flow;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE, HOST, ORIGIN};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use serde_json::json;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::actions::{self, Action, Call};
use crate::error::invalid;
use crate::memory::{MAX_BODY_BYTES, Owner, Reservation, SMALL_BYTES, Share};
use crate::server::{Connection, Server};
use crate::signature::Signature;
use crate::{Caller, Error, Kind};

const JSON: &str = "application/x-amz-json-1.0";
/// A client has so long to send a body, and longer by the second for each of these bytes.
const BODY_TIME: Duration = Duration::from_secs(5);
const BODY_BYTES_PER_SECOND: usize = 128 << 10;
const STARTING_GRACE: Duration = Duration::from_secs(5);
/// Of a request without messages. A list of short names takes many times its size once it is read.
const MAX_PLAIN_BYTES: usize = 256 << 10;
/// A send that would wait longer for its quota is refused, and the SDK backs off.
const MAX_THROTTLE: Duration = Duration::from_secs(5);
/// It is repeated in each queue's URL.
const MAX_HOST_BYTES: usize = 260;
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
                if kind == Kind::ServiceUnavailable || connection.share().is_none() {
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
    let Admitted { caller, share, origin, action, _memory } =
        Box::pin(admit(connection, request)).await?;
    let name = action.name();
    let serving = async {
        server.broker.metadata().check_sqs_level()?;
        // A job that is done must not run again for want of a connection.
        let is_settling = name.starts_with("DeleteMessage") || name.starts_with("ChangeMessage");
        let admission = caller
            .user
            .as_ref()
            .filter(|_| !is_settling)
            .map(|user| server.broker.quotas.admit(user));
        let _admission =
            admission.transpose().map_err(|it| Kind::RequestThrottled.because(it.message))?;
        actions::run(Call { server, caller: &caller, share, origin: &origin }, action).await
    };
    serving.await.inspect_err(|error| caller.note_refusal(name, error))
}

struct Admitted<'a> {
    caller: Caller,
    share: &'a Share,
    origin: String,
    action: Action,
    _memory: (Reservation, Arc<Share>),
}

async fn admit(connection: &Connection, request: Request<Incoming>) -> Result<Admitted<'_>, Error> {
    let (server, (request, body)) = (&*connection.server, request.into_parts());
    let (broker, host) = (&server.broker, Some(connection.host));
    let text = |name: &str| request.headers.get(name).and_then(|it| it.to_str().ok());
    // Or a web page could use a broker that asks for no login.
    if request.headers.contains_key(ORIGIN) {
        return Err(Kind::AccessDenied.because("Requests from web pages are not served."));
    }
    let target = text("x-amz-target").unwrap_or_default();
    let is_send = target.starts_with("AmazonSQS.SendMessage");
    let most = match target {
        _ if is_send => MAX_BODY_BYTES,
        // It waits, and must hold no memory meanwhile.
        "AmazonSQS.ReceiveMessage" => SMALL_BYTES,
        _ => MAX_PLAIN_BYTES,
    };
    let size = body.size_hint().exact().map_or(most, |it| it.try_into().unwrap_or(usize::MAX));
    if size > most {
        return Err(too_large(most));
    }
    if timeout(STARTING_GRACE, broker.process.until_serving()).await.is_err() {
        return Err(Kind::ServiceUnavailable.because("This broker is not a member of a cluster."));
    }
    let note_failure = |error: &Error, claimed: Option<&str>| {
        let user = claimed.and_then(|it| broker.metadata().users().get(it).cloned());
        if error.kind.is_senders_fault() {
            broker.audit.failed_login(
                &Caller { broker: broker.clone(), user, host }.actor(),
                &error.message,
            );
        }
    };
    let signature =
        server.requires_login.then(|| Signature::of(&request, broker.process.now().unix_ms));
    let signature = signature.transpose().inspect_err(|error| note_failure(error, None))?;

    // Before the body is read, so that a user who is over its quota waits without any memory.
    let claimed =
        signature.as_ref().and_then(|it| broker.metadata().users().get(it.access_key_id).cloned());
    let throttle =
        claimed.filter(|_| is_send).map(|it| broker.quotas.throttle(&it)).unwrap_or_default();
    let is_throttled = !throttle.wait(Flow::Produce, MAX_THROTTLE).await.is_zero();
    let unproven = || server.memory.share_of(Owner::Unproven(connection.host));
    let share = connection.share().cloned().unwrap_or_else(unproven);
    let memory = share.for_request(size).await;
    let body = read_body(body, size).await?;

    let mut caller = Caller { broker: broker.clone(), user: None, host };
    if let Some(signature) = signature {
        let user = log_in(connection, &signature, &request, &body).await;
        let user = user.and_then(|user| match user.is_admitted {
            true => Ok(user),
            false => Err(Kind::AccessDenied
                .because("The user's namespace is no longer a tenant of this cluster.")),
        });
        caller.user =
            Some(user.inspect_err(|error| note_failure(error, Some(signature.access_key_id)))?);
    }
    let proven = connection
        .note_proven(caller.user.as_ref().map_or("", |it| it.tenant.as_ref().unwrap_or(&it.name)));
    if is_throttled {
        let error = Kind::RequestThrottled.because("The quota produceBytesPerSecond is used up.");
        caller.note_refusal("SendMessage", &error);
        return Err(error);
    }
    throttle.charge(Flow::Produce, body.len());
    let host = text(HOST.as_str()).filter(|it| it.len() <= MAX_HOST_BYTES);
    let host = host.ok_or_else(|| invalid("The request has no valid Host header."))?;
    let origin = format!("{}://{host}", scheme(server, text("x-forwarded-proto")));
    Ok(Admitted {
        caller,
        share: proven,
        origin,
        action: Action::read(target, &body)?,
        _memory: (memory, share),
    })
}

async fn read_body(body: Incoming, most: usize) -> Result<Bytes, Error> {
    let patience = BODY_TIME + Duration::from_secs((most / BODY_BYTES_PER_SECOND) as u64);
    match timeout(patience, Limited::new(body, most).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large(most)),
        _ => Err(Kind::ServiceUnavailable.because("The request's body did not come in time.")),
    }
}

fn too_large(most: usize) -> Error {
    Kind::RequestTooLarge.because(format_args!("This request can have at most {most} bytes."))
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
        user.filter(|_| is_right && is_known)
    };
    // As with Kafka, a connection that is in keeps its rights while the broker is cut off.
    if let Some(user) =
        signer().filter(|_| connection.share().is_some() || broker.readiness.is_current())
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
