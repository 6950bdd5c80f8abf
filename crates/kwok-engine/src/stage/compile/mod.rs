//! Checks a Stage document and compiles everything in it.

mod steps;

use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use kwok_api::{Diagnostic, Document, stage as api};
use kwok_lang::cel;
use kwok_lang::did_you_mean;
use kwok_lang::schema::Schema;

use super::Stage;
use super::action::Action;
use super::selector::{Operator, Requirement};
use super::source::Source;
use super::timing::{Delay, Weight, jitter_below_duration};
use crate::{Error, ResourceRef, host, jq};

type Result<T> = std::result::Result<T, Diagnostic>;

/// How a stage's expressions and templates see the world.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Dialect {
    Live,
    /// Every kind is untyped, and the caller supplies the functions named here.
    Placeholders(&'static [&'static str]),
}

struct Compiler<'a> {
    document: &'a Document,
    resource: ResourceRef,
    schema: Option<&'static Schema>,
    functions: &'static [&'static str],
    warnings: Vec<Diagnostic>,
    actions: Vec<Action>,
}

pub(super) fn stage(document: &Document, dialect: Dialect) -> Result<(Stage, Vec<Diagnostic>)> {
    let (api::Stage { spec, .. }, unknown_fields) = document.decode()?;
    let resource = ResourceRef::new(&spec.resource_ref.api_group, &spec.resource_ref.kind);
    let (schema, functions) = match dialect {
        Dialect::Live => (resource.schema(), host::function_names(&resource)),
        Dialect::Placeholders(functions) => (None, functions),
    };
    let mut compiler = Compiler {
        document,
        resource,
        schema,
        functions,
        warnings: Vec::new(),
        actions: Vec::new(),
    };

    for field in unknown_fields {
        let (path, nearest) = (field.path, field.nearest);
        let hint = nearest
            .map(|name| format!("; did you mean `{name}`?"))
            .unwrap_or_default();
        if path.starts_with("spec.selector.") {
            let error = compiler.error(&path, format_args!("unknown field `{path}`{hint}"));
            return Err(error.hint(
                "correct or remove it; if it were ignored, the stage would match more objects",
            ));
        }
        compiler.warn(
            &path,
            format_args!("unknown field `{path}` is ignored{hint}"),
        );
    }
    if document.name().is_empty() {
        return Err(document.error("metadata", "the stage has no metadata.name"));
    }
    compiler.check_resource()?;

    let selector = compiler.selector(spec.selector.as_ref())?;
    let weight = Weight {
        fallback: compiler.non_negative("spec.weight", spec.weight)?,
        source: compiler.source("spec.weightFrom", spec.weight_from.as_ref())?,
    };
    let delay = spec
        .delay
        .as_ref()
        .map(|delay| compiler.delay(delay))
        .transpose()?;
    match &spec.next {
        Some(next) if spec.steps.is_empty() => compiler.next(next)?,
        _ => compiler.steps(&spec.steps)?,
    }
    let kubelet = compiler.kubelet(&spec)?;

    let mut hasher = DefaultHasher::new();
    (document.name(), &document.value["spec"]).hash(&mut hasher);
    let stage = Stage {
        name: document.name().to_owned(),
        resource: compiler.resource,
        selector,
        weight,
        delay,
        actions: compiler.actions,
        kubelet,
        immediate_next: spec.immediate_next_stage,
        content_hash: hasher.finish(),
        set: None,
        document: document.clone(),
    };
    Ok((stage, compiler.warnings))
}

