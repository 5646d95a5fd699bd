//! What a row of the table becomes.

use std::ops::RangeInclusive;

use bytes::{BufMut, Bytes, BytesMut};
use futures::future::BoxFuture;
use kacrab_protocol::Result;
use kacrab_protocol::generated::ApiKey;
use kacrab_protocol::version::response_header_version;

use crate::Context;
use crate::codec::Malformed;

pub struct Api {
    pub key: ApiKey,
    pub versions: RangeInclusive<i16>,
    pub max_request_bytes: usize,
    pub pace: Pace,
    /// Decodes the body and calls the handler. Takes the correlation id.
    pub(crate) start: fn(Context, i32, Bytes) -> std::result::Result<ReplyFuture, Malformed>,
}

/// How a request shares its connection. Replies always leave in the order of their requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Served alone, and to its end even if the client has gone.
    Brief,
    /// Served alone. If the client goes, the handler is dropped wherever it waits.
    LongPoll,
    /// The handler acts as soon as it is called and returns a future of the reply. Later
    /// requests of this pace start meanwhile.
    Pipelined,
}

/// What a handler returns, if not always its response.
pub(crate) enum Reply<T> {
    Send(T),
    Nothing,
    /// The only way to tell a client that expects no reply that something went wrong.
    Disconnect,
}

impl<T> From<T> for Reply<T> {
    fn from(response: T) -> Self {
        Self::Send(response)
    }
}

impl<T> Reply<T> {
    pub(crate) fn try_map<U>(self, map: impl FnOnce(T) -> Result<U>) -> Result<Reply<U>> {
        Ok(match self {
            Self::Send(response) => Reply::Send(map(response)?),
            Self::Nothing => Reply::Nothing,
            Self::Disconnect => Reply::Disconnect,
        })
    }
}

/// Resolves to a whole frame.
pub(crate) type ReplyFuture = BoxFuture<'static, Result<Reply<Bytes>>>;

/// Frames a body of `body_len` bytes in one allocation.
pub(crate) fn encode_reply(
    key: ApiKey,
    version: i16,
    correlation_id: i32,
    body_len: usize,
    write_body: impl FnOnce(&mut BytesMut) -> Result<()>,
) -> Result<Bytes> {
    let mut frame = BytesMut::with_capacity(9 + body_len);
    frame.put_i32(0);
    frame.put_i32(correlation_id);
    if response_header_version(key as i16, version) > 0 {
        frame.put_u8(0); // No tagged fields.
    }
    write_body(&mut frame)?;
    let size = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&size.to_be_bytes());
    Ok(frame.freeze())
}

macro_rules! apis {
    ($table:ident: $($request:ty: $max_request_bytes:expr, $pace:ident, $handler:path;)*) => {
        pub static $table: &[Api] = &[$(
            Api {
                key: <$request>::KEY,
                versions: <$request>::VERSIONS,
                max_request_bytes: $max_request_bytes,
                pace: Pace::$pace,
                start: |context, correlation_id, mut body| {
                    let version = context.version;
                    let key = <$request>::KEY;
                    let timing = context.broker.process.meters.time_request(key as i16, &key);
                    // Bytes left after the body are ignored: librdkafka sends some.
                    let reply = $handler(context, <$request>::read(&mut body, version)?);
                    Ok(Box::pin(async move {
                        let _timing = timing;
                        Reply::<<$request as Request>::Response>::from(reply.await).try_map(|response| {
                            let len = response.encoded_len(version)?;
                            let write = |out: &mut _| response.write(out, version);
                            encode_reply(key, version, correlation_id, len, write)
                        })
                    }))
                },
            },
        )*];
    };
}
pub(super) use apis;
