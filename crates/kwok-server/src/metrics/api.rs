//! `metrics.k8s.io`, served to the apiserver as an aggregated API.
//!
//! The apiserver authorises a request before it passes it on, so the only caller admitted here is
//! the apiserver, known by its front-proxy certificate.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::{HeaderValue, Method, StatusCode, Uri, header};
use jiff::Timestamp;
use kwok_api::Quantity;
use kwok_api::object::text;
use kwok_client::{Request, Resource};
use kwok_engine::metrics::containers;
use serde_json::{Value, json};

use super::node::is_node_name as is_name;
use crate::auth::Peer;
use crate::refusal::Refusal;
use crate::shared::{Context, Pairs, Shared};

const GROUP: &str = "metrics.k8s.io";
/// Best first. They have the same shape.
const VERSIONS: [&str; 2] = ["v1", "v1beta1"];
/// The autoscaler ignores a new pod's CPU until a whole window has passed since it became ready.
const WINDOW: &str = "1s";
const MOST_WARNINGS: usize = 5;

/// An error in the form that Kubernetes clients read.
pub(crate) struct Failure(StatusCode, String);

impl From<kwok_client::Error> for Failure {
    fn from(error: kwok_client::Error) -> Self {
        match error.code() {
            Some(400) => Self(StatusCode::BAD_REQUEST, error.to_string()),
            _ => Self(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("the simulator cannot read pods and nodes: {error}"),
            ),
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self(refusal.status, refusal.message)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(code, message) = self;
        let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
        let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": message});
        (code, Json(status)).into_response()
    }
}

pub(crate) async fn handle(
    State(shared): Context,
    Extension(peer): Extension<Peer>,
    method: Method,
    uri: Uri,
    Query(query): Pairs,
) -> Result<Response, Failure> {
    let not_found = |message: &str| Failure(StatusCode::NOT_FOUND, message.to_owned());
    shared
        .metrics_guard
        .as_ref()
        .ok_or_else(|| not_found("the metrics API is off; --enable-metrics-api turns it on"))?
        .admit(&peer)?;
    if method != Method::GET
        || query
            .iter()
            .any(|(key, value)| key == "watch" && !matches!(value.as_str(), "false" | "0"))
    {
        return Err(Failure(
            StatusCode::METHOD_NOT_ALLOWED,
            "metrics can only be got and listed".into(),
        ));
    }
    let segments: Vec<&str> = uri
        .path()
        .split('/')
        .filter(|segment| !segment.is_empty())
        .skip(2)
        .collect();
    let Some((version, path)) = segments.split_first() else {
        return Ok(Json(group()).into_response());
    };
    if !VERSIONS.contains(version) || !path.iter().all(|segment| is_name(segment)) {
        return Err(not_found("there are no such metrics"));
    }
    let api_version = format!("{GROUP}/{version}");
    let (plural, namespace, name) = match *path {
        [] => return Ok(Json(resources(&api_version)).into_response()),
        [plural @ ("nodes" | "pods")] => (plural, "", None),
        ["nodes", name] => ("nodes", "", Some(name)),
        ["namespaces", namespace, "pods"] => ("pods", namespace, None),
        ["namespaces", namespace, "pods", name] => ("pods", namespace, Some(name)),
        _ => return Err(not_found("there are no such metrics")),
    };
    let parameter = |wanted: &str| {
        query
            .iter()
            .rfind(|(key, _)| key == wanted)
            .map_or("", |(_, value)| value)
    };
    let filter = Filter {
        labels: parameter("labelSelector"),
        fields: name.map_or_else(
            || parameter("fieldSelector").to_owned(),
            |name| format!("metadata.name={name}"),
        ),
    };

    let mut survey = Survey {
        shared: shared.clone(),
        api_version: api_version.clone(),
        now: Timestamp::now(),
        failures: BTreeSet::new(),
    };
    let (kind, mut items) = match plural {
        "nodes" => ("NodeMetrics", survey.nodes(&filter).await?),
        _ => ("PodMetrics", survey.pods(namespace, &filter).await?),
    };
    let body = match (name, items.pop_if(|_| name.is_some())) {
        (None, _) => {
            json!({"apiVersion": api_version, "kind": format!("{kind}List"), "metadata": {}, "items": items})
        }
        (Some(_), Some(item)) => item,
        (Some(name), None) if plural == "pods" => {
            return Err(not_found(&format!(
                "pod {namespace}/{name} has no metrics: it does not exist or is not running"
            )));
        }
        (Some(name), None) => {
            return Err(not_found(&format!(
                "node {name} has no metrics: it does not exist"
            )));
        }
    };
    shared.rules.metrics.log(&survey.failures);
    let mut response = Json(body).into_response();
    // kubectl prints these.
    for failure in survey.failures.iter().take(MOST_WARNINGS) {
        let printable = failure.replace(|c: char| !c.is_ascii_graphic(), " ");
        if let Ok(warning) = HeaderValue::from_str(&format!(
            "299 - {}",
            json!(printable[..printable.len().min(500)])
        )) {
            response.headers_mut().append(header::WARNING, warning);
        }
    }
    Ok(response)
}

fn group() -> Value {
    let versions = VERSIONS
        .map(|version| json!({"groupVersion": format!("{GROUP}/{version}"), "version": version}));
    json!({"apiVersion": "v1", "kind": "APIGroup", "name": GROUP, "versions": versions, "preferredVersion": versions[0]})
}

fn resources(api_version: &str) -> Value {
    let resources = [("nodes", "NodeMetrics", false), ("pods", "PodMetrics", true)]
        .map(|(name, kind, namespaced)| json!({"name": name, "singularName": "", "kind": kind, "namespaced": namespaced, "verbs": ["get", "list"]}));
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version, "resources": resources})
}

