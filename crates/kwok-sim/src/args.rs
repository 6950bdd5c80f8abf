//! The flags of `kwok`, and how they and the files that they name become a [`Configuration`].
//!
//! A flag that is also a field of the KwokConfiguration is defined with that field, in kwok-api.

use std::error::Error as _;
use std::ffi::OsString;

use clap::error::ContextKind;
use clap::{Args as _, FromArgMatches};
use kwok_api::config::{self, Config};
use kwok_api::flags::{Flags, OrEmpty, given, listed};
use kwok_api::kubelet_step::Wait;
use kwok_api::{Error, ErrorKind, KwokConfiguration, KwokOptions};
use kwok_engine::builtin::{Named, Set};

use crate::configuration::Configuration;
use crate::logging::Verbosity;
use crate::server_args::ServerArgs;
use crate::settings::Cloud;
use crate::tracing_args::TracingArgs;

/// The simulator's command line.
#[derive(Clone, Debug, clap::Args)]
#[command(args_override_self = true, about = None, long_about = None)]
pub struct Args {
    /// Configuration and Stage files, separated by commas; `-` is standard input
    #[arg(short, long, value_name = "FILE")]
    config: Vec<OsString>,
    /// Log level: DEBUG, INFO, WARN, ERROR or a number
    #[arg(short, long, value_name = "LEVEL", allow_hyphen_values = true)]
    pub(crate) v: Option<OrEmpty<Verbosity>>,
    /// Kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or in-cluster credentials]
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<String>,
    /// The apiserver's address, in place of the kubeconfig's
    #[arg(long, value_name = "URL")]
    pub(crate) master: Option<OrEmpty<String>>,

    #[command(flatten)]
    options: Flags<KwokOptions>,
    /// Built-in stage sets to add: node, kubelet, fast, heartbeat, general, chaos, volume, cloud
    #[arg(long, value_name = "SET", value_delimiter = ',')]
    stages: Vec<OrEmpty<Named>>,
    /// How long a Job's pods run under the kubelet model: a duration, a range such as 10s..2m, or never [default: 0s]
    #[arg(long, value_name = "DURATION")]
    job_run_for: Option<OrEmpty<Wait>>,
    /// A lasting name for this instance as holder of leases, so that it resumes at once after a crash [default: host name and a random UUID]
    #[arg(long, value_name = "NAME")]
    lease_identity: Option<OrEmpty<String>>,
    #[command(flatten)]
    pub(crate) server: ServerArgs,
    #[command(flatten)]
    tracing: TracingArgs,

    /// Runs as a component of a kwokctl cluster
    #[arg(long, hide = true)]
    kwokctl: bool,
    /// With `create cluster --heartbeats off`, how long a stopped node stays Ready
    #[arg(long, hide = true, value_parser = kwok_api::duration::parse)]
    not_ready_after: Option<std::time::Duration>,
}

// As released. The parsed values never change, though clap's type for them does not say so.
impl std::panic::UnwindSafe for Args {}
impl std::panic::RefUnwindSafe for Args {}

#[doc(hidden)]
impl Args {
    /// Reads `--name=value` words as the program would. Others, which only another version of it
    /// could know, are passed over.
    pub fn from_words(words: &[String]) -> Result<Self, Error> {
        let command = Self::augment_args(clap::Command::new("kwok").no_binary_name(true));
        let is_known = |word: &&String| {
            let name = word
                .strip_prefix("--")
                .and_then(|flag| flag.split('=').next());
            name.is_some() && command.get_arguments().any(|flag| flag.get_long() == name)
        };
        let words: Vec<_> = words.iter().filter(is_known).collect();
        let matches = command.try_get_matches_from(words);
        matches
            .and_then(|matches| Self::from_arg_matches(&matches))
            .map_err(|error| {
                let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string);
                let flag = flag.unwrap_or_default();
                let name = flag.split([' ', '[']).next().unwrap_or_default();
                let reason = error
                    .source()
                    .map_or(error.kind().to_string(), ToString::to_string);
                Error::of(ErrorKind::Input, format!("{name}: {reason}"))
            })
    }

    /// The values of `--config`, as given.
    pub fn config_files(&self) -> &[OsString] {
        &self.config
    }

    /// The configuration of these flags and `documents`, without its server. Fields of the
    /// KwokConfiguration that are unknown join the documents' warnings.
    pub fn configuration(&self, mut documents: Config) -> Result<Configuration, Error> {
        let (file, unknown) = documents.decode_merged::<KwokConfiguration>("KwokConfiguration")?;
        documents.warnings.extend(unknown);
        let tracing = self.tracing.over(&file);
        let (options, identity) = (self.options.over(file.options), given(&self.lease_identity));
        let mut configuration = match self.kwokctl {
            true => Configuration::for_cluster(options, documents, identity)?,
            false => Configuration::new(options, documents, identity)?,
        };
        configuration.tracing = tracing;
        let sets = listed(&self.stages);
        configuration.selection.sets = Named::sets(&sets);
        configuration.settings.cloud = Cloud {
            whole: sets.contains(&Named::Cloud),
            volume_set: sets.contains(&Named::Stages(Set::Volume)),
        };
        configuration.settings.job_run_for = given(&self.job_run_for).unwrap_or_default();
        configuration.settings.not_ready_after = self.not_ready_after;
        Ok(configuration)
    }
}

