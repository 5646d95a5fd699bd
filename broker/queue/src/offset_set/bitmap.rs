use guichet_model::Offset;

use crate::Offsets;

pub const BLOCK_OFFSETS: Offset = 4_096;
const WORDS: usize = BLOCK_OFFSETS as usize / 64;

/// Some of one block's offsets, counted from its first.
#[derive(Clone, Debug)]
pub struct Bitmap {
    words: [u64; WORDS],
    count: u32,
}

/// The bits of each word that these offsets take.
fn masks(offsets: Offsets) -> impl Iterator<Item = (usize, u64)> {
    let (start, end) = (offsets.start as usize, offsets.end as usize);
    (start / 64..end.div_ceil(64)).map(move |word| {
        let (low, high) = (start.saturating_sub(word * 64), (end - word * 64).min(64));
        (word, (u64::MAX << low) & (u64::MAX >> (64 - high)))
    })
}

impl Bitmap {
    pub const EMPTY: Self = Self { words: [0; WORDS], count: 0 };

    pub fn count(&self) -> u64 {
        self.count.into()
    }

    pub fn count_within(&self, offsets: Offsets) -> u64 {
        masks(offsets).map(|(word, mask)| u64::from((self.words[word] & mask).count_ones())).sum()
    }

    /// Returns how many of them changed.
    pub fn set(&mut self, offsets: Offsets, is_member: bool) -> u64 {
        let before = self.count;
        for (word, mask) in masks(offsets) {
            let old = self.words[word];
            let new = if is_member { old | mask } else { old & !mask };
            self.words[word] = new;
            self.count = self.count + new.count_ones() - old.count_ones();
        }
        self.count.abs_diff(before).into()
    }

    /// The first run of members within `bounds`.
    pub fn first_run(&self, bounds: Offsets) -> Option<Offsets> {
        let find = |bounds, flip: u64| {
            masks(bounds).find_map(|(word, mask)| {
                let bits = (self.words[word] ^ flip) & mask;
                (bits != 0).then(|| (word * 64) as Offset + Offset::from(bits.trailing_zeros()))
            })
        };
        let start = find(bounds.clone(), 0)?;
        Some(start..find(start..bounds.end, u64::MAX).unwrap_or(bounds.end))
    }

    pub fn runs(&self) -> impl Iterator<Item = Offsets> {
        let first = self.first_run(0..BLOCK_OFFSETS);
        std::iter::successors(first, |run| self.first_run(run.end..BLOCK_OFFSETS))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (chunks, []) = bytes.as_chunks() else { return None };
        let words = <[[u8; 8]; WORDS]>::try_from(chunks).ok()?.map(u64::from_le_bytes);
        Some(Self { words, count: words.iter().map(|word| word.count_ones()).sum() })
    }
}
