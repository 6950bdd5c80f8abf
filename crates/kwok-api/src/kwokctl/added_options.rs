//! More `options` of a `KwokctlConfiguration`. New ones go here, since a new field of the released
//! [`Options`](super::Options) would break code that lists them all.

use super::table::options;

options! {
    #[non_exhaustive]
    AddedOptions, Self::default();

    from_kubeconfig "fromKubeconfig": String = "FROM_KUBECONFIG", "The kubeconfig of a cluster to put the simulator beside; implies the `existing` runtime." => Cluster "FILE";
    from_context "fromContext": String = "FROM_CONTEXT", "The context to take from it; by default its current one." => Cluster "NAME";
    clock "clock": ClockKind = "CLOCK", "`virtual` gives a clock that `kwokctl time` can fast-forward, and implies the `binary` runtime. By default `real`." => Cluster "KIND";
    heartbeats "heartbeats": Switch = "HEARTBEATS", "`off` stretches node leases and heartbeats to weeks, so that idle nodes cost nothing. By default `on`." => Simulation "SWITCH";
    strict "strict": bool, "Every node refuses and delays pods as a real kubelet does." => Simulation "BOOL";

    kueue_binary "kueueBinary": String = "KUEUE_BINARY", "A path or URL of Kueue." => Programs "LOCATION";
    jobset_binary "jobsetBinary": String = "JOBSET_BINARY", "A path or URL of JobSet." => Programs "LOCATION";
    lws_binary "lwsBinary": String = "LWS_BINARY", "A path or URL of LeaderWorkerSet." => Programs "LOCATION";
    descheduler_binary "deschedulerBinary": String = "DESCHEDULER_BINARY", "A path or URL of the descheduler." => Programs "LOCATION";
    scheduler_plugins_binary "schedulerPluginsBinary": String = "SCHEDULER_PLUGINS_BINARY", "A path or URL of the controller of scheduler-plugins." => Programs "LOCATION";
    node_readiness_controller_binary "nodeReadinessControllerBinary": String = "NODE_READINESS_CONTROLLER_BINARY", "A path or URL of the node readiness controller." => Programs "LOCATION";
}

impl AddedOptions {
    pub fn has_virtual_clock(&self) -> bool {
        self.clock == Some(ClockKind::Virtual)
    }

    pub fn has_heartbeats(&self) -> bool {
        self.heartbeats != Some(Switch::Off)
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    clap::ValueEnum,
    serde::Deserialize,
    serde::Serialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum ClockKind {
    Real,
    Virtual,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    clap::ValueEnum,
    serde::Deserialize,
    serde::Serialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase", try_from = "serde_json::Value")]
#[schemars(extend("enum" = ["on", "off", true, false]))]
pub enum Switch {
    #[value(alias = "true")]
    On,
    #[value(alias = "false")]
    Off,
}

/// YAML reads a bare `off` as `false`.
impl TryFrom<serde_json::Value> for Switch {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        Self::from_variable(value.to_string().trim_matches('"')).ok_or("write on or off")
    }
}

macro_rules! choices {
    ($($type:ty),*) => {$(
        impl Setting for $type {
            fn from_variable(text: &str) -> Option<Self> {
                clap::ValueEnum::from_str(text, true).ok()
            }

            fn is_blank(&self) -> bool {
                false
            }

            fn parsed(flag: Arg) -> Arg {
                flag.value_parser(clap::value_parser!($type))
            }
        }
    )*};
}
choices!(ClockKind, Switch);
