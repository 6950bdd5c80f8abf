//! Writes objects straight to etcd, where the apiserver finds and serves them.

mod released;
mod shape;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use kwok_api::ErrorKind;
use kwok_api::object::{is_ready, items, text};
use kwok_client::etcd::{Etcd, MAX_CALLS, Put};
use kwok_client::{Client, Request, Resource};
use serde_json::{Value, json};
use tokio::sync::Mutex;

#[allow(deprecated)]
pub use self::released::{EtcdAccess, EtcdCredentials};
pub(crate) use self::shape::shape;
use crate::{Error, FIELD_MANAGER, now_ahead_by};

/// Objects that are sent together.
pub(crate) const BATCH: usize = 48;
/// Batches in flight, so that etcd reads one while it syncs another.
pub(crate) const BATCHES_IN_FLIGHT: usize = 4;
const _: () = assert!(BATCH * BATCHES_IN_FLIGHT <= MAX_CALLS);

/// Built-in kinds that need no allocator and no generated field, and their directories in etcd.
const DIRECTORIES: [(&str, &str, &str); 11] = [
    ("", "configmaps", "configmaps"),
    ("", "nodes", "minions"),
    ("", "persistentvolumeclaims", "persistentvolumeclaims"),
    ("", "persistentvolumes", "persistentvolumes"),
    ("", "pods", "pods"),
    ("", "serviceaccounts", "serviceaccounts"),
    ("apps", "controllerrevisions", "controllerrevisions"),
    ("apps", "daemonsets", "daemonsets"),
    ("apps", "deployments", "deployments"),
    ("apps", "replicasets", "replicasets"),
    ("apps", "statefulsets", "statefulsets"),
];

/// The lease that the simulator would take for a node.
#[derive(Clone, Debug)]
pub struct LeaseTerms {
    pub holder: String,
    pub seconds: u64,
}

/// A way into one cluster's etcd.
pub struct Direct {
    etcd: Etcd,
    prefix: String,
    leases: Option<LeaseTerms>,
    clock_offset: Duration,
    /// The apiserver has served an object that was written this way.
    proven: AtomicBool,
    /// Held until that is known, and then why it is not so.
    refusal: Mutex<Option<Error>>,
}

/// An object, encoded for etcd.
pub(crate) struct Record {
    object: Put,
    lease: Option<Put>,
    read_back: Option<Request>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Written {
    Created,
    AlreadyExists,
}

impl Direct {
    /// Ready nodes get a lease on `leases`' terms, in the same transaction.
    #[doc(hidden)]
    pub fn with_access(access: kwok_client::EtcdAccess, leases: Option<LeaseTerms>) -> Self {
        Self {
            prefix: format!("/{}", access.prefix.trim_matches('/')),
            etcd: Etcd::new(access),
            leases,
            clock_offset: Duration::ZERO,
            proven: AtomicBool::new(false),
            refusal: Mutex::default(),
        }
    }

