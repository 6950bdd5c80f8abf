//! Rules from the configuration or live from the cluster, and which of them applies to a pod.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use futures::StreamExt;
use futures::future::BoxFuture;
use kwok_api::config::RESOURCE_API_VERSION;
use kwok_api::object;
use kwok_api::pod_rules::{PodSelector, RuleObject};
use kwok_api::{Diagnostic, Document, Severity};
use kwok_client::{Client, Mirror, Request, Resource, Update};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// A few are normal while a new cluster starts and gets its CRDs. This many take about 15 s.
const FAILURES_WORTH_A_WARNING: u64 = 15;

/// Where rules come from, and what loading them has produced.
pub(crate) struct Sources<'a> {
    documents: &'a [Document],
    /// A client, and the kinds to follow with it.
    live: Option<(&'a Client, &'a [String])>,
    pub warnings: Vec<Diagnostic>,
    /// To run for as long as the server does.
    pub background: Vec<BoxFuture<'static, ()>>,
}

impl<'a> Sources<'a> {
    pub(crate) fn new(documents: &'a [Document], live: Option<(&'a Client, &'a [String])>) -> Self {
        Sources {
            documents,
            live,
            warnings: Vec::new(),
            background: Vec::new(),
        }
    }

    /// Whether a file has this kind, or the cluster is to.
    pub(crate) fn supply(&self, kind: &str) -> bool {
        self.documents.iter().any(|it| it.kind() == kind)
            || (self.live).is_some_and(|(_, kinds)| kinds.iter().any(|it| it == kind))
    }
}

/// Turns a document into a rule, and adds to the warnings.
pub(crate) type Compile<T> = fn(&Document, &mut Vec<Diagnostic>) -> Result<T, Diagnostic>;

/// Orders cluster-wide rules from files as they were given, and the rest by name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    position: usize,
    namespace: String,
    name: String,
}

impl Key {
    fn of(document: &Document, resource: &Resource, position: usize) -> Self {
        let namespace = document.value["metadata"]["namespace"]
            .as_str()
            .filter(|name| !name.is_empty());
        Key {
            position: if resource.namespaced { 0 } else { position },
            namespace: namespace.unwrap_or("default").to_owned(),
            name: document.name().to_owned(),
        }
    }
}

pub(crate) type Snapshot<T> = Arc<BTreeMap<Key, Arc<T>>>;

/// The compiled objects of one kind.
pub(crate) struct Store<T>(Arc<RwLock<Snapshot<T>>>);

impl<T: Send + Sync + 'static> Store<T> {
    pub(crate) fn load(
        resource: Resource,
        compile: Compile<T>,
        sources: &mut Sources<'_>,
    ) -> Result<Self, Diagnostic> {
        let client = sources
            .live
            .filter(|(_, kinds)| kinds.contains(&resource.kind))
            .map(|(client, _)| client);
        let mut rules = BTreeMap::new();
        for (position, document) in sources.documents.iter().enumerate() {
            if document.kind() != resource.kind {
                continue;
            }
            if client.is_some() {
                let message = format!(
                    "{} comes from the cluster, so a file cannot also give one",
                    resource.kind
                );
                return Err(document
                    .error("kind", message)
                    .hint("apply it with kubectl, or drop the kind from --enable-crds"));
            }
            let rule = compile(document, &mut sources.warnings)?;
            rules
                .entry(Key::of(document, &resource, position))
                .or_insert(Arc::new(rule));
        }
        let store = Arc::new(RwLock::new(Arc::new(rules)));
        if let Some(client) = client {
            sources
                .background
                .push(Box::pin(Store(store.clone()).follow(
                    client.clone(),
                    resource,
                    compile,
                )));
        }
        Ok(Store(store))
    }

    /// The rules as they stand, in the order in which they are tried.
    pub(crate) fn snapshot(&self) -> Snapshot<T> {
        self.0
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    fn set(&self, key: &str, rule: Option<T>) {
        let (namespace, name) = object::split_key(key);
        let key = Key {
            position: 0,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        };
        let mut current = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let rules = Arc::make_mut(&mut current);
        match rule {
            Some(rule) => rules.insert(key, Arc::new(rule)),
            None => rules.remove(&key),
        };
    }

    async fn follow(self, client: Client, resource: Resource, compile: Compile<T>) {
        let mut updates = client.updates::<Value>(Request::list(&resource, ""));
        let mut mirror = Mirror::default();
        let mut failures = 0;
        while let Some(update) = updates.next().await {
            let held = |key: &Key| object::join_key(&key.namespace, &key.name);
            let updates = mirror.apply(update, self.snapshot().keys().map(held));
            for update in updates {
                match update {
                    Update::Applied(object) => self.set(
                        &object::key(&object),
                        compile_live(object, &resource, compile),
                    ),
                    Update::Unreadable(object) => {
                        tracing::warn!("{object}");
                        self.set(&object.key(), None);
                    }
                    Update::Deleted(object) => self.set(&object::key(&object), None),
                    Update::Gone(key) => self.set(&key, None),
                    Update::ListStarted => {}
                    Update::ListEnded => failures = 0,
                    Update::Failed(error) => {
                        failures += 1;
                        if failures == FAILURES_WORTH_A_WARNING {
                            let plural = &resource.plural;
                            let right = kwok_client::MissingRight::named_in(&error.to_string());
                            let rule = right.map(|right| format!("; {right}")).unwrap_or_default();
                            tracing::warn!(
                                "cannot follow {plural}, and will keep trying: {error}{rule}"
                            );
                        }
                    }
                }
            }
        }
    }
}

