//! Turns flags and files into everything that the simulator needs, before it contacts anyone.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use kwok_api::config::{self, Config, RESOURCE_KINDS};
use kwok_api::{Diagnostic, KwokConfiguration, KwokOptions};
use kwok_client::Client;
use kwok_engine::{InForce, Selection};
use kwok_server::{Access, Subject};

use crate::args::{Args, given, listed};
use crate::settings::Settings;

pub(crate) struct Startup {
    pub settings: Settings,
    pub stages: InForce,
    pub stage_objects: bool,
    pub server: Option<kwok_server::Options>,
    pub credentials: Credentials,
}

#[derive(Clone)]
pub(crate) struct Credentials {
    kubeconfigs: Vec<PathBuf>,
    master: Option<String>,
}

impl Startup {
    pub(crate) fn new(args: &Args) -> Result<Self> {
        let config = load(args)?;
        let (
            KwokConfiguration {
                mut options,
                tracing,
                ..
            },
            unknown_fields,
        ) = config.decode_merged("KwokConfiguration")?;
        config.warnings.iter().chain(&unknown_fields).for_each(warn);
        args.override_options(&mut options);
        if args.kwokctl {
            // kwokctl always asks for all nodes, which must not contradict the user's own choice.
            let narrower = [
                &options.manage_single_node,
                &options.manage_nodes_with_annotation_selector,
                &options.manage_nodes_with_label_selector,
            ];
            options.manage_all_nodes &= narrower.iter().all(|choice| choice.is_empty());
        }
        let traced = given(&args.tracing_endpoint).or(tracing.map(|tracing| tracing.endpoint));
        if traced.is_some_and(|endpoint| !endpoint.is_empty())
            || given(&args.tracing_sampling_rate_per_million) > Some(0)
        {
            tracing::warn!(
                "Tracing is not supported, and no spans are sent; /metrics has the simulator's timings"
            );
        }
        report_idle_options(&options);
        check_live_kinds(&options.enable_crds, &config)?;

        let mut settings = Settings::new(&options, given(&args.lease_identity))?;
        settings.job_run_for = given(&args.job_run_for).unwrap_or_default();
        settings.under_kwokctl = args.kwokctl;

        let only_objects = options.enable_crds.iter().any(|kind| kind == "Stage");
        let selection = Selection {
            sets: listed(&args.stages),
            defaults: !only_objects,
            leases: settings.leases.is_some(),
            status_frequency: status_frequency(&config).filter(|_| args.kwokctl),
        };
        let stages = kwok_engine::in_force(config.of_kind("Stage"), &selection)?;
        if !only_objects {
            kwok_engine::lint(&stages).iter().for_each(warn);
        }
        Ok(Self {
            settings,
            stages,
            stage_objects: only_objects || args.kwokctl,
            server: server_options(args, &options, config)?,
            credentials: Credentials::find(args),
        })
    }
}

fn load(args: &Args) -> Result<Config, Diagnostic> {
    let sources = listed(&args.config);
    if !args.kwokctl {
        return config::load(&config::workdir(), &sources);
    }
    // The cluster's file already holds what the work directory's said when the cluster was made.
    let documents = sources
        .iter()
        .map(config::read)
        .collect::<Result<Vec<_>, _>>()?;
    Config::from_documents(documents.concat())
}

fn status_frequency(config: &Config) -> Option<Duration> {
    let cluster = config.merged("KwokctlConfiguration")?;
    let option = |name| cluster.value["options"][name].as_f64();
    let factor = option("heartbeatFactor")
        .filter(|factor| *factor > 0.0)
        .unwrap_or(1.0);
    Duration::try_from_secs_f64(option("nodeStatusUpdateFrequencyMilliseconds")? * factor / 1000.0)
        .ok()
}

