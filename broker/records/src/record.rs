//! The records inside a batch, borrowed from it.

use guichet_model::Offset;

use crate::{Header, Malformed, varint};

#[derive(Clone, Debug)]
pub struct Record<'a> {
    pub offset: Offset,
    /// As a consumer sees it: the batch's own if that has log append time.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    headers: Headers<'a>,
    /// The whole record as it stands in the batch.
    pub(crate) encoded: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn headers(&self) -> Headers<'a> {
        self.headers.clone()
    }

    /// The last header of that name, which is the one that Kafka's clients go by.
    pub fn header(&self, key: &str) -> Option<RecordHeader<'a>> {
        self.headers().filter(|header| header.key == key.as_bytes()).last()
    }

    /// What the record takes in an uncompressed batch.
    pub fn encoded_bytes(&self) -> usize {
        self.encoded.len()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordHeader<'a> {
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

impl<'a> RecordHeader<'a> {
    fn read(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let key = varint::read_field(input)?.ok_or(Malformed::Record("a header has no name"))?;
        Ok(Self { key, value: varint::read_field(input)? })
    }
}

/// A record's headers, in order.
#[derive(Clone, Debug, Default)]
pub struct Headers<'a>(pub(crate) &'a [u8]);

impl Headers<'_> {
    /// Those before the last header of this name, and those from it on.
    pub fn split_at_last(&self, key: &str) -> Option<(Self, Self)> {
        let (mut rest, mut last) = (self.clone(), None);
        while let (from, Some(header)) = (rest.0, rest.next()) {
            if header.key == key.as_bytes() {
                last = Some(from);
            }
        }
        last.map(|from| (Self(&self.0[..self.0.len() - from.len()]), Self(from)))
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = RecordHeader<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        // They were checked when the record was read, so only their end fails.
        RecordHeader::read(&mut self.0).ok()
    }
}

/// The records of a batch, in order. It ends after an error, which a validated batch never gives.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    rest: &'a [u8],
    remaining: i32,
    base_offset: Offset,
    base_timestamp: i64,
    log_append_time: Option<i64>,
}

/// Where a record starts within its batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    bytes_left: usize,
    records_left: i32,
}

impl<'a> Records<'a> {
    pub(crate) fn new(header: Header<'_>, records: &'a [u8]) -> Self {
        Self {
            rest: records,
            remaining: header.record_count(),
            base_offset: header.base_offset(),
            base_timestamp: header.base_timestamp(),
            log_append_time: header.has_log_append_time().then(|| header.max_timestamp()),
        }
    }

    pub(crate) fn place(&self) -> Place {
        Place { bytes_left: self.rest.len(), records_left: self.remaining }
    }

    /// `place` must be one of these same records. One that has been passed changes nothing.
    pub(crate) fn skip_to(&mut self, place: Place) {
        if let Some(skipped) = self.rest.len().checked_sub(place.bytes_left) {
            (self.rest, self.remaining) = (&self.rest[skipped..], place.records_left);
        }
    }

    /// Moves past the next record if it lies before `end`, and gives its offset. That reads only its
    /// first bytes, and leaves any error to [`next`](Self::next).
    pub(crate) fn pass_if_before(&mut self, end: Offset) -> Option<Offset> {
        let mut rest = self.rest;
        let mut body = varint::read_field(&mut rest).ok()??.get(1..)?;
        varint::read_i64(&mut body).ok()?;
        let offset = self.base_offset.wrapping_add(varint::read_i64(&mut body).ok()?);
        (offset < end && self.remaining > 0).then(|| {
            (self.rest, self.remaining) = (rest, self.remaining - 1);
            offset
        })
    }

    fn read(&mut self) -> Result<Record<'a>, Malformed> {
        if self.remaining <= 0 {
            return Err(Malformed::Record("bytes are left after the last record"));
        }
        if self.rest.is_empty() {
            return Err(Malformed::Record("it has fewer records than it counts"));
        }
        self.remaining -= 1;
        let start = self.rest;
        let Some([_attributes, body @ ..]) = varint::read_field(&mut self.rest)? else {
            return Err(Malformed::Record("a record is empty"));
        };
        let mut body = body;
        let created = self.base_timestamp.wrapping_add(varint::read_i64(&mut body)?);
        let offset = self.base_offset.wrapping_add(varint::read_i32(&mut body)?.into());
        let key = varint::read_field(&mut body)?;
        let value = varint::read_field(&mut body)?;
        let header_count = varint::read_i32(&mut body)?;
        let headers = Headers(body);
        for _ in 0..header_count {
            RecordHeader::read(&mut body)?;
        }
        if header_count < 0 || !body.is_empty() {
            return Err(Malformed::Record("a record's headers do not match its length"));
        }
        let encoded = &start[..start.len() - self.rest.len()];
        let timestamp = self.log_append_time.unwrap_or(created);
        Ok(Record { offset, timestamp, key, value, headers, encoded })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Malformed>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.remaining <= 0 && self.rest.is_empty() {
            return None;
        }
        let record = self.read();
        if record.is_err() {
            (self.remaining, self.rest) = (0, &[]);
        }
        Some(record)
    }
}
