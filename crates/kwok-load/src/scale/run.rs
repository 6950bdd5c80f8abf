//! One `scale`: list the set, change it, and wait.

use kwok_api::ErrorKind;
use kwok_api::progress::Reporter;
use kwok_client::Client;

use super::blueprint::Blueprint;
use super::change::Change;
use super::options::{Options, Report};
use super::set::{Plan, Set};
use super::stall::Stalls;
use super::wait::Waiter;
use crate::Error;

/// Objects that fail, or do not become ready, are counted in the report and are no error.
/// `while_writing` is dropped when only the wait is left.
pub async fn run(
    client: &Client,
    blueprint: &Blueprint,
    options: &Options,
    reporter: &Reporter,
    while_writing: impl Send,
) -> Result<Report, kwok_api::Error> {
    Ok(resize(client, blueprint, options, reporter, while_writing).await?)
}

pub(super) async fn resize(
    client: &Client,
    blueprint: &Blueprint,
    options: &Options,
    reporter: &Reporter,
    while_writing: impl Send,
) -> Result<Report, Error> {
    blueprint.validate_replicas(options.replicas)?;
    let stalls = Stalls::of(client);
    let work = async {
        let set = find_set(stalls.client(), blueprint).await?;
        let (members, others) = (set.members().await?, set.names_of_others().await?);
        let plan = Plan::new(members, others, blueprint, options.replicas)?;
        let change = Change {
            set: &set,
            plan: &plan,
            blueprint,
            options,
            reporter,
            lock_client: client,
        };
        change_and_wait(&change, &stalls.patient_client(), while_writing).await
    };
    tokio::select! {
        report = work => report,
        never = stalls.report(reporter) => match never {},
    }
}

async fn find_set(client: Client, blueprint: &Blueprint) -> Result<Set<'_>, Error> {
    let (api_version, kind) = blueprint.kind();
    let resource = client.resolve(api_version, kind).await?.ok_or_else(|| {
        let message = format!("the cluster does not serve {kind} in {api_version}");
        kwok_api::Error::of(ErrorKind::NotFound, message)
            .hint("apply its CustomResourceDefinition first")
    })?;
    Ok(Set {
        client,
        namespace: match resource.namespaced {
            true => blueprint.namespace(),
            false => "",
        },
        resource,
        name: blueprint.set_name(),
        owner: blueprint.owner(),
    })
}

async fn change_and_wait(
    change: &Change<'_>,
    watching: &Client,
    while_writing: impl Send,
) -> Result<Report, Error> {
    let Change {
        plan,
        options,
        reporter,
        ..
    } = change;
    let Some(limit) = options.wait else {
        return change.apply().await;
    };
    let created = (plan.create.iter()).map(|&serial| change.blueprint.name(serial));
    let kept = plan.keep.iter().map(|member| member.name.clone());
    let unwanted = plan.delete.iter().map(|member| member.name.clone());
    let (wanted, unwanted) = (kept.chain(created).collect(), unwanted.collect());
    let mut waiter = Waiter::new(
        change.set,
        watching,
        wanted,
        unwanted,
        options.node_readiness,
        reporter,
    );
    // Watching from the start spares the server a list of everything at the end.
    let mut applying = std::pin::pin!(change.apply());
    let mut report = tokio::select! {
        report = &mut applying => report?,
        watched = waiter.run(None), if options.direct.is_none() => {
            let report = applying.await?;
            watched?;
            report
        }
    };
    drop(while_writing);
    if report.failed.count() == 0 {
        report.unready = waiter.finish(limit).await?;
    }
    Ok(report)
}

#[cfg(test)]
#[expect(dead_code, reason = "compiling it is the test")]
fn can_be_spawned(client: &Client, blueprint: &Blueprint, options: &Options, reporter: &Reporter) {
    fn is_send(_: impl Send) {}
    is_send(run(client, blueprint, options, reporter, ()));
}
