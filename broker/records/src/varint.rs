//! Zigzag varints, and the length-prefixed fields that records are made of.

use crate::Malformed;

const CUT_SHORT: Malformed = Malformed::Record("a record is cut short");

#[inline]
pub fn read_i64(input: &mut &[u8]) -> Result<i64, Malformed> {
    let mut zigzag = 0u64;
    let mut shift = 0;
    while shift < u64::BITS {
        let [byte, rest @ ..] = *input else { return Err(CUT_SHORT) };
        *input = rest;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
        shift += 7;
    }
    Err(Malformed::Record("a varint does not end"))
}

#[inline]
pub fn read_i32(input: &mut &[u8]) -> Result<i32, Malformed> {
    let before = input.len();
    match i32::try_from(read_i64(input)?) {
        // Clients give up after five bytes, so a padded varint would stop every reader.
        Ok(value) if before - input.len() <= 5 => Ok(value),
        _ => Err(Malformed::Record("a varint is too long")),
    }
}

/// A length and that many bytes. The length -1 stands for null.
#[inline]
pub fn read_field<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Malformed> {
    match read_i32(input)? {
        -1 => Ok(None),
        ..-1 => Err(Malformed::Record("a length is negative")),
        length => input.split_off(..length as usize).map(Some).ok_or(CUT_SHORT),
    }
}

pub fn write(output: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        output.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    output.push(zigzag as u8);
}

pub fn write_field(output: &mut Vec<u8>, field: Option<&[u8]>) {
    write(output, field.map_or(-1, |bytes| bytes.len() as i64));
    output.extend_from_slice(field.unwrap_or_default());
}
