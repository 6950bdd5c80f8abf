//! jq programs.
//!
//! Selectors run on every watch event, and nearly all are paths with a `select`. Those are
//! evaluated on the JSON in place; any other program goes to jaq.

mod compare;
mod convert;
#[cfg(test)]
mod cost_tests;
mod direct;
mod general;
mod library;
mod meter;
mod natives;
mod operators;
mod rewrite;
mod run;
mod search;
#[cfg(test)]
mod tests;
mod value;

use std::fmt;

use jaq_core::load::{Lexer, Parser, parse::Term};
use jiff::Timestamp;
use serde_json::Value;

use crate::Subject;
use crate::error::{Error, Result, bail, one_line};
use crate::limits::{MAX_SIZE, check_program_length, check_size, json_size, on_large_stack};

/// A compiled jq program. It cannot read the environment, write anywhere or end the process.
pub struct Program {
    source: String,
    form: Form,
}

enum Form {
    Direct(direct::Filter),
    General(general::Filter),
}

/// Why a run gave no result. Most are an absent list, which is routine, so no text is built for it.
#[doc(hidden)]
pub enum Failure {
    Iterate(&'static str),
    Index(&'static str),
    Other(Error),
}

impl Program {
    pub fn compile(source: &str) -> Result<Self> {
        check_program_length(source)?;
        let form = on_large_stack(|| {
            let term = parse(source)?;
            match direct::Filter::new(&term) {
                Some(filter) => Ok(Form::Direct(filter)),
                None => general::Filter::new(term, source).map(Form::General),
            }
        })?;
        Ok(Self {
            source: source.to_owned(),
            form,
        })
    }

    /// All the outputs. `now` is what jq's function of that name gives.
    pub fn run(&self, input: &Value, now: Timestamp) -> Result<Vec<Value>> {
        let (mut outputs, mut size) = (Vec::new(), 0);
        self.for_each(&Subject::new(input), now, &mut |output| {
            if size <= MAX_SIZE {
                size += json_size(output);
                outputs.push(output.clone());
            }
        })?;
        check_size(size).map(|()| outputs)
    }

    #[doc(hidden)]
    pub fn source(&self) -> &str {
        &self.source
    }

    #[doc(hidden)]
    pub fn for_each(
        &self,
        subject: &Subject,
        now: Timestamp,
        emit: &mut dyn FnMut(&Value),
    ) -> Result<(), Failure> {
        match &self.form {
            Form::Direct(filter) => filter.for_each(subject.object(), emit),
            Form::General(filter) => filter
                .run(subject, now)
                .map(|outputs| outputs.iter().for_each(emit))
                .map_err(Failure::Other),
        }
    }
}

/// On one line.
impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&one_line(&self.source))
    }
}

impl Failure {
    pub fn is_limit(&self) -> bool {
        matches!(self, Self::Other(error) if error.is_limit())
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Iterate(found) => Self::new(format!("cannot iterate over {found}")),
            Failure::Index(found) => Self::new(format!("cannot index {found}")),
            Failure::Other(error) => error,
        }
    }
}

fn parse(source: &str) -> Result<Term<&str>> {
    if source.trim().is_empty() {
        bail!("it is empty");
    }
    let expected = |what: &str, found: &str| match found.split_whitespace().next() {
        Some(word) => {
            let before = &source[..jaq_core::load::span(source, found).start];
            Error::new(format!("expected {what}, found `{word}`"))
                .at_line(1 + before.matches('\n').count())
        }
        None => Error::new(format!("expected {what} at the end"))
            .at_line(source.trim_end().lines().count()),
    };
    let tokens = Lexer::new(source)
        .lex()
        .map_err(|errors| expected(errors[0].0.as_str(), errors[0].1))?;
    let term = Parser::new(&tokens).parse(|parser| parser.term());
    term.map_err(|errors| {
        expected(
            errors[0].0.as_str(),
            errors[0].1.map_or("", |token| token.0),
        )
    })
}

#[doc(hidden)]
pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}
