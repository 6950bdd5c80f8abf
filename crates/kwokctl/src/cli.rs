//! The command line, with the conventions of Go programs that scripts rely on.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches};

use crate::commands::Command;
use crate::context::Global;

/// Creates and manages simulated Kubernetes clusters: a real control plane, and no kubelets
#[derive(clap::Parser)]
#[command(name = "kwokctl", version = kwok_sim::version(), after_help = "Start with: kwokctl create cluster --nodes 3")]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) global: Global,
}

impl Cli {
    /// On `Err`, help or a complaint has been printed.
    pub(crate) fn from_args(args: Vec<OsString>) -> Result<Self, ExitCode> {
        let matches = Self::tree().try_get_matches_from(rearranged(args));
        matches
            .and_then(|matches| Self::from_arg_matches(&matches))
            .map_err(|error| {
                if error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
                    crate::printer::write_stdout(&error.to_string());
                    return ExitCode::SUCCESS;
                }
                // With nowhere to print, the exit code still tells.
                let _ = error.print();
                if error.use_stderr() {
                    ExitCode::FAILURE
                } else {
                    ExitCode::SUCCESS
                }
            })
    }

    pub(crate) fn tree() -> clap::Command {
        crate::help::arranged(with_go_conventions(Self::command()))
    }
}

/// Every switch also takes `=true` and `=false`, and a repeated flag keeps its last value.
fn with_go_conventions(command: clap::Command) -> clap::Command {
    let valued = |arg: Arg| {
        arg.action(ArgAction::Set)
            .value_parser(BoolishValueParser::new())
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .value_name("BOOL")
            .hide_possible_values(true)
    };
    let command = command.args_override_self(true).mut_args(|arg| {
        if matches!(arg.get_action(), ArgAction::SetTrue) {
            valued(arg).default_value("false").hide_default_value(true)
        } else if arg.get_value_parser().type_id() == std::any::TypeId::of::<bool>() {
            valued(arg)
        } else {
            arg
        }
    });
    command.mut_subcommands(with_go_conventions)
}

/// Works around two habits of clap: it would take our flags out of kubectl's arguments, and keep only
/// those `--config` flags that follow the last command word.
fn rearranged(mut args: Vec<OsString>) -> Vec<OsString> {
    let mut index = 1;
    while let Some(word) = args.get(index).and_then(|word| word.to_str()) {
        match word {
            "--name" | "-c" | "--config" | "-v" | "--v" => index += 2,
            _ if word.starts_with('-') => index += 1,
            "kubectl" | "etcdctl" => {
                args.insert(index + 1, "--".into());
                return args;
            }
            _ => break,
        }
    }
    let rest = args.split_off(
        args.iter()
            .position(|word| word == "--")
            .unwrap_or(args.len()),
    );
    let (mut others, mut sources, mut words) = (Vec::new(), Vec::new(), args.into_iter());
    while let Some(word) = words.next() {
        match word.as_encoded_bytes() {
            b"-c" | b"--config" => sources.extend([word].into_iter().chain(words.next())),
            joined if joined.starts_with(b"-c") || joined.starts_with(b"--config=") => {
                sources.push(word)
            }
            _ => others.push(word),
        }
    }
    [others, sources, rest].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Cli {
        Cli::from_args(line.split(' ').map(OsString::from).collect()).unwrap()
    }

    #[test]
    fn the_tree_is_consistent() {
        Cli::tree().debug_assert();
    }

    #[test]
    fn every_command_has_a_group_and_an_example_that_parses() {
        fn check(command: &clap::Command, path: &str) {
            if !command.is_subcommand_required_set() {
                let example = crate::help::example(path.trim()).expect(path);
                parse(&example);
                assert!(command.clone().render_help().to_string().contains(&example));
            }
            for inner in command.get_subcommands().filter(|it| !it.is_hide_set()) {
                check(inner, &format!("{path} {}", inner.get_name()));
            }
        }
        let mut tree = Cli::tree();
        check(&tree, "");
        let shown = tree.get_subcommands().filter(|it| !it.is_hide_set());
        let mut shown: Vec<_> = shown.map(|it| it.get_name().to_owned()).collect();
        let mut grouped = crate::help::GROUPS
            .map(|(_, names)| names.split(' ').collect::<Vec<_>>())
            .concat();
        shown.sort();
        grouped.sort();
        assert_eq!(shown, grouped);
        assert!(
            tree.render_help()
                .to_string()
                .contains("Break it:\n  fail ")
        );
    }

    #[test]
    fn wrapped_programs_keep_every_argument() {
        let cli = parse(
            "kwokctl --name kubectl -v=WARN kubectl -v 6 --name x logs -c app --help -- --dry-run",
        );
        let Command::Kubectl(wrapped) = cli.command else {
            panic!("not kubectl")
        };
        assert_eq!(
            wrapped.args,
            [
                "-v",
                "6",
                "--name",
                "x",
                "logs",
                "-c",
                "app",
                "--help",
                "--",
                "--dry-run"
            ]
        );
        assert_eq!(
            (
                cli.global.name.as_str(),
                cli.global.verbosity,
                cli.global.dry_run
            ),
            ("kubectl", 4, false)
        );
        assert!(cli.global.config.is_empty());
    }

    #[test]
    fn flags_follow_go() {
        assert!(parse("kwokctl --dry-run get clusters").global.dry_run);
        assert!(
            !parse("kwokctl get clusters --dry-run --dry-run=false")
                .global
                .dry_run
        );
        assert_eq!(
            parse("kwokctl get clusters -v debug-2").global.verbosity,
            -6
        );
        assert_eq!(parse("kwokctl get clusters -v -4").global.verbosity, -4);
        let sources = parse("kwokctl -c a,b get --config=c clusters -cd -o wide -c -")
            .global
            .config;
        assert_eq!(sources, ["a,b", "c", "d", "-"]);
    }
}
