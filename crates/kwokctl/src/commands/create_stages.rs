//! What `create cluster` checks of the simulation before it starts anything, and what it installs for it.

use std::collections::BTreeSet;

use anyhow::anyhow;
use kwok_api::config::Config;
use kwok_api::kubelet_step::Wait;
use kwok_api::kwokctl::Options;
use kwok_engine::Selection;
use kwok_engine::builtin::Set;
use serde_json::Value;

use crate::printer::Printer;

/// The built-in stages that a cluster with these options has.
pub(crate) fn selection(options: &Options) -> anyhow::Result<Selection> {
    let options = options.clone().with_defaults();
    let (lease, status_frequency) = kwok_cluster::heartbeats(&options);
    let sets = options.stages.iter().flatten().map(|name| {
        name.parse::<Set>()
            .map_err(|error| anyhow!("--stages: {error}"))
    });
    Ok(Selection {
        sets: sets.collect::<anyhow::Result<_>>()?,
        defaults: !options
            .enable_crds
            .iter()
            .flatten()
            .any(|kind| kind == "Stage"),
        leases: !lease.is_zero(),
        status_frequency: Some(status_frequency),
    })
}

/// Compiles and lints the stages, and gives the objects that the simulator needs in the cluster.
pub(super) fn check(
    config: &Config,
    options: &Options,
    printer: &Printer,
) -> anyhow::Result<Vec<Value>> {
    if let Some(text) = &options.job_run_for {
        text.parse::<Wait>()
            .map_err(|error| anyhow!("--job-run-for: {error}"))?;
    }
    let selection = selection(options)?;
    let stages = kwok_engine::in_force(config.of_kind("Stage"), &selection)?;
    if selection.defaults {
        kwok_engine::lint(&stages)
            .iter()
            .for_each(|warning| printer.warn(warning));
    }
    kwok_server::check_rules(&config.documents)?
        .iter()
        .for_each(|warning| printer.warn(warning));
    let (_, unknown_fields) =
        config.decode_merged::<kwok_api::KwokConfiguration>("KwokConfiguration")?;
    unknown_fields
        .iter()
        .for_each(|warning| printer.warn(warning));
    let kinds: BTreeSet<&str> = options
        .enable_crds
        .iter()
        .flatten()
        .map(String::as_str)
        .chain(["Stage"])
        .collect();
    let mut manifests: Vec<Value> = kinds
        .into_iter()
        .filter_map(kwok_sim::manifests::crd)
        .collect();
    for set in selection.sets {
        manifests.extend(set.objects()?.into_iter().map(|document| document.value));
    }
    Ok(manifests)
}
