//! `kwokctl start cluster` and `kwokctl stop cluster`

use std::time::Duration;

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
        given.unwrap_or(kwok_cluster::DEFAULT_WAIT.max(self.timeout.unwrap_or_default()))
    }

    /// Gives up on `work` at the deadline, and cleans up as after an interruption.
    pub(crate) async fn enforce<T>(
        &self,
        context: &Context,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let Some(timeout) = self.timeout.filter(|timeout| !timeout.is_zero()) else {
            return work.await;
        };
        if let Ok(result) = tokio::time::timeout(timeout, work).await {
            return result;
        }
        context.provider.settle(&context.layout()).await?;
        anyhow::bail!("the --timeout of {} expired", duration::format(timeout))
    }
}

pub(crate) async fn start(args: StartArgs, context: &Context) -> anyhow::Result<()> {
    if context.dry_run {
        context
            .printer
            .data(context.cluster().await?.describe_start());
        return Ok(());
    }
    let start = async {
        let mut cluster = context.locked_cluster().await?;
        if let Some(version) = cluster
            .created_by()
            .filter(|&version| version != env!("CARGO_PKG_VERSION"))
        {
            context.printer.warn(format_args!(
                "the cluster was created by kwokctl v{version}, and keeps its settings"
            ));
        }
        if let Some(quota) = &args.etcd_quota_backend_size {
            cluster.set_etcd_quota(quota).await?;
        }
        Ok(cluster.start(args.limits.wait()).await?)
    };
    args.limits.enforce(context, start).await?;
    context
        .printer
        .info(format_args!("The cluster \"{}\" is ready", context.name));
    Ok(())
}

pub(crate) async fn stop(context: &Context) -> anyhow::Result<()> {
    if context.dry_run {
        context
            .printer
            .data(context.cluster().await?.describe_stop());
        return Ok(());
    }
    context.locked_cluster().await?.stop().await?;
    context
        .printer
        .info(format_args!("The cluster \"{}\" is stopped", context.name));
    Ok(())
}
