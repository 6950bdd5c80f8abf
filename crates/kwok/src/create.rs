//! Creating a cluster.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use kwok_api::config::Config;
use kwok_api::kwokctl::{
    self, AddedOptions, ComponentPatch, ExtraArg, KwokctlConfiguration, Options,
};
use kwok_api::{Error, ErrorKind};
use kwok_cluster::kubeconfig::UserKubeconfig;
use kwok_cluster::{ClusterSpec, Created, DEFAULT_WAIT, Identity};
use serde_json::Value;

use crate::cluster::{Cluster, OnDrop};
use crate::environment::Environment;
use crate::simulation::{self, Simulation};
use crate::{Result, scale};

/// What a new cluster is to be. Each method stands for a flag of `kwokctl create cluster`, and like
/// it beats the `KWOK_*` variables and the configuration files.
///
/// Mistakes are reported by [`create`](Self::create), before anything is started:
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let builder = kwok::Cluster::builder()
///     .nodes(100)
///     .option("stages", "general,chaos")
///     .extra_arg("kube-scheduler", "v", "4")
///     .option("etcdQuota", "1Gi");
/// let error = builder.create().await.unwrap_err();
/// assert_eq!(error.to_string(), r#"there is no option "etcdQuota""#);
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ClusterBuilder {
    pub(crate) environment: Environment,
    name: Option<String>,
    nodes: Option<u64>,
    options: Options,
    added: AddedOptions,
    /// The first among the options.
    mistake: Option<Error>,
    extra_args: Vec<(String, ExtraArg)>,
    kubeconfig: Option<UserKubeconfig>,
    wait: Duration,
    is_kept: bool,
    owner: Option<i32>,
    verbosity: i32,
}

impl Cluster {
    /// Starts on a temporary cluster in the default [`Environment`].
    pub fn builder() -> ClusterBuilder {
        Environment::new().builder()
    }
}

impl Environment {
    /// Starts on a temporary cluster in this environment.
    pub fn builder(&self) -> ClusterBuilder {
        ClusterBuilder {
            environment: self.clone(),
            name: None,
            nodes: None,
            options: Options::default(),
            added: AddedOptions::default(),
            mistake: None,
            extra_args: Vec::new(),
            kubeconfig: None,
            wait: DEFAULT_WAIT,
            is_kept: false,
            owner: None,
            verbosity: 0,
        }
    }
}

impl ClusterBuilder {
    /// By default a random one, so that tests can run side by side.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Starts with this many nodes: the set that [`Scale::nodes`](crate::Scale::nodes) resizes.
    pub fn nodes(mut self, count: u64) -> Self {
        self.nodes = Some(count);
        self
    }

    /// Sets an option of the KwokctlConfiguration, such as `runtime` or `kubeVersion`, by its name
    /// there. A list is separated by commas.
    pub fn option(mut self, name: &str, value: impl ToString) -> Self {
        let options = (&mut self.options, &mut self.added);
        let set = kwokctl::set_option(options, name, &value.to_string());
        self.mistake = self.mistake.or(set.err());
        self
    }

    /// Passes `--flag=value` to a component, in place of a default flag of that name.
    pub fn extra_arg(self, component: &str, flag: &str, value: impl ToString) -> Self {
        self.any_extra_arg(component, flag, Some(&value.to_string()))
    }

