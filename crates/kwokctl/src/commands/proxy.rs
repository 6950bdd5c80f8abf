//! `kwokctl proxy`

use std::path::PathBuf;

use kwok::Result;
use kwok_api::Context as _;
use kwok_api::config::expand_home;
use kwok_faults::{Faults, Proxy};

use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where the client's kubeconfig goes; it is removed at the end [default: a temporary file]
    #[arg(long, value_name = "FILE")]
    write_kubeconfig: Option<PathBuf>,
    /// errors, conflicts, lost-replies, watch-drops or watch-expiry =PERCENT; latency or stale =DURATION.
    /// Separated by commas, and each can be limited, as in errors=10%:verb=create+update:kind=pods
    #[arg(long, value_name = "FAULTS")]
    faults: Vec<String>,
    /// Strikes the same requests as the last time [default: a random one]
    #[arg(long, value_name = "NUMBER")]
    seed: Option<u64>,
    /// The port on 127.0.0.1; 0 picks one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// Pass requests on to this kubeconfig's cluster, as its user, and not to the one of --name
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// At the end, also write the least RBAC to this file
    #[arg(long, value_name = "FILE")]
    write_rbac: Option<PathBuf>,
    /// The form of the summary
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    output: String,
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let printer = &context.printer;
    let faults: Faults = args.faults.join(",").parse()?;
    let upstream = match args.kubeconfig {
        Some(path) => expand_home(path),
        None => context.existing().await?.kubeconfig_path(),
    };
    if context.dry_run {
        printer.comment(format_args!(
            "Pass requests on to the cluster of {}, until interrupted",
            upstream.display()
        ));
        return Ok(());
    }
    let rbac_file = args.write_rbac.map(expand_home);
    let cannot_write = |path: &PathBuf| format!("cannot write {}", path.display());
    if let Some(path) = &rbac_file {
        // Better now than after the client's whole run.
        kwok_api::atomic::AtomicFile::new(path).context(cannot_write(path))?;
    }
    let mut builder = Proxy::to(upstream)
        .faults(faults)
        .port(args.port)
        .reporter(printer.reporter());
    if let Some(seed) = args.seed {
        builder = builder.seed(seed);
    }
    if let Some(path) = args.write_kubeconfig {
        builder = builder.write_kubeconfig(expand_home(path));
    }
    let proxy = builder.start().await?;
    let interrupted = context.interruption.take_over();
    printer.info(format_args!(
        "Listening on {} with --seed {}, until interrupted. For the client:\n  export KUBECONFIG={}",
        proxy.address(),
        proxy.summary().seed,
        kwok_api::shell::path(proxy.kubeconfig_path())
    ));
    interrupted.await;
    let summary = proxy.summary();
    drop(proxy);
    let written = rbac_file.map_or(Ok(()), |path| {
        kwok_api::atomic::rewrite(&path, summary.rbac()).context(cannot_write(&path))
    });
    match args.output.as_str() {
        "json" => printer.json(&serde_json::json!(summary)),
        _ => printer.data(summary.to_string()),
    }
    written.map(|()| context.interruption.forgive())
}
