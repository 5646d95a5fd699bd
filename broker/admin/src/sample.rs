use std::fmt;

use crate::proto::Sample;

impl Sample {
    pub const MAX_EXAMPLES: usize = 5;

    /// Counts one more. Its name is made only if there is room for it.
    pub fn add(&mut self, name: impl FnOnce() -> String) {
        self.count += 1;
        if self.examples.len() < Self::MAX_EXAMPLES {
            self.examples.push(name());
        }
    }
}

/// As in `orders-0, orders-1 and 12 more`.
impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.examples.join(", "))?;
        match (self.count as usize).saturating_sub(self.examples.len()) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_counts_everything_and_names_a_few() {
        let mut sample = Sample::default();
        (0..5000).for_each(|partition| sample.add(|| format!("t-{partition}")));
        assert_eq!(sample.to_string(), "t-0, t-1, t-2, t-3, t-4 and 4995 more");
    }
}
