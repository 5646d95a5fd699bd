//! Offsets as people write them: `7`, or `7-9` with both ends included.

use guichet_admin::proto::OffsetRange;

pub fn parse(text: &str) -> Result<OffsetRange, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let offset = |text: &str| text.trim().parse::<i64>().ok().filter(|offset| *offset >= 0);
    let (start, last) = offset(first).zip(offset(last)).ok_or("it must be like 7 or 7-9")?;
    if last < start {
        return Err("the range ends before it starts");
    }
    Ok(OffsetRange { start, end: last.saturating_add(1) })
}

pub fn show(range: &OffsetRange) -> String {
    match range.end - 1 {
        last if last == range.start => last.to_string(),
        last => format!("{}-{last}", range.start),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_are_included() {
        assert_eq!(parse("7-9"), Ok(OffsetRange { start: 7, end: 10 }));
        assert_eq!(["7", "7-9"].map(|text| show(&parse(text).unwrap())), ["7", "7-9"]);
        assert!(["", "-1", "9-7", "7-", "1--2", "x"].iter().all(|bad| parse(bad).is_err()));
    }
}
