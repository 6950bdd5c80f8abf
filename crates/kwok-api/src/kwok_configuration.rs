//! The simulator's configuration document.

use clap::{Arg, ArgAction, ArgMatches};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::flags::{HasFlags, OrEmpty, boolean, given, named_after};

/// `kind: KwokConfiguration`. Each option has a flag of the same name, which wins.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct KwokConfiguration {
    pub options: KwokOptions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracing: Option<Tracing>,
}

/// A row is a field, its default, and the value and help of its flag, if it has one.
macro_rules! options {
    ($($(#[$serde:meta])* $name:ident: $type:ty $(= $default:expr)? $(, $value:literal $help:literal)?;)*) => {
        /// Omitted fields take their defaults, whether or not there is a document.
        #[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
        #[serde(default, rename_all = "camelCase")]
        #[non_exhaustive]
        pub struct KwokOptions {$(
            $(#[schemars(description = $help)])?
            $(#[$serde])*
            pub $name: $type,
        )*}

        impl Default for KwokOptions {
            fn default() -> Self {
                Self { $($name: options!(@default $($default)?)),* }
            }
        }

        #[doc(hidden)]
        impl HasFlags for KwokOptions {
            fn flags() -> Vec<Arg> {
                vec![$($(<$type>::parsed(named_after(stringify!($name), $value, $help)),)?)*]
            }

            fn take_flags(&mut self, matches: &ArgMatches) {
                $($(options!(@take self, matches, $name, $type, $value);)?)*
            }
        }
    };
    (@default) => { Default::default() };
    (@default $value:expr) => { $value };
    (@take $options:ident, $matches:ident, $name:ident, $type:ty, $value:literal) => {
        if let Some(value) = <$type>::given($matches, stringify!($name)) {
            $options.$name = value;
        }
    };
}

options! {
    manage_all_nodes: bool, "BOOL" "Manage every node";
    manage_single_node: String, "NAME" "Manage the node of this name";
    manage_nodes_with_annotation_selector: String, "SELECTOR" "Manage nodes whose annotations match";
    manage_nodes_with_label_selector: String, "SELECTOR" "Manage nodes whose labels match";
    disregard_status_with_annotation_selector: String, "SELECTOR" "Leave alone objects of any kind whose annotations match";
    disregard_status_with_label_selector: String, "SELECTOR" "Leave alone objects of any kind whose labels match";
    cidr: String = "10.0.0.0/24".into(), "CIDR" "Addresses for pods on nodes without a podCIDR; two blocks, with a comma, for dual stack [default: 10.0.0.0/24]";
    #[serde(rename = "nodeIP")]
    node_ip: String, "IP" "The InternalIP that nodes advertise";
    node_name: String, "HOST" "The Hostname address that nodes advertise";
    node_port: u16, "PORT" "The kubelet port that nodes advertise";
    server_address: String, "HOST:PORT" "Where to serve the kubelet API, health and metrics [default: 0.0.0.0 on --node-port]";
    tls_cert_file: String, "FILE" "The serving certificate [default: a self-signed one]";
    tls_private_key_file: String, "FILE" "The serving certificate's key";
    node_lease_duration_seconds: u32, "SECONDS" "Duration of node leases; 0 keeps none [default: 0]";
    #[serde(rename = "enableCRDs")]
    enable_crds: Vec<String>, "KIND" "Kinds to read from the cluster in place of the configuration files";
    strict: bool, "BOOL" "Make the kubelet model strict on every node: it rejects pods, and waits for what they lack";
    pod_play_stage_parallelism: u16 = 32;
    node_play_stage_parallelism: u16 = 16;
    node_lease_parallelism: u16 = 16;
    enable_debugging_handlers: bool = true;

    // These tune parts of upstream KWOK that have no counterpart here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pods_on_node_sync_parallelism: Option<u32>;
    #[serde(skip_serializing_if = "Option::is_none")]
    enable_pods_on_node_sync_list_pager: Option<bool>;
    #[serde(skip_serializing_if = "Option::is_none")]
    enable_pods_on_node_sync_stream_watch: Option<bool>;
    #[serde(skip_serializing_if = "Option::is_none")]
    enable_profiling_handler: Option<bool>;
    #[serde(skip_serializing_if = "Option::is_none")]
    enable_contention_profiling: Option<bool>;
    #[serde(rename = "experimentalEnableCNI", skip_serializing_if = "Option::is_none")]
    experimental_enable_cni: Option<bool>, "BOOL" "";
}

/// The type of an option that has a flag. An empty text is a value; an empty number or switch is not.
trait FlagValue: Sized {
    fn parsed(flag: Arg) -> Arg;

    fn given(matches: &ArgMatches, id: &str) -> Option<Self>;
}

impl FlagValue for String {
    fn parsed(flag: Arg) -> Arg {
        flag
    }

    fn given(matches: &ArgMatches, id: &str) -> Option<Self> {
        matches.get_one(id).cloned()
    }
}

impl FlagValue for Vec<String> {
    fn parsed(flag: Arg) -> Arg {
        flag.action(ArgAction::Append).value_delimiter(',')
    }

    fn given(matches: &ArgMatches, id: &str) -> Option<Self> {
        let items = matches.get_many::<String>(id)?;
        Some(items.filter(|item| !item.is_empty()).cloned().collect())
    }
}

impl FlagValue for bool {
    fn parsed(flag: Arg) -> Arg {
        flag.num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .value_parser(boolean)
    }

    fn given(matches: &ArgMatches, id: &str) -> Option<Self> {
        given(&matches.get_one(id).cloned())
    }
}

impl<T: FlagValue> FlagValue for Option<T> {
    fn parsed(flag: Arg) -> Arg {
        T::parsed(flag)
    }

    fn given(matches: &ArgMatches, id: &str) -> Option<Self> {
        T::given(matches, id).map(Some)
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl FlagValue for $type {
            fn parsed(flag: Arg) -> Arg {
                flag.value_parser(str::parse::<OrEmpty<Self>>)
            }

            fn given(matches: &ArgMatches, id: &str) -> Option<Self> {
                given(&matches.get_one(id).cloned())
            }
        }
    )*};
}
numbers!(u16, u32);

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Tracing {
    pub endpoint: String,
    pub sampling_rate_per_million: u32,
}
