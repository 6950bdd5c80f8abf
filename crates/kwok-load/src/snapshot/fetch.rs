//! Lists kinds for a save, all as they were at one moment, and goes on past those that cannot be read.

use std::collections::HashMap;
use std::time::Duration;

use kwok_api::ErrorKind;
use kwok_api::progress::Reporter;
use kwok_client::{Backoff, Client, Discovery, Method, Page, Pages, Request, Resource};
use serde::Deserialize;
use tokio::sync::mpsc;

use crate::Error;

const RETRY: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(1));
/// A kind whose webhook or server is absent fails every time, so it is given up soon.
const ATTEMPTS: u32 = 3;

/// Sends the pages of `resources`, and returns those that could not be read to their end.
pub(super) async fn pages(
    client: &Client,
    resources: &[Resource],
    page_size: u32,
    sender: mpsc::Sender<Page>,
    reporter: &Reporter,
) -> Result<Vec<(String, kwok_client::Error)>, Error> {
    let task = reporter.begin("Saving objects");
    let (mut moment, mut unread) = (None::<String>, Vec::new());
    for resource in resources {
        let list = Request::list(resource, "").query("limit", page_size);
        let read = async {
            let (mut pages, mut next) =
                first_page(client, list, moment.as_deref(), resource, reporter).await?;
            while let Some(page) = next {
                moment.get_or_insert_with(|| page.resource_version().to_owned());
                task.advance(page.raw_items().len() as u64);
                // If the writer has failed, it has the reason.
                next = match sender.send(page).await {
                    Ok(()) => pages.next().await?,
                    Err(_) => None,
                };
            }
            Ok::<(), kwok_client::Error>(())
        };
        let Err(error) = read.await else {
            match sender.is_closed() {
                true => break,
                false => continue,
            }
        };
        let name = qualified_name(resource);
        let failed = kwok_api::Error::from(error.clone()).during(format!("cannot list {name}"));
        match error.code() {
            Some(410) => {
                let hint =
                    "the save took longer than the server keeps history; narrow it with --filter";
                return Err(failed.with_kind(ErrorKind::TimedOut).hint(hint).into());
            }
            Some(401) => return Err(failed.into()),
            Some(403 | 404) => {}
            // The fault is the kind's own only if the server is sound.
            _ if !is_serving(client).await => return Err(failed.into()),
            _ => {}
        }
        unread.push((name, error));
    }
    Ok(unread)
}

async fn is_serving(client: &Client) -> bool {
    let reply = client.send_raw(Request::raw(Method::GET, "/readyz")).await;
    reply.map_or_else(|error| matches!(error.code(), Some(403 | 404)), |_| true)
}

/// Such as `pods` or `jobs.batch`, which for a custom kind is the name of its definition.
pub(crate) fn qualified_name(resource: &Resource) -> String {
    match resource.group() {
        "" => resource.plural.clone(),
        group => format!("{}.{group}", resource.plural),
    }
}

async fn first_page(
    client: &Client,
    list: Request,
    moment: Option<&str>,
    resource: &Resource,
    reporter: &Reporter,
) -> Result<(Pages, Option<Page>), kwok_client::Error> {
    let Some(moment) = moment else {
        return start_list(client, list).await;
    };
    let exact = (list.clone())
        .query("resourceVersion", moment)
        .query("resourceVersionMatch", "Exact");
    match start_list(client, exact).await {
        // An aggregated API, or a kind in an etcd of its own, counts its versions apart.
        Err(error) if matches!(error.code(), Some(400 | 410 | 422 | 500 | 504)) => {
            let later = start_list(client, list).await?;
            reporter.warn(format_args!(
                "{} are saved from a later moment than the rest: {error}",
                resource.plural
            ));
            Ok(later)
        }
        first => first,
    }
}

/// A list and its first page.
pub(super) async fn start_list(
    client: &Client,
    list: Request,
) -> Result<(Pages, Option<Page>), kwok_client::Error> {
    let (mut pages, mut failures) = (client.pages(list), 0);
    loop {
        let error = match pages.next_failing_fast().await {
            Ok(first) => return Ok((pages, first)),
            Err(error) => error,
        };
        failures += 1;
        // A busy server deserves more patience, and one that has used up its minute none.
        let attempts = match error.code() {
            Some(429) => ATTEMPTS * 3,
            Some(504) => 1,
            _ => ATTEMPTS,
        };
        if !error.is_transient() || failures >= attempts {
            return Err(error);
        }
        tokio::time::sleep(RETRY.after(failures, &error)).await;
    }
}

#[derive(Deserialize)]
struct Definition {
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    group: String,
    names: Names,
    versions: Vec<Version>,
    conversion: Conversion,
}

#[derive(Deserialize)]
struct Names {
    kind: String,
}

#[derive(Deserialize)]
struct Version {
    name: String,
    storage: bool,
}

#[derive(Deserialize)]
struct Conversion {
    strategy: String,
}

/// For each kind that a webhook converts, by its qualified name, the version that needs no webhook.
pub(super) async fn storage_versions(
    client: &Client,
    discovery: &Discovery,
) -> HashMap<String, Resource> {
    let stored = |text: &str| {
        let Definition { spec } = serde_json::from_str(text).ok()?;
        let version = spec.versions.iter().find(|version| version.storage)?;
        let api_version = format!("{}/{}", spec.group, version.name);
        let resource = discovery.by_kind(&api_version, &spec.names.kind)?;
        (spec.conversion.strategy == "Webhook")
            .then(|| (qualified_name(resource), resource.clone()))
    };
    let (mut versions, mut pages) = (
        HashMap::new(),
        client.pages(Request::list(&Resource::crds(), "")),
    );
    // Without the right to read definitions, each kind is tried in its preferred version.
    while let Ok(Some(page)) = pages.next_failing_fast().await {
        versions.extend(page.raw_items().filter_map(stored));
    }
    versions
}
