//! The actions: one row here for each, and its handler in a module below.

mod attributes;
mod batch;
mod moves;
mod queues;
mod receive;
pub mod send;
pub mod settle;
mod tags;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{invalid, unsupported};
use crate::memory::{Reservation, Share};
use crate::server::Server;
use crate::{Caller, Error, Kind};

/// A request's surroundings.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub server: &'a Server,
    pub caller: &'a Caller,
    pub share: &'a Share,
    /// The scheme and host by which the client knows us.
    pub origin: &'a str,
}

macro_rules! actions {
    ($($name:ident($request:ty) => $handler:path,)*) => {
        /// A request that has been read.
        pub enum Action {
            $($name(Box<$request>),)*
        }

        impl Action {
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$name(_) => stringify!($name),)*
                }
            }

            pub fn read(target: &str, body: &[u8]) -> Result<Self, Error> {
                match target.strip_prefix("AmazonSQS.") {
                    $(Some(stringify!($name)) => read_json(body).map(Self::$name),)*
                    Some(name @ ("AddPermission" | "RemovePermission")) => {
                        Err(unsupported(format_args!("{name}: rights are in BrokerUser resources")))
                    }
                    _ => Err(Kind::InvalidAction.because(format_args!("{target:.100} is no action of SQS."))),
                }
            }
        }

        /// Each is boxed, so that a long poll does not take the memory of the largest.
        pub async fn run(call: Call<'_>, action: Action) -> Result<Bytes, Error> {
            match action {
                $(Action::$name(request) => {
                    let reply = Box::pin($handler(call, *request)).await?;
                    // The reply may have a turn, which lasts until its bytes are counted.
                    Ok(call.share.count_reply(write_json(&reply)).await)
                })*
            }
        }
    };
}

actions! {
    SendMessage(send::One) => send::one,
    SendMessageBatch(send::Many) => send::many,
    ReceiveMessage(receive::Request) => receive::receive,
    DeleteMessage(settle::Delete) => settle::one,
    DeleteMessageBatch(settle::Many<settle::Delete>) => settle::many,
    ChangeMessageVisibility(settle::Change) => settle::one,
    ChangeMessageVisibilityBatch(settle::Many<settle::Change>) => settle::many,
    CreateQueue(queues::Create) => queues::create,
    DeleteQueue(queues::AtUrl) => queues::delete,
    PurgeQueue(queues::AtUrl) => queues::purge,
    GetQueueUrl(queues::Named) => queues::get_url,
    ListQueues(queues::List) => queues::list,
    ListDeadLetterSourceQueues(queues::ListSources) => queues::list_sources,
    GetQueueAttributes(attributes::Get) => attributes::get,
    SetQueueAttributes(attributes::Set) => attributes::set,
    TagQueue(tags::Tag) => tags::tag,
    UntagQueue(tags::Untag) => tags::untag,
    ListQueueTags(queues::AtUrl) => tags::list,
    StartMessageMoveTask(moves::Start) => moves::start,
    ListMessageMoveTasks(moves::List) => moves::list,
    CancelMessageMoveTask(moves::Cancel) => moves::cancel,
}

/// A reply that may be large.
#[derive(Serialize)]
pub struct InTurn<T> {
    #[serde(flatten)]
    reply: T,
    #[serde(skip)]
    _turn: Option<Reservation>,
}

/// The reply of an action that has nothing to tell.
#[derive(Serialize)]
pub struct Done {}

fn read_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    let read = serde_json::from_slice(if body.is_empty() { b"{}" } else { body });
    read.map_err(|error| {
        invalid(format_args!("The request cannot be read: {:.500}", error.to_string()))
    })
}

fn write_json(reply: impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&reply).expect("a reply has only texts as keys")
}

/// For a number that a request may leave out.
fn within(
    parameter: &str,
    value: Option<i64>,
    least: u32,
    most: u32,
) -> Result<Option<u32>, Error> {
    let check = |value: i64| {
        let fits = u32::try_from(value).ok().filter(|it| (least..=most).contains(it));
        fits.ok_or_else(|| {
            invalid(format_args!("{parameter} must be from {least} to {most}, not {value}."))
        })
    };
    value.map(check).transpose()
}
