//! The Metric and usage rules, and the totals that add up between scrapes.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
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

pub(crate) struct Metrics {
    pub metrics: Store<Metric>,
    usage: PodRules<Usage>,
    recent: Mutex<Recent>,
}

struct Recent {
    since: Instant,
    logged: HashSet<String>,
    totals: HashMap<String, (Instant, Arc<Mutex<Totals>>)>,
}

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

impl Metrics {
    pub(crate) fn load(sources: &mut Sources<'_>) -> Result<Self, Diagnostic> {
        let resource = Resource::cluster_scoped(RESOURCE_API_VERSION, "Metric", "metrics");
        Ok(Self {
            metrics: Store::load(resource, Metric::compile, sources)?,
            usage: PodRules::load(sources)?,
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
    pub(crate) fn totals_of(&self, node: &Value) -> Arc<Mutex<Totals>> {
        let mut recent = self.recent();
        let entry = recent.totals.entry(object::uid(node).to_owned());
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