    /// As [`Environment::config_file`], for this cluster alone.
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.environment = self.environment.config_file(path);
        self
    }

    /// As [`Environment::config_text`], for this cluster alone.
    pub fn config_text(mut self, yaml: impl Into<String>) -> Self {
        self.environment = self.environment.config_text(yaml);
        self
    }

    /// Adds the cluster's context to this kubeconfig and makes it the current one, until the
    /// cluster is deleted. By default no kubeconfig of yours is edited.
    pub fn add_context_to(mut self, kubeconfig: impl Into<PathBuf>) -> Self {
        self.kubeconfig = UserKubeconfig::from_files(vec![kubeconfig.into()]);
        self
    }

    /// How long the cluster may take to become ready: now, at each [`Cluster::start`] and after a
    /// restore. Downloads do not count. By default two minutes.
    pub fn wait(mut self, limit: Duration) -> Self {
        self.wait = limit;
        self
    }

    /// The cluster outlives its handle and this process, as kwokctl's do. If one of that
    /// [name](Self::name) exists, it is started and keeps its settings.
    pub fn keep(mut self) -> Self {
        self.is_kept = true;
        self
    }

    /// Creates the cluster and waits until it is ready. A creation that fails is undone.
    ///
    /// A temporary cluster never takes the place of one that exists: that is
    /// [`ErrorKind::AlreadyExists`].
    pub async fn create(self) -> Result<Cluster> {
        let (mut cluster, spec) = self.check()?;
        let environment = &self.environment;
        environment.launcher.check().await?;
        if !self.is_kept {
            cluster.settle().await?;
            if cluster.exists() {
                return Err(already_exists(&cluster));
            }
            cluster.on_drop = OnDrop::Undo;
        }
        let populate = async |new: &kwok_cluster::Cluster| match spec.nodes {
            Some(count @ 1..) => scale::add_nodes(environment, new, count, spec.wait).await,
            _ => Ok(()),
        };
        let provider = environment.provider();
        let created = Box::pin(provider.create(&cluster.layout, &spec, populate)).await;
        cluster.on_drop = OnDrop::Nothing;
        let ready = match created? {
            Created::New(new) => {
                cluster.is_new = true;
                crate::idle_flags::warn((&self.options, &self.added), &new, &environment.reporter);
                if !self.is_kept {
                    cluster.on_drop = OnDrop::Delete(new.id().to_owned());
                }
                cluster.mark_creation(&new).await;
                new
            }
            Created::Existing(..) if !self.is_kept => return Err(already_exists(&cluster)),
            Created::Existing(old, differences) => {
                warn_of_differences(&cluster, &differences);
                old
            }
        };
        // Only advice, so a failure to look does not fail a cluster that works.
        if let Ok(Some(simulation)) = Simulation::of(&ready, &environment.reporter)
            && let Ok(Some(lack)) = simulation.lack_of_stages("Node", &ready).await
        {
            environment.warn_of(&lack);
        }
        Ok(cluster)
    }

    /// Reads and checks everything, and changes nothing.
    fn check(&self) -> Result<(Cluster, ClusterSpec)> {
        if let Some(mistake) = &self.mistake {
            return Err(mistake.clone());
        }
        let environment = &self.environment;
        let random = || format!("test-{:08x}", rand::random::<u32>());
        let mut cluster = environment.handle(&self.name.clone().unwrap_or_else(random))?;
        cluster.wait = self.wait;
        self.warn_of_idle_options();
        let (config, mut additions) = environment.cluster_config()?;
        additions.options = self.added.clone().or(additions.options);
        let config = self.on_top_of(config);
        let planned = simulation::planned(&config, &additions.options, environment.config()?)?;
        let this_process = (!self.is_kept).then(|| std::process::id().cast_signed());
        let spec = ClusterSpec {
            manifests: simulation::prepare(&planned, &environment.reporter)?,
            config,
            additions,
            documents: simulator_documents(environment.config()?),
            kubeconfig: self.kubeconfig.clone(),
            owner: self.owner.or(this_process).map(owner).transpose()?,
            nodes: self.nodes,
            verbosity: self.verbosity,
            wait: self.wait,
        };
        Ok((cluster, spec))
    }

    /// Files may carry settings for add-ons that we lack, but a flag is meant to do something now.
    fn warn_of_idle_options(&self) {
        let given = serde_json::json!(self.options);
        for option in Options::REFERENCE {
            if option.meaning.is_none() && given[option.field].is_string() {
                self.environment.reporter.warn(format_args!(
                    "the flag for {} has no effect: no such program runs",
                    option.field
                ));
            }
        }
    }

    fn on_top_of(&self, mut config: KwokctlConfiguration) -> KwokctlConfiguration {
        // A flag never changes another option, though admission otherwise follows authorization.
        if self.options.kube_authorization.is_some() {
            config.options.kube_admission = config.options.clone().with_defaults().kube_admission;
        }
        config.options = self.options.clone().or(config.options);
        let patches = &mut config.components_patches;
        // A flag beats a file, where two flags of one name add up.
        for (name, arg) in &self.extra_args {
            let in_files = patches.iter_mut().filter(|patch| patch.name == *name);
            in_files.for_each(|patch| patch.extra_args.retain(|earlier| earlier.key != arg.key));
        }
        for (name, arg) in self.extra_args.iter().cloned() {
            match patches.iter_mut().find(|patch| patch.name == name) {
                Some(patch) => patch.extra_args.push(arg),
                None => patches.push(ComponentPatch {
                    name,
                    extra_args: vec![arg],
                    ..ComponentPatch::default()
                }),
            }
        }
        config
    }
}

