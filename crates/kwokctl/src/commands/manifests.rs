//! `kwokctl get manifests`

use kwok::Result;
use kwok::internal::Named;
use serde_json::json;

use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The simulator's image, as `cargo xtask image` builds it
    #[arg(long, default_value = concat!("localhost/kwok/kwok:v", env!("CARGO_PKG_VERSION")))]
    image: String,
    /// Built-in sets to print as Stage objects [default: none; the simulator brings its default stages]
    #[arg(long, value_name = "SET", value_delimiter = ',')]
    stages: Vec<Named>,
    /// The format to print in
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml", value_parser = ["yaml", "json"])]
    output: String,
}

pub(crate) fn run(args: &Args, context: &Context) -> Result<()> {
    let objects = kwok_sim::manifests::install_named(&args.image, &args.stages)?;
    match args.output.as_str() {
        "json" => context
            .printer
            .json(&json!({"apiVersion": "v1", "kind": "List", "items": objects})),
        _ => context.printer.data(kwok_api::yaml::to_stream(&objects)),
    }
    if !Named::sets(&args.stages).is_empty() {
        context.printer.info("kubectl accepts Stage objects only once their CRD exists: on a new cluster, apply this twice");
    }
    Ok(())
}