#[derive(Default)]
struct Filter<'a> {
    labels: &'a str,
    fields: String,
}

impl Filter<'_> {
    fn list(&self, resource: &Resource, namespace: &str) -> Request {
        Request::list(resource, namespace)
            .query("labelSelector", self.labels)
            .query("fieldSelector", &self.fields)
    }
}

/// One request's reading of usage.
struct Survey {
    shared: Arc<Shared>,
    api_version: String,
    now: Timestamp,
    failures: BTreeSet<String>,
}

/// Nodes by name.
type Nodes = Arc<HashMap<String, Value>>;

/// What a running pod's containers use: the name, CPU and memory of each.
struct Reading {
    metadata: Value,
    node: String,
    containers: Vec<(String, [Quantity; 2])>,
}

impl Survey {
    async fn nodes(&mut self, filter: &Filter<'_>) -> Result<Vec<Value>, Failure> {
        let nodes = self.read_nodes(filter).await?;
        let fields = match nodes.keys().collect::<Vec<_>>()[..] {
            [] => return Ok(Vec::new()),
            [only] => format!("spec.nodeName={only}"),
            _ => String::new(),
        };
        let mut totals: HashMap<String, [Quantity; 2]> = HashMap::new();
        for reading in self
            .read_pods(
                "",
                &Filter {
                    fields,
                    ..Filter::default()
                },
                Some(&nodes),
            )
            .await?
        {
            let total = totals.entry(reading.node).or_default();
            reading
                .containers
                .iter()
                .for_each(|(_, [cpu, memory])| *total = [total[0] + *cpu, total[1] + *memory]);
        }
        let names: BTreeSet<&String> = nodes.keys().collect();
        let item = |name: &String| {
            self.item(
                "NodeMetrics",
                &summary(&nodes[name]),
                "usage",
                usage(totals.get(name).copied().unwrap_or_default()),
            )
        };
        Ok(names.into_iter().map(item).collect())
    }

    async fn pods(&mut self, namespace: &str, filter: &Filter<'_>) -> Result<Vec<Value>, Failure> {
        let readings = self.read_pods(namespace, filter, None).await?;
        let item = |reading: &Reading| {
            let containers = reading
                .containers
                .iter()
                .map(|(name, amounts)| json!({"name": name, "usage": usage(*amounts)}));
            self.item(
                "PodMetrics",
                &reading.metadata,
                "containers",
                containers.collect(),
            )
        };
        Ok(readings.iter().map(item).collect())
    }

