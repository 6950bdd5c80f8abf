//! What every handler can reach.

use std::sync::Arc;

use axum::extract::{Query, State};
use kwok_api::Diagnostic;
use kwok_api::pod_rules::{Attach, Exec, Forward, Log};
use kwok_client::Client;

use crate::Simulator;
use crate::auth::Guard;
use crate::metric_rules::Metrics;
use crate::rules::{PodRules, Sources};
use crate::streams::Sessions;

pub(crate) struct Shared {
    pub client: Client,
    pub simulator: Arc<dyn Simulator>,
    pub rules: Rules,
    pub guard: Guard,
    /// Absent while the metrics API is off.
    pub metrics_guard: Option<Guard>,
    pub debugging_handlers: bool,
    pub sessions: Sessions,
}

pub(crate) type Context = State<Arc<Shared>>;
/// A query string in order, with repeated keys.
pub(crate) type Pairs = Query<Vec<(String, String)>>;

pub(crate) struct Rules {
    pub logs: PodRules<Log>,
    pub attaches: PodRules<Attach>,
    pub execs: PodRules<Exec>,
    pub forwards: PodRules<Forward>,
    pub metrics: Metrics,
}

impl Rules {
    pub(crate) fn load(sources: &mut Sources<'_>) -> Result<Self, Diagnostic> {
        Ok(Rules {
            logs: PodRules::load(sources)?,
            attaches: PodRules::load(sources)?,
            execs: PodRules::load(sources)?,
            forwards: PodRules::load(sources)?,
            metrics: Metrics::load(sources)?,
        })
    }
}
