//! Objects in memory, under the apiserver's rules for versions, preconditions and deletion.
//!
//! There is no validation, no admission and no garbage collection. `kwok-memory` serves it to a client.

mod defaults;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kwok_api::object;
use kwok_lang::limits::{check_size, json_size};
use serde_json::{Value, json};

pub use self::defaults::with_defaults;
use crate::{Error, Patch, ResourceRef, patch};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("not found")]
    NotFound,
    #[error("already exists")]
    AlreadyExists,
    #[error("the object has been modified")]
    Conflict,
    #[error(transparent)]
    Invalid(#[from] Error),
}

/// What a watch reports.
#[derive(Clone, Debug, serde::Serialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
pub enum Change {
    Added(Value),
    Modified(Value),
    Deleted(Value),
}

impl Change {
    pub fn object(&self) -> &Value {
        let (Self::Added(object) | Self::Modified(object) | Self::Deleted(object)) = self;
        object
    }
}

/// A key is `namespace/name`, or the name alone. Each write returns the object as it left it.
#[derive(Debug, Default)]
pub struct Store {
    objects: BTreeMap<ResourceRef, BTreeMap<String, Value>>,
    /// Change `n` made version `n + 1`.
    log: Vec<Change>,
}

impl Store {
    pub fn version(&self) -> usize {
        self.log.len()
    }

    pub fn changes_after(&self, version: usize) -> &[Change] {
        self.log.get(version..).unwrap_or_default()
    }

    pub fn get(&self, kind: &ResourceRef, key: &str) -> Result<&Value, Refusal> {
        let found = self.objects.get(kind).and_then(|objects| objects.get(key));
        found.ok_or(Refusal::NotFound)
    }

    pub fn list(&self, kind: &ResourceRef) -> impl Iterator<Item = &Value> + use<'_> {
        self.objects
            .get(kind)
            .into_iter()
            .flat_map(BTreeMap::values)
    }

    /// Creates or replaces, whatever is there. An object with no grace and no finalizers left goes instead.
    pub fn put(&mut self, mut object: Value, now: Timestamp) -> Value {
        let objects = self.objects.entry(ResourceRef::of(&object)).or_default();
        let key = object::key(&object);
        if object::finalizers(&object).is_empty() {
            object::remove(&mut object, "/metadata", "finalizers");
        }
        if objects.get(&key) == Some(&object) {
            return object;
        }
        let version = self.log.len() + 1;
        object["metadata"]["resourceVersion"] = version.to_string().into();
        if object::uid(&object).is_empty() {
            object["metadata"]["uid"] = format!("uid-{version}").into();
            object["metadata"]["creationTimestamp"] = format!("{now:.0}").into();
        }
        self.log.push(if object::is_removed(&object) {
            objects.remove(&key);
            Change::Deleted(object.clone())
        } else if objects.insert(key, object.clone()).is_some() {
            Change::Modified(object.clone())
        } else {
            Change::Added(object.clone())
        });
        object
    }

    pub fn create(&mut self, mut object: Value, now: Timestamp) -> Result<Value, Refusal> {
        object::remove(&mut object, "/metadata", "uid");
        if object::name(&object).is_empty() {
            let prefix = object::meta(&object, "generateName");
            object["metadata"]["name"] = format!("{prefix}{}", self.version()).into();
        }
        match self.get(&ResourceRef::of(&object), &object::key(&object)) {
            Ok(_) => Err(Refusal::AlreadyExists),
            Err(_) => Ok(self.put(object, now)),
        }
    }

    /// Replaces the object, or for the subresource `status` that alone.
    pub fn update(
        &mut self,
        mut object: Value,
        subresource: Option<&str>,
        now: Timestamp,
    ) -> Result<Value, Refusal> {
        let before = self.get(&ResourceRef::of(&object), &object::key(&object))?;
        check_preconditions(&object["metadata"], before)?;
        if subresource == Some("status") {
            let status = object["status"].take();
            object = before.clone();
            object["status"] = status;
        }
        keep_identity(&mut object, before)?;
        Ok(self.put(object, now))
    }

    /// `manager` is noted in `managedFields` if the patch changes the status, and for no other field.
    pub fn patch(
        &mut self,
        (kind, key): (&ResourceRef, &str),
        change: &Patch,
        manager: &str,
        now: Timestamp,
    ) -> Result<Value, Refusal> {
        let before = self.get(kind, key)?;
        let mut after = patch::apply(before, change)?;
        check_size(json_size(&after))?;
        check_preconditions(&after["metadata"], before)?;
        keep_identity(&mut after, before)?;
        if change.body.is_object() && change.body.get("status").is_none() {
            // It keeps the empty strings that the server always writes there.
            if let Some(status) = before.get("status") {
                after["status"] = status.clone();
            }
        } else if after["status"] != before["status"] {
            let owner = json!({"manager": manager, "operation": "Update", "subresource": "status"});
            let mut owners = object::items(&before["metadata"]["managedFields"]).to_vec();
            owners.extend((!owners.contains(&owner)).then_some(owner));
            after["metadata"]["managedFields"] = owners.into();
        }
        Ok(self.put(after, now))
    }

    /// `options` are DeleteOptions. Without a grace period there, a live pod gets its own.
    pub fn delete(
        &mut self,
        (kind, key): (&ResourceRef, &str),
        options: &Value,
        now: Timestamp,
    ) -> Result<Value, Refusal> {
        let mut object = self.get(kind, key)?.clone();
        check_preconditions(&options["preconditions"], &object)?;
        let ended = matches!(object::phase(&object), "Succeeded" | "Failed");
        let own = object["spec"]["terminationGracePeriodSeconds"].as_i64();
        let grace = options["gracePeriodSeconds"].as_i64();
        let grace = grace.or(own.filter(|_| kind.is_pod() && !ended));
        let grace = grace.unwrap_or(0).max(0);
        let metadata = &mut object["metadata"];
        let earlier = metadata["deletionGracePeriodSeconds"].as_i64();
        if earlier.is_none_or(|earlier| grace < earlier) {
            let deadline = now.saturating_add(SignedDuration::from_secs(grace));
            metadata["deletionTimestamp"] = format!("{:.0}", deadline.unwrap_or(now)).into();
            metadata["deletionGracePeriodSeconds"] = grace.into();
        }
        Ok(self.put(object, now))
    }
}

fn check_preconditions(stated: &Value, object: &Value) -> Result<(), Refusal> {
    let holds = |field| stated[field].is_null() || stated[field] == object["metadata"][field];
    match holds("uid") && holds("resourceVersion") {
        true => Ok(()),
        false => Err(Refusal::Conflict),
    }
}

/// Carries over what only the server sets.
fn keep_identity(after: &mut Value, before: &Value) -> Result<(), Error> {
    if !after.get("metadata").is_some_and(Value::is_object) {
        return Err(Error::new("the patch destroys the object's metadata"));
    } else if (ResourceRef::of(after), object::key(after))
        != (ResourceRef::of(before), object::key(before))
    {
        return Err(Error::new("an object's kind and name cannot be changed"));
    }
    for field in ["uid", "resourceVersion", "creationTimestamp"] {
        after["metadata"][field] = before["metadata"][field].clone();
    }
    Ok(())
}