/// For kwokctl.
#[doc(hidden)]
impl ClusterBuilder {
    pub fn options(mut self, options: Options, added: AddedOptions) -> Self {
        (self.options, self.added) = (options, added);
        self
    }

    /// With no value, the bare `--flag`.
    pub fn any_extra_arg(mut self, component: &str, flag: &str, value: Option<&str>) -> Self {
        let arg = ExtraArg {
            key: flag.to_owned(),
            value: value.into(),
            r#override: false,
        };
        self.extra_args.push((component.to_owned(), arg));
        self
    }

    /// As `--kubeconfig`: without it, the file that kubectl reads.
    pub fn user_kubeconfig(mut self, flag: Option<&OsStr>) -> Self {
        self.kubeconfig = UserKubeconfig::locate(flag);
        self
    }

    /// Undoes [`Self::keep`].
    pub fn temporary(mut self) -> Self {
        self.is_kept = false;
        self
    }

    /// The process whose end deletes the cluster.
    pub fn owner(mut self, pid: Option<i32>) -> Self {
        self.owner = pid;
        self
    }

    /// Of the components' logs, as `-v` counts it.
    pub fn verbosity(mut self, level: i32) -> Self {
        self.verbosity = level;
        self
    }

    pub async fn describe(self) -> Result<String> {
        let (cluster, spec) = self.check()?;
        let provider = self.environment.provider();
        provider.describe_create(&cluster.layout, &spec).await
    }
}

fn already_exists(cluster: &Cluster) -> Error {
    let message = format!("the cluster \"{}\" already exists", cluster.name());
    Error::of(ErrorKind::AlreadyExists, message).hint("open it, or choose another name")
}

fn warn_of_differences(cluster: &Cluster, differences: &[String]) {
    if differences.is_empty() {
        return;
    }
    let message = format!(
        "the cluster exists and keeps its settings, which differ from these:\n  {}",
        differences.join("\n  ")
    );
    let hint = format!(
        "to apply them, first run: {}",
        cluster.command("delete cluster")
    );
    cluster.environment.warn_of(&Error::new(message).hint(hint));
}

fn owner(pid: i32) -> Result<Identity> {
    let message = || format!("there is no process {pid} for --ephemeral to tie the cluster to");
    Identity::of(pid).ok_or_else(|| Error::of(ErrorKind::Input, message()))
}

fn simulator_documents(config: &Config) -> Vec<Value> {
    let is_for_simulator = |kind: &str| kind != kwokctl::KIND && kind != "KwokctlResource";
    config
        .documents
        .iter()
        .filter(|document| is_for_simulator(document.kind()))
        .cloned()
        .map(|mut document| {
            kwok_api::pod_rules::resolve_log_files(&mut document);
            document.value
        })
        .collect()
}
