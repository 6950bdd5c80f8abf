//! `kwokctl completion`

use kwok::Result;

use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell to complete in
    shell: clap_complete::Shell,
}

pub(crate) fn run(args: &Args, mut tree: clap::Command, context: &Context) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut tree, "kwokctl", &mut script);
    context.printer.data(String::from_utf8_lossy(&script));
    Ok(())
}
