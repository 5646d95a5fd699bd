//! Kafka's four codecs, with a bound on what they may produce.

use std::io::{self, Read, Write};

use bytes::Bytes;

use crate::Malformed;

/// The most that the records of one compressed batch may take once decompressed.
///
/// Stored batches are opened under the same bound, so it may rise but never fall.
pub const MAX_DECOMPRESSED_BYTES: usize = 64 << 20;

/// Java clients frame snappy blocks as the xerial library does; others send one bare block.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: &[u8] = &[0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(crate) fn from_id(id: u8) -> Result<Self, Malformed> {
        Self::ALL.get(usize::from(id)).copied().ok_or(Malformed::Codec(id))
    }

    pub(crate) fn decompress(self, input: Bytes, max_bytes: usize) -> Result<Bytes, Malformed> {
        let output = match self {
            Self::None => return Ok(input),
            Self::Gzip => drain(flate2::bufread::MultiGzDecoder::new(&input[..]), max_bytes),
            Self::Snappy => unsnap(&input, max_bytes),
            Self::Lz4 => unlz4(&input, max_bytes),
            Self::Zstd => drain(zstd::Decoder::with_buffer(&input[..]).map_err(broken)?, max_bytes),
        };
        output.map(Bytes::from)
    }

    pub(crate) fn compress(self, input: &[u8], output: &mut Vec<u8>) {
        self.try_compress(input, output).expect("compressing into memory cannot fail");
    }

    fn try_compress(self, input: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => output.extend_from_slice(input),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(output, Default::default());
                encoder.write_all(input)?;
                encoder.finish()?;
            }
            Self::Snappy => {
                output.extend([XERIAL_MAGIC, XERIAL_VERSIONS].concat());
                let mut encoder = snap::raw::Encoder::new();
                for chunk in input.chunks(XERIAL_BLOCK_BYTES) {
                    let block = encoder.compress_vec(chunk)?;
                    output.extend((block.len() as u32).to_be_bytes());
                    output.extend(block);
                }
            }
            Self::Lz4 => {
                use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(frame, output);
                encoder.write_all(input)?;
                encoder.finish()?;
            }
            Self::Zstd => output.extend(zstd::bulk::compress(input, 0)?),
        }
        Ok(())
    }
}

fn broken(cause: impl ToString) -> Malformed {
    Malformed::Compressed(cause.to_string())
}

fn drain(decoder: impl Read, max_bytes: usize) -> Result<Vec<u8>, Malformed> {
    let mut output = Vec::new();
    decoder.take(max_bytes as u64 + 1).read_to_end(&mut output).map_err(broken)?;
    if output.len() > max_bytes { Err(Malformed::Inflated(max_bytes)) } else { Ok(output) }
}

/// The decoder takes the end of its input for the end of the frame, and ignores what follows one.
/// Clients do neither, so a sentinel is put behind the input, and must be all that is left unread.
fn unlz4(input: &[u8], max_bytes: usize) -> Result<Vec<u8>, Malformed> {
    const SENTINEL: &[u8] = &[0xff];
    let mut source = input.chain(SENTINEL);
    let output = drain(lz4_flex::frame::FrameDecoder::new(&mut source), max_bytes)?;
    match source.into_inner() {
        ([], SENTINEL) => Ok(output),
        _ => Err(broken("the lz4 frame does not end where the batch does")),
    }
}

fn unsnap(input: &[u8], max_bytes: usize) -> Result<Vec<u8>, Malformed> {
    let mut output = Vec::new();
    let mut add_block = |block: &[u8]| {
        let start = output.len();
        let size = snap::raw::decompress_len(block).map_err(broken)?;
        if size > max_bytes - start {
            return Err(Malformed::Inflated(max_bytes));
        }
        output.resize(start + size, 0);
        snap::raw::Decoder::new().decompress(block, &mut output[start..]).map_err(broken)
    };
    if let Some(framed) = input.strip_prefix(XERIAL_MAGIC) {
        let cut_short = || broken("a snappy block is cut short");
        let mut rest = framed.get(XERIAL_VERSIONS.len()..).ok_or_else(cut_short)?;
        while !rest.is_empty() {
            let (size, after) = rest.split_first_chunk().ok_or_else(cut_short)?;
            rest = after;
            add_block(rest.split_off(..u32::from_be_bytes(*size) as usize).ok_or_else(cut_short)?)?;
        }
    } else {
        add_block(input)?;
    }
    Ok(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compressed(codec: Compression, input: &[u8]) -> Bytes {
        let mut output = Vec::new();
        codec.compress(input, &mut output);
        output.into()
    }

    #[test]
    fn no_codec_goes_one_byte_past_the_bound() {
        for &codec in &Compression::ALL[1..] {
            let bomb = compressed(codec, &[0; 100_000]);
            assert_eq!(codec.decompress(bomb.clone(), 100_000).map(|it| it.len()), Ok(100_000));
            assert_eq!(codec.decompress(bomb, 99_999), Err(Malformed::Inflated(99_999)));
        }
    }

    /// It would be stored, and then fail in every client that is stricter.
    #[test]
    fn a_stream_that_is_cut_or_has_something_after_it_is_refused() {
        for &codec in &Compression::ALL[1..] {
            let whole = compressed(codec, b"records");
            let trailed = [&whole[..], b"and more"].concat().into();
            for (case, bad) in
                [whole.slice(..whole.len() - 1), whole.slice(..whole.len() - 4), trailed]
                    .into_iter()
                    .enumerate()
            {
                let result = codec.decompress(bad, 99);
                assert!(matches!(result, Err(Malformed::Compressed(_))), "{codec:?} {case}");
            }
        }
    }
}