fn warn(warning: &Diagnostic) {
    tracing::warn!(hint = warning.hint_text(), "{}", warning.summary());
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

fn check_live_kinds(kinds: &[String], config: &Config) -> Result<()> {
    for kind in kinds {
        if !RESOURCE_KINDS.contains(&kind.as_str()) {
            bail!(
                "--enable-crds: there is no kind {kind:?}; the kinds are {}",
                RESOURCE_KINDS.join(", ")
            );
        }
        if let Some(document) = config.of_kind(kind).next() {
            let error = document.error(
                "kind",
                format!("{kind} is read from the cluster, because --enable-crds names it"),
            );
            bail!(error.hint(format!(
                "apply this document with kubectl, or take {kind} out of --enable-crds"
            )));
        }
    }
    Ok(())
}

fn server_options(
    args: &Args,
    options: &KwokOptions,
    config: Config,
) -> Result<Option<kwok_server::Options>> {
    let address = match (options.server_address.as_str(), options.node_port) {
        ("", 0) if given(&args.enable_metrics_api) == Some(true) => {
            bail!("--enable-metrics-api needs --server-address or --node-port")
        }
        ("", 0) => return Ok(None),
        ("", port) => format!("0.0.0.0:{port}"),
        (address, _) => address.to_owned(),
    };
    let certificate = match (
        options.tls_cert_file.as_str(),
        options.tls_private_key_file.as_str(),
    ) {
        ("", "") => None,
        ("", _) | (_, "") => {
            tracing::warn!(
                "--tls-cert-file and --tls-private-key-file work only together; serving a self-signed certificate"
            );
            None
        }
        (certificate, key) => Some((config::expand_home(certificate), config::expand_home(key))),
    };
    let (ca_file, subjects) = (given(&args.client_ca_file), listed(&args.client_subjects));
    let access = match given(&args.allow_anonymous_callers) {
        Some(true) if ca_file.is_some() || !subjects.is_empty() => {
            bail!(
                "--allow-anonymous-callers contradicts --client-ca-file and --client-subjects; keep one"
            )
        }
        Some(true) => Access::Anyone,
        _ => Access::Certificate {
            ca_file,
            subjects: if subjects.is_empty() {
                Subject::defaults()
            } else {
                subjects
            },
        },
    };
    Ok(Some(kwok_server::Options {
        address,
        certificate,
        access,
        disable_debugging_handlers: !options.enable_debugging_handlers,
        documents: config.documents,
        live_kinds: options.enable_crds.clone(),
        metrics_api: metrics_api_access(args)?,
        default_metrics: given(&args.default_metrics) == Some(true),
    }))
}

fn metrics_api_access(args: &Args) -> Result<Option<Access>> {
    if given(&args.enable_metrics_api) != Some(true) {
        return Ok(None);
    }
    let ca_file = given(&args.requestheader_client_ca_file);
    if ca_file.is_none() {
        bail!(
            "--enable-metrics-api needs --requestheader-client-ca-file, the same file as the apiserver's flag of that name"
        );
    }
    let subjects = listed(&args.requestheader_allowed_names)
        .into_iter()
        .map(Subject::User)
        .collect();
    Ok(Some(Access::Certificate { ca_file, subjects }))
}

impl Credentials {
    fn find(args: &Args) -> Self {
        let from_variable = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let (wanted, named): (Vec<_>, _) = match (args.kubeconfig.as_deref(), from_variable) {
            (Some(""), _) => (Vec::new(), false),
            (Some(path), _) => (vec![config::expand_home(path)], true),
            (None, Some(list)) => (std::env::split_paths(&list).collect(), true),
            (None, None) => (vec![config::expand_home("~/.kube/config")], false),
        };
        let (kubeconfigs, missing): (Vec<_>, Vec<_>) =
            wanted.into_iter().partition(|path| path.exists());
        if let Some(path) = missing.first().filter(|_| named && kubeconfigs.is_empty()) {
            tracing::warn!(
                "The kubeconfig {} does not exist; trying in-cluster credentials",
                path.display()
            );
        }
        Self {
            kubeconfigs,
            master: given(&args.master),
        }
    }

    /// Each client has connections of its own.
    pub(crate) async fn connect(&self) -> Result<Client> {
        let kubeconfigs: Vec<_> = self.kubeconfigs.iter().map(PathBuf::as_path).collect();
        Ok(Client::connect(&kubeconfigs, self.master.as_deref(), "kwok").await?)
    }
}
