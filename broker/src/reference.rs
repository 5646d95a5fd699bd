//! Writes `docs/flags.md` from the commands' help. `tests/run regenerate` stores it.

use std::path::Path;
use std::{env, fs};

use clap::{Arg, Command, CommandFactory};

const INTRODUCTION: &str = "# Commands and flags

<!-- Generated from the help of each command. Do not edit. -->

This page has what `guichet COMMAND --help` prints, and [another](cli.md) shows how to use the commands.
A flag can also be set by the environment variable beside it. Arguments without a description are under [Common arguments](#common-arguments).
";
/// The least that make a set of flags, and the fewest commands that make one flag common.
const MIN_SHARED: usize = 3;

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
    item: String,
}

fn one_line(text: impl ToString) -> String {
    Vec::from_iter(text.to_string().split_whitespace()).join(" ")
}

fn flag(argument: &Arg) -> Flag {
    let short = argument.get_short().map(|it| format!("-{it}, ")).unwrap_or_default();
    let variable = argument.get_env().map(|it| format!(", `{}`", it.display())).unwrap_or_default();
    let help = one_line(argument.get_long_help().or(argument.get_help()).unwrap_or_default());
    let takes_value = argument.get_action().takes_values();
    let default = argument.get_default_values().first().filter(|_| takes_value);
    let default = default.map(|it| format!(" [default: `{}`]", it.display())).unwrap_or_default();
    let choices = argument.get_possible_values().into_iter().filter(|_| takes_value);
    let choices = Vec::from_iter(choices.map(|it| format!("`{}`", it.get_name()))).join(", ");
    let parts = [format!("`{short}{argument}`{variable}"), help, choices];
    let parts = Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty()));
    Flag {
        name: argument.get_long().map_or(argument.to_string(), |it| format!("--{it}")),
        heading: argument.get_help_heading().map(Into::into),
        item: format!("- {}{default}\n", parts.join(": ")),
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

/// What several commands have, and so is described once.
struct Shared<'a> {
    /// The flags of a set belong to the same commands.
    sets: Vec<Vec<&'a Flag>>,
    /// No two have the same name.
    common: Vec<&'a Flag>,
}

impl<'a> Shared<'a> {
    fn of(commands: &'a [Described]) -> Self {
        let owners = |flag: &Flag| {
            Vec::from_iter(commands.iter().filter(|it| it.flags.contains(flag)).map(|it| &it.name))
        };
        let all = || commands.iter().flat_map(|it| &it.flags);
        let mut sets = Vec::<Vec<&Flag>>::new();
        for flag in all().filter(|it| it.name.starts_with("--")) {
            match sets.iter_mut().find(|it| owners(it[0]) == owners(flag)) {
                Some(set) if set.contains(&flag) => {}
                Some(set) => set.push(flag),
                None => sets.push(vec![flag]),
            }
        }
        sets.retain(|it| owners(it[0]).len() > 1 && it.len() >= MIN_SHARED);
        let mut common = Vec::from_iter(all().filter(|it| owners(it).len() >= MIN_SHARED));
        common.retain(|flag| !sets.iter().any(|it| it.contains(flag)));
        common.sort_by_key(|it| (&it.name, std::cmp::Reverse(owners(it).len())));
        common.dedup_by_key(|it| &it.name);
        Self { sets, common }
    }

    /// `None` for a flag that is a command's own.
    fn mention(&self, flag: &Flag) -> Option<String> {
        let set = self.sets.iter().find(|it| it.contains(&flag));
        let set = set.map(|it| format!("the [`{0}` set](#the-{0}-set)", it[0].name));
        set.or_else(|| self.common.contains(&flag).then(|| format!("`{}`", flag.name)))
    }
}

fn section<'a>(heading: &str, text: &str, flags: impl IntoIterator<Item = &'a Flag>) -> String {
    let items = String::from_iter(flags.into_iter().map(|it| &*it.item));
    let parts = [&*format!("## {heading}"), text, items.trim_end()].map(str::to_owned);
    String::from_iter(parts.iter().filter(|it| !it.is_empty()).map(|it| format!("\n{it}\n")))
}

fn page() -> String {
    let mut root = crate::Command::command();
    root.build();
    let commands = describe("", &root);
    let (shared, mut page) = (Shared::of(&commands), INTRODUCTION.to_owned());
    for Described { name, about, flags } in &commands {
        let mut mentions = Vec::new();
        for mention in flags.iter().filter_map(|it| shared.mention(it)) {
            if !mentions.contains(&mention) {
                mentions.push(mention);
            }
        }
        let mut text = format!("{}.", about.trim_end_matches('.'));
        if !mentions.is_empty() {
            text += &format!(" It takes {}.", mentions.join(", "));
        }
        page += &section(name, &text, flags.iter().filter(|it| shared.mention(it).is_none()));
    }
    page += &section("Common arguments", "", shared.common);
    for set in shared.sets {
        page += &section(&format!("The `{}` set", set[0].name), "", set);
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
