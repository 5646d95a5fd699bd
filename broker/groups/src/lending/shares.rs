//! How a pool is divided among borrowers.

#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    pub wanted: u64,
    pub is_hungry: bool,
}

/// The hungry share the pool, and the others what they leave. Shares are equal, but none is more
/// than was wanted. What does not divide goes to the first claims.
pub(super) fn divide(mut pool: u64, claims: &[Claim]) -> Vec<u64> {
    let mut shares = vec![0; claims.len()];
    for is_hungry in [true, false] {
        loop {
            let is_open =
                |at: &usize| claims[*at].is_hungry == is_hungry && shares[*at] < claims[*at].wanted;
            let open: Vec<_> = (0..claims.len()).filter(is_open).collect();
            if open.is_empty() || pool == 0 {
                break;
            }
            let each = (pool / open.len() as u64).max(1);
            for at in open {
                let more = each.min(claims[at].wanted - shares[at]).min(pool);
                shares[at] += more;
                pool -= more;
            }
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_equal_up_to_what_is_wanted_and_the_hungry_come_first() {
        let claims = [(9, false), (100, true), (2, true), (100, true)]
            .map(|(wanted, is_hungry)| Claim { wanted, is_hungry });
        assert_eq!(divide(1, &claims), [0, 1, 0, 0]);
        assert_eq!(divide(21, &claims), [0, 10, 2, 9]);
        assert_eq!(divide(205, &claims), [3, 100, 2, 100]);
    }
}