impl Args {
    /// Reads the files, and logs what has no effect.
    pub(crate) fn load(&self) -> Result<Configuration, Error> {
        let sources = config::split_sources(&self.config);
        let documents = match self.kwokctl {
            // The cluster's file already holds what the work directory's said when the cluster was made.
            true => config::load_only(&sources)?,
            false => config::load(&config::workdir(), &sources)?,
        };
        let mut configuration = self.configuration(documents)?;
        report_idle_options(configuration.options());
        let settings = &configuration.tracing;
        match (&settings.collector, settings.rate_per_million) {
            (None, _) if settings.is_asked_for => tracing::warn!(
                "No spans are sent, since --tracing-endpoint is not HOST:PORT; give a collector's OTLP/gRPC port without TLS, such as localhost:4317"
            ),
            (None, 1..) => tracing::warn!("No spans are sent without --tracing-endpoint"),
            (Some(_), 0) => tracing::warn!(
                "No trace is begun without --tracing-sampling-rate-per-million; 1000000 keeps them all"
            ),
            _ => {}
        }
        configuration.server = self.server.server(&configuration)?;
        Ok(configuration)
    }
}

fn report_idle_options(options: &KwokOptions) {
    let unsupported = [
        ("enableProfilingHandler", options.enable_profiling_handler),
        (
            "enableContentionProfiling",
            options.enable_contention_profiling,
        ),
        ("experimentalEnableCNI", options.experimental_enable_cni),
    ];
    for (name, _) in unsupported
        .into_iter()
        .filter(|(_, value)| *value == Some(true))
    {
        tracing::warn!("{name} is not supported, and has no effect");
    }
    if options.pods_on_node_sync_parallelism.is_some()
        || options.enable_pods_on_node_sync_list_pager.is_some()
        || options.enable_pods_on_node_sync_stream_watch.is_some()
    {
        tracing::info!(
            "The podsOnNodeSync options have no effect: a new node's pods are already known from the watch"
        );
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn configuration(flags: &str, yaml: &str) -> Configuration {
        let words: Vec<String> = flags.split(' ').map(str::to_owned).collect();
        let documents = kwok_api::yaml::read_documents(yaml.as_bytes(), "test").unwrap();
        let args = Args::from_words(&words).unwrap();
        args.configuration(Config::from_documents(documents).unwrap())
            .unwrap()
    }

    fn names(configuration: &Configuration) -> Vec<String> {
        let stages = configuration.stages().unwrap().stages;
        stages.iter().map(|stage| stage.name().to_owned()).collect()
    }

    #[test]
    fn flags_beat_the_file_but_for_empty_numbers_and_switches() {
        let file = "{kind: KwokConfiguration, options: {manageAllNodes: true, nodePort: 1, nodeName: a, enableCRDs: [Logs]}}";
        let kept = configuration("--node-port= --manage-all-nodes= --node-name=", file);
        let options = kept.options();
        assert_eq!((options.node_port, &*options.node_name), (1, ""));
        assert_eq!(options.enable_crds, ["Logs"]);
        let replaced = configuration(
            "--node-port=2 --node-port=3 --enable-crds=Exec,,Stage",
            file,
        );
        assert_eq!(replaced.options().node_port, 3);
        assert_eq!(replaced.options().enable_crds, ["Exec", "Stage"]);
        assert!(names(&replaced).is_empty());
    }

    #[test]
    fn a_selector_counts_alike_in_a_flag_and_in_a_file() {
        let cluster = "--kwokctl --manage-all-nodes=true";
        assert!(configuration(cluster, "").manages_everything());
        for (flag, field) in [
            (
                "manage-nodes-with-label-selector",
                "manageNodesWithLabelSelector",
            ),
            ("manage-single-node", "manageSingleNode"),
            (
                "disregard-status-with-annotation-selector",
                "disregardStatusWithAnnotationSelector",
            ),
        ] {
            let file = format!("{{kind: KwokConfiguration, options: {{{field}: mine}}}}");
            assert!(
                !configuration(cluster, &file).manages_everything(),
                "{field}"
            );
            let flags = format!("{cluster} --{flag}=mine");
            assert!(!configuration(&flags, "").manages_everything(), "{flag}");
        }
    }

    #[test]
    fn the_lease_chooses_the_heartbeat_and_a_cluster_slows_it() {
        let file = "{kind: KwokctlConfiguration, options: {nodeStatusUpdateFrequencyMilliseconds: 10000, heartbeatFactor: 5}}";
        let without = configuration("--kwokctl --manage-all-nodes", file);
        assert!(names(&without).contains(&"node-heartbeat".into()));
        assert_eq!(
            without.selection.status_frequency,
            Some(Duration::from_secs(50))
        );
        let with = configuration("--manage-all-nodes --node-lease-duration-seconds=40", file);
        assert!(names(&with).contains(&"node-heartbeat-with-lease".into()));
        assert_eq!(with.selection.status_frequency, None);
    }
}
