//! `kwokctl stage explain`

use std::fmt::Write;
use std::path::PathBuf;

use jiff::Timestamp;
use kwok::Result;
use kwok::internal::explain::Subject;
use kwok_api::Context as _;
use kwok_sim::Explanation;

use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The object, as in pod/web-0
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// Its namespace
    #[arg(short, long, default_value = "default")]
    namespace: String,
    /// Ask the `kwok` that plays this cluster, in place of a cluster of kwokctl's
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// With --kubeconfig, a node of that simulator to ask through [default: the object's own]
    #[arg(long, value_name = "NODE", requires = "kubeconfig")]
    via: Option<String>,
    /// The format to print in
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    output: String,
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let subject = Subject::new(&args.object, &args.namespace)?;
    let mut now = Timestamp::now();
    let answer = match args.kubeconfig {
        Some(path) => {
            let cluster = context.environment.external(path);
            subject
                .explain_external(&cluster, args.via.as_deref())
                .await?
        }
        None => {
            let answer = subject.explain(&context.cluster).await?;
            now = context.cluster.now()?.try_into().unwrap_or(now);
            answer
        }
    };
    if args.output == "json" {
        context.printer.json(&answer);
        return Ok(());
    }
    const FAILED: &str = "cannot describe the simulator's answer";
    let explanation = serde_json::from_value(answer).context(FAILED)?;
    let text = describe(&explanation, now).context(FAILED)?;
    context.printer.data(text);
    Ok(())
}

fn describe(explanation: &Explanation, now: Timestamp) -> Result<String, std::fmt::Error> {
    let moment = |time: Timestamp| {
        let seconds = time.duration_since(now).as_secs();
        let span =
            kwok_api::duration::format(std::time::Duration::from_secs(seconds.unsigned_abs()));
        if seconds < 0 {
            format!("{time:.0} ({span} ago)")
        } else {
            format!("{time:.0} (in {span})")
        }
    };
    let mut text = String::new();
    match &explanation.unmanaged_because {
        Some(reason) => writeln!(text, "Managed: no, {reason}")?,
        None => writeln!(text, "Managed: yes")?,
    }
    if explanation.busy {
        writeln!(text, "Now: a write is queued or under way")?;
    }
    if let Some(waiting) = &explanation.waiting {
        writeln!(
            text,
            "Waiting: stage {} until {}",
            waiting.stage,
            moment(waiting.until)
        )?;
    } else if let Some(next) = explanation.next_look {
        writeln!(text, "Waiting: until {}", moment(next))?;
    } else if explanation.managed && !explanation.busy && explanation.waits_for.is_empty() {
        writeln!(
            text,
            "Waiting: for the object or the stages to change; nothing is due"
        )?;
    }
    for reason in &explanation.waits_for {
        writeln!(text, "Simulator: waits for {reason}")?;
    }
    if let Some(reason) = &explanation.kubelet_waits_for {
        writeln!(text, "Kubelet model: waits for {reason}")?;
    }
    if let Some(error) = &explanation.last_error {
        writeln!(
            text,
            "Last error: at {}: {}",
            moment(error.at),
            error.message
        )?;
    }
    writeln!(
        text,
        "Stages:{}",
        if explanation.stages.is_empty() {
            " none"
        } else {
            ""
        }
    )?;
    for report in &explanation.stages {
        report
            .to_string()
            .lines()
            .try_for_each(|line| writeln!(text, "  {line}"))?;
    }
    Ok(text)
}
