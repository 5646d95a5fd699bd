use guichet_model::{ErrorCode, Offset, Refusal};

use crate::Offsets;

/// What a worker says of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The offset was acquired but came without a record.
    Gap,
    Accept,
    Release,
    Reject,
    Renew,
}

/// Acknowledgements as a client sends them: one type for all, or one for each offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AcknowledgementBatch {
    pub first: Offset,
    pub last: Offset,
    pub types: Vec<i8>,
}

/// One request's verdicts for one partition: ascending, and no offset twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acknowledgements(pub(crate) Vec<(Offsets, Verdict)>);

impl Acknowledgements {
    /// `renewing` is the request's `IsRenewAck`.
    pub fn parse(batches: &[AcknowledgementBatch], renewing: bool) -> Result<Self, Refusal> {
        let invalid = |why: &str| Err(ErrorCode::InvalidRequest.because(why));
        let mut verdicts: Vec<(Offsets, Verdict)> = Vec::with_capacity(batches.len());
        let mut previous_first = Offset::MIN;
        for &AcknowledgementBatch { first, last, ref types } in batches {
            if first > last {
                return invalid("an acknowledgement batch ends before it starts");
            }
            if types.len() != 1 && (types.len() as u64).checked_sub(1) != Some(last.abs_diff(first))
            {
                return invalid("an acknowledgement batch needs one type, or one for each offset");
            }
            // franz-go puts its gaps after the rest.
            if types != &[0] && first < std::mem::replace(&mut previous_first, first) {
                return invalid("acknowledgement batches are not in ascending order");
            }
            let mut start = first;
            for run in types.chunk_by(|a, b| a == b) {
                let verdict = match run[0] {
                    0 => Verdict::Gap,
                    1 => Verdict::Accept,
                    2 => Verdict::Release,
                    3 => Verdict::Reject,
                    4 if renewing => Verdict::Renew,
                    4 => return invalid("a renewal needs IsRenewAck"),
                    _ => return invalid("an acknowledgement has an unknown type"),
                };
                let run_last = if types.len() == 1 { last } else { start + (run.len() as i64 - 1) };
                let end = run_last.saturating_add(1);
                verdicts.push((start..end, verdict));
                start = end;
            }
        }
        verdicts.sort_by_key(|(offsets, _)| offsets.start);
        for [(earlier, _), (later, _)] in verdicts.array_windows() {
            // Kafka takes batches that share just one offset, and then finds that one settled.
            if later.start == earlier.end - 1 {
                return Err(ErrorCode::InvalidRecordState.because("a record is acknowledged twice"));
            } else if later.start < earlier.end {
                return invalid("acknowledgement batches overlap");
            }
        }
        Ok(Self(verdicts))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(batches: &[(Offset, Offset, &[i8])]) -> Result<Vec<(Offsets, Verdict)>, ErrorCode> {
        let batch = |&(first, last, types): &(_, _, &[i8])| AcknowledgementBatch {
            first,
            last,
            types: types.to_vec(),
        };
        let batches: Vec<_> = batches.iter().map(batch).collect();
        Acknowledgements::parse(&batches, false).map(|parsed| parsed.0).map_err(|e| e.code)
    }

    #[test]
    fn types_for_each_offset_become_runs_and_late_gaps_are_sorted_in() {
        let expected = [(0..2, Verdict::Gap), (2..4, Verdict::Accept), (4..5, Verdict::Reject)];
        assert_eq!(parse(&[(2, 4, &[1, 1, 3]), (0, 1, &[0])]), Ok(expected.to_vec()));
    }

    #[test]
    fn the_widest_range_stays_one_range() {
        let parsed = parse(&[(Offset::MIN, Offset::MAX, &[1])]);
        assert_eq!(parsed, Ok(vec![(Offset::MIN..Offset::MAX, Verdict::Accept)]));
    }

    #[test]
    fn malformed_batches_are_invalid_requests() {
        let cases: [&[(Offset, Offset, &[i8])]; 8] = [
            &[(3, 2, &[1])],
            &[(0, 0, &[])],
            &[(0, 2, &[1, 1])],
            &[(Offset::MIN, Offset::MAX, &[1, 1])],
            &[(0, 0, &[5])],
            &[(0, 0, &[4])],
            &[(5, 6, &[1]), (0, 1, &[1])],
            &[(0, 5, &[1]), (3, 8, &[0])],
        ];
        for case in cases {
            assert_eq!(parse(case), Err(ErrorCode::InvalidRequest), "{case:?}");
        }
    }
}
