//! The simulator's flags that decide what it plays, apart from its paths and addresses.

use kwok_api::kwokctl::{AddedOptions, Component, KwokctlConfiguration, Options};

use super::patches;
use super::settings::lease_seconds;
use crate::names::SIMULATOR;

/// The simulator lets a selector of the user's narrow "all nodes".
pub(super) const OF_EVERY_CLUSTER: [&str; 2] = ["--kwokctl", "--manage-all-nodes=true"];

/// `options` have their defaults.
pub(super) fn of_options(options: &Options, added: &AddedOptions) -> Vec<String> {
    let list = |names: &Option<Vec<String>>| {
        let list = names.as_ref().map(|names| names.join(","));
        list.filter(|list| !list.is_empty())
    };
    let lease = lease_seconds(options).to_string();
    [
        ("node-lease-duration-seconds", Some(lease)),
        // The same on every cluster, so that leases are ours at once after a restart or any restore.
        ("lease-identity", Some(SIMULATOR.to_owned())),
        ("enable-crds", list(&options.enable_crds)),
        ("stages", list(&options.stages)),
        ("job-run-for", options.job_run_for.clone()),
        (
            "strict",
            added.strict.filter(|&it| it).map(|it| it.to_string()),
        ),
    ]
    .into_iter()
    .filter_map(|(name, value)| Some(format!("--{name}={}", value?)))
    .collect()
}

/// Those of a cluster that is yet to be created, with the user's extra arguments.
pub fn simulator_flags(config: &KwokctlConfiguration, added: &AddedOptions) -> Vec<String> {
    let mut simulator = Component {
        name: SIMULATOR.to_owned(),
        args: OF_EVERY_CLUSTER.map(str::to_owned).into(),
        ..Component::default()
    };
    let options = config.options.clone().with_defaults();
    simulator.args.extend(of_options(&options, added));
    patches::apply(&mut simulator, &config.components_patches);
    simulator.args
}
