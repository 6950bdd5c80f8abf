//! Writes and withdraws orders, and waits for the simulator to act on them.

use std::time::Duration;

use futures::{StreamExt, stream};
use kwok_api::object::{self, annotation};
use kwok_api::{Error, ErrorKind, duration};
use kwok_client::{Backoff, Client, PatchType, Request};
use kwok_engine::failure::{FAIL, FAIL_ID, ORDER_KEYS, Order, Record};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::request::{Failure, Heal, Hit};
use crate::Result;

const CONCURRENCY: usize = 32;
const POLL: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(500));

pub(super) async fn inflict(
    client: &Client,
    failure: &Failure,
    victims: Vec<Value>,
) -> Result<Vec<Hit>> {
    let order = Order {
        id: format!("{:08x}", rand::random::<u32>()),
        ..failure.order.clone()
    };
    let hit = |object| Hit::new(object, order.kind, &order.id);
    let hits: Vec<_> = victims.iter().map(hit).collect();
    if failure.dry_run {
        return Ok(hits);
    }
    let error = match order_all(client, &order, &hits, failure.wait).await {
        Ok(ordered) => return Ok(ordered),
        Err(error) => error,
    };
    let mut withdrawals = Vec::new();
    for (hit, before) in hits.iter().zip(&victims) {
        withdrawals.push(replace_order(client, hit, order_of(before)));
    }
    match all(withdrawals).await {
        Ok(_) => Err(error),
        Err(also) => {
            let message = format!("{error}; and the failure could not be withdrawn: {also}");
            Err(Error::of(ErrorKind::Incomplete, message).hint("`kwokctl heal` withdraws it"))
        }
    }
}

/// Those that still existed.
async fn order_all(
    client: &Client,
    order: &Order,
    hits: &[Hit],
    wait: Duration,
) -> Result<Vec<Hit>> {
    let mut writes = Vec::new();
    for hit in hits {
        writes.push(annotate(client, hit, order.annotations()));
    }
    let ordered = those(hits, all(writes).await?);
    let has_begun = |hit: &Hit, object: &Value| match Record::read(object) {
        Some(record) if record.id == hit.id => match record.refused {
            None => Ok(true),
            Some(reason) => {
                let message = format!("{hit} cannot fail as {}: {reason}", hit.kind);
                Err(Error::of(ErrorKind::Unsupported, message))
            }
        },
        // A short one may be over already.
        _ => Ok(!has_order(hit, object)),
    };
    wait_for_simulator(client, &ordered, has_begun, "begun the failure of", wait).await?;
    Ok(ordered)
}

pub(super) async fn cure(client: &Client, heal: &Heal, hits: Vec<Hit>) -> Result<Vec<Hit>> {
    if heal.dry_run {
        return Ok(hits);
    }
    let mut withdrawals = Vec::new();
    for hit in &hits {
        withdrawals.push(replace_order(client, hit, order_of(&Value::Null)));
    }
    let healed = those(&hits, all(withdrawals).await?);
    let is_undone = |_: &Hit, object: &Value| {
        Ok(Record::read(object).is_none() || annotation(object, FAIL).is_some())
    };
    let undone = wait_for_simulator(client, &healed, is_undone, "healed", heal.wait).await;
    undone.map_err(|error| match error.kind() {
        ErrorKind::TimedOut => error.during("the failures end as soon as their simulator runs"),
        _ => error,
    })?;
    Ok(healed)
}

/// An object's order as a merge patch, in which null stands for what it lacks.
fn order_of(object: &Value) -> Value {
    let entry = |key: &str| (key.to_owned(), annotation(object, key));
    ORDER_KEYS.into_iter().map(entry).collect()
}

fn has_order(hit: &Hit, object: &Value) -> bool {
    annotation(object, FAIL).is_some() && annotation(object, FAIL_ID).unwrap_or_default() == hit.id
}

/// False if the hit's own order is no longer there to replace.
async fn replace_order(client: &Client, hit: &Hit, annotations: Value) -> Result<bool> {
    match read(client, hit).await? {
        Some(object) if has_order(hit, &object) => annotate(client, hit, annotations).await,
        _ => Ok(false),
    }
}

/// False if the object is gone.
async fn annotate(client: &Client, hit: &Hit, annotations: Value) -> Result<bool> {
    let (resource, namespace) = hit.place();
    let body = json!({"metadata": {"uid": hit.uid, "annotations": annotations}});
    let request = Request::patch(&resource, namespace, &hit.name, PatchType::Merge, &body);
    match client.send_retrying(request.metadata_only()).await {
        Ok(_) => Ok(true),
        Err(error) if error.is_refusal() && matches!(read(client, hit).await, Ok(None)) => {
            Ok(false)
        }
        Err(error) => Err(Error::from(error).during(format_args!("cannot change {hit}"))),
    }
}

/// The object's metadata; `None` if it is gone, or its name is another's now.
async fn read(client: &Client, hit: &Hit) -> Result<Option<Value>> {
    let (resource, namespace) = hit.place();
    let request = Request::get(&resource, namespace, &hit.name).metadata_only();
    let object = match client.send_retrying(request).await {
        Err(error) if error.is_not_found() => return Ok(None),
        reply => serde_json::from_slice(&reply?).map_err(kwok_client::Error::from)?,
    };
    Ok(Some(object).filter(|object| object::uid(object) == hit.uid))
}

/// `limit` counts from the last progress, so that a large failure needs no larger one.
async fn wait_for_simulator(
    client: &Client,
    hits: &[Hit],
    is_done: fn(&Hit, &Value) -> Result<bool>,
    what: &str,
    limit: Duration,
) -> Result<()> {
    let (mut pending, mut progress, mut rounds) = (hits.to_vec(), Instant::now(), 0);
    while let Some(first) = pending.first() {
        if rounds > 0 && progress.elapsed() >= limit {
            let others = match pending.len() - 1 {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            let limit = duration::format(limit);
            let message = format!("no simulator has {what} {first}{others} within {limit}");
            let hint = "one of this version must be running, with the rights in `kwokctl get manifests`; `kwokctl stage explain` tells what it waits for";
            return Err(Error::of(ErrorKind::TimedOut, message).hint(hint));
        }
        rounds += 1;
        tokio::time::sleep(POLL.pause(rounds)).await;
        let mut checks = Vec::new();
        for hit in &pending {
            checks.push(async move {
                let object = read(client, hit).await?;
                object.map_or(Ok(false), |object| Ok(!is_done(hit, &object)?))
            });
        }
        let still = those(&pending, all(checks).await?);
        if still.len() < pending.len() {
            progress = Instant::now();
        }
        pending = still;
    }
    Ok(())
}

/// Runs every request, also after an error, so that none is still on its way afterwards.
async fn all(requests: Vec<impl Future<Output = Result<bool>>>) -> Result<Vec<bool>> {
    let results: Vec<_> = stream::iter(requests).buffered(CONCURRENCY).collect().await;
    results.into_iter().collect()
}

fn those(hits: &[Hit], kept: Vec<bool>) -> Vec<Hit> {
    let pairs = hits.iter().zip(kept);
    pairs
        .filter(|(_, is_kept)| *is_kept)
        .map(|(hit, _)| hit.clone())
        .collect()
}
