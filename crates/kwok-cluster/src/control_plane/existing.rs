//! A control plane that someone else owns, known only by a kubeconfig.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use kwok_api::kwokctl::AddedOptions;
use kwok_api::kwokctl::policy::{Milestone, Role};
use kwok_api::object::{self, has_condition, name, text};
use kwok_api::progress::Reporter;
use kwok_client::{Client, EtcdAccess, Method, MissingRight, Request, Resource, wait_for};
use serde_json::{Value, json};

use super::ledger::{self, Ours};
use super::{Access, ControlPlane, SetUp, trust_kubelet_callers};
use crate::components::startup::Startup;
use crate::components::{Components, flag};
use crate::error::{Context as _, ErrorKind, bad_input};
use crate::kubeconfig::Context;
use crate::names::{ADDED_BY, APISERVER, CONTROL_PLANE};
use crate::plan::inputs::Inputs;
use crate::plan::manifests::Batch;
use crate::plan::step::Step;
use crate::{Error, Layout, Result, files, pki};

const ANSWER_LIMIT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Existing {
    /// Of a cluster that is being created. The file may be a pipe, so it is read once.
    given: Option<Context>,
}

impl Existing {
    pub(super) fn for_new_cluster(layout: &Layout, added: &AddedOptions) -> Result<Self> {
        let missing = || {
            bad_input("the runtime existing needs --from-kubeconfig FILE")
                .hint("name the kubeconfig of the cluster to join; your current one is never taken unasked")
        };
        let given = given_context(layout, added)?.ok_or_else(missing)?;
        Ok(Self { given: Some(given) })
    }
}

/// What `--from-kubeconfig` and `--from-context` name.
pub(crate) fn given_context(layout: &Layout, added: &AddedOptions) -> Result<Option<Context>> {
    let Some(file) = added.from_kubeconfig.as_deref().filter(|it| !it.is_empty()) else {
        return Ok(None);
    };
    let wanted = added.from_context.as_deref().filter(|it| !it.is_empty());
    Context::read(&files::absolute(Path::new(file))?, wanted, layout.project()).map(Some)
}

pub(crate) fn stored_context(layout: &Layout) -> Result<Context> {
    Context::read(&layout.kubeconfig(), None, layout.project())
}

/// Checks that the server answers and takes the credentials, and gives its version.
pub(crate) async fn greet(context: &Context) -> Result<Value> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(context.to_yaml().as_bytes())?;
    let ask = async {
        let client = Client::from_kubeconfig(file.path(), "kwokctl").await?;
        client
            .send(Request::raw(Method::GET, "/version").timeout(ANSWER_LIMIT))
            .await
    };
    ask.await.map_err(|error| {
        Error::from(error).during(format_args!(
            "cannot use the cluster at {}",
            context.server()
        ))
    })
}

/// With the rule that would allow it, if that is what is missing.
fn explained(error: kwok_client::Error) -> Error {
    match MissingRight::named_in(&error.to_string()) {
        Some(right) => Error::from(error).hint(right.to_string()),
        None => error.into(),
    }
}

async fn greet_again(layout: &Layout) -> Result<()> {
    let renew = layout.command("create cluster --from-kubeconfig FILE");
    let hint = format!(
        "its owner must start it; if the credentials have changed, give the new ones with: {renew}"
    );
    greet(&stored_context(layout)?)
        .await
        .map(drop)
        .map_err(|error| error.hint(hint))
}

