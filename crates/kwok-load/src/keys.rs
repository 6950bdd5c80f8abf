//! A cluster's objects as etcd has them: `kwokctl kectl get`, `put` and `delete`.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use kwok_api::object::{self, remove, text};
use kwok_api::progress::Reporter;
use kwok_api::{Error, ErrorKind};
use kwok_client::etcd::ranges::{Entry, Span};
use kwok_client::{Client, EtcdAccess, Pages, Request, Resource};
use serde_json::Value;

use crate::recording::Tape;
use crate::store::{Home, Store};
use crate::{Tally, now_ahead_by};

const PAGE_SIZE: u64 = 500;

pub struct Keys {
    store: Store,
    clock_offset: Duration,
}

/// Which keys. An empty field selects all, except that a kind's namespace is `default` unless
/// `all_namespaces` is set.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub resource: String,
    pub name: String,
    pub namespace: String,
    pub all_namespaces: bool,
}

/// How much to read of each key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Key,
    Bytes,
    Object,
}

#[derive(Debug)]
pub struct Item {
    pub key: String,
    pub bytes: Bytes,
    /// That in which the apiserver stores the kind.
    pub media_type: &'static str,
    /// `None` if it was not asked for, or is nothing that the API serves.
    pub object: Option<Value>,
}

/// Where a watch begins.
#[derive(Clone, Copy, Debug)]
pub struct Revision(u64);

type Visit<'a> = &'a mut (dyn FnMut(Item) + Send);

/// A selection, in the cluster's terms.
struct Scope {
    span: Span,
    home: Option<Home>,
    namespace: String,
    name: String,
}

/// Has the apiserver decode what it stored as protobuf, by listing at the same revision.
struct Decoder<'a> {
    store: &'a Store,
    scope: &'a Scope,
    detail: Detail,
    homes: Vec<Home>,
    list: Option<List>,
}

struct List {
    of: (Resource, u64),
    pages: Pages,
    objects: HashMap<String, Value>,
}

impl Keys {
    pub async fn open(
        client: Client,
        access: EtcdAccess,
        clock_offset: Duration,
    ) -> Result<Self, Error> {
        Ok(Self {
            store: Store::open(client, access).await?,
            clock_offset,
        })
    }

    /// The present.
    pub async fn revision(&self) -> Result<Revision, Error> {
        Ok(Revision(self.store.etcd.status().await?.revision))
    }

    /// Visits the keys in their order, all as they were at one revision.
    pub async fn get(
        &self,
        selection: &Selection,
        detail: Detail,
        page_size: u64,
        visit: Visit<'_>,
    ) -> Result<Revision, Error> {
        let scope = self.scope(selection)?;
        let mut decoder = Decoder::new(&self.store, &scope, detail);
        let (mut rest, mut revision) = (Some(scope.span.clone()), 0);
        while let Some(span) = rest {
            let page = self
                .store
                .etcd
                .read_page(&span, revision, page_size, detail == Detail::Key);
            let page = page.await?;
            (rest, revision) = (page.rest, page.revision);
            for entry in page.entries {
                if scope.has(&entry.key) {
                    visit(decoder.item(entry, false).await?);
                }
            }
        }
        Ok(Revision(revision))
    }

    /// Visits each key as it is written or deleted. It ends only with an error.
    pub async fn watch(
        &self,
        selection: &Selection,
        detail: Detail,
        after: Revision,
        visit: Visit<'_>,
    ) -> Result<(), Error> {
        let scope = self.scope(selection)?;
        let mut decoder = Decoder::new(&self.store, &scope, detail);
        let mut changes = self.store.etcd.watch_span(&scope.span, after.0).await?;
        loop {
            for entry in changes.next().await? {
                if scope.has(&entry.key) {
                    visit(decoder.item(entry, true).await?);
                }
            }
        }
    }

    /// Visits the keys once they are gone.
    pub async fn delete(
        &mut self,
        selection: &Selection,
        detail: Detail,
        visit: Visit<'_>,
    ) -> Result<(), Error> {
        let mut items = Vec::new();
        self.get(selection, detail, PAGE_SIZE, &mut |item| items.push(item))
            .await?;
        for item in &items {
            self.store.delete(item.key.clone()).await?;
        }
        self.store.flush().await?;
        items.into_iter().for_each(visit);
        Ok(())
    }

    /// Writes those of the file's objects that are selected.
    pub async fn put(
        &mut self,
        selection: &Selection,
        file: &Tape,
        detail: Detail,
        reporter: &Reporter,
        visit: Visit<'_>,
    ) -> Result<(), Error> {
        let (scope, now) = (self.scope(selection)?, now_ahead_by(self.clock_offset));
        let (mut failed, mut unselected) = (Tally::default(), 0);
        for index in 0..file.objects() {
            let mut object = file.object(index)?;
            file.times(now).resolve(&mut object);
            let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
            let what = format!(
                "{}: {kind} {}",
                file.place_of_object(index),
                object::key(&object)
            );
            if (scope.home.as_ref()).is_some_and(|home| home.resource.kind != kind) {
                unselected += 1;
                continue;
            }
            let home = match self.store.home(api_version, kind).await? {
                Ok(home) => home,
                Err(refusal) => {
                    failed.add(&what, refusal);
                    continue;
                }
            };
            let matches = |wanted: &str, found: &str| wanted.is_empty() || wanted == found;
            if !(matches(&scope.name, object::name(&object))
                && matches(&scope.namespace, home.namespace(object::namespace(&object)))
                && (scope.home.as_ref()).is_none_or(|it| it.directory == home.directory))
            {
                unselected += 1;
                continue;
            }
            remove(&mut object, "/metadata", "resourceVersion");
            let shown = (detail != Detail::Key).then(|| object.clone());
            match self.store.put(&home, object, false, now).await? {
                Ok(key) => visit(Item {
                    key,
                    bytes: shown
                        .as_ref()
                        .map(Value::to_string)
                        .unwrap_or_default()
                        .into(),
                    media_type: media_type(&self.store, &home),
                    object: shown,
                }),
                Err(refusal) => failed.add(&what, refusal),
            }
        }
        self.store.flush().await?;
        if unselected > 0 && unselected == file.objects() {
            reporter.warn("the arguments select none of the file's objects; outside the namespace `default`, add -n or -A");
        }
        match failed.count() {
            0 => Ok(()),
            count => Err(Error::of(
                ErrorKind::Incomplete,
                format!("{count} objects were not written:{failed}"),
            )),
        }
    }

