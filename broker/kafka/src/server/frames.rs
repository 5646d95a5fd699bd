//! Cuts a connection's bytes into requests, within the limits of size, memory and time.

use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use guichet_node::{Flow, Throttle};
use guichet_security::Stream;
use kacrab_protocol::generated::ApiKey;
use tokio::io::{AsyncReadExt, Interest};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::Fault;
use super::budgets::Budgets;
use super::memory::Reservation;
use super::progress::Progress;
use crate::apis::{self, Api, Pace};
use crate::codec::{self, produce::ProduceRequest};
use crate::limits::RECORDS;

const SIZE_BYTES: usize = 4;
/// The size and the API key: enough to know the limit before anything is allocated.
const PREFIX_BYTES: usize = SIZE_BYTES + 2;
/// Key, version and correlation id.
pub(super) const MIN_REQUEST_BYTES: usize = 8;
/// Small requests come several to a read. A larger one is read straight into its own buffer.
const BUFFER_BYTES: usize = 8 * 1024;
/// A request asks for memory once so much of it has come, so a mere claim of a size takes none.
pub(super) const BUFFERED_REQUEST_BYTES: usize = BUFFER_BYTES - SIZE_BYTES;
const HANG_UP_CHECK: Duration = Duration::from_millis(250);

/// A request without its size. It is at least `MIN_REQUEST_BYTES` long.
pub(super) struct Frame {
    pub api: &'static Api,
    pub bytes: Bytes,
    pub reservation: Option<Reservation>,
}

/// A request that waits for memory, or whose rest has yet to arrive.
struct PartialFrame {
    api: &'static Api,
    size: usize,
    reservation: Option<Reservation>,
    /// Once it has its memory, if it did not fit into the connection's buffer.
    arriving: Option<(BytesMut, Progress)>,
}

pub(super) struct Frames<'a> {
    stream: &'a mut Stream,
    budgets: &'a Budgets,
    throttle: &'a Throttle,
    buffer: BytesMut,
    begun: Option<PartialFrame>,
    /// Runs while the client owes the rest of a request.
    deadline: Option<Instant>,
}

impl<'a> Frames<'a> {
    pub(super) fn new(
        stream: &'a mut Stream,
        budgets: &'a Budgets,
        throttle: &'a Throttle,
    ) -> Self {
        Self { stream, budgets, throttle, buffer: BytesMut::new(), begun: None, deadline: None }
    }

    /// For writing, between reads.
    pub(super) fn stream(&mut self) -> &mut Stream {
        self.stream
    }

    /// The next request, or `None` once the client has closed. Dropping the future loses nothing.
    pub(super) async fn next(&mut self) -> Result<Option<Frame>, Fault> {
        if self.begun.is_none() {
            self.begun = self.begin().await?;
        }
        let Some(PartialFrame { size, reservation, arriving, .. }) = &mut self.begun else {
            return Ok(None);
        };
        if let Some(reservation) = reservation {
            reservation.until_granted().await;
        }
        let bytes = if arriving.is_none() && self.buffer.len() >= *size {
            Some(self.buffer.split_to(*size))
        } else {
            self.read_rest().await?
        };
        self.deadline = None;
        Ok(self.begun.take().zip(bytes).map(|(PartialFrame { api, reservation, .. }, bytes)| {
            Frame { api, bytes: bytes.freeze(), reservation }
        }))
    }

    async fn begin(&mut self) -> Result<Option<PartialFrame>, Fault> {
        if !self.fill(PREFIX_BYTES).await? {
            return Ok(None);
        }
        let (api, size) = parse_prefix(&self.buffer)?;
        if !self.fill(SIZE_BYTES + size.min(BUFFERED_REQUEST_BYTES)).await? {
            return Ok(None);
        }
        // The waits for a quota and for memory are not the client's doing.
        self.deadline = None;
        // This is Kafka's muting. A produce that waits here has taken no memory yet.
        if api.pace == Pace::Pipelined {
            let throttle = self.throttle;
            // A client that gives up must not keep its connection's place for as long as it owes.
            let gives_up = async {
                self.hang_up().await;
                (!is_unconfirmed_produce(&self.buffer)).then_some(())
            };
            tokio::select! {
                biased;
                _ = throttle.wait(Flow::Produce, Duration::MAX) => {}
                Some(()) = gives_up => return Ok(None),
            }
            self.throttle.charge(Flow::Produce, size);
        }
        self.buffer.advance(SIZE_BYTES);
        Ok(Some(PartialFrame {
            api,
            size,
            reservation: self.budgets.reserve(api, size),
            arriving: None,
        }))
    }

