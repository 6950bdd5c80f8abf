//! `kwokctl time`

use std::ffi::OsString;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;
use kwok::{Advance, Clock, ErrorKind, Result};
use kwok_api::duration;
use serde_json::json;

use super::wrapped;
use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// The format to print the time, its offset and the members in
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    output: String,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Skip ahead step by step, and return with the cluster settled
    Advance {
        /// How far, such as 90s or 24h
        #[arg(value_name = "DURATION", value_parser = duration::parse, allow_hyphen_values = true)]
        length: Duration,
        #[command(flatten)]
        manner: Manner,
    },
    /// Keep skipping until interrupted
    Run(Manner),
    /// Run a program as a member of the clock
    Exec(Program),
    /// Run a program, and let nobody skip until it ends
    Hold(Program),
}

#[derive(clap::Args)]
struct Manner {
    /// The length of each skip; a timer fires up to one step late
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration::parse)]
    step: Duration,
    /// Go at most this many times as fast as real time [default: as fast as the members allow]
    #[arg(long, value_name = "TIMES")]
    speed: Option<f64>,
    /// Stop once this holds, and fail if it never does: KIND/NAME: and then condition=TYPE[=STATUS], jsonpath={PATH}[=VALUE], create or delete
    #[arg(long, value_name = "GOAL")]
    until: Option<String>,
    /// The namespace of that object
    #[arg(
        short,
        long,
        value_name = "NAME",
        default_value = "default",
        requires = "until"
    )]
    namespace: String,
}

#[derive(clap::Args)]
struct Program {
    /// The program; it gets this command's process id, and KUBECONFIG unless that is set
    #[arg(value_name = "PROGRAM")]
    program: OsString,
    /// Passed on unchanged, after `--`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let cluster = context.existing().await?;
    let clock = match cluster.clock() {
        Err(error) if error.kind() == ErrorKind::Unsupported && args.action.is_none() => None,
        clock => Some(clock?),
    };
    match (args.action, &clock) {
        (Some(Action::Advance { length, manner }), Some(clock)) => {
            advance(clock, Some(length), manner, context).await?;
        }
        (Some(Action::Run(manner)), Some(clock)) => advance(clock, None, manner, context).await?,
        (Some(Action::Exec(program)), Some(clock)) => {
            return replace_with(clock.command(&program.program)?, program, context);
        }
        (Some(Action::Hold(program)), Some(clock)) => {
            match context.dry_run {
                true => context.printer.comment("Hold the clock during"),
                false => clock.hold_for(&program.program)?,
            }
            return replace_with(Command::new(&program.program), program, context);
        }
        _ => return show(clock.as_ref(), &args.output, context),
    }
    match args.output.as_str() {
        "json" => show(clock.as_ref(), "json", context),
        _ => Ok(()),
    }
}

fn replace_with(mut command: Command, program: Program, context: &Context) -> Result<()> {
    if std::env::var_os("KUBECONFIG").is_none_or(|files| files.is_empty()) {
        command.env("KUBECONFIG", context.cluster.kubeconfig_path());
    }
    wrapped::replace_with(command, wrapped::Args { args: program.args }, context)
}

async fn advance(
    clock: &Clock,
    length: Option<Duration>,
    manner: Manner,
    context: &Context,
) -> Result<()> {
    let mut advance = length.map_or_else(Advance::endless, Advance::by);
    advance = advance.step(manner.step).namespace(manner.namespace);
    advance = manner.speed.into_iter().fold(advance, Advance::speed);
    advance = manner.until.into_iter().fold(advance, Advance::until);
    if context.dry_run {
        advance.check(clock.offset())?;
        let length = length.map_or("until interrupted".to_owned(), duration::format);
        let step = duration::format(manner.step);
        context
            .printer
            .comment(format_args!("Skip {length}, in steps of {step}"));
        return Ok(());
    }
    let (began, offset) = (Instant::now(), clock.offset());
    clock.advance(advance).await?;
    let (took, skipped) = (began.elapsed(), clock.offset() - offset);
    context.printer.info(format_args!(
        "Skipped {} in {took:.1?}, {:.0} times real time. It is {:.0}",
        duration::format(skipped),
        (skipped + took).div_duration_f64(took),
        timestamp(clock.now()),
    ));
    Ok(())
}

fn timestamp(time: SystemTime) -> Timestamp {
    time.try_into().unwrap_or_default()
}

/// With no clock, the real time.
fn show(clock: Option<&Clock>, output: &str, context: &Context) -> Result<()> {
    let now = timestamp(clock.map_or_else(SystemTime::now, Clock::now));
    let offset = clock.map(Clock::offset).unwrap_or_default();
    let members = clock.map(Clock::members).transpose()?.unwrap_or_default();
    let printer = &context.printer;
    if output == "json" {
        let members = members
            .iter()
            .map(|it| json!({"name": it.name, "pid": it.pid}));
        printer.json(&json!({
            "now": format!("{now:.3}"),
            "offsetSeconds": match offset.subsec_nanos() {
                0 => json!(offset.as_secs()),
                _ => json!(offset.as_secs_f64()),
            },
            "members": members.collect::<Vec<_>>(),
        }));
        return Ok(());
    }
    if clock.is_none() {
        printer.data(format!("{now:.0}, on the real clock\n"));
        return Ok(());
    }
    let ahead = duration::format(Duration::from_secs(offset.as_secs()));
    printer.data(format!("{now:.0}, {ahead} ahead\n\n"));
    let rows: Vec<_> = members
        .into_iter()
        .map(|it| [it.name, it.pid.to_string()])
        .collect();
    printer.table(["MEMBER", "PID"], &rows);
    Ok(())
}
