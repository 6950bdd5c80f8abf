//! `kwokctl start cluster` and `kwokctl stop cluster`

use std::time::Duration;

use kwok::internal::DEFAULT_WAIT;
use kwok::{Error, ErrorKind, Result};
use kwok_api::duration;

use crate::context::Context;

#[derive(clap::Args)]
#[command(about = "Start whatever is stopped, and wait until the cluster is ready")]
pub(crate) struct StartArgs {
    #[command(flatten)]
    limits: Limits,
    /// Change the most that etcd stores, such as 16Gi; restarts the cluster
    #[arg(long, value_name = "SIZE")]
    etcd_quota_backend_size: Option<String>,
}

#[derive(clap::Args)]
#[command(about = "Stop every component, and keep the data")]
pub(crate) struct StopArgs {}

#[derive(clap::Args)]
pub(crate) struct Limits {
    /// How long the cluster may take to become ready; downloads do not count [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    wait: Option<Duration>,
    /// A deadline for the whole command [default: none]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    timeout: Option<Duration>,
}

impl Limits {
    pub(crate) fn wait(&self) -> Duration {
        let given = self.wait.filter(|wait| !wait.is_zero());
        given.unwrap_or(DEFAULT_WAIT.max(self.timeout.unwrap_or_default()))
    }

    /// Gives up on `work` at the deadline, and cleans up as after an interruption.
    pub(crate) async fn enforce<T>(
        &self,
        context: &Context,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Some(timeout) = self.timeout.filter(|timeout| !timeout.is_zero()) else {
            return work.await;
        };
        if let Ok(result) = tokio::time::timeout(timeout, work).await {
            return result;
        }
        context.settle().await?;
        let message = format!("the --timeout of {} expired", duration::format(timeout));
        Err(Error::of(ErrorKind::TimedOut, message))
    }
}

pub(crate) async fn start(args: StartArgs, context: &Context) -> Result<()> {
    let (cluster, printer) = (context.waiting(args.limits.wait())?, &context.printer);
    if context.dry_run {
        printer.data(cluster.describe_start()?);
        return Ok(());
    }
    let start = cluster.start_with(args.etcd_quota_backend_size.as_deref());
    args.limits.enforce(context, start).await?;
    printer.info(format_args!("The cluster \"{}\" is ready", cluster.name()));
    Ok(())
}

pub(crate) async fn stop(context: &Context) -> Result<()> {
    let (cluster, printer) = (&context.cluster, &context.printer);
    if context.dry_run {
        printer.data(cluster.describe_stop()?);
        return Ok(());
    }
    cluster.stop().await?;
    printer.info(format_args!(
        "The cluster \"{}\" is stopped",
        cluster.name()
    ));
    Ok(())
}
