//! The components' metric endpoints as jobs in Prometheus's format, which other scrapers read too.

use kwok_api::kwokctl::{Component, MetricEndpoint};
use serde_json::{Value, json};

use super::draft::Draft;

const DISCOVERY_INTERVAL: &str = "10s";

pub(super) fn configs(scraper: &mut Draft, components: &[Component]) -> Value {
    let mut jobs = Vec::new();
    for component in components {
        if let Some(endpoint) = &component.metric {
            jobs.push(json!({
                "job_name": component.name,
                "scheme": scheme(endpoint),
                "metrics_path": if endpoint.path.is_empty() { "/metrics" } else { &endpoint.path },
                "tls_config": tls_config(scraper, endpoint),
                "static_configs": [{"targets": [endpoint.host]}],
            }));
        }
        if let Some(endpoint) = &component.metrics_discovery {
            let tls_config = tls_config(scraper, endpoint);
            jobs.push(json!({
                "job_name": format!("{}-metrics-discovery", component.name),
                // A simulated metric may carry its own `instance` or `job`.
                "honor_labels": true,
                "tls_config": tls_config,
                "http_sd_configs": [{
                    "url": format!("{}://{}{}", scheme(endpoint), endpoint.host, endpoint.path),
                    "refresh_interval": DISCOVERY_INTERVAL,
                    "tls_config": tls_config,
                }],
            }));
        }
    }
    jobs.into()
}

fn scheme(endpoint: &MetricEndpoint) -> &str {
    if endpoint.scheme.is_empty() {
        "http"
    } else {
        &endpoint.scheme
    }
}

fn tls_config(scraper: &mut Draft, endpoint: &MetricEndpoint) -> Value {
    let mut config = json!({"insecure_skip_verify": endpoint.insecure_skip_verify});
    for (field, path) in [
        ("cert_file", &endpoint.cert_path),
        ("key_file", &endpoint.key_path),
    ] {
        let Some(path) = path else { continue };
        // A path outside the cluster's directory is the user's, as the scraper sees it.
        config[field] = match path.strip_prefix(scraper.inputs.layout.dir()) {
            Ok(relative) => scraper.file(&relative.to_string_lossy()),
            Err(_) => path.display().to_string(),
        }
        .into();
    }
    config
}
