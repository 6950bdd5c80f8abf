//! The Metric and usage rules, and the totals that add up between scrapes.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use kwok_api::config::RESOURCE_API_VERSION;
use kwok_api::metrics::UsageSpec;
use kwok_api::object::{self, text};
use kwok_api::pod_rules::PodSelector;
use kwok_api::{Diagnostic, Document};
use kwok_client::Resource;
use kwok_engine::metrics::{self, Metric, Totals, Usage};
use serde_json::Value;

use crate::Options;
use crate::rules::{Entry, PodRules, Sources, Store};

/// How long the totals of a node that nobody scrapes are kept.
const IDLE_TOTALS: Duration = Duration::from_secs(3600);
/// In this time each failure is logged once, and no more than so many different ones.
const LOG_PERIOD: Duration = Duration::from_secs(60);
const LOGGED_PER_PERIOD: usize = 20;

/// Which pods and rules a scrape goes by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum View {
    /// Every pod on the node, and only the rules in force.
    Rules,
    /// Running pods, and the built-in rules for a kind that nothing supplies.
    Kubelet,
}

pub(crate) struct Metrics {
    pub metrics: Store<Metric>,
    usage: PodRules<Usage>,
    has_cluster_usage: bool,
    /// Compiled when a kubelet's path is first asked for.
    built_in: OnceLock<Option<(Store<Metric>, PodRules<Usage>)>>,
    recent: Mutex<Recent>,
}

struct Recent {
    since: Instant,
    logged: HashSet<String>,
    totals: HashMap<(String, View), Scraped>,
}

/// When a node was last scraped, and its totals.
type Scraped = (Instant, Arc<Mutex<Totals>>);

impl Entry for Usage {
    const KIND: &str = "ResourceUsage";
    const PLURAL: &str = "resourceusages";
    type Spec = UsageSpec;
    type Key = String;

    fn compile(
        spec: UsageSpec,
        document: &Document,
    ) -> Result<(PodSelector, Vec<Self>), Diagnostic> {
        let entries = spec
            .usages
            .into_iter()
            .enumerate()
            .map(|(index, entry)| Usage::compile(entry, index, document));
        Ok((spec.selector, entries.collect::<Result<_, _>>()?))
    }

    fn keys(&self) -> &[String] {
        self.containers()
    }
}

/// Adds the built-in Metric and usage rules, each unless the files or the cluster supply its kind.
pub(crate) fn add_defaults(options: &mut Options) -> Result<(), Diagnostic> {
    if !options.default_metrics && options.metrics_api.is_none() {
        return Ok(());
    }
    for default in metrics::defaults()? {
        let mut supplied = options
            .documents
            .iter()
            .map(Document::kind)
            .chain(options.live_kinds.iter().map(String::as_str));
        if !supplied.any(|kind| kind == default.kind()) {
            options.documents.push(default);
        }
    }
    Ok(())
}

fn load_metrics(sources: &mut Sources<'_>) -> Result<Store<Metric>, Diagnostic> {
    let resource = Resource::cluster_scoped(RESOURCE_API_VERSION, "Metric", "metrics");
    Store::load(resource, Metric::compile, sources)
}

fn find(metrics: &Store<Metric>, path: &str) -> Option<(Arc<Metric>, String)> {
    let with_node = |metric: &Arc<Metric>| Some((metric.clone(), metric.node_in(path)?.to_owned()));
    metrics.snapshot().values().find_map(with_node)
}

impl Metrics {
    pub(crate) fn load(sources: &mut Sources<'_>) -> Result<Self, Diagnostic> {
        Ok(Self {
            metrics: load_metrics(sources)?,
            usage: PodRules::load(sources)?,
            has_cluster_usage: sources.supply("ClusterResourceUsage"),
            built_in: OnceLock::new(),
            recent: Mutex::new(Recent {
                since: Instant::now(),
                logged: HashSet::new(),
                totals: HashMap::new(),
            }),
        })
    }

    pub(crate) fn rule_for(&self, pod: &Value, container: &Value) -> Option<Usage> {
        self.usage.find(
            object::namespace(pod),
            object::name(pod),
            &text(&container["name"]).to_owned(),
        )
    }

    pub(crate) fn rule_in(&self, view: View, pod: &Value, container: &Value) -> Option<Usage> {
        let (namespace, name) = (object::namespace(pod), object::name(pod));
        if view == View::Rules || self.has_cluster_usage || self.usage.has_own(namespace, name) {
            return self.rule_for(pod, container);
        }
        let (_, usage) = self.built_in()?;
        usage.find(namespace, name, &text(&container["name"]).to_owned())
    }

    /// The Metric of this path, and the node that it is about.
    pub(crate) fn at(&self, path: &str) -> Option<(Arc<Metric>, String)> {
        find(&self.metrics, path)
    }

    /// The Metric for a path of a kubelet's, such as `/metrics/cadvisor`.
    pub(crate) fn at_kubelets(&self, path: &str) -> Option<Arc<Metric>> {
        let path = format!(
            "/metrics/nodes/{{nodeName}}/metrics/{}",
            path.strip_prefix("/metrics/")?
        );
        let found = self.at(&path).or_else(|| find(&self.built_in()?.0, &path));
        found.map(|(metric, _)| metric)
    }

    fn built_in(&self) -> Option<&(Store<Metric>, PodRules<Usage>)> {
        let compile = || {
            let documents = metrics::defaults().ok()?;
            let mut sources = Sources::new(&documents, None);
            let metrics = load_metrics(&mut sources).ok()?;
            Some((metrics, PodRules::load(&mut sources).ok()?))
        };
        self.built_in.get_or_init(compile).as_ref()
    }

    fn recent(&self) -> MutexGuard<'_, Recent> {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        if recent.since.elapsed() > LOG_PERIOD {
            recent.since = Instant::now();
            recent.logged.clear();
            recent
                .totals
                .retain(|_, (scraped, _)| scraped.elapsed() < IDLE_TOTALS);
        }
        recent
    }

    /// By UID, so that a new node of an old name starts from zero.
    pub(crate) fn totals_of(&self, node: &Value, view: View) -> Arc<Mutex<Totals>> {
        let mut recent = self.recent();
        let entry = recent.totals.entry((object::uid(node).to_owned(), view));
        let (scraped, totals) = entry.or_insert_with(|| (Instant::now(), Arc::default()));
        *scraped = Instant::now();
        totals.clone()
    }

    pub(crate) fn log<'a>(&self, failures: impl IntoIterator<Item = &'a String>) {
        let mut recent = self.recent();
        for failure in failures {
            if recent.logged.len() < LOGGED_PER_PERIOD && recent.logged.insert(failure.clone()) {
                tracing::warn!("{failure}");
            }
        }
    }
}
