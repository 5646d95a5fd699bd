//! Which partition a key belongs to.

/// Where the Java client puts a key: its MurmurHash2, modulo the partitions.
pub fn partition_for_key(key: &[u8], partitions: usize) -> i32 {
    const M: u32 = 0x5bd1_e995;
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    let (words, rest) = key.as_chunks();
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(M);
        hash = hash.wrapping_mul(M) ^ (word ^ word >> 24).wrapping_mul(M);
    }
    if !rest.is_empty() {
        let word = rest.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(M);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(M);
    (((hash ^ hash >> 15) & 0x7fff_ffff) as usize % partitions) as i32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_in_the_java_client() {
        let hashes = [("21", -973_932_308), ("foobar", -790_332_482), ("abc", 479_470_107)];
        for (key, hash) in hashes {
            assert_eq!(partition_for_key(key.as_bytes(), 1 << 31), hash & i32::MAX, "{key}");
        }
    }
}
