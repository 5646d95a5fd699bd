//! Seeded mutation of valid inputs. A target is a test whose name starts with `fuzz_`.
//!
//! It tries a fixed number of inputs, or goes on for `GUICHET_FUZZ_SECONDS` if that is set.
//! `GUICHET_FUZZ_SEED` chooses other inputs.

mod mutation;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

pub use mutation::Mutator;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("a whole number"))
}

pub fn seed() -> u64 {
    setting("GUICHET_FUZZ_SEED").unwrap_or(1)
}

/// Counts to `quick`, or for as long as a long run lasts.
pub fn rounds(quick: usize) -> impl Iterator<Item = usize> {
    let end = setting("GUICHET_FUZZ_SECONDS").map(|it| Instant::now() + Duration::from_secs(it));
    (0..).take_while(move |round| *round < quick || end.is_some_and(|end| Instant::now() < end))
}

/// `target` gets a sample's place in the corpus and a mutant of it, and says if it was accepted.
///
/// It must accept every sample, some mutants and not all: otherwise it is not testing much.
pub fn run(quick: usize, corpus: &[impl AsRef<[u8]>], target: impl Fn(usize, &[u8]) -> bool) {
    let corpus: Vec<_> = corpus.iter().map(AsRef::as_ref).collect();
    for (index, sample) in corpus.iter().enumerate() {
        assert!(target(index, sample), "a sample is refused: {}", sample.escape_ascii());
    }
    let (mut mutator, mut tried, mut accepted) = (Mutator::new(seed()), 0, 0);
    for round in rounds(quick) {
        let index = round % corpus.len();
        let input = mutator.mutate(corpus[index], &corpus);
        let Ok(is_accepted) = catch_unwind(AssertUnwindSafe(|| target(index, &input))) else {
            panic!("seed {}, from sample {index}: b\"{}\"", seed(), input.escape_ascii());
        };
        tried += 1;
        accepted += usize::from(is_accepted);
    }
    println!("{tried} inputs, {accepted} accepted");
    assert!((1..tried).contains(&accepted));
}
