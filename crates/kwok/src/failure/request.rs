//! What to fail or heal, and what was hit.

use std::fmt;
use std::time::Duration;

use kwok_api::{Error, ErrorKind, LabelSelector, object};
use kwok_client::Resource;
use kwok_engine::failure::{FailureKind, Order};
use serde_json::Value;

use crate::Result;

const WAIT: Duration = Duration::from_secs(60);

/// Which nodes or pods are to fail, and how. As `kwokctl fail`.
///
/// Its selectors narrow each other. With none, it selects every simulated node, or every live pod
/// of the namespace on such a node.
///
/// ```
/// use std::time::Duration;
/// use kwok::{Failure, FailureKind};
///
/// let outage = Failure::nodes().zone("a").kind(FailureKind::Shutdown).lasting(Duration::from_secs(1200));
/// let spot = Failure::nodes().pool("spot").share(0.1).seed(1).kind(FailureKind::Reclaim);
/// let leak = Failure::pods().labels("app=web").kind("oom".parse()?);
/// # Ok::<(), kwok::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Failure {
    pub(super) of_nodes: bool,
    pub(super) order: Order,
    pub(super) names: Vec<String>,
    pub(super) pool: Option<String>,
    pub(super) zone: Option<String>,
    pub(super) labels: Vec<String>,
    /// Empty for all of them.
    namespace: Option<String>,
    pub(super) share: Option<f64>,
    pub(super) count: Option<usize>,
    pub(super) seed: u64,
    pub(super) wait: Duration,
    pub(super) dry_run: bool,
}

/// Which failures are to end. As `kwokctl heal`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Heal {
    pub(super) scope: Scope,
    pub(super) wait: Duration,
    pub(super) dry_run: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Scope {
    Selected(Vec<Failure>),
    Hits(Vec<Hit>),
}

/// One failure of one node or pod. `Display` gives `node/NAME` or `pod/NAMESPACE/NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hit {
    /// That of a pod; `None` for a node.
    pub namespace: Option<String>,
    /// The object's name.
    pub name: String,
    /// How it fails.
    pub kind: FailureKind,
    pub(super) uid: String,
    /// That of the failure's order.
    pub(super) id: String,
}

impl Failure {
    /// Nodes, by default [silent](FailureKind::Silent).
    pub fn nodes() -> Self {
        Self {
            of_nodes: true,
            order: Order {
                kind: FailureKind::Silent,
                id: String::new(),
                lasts: None,
                notice: None,
            },
            names: Vec::new(),
            pool: None,
            zone: None,
            labels: Vec::new(),
            namespace: None,
            share: None,
            count: None,
            seed: 0,
            wait: WAIT,
            dry_run: false,
        }
    }

    /// Pods, which by default [crash](FailureKind::Crash).
    pub fn pods() -> Self {
        Self {
            of_nodes: false,
            ..Self::nodes().kind(FailureKind::Crash)
        }
    }

    /// How they fail. It replaces any failure that an object has.
    pub fn kind(mut self, kind: FailureKind) -> Self {
        self.order.kind = kind;
        self
    }

