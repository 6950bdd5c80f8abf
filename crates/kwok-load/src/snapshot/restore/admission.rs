//! Keeps the cluster's admission rules away from objects that a cluster has admitted before.

use std::collections::BTreeSet;
use std::time::Duration;

use kwok_api::object::key;
use kwok_api::progress::Reporter;
use kwok_client::set_aside::{self, LAG, Override};
use kwok_client::{Client, Discovery, Request, Resource};
use serde_json::Value;
use tokio::time::Instant;

use super::overrides::{self, POD_SECURITY, Writes};
use crate::snapshot::fetch::qualified_name;
use crate::{CONCURRENCY, Error};

/// The apiserver recompiles its admission policies this often.
const POLICY_REFRESH: Duration = Duration::from_secs(1);

pub(super) struct Admission<'a> {
    client: &'a Client,
    reporter: &'a Reporter,
    /// The rules that are in force, kind by kind in the order of [`set_aside::KINDS`]; `None` until listed.
    rules: Option<Vec<(Resource, Vec<Value>)>>,
    has_changes: bool,
    /// Until then, the apiserver may still go by rules that have changed.
    stale_until: Instant,
    /// The kinds of which something was set aside.
    touched: BTreeSet<String>,
}

impl<'a> Admission<'a> {
    /// First puts back whatever a killed restore has left.
    pub(super) async fn new(
        client: &'a Client,
        discovery: &Discovery,
        reporter: &'a Reporter,
    ) -> Result<Self, Error> {
        set_aside::put_back(client, discovery).await?;
        Ok(Self {
            client,
            reporter,
            rules: None,
            has_changes: false,
            stale_until: Instant::now(),
            touched: BTreeSet::new(),
        })
    }

    pub(super) fn stale_until(&self) -> Instant {
        self.stale_until
    }

    pub(super) fn may_be_stale(&self) -> bool {
        Instant::now() < self.stale_until
    }

    /// The restore itself has written rules.
    pub(super) fn forget_rules(&mut self) {
        self.rules = None;
    }

    pub(super) fn expect_lag(&mut self) {
        self.stale_until = Instant::now() + LAG;
    }

    /// Sets aside every rule that bears on `writes`.
    pub(super) async fn make_way(&mut self, discovery: &Discovery, mut writes: Writes) {
        if writes.is_empty() {
            return;
        }
        let mut rules = match self.rules.take() {
            Some(rules) => rules,
            None => self.list_rules(discovery).await,
        };
        let mut chosen = Vec::new();
        for (resource, objects) in &mut rules {
            let mut of_kind = Vec::new();
            objects.retain(|rule| {
                let overrides = overrides::of_rule(rule, &writes);
                let stays = overrides.is_empty();
                of_kind.extend((!stays).then(|| (rule.clone(), overrides)));
                stays
            });
            // To set a rule aside is a write too, which later kinds may refuse.
            for (rule, _) in &of_kind {
                writes.add(resource, kwok_api::object::namespace(rule));
            }
            chosen.push((resource.clone(), of_kind));
        }
        self.rules = Some(rules);
        for (resource, of_kind) in chosen.into_iter().rev() {
            self.set_aside(&resource, &of_kind).await;
        }
    }

    /// A kind that cannot be listed stays in force, and what it refuses fails with its reason.
    async fn list_rules(&self, discovery: &Discovery) -> Vec<(Resource, Vec<Value>)> {
        let mut resources = set_aside::resources(discovery);
        resources.retain(|resource| *resource != Resource::crds());
        let mut lists = Vec::new();
        for resource in &resources {
            let list = Request::list(resource, "");
            lists.push(self.client.list(match &*resource.kind {
                "Namespace" => list.query("labelSelector", POD_SECURITY),
                _ => list,
            }));
        }
        let lists = futures::future::join_all(lists).await;
        let in_force = |list: Result<Vec<Value>, _>| {
            let mut rules = list.unwrap_or_default();
            rules.retain(|rule| !set_aside::is_marked(rule));
            rules
        };
        resources
            .into_iter()
            .zip(lists.into_iter().map(in_force))
            .collect()
    }

    async fn set_aside(&mut self, resource: &Resource, rules: &[(Value, Vec<Override>)]) {
        for batch in rules.chunks(CONCURRENCY) {
            self.has_changes = true;
            let mut writes = Vec::new();
            for (rule, overrides) in batch {
                writes.push(set_aside::set_aside(self.client, resource, rule, overrides));
            }
            for (written, (rule, _)) in futures::future::join_all(writes)
                .await
                .into_iter()
                .zip(batch)
            {
                match written {
                    Ok(()) => drop(self.touched.insert(resource.kind.clone())),
                    Err(error) => {
                        let (kind, key) = (&resource.kind, key(rule));
                        self.reporter
                            .warn(format_args!("cannot set aside the {kind} {key}: {error}"));
                    }
                }
            }
            self.expect_lag();
        }
    }

    /// Makes the definition of `resource`, if it has one, accept any object.
    pub(super) async fn lift_schema(&mut self, discovery: &Discovery, resource: &Resource) {
        let get = Request::get(&Resource::crds(), "", &qualified_name(resource));
        if let Ok(definition) = self.client.send(get).await
            && !set_aside::is_marked(&definition)
        {
            let mut writes = Writes::default();
            writes.add(&Resource::crds(), "");
            self.make_way(discovery, writes).await;
            let overrides = overrides::of_schema(&definition);
            self.set_aside(&Resource::crds(), &[(definition, overrides)])
                .await;
        }
    }

    /// Creates a class that lasts until [`Self::put_back`]. A failure shows when the pods that need it fail.
    pub(super) async fn stand_in(&mut self, resource: &Resource, mut class: Value) {
        set_aside::mark_as_stand_in(&mut class);
        self.has_changes = true;
        let create = || {
            self.client
                .send_retrying(Request::create(resource, "", &class))
        };
        let patience = self.stale_until.saturating_duration_since(Instant::now());
        if kwok_client::wait_for(patience, LAG / 20, create)
            .await
            .is_err()
        {
            create().await.ok();
        }
        self.expect_lag();
    }

    pub(super) async fn put_back(&mut self, discovery: &Discovery) -> Result<(), Error> {
        if self.has_changes {
            set_aside::put_back(self.client, discovery).await?;
            (self.has_changes, self.rules) = (false, None);
        }
        Ok(())
    }

    /// Returns once every rule is in force again.
    pub(super) async fn finish(mut self, discovery: &Discovery) -> Result<(), Error> {
        self.put_back(discovery).await?;
        if !self.touched.is_empty() {
            tokio::time::sleep(POLICY_REFRESH).await;
            let kinds = Vec::from_iter(self.touched).join(", ");
            self.reporter.note(format_args!(
                "admission rules were set aside meanwhile, and are back: {kinds}"
            ));
        }
        Ok(())
    }
}
