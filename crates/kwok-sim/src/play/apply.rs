//! The `apply` step, which writes an object of any kind.

use std::sync::PoisonError;

use kwok_api::object;
use kwok_client::{Error, Request, Resource};
use kwok_engine::kubelet::STAGE_FIELD_MANAGER;
use kwok_engine::{Apply, Patch, ResourceRef};
use rand::seq::IndexedRandom;

use super::write::patch_request;
use super::{Halt, MAX_FAILURES, Play, Refusal, Write, is_retryable, may_have_landed};

/// The object of one `apply` step, through all attempts to write it.
struct Target {
    resource: Resource,
    patch: Patch,
    /// We drew its name. Left to the server, each attempt would make another object.
    generated: bool,
    /// An attempt to create it got no answer.
    maybe_created: bool,
}

impl Target {
    /// Names it from `generateName` as the apiserver would.
    fn draw_name(&mut self) {
        let prefix = object::meta(&self.patch.body, "generateName");
        let mut name = prefix[..prefix.floor_char_boundary(58)].to_owned();
        let letter = |_| b"bcdfghjklmnpqrstvwxz2456789".choose(&mut rand::rng());
        name.extend((0..5).filter_map(letter).copied().map(char::from));
        self.patch.body["metadata"]["name"] = name.into();
        self.generated = true;
    }
}

impl Play {
    pub(super) async fn apply(&mut self, apply: Apply) -> Result<(), Halt> {
        if let Some(observer) = &self.context.observer {
            observer.prepare(&apply, &self.object);
        }
        let Apply {
            r#type,
            object: mut body,
            subresource,
            user,
        } = apply;
        let kind = ResourceRef::of(&body);
        let resource = self.resolve(&kind).await?;
        if resource.namespaced && object::namespace(&body).is_empty() {
            body["metadata"]["namespace"] = object::namespace(&self.object).into();
        }
        let patch = Patch {
            r#type,
            body,
            subresource,
            user,
        };
        if resource == self.reader.resource && object::key(&patch.body) == object::key(&self.object)
        {
            return self.write(&Write::Patch(patch)).await;
        }
        // A write to another object cannot be conditional on ours, so a fresh look has to do.
        if !self.begun {
            let fresh = self.read().await?.ok_or(Halt::Gone)?;
            if object::version(&fresh) != object::version(&self.object) {
                self.move_to(fresh, None)?;
            }
        }
        let mut target = Target {
            resource,
            patch,
            generated: false,
            maybe_created: false,
        };
        if object::name(&target.patch.body).is_empty() && target.patch.subresource.is_none() {
            target.draw_name();
        }
        loop {
            let reply = self.create_or_patch(&mut target).await;
            let Err(error) = self.context.stats.count_write(&kind.kind, reply) else {
                (self.begun, self.applied) = (true, true);
                return Ok(());
            };
            // A play that started over would not know of this attempt.
            self.may_postpone &= !may_have_landed(&error);
            let contended = error.code() == Some(409) && self.failures < MAX_FAILURES;
            if !is_retryable(&error) && !contended {
                let (kind, key) = (Box::new(kind), object::key(&target.patch.body));
                return Err(Refusal::Apply { kind, key, error }.into());
            }
            self.pause(&error).await?;
        }
    }

    async fn create_or_patch(&self, target: &mut Target) -> Result<(), Error> {
        let client = &self.context.client;
        if target.patch.subresource.is_none() {
            let body = &target.patch.body;
            let create = Request::create(&target.resource, object::namespace(body), body)
                .impersonate(target.patch.user.as_deref())
                .field_manager(STAGE_FIELD_MANAGER);
            let Err(error) = client.send_raw(create).await else {
                return Ok(());
            };
            target.maybe_created |= may_have_landed(&error);
            match (error.is_already_exists(), target.generated) {
                (false, _) => return Err(error),
                (true, true) if target.maybe_created => return Ok(()),
                (true, true) => {
                    target.draw_name();
                    return Err(error);
                }
                (true, false) => {}
            }
        }
        let (patch, body) = (&target.patch, &target.patch.body);
        let (namespace, name) = (object::namespace(body), object::name(body));
        let request = patch_request(&target.resource, namespace, name, patch, body);
        match client.send_raw(request).await {
            // A role that allows no patch expects the object to be new, so it is the one that we made.
            Err(error) if target.maybe_created && error.code() == Some(403) => Ok(()),
            reply => reply.map(drop),
        }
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
                Ok(None) => return Err(Refusal::NotServed(kind.clone()).into()),
                Err(error) if is_retryable(&error) => self.pause(&error).await?,
                Err(error) => return Err(Refusal::Discovery(kind.clone(), error).into()),
            }
        }
    }
}
