//! Command-line flags that come from a table of options, so that an option is defined once.

use std::marker::PhantomData;
use std::str::FromStr;

use clap::{Arg, ArgMatches, Command};

/// Options of a configuration file, some of which also have a flag.
pub trait HasFlags {
    fn flags() -> Vec<Arg>;

    /// Sets the options whose flags were given.
    fn take_flags(&mut self, matches: &ArgMatches);
}

/// The flags of `O`, to flatten into a program's arguments.
#[derive(Clone, Debug)]
pub struct Flags<O>(ArgMatches, PhantomData<O>);

impl<O: HasFlags> Flags<O> {
    /// `options`, with the flags that were given on top.
    pub fn over(&self, mut options: O) -> O {
        options.take_flags(&self.0);
        options
    }
}

impl<O: HasFlags> clap::Args for Flags<O> {
    fn augment_args(command: Command) -> Command {
        command.args(O::flags())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<O> clap::FromArgMatches for Flags<O> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone(), PhantomData))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.clone_from(matches);
        Ok(())
    }
}

/// The flag that is named after a field. One with no help is hidden.
pub(crate) fn named_after(field: &'static str, value_name: &'static str, help: &str) -> Arg {
    Arg::new(field)
        .long(field.replace('_', "-"))
        .value_name(value_name)
        .help(help.to_owned())
        .hide(help.is_empty())
}

/// A value that may be empty, as in `--node-port=`, which manifests write for "not set".
#[derive(Clone, Debug)]
pub struct OrEmpty<T>(Option<T>);

impl<T: FromStr> FromStr for OrEmpty<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        Some(text)
            .filter(|text| !text.is_empty())
            .map(str::parse)
            .transpose()
            .map(Self)
    }
}

pub fn given<T: Clone>(flag: &Option<OrEmpty<T>>) -> Option<T> {
    flag.as_ref()?.0.clone()
}

pub fn listed<T: Clone>(flag: &[OrEmpty<T>]) -> Vec<T> {
    flag.iter().filter_map(|item| item.0.clone()).collect()
}

/// Go's spellings.
pub fn boolean(text: &str) -> Result<OrEmpty<bool>, &'static str> {
    match text {
        "" => Ok(OrEmpty(None)),
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(OrEmpty(Some(true))),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(OrEmpty(Some(false))),
        _ => Err("write true or false"),
    }
}