    fn scope(&self, selection: &Selection) -> Result<Scope, Error> {
        let wrong = |message: String| Error::of(ErrorKind::Input, message);
        let Selection { resource, name, .. } = selection;
        let mut namespace = match selection.all_namespaces {
            true => String::new(),
            false => selection.namespace.clone(),
        };
        let (mut span, mut home) = (Span::under(&self.store.prefix), None);
        if !resource.is_empty() {
            let found = self.store.kinds.discovery.by_name(resource);
            let found = found
                .and_then(|resource| self.store.home_of(resource))
                .ok_or_else(|| {
                    let message =
                        format!("the cluster keeps no resource \"{resource}\" in its etcd");
                    Error::of(ErrorKind::NotFound, message)
                        .hint("`kubectl api-resources` lists the names")
                })?;
            if !(selection.all_namespaces && found.resource.namespaced) {
                namespace = found.namespace(&namespace).to_owned();
            }
            span = match (namespace.as_str(), name.as_str()) {
                ("", name) if name.is_empty() || found.resource.namespaced => {
                    Span::under(&found.directory)
                }
                (namespace, "") => Span::under(&format!("{}/{namespace}", found.directory)),
                (namespace, name) => Span::key(&found.key(namespace, name).map_err(wrong)?),
            };
            home = Some(found);
        }
        Ok(Scope {
            span,
            home,
            namespace,
            name: name.clone(),
        })
    }
}

impl Scope {
    /// For a key of the span, which cannot express a name in any namespace, or a namespace in any kind.
    fn has(&self, key: &str) -> bool {
        let mut parts = key.rsplit('/');
        [&self.name, &self.namespace].into_iter().all(|wanted| {
            let part = parts.next();
            wanted.is_empty() || part == Some(wanted)
        })
    }
}

fn media_type(store: &Store, home: &Home) -> &'static str {
    let group = home.resource.group();
    match store.kinds.is_custom(&home.resource)
        || matches!(group, "apiextensions.k8s.io" | "apiregistration.k8s.io")
    {
        true => "application/json",
        false => "application/vnd.kubernetes.protobuf",
    }
}

impl<'a> Decoder<'a> {
    fn new(store: &'a Store, scope: &'a Scope, detail: Detail) -> Self {
        let all = store.kinds.discovery.preferred();
        let homes = (scope.home.iter().cloned()).chain(all.filter_map(|it| store.home_of(it)));
        Self {
            store,
            scope,
            detail,
            homes: homes.collect(),
            list: None,
        }
    }

    /// `is_alone`: no other key is to be read at its revision.
    async fn item(&mut self, entry: Entry, is_alone: bool) -> Result<Item, Error> {
        let found = self.homes.iter().find_map(|home| {
            let rest = entry.key.strip_prefix(&home.directory)?.strip_prefix('/')?;
            Some((home.clone(), rest))
        });
        let mut object = None;
        if self.detail == Detail::Object {
            object = serde_json::from_slice::<Value>(&entry.value).ok();
            if let (None, Some((home, key))) = (&object, &found) {
                let decoded = self
                    .ask(&home.resource, key, entry.revision, is_alone)
                    .await;
                object = decoded.map_err(|error| {
                    Error::from(error).during(format_args!("cannot decode {}", entry.key))
                })?;
            }
        }
        if let Some(object) = &mut object {
            remove(object, "/metadata", "resourceVersion");
        }
        Ok(Item {
            media_type: match &found {
                Some((home, _)) => media_type(self.store, home),
                None if entry.value.starts_with(b"{") => "application/json",
                None => "application/vnd.kubernetes.protobuf",
            },
            key: entry.key,
            bytes: entry.value,
            object,
        })
    }

    async fn ask(
        &mut self,
        resource: &Resource,
        key: &str,
        revision: u64,
        is_alone: bool,
    ) -> Result<Option<Value>, kwok_client::Error> {
        let (of, is_alone) = (
            (resource.clone(), revision),
            is_alone || !self.scope.name.is_empty(),
        );
        self.list.take_if(|list| is_alone || list.of != of);
        let list = self.list.get_or_insert_with(|| {
            let (namespace, name) = object::split_key(key);
            let name = name
                .replace('\\', "\\\\")
                .replace(',', "\\,")
                .replace('=', "\\=");
            let request = match is_alone {
                true => Request::list(resource, namespace)
                    .query("fieldSelector", format!("metadata.name={name}")),
                false => Request::list(resource, &self.scope.namespace),
            };
            let request = request
                .query("resourceVersion", revision)
                .query("resourceVersionMatch", "Exact");
            List {
                of,
                pages: self.store.client.pages(request),
                objects: HashMap::new(),
            }
        });
        while !list.objects.contains_key(key) {
            let Some(page) = list.pages.next().await? else {
                break;
            };
            let objects = page.into_readable().flatten();
            list.objects
                .extend(objects.map(|object| (object::key(&object), object)));
        }
        Ok(list.objects.remove(key))
    }
}
