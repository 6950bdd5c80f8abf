//! Objects of any kind, written to etcd as they are, over whatever is there.

mod kinds;

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kwok_api::Error;
use kwok_api::object::{self, remove, text};
use kwok_client::etcd::ranges::Span;
use kwok_client::etcd::{Etcd, Put};
use kwok_client::{Client, EtcdAccess, Request, Resource};
use serde_json::Value;

pub(crate) use self::kinds::Kinds;
use crate::direct::{BATCH, BATCHES_IN_FLIGHT, shape, stamp};
use crate::snapshot::format::group_of;

/// How long the apiserver may take to serve a kind whose definition it has.
const NEW_KIND_WAIT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);
/// etcd's default limit on a request, less room for the key.
const MAX_VALUE: usize = (3 << 19) - 2048;

/// Why one object was not written. The work goes on with the next.
pub(crate) type Refusal = String;

pub(crate) struct Store {
    pub(crate) client: Client,
    pub(crate) etcd: Etcd,
    pub(crate) prefix: String,
    pub(crate) kinds: Kinds,
    /// By `apiVersion` and kind. An entry outlasts its definition, whose objects may be deleted after it.
    homes: HashMap<(String, String), Result<Home, Refusal>>,
    /// The [shapes](shape) that the apiserver has decoded.
    readable: HashSet<u64>,
    /// The kinds of which it has served an object that we wrote.
    proven: HashSet<Resource>,
    /// Each key once.
    queue: Vec<Write>,
}

enum Write {
    /// Of an object with this UID, whose key another may have.
    Create(Put, String),
    Update(Put),
    Delete(String),
}

impl Write {
    fn key(&self) -> &str {
        match self {
            Self::Create(put, _) | Self::Update(put) => &put.key,
            Self::Delete(key) => key,
        }
    }

    async fn send(&self, etcd: &Etcd) -> Result<(), Error> {
        match self {
            Self::Create(put, _) if etcd.create_all(&[put]).await? => Ok(()),
            Self::Create(put, uid) => {
                // Watchers must see the other object go, or its dependents are never collected.
                let other = stored(etcd, &put.key).await?;
                if other.is_some_and(|other| !mentions(&other, uid)) {
                    etcd.remove_key(&put.key).await?;
                }
                etcd.put(put).await
            }
            Self::Update(put) => etcd.put(put).await,
            Self::Delete(key) => etcd.remove_key(key).await.map(drop),
        }
    }
}

async fn stored(etcd: &Etcd, key: &str) -> Result<Option<Vec<u8>>, Error> {
    let page = etcd.read_page(&Span::key(key), 0, 1, false).await?;
    Ok(page.entries.first().map(|entry| entry.value.to_vec()))
}

/// Protobuf and JSON both hold plain text as it is.
pub(crate) fn mentions(stored: &[u8], text: &str) -> bool {
    text.is_empty() || stored.windows(text.len()).any(|it| it == text.as_bytes())
}

#[derive(Clone)]
pub(crate) struct Home {
    pub(crate) resource: Resource,
    /// With the prefix.
    pub(crate) directory: String,
}

impl Home {
    /// The one that an object is in, given the one that it names.
    pub(crate) fn namespace<'a>(&self, named: &'a str) -> &'a str {
        match named {
            _ if !self.resource.namespaced => "",
            "" => "default",
            named => named,
        }
    }

    pub(crate) fn key(&self, namespace: &str, name: &str) -> Result<String, Refusal> {
        let namespace = self.namespace(namespace);
        let is_odd = |part: &str| matches!(part, "." | "..") || part.contains(['/', '%']);
        if name.is_empty() || is_odd(name) || is_odd(namespace) {
            return Err("a name cannot be empty, `.` or `..`, or hold `/` or `%`".to_owned());
        }
        Ok(format!(
            "{}/{}",
            self.directory,
            object::join_key(namespace, name)
        ))
    }
}

