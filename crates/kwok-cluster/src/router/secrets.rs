//! Directories that follow Secrets. Some operators write their certificate to a Secret, and wait for a
//! kubelet to hand it back as files.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use futures::future::join_all;
use kwok_api::object::text;
use kwok_api::progress::Reporter;
use kwok_client::{Client, Request, Resource, Update};
use serde_json::Value;

use super::table::SecretDirectory;
use crate::error::Context;
use crate::{Result, files};

/// The certificate comes last, since programs take it as the sign that all is there.
const FILES: [&str; 3] = ["ca.crt", "tls.key", "tls.crt"];

pub(super) async fn follow_all(client: &Client, all: &[SecretDirectory], log: &Reporter) {
    join_all(all.iter().map(|one| follow(client, one, log))).await;
}

async fn follow(client: &Client, wanted: &SecretDirectory, log: &Reporter) {
    let secrets = Resource::namespaced("v1", "Secret", "secrets");
    let list = Request::list(&secrets, &wanted.namespace)
        .query("fieldSelector", format!("metadata.name={}", wanted.name));
    let mut updates = client.updates::<Value>(list);
    while let Some(update) = updates.next().await {
        if let Update::Applied(secret) = update
            && let Err(error) = write(&secret, wanted)
        {
            log.warn(error);
        }
    }
}

fn write(secret: &Value, wanted: &SecretDirectory) -> Result<()> {
    for file in FILES {
        let content = BASE64_STANDARD.decode(text(&secret["data"][file]));
        let content = content.context(format_args!("cannot read the Secret {}", wanted.name))?;
        let path = wanted.directory.join(file);
        if !content.is_empty() && std::fs::read(&path).ok().as_ref() != Some(&content) {
            files::write_private(&path, content)?;
        }
    }
    Ok(())
}
