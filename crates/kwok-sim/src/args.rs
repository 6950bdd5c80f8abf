//! The flags of `kwok`.

use std::path::PathBuf;
use std::str::FromStr;

use kwok_api::KwokOptions;
use kwok_api::kubelet_step::Wait;
use kwok_server::Subject;

use crate::logging::Verbosity;

/// A value that may be empty, as in `--node-port=`, which manifests write for "not set".
#[derive(Clone, Debug)]
pub(crate) struct OrEmpty<T>(Option<T>);

impl<T: FromStr> FromStr for OrEmpty<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        Some(text)
            .filter(|text| !text.is_empty())
            .map(str::parse)
            .transpose()
            .map(Self)
    }
}

pub(crate) fn given<T: Clone>(flag: &Option<OrEmpty<T>>) -> Option<T> {
    flag.as_ref()?.0.clone()
}

pub(crate) fn listed<T: Clone>(flag: &[OrEmpty<T>]) -> Vec<T> {
    flag.iter().filter_map(|item| item.0.clone()).collect()
}

/// The simulator's command line.
#[derive(Clone, Debug, clap::Args)]
#[command(args_override_self = true, about = None, long_about = None)]
pub struct Args {
    /// Configuration and Stage files; `-` is standard input
    #[arg(short, long, value_name = "FILE", value_delimiter = ',')]
    pub(crate) config: Vec<OrEmpty<PathBuf>>,
    /// Log level: DEBUG, INFO, WARN, ERROR or a number
    #[arg(short, long, value_name = "LEVEL", allow_hyphen_values = true)]
    pub(crate) v: Option<OrEmpty<Verbosity>>,
    /// Kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or in-cluster credentials]
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<String>,
    /// The apiserver's address, in place of the kubeconfig's
    #[arg(long, value_name = "URL")]
    pub(crate) master: Option<OrEmpty<String>>,

    /// Manage every node
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = boolean)]
    manage_all_nodes: Option<OrEmpty<bool>>,
    /// Manage the node of this name
    #[arg(long, value_name = "NAME")]
    manage_single_node: Option<String>,
    /// Manage nodes whose annotations match
    #[arg(long, value_name = "SELECTOR")]
    manage_nodes_with_annotation_selector: Option<String>,
    /// Manage nodes whose labels match
    #[arg(long, value_name = "SELECTOR")]
    manage_nodes_with_label_selector: Option<String>,
    /// Leave alone objects of any kind whose annotations match
    #[arg(long, value_name = "SELECTOR")]
    disregard_status_with_annotation_selector: Option<String>,
    /// Leave alone objects of any kind whose labels match
    #[arg(long, value_name = "SELECTOR")]
    disregard_status_with_label_selector: Option<String>,

    /// Built-in stage sets to add: node, kubelet, fast, heartbeat, general, chaos, volume
    #[arg(long, value_name = "SET", value_delimiter = ',')]
    pub(crate) stages: Vec<OrEmpty<kwok_engine::builtin::Set>>,
    /// How long a Job's pods run under the kubelet model: a duration, a range such as 10s..2m, or never [default: 0s]
    #[arg(long, value_name = "DURATION")]
    pub(crate) job_run_for: Option<OrEmpty<Wait>>,
    /// Kinds to read from the cluster in place of the configuration files
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    enable_crds: Vec<OrEmpty<String>>,
    /// Addresses for pods on nodes without a podCIDR; two blocks, with a comma, for dual stack [default: 10.0.0.0/24]
    #[arg(long, value_name = "CIDR")]
    cidr: Option<String>,
    /// Duration of node leases; 0 keeps none [default: 0]
    #[arg(long, value_name = "SECONDS")]
    node_lease_duration_seconds: Option<OrEmpty<u32>>,
    /// A lasting name for this instance as holder of leases, so that it resumes at once after a crash [default: host name and a random UUID]
    #[arg(long, value_name = "NAME")]
    pub(crate) lease_identity: Option<OrEmpty<String>>,

    /// The InternalIP that nodes advertise
    #[arg(long, value_name = "IP")]
    node_ip: Option<String>,
    /// The Hostname address that nodes advertise
    #[arg(long, value_name = "HOST")]
    node_name: Option<String>,
    /// The kubelet port that nodes advertise
    #[arg(long, value_name = "PORT")]
    node_port: Option<OrEmpty<u16>>,
    /// Where to serve the kubelet API, health and metrics [default: 0.0.0.0 on --node-port]
    #[arg(long, value_name = "HOST:PORT")]
    server_address: Option<String>,
    /// The serving certificate [default: a self-signed one]
    #[arg(long, value_name = "FILE")]
    tls_cert_file: Option<String>,
    /// The serving certificate's key
    #[arg(long, value_name = "FILE")]
    tls_private_key_file: Option<String>,
    /// The CA of callers who may use logs, exec, attach and port-forward [default: the ServiceAccount's]
    #[arg(long, value_name = "FILE")]
    pub(crate) client_ca_file: Option<OrEmpty<PathBuf>>,
    /// Those callers, as CN=user or O=group [default: CN=kube-apiserver-kubelet-client,O=system:masters]
    #[arg(long, value_name = "SUBJECT", value_delimiter = ',')]
    pub(crate) client_subjects: Vec<OrEmpty<Subject>>,
    /// Let anyone who reaches the port run commands and read files through Exec and Logs rules
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = boolean)]
    pub(crate) allow_anonymous_callers: Option<OrEmpty<bool>>,
    /// Serve metrics.k8s.io to the apiserver, for kubectl top and autoscaling
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = boolean)]
    pub(crate) enable_metrics_api: Option<OrEmpty<bool>>,
    /// The CA of the apiserver's front-proxy certificate, which --enable-metrics-api needs
    #[arg(long, value_name = "FILE")]
    pub(crate) requestheader_client_ca_file: Option<OrEmpty<PathBuf>>,
    /// The common names that this certificate may have
    #[arg(
        long,
        value_name = "NAME",
        value_delimiter = ',',
        default_value = "front-proxy-client"
    )]
    pub(crate) requestheader_allowed_names: Vec<OrEmpty<String>>,
    /// Add the built-in Metric and usage rules where none are given; --enable-metrics-api implies it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = boolean)]
    pub(crate) default_metrics: Option<OrEmpty<bool>>,

    /// Not supported: no traces are sent
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) tracing_endpoint: Option<OrEmpty<String>>,
    /// Not supported: no traces are sent
    #[arg(long, value_name = "RATE")]
    pub(crate) tracing_sampling_rate_per_million: Option<OrEmpty<u32>>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = boolean)]
    experimental_enable_cni: Option<OrEmpty<bool>>,

    /// Runs as a component of a kwokctl cluster
    #[arg(long, hide = true)]
    pub(crate) kwokctl: bool,
}

