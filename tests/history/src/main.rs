//! Reads a history from standard input, one JSON event a line, and prints each broken promise.

use std::process::ExitCode;

fn main() -> Result<ExitCode, serde_json::Error> {
    let events = serde_json::Deserializer::from_reader(std::io::stdin().lock()).into_iter();
    let broken = guichet_history::check(&events.collect::<Result<Vec<_>, _>>()?);
    broken.iter().for_each(|promise| println!("{promise}"));
    Ok(if broken.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
