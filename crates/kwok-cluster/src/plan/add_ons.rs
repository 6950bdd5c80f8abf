//! Add-ons, as data. A row here becomes an ordinary component, so no runtime knows of any.

use std::path::PathBuf;

use kwok_api::kwokctl::{Component, MetricEndpoint};
use kwok_api::yaml;
use serde_json::{Value, json};

use super::Inputs;
use super::draft::{Draft, Listener, PROMETHEUS_API};

pub(super) struct AddOn {
    /// Also gives the component's name.
    listener: Listener,
    flags: &'static [(&'static str, Argument)],
    health_path: &'static str,
    metrics_path: &'static str,
}

/// A flag's value, which depends on where the component runs.
enum Argument {
    /// The address to listen on.
    Listen,
    /// A directory to write to, named after the add-on.
    DataDirectory,
    /// A file of this name in Prometheus's format, with a job for each component's metrics.
    ScrapeConfig(&'static str),
}

const ADD_ONS: &[AddOn] = &[AddOn {
    listener: PROMETHEUS_API,
    flags: &[
        ("config.file", Argument::ScrapeConfig("prometheus.yaml")),
        ("web.listen-address", Argument::Listen),
        ("storage.tsdb.path", Argument::DataDirectory),
    ],
    health_path: "/-/ready",
    metrics_path: "/metrics",
}];

const SCRAPE_INTERVAL: &str = "10s";

pub(super) fn find(name: &str) -> Option<&'static AddOn> {
    ADD_ONS
        .iter()
        .find(|add_on| add_on.listener.component == name)
}

impl AddOn {
    /// `others` are the components planned so far. The files that it reads are added to `files`.
    pub(super) fn plan(
        &self,
        inputs: &Inputs,
        others: &[Component],
        files: &mut Vec<(PathBuf, String)>,
    ) -> Component {
        let name = self.listener.component;
        let mut draft = Draft::new(inputs, name, &[]);
        draft.health("http", self.listener, self.health_path);
        draft.component.metric = Some(draft.endpoint(self.listener, self.metrics_path, None));
        for (flag, argument) in self.flags {
            let value = match argument {
                Argument::Listen => draft.listen(self.listener).to_string(),
                Argument::DataDirectory => {
                    draft.directory(&inputs.layout.join(name), &format!("/{name}"))
                }
                Argument::ScrapeConfig(file) => {
                    files.push((
                        inputs.layout.join(file),
                        yaml::to_string(&scrape_config(&mut draft, others)),
                    ));
                    draft.file(file)
                }
            };
            draft.flag(flag, value);
        }
        draft.component
    }
}

fn scrape_config(scraper: &mut Draft, others: &[Component]) -> Value {
    let itself = [scraper.component.clone()];
    let mut jobs = Vec::new();
    for component in others
        .iter()
        .chain(&scraper.inputs.settings.own_components)
        .chain(&itself)
    {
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
                    "refresh_interval": SCRAPE_INTERVAL,
                    "tls_config": tls_config,
                }],
            }));
        }
    }
    json!({"global": {"scrape_interval": SCRAPE_INTERVAL}, "scrape_configs": jobs})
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
