//! `kwokctl stage lint`.

use std::path::PathBuf;

use kwok::internal::stages::Planned;
use kwok::{Error, ErrorKind, Result};
use kwok_api::Diagnostic;
use serde_json::json;

use super::{BuiltIn, Format, counted};
use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Stage files or kustomization directories, checked together with those of --config; `-` is stdin
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    built_in: BuiltIn,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    #[arg(
        short,
        long,
        value_enum,
        default_value = "text",
        help = "How to print the findings"
    )]
    output: Format,
}

pub(super) fn run(args: &Args, context: &Context) -> Result<()> {
    let planned = Planned::new(&context.environment, &args.files, &args.built_in.stages)?;
    if planned.documents.is_empty() {
        return Err(Error::of(
            ErrorKind::Input,
            "there is no Stage to check; name a file that has one, as in `kwokctl stage lint stages.yaml`",
        ));
    }
    let findings = planned.findings()?;
    match args.output {
        Format::Json => context
            .printer
            .json(&findings.iter().map(as_json).collect()),
        Format::Text => findings
            .iter()
            .for_each(|finding| match finding.is_error() {
                true => context.printer.error(&finding.clone().into()),
                false => context.printer.warn(finding),
            }),
    }
    let errors = findings.iter().filter(|finding| finding.is_error()).count();
    let (stages, warnings) = (
        counted(planned.documents.len(), "stage"),
        counted(findings.len() - errors, "warning"),
    );
    let summary = format!("{stages} checked: {}, {warnings}", counted(errors, "error"));
    if errors > 0 || args.strict && !findings.is_empty() {
        return Err(Error::of(ErrorKind::Input, summary));
    }
    context.printer.info(summary);
    Ok(())
}

fn as_json(finding: &Diagnostic) -> serde_json::Value {
    json!({
        "severity": if finding.is_error() { "error" } else { "warning" },
        "file": finding.label(),
        "line": finding.line(),
        "field": finding.path(),
        "message": finding.message(),
        "hint": finding.hint_text(),
    })
}