    fn item(&self, kind: &str, metadata: &Value, field: &str, content: Value) -> Value {
        let now = format!("{:.0}", self.now);
        let mut item = json!({"apiVersion": self.api_version, "kind": kind, "metadata": metadata, "timestamp": now, "window": WINDOW, field: content});
        item["metadata"]["creationTimestamp"] = now.into();
        item
    }

    async fn read_nodes(&self, filter: &Filter<'_>) -> Result<Nodes, Failure> {
        let nodes = self
            .shared
            .client
            .list(filter.list(&Resource::nodes(), ""))
            .await?;
        Ok(Arc::new(
            nodes
                .into_iter()
                .map(|node| (text(&node["metadata"]["name"]).to_owned(), node))
                .collect(),
        ))
    }

    /// A page at a time, so that only the readings are held. Nodes are fetched once a rule needs one.
    async fn read_pods(
        &mut self,
        namespace: &str,
        filter: &Filter<'_>,
        nodes: Option<&Nodes>,
    ) -> Result<Vec<Reading>, Failure> {
        let (mut nodes, mut readings) = (nodes.cloned(), Vec::new());
        let mut pages = self
            .shared
            .client
            .pages(filter.list(&Resource::pods(), namespace));
        while let Some(page) = pages.next().await? {
            let mut pods = Vec::new();
            for pod in page.into_readable() {
                match pod {
                    Ok(pod) => pods.push(pod),
                    Err(unreadable) => drop(self.failures.insert(unreadable.to_string())),
                }
            }
            pods.retain(|pod| pod["status"]["phase"] == "Running");
            let rules = &self.shared.rules.metrics;
            let reads_node = |pod: &Value| {
                containers(pod)
                    .iter()
                    .filter_map(|container| rules.rule_for(pod, container))
                    .any(|rule| rule.reads_node())
            };
            if nodes.is_none() && pods.iter().any(reads_node) {
                nodes = Some(self.read_nodes(&Filter::default()).await?);
            }
            let (shared, nodes, now) = (
                self.shared.clone(),
                nodes.clone().unwrap_or_default(),
                self.now,
            );
            let (more, failures) = super::evaluate(move || {
                let mut failures = Vec::new();
                (
                    pods.iter()
                        .map(|pod| read(&shared, &nodes, pod, now, &mut failures))
                        .collect::<Vec<_>>(),
                    failures,
                )
            })
            .await?;
            readings.extend(more);
            self.failures.extend(failures);
        }
        Ok(readings)
    }
}

fn read(
    shared: &Shared,
    nodes: &Nodes,
    pod: &Value,
    now: Timestamp,
    failures: &mut Vec<String>,
) -> Reading {
    let node = text(&pod["spec"]["nodeName"]);
    let measure = |container: &Value| {
        let (rule, objects) = (
            shared.rules.metrics.rule_for(pod, container),
            [nodes.get(node).unwrap_or(&Value::Null), pod, container],
        );
        let amounts = ["cpu", "memory"].map(|resource| {
            let amount = rule
                .as_ref()
                .map(|rule| rule.of(resource, objects, now, &mut rand::rng()));
            amount
                .and_then(|amount| {
                    amount
                        .map_err(|error| failures.push(error.to_string()))
                        .ok()
                })
                .unwrap_or_default()
        });
        (text(&container["name"]).to_owned(), amounts)
    };
    Reading {
        metadata: summary(pod),
        node: node.to_owned(),
        containers: containers(pod).iter().map(measure).collect(),
    }
}

fn summary(object: &Value) -> Value {
    ["name", "namespace", "labels"]
        .into_iter()
        .filter_map(|field| Some((field, object["metadata"].get(field)?.clone())))
        .collect()
}

fn usage([cpu, memory]: [Quantity; 2]) -> Value {
    json!({"cpu": Quantity::from_nanos(cpu.nanos()), "memory": Quantity::from(memory.value()).binary()})
}
