//! Brings a labelled set of objects to a given size.

mod ahead;
mod blueprint;
mod load;
mod node_ttl;
mod ready_node;
mod spread;
mod wait;

use std::collections::HashSet;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use kwok_client::{Client, Request, Resource};
use serde::Deserialize;
use serde_json::{Value, json};

use self::ahead::Ahead;
pub use self::blueprint::{Blueprint, Naming};
pub use self::ready_node::{ReadyNodes, SimulatorAddress};
pub use self::spread::Spread;
pub use self::wait::NodeReadiness;
use crate::{CONCURRENCY, Direct, Error, FIELD_MANAGER, Progress, Tally};

/// Its value names the set that an object belongs to.
pub const SET_LABEL: &str = "kwok.x-k8s.io/kwokctl-scale";

/// After this many failures in a row the rest would fail too, and are not sent.
const FAILURES_IN_A_ROW: u64 = 50;

#[derive(Default)]
pub struct Options {
    pub replicas: u64,
    /// How long to wait, after the last request, for new objects to be ready and old ones gone.
    pub wait: Option<Duration>,
    pub node_readiness: NodeReadiness,
    /// Set only where it gives what the simulator's own stages would.
    pub ready_nodes: Option<ReadyNodes>,
    pub direct: Option<Direct>,
    /// Binds pods that are loaded directly.
    pub spread: Option<Spread>,
}

#[derive(Debug, Default)]
pub struct Report {
    pub kept: u64,
    pub created: u64,
    pub deleted: u64,
    pub failed: Tally,
    /// Left out after many failures in a row.
    pub not_attempted: u64,
    /// Not ready, or not gone, when the wait ended.
    pub unready: Tally,
}

/// The objects that carry one set's label.
struct Set<'a> {
    client: &'a Client,
    resource: Resource,
    namespace: &'a str,
    name: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Member {
    name: String,
    uid: String,
    creation_timestamp: String,
    deletion_timestamp: Option<String>,
}

#[derive(Default)]
struct Plan {
    keep: Vec<Member>,
    delete: Vec<Member>,
    create: Vec<u64>,
}

