use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// Where arithmetic on a count, an offset or a time goes wrong.
const EDGES: [i64; 12] = [
    0,
    1,
    -1,
    -2,
    i16::MAX as i64,
    i16::MIN as i64,
    i32::MAX as i64,
    i32::MIN as i64,
    u32::MAX as i64,
    i64::MAX - 1,
    i64::MAX,
    i64::MIN,
];
const WORDS: [&str; 20] = [
    "\n", "\r\n", "\t", "---\n", ": ", "- ", "&a ", "*a", "<<: ", "!t ", "[", "{", "\"", "null",
    ".nan", "1e999", "d", "Pi", "\u{feff}", "\u{661}",
];

pub struct Mutator(SmallRng);

impl Mutator {
    pub fn new(seed: u64) -> Self {
        Self(SmallRng::seed_from_u64(seed))
    }

    /// Mostly makes one change, so that the rest still leads deep into the parser.
    pub fn mutate(&mut self, sample: &[u8], corpus: &[impl AsRef<[u8]>]) -> Vec<u8> {
        let mut bytes = sample.to_vec();
        for _ in 0..self.pick(&[1, 1, 1, 1, 2, 2, 4]) {
            let other = corpus[self.0.random_range(0..corpus.len())].as_ref();
            self.change(&mut bytes, other);
        }
        bytes
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.0).expect("there is a choice")
    }

    fn change(&mut self, bytes: &mut Vec<u8>, other: &[u8]) {
        let at = self.0.random_range(0..bytes.len().max(1));
        let (edge, some) = (self.pick(&EDGES), self.0.random_range(1..=16));
        let (removed, added) = match self.0.random_range(0..14) {
            0 | 1 => (1, vec![bytes.get(at).unwrap_or(&0) ^ 1 << self.0.random_range(0..8)]),
            2 => (1, vec![self.0.random()]),
            3..=6 => {
                let width = self.pick(&[1, 2, 4, 4, 8, 8]);
                (width, edge.to_be_bytes()[8 - width..].to_vec())
            }
            7 => (1, varint(edge as u64)),
            8 => (self.pick(&[0, 1]), edge.to_string().into()),
            9 => (self.pick(&[0, 1]), self.pick(&WORDS).into()),
            10 => (some, Vec::new()),
            11 => (usize::MAX, Vec::new()),
            _ => {
                let piece = other.iter().skip(self.0.random_range(0..=other.len())).take(some);
                (self.pick(&[0, some]), piece.copied().collect())
            }
        };
        bytes.splice(at..at.saturating_add(removed).min(bytes.len()), added);
    }
}

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}