/// Go's spellings.
fn boolean(text: &str) -> Result<OrEmpty<bool>, &'static str> {
    match text {
        "" => Ok(OrEmpty(None)),
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(OrEmpty(Some(true))),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(OrEmpty(Some(false))),
        _ => Err("write true or false"),
    }
}

impl Args {
    /// Flags win over the configuration file. An empty text is a value; an empty number is not.
    pub(crate) fn override_options(&self, options: &mut KwokOptions) {
        let texts = [
            (&self.manage_single_node, &mut options.manage_single_node),
            (
                &self.manage_nodes_with_annotation_selector,
                &mut options.manage_nodes_with_annotation_selector,
            ),
            (
                &self.manage_nodes_with_label_selector,
                &mut options.manage_nodes_with_label_selector,
            ),
            (
                &self.disregard_status_with_annotation_selector,
                &mut options.disregard_status_with_annotation_selector,
            ),
            (
                &self.disregard_status_with_label_selector,
                &mut options.disregard_status_with_label_selector,
            ),
            (&self.cidr, &mut options.cidr),
            (&self.node_ip, &mut options.node_ip),
            (&self.node_name, &mut options.node_name),
            (&self.server_address, &mut options.server_address),
            (&self.tls_cert_file, &mut options.tls_cert_file),
            (
                &self.tls_private_key_file,
                &mut options.tls_private_key_file,
            ),
        ];
        for (flag, option) in texts {
            if let Some(text) = flag {
                option.clone_from(text);
            }
        }
        options.manage_all_nodes =
            given(&self.manage_all_nodes).unwrap_or(options.manage_all_nodes);
        options.node_port = given(&self.node_port).unwrap_or(options.node_port);
        options.node_lease_duration_seconds =
            given(&self.node_lease_duration_seconds).unwrap_or(options.node_lease_duration_seconds);
        options.experimental_enable_cni =
            given(&self.experimental_enable_cni).or(options.experimental_enable_cni);
        if !self.enable_crds.is_empty() {
            options.enable_crds = listed(&self.enable_crds);
        }
    }
}