    /// Returns false if the client closes before the buffer has so many bytes.
    async fn fill(&mut self, bytes: usize) -> Result<bool, Fault> {
        while self.buffer.len() < bytes {
            let read = if self.buffer.is_empty() {
                self.read_more().await
            } else {
                let read = timeout_at(self.deadline(), self.read_more()).await;
                read.map_err(|_| Fault::StalledRequest)?
            };
            if read? == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A client that falls behind keeps its memory only for as long as nobody else wants it.
    async fn read_rest(&mut self) -> Result<Option<BytesMut>, Fault> {
        let deadline = self.deadline();
        let Some(PartialFrame { size, reservation, arriving, .. }) = &mut self.begun else {
            return Ok(None);
        };
        let (bytes, progress) = arriving.get_or_insert_with(|| {
            let mut bytes = BytesMut::with_capacity(*size);
            bytes.put(&mut self.buffer);
            (bytes, Progress::new(*size, self.budgets.stall(), Instant::now()))
        });
        while bytes.len() < *size {
            let (missing, behind_at) = (*size - bytes.len(), progress.behind_at());
            let mut room = bytes.limit(missing);
            let holds_others_up = async {
                sleep_until(behind_at).await;
                reservation.as_ref()?.until_wanted().await;
                Some(())
            };
            tokio::select! {
                biased;
                read = timeout_at(deadline, self.stream.read_buf(&mut room)) => {
                    match read.map_err(|_| Fault::StalledRequest)?? {
                        0 => return Ok(None),
                        read => progress.note(read, Instant::now()),
                    }
                }
                Some(()) = holds_others_up => {
                    if let Some(reservation) = self.begun.take().and_then(|it| it.reservation) {
                        reservation.forfeit();
                    }
                    return Err(Fault::SlowRequest);
                }
            }
        }
        Ok(Some(std::mem::take(bytes)))
    }

    /// Returns once the client has gone. Requests that arrive meanwhile are kept for `next`.
    pub(super) async fn hang_up(&mut self) {
        while self.buffer.len() < BUFFER_BYTES {
            if !matches!(self.read_more().await, Ok(1..)) {
                return;
            }
        }
        // With unread bytes the socket is always ready, so its closing cannot be awaited.
        let socket = self.stream.socket();
        while socket.ready(Interest::READABLE).await.is_ok_and(|ready| !ready.is_read_closed()) {
            sleep(HANG_UP_CHECK).await;
        }
    }

    async fn read_more(&mut self) -> io::Result<usize> {
        if self.buffer.capacity() - self.buffer.len() < BUFFER_BYTES / 2 {
            self.buffer.reserve(BUFFER_BYTES - self.buffer.len());
        }
        self.stream.read_buf(&mut self.buffer).await
    }

    fn deadline(&mut self) -> Instant {
        *self.deadline.get_or_insert_with(|| Instant::now() + self.budgets.stall())
    }
}

/// With acks=0, a client has not given up when it closes. It takes its records for sent.
fn is_unconfirmed_produce(frame: &[u8]) -> bool {
    let mut frame = Bytes::copy_from_slice(&frame[PREFIX_BYTES..]);
    let (version, _correlation_id) = (frame.get_i16(), frame.get_i32());
    codec::read_client_id(&mut frame, ApiKey::Produce, version).is_ok()
        && ProduceRequest::read_acks(&mut frame, version).is_ok_and(|acks| acks == 0)
}

fn parse_prefix(mut prefix: &[u8]) -> Result<(&'static Api, usize), Fault> {
    let (claimed, key) = (prefix.get_i32(), prefix.get_i16());
    // TLS and HTTP both read as sizes far above any limit.
    let size = usize::try_from(claimed)
        .ok()
        .filter(|size| (MIN_REQUEST_BYTES..=4 * RECORDS).contains(size))
        .ok_or(Fault::ImpossibleSize(claimed))?;
    let api = apis::find(key).ok_or(Fault::UnknownApi(key))?;
    if size > api.max_request_bytes {
        return Err(Fault::TooLarge { key: api.key, size, limit: api.max_request_bytes });
    }
    Ok((api, size))
}