/// Logs what is wrong with the object. A broken one gives no rule.
fn compile_live<T>(object: Value, resource: &Resource, compile: Compile<T>) -> Option<T> {
    let label = format!("{}/{}", resource.plural, object::name(&object));
    let mut remarks = Vec::new();
    let rule = compile(&Document::from_value(object, label), &mut remarks);
    for remark in remarks.iter().chain(rule.as_ref().err()) {
        tracing::warn!("{}", remark.summary());
    }
    rule.ok()
}

/// An item in the list of a kind that has a namespaced and a Cluster form.
pub(crate) trait Entry: Clone + Send + Sync + 'static {
    /// Of the namespaced form.
    const KIND: &str;
    const PLURAL: &str;
    type Spec: DeserializeOwned + Default;
    /// What an entry is chosen by: a container's name or a port.
    type Key: PartialEq;

    /// Takes a decoded `spec` apart, and refuses what cannot work.
    fn compile(
        spec: Self::Spec,
        document: &Document,
    ) -> Result<(PodSelector, Vec<Self>), Diagnostic>;
    /// Empty for an entry that serves whatever no other one names.
    fn keys(&self) -> &[Self::Key];
}

/// Implements [`Entry`] for an entry that is chosen by container and needs no checks of its own.
macro_rules! container_entry {
    ($entry:ty, $kind:literal, $plural:literal, $spec:ident.$list:ident) => {
        impl $crate::rules::Entry for $entry {
            const KIND: &str = $kind;
            const PLURAL: &str = $plural;
            type Spec = $spec;
            type Key = String;

            fn compile(
                spec: $spec,
                _: &kwok_api::Document,
            ) -> Result<(kwok_api::pod_rules::PodSelector, Vec<Self>), kwok_api::Diagnostic> {
                Ok((spec.selector, spec.$list))
            }

            fn keys(&self) -> &[String] {
                &self.containers
            }
        }
    };
}
pub(crate) use container_entry;

/// Both forms of one kind.
pub(crate) struct PodRules<E> {
    own: Store<(PodSelector, Vec<E>)>,
    cluster: Store<(PodSelector, Vec<E>)>,
}

impl<E: Entry> PodRules<E> {
    pub(crate) fn load(sources: &mut Sources<'_>) -> Result<Self, Diagnostic> {
        let own = Resource::namespaced(RESOURCE_API_VERSION, E::KIND, E::PLURAL);
        let (kind, plural) = (
            format!("Cluster{}", E::KIND),
            format!("cluster{}", E::PLURAL),
        );
        let cluster = Resource::cluster_scoped(RESOURCE_API_VERSION, &kind, &plural);
        Ok(PodRules {
            own: Store::load(own, compile::<E>, sources)?,
            cluster: Store::load(cluster, compile::<E>, sources)?,
        })
    }

    /// Whether an object is named after this pod.
    pub(crate) fn has_own(&self, namespace: &str, pod: &str) -> bool {
        self.own.snapshot().contains_key(&Key {
            position: 0,
            namespace: namespace.into(),
            name: pod.into(),
        })
    }

    /// The entry for a pod's container or port. An object named after the pod hides all others.
    pub(crate) fn find(&self, namespace: &str, pod: &str, key: &E::Key) -> Option<E> {
        let pick = |entries: &[E]| {
            let named = entries.iter().find(|entry| entry.keys().contains(key));
            named
                .or_else(|| entries.iter().find(|entry| entry.keys().is_empty()))
                .cloned()
        };
        match self.own.snapshot().get(&Key {
            position: 0,
            namespace: namespace.into(),
            name: pod.into(),
        }) {
            Some(own) => pick(&own.1),
            None => self
                .cluster
                .snapshot()
                .values()
                .filter(|rule| rule.0.matches(namespace, pod))
                .find_map(|rule| pick(&rule.1)),
        }
    }
}

fn compile<E: Entry>(
    document: &Document,
    warnings: &mut Vec<Diagnostic>,
) -> Result<(PodSelector, Vec<E>), Diagnostic> {
    let (object, unknown) = document.decode_warning::<RuleObject<E::Spec>>()?;
    for field in unknown {
        // Ignoring a misspelt selector, or part of one, would open the rule to more pods.
        let in_spec = field.path().strip_prefix("spec.").unwrap_or_default();
        if in_spec.starts_with("selector.") || kwok_api::nearest(in_spec, ["selector"]).is_some() {
            return Err(field.with_severity(Severity::Error));
        }
        warnings.push(field);
    }
    E::compile(object.spec, document)
}