impl Store {
    pub(crate) async fn open(client: Client, access: EtcdAccess) -> Result<Self, Error> {
        let prefix = format!("/{}", access.prefix.trim_matches('/'));
        Ok(Self {
            kinds: Kinds::read(&client).await?,
            client,
            prefix: prefix.trim_end_matches('/').to_owned(),
            etcd: Etcd::new(access),
            homes: HashMap::new(),
            readable: HashSet::new(),
            proven: HashSet::new(),
            queue: Vec::new(),
        })
    }

    pub(crate) fn home_of(&self, resource: &Resource) -> Option<Home> {
        Some(Home {
            directory: format!("{}/{}", self.prefix, self.kinds.directory(resource)?),
            resource: resource.clone(),
        })
    }

    /// Waits for a kind whose definition has just been written.
    pub(crate) async fn home(
        &mut self,
        api_version: &str,
        kind: &str,
    ) -> Result<Result<Home, Refusal>, Error> {
        let name = (api_version.to_owned(), kind.to_owned());
        if let Some(home) = self.homes.get(&name) {
            return Ok(home.clone());
        }
        let began = Instant::now();
        while self.kinds.discovery.by_kind(api_version, kind).is_none() {
            self.flush().await?;
            self.kinds = Kinds::read(&self.client).await?;
            if !self.kinds.has_definition_in(group_of(api_version))
                || began.elapsed() > NEW_KIND_WAIT
            {
                break;
            }
            tokio::time::sleep(POLL).await;
        }
        let home = match self.kinds.discovery.by_kind(api_version, kind) {
            Some(resource) => (self.home_of(resource))
                .ok_or_else(|| format!("the cluster keeps no {kind} in its etcd")),
            None => Err(format!("the cluster has no kind {kind} of {api_version}")),
        };
        self.homes.insert(name, home.clone());
        Ok(home)
    }

    /// Gives the object's key. The write may wait for a [flush](Self::flush).
    /// `is_update`: the key is not expected to hold another object.
    pub(crate) async fn put(
        &mut self,
        home: &Home,
        mut object: Value,
        is_update: bool,
        now: Timestamp,
    ) -> Result<Result<String, Refusal>, Error> {
        let namespace = home.namespace(object::namespace(&object)).to_owned();
        let key = match home.key(&namespace, object::name(&object)) {
            Ok(key) => key,
            refusal => return Ok(refusal),
        };
        match namespace.as_str() {
            "" => drop(remove(&mut object, "/metadata", "namespace")),
            named => object["metadata"]["namespace"] = named.into(),
        }
        for field in ["uid", "creationTimestamp"] {
            if object::meta(&object, field).is_empty() {
                remove(&mut object, "/metadata", field);
            }
        }
        stamp(&mut object, now);
        let value = serde_json::to_vec(&object).unwrap_or_default();
        if value.len() > MAX_VALUE {
            return Ok(Err("it is larger than etcd's limit of 1.5 MiB".to_owned()));
        }
        if let Err(refusal) = self.check(&home.resource, &object).await? {
            return Ok(Err(refusal));
        }
        if home.resource == Resource::crds() {
            self.homes.retain(|_, home| home.is_ok());
        }
        let put = Put {
            key: key.clone(),
            value,
        };
        // The apiserver would refuse requests for the moment that these are gone.
        let is_container = matches!(
            home.resource.kind.as_str(),
            "Namespace" | "CustomResourceDefinition"
        );
        let write = match is_update || is_container {
            true => Write::Update(put),
            false => Write::Create(put, object::uid(&object).to_owned()),
        };
        if self.proven.contains(&home.resource) {
            self.enqueue(write).await?;
            return Ok(Ok(key));
        }
        let get = Request::get(&home.resource, &namespace, object::name(&object));
        let served = self.put_and_read_back(&write, get).await?;
        self.proven
            .extend(served.is_ok().then(|| home.resource.clone()));
        Ok(served.map(|()| key))
    }

