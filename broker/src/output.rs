//! Text for a terminal. Whatever a user or a producer wrote goes through [`printable`] or [`json`].

use std::fmt::{self, Write as _};
use std::io::{self, Write};

use guichet_admin::text::is_unsafe;
pub use guichet_admin::text::printable;
use serde::Serialize;

/// Writes a line to standard output. Unlike `println!`, it fails when the reader has gone.
pub fn say(line: impl fmt::Display) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{line}")
}

/// As in `guichet peek ... | head`, which is no failure.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// One line of JSON. Plain JSON would let some unsafe characters through.
pub fn json(value: &impl Serialize) -> io::Result<()> {
    say(escape_json(&serde_json::to_string(value)?))
}

fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if is_unsafe(character) {
            let _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Aligned columns under a heading.
pub struct Table<const COLUMNS: usize>(Vec<[String; COLUMNS]>);

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(heading: [&str; COLUMNS]) -> Self {
        Self(vec![heading.map(String::from)])
    }

    pub fn add(&mut self, row: [&dyn fmt::Display; COLUMNS]) {
        self.0.push(row.map(|cell| printable(cell.to_string())));
    }

    /// Leaves out those of these columns that have only dashes.
    pub fn hide_if_unused(&mut self, headings: &[&str]) {
        for column in 0..COLUMNS {
            let is_unused = self.0[1..].iter().all(|row| row[column] == "-");
            if is_unused && headings.contains(&self.0[0][column].as_str()) {
                self.0.iter_mut().for_each(|row| row[column].clear());
            }
        }
    }
}

impl<const COLUMNS: usize> fmt::Display for Table<COLUMNS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
            self.0.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
        });
        for (number, row) in self.0.iter().enumerate() {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(widths).filter(|(_, width)| *width > 0) {
                line += cell;
                line += &" ".repeat(width + 2 - cell.chars().count());
            }
            write!(f, "{}{}", if number == 0 { "" } else { "\n" }, line.trim_end())?;
        }
        Ok(())
    }
}

/// A dash stands for what is absent or unknown.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

pub fn list(items: &[impl ToString]) -> String {
    let items: Vec<_> = items.iter().map(ToString::to_string).collect();
    or_dash((!items.is_empty()).then(|| items.join(",")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_its_value_and_loses_its_control_codes() {
        let text = "é\u{1b}\u{7f}\u{9b}\u{202e}";
        let json = escape_json(&serde_json::to_string(text).unwrap());
        assert_eq!(json, r#""é\u001b\u007f\u009b\u202e""#);
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }

    #[test]
    fn a_table_aligns_what_it_escaped() {
        let mut table = Table::new(["NAME", "N"]);
        table.add([&"a\tbcd", &7]);
        assert_eq!(table.to_string(), "NAME    N\na\\tbcd  7");
    }
}