    /// For a cluster whose clock is this far ahead.
    #[doc(hidden)]
    #[must_use]
    pub fn ahead_by(self, clock_offset: Duration) -> Self {
        Self {
            clock_offset,
            ..self
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        now_ahead_by(self.clock_offset)
    }

    /// Where the kind's objects are kept; `None` if they have to go through the API.
    pub(crate) async fn directory(
        &self,
        client: &Client,
        resource: &Resource,
    ) -> Result<Option<String>, Error> {
        let (group, plural) = (resource.group(), resource.plural.as_str());
        if let Some((.., directory)) = DIRECTORIES
            .iter()
            .find(|(g, p, _)| (*g, *p) == (group, plural))
        {
            return Ok(Some((*directory).to_owned()));
        }
        let definition = Request::get(&Resource::crds(), "", &format!("{plural}.{group}"));
        match client.send_retrying(definition.metadata_only()).await {
            Ok(_) => Ok(Some(format!("{group}/{plural}"))),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Adds what the apiserver would have, and encodes the object.
    pub(crate) fn record(&self, resource: &Resource, directory: &str, mut object: Value) -> Record {
        let now = self.now();
        give_manager(&mut object, now);
        stamp(&mut object, now);
        let metadata = &object["metadata"];
        let (namespace, name) = (text(&metadata["namespace"]), text(&metadata["name"]));
        let namespace = if resource.namespaced { namespace } else { "" };
        let terms =
            (self.leases.as_ref()).filter(|_| *resource == Resource::nodes() && is_ready(&object));
        Record {
            lease: terms.map(|terms| {
                self.put(
                    "leases",
                    "kube-node-lease",
                    name,
                    &lease(&object, terms, now),
                )
            }),
            object: self.put(directory, namespace, name, &object),
            read_back: (!self.proven.load(Ordering::Relaxed))
                .then(|| Request::get(resource, namespace, name)),
        }
    }

    fn put(&self, directory: &str, namespace: &str, name: &str, object: &Value) -> Put {
        let separator = if namespace.is_empty() { "" } else { "/" };
        let key = format!("{}/{directory}/{namespace}{separator}{name}", self.prefix);
        let value = serde_json::to_vec(object).unwrap_or_default();
        Put { key, value }
    }

    /// Creates each record whose key is free.
    ///
    /// Each gets a transaction, and so a resourceVersion, of its own. A watch resumes after a version:
    /// one that broke off among objects which shared theirs would never see the rest.
    pub(crate) async fn write(
        &self,
        client: &Client,
        records: &[Record],
    ) -> Result<Vec<Written>, Error> {
        let mut outcomes = Vec::with_capacity(records.len());
        let mut refusal = self.refusal.lock().await;
        refusal.clone().map_or(Ok(()), Err)?;
        while outcomes.len() < records.len() && !self.proven.load(Ordering::Relaxed) {
            let probe = self
                .write_and_read_back(client, &records[outcomes.len()])
                .await;
            outcomes.push(probe.inspect_err(|error| *refusal = Some(error.clone()))?);
        }
        drop(refusal);
        let rest = records[outcomes.len()..].iter();
        outcomes.extend(
            futures::future::try_join_all(rest.map(|record| self.write_one(record))).await?,
        );
        Ok(outcomes)
    }

    async fn write_one(&self, record: &Record) -> Result<Written, Error> {
        // The lease of an earlier node of this name may still be there; the simulator takes it over.
        let created = self
            .etcd
            .create_all(&record.puts().collect::<Vec<_>>())
            .await?
            || (record.lease.is_some() && self.etcd.create_all(&[&record.object]).await?);
        Ok(if created {
            Written::Created
        } else {
            Written::AlreadyExists
        })
    }

    /// An object that the apiserver cannot decode would break every list of its kind.
    async fn write_and_read_back(
        &self,
        client: &Client,
        record: &Record,
    ) -> Result<Written, Error> {
        let written = self.write_one(record).await?;
        let (Written::Created, Some(request)) = (written, &record.read_back) else {
            return Ok(written);
        };
        if let Err(error) = client.send_raw(request.clone()).await {
            for put in record.puts() {
                self.etcd.delete(put).await?;
            }
            return Err(kwok_api::Error::of(
                ErrorKind::Unsupported,
                format!("the apiserver does not serve what is written to etcd: {error}"),
            )
            .hint("leave out --direct; it cannot work with encryption at rest")
            .into());
        }
        self.proven.store(true, Ordering::Relaxed);
        Ok(written)
    }
}

impl Record {
    fn puts(&self) -> impl Iterator<Item = &Put> {
        std::iter::once(&self.object).chain(&self.lease)
    }
}

/// The time, as `creationTimestamp` and conditions have it.
pub(crate) fn in_seconds(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// A `managedFields` entry that owns the one field at `fields`.
fn manager_entry(object: &Value, fields: Value, now: Timestamp) -> Value {
    json!({
        "apiVersion": object["apiVersion"],
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
        "manager": FIELD_MANAGER,
        "operation": "Update",
        "time": in_seconds(now),
    })
}

/// The apiserver tracks field managers only on objects that already have one.
pub(crate) fn give_manager(object: &mut Value, now: Timestamp) {
    if items(&object["metadata"]["managedFields"]).is_empty() {
        let entry = manager_entry(object, json!({"f:metadata": {"f:labels": {}}}), now);
        object["metadata"]["managedFields"] = json!([entry]);
    }
}

/// Gives the object what every stored one has.
pub(crate) fn stamp(object: &mut Value, now: Timestamp) {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.remove("resourceVersion");
        metadata
            .entry("uid")
            .or_insert_with(|| uuid::Uuid::new_v4().to_string().into());
        metadata
            .entry("creationTimestamp")
            .or_insert_with(|| in_seconds(now).into());
    }
}

fn lease(node: &Value, terms: &LeaseTerms, now: Timestamp) -> Value {
    let (name, uid) = (&node["metadata"]["name"], &node["metadata"]["uid"]);
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {
            "name": name,
            "namespace": "kube-node-lease",
            "uid": uuid::Uuid::new_v4().to_string(),
            "creationTimestamp": in_seconds(now),
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}],
        },
        "spec": {
            "holderIdentity": terms.holder,
            "leaseDurationSeconds": terms.seconds,
            "renewTime": format!("{now:.6}"),
        },
    })
}