    /// May wait for a [flush](Self::flush).
    pub(crate) async fn delete(&mut self, key: String) -> Result<(), Error> {
        self.enqueue(Write::Delete(key)).await
    }

    /// Each write gets a revision of its own, as a watch needs.
    pub(crate) async fn flush(&mut self) -> Result<(), Error> {
        let (queue, mut writes) = (std::mem::take(&mut self.queue), Vec::new());
        for write in &queue {
            writes.push(write.send(&self.etcd));
        }
        futures::future::try_join_all(writes).await.map(drop)
    }

    /// What the key holds.
    pub(crate) async fn stored(&mut self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        self.flush().await?;
        stored(&self.etcd, key).await
    }

    async fn enqueue(&mut self, write: Write) -> Result<(), Error> {
        if self.queue.len() == BATCH * BATCHES_IN_FLIGHT
            || self.queue.iter().any(|it| it.key() == write.key())
        {
            self.flush().await?;
        }
        self.queue.push(write);
        Ok(())
    }

    /// An object that the apiserver cannot decode would break every list of its kind.
    ///
    /// The server decodes an update's body before it compares its name with the path's. So an update
    /// under another name is a test of decoding alone, which no admission rule or webhook sees.
    async fn check(
        &mut self,
        resource: &Resource,
        object: &Value,
    ) -> Result<Result<(), Refusal>, Error> {
        let mut hasher = DefaultHasher::new();
        resource.hash(&mut hasher);
        shape(object, "", &mut hasher);
        // A shape does not tell whether these kinds' bytes are base64.
        let has_bytes = resource.kind == "Secret"
            || [
                "admissionregistration.",
                "apiextensions.",
                "apiregistration.",
                "certificates.",
            ]
            .iter()
            .any(|group| resource.group().starts_with(group));
        if !has_bytes && self.readable.contains(&hasher.finish()) {
            return Ok(Ok(()));
        }
        let other = format!("not-{}", object::name(object));
        let update = Request::update(
            resource,
            text(&object["metadata"]["namespace"]),
            &other,
            object,
        );
        let update = update
            .query("dryRun", "All")
            .query("fieldValidation", "Ignore");
        let began = Instant::now();
        loop {
            let error = match self.client.send_retrying(update.clone()).await {
                Err(error)
                    if !error
                        .to_string()
                        .contains("does not match the name on the URL") =>
                {
                    error
                }
                _ => {
                    self.readable.insert(hasher.finish());
                    return Ok(Ok(()));
                }
            };
            match error.code() {
                None => return Err(error.into()),
                // Its definition has been made anew.
                Some(404) if self.kinds.is_custom(resource) && began.elapsed() < NEW_KIND_WAIT => {
                    self.flush().await?;
                    self.kinds = Kinds::read(&self.client).await?;
                    tokio::time::sleep(POLL).await;
                }
                Some(_) => return Ok(Err(error.to_string())),
            }
        }
    }

    /// Takes the write back if the apiserver fails on it, as with encryption at rest.
    async fn put_and_read_back(
        &mut self,
        write: &Write,
        get: Request,
    ) -> Result<Result<(), Refusal>, Error> {
        let before = self.stored(write.key()).await?;
        write.send(&self.etcd).await?;
        let reply = match self.client.send_raw(get.clone()).await {
            Err(error) if error.code() != Some(500) && error.is_transient() => {
                self.client.send_retrying(get).await
            }
            reply => reply,
        };
        let Some(error) = reply.err().filter(|error| !error.is_not_found()) else {
            return Ok(Ok(()));
        };
        let key = write.key().to_owned();
        let undo = match before {
            Some(value) => Write::Update(Put { key, value }),
            None => Write::Delete(key),
        };
        undo.send(&self.etcd).await?;
        Ok(Err(format!(
            "the apiserver does not serve it from etcd: {error}"
        )))
    }
}
