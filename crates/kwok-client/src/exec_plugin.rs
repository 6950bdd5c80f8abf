//! Credentials from a program that the kubeconfig names, such as `aws eks get-token`.
//!
//! kube would run it twice for each client, and never renew a certificate. As in Go, one run serves
//! the whole process until its credential expires or is refused.

use std::process::{Command, Stdio};
use std::sync::{Arc, PoisonError, Weak};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;

use crate::Error;

/// The `status` of an ExecCredential.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Credential {
    expiration_timestamp: Option<Timestamp>,
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

impl Credential {
    pub(crate) fn add_to(&self, user: &mut AuthInfo) {
        user.token = self.token.clone().map(Into::into);
        if let (Some(certificate), Some(key)) =
            (&self.client_certificate_data, &self.client_key_data)
        {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        }
    }

    fn has_expired(&self) -> bool {
        self.expiration_timestamp
            .is_some_and(|end| end <= Timestamp::now())
    }
}

pub(crate) struct ExecPlugin {
    config: ExecConfig,
    /// Held while the program runs, so that requests wait for one run.
    current: tokio::sync::Mutex<Option<Arc<Credential>>>,
}

impl ExecPlugin {
    /// The user's plugin, unless another credential comes before it.
    pub(crate) fn take_from(user: &mut AuthInfo) -> Option<Arc<Self>> {
        static IN_USE: std::sync::Mutex<Vec<Weak<ExecPlugin>>> = std::sync::Mutex::new(Vec::new());

        let config = user.exec.take()?;
        let others = [&user.token_file, &user.username];
        if user.token.is_some() || user.auth_provider.is_some() || others != [&None, &None] {
            return None;
        }
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.retain(|plugin| plugin.strong_count() > 0);
        let mut known = in_use.iter().filter_map(Weak::upgrade);
        // The type has no equality of its own, and does not serialise its cluster.
        let same = |other: &ExecConfig| {
            json!((other, &other.cluster)) == json!((&config, &config.cluster))
        };
        let found = known.find(|plugin| same(&plugin.config));
        found.or_else(|| {
            let current = tokio::sync::Mutex::default();
            let plugin = Arc::new(Self { config, current });
            in_use.push(Arc::downgrade(&plugin));
            Some(plugin)
        })
    }

    pub(crate) async fn credential(self: &Arc<Self>) -> Result<Arc<Credential>, Error> {
        let mut current = self.current.lock().await;
        if let Some(credential) = current.as_ref().filter(|it| !it.has_expired()) {
            return Ok(credential.clone());
        }
        let plugin = self.clone();
        let credential = tokio::task::spawn_blocking(move || run(&plugin.config))
            .await
            .map_err(|error| Error::unusable("the credential plugin was cut off", &error))??;
        Ok(current.insert(Arc::new(credential)).clone())
    }

    /// The server has refused `credential`. Another request may have renewed it already.
    pub(crate) async fn discard(&self, credential: &Arc<Credential>) {
        let mut current = self.current.lock().await;
        current.take_if(|current| Arc::ptr_eq(current, credential));
    }
}

fn run(config: &ExecConfig) -> Result<Credential, Error> {
    #[derive(Deserialize)]
    struct Reply {
        status: Credential,
    }

    let program = config.command.as_deref().unwrap_or_default();
    let what = format!("the kubeconfig's credential plugin {program:?}");
    let interactive = config.interactive_mode != Some(ExecInteractiveMode::Never)
        && std::io::IsTerminal::is_terminal(&std::io::stdin());
    let mut request = json!({
        "apiVersion": config.api_version,
        "kind": "ExecCredential",
        "spec": {"interactive": interactive},
    });
    if let Some(cluster) = &config.cluster {
        request["spec"]["cluster"] = serde_json::to_value(cluster)?;
    }
    let variables = config.env.iter().flatten();
    let output = Command::new(program)
        .args(config.args.iter().flatten())
        .envs(variables.filter_map(|it| Some((it.get("name")?, it.get("value")?))))
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if interactive {
            Stdio::inherit()
        } else {
            Stdio::null()
        })
        // Its prompts and its reasons for failing are for the user.
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| Error::unusable(format_args!("cannot run {what}"), &error))?;
    if !output.status.success() {
        return Err(Error::Unusable(format!("{what} failed: {}", output.status)));
    }
    // Only the place of a mistake is told, since the text is a secret.
    let reply: Reply = serde_yaml::from_slice(&output.stdout).map_err(|error| {
        let line = error.location().map_or(1, |at| at.line());
        Error::Unusable(format!("{what} gave no ExecCredential (at line {line})"))
    })?;
    Ok(reply.status)
}
