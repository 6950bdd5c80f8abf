//! `kwokctl snapshot record` and `replay`, and the same under `kectl`

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use kwok::{Controls, Recorder, Recording, Replay, Result};
use kwok_api::duration;

use crate::context::Context;
use crate::keyboard::Keyboard;

#[derive(clap::Args)]
pub(crate) struct RecordArgs {
    /// The file; a name that ends in .gz is compressed
    #[arg(long, value_name = "FILE")]
    path: PathBuf,
    /// Only the objects as they are now, and no changes
    #[arg(long)]
    snapshot: bool,
    /// Only these resources, such as node,pod,deployment.apps
    #[arg(long, value_name = "RESOURCE", value_delimiter = ',')]
    filter: Vec<String>,
    /// Keep the values of Secrets
    #[arg(long)]
    include_secrets: bool,
}

#[derive(clap::Args)]
pub(crate) struct ReplayArgs {
    /// The recording; `-` is standard input
    #[arg(long, value_name = "FILE")]
    path: PathBuf,
    /// Only the objects at its start, and no changes
    #[arg(long)]
    snapshot: bool,
    /// This many times as fast as it was recorded [default: 1, and on a virtual clock as fast as that goes]
    #[arg(long, value_name = "TIMES", allow_negative_numbers = true)]
    speed: Option<f64>,
}

/// How a replay treats the cluster.
pub(super) struct Manner {
    pub(super) is_live: bool,
    pub(super) prefix: Option<String>,
}

pub(super) async fn record(args: RecordArgs, replaces_file: bool, context: &Context) -> Result<()> {
    let path = &args.path;
    if context.dry_run {
        context
            .printer
            .comment(format_args!("Record objects to {}", path.display()));
        return Ok(());
    }
    let mut recording = Recording::to(path)
        .filter(args.filter)
        .manner(args.snapshot, replaces_file);
    if args.include_secrets {
        recording = recording.include_secrets();
    }
    let recorder = context.cluster.record(&recording).await?;
    if !args.snapshot {
        return until_interrupted(recorder, path, context).await;
    }
    let objects = recorder.finish().await?.objects;
    context.printer.info(format_args!(
        "Saved {objects} objects to {}",
        path.display()
    ));
    Ok(())
}

pub(super) async fn until_interrupted(
    recorder: Recorder,
    path: &Path,
    context: &Context,
) -> Result<()> {
    let (stop, path) = (context.interruption.take_over(), path.display());
    context
        .printer
        .info(format_args!("Recording to {path}; Ctrl-C ends it"));
    let recorded = recorder.until(stop).await?;
    context.printer.info(format_args!(
        "Recorded {} objects and {} changes over {} to {path}",
        recorded.objects,
        recorded.changes,
        duration::format(Duration::from_secs(recorded.length.as_secs())),
    ));
    context.interruption.forgive();
    Ok(())
}

pub(super) async fn replay(args: ReplayArgs, manner: Manner, context: &Context) -> Result<()> {
    let controls = Controls::default();
    let mut replay = Replay::of(&args.path).manner(args.snapshot, manner.prefix, controls.clone());
    replay = args.speed.into_iter().fold(replay, Replay::speed);
    if manner.is_live {
        replay = replay.live();
    }
    if context.dry_run {
        context
            .printer
            .data(context.cluster.describe_replay(&replay).await?);
        return Ok(());
    }
    let has_keys = !args.snapshot && args.path != Path::new("-");
    let _keyboard = has_keys.then(|| listen(controls, context));
    let began = Instant::now();
    let replayed = context.cluster.replay(&replay).await?;
    context.printer.info(format_args!(
        "Replayed {replayed} in {:.1?}",
        began.elapsed()
    ));
    Ok(())
}

fn listen(controls: Controls, context: &Context) -> Option<Keyboard> {
    let printer = context.printer.clone();
    let keyboard = Keyboard::listen(move |key| {
        let speed = match key.to_ascii_lowercase() {
            b' ' | b'\n' | b'\r' => {
                controls.pause(key == b' ');
                return printer.info(if key == b' ' {
                    "Paused; Enter goes on"
                } else {
                    "Going on"
                });
            }
            b'u' => controls.faster(),
            b'd' => controls.slower(),
            _ => return,
        };
        match speed.is_finite() {
            true => printer.info(format_args!("Speed {speed}")),
            false => printer.info("As fast as the clock goes"),
        }
    })?;
    context
        .printer
        .info("Space pauses, Enter goes on, u speeds up and d slows down");
    Some(keyboard)
}
