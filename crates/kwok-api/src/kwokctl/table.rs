//! A table of options: each row gives a field of the file, a variable and a flag.

use serde_json::Value;

/// One row of the options reference.
#[derive(Clone, Copy, Debug)]
pub struct OptionInfo {
    pub field: &'static str,
    /// Without its `KWOK_` prefix.
    pub variable: Option<&'static str>,
    /// Absent for the options that are accepted for add-ons and platforms that we lack.
    pub meaning: Option<&'static str>,
}

/// The groups of flags in the help, in their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Heading {
    Cluster,
    Simulation,
    Ports,
    ControlPlane,
    Programs,
}

impl Heading {
    pub(super) fn text(self) -> &'static str {
        match self {
            Self::Cluster => "Cluster",
            Self::Simulation => "Simulation",
            Self::Ports => "Ports",
            Self::ControlPlane => "Control plane",
            Self::Programs => "Programs",
        }
    }
}

/// An option's meaning and default; nothing for one that has no effect.
pub(super) fn help(rows: &[OptionInfo], field: &str, defaults: &Value) -> String {
    let row = rows.iter().find(|row| row.field == field);
    let meaning = row.and_then(|row| row.meaning).unwrap_or_default();
    let meaning = meaning.trim_end_matches('.');
    match defaults.get(field) {
        Some(value) => {
            let value = value.to_string().replace(['"', '[', ']'], "");
            format!("{meaning} [default: {}]", value.replace(',', ", "))
        }
        None => meaning.to_owned(),
    }
}

/// After the struct's name and its defaults, a row is an option's field, type, variable and meaning, and
/// after `=>` the heading and value of its flag of `create cluster`. The flag has the option's name, unless
/// `as` gives another.
macro_rules! options {
    ($(#[$about:meta])* $options:ident, $defaults:expr; $(
        $name:ident $field:literal: $type:ty $(= $variable:literal)? $(, $meaning:literal)?
        $(=> $heading:ident $value:literal $(as $long:literal)?)?;
    )*) => {
        use clap::{Arg, ArgMatches};
        use super::setting::Setting;
        use super::table::{Heading, OptionInfo, help};
        use crate::flags::{HasFlags, named_after};
        use crate::{Error, ErrorKind};

        $(#[$about])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
        #[serde(default)]
        pub struct $options {$(
            $(#[doc = $meaning])?
            #[serde(rename = $field, skip_serializing_if = "Option::is_none")]
            pub $name: Option<$type>,
        )*}

        impl $options {
            pub const REFERENCE: &[OptionInfo] = &[$(OptionInfo {
                field: $field,
                variable: options!(@some $($variable)?),
                meaning: options!(@some $($meaning)?),
            }),*];

            /// These options, with `fallback`'s in place of those that are absent.
            #[must_use]
            pub fn or(self, fallback: Self) -> Self {
                Self { $($name: self.$name.or(fallback.$name)),* }
            }

            /// Sets the option that a file calls `field` from text, as a variable would hold it.
            /// `false` if there is no such option.
            #[doc(hidden)]
            pub fn set(&mut self, field: &str, text: &str) -> Result<bool, Error> {
                let wrong = || Error::of(ErrorKind::Input, format!("{text:?} is no value for {field}"));
                match field {
                    $($field => self.$name = Some(<$type>::from_variable(text).ok_or_else(wrong)?),)*
                    _ => return Ok(false),
                }
                Ok(true)
            }

            /// A file's options with the `KWOK_*` variables on top. Empty and zero values in the file,
            /// and empty or unreadable variables, count as absent.
            #[must_use]
            pub fn with_variables(mut self, variable: impl Fn(&str) -> Option<String>) -> Self {
                $(
                    self.$name.take_if(|value| value.is_blank());
                    $(
                        let text = variable(concat!("KWOK_", $variable)).unwrap_or_default();
                        let value = <$type>::from_variable(text.trim());
                        self.$name = value.filter(|value| !value.is_blank()).or(self.$name);
                    )?
                )*
                self
            }
        }

        #[doc(hidden)]
        impl HasFlags for $options {
            fn flags() -> Vec<Arg> {
                let defaults = serde_json::json!($defaults);
                let mut flags = vec![$($({
                    let flag = named_after(stringify!($name), $value, &help(Self::REFERENCE, $field, &defaults));
                    (Heading::$heading, <$type>::parsed(flag)$(.long($long))?)
                },)?)*];
                flags.sort_by_key(|(heading, _)| *heading);
                let headed = flags.into_iter().map(|(heading, flag)| flag.help_heading(heading.text()));
                headed.collect()
            }

            fn take_flags(&mut self, matches: &ArgMatches) {
                $($(options!(@take self, matches, $name, $type, $value);)?)*
            }
        }
    };
    (@take $options:ident, $matches:ident, $name:ident, $type:ty, $value:literal) => {
        $options.$name = <$type>::from_flag($matches, stringify!($name)).or($options.$name.take());
    };
    (@some) => { None };
    (@some $text:literal) => { Some($text) };
}
pub(super) use options;
