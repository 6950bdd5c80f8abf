//! The metrics API is ready only when the apiserver has found the simulator behind it.

use std::time::Duration;

use kwok_client::{Method, Request};
use tokio::time::sleep;

use crate::cluster::flag;
use crate::names::SIMULATOR;
use crate::{Cluster, Result};

const API_VERSION: &str = "metrics.k8s.io/v1beta1";
const POLL: Duration = Duration::from_millis(100);

impl Cluster {
    pub(super) fn serves_metrics_api(&self) -> bool {
        self.component(SIMULATOR)
            .is_ok_and(|simulator| flag(simulator, "enable-metrics-api") == Some("true"))
    }

    /// Returns at once if the API is not enabled. `kubectl top` needs both discovery and the API itself.
    pub(super) async fn wait_for_metrics_api(&self) -> Result<()> {
        if !self.serves_metrics_api() {
            return Ok(());
        }
        let client = self.client().await?;
        let request = Request::raw(Method::GET, format!("/apis/{API_VERSION}"));
        while client.send_raw(request.clone()).await.is_err()
            || !client
                .discover()
                .await
                .is_ok_and(|served| served.by_kind(API_VERSION, "PodMetrics").is_some())
        {
            sleep(POLL).await;
        }
        Ok(())
    }
}
