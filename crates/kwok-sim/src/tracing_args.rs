//! The flags of `kwok` that say where its spans go.

use kwok_api::KwokConfiguration;
use kwok_api::flags::{OrEmpty, given};
use kwok_client::spans::MILLION;

use crate::settings::TracingSettings;

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct TracingArgs {
    /// An OpenTelemetry collector to send spans to, over OTLP/gRPC without TLS
    #[arg(long, value_name = "HOST:PORT")]
    tracing_endpoint: Option<OrEmpty<String>>,
    /// How many of a million traces to send [default: 0]
    #[arg(long, value_name = "RATE")]
    tracing_sampling_rate_per_million: Option<OrEmpty<u32>>,
}

impl TracingArgs {
    /// The flags win over the file. No value is refused, since the first release ran with any.
    pub(crate) fn over(&self, file: &KwokConfiguration) -> TracingSettings {
        let file = file.tracing.clone().unwrap_or_default();
        let endpoint = given(&self.tracing_endpoint).unwrap_or(file.endpoint);
        let rate = given(&self.tracing_sampling_rate_per_million);
        let collector = ["http://", "dns:///"]
            .iter()
            .find_map(|scheme| endpoint.strip_prefix(scheme))
            .unwrap_or(&endpoint)
            .trim_end_matches('/');
        TracingSettings {
            collector: is_host_and_port(collector).then(|| collector.to_owned()),
            rate_per_million: rate.unwrap_or(file.sampling_rate_per_million).min(MILLION),
            is_asked_for: !endpoint.is_empty(),
        }
    }
}

fn is_host_and_port(address: &str) -> bool {
    let is_name = |host: &str| {
        !host.is_empty() && (host.chars()).all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    };
    let by_name = address.rsplit_once(':');
    by_name.is_some_and(|(host, port)| is_name(host) && port.parse::<u16>().is_ok())
        || address.parse::<std::net::SocketAddr>().is_ok()
}