#[async_trait]
impl ControlPlane for Existing {
    fn provided(&self) -> &'static [&'static str] {
        &CONTROL_PLANE
    }

    fn includes(&self, _: Role) -> bool {
        false
    }

    async fn probe(&self) -> Result<Option<String>> {
        let Some(given) = &self.given else {
            return Ok(None);
        };
        let version = greet(given).await?;
        // As in v1.33.4-eks-e386d34 and v1.33.4+k3s1.
        let release = text(&version["gitVersion"]).split(['-', '+']).next();
        Ok(release
            .filter(|it| it.starts_with("v1."))
            .map(str::to_owned))
    }

    fn provision(&self, _: &Inputs) -> Vec<Step> {
        Vec::new()
    }

    async fn set_up(&self, set_up: &SetUp<'_>) -> Result<()> {
        let (Some(given), components) = (&self.given, set_up.components) else {
            return Ok(());
        };
        let (layout, reporter) = (components.layout, components.reporter);
        files::write_private(&layout.kubeconfig(), given.to_yaml())?;
        trust_kubelet_callers(layout, &given.authority()?)?;
        let client = components.client().await?;
        let real = ledger::real_nodes(&client).await.map_err(explained)?.len();
        let pods = Request::list(&Resource::pods(), "").query("limit", 1);
        client.send_raw(pods).await.map_err(explained)?;
        if real > 0 {
            let taint =
                r#"--param '.taints=[{"key": "kwok.x-k8s.io/node", "effect": "NoSchedule"}]'"#;
            reporter.warn(format_args!(
                "the cluster has real nodes ({real}), and a pod that is meant for them only seems to run \
                 if it lands on a simulated one\nhint: to keep such pods off, give `scale node` {taint}"
            ));
        }
        let simulator = components.first(Role::Simulator);
        if let Some(holder) = simulator.and_then(|it| flag(it, "lease-identity")) {
            let leases = Resource::leases();
            let ours = Ours::HeldBy(holder.to_owned());
            ledger::note(
                layout,
                (&leases.api_version, &leases.kind),
                "kube-node-lease",
                ours,
            )?;
        }

        let path = Batch::Cluster.path(layout);
        let mut objects: Vec<Value> = serde_json::from_slice(&fs_err::read(&path)?)
            .context(format_args!("{} is damaged", path.display()))?;
        objects.sort_by_key(|it| it["kind"] != Resource::crds().kind);
        let live_kinds = components
            .config
            .options
            .enable_crds
            .clone()
            .unwrap_or_default();
        for object in objects {
            let is_optional = object["spec"]["names"]["kind"] == "Stage"
                && !live_kinds.iter().any(|it| it == "Stage");
            let what = format!("cannot add the {} {}", text(&object["kind"]), name(&object));
            match add(&client, object, set_up).await {
                Err(error) if is_optional && error.kind() == ErrorKind::Refused => {
                    reporter.warn(
                        error.during("Stage objects work only if their CRD is there already"),
                    );
                }
                added => added.map_err(|error| error.during(what))?,
            }
        }
        Ok(())
    }

    fn describe_set_up(&self, components: Components<'_>) -> String {
        let server = self.given.as_ref().map(Context::server).unwrap_or_default();
        kwok_api::shell::comment(format_args!(
            "Save kubeconfig for {server} to {}",
            components.layout.kubeconfig().display()
        ))
    }

    async fn start(&self, startup: &Startup<'_>) -> Result<()> {
        greet_again(startup.components.layout).await?;
        startup
            .milestones
            .set(APISERVER, Some(Milestone::Ready), "");
        Ok(())
    }

    async fn stop(&self, _: Components<'_>) -> Result<()> {
        Ok(())
    }

    async fn check_withdrawal(&self, layout: &Layout) -> Result<()> {
        match ledger::read(layout)?.is_empty() {
            true => Ok(()),
            false => greet_again(layout).await,
        }
    }

    async fn withdraw(&self, layout: &Layout, reporter: &Reporter) -> Result<()> {
        let entries = ledger::read(layout)?;
        if entries.is_empty() {
            return Ok(());
        }
        // Requests are retried, so a server that has gone would be slow to tell.
        greet(&stored_context(layout)?).await?;
        let client = Client::from_kubeconfig(&layout.kubeconfig(), "kwokctl").await?;
        let mut outcome = Ok(());
        for entry in &entries {
            outcome = outcome.and(entry.remove(&client, reporter).await);
        }
        outcome
    }

    async fn destroy(&self, _: &Layout) -> Result<()> {
        Ok(())
    }

    fn admin_context(&self, components: Components<'_>) -> Result<Context> {
        stored_context(components.layout)
    }

    fn context_for(&self, components: Components<'_>, access: &Access) -> Result<Context> {
        if access.user != pki::ADMIN_USER || access.groups != [pki::ADMIN_GROUP] {
            let message = "no certificate can be issued for a user: the cluster's authority is someone else's";
            return Err(Error::of(ErrorKind::Unsupported, message)
                .hint("leave out --user and --group, and use kubectl's --as"));
        }
        let mut context = stored_context(components.layout)?.self_contained()?;
        if let Some(host) = access.host.as_deref().filter(|host| !host.is_empty()) {
            let server =
                url::Url::parse(context.server()).context("cannot read the server's address")?;
            let authority = Access::authority(host, server.port_or_known_default().unwrap_or(443))?;
            let (scheme, path) = (server.scheme(), server.path().trim_end_matches('/'));
            context.cluster["server"] = format!("{scheme}://{authority}{path}").into();
        }
        if access.insecure_skip_tls_verify {
            object::remove(&mut context.cluster, "", "certificate-authority-data");
            context.cluster["insecure-skip-tls-verify"] = true.into();
        }
        Ok(context)
    }

    fn etcd(&self, _: Components<'_>) -> Option<EtcdAccess> {
        None
    }
}

/// Creates the object as ours. One that is there already stays as it is, and stays theirs.
async fn add(client: &Client, mut object: Value, set_up: &SetUp<'_>) -> Result<()> {
    let (version, kind) = (
        text(&object["apiVersion"]).to_owned(),
        text(&object["kind"]).to_owned(),
    );
    let unserved = || bad_input(format!("the cluster serves no such kind in {version}"));
    // Discovery lags a little behind a new CRD.
    let resolve = || async { client.resolve(&version, &kind).await?.ok_or_else(unserved) };
    let resource = wait_for(ANSWER_LIMIT, POLL, resolve).await;
    let resource = resource.map_err(|late| late.last.unwrap_or_else(unserved))?;
    let namespace = Some(object::namespace(&object)).filter(|it| !it.is_empty());
    let namespace = namespace.unwrap_or("default").to_owned();

    if !object["metadata"]["labels"].is_object() {
        object["metadata"]["labels"] = json!({});
    }
    object["metadata"]["labels"][ADDED_BY] = set_up.id.into();
    let create = Request::create(&resource, &namespace, &object).field_manager("kwokctl");
    // Rehearsed, so that the ledger names no kind that we have no rights to.
    match client
        .send_retrying(create.clone().query("dryRun", "All"))
        .await
    {
        Err(error) if error.is_already_exists() => return Ok(()),
        rehearsed => rehearsed.map_err(explained)?,
    };
    let ours = Ours::Labelled(set_up.id.to_owned());
    ledger::note(
        set_up.components.layout,
        (&version, &kind),
        &namespace,
        ours,
    )?;
    match client.send_retrying(create).await {
        Err(error) if !error.is_already_exists() => return Err(error.into()),
        _ => {}
    }
    let is_usable = || async {
        let stored = client
            .send(Request::get(&resource, "", name(&object)))
            .await;
        stored
            .is_ok_and(|it| has_condition(&it, "Established"))
            .then_some(())
            .ok_or(())
    };
    if resource == Resource::crds() && wait_for(set_up.wait, POLL / 4, is_usable).await.is_err() {
        return Err(Error::of(
            ErrorKind::TimedOut,
            "it does not become established",
        ));
    }
    Ok(())
}
