//! The two things that a route cannot do without changing an object.
//!
//! An empty `caBundle` needs nothing, since the apiserver has the cluster's authority among its system's. Any
//! other must hold that authority. And an aggregated API is not called while its Service has no endpoints.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use futures::future::join_all;
use kwok_api::object::{self, condition, name, text};
use kwok_api::progress::Reporter;
use kwok_client::{Client, PatchType, Request, Resource, Update};
use memchr::memmem;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::callers::calls;
use super::table::{self, Route};

const MANAGER: &str = "kwok-router";
const RETRY: Duration = Duration::from_secs(1);
/// More changes than this to one object, with no pause of [`QUARREL`], mean that someone undoes them.
const MAX_CHANGES: u32 = 20;
const QUARREL: Duration = Duration::from_secs(1);
const WITHOUT_ENDPOINTS: [&str; 3] = ["ServiceNotFound", "EndpointsNotFound", "MissingEndpoints"];

struct Keeper<'a> {
    client: &'a Client,
    routes: &'a [Route],
    /// In PEM.
    authority: &'a [u8],
    log: &'a Reporter,
}

pub(super) async fn run(client: &Client, routes: &[Route], authority: &[u8], log: &Reporter) {
    let admission =
        |kind, plural| Resource::cluster_scoped("admissionregistration.k8s.io/v1", kind, plural);
    let mut resources = Vec::new();
    if !routes.is_empty() {
        let version = "apiregistration.k8s.io/v1";
        resources.push(Resource::cluster_scoped(
            version,
            "APIService",
            "apiservices",
        ));
    }
    if routes.iter().any(|route| route.has_our_certificate) {
        resources.extend([
            admission(
                "MutatingWebhookConfiguration",
                "mutatingwebhookconfigurations",
            ),
            admission(
                "ValidatingWebhookConfiguration",
                "validatingwebhookconfigurations",
            ),
            Resource::crds(),
        ]);
    }
    let keeper = Keeper {
        client,
        routes,
        authority,
        log,
    };
    join_all(resources.iter().map(|resource| keeper.keep(resource))).await;
}

impl Keeper<'_> {
    async fn keep(&self, resource: &Resource) {
        let mut updates = self.client.updates::<Value>(Request::list(resource, ""));
        let (mut waiting, mut changes) = (BTreeMap::new(), HashMap::new());
        loop {
            tokio::select! {
                Some(update) = updates.next() => match update {
                    Update::Applied(object) => drop(waiting.insert(object::key(&object), object)),
                    Update::Deleted(object) => drop(waiting.remove(name(&object))),
                    Update::Gone(key) => drop(waiting.remove(&key)),
                    Update::ListStarted => waiting.clear(),
                    _ => {}
                },
                () = tokio::time::sleep(RETRY), if !waiting.is_empty() => {}
                else => return,
            }
            for (key, object) in std::mem::take(&mut waiting) {
                if let Err(error) = self.mend(resource, &object, &mut changes).await {
                    let kind = &resource.kind;
                    self.log
                        .warn(format_args!("cannot serve the {kind} {key}: {error}"));
                    waiting.insert(key, object);
                }
            }
        }
    }

    async fn mend(
        &self,
        resource: &Resource,
        object: &Value,
        changes: &mut HashMap<String, (Instant, u32)>,
    ) -> Result<(), kwok_client::Error> {
        let version = object::version(object);
        // This makes the patch conditional.
        let mut patch =
            vec![json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version})];
        for call in calls(object) {
            let Some(route) = table::find(self.routes, call.service, call.port) else {
                continue;
            };
            if WITHOUT_ENDPOINTS.contains(&text(&condition(object, "Available")["reason"])) {
                self.free_from_endpoints(route).await?;
            }
            let bundle = call.bundle.filter(|_| route.has_our_certificate);
            if let Some(bundle) = bundle.and_then(|it| with_authority(it, self.authority)) {
                let path = format!("{}/caBundle", call.place);
                patch.push(json!({"op": "add", "path": path, "value": bundle}));
            }
        }
        if patch.len() == 1 {
            return Ok(());
        }
        changes.retain(|_, (last, _)| last.elapsed() < QUARREL);
        let entry = changes.entry(name(object).to_owned());
        let (last, count) = entry.or_insert((Instant::now(), 0));
        (*last, *count) = (Instant::now(), *count + 1);
        if *count > MAX_CHANGES {
            self.log.warn(format_args!(
                "something else keeps setting the caBundle of the {} {}; \
                 a program with certificates of its own is routed without --cert-dir",
                resource.kind,
                name(object)
            ));
            return Ok(());
        }
        let request = Request::patch(resource, "", name(object), PatchType::Json, &patch);
        match self.client.send_raw(request.field_manager(MANAGER)).await {
            // The watch brings what has become of it.
            Err(error) if error.is_conflict() || error.is_not_found() => Ok(()),
            sent => sent.map(drop),
        }
    }

    /// The apiserver takes an ExternalName on trust. This one leads back to the router.
    async fn free_from_endpoints(&self, route: &Route) -> Result<(), kwok_client::Error> {
        let (services, namespace, name) = (Resource::services(), &route.namespace, &route.service);
        let [host, _] = table::host_names(namespace, name);
        let service = json!({
            "metadata": {"name": name},
            "spec": {"type": "ExternalName", "externalName": host},
        });
        let patch = Request::patch(&services, namespace, name, PatchType::Merge, &service);
        match self.client.send_raw(patch.field_manager(MANAGER)).await {
            Err(error) if error.is_not_found() => {
                let create = Request::create(&services, namespace, &service);
                let created = self.client.send_raw(create.field_manager(MANAGER)).await;
                created.map(drop)
            }
            patched => patched.map(drop),
        }
    }
}

/// The bundle that trusts `authority` too, unless this one does.
fn with_authority(bundle: &str, authority: &[u8]) -> Option<String> {
    let mut bundle = BASE64_STANDARD.decode(bundle).ok()?;
    // Elsewhere Go asks the operating system whom to trust, and reads no SSL_CERT_FILE.
    let is_implied = bundle.is_empty() && cfg!(target_os = "linux");
    if is_implied || memmem::find(&bundle, authority.trim_ascii()).is_some() {
        return None;
    }
    match memmem::find(&bundle, b"-----BEGIN CERTIFICATE-----") {
        Some(_) => bundle.push(b'\n'),
        // A placeholder, such as `Cg==`.
        None => bundle.clear(),
    }
    bundle.extend_from_slice(authority);
    Some(BASE64_STANDARD.encode(bundle))
}
