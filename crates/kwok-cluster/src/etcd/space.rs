//! A full etcd: noticing it, and the way back.

use std::time::Duration;

use serde_json::{Value, json};

use crate::cluster::flag;
use crate::error::Context;
use crate::health::http_client;
use crate::names::ETCD;
use crate::plan::settings::parse_quota;
use crate::{Cluster, Error, Locked, Result};

const QUOTA_FLAG: &str = "quota-backend-bytes";

impl Cluster {
    /// One call to etcd's JSON gateway.
    async fn call_etcd(&self, path: &str, body: Value) -> Result<Value> {
        let url = format!("{}/v3/{path}", self.etcd()?.url);
        let client = http_client(&self.layout, self.component(ETCD)?)?;
        let request = client
            .post(url)
            .json(&body)
            .timeout(Duration::from_secs(600));
        let reply = request.send().await.context("cannot reach etcd")?;
        let is_success = reply.status().is_success();
        let reply: Value = reply.json().await.context("cannot read etcd's reply")?;
        if is_success {
            Ok(reply)
        } else {
            Err(Error::new(format!(
                "etcd refused {path}: {}",
                reply["message"]
            )))
        }
    }

    async fn space_alarms(&self) -> Result<Vec<Value>> {
        let reply = self
            .call_etcd("maintenance/alarm", json!({"action": "GET"}))
            .await?;
        Ok(reply["alarms"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|alarm| alarm["alarm"] == "NOSPACE")
            .cloned()
            .collect())
    }

    pub(crate) async fn etcd_is_full(&self) -> bool {
        self.space_alarms()
            .await
            .is_ok_and(|alarms| !alarms.is_empty())
    }

    /// Drops old versions of objects, which no client can rely on, and lets etcd take writes again.
    pub(crate) async fn reclaim_etcd_space(&self) -> Result<()> {
        self.progress
            .warn("etcd is full; dropping old versions of objects to make room");
        let status = self.call_etcd("maintenance/status", json!({})).await?;
        // It refuses if there is nothing new to compact.
        let _ = self
            .call_etcd(
                "kv/compaction",
                json!({"revision": status["header"]["revision"], "physical": true}),
            )
            .await;
        self.call_etcd("maintenance/defragment", json!({})).await?;

        let status = self.call_etcd("maintenance/status", json!({})).await?;
        let number = |text: Option<&str>| text.and_then(|text| text.parse::<u64>().ok());
        // With less room than this, the next few writes would only raise the alarm again.
        if let (Some(size), Some(quota)) = (
            number(status["dbSize"].as_str()),
            number(flag(self.component(ETCD)?, QUOTA_FLAG)),
        ) && size > quota / 4 * 3
        {
            let larger = format!(
                "start cluster --etcd-quota-backend-size {}Mi",
                ((size.max(quota) * 2) >> 20) + 1
            );
            return Err(Error::new(format!(
                "etcd is full: the objects take {size} of the {quota} bytes allowed"
            ))
            .hint(format!(
                "raise the quota with: {}",
                self.layout.command(&larger)
            )));
        }
        for mut alarm in self.space_alarms().await? {
            alarm["action"] = "DEACTIVATE".into();
            self.call_etcd("maintenance/alarm", alarm).await?;
        }
        Ok(())
    }
}

impl Locked {
    /// Stores a new quota, and stops the cluster so that its next start uses it.
    pub async fn set_etcd_quota(&mut self, quota: &str) -> Result<()> {
        let bytes = parse_quota(quota)?.to_string();
        if flag(self.component(ETCD)?, QUOTA_FLAG) == Some(&bytes) {
            return Ok(());
        }
        self.stop_all().await?;
        // A container keeps the arguments that it was created with. The data is not in it.
        self.backends.destroy().await?;
        let config = &mut self.cluster.config;
        config.options.etcd_quota_backend_size = Some(quota.to_owned());
        for etcd in config
            .components
            .iter_mut()
            .filter(|component| component.name == ETCD)
        {
            etcd.args
                .retain(|arg| !arg.starts_with(&format!("--{QUOTA_FLAG}=")));
            etcd.args.push(format!("--{QUOTA_FLAG}={bytes}"));
        }
        self.rewrite_config()
    }
}
