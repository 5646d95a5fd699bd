use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const SPAN: Offset = 3 * BLOCK_OFFSETS;

fn range() -> impl Strategy<Value = Offsets> {
    let near_an_edge = (0..3i64, -70..70i64).prop_map(|(n, by)| (n * BLOCK_OFFSETS + by).max(0));
    let width = prop_oneof![200 => 0..4i64, 10 => 0..200i64, 2 => 0..SPAN, 1 => Just(Offset::MAX)];
    (prop_oneof![near_an_edge, 0..SPAN], width).prop_map(|(at, width)| at..at.saturating_add(width))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(932),
        failure_persistence: None,
        cases: 24,
        ..ProptestConfig::default()
    })]

    #[test]
    fn it_agrees_with_plain_ranges(steps in vec((range(), any::<bool>(), range()), 1_000)) {
        let (mut set, mut plain) = (OffsetSet::default(), RangeSet::default());
        for (offsets, is_member, bounds) in steps {
            if is_member {
                set.insert(offsets.clone());
                plain.insert(offsets, ());
            } else {
                assert_eq!(set.remove(offsets.clone()), plain.remove(offsets));
            }
            let expected = Vec::from_iter(plain.within(bounds.clone()).map(|it| it.0));
            assert_eq!(Vec::from_iter(set.within(bounds.clone())), expected);
            assert_eq!(set.count_within(bounds), expected.iter().map(width).sum::<u64>());
            assert_eq!(set.offset_count(), plain.offset_count());
            let endless = plain.last().map(|it| it.0).filter(|it| it.end == Offset::MAX);
            assert_eq!(set.endless_from(), endless.map(|it| it.start));
        }
        assert!(set.ranges().eq(plain.ranges()));
    }
}

#[test]
fn scattered_offsets_take_bitmaps_and_give_them_back() {
    let mut set = OffsetSet::from_iter([EVERYTHING]);
    (0..SPAN / 2).for_each(|n| _ = set.remove(2 * n..2 * n + 1));
    assert_eq!((set.runs.range_count(), set.bitmaps.len()), (1, 3));
    assert_eq!(set.endless_from(), Some(SPAN - 1));
    set.remove(2..BLOCK_OFFSETS);
    set.insert(BLOCK_OFFSETS..SPAN);
    assert_eq!(Vec::from_iter(set.runs.ranges()), [1..2, BLOCK_OFFSETS..Offset::MAX]);
    assert!(set.bitmaps.is_empty());
}