    /// Adds an object by name. It must exist.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.names.push(name.into());
        self
    }

    /// The nodes with this `kwok.sim/pool` label or of this [set](crate::Scale::name), or their pods.
    pub fn pool(mut self, pool: impl Into<String>) -> Self {
        self.pool = Some(pool.into());
        self
    }

    /// The nodes with this `topology.kubernetes.io/zone` label, or their pods.
    pub fn zone(mut self, zone: impl Into<String>) -> Self {
        self.zone = Some(zone.into());
        self
    }

    /// Adds a label selector, as kubectl's `-l` takes it.
    pub fn labels(mut self, selector: impl Into<String>) -> Self {
        self.labels.push(selector.into());
        self
    }

    /// The pods' namespace, by default `default`.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into()).filter(|namespace| !namespace.is_empty());
        self
    }

    /// Pods of any namespace.
    pub fn all_namespaces(mut self) -> Self {
        self.namespace = Some(String::new());
        self
    }

    /// Only this share, above 0 and up to 1, of those selected that have no failure yet. It is rounded up.
    pub fn share(mut self, share: f64) -> Self {
        self.share = Some(share);
        self
    }

    /// At most this many of those selected that have no failure yet.
    pub fn count(mut self, count: usize) -> Self {
        self.count = Some(count);
        self
    }

    /// With the objects' names, decides which of them a share or count takes. By default 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// The simulator ends the failure after this long on the cluster's clock.
    pub fn lasting(mut self, time: Duration) -> Self {
        self.order.lasts = Some(time);
        self
    }

    /// The time from a [reclaim](FailureKind::Reclaim)'s notice to its shutdown, by default 30 s.
    pub fn notice(mut self, time: Duration) -> Self {
        self.order.notice = Some(time);
        self
    }

    /// How long the simulator may take to begin, by default a minute.
    pub fn wait(mut self, limit: Duration) -> Self {
        self.wait = limit;
        self
    }

    /// Gives the [`ErrorKind::Input`] error that any cluster would.
    pub fn check(&self) -> Result<()> {
        self.order.check(self.of_nodes).map_err(wrong)?;
        if let Some(share) = self.share.filter(|share| !is_share(*share)) {
            return Err(wrong(format!(
                "the share {share} is not above 0 and at most 1"
            )));
        }
        match (self.share, self.count) {
            (Some(_), Some(_)) => Err(wrong("give a share or a count, and not both")),
            (_, Some(0)) => Err(wrong("a count of 0 selects nothing")),
            _ => self.check_selectors(),
        }
    }

    fn check_selectors(&self) -> Result<()> {
        // An unset shell variable must not widen a failure to everything.
        let texts = (self.names.iter().chain(&self.labels))
            .chain(&self.pool)
            .chain(&self.zone);
        if texts.into_iter().any(|text| text.trim().is_empty()) {
            return Err(wrong("a name, pool, zone or label selector is empty"));
        }
        for selector in &self.labels {
            (selector.parse::<LabelSelector>()).map_err(|error| wrong(error.to_string()))?;
        }
        match self.namespace.as_deref() {
            Some(_) if self.of_nodes => Err(wrong("nodes have no namespace")),
            Some("") if !self.names.is_empty() => Err(wrong("a pod is named within one namespace")),
            _ => Ok(()),
        }
    }

    /// For a request: empty for nodes, and for pods of all namespaces.
    pub(super) fn scope(&self) -> &str {
        let default = if self.of_nodes { "" } else { "default" };
        self.namespace.as_deref().unwrap_or(default)
    }
}

/// For kwokctl.
#[doc(hidden)]
impl Failure {
    /// Reads `10%` or `0.1`.
    pub fn parse_share(text: &str) -> Result<f64> {
        let (number, whole) = match text.trim().strip_suffix('%') {
            Some(percent) => (percent, 100.0),
            None => (text, 1.0),
        };
        let share = number.trim().parse::<f64>().map(|number| number / whole);
        share.ok().filter(|share| is_share(*share)).ok_or_else(|| {
            wrong(format!(
                "{text:?} is no share; write one above 0% and up to 100%, as 10% or 0.1"
            ))
        })
    }

    /// Only tells what would be hit.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }
}

impl Heal {
    fn of(scope: Scope) -> Self {
        Self {
            scope,
            wait: WAIT,
            dry_run: false,
        }
    }

    /// Every failure of every node and pod, and whatever a restore keeps [as saved](crate::Snapshot::as_saved).
    pub fn all() -> Self {
        Self::of(Scope::Selected(vec![
            Failure::nodes(),
            Failure::pods().all_namespaces(),
        ]))
    }

    /// Exactly these. An object that is gone, or has been given another failure since, is left alone.
    pub fn hits(hits: &[Hit]) -> Self {
        Self::of(Scope::Hits(hits.to_vec()))
    }

    /// Any failure of the objects that `failure` selects by name, pool, zone, label and namespace.
    pub fn selected(failure: &Failure) -> Self {
        Self::of(Scope::Selected(vec![failure.clone()]))
    }

    /// How long the simulator may take to undo them, by default a minute.
    pub fn wait(mut self, limit: Duration) -> Self {
        self.wait = limit;
        self
    }

    /// Only tells what would be healed.
    #[doc(hidden)]
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        match &self.scope {
            Scope::Selected(selections) => selections.iter().try_for_each(Failure::check_selectors),
            Scope::Hits(_) => Ok(()),
        }
    }
}

impl Hit {
    pub(super) fn new(object: &Value, kind: FailureKind, id: &str) -> Self {
        Self {
            namespace: Some(object::namespace(object).to_owned()).filter(|it| !it.is_empty()),
            name: object::name(object).to_owned(),
            kind,
            uid: object::uid(object).to_owned(),
            id: id.to_owned(),
        }
    }

    /// Its resource, and its namespace as a request takes it.
    pub(super) fn place(&self) -> (Resource, &str) {
        match &self.namespace {
            Some(namespace) => (Resource::pods(), namespace),
            None => (Resource::nodes(), ""),
        }
    }
}

impl fmt::Display for Hit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "pod/{namespace}/{}", self.name),
            None => write!(f, "node/{}", self.name),
        }
    }
}

fn is_share(share: f64) -> bool {
    share > 0.0 && share <= 1.0
}

fn wrong(message: impl Into<String>) -> Error {
    Error::of(ErrorKind::Input, message)
}
