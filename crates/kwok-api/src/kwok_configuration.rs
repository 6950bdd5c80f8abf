//! The simulator's configuration document.

use serde::{Deserialize, Serialize};

/// `kind: KwokConfiguration`. Each option has a flag of the same name, which wins.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct KwokConfiguration {
    pub options: KwokOptions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracing: Option<Tracing>,
}

/// Omitted fields take their defaults, whether or not there is a document.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct KwokOptions {
    pub manage_all_nodes: bool,
    pub manage_single_node: String,
    pub manage_nodes_with_annotation_selector: String,
    pub manage_nodes_with_label_selector: String,
    pub disregard_status_with_annotation_selector: String,
    pub disregard_status_with_label_selector: String,
    pub cidr: String,
    #[serde(rename = "nodeIP")]
    pub node_ip: String,
    pub node_name: String,
    pub node_port: u16,
    pub server_address: String,
    pub tls_cert_file: String,
    pub tls_private_key_file: String,
    pub node_lease_duration_seconds: u32,
    #[serde(rename = "enableCRDs")]
    pub enable_crds: Vec<String>,
    pub pod_play_stage_parallelism: u16,
    pub node_play_stage_parallelism: u16,
    pub node_lease_parallelism: u16,
    pub enable_debugging_handlers: bool,

    // These tune parts of upstream KWOK that have no counterpart here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods_on_node_sync_parallelism: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enable_pods_on_node_sync_list_pager: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enable_pods_on_node_sync_stream_watch: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enable_profiling_handler: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enable_contention_profiling: Option<bool>,
    #[serde(
        rename = "experimentalEnableCNI",
        skip_serializing_if = "Option::is_none"
    )]
    pub experimental_enable_cni: Option<bool>,
}

impl Default for KwokOptions {
    fn default() -> Self {
        Self {
            manage_all_nodes: false,
            manage_single_node: String::new(),
            manage_nodes_with_annotation_selector: String::new(),
            manage_nodes_with_label_selector: String::new(),
            disregard_status_with_annotation_selector: String::new(),
            disregard_status_with_label_selector: String::new(),
            cidr: "10.0.0.0/24".into(),
            node_ip: String::new(),
            node_name: String::new(),
            node_port: 0,
            server_address: String::new(),
            tls_cert_file: String::new(),
            tls_private_key_file: String::new(),
            node_lease_duration_seconds: 0,
            enable_crds: Vec::new(),
            pod_play_stage_parallelism: 32,
            node_play_stage_parallelism: 16,
            node_lease_parallelism: 16,
            enable_debugging_handlers: true,
            pods_on_node_sync_parallelism: None,
            enable_pods_on_node_sync_list_pager: None,
            enable_pods_on_node_sync_stream_watch: None,
            enable_profiling_handler: None,
            enable_contention_profiling: None,
            experimental_enable_cni: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Tracing {
    pub endpoint: String,
    pub sampling_rate_per_million: u32,
}
