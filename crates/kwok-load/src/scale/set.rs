//! The objects that carry one set's label, and which of them come and go.

use std::collections::HashSet;

use kwok_api::progress::Reporter;
use kwok_api::{ErrorKind, object};
use kwok_client::{Client, Request, Resource};
use serde::Deserialize;
use serde_json::{Value, json};

use super::blueprint::{Blueprint, SET_LABEL};
use crate::{Error, FIELD_MANAGER};

pub(super) struct Set<'a> {
    pub client: Client,
    pub resource: Resource,
    pub namespace: &'a str,
    pub name: &'a str,
    /// A label that members have too. With one, no other object is replaced.
    pub owner: Option<&'a (String, String)>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Member {
    pub name: String,
    uid: String,
    creation_timestamp: String,
    deletion_timestamp: Option<String>,
}

pub(super) struct Plan {
    pub keep: Vec<Member>,
    pub delete: Vec<Member>,
    /// Serials.
    pub create: Vec<u64>,
}

impl Plan {
    pub(super) fn new(
        members: Vec<Member>,
        mut taken: HashSet<String>,
        blueprint: &Blueprint,
        replicas: u64,
    ) -> Result<Self, Error> {
        // An object that is being deleted no longer counts, but still holds its name.
        let is_of_another = taken.contains(&blueprint.name(0));
        taken.extend(members.iter().map(|member| member.name.clone()));
        let mut keep = members;
        keep.retain(|member| member.deletion_timestamp.is_none());
        keep.sort_by(|a, b| a.age_order().cmp(&b.age_order()));
        let replicas = usize::try_from(replicas).unwrap_or(usize::MAX);
        let delete = keep.split_off(replicas.min(keep.len()));
        let missing = replicas - keep.len();
        let create: Vec<u64> = (0..blueprint.serials())
            .filter(|&serial| taken.is_empty() || !taken.contains(&blueprint.name(serial)))
            .take(missing)
            .collect();
        if create.len() < missing && is_of_another {
            return Err(not_ours(&blueprint.name(0)));
        }
        if create.len() < missing {
            let message = format!("{} is still being deleted", blueprint.name(0));
            let error = kwok_api::Error::of(ErrorKind::AlreadyExists, message);
            return Err(error.hint("try again when it is gone").into());
        }
        Ok(Self {
            keep,
            delete,
            create,
        })
    }
}

fn not_ours(name: &str) -> Error {
    let message = format!("{name} exists, and is someone else's");
    let error = kwok_api::Error::of(ErrorKind::AlreadyExists, message);
    error.hint("give the set another name").into()
}

impl Member {
    fn age_order(&self) -> (&str, usize, &str) {
        (&self.creation_timestamp, self.name.len(), &self.name)
    }
}

impl Set<'_> {
    pub(super) fn list(&self) -> Request {
        let owned = self.owner.map(|(key, value)| format!(",{key}={value}"));
        let selector = format!("{SET_LABEL}={}{}", self.name, owned.unwrap_or_default());
        Request::list(&self.resource, self.namespace).query("labelSelector", selector)
    }

    pub(super) async fn members(&self) -> Result<Vec<Member>, Error> {
        self.read(self.list()).await
    }

    /// The names that must be left to objects of other owners.
    pub(super) async fn names_of_others(&self) -> Result<HashSet<String>, Error> {
        let Some((key, value)) = self.owner else {
            return Ok(HashSet::new());
        };
        let list = Request::list(&self.resource, self.namespace);
        let others = self.read(list.query("labelSelector", format!("{key}!={value}")));
        Ok(others.await?.into_iter().map(|it| it.name).collect())
    }

    async fn read(&self, list: Request) -> Result<Vec<Member>, Error> {
        #[derive(Deserialize)]
        struct Item {
            metadata: Member,
        }
        let mut members = Vec::new();
        let mut pages = self.client.pages(list.metadata_only());
        while let Some(page) = pages.next().await? {
            for item in page.raw_items() {
                members.push(serde_json::from_str::<Item>(item)?.metadata);
            }
        }
        Ok(members)
    }

    pub(super) async fn create(
        &self,
        name: &str,
        mut object: Value,
        reporter: &Reporter,
    ) -> Result<(), Error> {
        let (resource, namespace) = (&self.resource, self.namespace);
        let create = Request::create(resource, namespace, &object).field_manager(FIELD_MANAGER);
        match self.client.send_retrying(create).await {
            Err(error) if error.is_already_exists() => {}
            result => return Ok(result.map(drop)?),
        }
        let live = self
            .client
            .send(Request::get(resource, namespace, name))
            .await?;
        if (self.owner)
            .is_some_and(|(key, value)| object::label(&live, key) != Some(value.as_str()))
        {
            return Err(not_ours(name));
        }
        // A member by now: our own first attempt, or another scale's.
        if object::label(&live, SET_LABEL) != Some(self.name) {
            let replace = |object: &Value| {
                let update = Request::update(resource, namespace, name, object);
                self.client
                    .send_retrying(update.field_manager(FIELD_MANAGER))
            };
            // Custom resources need the version; built-in kinds cannot conflict without it.
            if replace(&object).await.is_err() {
                object["metadata"]["resourceVersion"] = object::version(&live).into();
                replace(&object).await?;
            }
            reporter.warn(format!(
                "replaced {} {name}, which was not in the set",
                resource.kind
            ));
        }
        Ok(())
    }

    pub(super) async fn delete(&self, member: &Member) -> Result<(), Error> {
        let request = Request::delete(&self.resource, self.namespace, &member.name)
            .json(&json!({"preconditions": {"uid": member.uid}}));
        match self.client.send_retrying(request).await {
            Err(error) if error.is_not_found() || error.is_conflict() => Ok(()),
            result => Ok(result.map(drop)?),
        }
    }
}
