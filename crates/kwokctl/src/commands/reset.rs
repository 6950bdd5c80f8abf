//! `kwokctl reset`

use std::time::Instant;

use kwok::Result;
use kwok_api::shell;

use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Make the present state the one to return to [default mark: the state after creation]
    #[arg(long)]
    mark: bool,
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let (began, printer) = (Instant::now(), &context.printer);
    let cluster = context.existing().await?;
    let name = cluster.name();
    match (args.mark, context.dry_run) {
        (true, true) => printer.data(shell::comment("Mark the present state")),
        (false, true) => printer.data(cluster.describe_reset().await?),
        (true, false) => {
            cluster.mark().await?;
            let reset = cluster.command("reset");
            printer.info(format_args!("Marked; `{reset}` returns to this state"));
        }
        (false, false) => {
            let reset = cluster.reset().await?;
            printer.info(format_args!(
                "The cluster \"{name}\" is reset after {:.1?}: {reset}",
                began.elapsed()
            ));
        }
    }
    Ok(())
}
