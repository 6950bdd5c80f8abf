//! Makes the deletes and creates of a plan.

use futures::{StreamExt, stream};
use kwok_api::progress::{Reporter, Task};
use kwok_client::{Client, Resource};

use super::address_lock::AddressLock;
use super::blueprint::Blueprint;
use super::load::Loader;
use super::node_addresses::NodeAddresses;
use super::node_ttl;
use super::options::{Options, Report};
use super::prefetch::Prefetch;
use super::set::{Plan, Set};
use super::wait::NodeReadiness;
use crate::{CONCURRENCY, Error};

/// After this many failures in a row the rest would fail too, and are not sent.
const FAILURES_IN_A_ROW: u64 = 50;

pub(super) struct Change<'a> {
    pub set: &'a Set<'a>,
    pub plan: &'a Plan,
    pub blueprint: &'a Blueprint,
    pub options: &'a Options,
    pub reporter: &'a Reporter,
    /// Not the set's client, on which a renewal of the lock would pass for progress.
    pub lock_client: &'a Client,
}

impl Change<'_> {
    pub(super) async fn apply(&self) -> Result<Report, Error> {
        let Self { set, plan, .. } = self;
        let mut report = Report {
            kept: plan.keep.len() as u64,
            ..Report::default()
        };
        if !plan.delete.is_empty() {
            let task = self.task("Deleting", plan.delete.len());
            // By index, here and below: a closure over a reference would keep the future from being `Send`.
            let deletes = (0..plan.delete.len()).rev().map(|position| async move {
                let member = &plan.delete[position];
                (member.name.clone(), set.delete(member).await)
            });
            report.deleted = send_all(deletes, &mut report, &task).await;
        }
        if plan.create.is_empty() {
            return Ok(report);
        }
        let creating = self.create(&mut report);
        if set.resource == Resource::nodes() || self.options.spread.is_some() {
            let lock = AddressLock::take(&set.client, self.reporter).await?;
            lock.hold_during(self.lock_client, creating).await?;
        } else {
            creating.await?;
        }
        Ok(report)
    }

    fn task(&self, verb: &str, objects: usize) -> Task {
        let label = format!("{verb} {}", self.set.resource.plural);
        self.reporter.count(label, objects as u64)
    }

    async fn create(&self, report: &mut Report) -> Result<(), Error> {
        let Self {
            set,
            plan,
            blueprint,
            options,
            reporter,
            ..
        } = self;
        let task = self.task("Creating", plan.create.len());
        let mut addresses = match set.resource == Resource::nodes() {
            true => {
                Some(NodeAddresses::survey(&set.client, blueprint, &plan.create, reporter).await?)
            }
            false => None,
        };
        let has_ttl_controller = set.resource == Resource::nodes()
            && options.node_readiness == NodeReadiness::Schedulable;
        let objects = (0..plan.create.len()).map(|position| {
            let mut object = blueprint.object(plan.create[position])?;
            if let Some(addresses) = &mut addresses {
                addresses.move_to_free(&mut object)?;
            }
            if let Some(ready_nodes) = &options.ready_nodes {
                ready_nodes.initialize(&mut object, blueprint.now())?;
                if has_ttl_controller {
                    node_ttl::anticipate(&mut object, plan.keep.len() + position + 1);
                }
            }
            Ok::<_, Error>(object)
        });
        if let Some(direct) = &options.direct {
            if let Some(directory) = direct.directory(&set.client, &set.resource).await? {
                let loader = Loader::new(set, direct, directory, options.spread).await?;
                return loader.load(objects, report, &task, reporter).await;
            }
            reporter.warn(format!(
                "{} cannot be loaded directly, so they go through the API",
                set.resource.plural
            ));
        }
        let creates = Prefetch::of(objects)
            .enumerate()
            .map(|(position, object)| async move {
                let name = blueprint.name(plan.create[position]);
                let created = async { set.create(&name, object?, reporter).await }.await;
                (name, created)
            });
        report.created = send_all(creates, report, &task).await;
        Ok(())
    }
}

/// Runs requests concurrently, notes the failures, and returns how many succeeded.
async fn send_all<F>(
    mut requests: impl ExactSizeIterator<Item = F>,
    report: &mut Report,
    task: &Task,
) -> u64
where
    F: Future<Output = (String, Result<(), Error>)>,
{
    let mut replies = stream::FuturesUnordered::new();
    let (mut succeeded, mut in_a_row) = (0, 0);
    loop {
        if in_a_row < FAILURES_IN_A_ROW {
            replies.extend(requests.by_ref().take(CONCURRENCY - replies.len()));
        }
        let Some((name, result)) = replies.next().await else {
            break;
        };
        task.advance(1);
        match result {
            Ok(()) => {
                succeeded += 1;
                in_a_row = 0;
            }
            Err(error) => {
                // Such a request has been retried for a while, so the server or its etcd is gone.
                let is_gone = matches!(&error, Error::Api(error) if !error.is_refusal());
                in_a_row += if is_gone { FAILURES_IN_A_ROW } else { 1 };
                report.failed.add(&name, error);
            }
        }
    }
    report.not_attempted += requests.len() as u64;
    succeeded
}
