//! The released entry points, as adapters.
#![allow(deprecated)]

use kwok_api::config::Config;
use kwok_client::Client;

use super::blueprint::{Blueprint, Naming};
use super::options::{Options, Report};
use super::run::resize;
use crate::Error;
use crate::released::{in_released_form, with_progress};

#[deprecated(note = "use the `kwok` crate, which reports progress as events")]
#[allow(deprecated)]
pub async fn scale(
    client: &Client,
    blueprint: &Blueprint,
    options: &Options,
    progress: &dyn crate::Progress,
) -> Result<Report, Error> {
    let work = async |reporter| resize(client, blueprint, options, &reporter, ()).await;
    with_progress(progress, work).await
}

impl Blueprint {
    /// Takes the last KwokctlResource called `resource`, or else the built-in one, and edits its
    /// parameters with each jq program of `params` in turn.
    #[deprecated(note = "use the `kwok` crate, whose errors have a kind and a hint")]
    pub fn new(
        config: &Config,
        resource: &str,
        params: &[String],
        naming: Naming,
    ) -> Result<Self, Error> {
        Self::compile(config, resource, params, naming, std::time::Duration::ZERO)
            .map_err(in_released_form)
    }

    #[deprecated(note = "use the `kwok` crate, whose errors have a kind and a hint")]
    pub fn check_replicas(&self, replicas: u64) -> Result<(), Error> {
        (self.validate_replicas(replicas)).map_err(|error| in_released_form(error.into()))
    }
}