pub async fn scale(
    client: &Client,
    blueprint: &Blueprint,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Report, Error> {
    blueprint.check_replicas(options.replicas)?;
    let (api_version, kind) = blueprint.kind();
    let resource = client.resolve(api_version, kind).await?.ok_or_else(|| {
        let message = format!("the cluster does not serve {kind} in {api_version}");
        Error::with_hint(message, "apply its CustomResourceDefinition first")
    })?;
    let set = Set {
        client,
        namespace: if resource.namespaced {
            blueprint.namespace()
        } else {
            ""
        },
        resource,
        name: blueprint.set_name(),
    };
    let plan = plan(set.members().await?, blueprint, options.replicas)?;
    let change = set.change(&plan, blueprint, options, progress);
    let Some(limit) = options.wait else {
        return change.await;
    };

    let created = plan.create.iter().map(|&serial| blueprint.name(serial));
    let wanted = plan
        .keep
        .iter()
        .map(|member| member.name.clone())
        .chain(created);
    let unwanted = plan.delete.iter().map(|member| member.name.clone());
    let mut waiter = wait::Waiter::new(&set, wanted, unwanted, options.node_readiness);
    // Watching from the start spares the server a list of everything at the end.
    let mut change = std::pin::pin!(change);
    let mut report = tokio::select! {
        report = &mut change => report?,
        watched = waiter.run(None), if options.direct.is_none() => {
            let report = change.await?;
            watched?;
            report
        }
    };
    if report.failed.count() == 0 {
        report.unready = waiter.finish(limit, progress).await?;
    }
    Ok(report)
}

fn plan(members: Vec<Member>, blueprint: &Blueprint, replicas: u64) -> Result<Plan, Error> {
    // An object that is being deleted no longer counts, but still holds its name.
    let taken: HashSet<String> = members.iter().map(|member| member.name.clone()).collect();
    let mut keep = members;
    keep.retain(|member| member.deletion_timestamp.is_none());
    keep.sort_by(|a, b| a.age_order().cmp(&b.age_order()));
    let replicas = usize::try_from(replicas).unwrap_or(usize::MAX);
    let delete = keep.split_off(replicas.min(keep.len()));
    let missing = replicas - keep.len();
    let create: Vec<u64> = (0..blueprint.serials())
        .filter(|&serial| taken.is_empty() || !taken.contains(&blueprint.name(serial)))
        .take(missing)
        .collect();
    if create.len() < missing {
        let message = format!("{} is still being deleted", blueprint.name(0));
        return Err(Error::with_hint(message, "try again when it is gone"));
    }
    Ok(Plan {
        keep,
        delete,
        create,
    })
}

impl Member {
    fn age_order(&self) -> (&str, usize, &str) {
        (&self.creation_timestamp, self.name.len(), &self.name)
    }
}

impl Set<'_> {
    fn list(&self) -> Request {
        Request::list(&self.resource, self.namespace)
            .query("labelSelector", format!("{SET_LABEL}={}", self.name))
    }

    async fn members(&self) -> Result<Vec<Member>, Error> {
        #[derive(Deserialize)]
        struct Item {
            metadata: Member,
        }
        let mut members = Vec::new();
        let mut pages = self.client.pages(self.list().metadata_only());
        while let Some(page) = pages.next().await? {
            for item in page.raw_items() {
                members.push(serde_json::from_str::<Item>(item)?.metadata);
            }
        }
        Ok(members)
    }

    async fn change(
        &self,
        plan: &Plan,
        blueprint: &Blueprint,
        options: &Options,
        progress: &dyn Progress,
    ) -> Result<Report, Error> {
        let mut report = Report {
            kept: plan.keep.len() as u64,
            ..Report::default()
        };
        let plural = &self.resource.plural;
        if !plan.delete.is_empty() {
            progress.begin(
                &format!("Deleting {plural}"),
                Some(plan.delete.len() as u64),
            );
            let deletes = (plan.delete.iter().rev())
                .map(|member| async { (member.name.clone(), self.delete(member).await) });
            report.deleted = report.send_all(deletes, progress).await;
        }
        if plan.create.is_empty() {
            return Ok(report);
        }
        progress.begin(
            &format!("Creating {plural}"),
            Some(plan.create.len() as u64),
        );
        let has_ttl_controller = self.resource == Resource::nodes()
            && options.node_readiness == NodeReadiness::Schedulable;
        let render = |(position, &serial): (usize, &u64)| {
            let mut object = blueprint.object(serial)?;
            if let Some(ready_nodes) = &options.ready_nodes {
                ready_nodes.initialize(&mut object)?;
                if has_ttl_controller {
                    node_ttl::anticipate(&mut object, plan.keep.len() + position + 1);
                }
            }
            Ok::<_, Error>(object)
        };
        if let Some(direct) = &options.direct {
            if let Some(directory) = direct.directory(self.client, &self.resource).await? {
                let objects = plan.create.iter().enumerate().map(render);
                let loader = load::Loader::new(self, direct, directory, options.spread).await?;
                loader.load(objects, &mut report, progress).await?;
                return Ok(report);
            }
            progress.warn(&format!(
                "{plural} cannot be loaded directly, so they go through the API"
            ));
        }
        let objects = Ahead::of(plan.create.iter().enumerate().map(render));
        let creates = objects
            .zip(&plan.create)
            .map(|(object, &serial)| async move {
                let name = blueprint.name(serial);
                let created = async { self.create(&name, object?, progress).await }.await;
                (name, created)
            });
        report.created = report.send_all(creates, progress).await;
        Ok(report)
    }

    async fn create(
        &self,
        name: &str,
        mut object: Value,
        progress: &dyn Progress,
    ) -> Result<(), Error> {
        let (resource, namespace) = (&self.resource, self.namespace);
        let create = Request::create(resource, namespace, &object).field_manager(FIELD_MANAGER);
        match self.client.send_retrying(create).await {
            Err(error) if error.is_already_exists() => {}
            result => return Ok(result.map(drop)?),
        }
        let live = self
            .client
            .send(Request::get(resource, namespace, name))
            .await?;
        // A member by now: our own first attempt, or another scale's.
        if live["metadata"]["labels"][SET_LABEL] != self.name {
            let replace = |object: &Value| {
                let update = Request::update(resource, namespace, name, object);
                self.client
                    .send_retrying(update.field_manager(FIELD_MANAGER))
            };
            // Custom resources need the version; built-in kinds cannot conflict without it.
            if replace(&object).await.is_err() {
                object["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
                replace(&object).await?;
            }
            progress.warn(&format!(
                "replaced {} {name}, which was not in the set",
                resource.kind
            ));
        }
        Ok(())
    }

    async fn delete(&self, member: &Member) -> Result<(), Error> {
        let request = Request::delete(&self.resource, self.namespace, &member.name)
            .json(&json!({"preconditions": {"uid": member.uid}}));
        match self.client.send_retrying(request).await {
            Err(error) if error.is_not_found() || error.is_conflict() => Ok(()),
            result => Ok(result.map(drop)?),
        }
    }
}

impl Report {
    /// Runs requests concurrently, notes the failures, and returns how many succeeded.
    async fn send_all<F>(
        &mut self,
        requests: impl ExactSizeIterator<Item = F>,
        progress: &dyn Progress,
    ) -> u64
    where
        F: Future<Output = (String, Result<(), Error>)>,
    {
        let total = requests.len() as u64;
        let in_a_row = std::sync::atomic::AtomicU64::new(0);
        let relaxed = std::sync::atomic::Ordering::Relaxed;
        let requests = requests.take_while(|_| in_a_row.load(relaxed) < FAILURES_IN_A_ROW);
        let mut replies = concurrently(requests);
        let (mut sent, mut succeeded) = (0, 0);
        while let Some((name, result)) = replies.next().await {
            sent += 1;
            progress.advance(1);
            match result {
                Ok(()) => {
                    succeeded += 1;
                    in_a_row.store(0, relaxed);
                }
                Err(error) => {
                    // Each request has been retried for a while, so the server is gone.
                    let is_gone = matches!(error, Error::Api(kwok_client::Error::Transport(_)));
                    in_a_row.fetch_add(if is_gone { FAILURES_IN_A_ROW } else { 1 }, relaxed);
                    self.failed.add(&name, error);
                }
            }
        }
        self.not_attempted += total - sent;
        succeeded
    }
}

fn concurrently<F: Future>(requests: impl Iterator<Item = F>) -> impl Stream<Item = F::Output> {
    stream::iter(requests).buffer_unordered(CONCURRENCY)
}