impl Compiler<'_> {
    fn error(&self, path: &str, message: impl Display) -> Diagnostic {
        self.document
            .error(path, format!("stage {}: {message}", self.document.name()))
    }

    fn warn(&mut self, path: &str, message: impl Display) {
        self.warnings.push(
            self.document
                .warning(path, format!("stage {}: {message}", self.document.name())),
        );
    }

    fn check_resource(&mut self) -> Result<()> {
        let ResourceRef { api_version, kind } = self.resource.clone();
        if kind.is_empty() {
            return Err(self
                .error("spec.resourceRef", "spec.resourceRef.kind is missing")
                .hint("for pods, write `kind: Pod`"));
        }
        if api_version != "v1" && !api_version.contains('/') {
            let message = format!(
                "apiGroup `{api_version}` has no version, so no object has it; write it as in `apps/v1`"
            );
            self.warn("spec.resourceRef.apiGroup", message);
        }
        if kind.starts_with(char::is_lowercase) {
            self.warn(
                "spec.resourceRef.kind",
                format_args!("no object has the kind `{kind}`; write it as in `Pod`"),
            );
        }
        Ok(())
    }

    fn non_negative(&self, path: &str, number: i64) -> Result<u64> {
        u64::try_from(number).map_err(|_| {
            self.error(
                path,
                format_args!("{path} is {number}, but cannot be negative"),
            )
        })
    }

    fn one_of<T: Copy>(
        &self,
        path: &str,
        what: &str,
        name: &str,
        choices: &[(&str, T)],
    ) -> Result<T> {
        let names = || choices.iter().map(|(name, _)| *name);
        choices
            .iter()
            .find(|(choice, _)| *choice == name)
            .map(|(_, value)| *value)
            .ok_or_else(|| {
                let message = match name {
                    "" => format!("the {what} is missing"),
                    _ => format!("unknown {what} `{name}`{}", did_you_mean(name, names())),
                };
                self.error(path, message).hint(format!(
                    "use one of {}",
                    names().collect::<Vec<_>>().join(", ")
                ))
            })
    }

    fn program_error(&self, path: &str, language: &str, error: &Error) -> Diagnostic {
        let message = format!(
            "stage {}: invalid {language}: {}",
            self.document.name(),
            error.message()
        );
        self.document
            .error_in_text(path, error.line().unwrap_or(1), message)
    }

    fn jq(&self, path: &str, source: &str) -> Result<jq::Program> {
        jq::Program::compile(source).map_err(|error| self.program_error(path, "jq program", &error))
    }

    fn cel(&self, path: &str, source: &str) -> Result<cel::Program> {
        cel::Program::for_stage(source, self.schema)
            .map_err(|error| self.program_error(path, "CEL expression", &error))
    }

    fn selector(&mut self, selector: Option<&api::Selector>) -> Result<Option<Vec<Requirement>>> {
        let Some(selector) = selector else {
            self.warn(
                "spec",
                "it has no selector, so it never runs; `selector: {}` matches every object",
            );
            return Ok(None);
        };
        let mut requirements = Vec::new();
        for (map, pairs) in [
            ("labels", &selector.match_labels),
            ("annotations", &selector.match_annotations),
        ] {
            let pair = |(key, value): (&String, &String)| Requirement::Pair {
                map,
                key: key.clone(),
                value: value.clone(),
            };
            requirements.extend(pairs.iter().map(pair));
        }
        for (index, item) in selector.match_expressions.iter().enumerate() {
            let path = format!("spec.selector.matchExpressions[{index}]");
            requirements.push(match (&item.jq, &item.cel) {
                (Some(jq), _) => {
                    self.jq_requirement(&format!("{path}.jq"), &jq.key, &jq.operator, &jq.values)?
                }
                _ if !item.key.is_empty() => {
                    self.jq_requirement(&path, &item.key, &item.operator, &item.values)?
                }
                (_, Some(cel)) => {
                    let path = format!("{path}.cel.expression");
                    let program = self.cel(&path, &cel.expression)?;
                    if let Some(found) = program.result_type().filter(|name| *name != "bool") {
                        return Err(self.error(
                            &path,
                            format_args!(
                                "the expression gives {found}, but a selector needs a bool"
                            ),
                        ));
                    }
                    Requirement::Cel(program)
                }
                _ => {
                    return Err(
                        self.error(&path, "the requirement has none of `key`, `jq` and `cel`")
                    );
                }
            });
        }
        // CEL goes last, so that earlier requirements can keep it from objects on which it would fail.
        requirements.sort_by_key(|requirement| matches!(requirement, Requirement::Cel(_)));
        Ok(Some(requirements))
    }

    fn jq_requirement(
        &self,
        path: &str,
        key: &str,
        operator: &str,
        values: &[String],
    ) -> Result<Requirement> {
        let program = self.jq(&format!("{path}.key"), key)?;
        let operator_path = format!("{path}.operator");
        let operator = self.one_of(&operator_path, "operator", operator, &Operator::NAMES)?;
        match (operator.takes_values(), values.is_empty()) {
            (true, true) => Err(self.error(
                &operator_path,
                format_args!("{operator:?} needs at least one of `values`"),
            )),
            (false, false) => Err(self.error(
                &format!("{path}.values"),
                format_args!("{operator:?} takes no `values`"),
            )),
            _ => Ok(Requirement::Jq {
                program,
                operator,
                values: values.to_vec(),
            }),
        }
    }

    fn source(&self, path: &str, source: Option<&api::Source>) -> Result<Option<Source>> {
        let Some(source) = source else {
            return Ok(None);
        };
        Ok(Some(match (&source.cel, &source.jq) {
            (Some(cel), _) => {
                Source::Cel(self.cel(&format!("{path}.cel.expression"), &cel.expression)?)
            }
            (_, Some(jq)) => Source::Jq(self.jq(&format!("{path}.jq.expression"), &jq.expression)?),
            _ if source.expression_from.is_empty() => return Ok(None),
            _ => Source::Jq(self.jq(&format!("{path}.expressionFrom"), &source.expression_from)?),
        }))
    }

    fn delay(&mut self, delay: &api::Delay) -> Result<Delay> {
        const JITTER: &str = "spec.delay.jitterDurationMilliseconds";
        const LONGEST: Duration = Duration::from_nanos(i64::MAX.unsigned_abs());
        let milliseconds =
            |path, number| Ok(Duration::from_millis(self.non_negative(path, number)?).min(LONGEST));
        let delay = Delay {
            duration: milliseconds(
                "spec.delay.durationMilliseconds",
                delay.duration_milliseconds.unwrap_or(0),
            )?,
            jitter: delay
                .jitter_duration_milliseconds
                .map(|number| milliseconds(JITTER, number))
                .transpose()?,
            duration_from: self.source("spec.delay.durationFrom", delay.duration_from.as_ref())?,
            jitter_from: self.source(
                "spec.delay.jitterDurationFrom",
                delay.jitter_duration_from.as_ref(),
            )?,
        };
        match delay.jitter {
            Some(jitter) if jitter < delay.duration => {
                let sum = (delay.duration + jitter).as_millis();
                let message = format!(
                    "stage {}: {}",
                    self.document.name(),
                    jitter_below_duration(delay.duration, jitter)
                );
                let hint = format!(
                    "to wait up to that much longer, write `jitterDurationMilliseconds: {sum}`"
                );
                self.warnings
                    .push(self.document.warning(JITTER, message).hint(hint));
            }
            Some(jitter)
                if jitter == delay.duration
                    && !jitter.is_zero()
                    && delay.duration_from.is_none() =>
            {
                self.warn(JITTER, "the jitter is the upper bound of the wait and equals the duration, so it has no effect");
            }
            _ => {}
        }
        Ok(delay)
    }
}
