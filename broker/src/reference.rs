//! Writes `docs/flags.md` from the commands' help. `tests/run regenerate` stores it.

use std::path::Path;
use std::{env, fs};

use clap::{Arg, Command, CommandFactory};

const INTRODUCTION: &str = "# Commands and flags

<!-- Generated from the help of each command. Do not edit. -->

This page has what `guichet COMMAND --help` prints. [The `guichet` command](cli.md) shows how to use the commands.
A flag can also be set by the environment variable that stands beside it.
";
const TABLE: &str = "\n| Argument | Default | Meaning |\n|---|---|---|\n";
/// Fewer flags are repeated with each command that has them.
const MIN_SHARED_FLAGS: usize = 3;

struct Described {
    name: String,
    about: String,
    flags: Vec<Flag>,
}

#[derive(PartialEq)]
struct Flag {
    name: String,
    /// Tells apart the same flag in two sets.
    heading: Option<String>,
    row: String,
}

/// Flags that the same commands have.
struct Shared<'a> {
    commands: Vec<&'a str>,
    flags: Vec<&'a Flag>,
}

impl Shared<'_> {
    fn link(&self) -> String {
        format!("[`{0}` and related flags](#{0}-and-related-flags)", self.flags[0].name)
    }
}

fn one_line(text: impl ToString) -> String {
    Vec::from_iter(text.to_string().split_whitespace()).join(" ")
}

fn flag(argument: &Arg) -> Flag {
    let short = argument.get_short().map(|it| format!("-{it}, ")).unwrap_or_default();
    let variable = argument.get_env().map(|it| format!(", `{}`", it.display())).unwrap_or_default();
    let help = one_line(argument.get_long_help().or(argument.get_help()).unwrap_or_default());
    let takes_value = argument.get_action().takes_values();
    let defaults = argument.get_default_values().iter().filter(|_| takes_value);
    let default = Vec::from_iter(defaults.map(|it| format!("`{}`", it.display()))).join(", ");
    let choices = argument.get_possible_values().into_iter().filter(|_| takes_value);
    let choices = Vec::from_iter(choices.map(|it| format!("`{}`", it.get_name()))).join(", ");
    let meaning = Vec::from_iter([help, choices].into_iter().filter(|it| !it.is_empty()));
    let cells = [format!("`{short}{argument}`{variable}"), default, meaning.join(": ")];
    Flag {
        name: format!("--{}", argument.get_long().unwrap_or_default()),
        heading: argument.get_help_heading().map(Into::into),
        row: format!("| {} |\n", cells.map(|it| it.replace('|', "\\|")).join(" | ")),
    }
}

fn describe(prefix: &str, parent: &Command) -> Vec<Described> {
    let each = |command: &Command| {
        let name = format!("{prefix}{}", command.get_name());
        if command.has_subcommands() {
            return describe(&format!("{name} "), command);
        }
        let arguments = command.get_arguments().filter(|it| it.get_id() != "help");
        let about = one_line(command.get_long_about().or(command.get_about()).unwrap());
        vec![Described { name, about, flags: arguments.map(flag).collect() }]
    };
    parent.get_subcommands().filter(|it| it.get_name() != "help").flat_map(each).collect()
}

fn shared_flags(commands: &[Described]) -> Vec<Shared<'_>> {
    let mut sets = Vec::<Shared<'_>>::new();
    for flag in commands.iter().flat_map(|it| &it.flags).filter(|it| it.name != "--") {
        let owners = commands.iter().filter(|it| it.flags.contains(flag));
        let owners = Vec::from_iter(owners.map(|it| &*it.name));
        match sets.iter_mut().find(|it| it.commands == owners) {
            Some(set) if set.flags.contains(&flag) => {}
            Some(set) => set.flags.push(flag),
            None => sets.push(Shared { commands: owners, flags: vec![flag] }),
        }
    }
    sets.retain(|it| it.commands.len() > 1 && it.flags.len() >= MIN_SHARED_FLAGS);
    sets
}

fn table<'a>(flags: impl Iterator<Item = &'a Flag>) -> String {
    let rows = String::from_iter(flags.map(|it| &*it.row));
    if rows.is_empty() { rows } else { format!("{TABLE}{rows}") }
}

fn page() -> String {
    let mut root = crate::Command::command();
    root.build();
    let commands = describe("", &root);
    let (shared, mut page) = (shared_flags(&commands), INTRODUCTION.to_owned());
    for Described { name, about, flags } in &commands {
        page += &format!("\n## {name}\n\n{}.", about.trim_end_matches('.'));
        let sets = shared.iter().filter(|it| it.commands.contains(&&**name));
        let links = Vec::from_iter(sets.map(Shared::link));
        if !links.is_empty() {
            page += &format!(" It takes {}.", links.join(", and "));
        }
        page += "\n";
        page +=
            &table(flags.iter().filter(|flag| !shared.iter().any(|it| it.flags.contains(flag))));
    }
    for Shared { flags, .. } in shared {
        page += &format!("\n## `{}` and related flags\n", flags[0].name);
        page += &table(flags.into_iter());
    }
    page
}

#[test]
fn generated_flags_match_the_help() {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/flags.md");
    if env::var_os("GUICHET_REGENERATE").is_some() {
        fs::write(&file, page()).unwrap();
    }
    let is_current = fs::read_to_string(file).unwrap() == page();
    assert!(is_current, "docs/flags.md is out of date: run tests/run regenerate");
}
