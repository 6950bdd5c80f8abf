//! How a cluster and its components are.

use std::fmt;

use kwok_api::kwokctl::Port;
use kwok_cluster::Status as Health;

use crate::Result;
use crate::cluster::Cluster;

/// The state of a component, or of a whole cluster. `Display` gives kwokctl's word for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It runs and answers.
    Ready,
    /// It runs and is not ready; for a cluster, some components are not ready.
    NotReady,
    /// It does not run; for a cluster, no component does.
    Stopped,
    /// etcd is full, or the runtime cannot be asked. The text says which.
    Failed(String),
}

/// One of a cluster's programs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Component {
    /// Such as `kube-apiserver`.
    pub name: String,
    /// The program's version, if it is known.
    pub version: Option<String>,
    /// How it is.
    pub status: Status,
    #[doc(hidden)]
    pub ports: Vec<Port>,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ready => f.write_str("Ready"),
            Self::NotReady => f.write_str("NotReady"),
            Self::Stopped => f.write_str("Stopped"),
            Self::Failed(why) => write!(f, "Error:{}", why.lines().next().unwrap_or_default()),
        }
    }
}

impl Status {
    fn of(health: Health) -> Self {
        match health {
            Health::Ready => Self::Ready,
            Health::NotReady(_) => Self::NotReady,
            Health::Stopped => Self::Stopped,
            Health::Full => Self::Failed("etcd is full".to_owned()),
            Health::Error(why) => Self::Failed(why),
        }
    }

    /// That of a cluster with these components.
    #[doc(hidden)]
    pub fn of_all(components: &[Component]) -> Self {
        let statuses = || components.iter().map(|component| &component.status);
        let failed = statuses().find(|status| matches!(status, Self::Failed(_)));
        let mut common = [Self::Ready, Self::Stopped].into_iter();
        let common = common.find(|common| statuses().all(|status| status == common));
        failed.cloned().or(common).unwrap_or(Self::NotReady)
    }
}

impl Cluster {
    /// Asks every component how it is, and sums that up.
    pub async fn status(&self) -> Result<Status> {
        Ok(Status::of_all(&self.components().await?))
    }

    /// The components, in the order of starting. For each that is unwell, a warning says what mends it.
    pub async fn components(&self) -> Result<Vec<Component>> {
        let cluster = self.inspect()?;
        let healths = cluster.status().await;
        if healths.iter().any(|(_, health)| *health != Health::Stopped) {
            for (component, health) in &healths {
                self.advise(component, health);
            }
        }
        let both = cluster.components().iter().zip(healths);
        let components = both.map(|(component, (_, health))| Component {
            name: component.name.clone(),
            version: component.version.clone(),
            status: Status::of(health),
            ports: component.ports.clone(),
        });
        Ok(components.collect())
    }

    fn advise(&self, component: &str, health: &Health) {
        let start = self.command("start cluster");
        let trouble = match health {
            Health::Stopped => format!("is not running; `{start}` starts it"),
            Health::Full => format!("is full and refuses writes; `{start}` makes room"),
            Health::NotReady(answer) => format!("is not ready: {answer}"),
            Health::Ready | Health::Error(_) => return,
        };
        let message = format_args!("{component} of \"{}\" {trouble}", self.name());
        self.environment.reporter.warn(message);
    }

    /// Asks no component.
    #[doc(hidden)]
    pub fn component_names(&self) -> Result<Vec<String>> {
        let cluster = self.inspect()?;
        let components = cluster.components().iter();
        Ok(components.map(|it| it.name.clone()).collect())
    }

    /// Where its components run, such as `binary` or `docker`.
    pub fn runtime(&self) -> Result<String> {
        Ok(self.inspect()?.runtime().to_owned())
    }
}
