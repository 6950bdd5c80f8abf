//! Fails when a released command, flag, alias or choice goes, hidden ones included.

use std::collections::BTreeSet;

use clap::{Args, Command};

use crate::cli::Cli;

/// Add today's lines to it at each release. Never take one out.
const RELEASED: &str = include_str!("released_flags.txt");

fn describe(command: &Command, path: &str, lines: &mut BTreeSet<String>) {
    lines.insert(path.to_owned());
    for arg in command.get_arguments() {
        let longs = arg
            .get_long()
            .into_iter()
            .chain(arg.get_all_aliases().unwrap_or_default());
        let shorts = arg
            .get_short()
            .into_iter()
            .chain(arg.get_all_short_aliases().unwrap_or_default());
        let mut names: Vec<String> = longs.map(|long| format!("--{long}")).collect();
        names.extend(shorts.map(|short| format!("-{short}")));
        names.extend(arg.get_index().map(|index| format!("${index}")));
        let values = arg.get_num_args().unwrap_or_default();
        // A global flag is told once, at the top.
        for name in names
            .iter()
            .filter(|_| !arg.is_global_set() || !path.contains(' '))
        {
            let scope = if arg.is_global_set() { " *" } else { "" };
            let mut add = |rest: &str| lines.insert(format!("{path}{scope} {name}{rest}"));
            if values.min_values() == 0 && !arg.is_positional() {
                add("");
            }
            let choices = arg.get_possible_values();
            if values.takes_values() {
                add("=…");
            }
            for choice in choices
                .iter()
                .filter(|_| !arg.is_hide_possible_values_set())
            {
                add(&format!("={}", choice.get_name()));
            }
        }
    }
    for inner in command
        .get_subcommands()
        .filter(|inner| inner.get_name() != "help")
    {
        for name in std::iter::once(inner.get_name()).chain(inner.get_all_aliases()) {
            describe(inner, &format!("{path} {name}"), lines);
        }
    }
}

#[test]
fn no_released_command_or_flag_has_gone() {
    let mut today = BTreeSet::new();
    for mut command in [
        Cli::tree(),
        kwok_sim::Args::augment_args(Command::new("kwok")),
    ] {
        command.build();
        describe(&command, command.get_name(), &mut today);
    }
    today.retain(|line| !line.ends_with(" -h") && !line.ends_with(" --help"));
    // Shown by --nocapture, for the next release.
    today.iter().for_each(|line| println!("{line}"));
    let gone: Vec<_> = RELEASED
        .lines()
        .filter(|line| !today.contains(*line))
        .collect();
    assert!(gone.is_empty(), "scripts may rely on {gone:#?}");
}
