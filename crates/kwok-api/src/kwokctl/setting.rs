//! How each type of option is read from a variable and from a flag.

use clap::{Arg, ArgAction, ArgMatches, value_parser};

pub(super) trait Setting: Clone + Send + Sync + 'static {
    fn from_variable(text: &str) -> Option<Self>;

    /// Go programs write zero values for options that are not set.
    fn is_blank(&self) -> bool;

    fn parsed(flag: Arg) -> Arg;

    fn from_flag(matches: &ArgMatches, id: &str) -> Option<Self> {
        matches.get_one(id).cloned()
    }
}

impl Setting for bool {
    fn from_variable(text: &str) -> Option<Self> {
        match text.to_ascii_lowercase().as_str() {
            "1" | "t" | "true" => Some(true),
            "0" | "f" | "false" => Some(false),
            _ => None,
        }
    }

    fn is_blank(&self) -> bool {
        false
    }

    fn parsed(flag: Arg) -> Arg {
        flag.value_parser(value_parser!(bool))
    }
}

impl Setting for String {
    fn from_variable(text: &str) -> Option<Self> {
        Some(text.to_owned())
    }

    fn is_blank(&self) -> bool {
        self.is_empty()
    }

    fn parsed(flag: Arg) -> Arg {
        flag
    }

    /// An empty value means that the flag was not given, as when a script's variable is unset.
    fn from_flag(matches: &ArgMatches, id: &str) -> Option<Self> {
        let text = matches.get_one::<Self>(id);
        text.filter(|text| !text.is_empty()).cloned()
    }
}

impl Setting for Vec<String> {
    fn from_variable(text: &str) -> Option<Self> {
        Some(text.split(',').map(str::to_owned).collect())
    }

    fn is_blank(&self) -> bool {
        self.is_empty()
    }

    fn parsed(flag: Arg) -> Arg {
        flag.action(ArgAction::Append).value_delimiter(',')
    }

    fn from_flag(matches: &ArgMatches, id: &str) -> Option<Self> {
        let items = matches.get_many::<String>(id)?;
        Some(items.filter(|item| !item.is_empty()).cloned().collect())
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Setting for $type {
            fn from_variable(text: &str) -> Option<Self> {
                text.parse().ok()
            }

            fn is_blank(&self) -> bool {
                *self == Self::default()
            }

            fn parsed(flag: Arg) -> Arg {
                flag.value_parser(value_parser!($type))
            }
        }
    )*};
}
numbers!(u16, u64, f64);
