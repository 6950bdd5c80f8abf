//! The `apply` step, which writes an object of any kind.

use std::sync::PoisonError;

use kwok_client::{Error, Request, Resource};
use kwok_engine::kubelet::STAGE_FIELD_MANAGER;
use kwok_engine::{Apply, Patch, ResourceRef};

use super::write::patch_request;
use super::{Halt, Play, Write, is_passing};
use crate::object;

impl Play {
    pub(super) async fn apply(&mut self, apply: Apply) -> Result<(), Halt> {
        let Apply {
            r#type,
            object: mut target,
            subresource,
            user,
        } = apply;
        let resource = self.resolve(&ResourceRef::of(&target)).await?;
        if resource.namespaced && object::meta(&target, "namespace").is_empty() {
            target["metadata"]["namespace"] = object::meta(&self.object, "namespace").into();
        }
        let patch = Patch {
            r#type,
            body: target,
            subresource,
            user,
        };
        if resource == *self.resource && object::key(&patch.body) == object::key(&self.object) {
            return self.write(&Write::Patch(patch)).await;
        }
        // A write to another object cannot be conditional on ours, so a fresh look has to do.
        if !self.begun {
            let fresh = self.read().await?.ok_or(Halt::Gone)?;
            if object::version(&fresh) != object::version(&self.object) {
                self.move_to(fresh, None)?;
            }
        }
        loop {
            match self.context.stats.count_write(
                &resource.kind,
                self.create_or_patch(&resource, &patch).await,
            ) {
                Ok(()) => {
                    self.begun = true;
                    return Ok(());
                }
                Err(error) if is_passing(&error) || error.is_conflict() => {
                    self.pause(&error).await?
                }
                Err(error) => {
                    let target = object::key(&patch.body);
                    return Err(Halt::Refused(format!(
                        "cannot apply {} {target}: {error}",
                        resource.kind
                    )));
                }
            }
        }
    }

    async fn create_or_patch(&self, resource: &Resource, patch: &Patch) -> Result<(), Error> {
        let client = &self.context.client;
        let (namespace, name) = (
            object::meta(&patch.body, "namespace"),
            object::meta(&patch.body, "name"),
        );
        if patch.subresource.is_none() {
            let create = Request::create(resource, namespace, &patch.body)
                .impersonate(patch.user.as_deref())
                .field_manager(STAGE_FIELD_MANAGER);
            match client.send_raw(create).await {
                Err(error) if error.is_already_exists() => {}
                reply => return reply.map(drop),
            }
        }
        client
            .send_raw(patch_request(resource, namespace, name, patch, &patch.body))
            .await
            .map(drop)
    }

    async fn resolve(&mut self, kind: &ResourceRef) -> Result<Resource, Halt> {
        let context = self.context.clone();
        let known = || {
            context
                .applied_kinds
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        let is_it = |resource: &&Resource| {
            resource.kind == kind.kind && resource.api_version == kind.api_version
        };
        loop {
            if let Some(resource) = known().iter().find(is_it) {
                return Ok(resource.clone());
            }
            match context.client.resolve(&kind.api_version, &kind.kind).await {
                Ok(Some(resource)) => known().push(resource),
                Ok(None) => {
                    return Err(Halt::Refused(format!(
                        "cannot apply a {kind}: the cluster does not serve it"
                    )));
                }
                Err(error) if is_passing(&error) => self.pause(&error).await?,
                Err(error) => return Err(Halt::Refused(format!("cannot apply a {kind}: {error}"))),
            }
        }
    }
}
