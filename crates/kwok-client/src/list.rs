use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::{Client, Error, Request, Unreadable};

const PAGE_SIZE: u32 = 500;

/// One page of a list. Items stay unparsed until they are asked for, to keep the peak of memory low.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    #[serde(default)]
    api_version: String,
    #[serde(default)]
    kind: String,
    #[serde(default)]
    metadata: ListMeta,
    #[serde(default)]
    items: Option<Vec<Box<RawValue>>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListMeta {
    resource_version: String,
    r#continue: String,
}

impl Page {
    /// The moment that the whole list shows.
    pub fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }

    /// The items as JSON text. Those of built-in kinds lack `apiVersion` and `kind`.
    pub fn raw_items(&self) -> impl ExactSizeIterator<Item = &str> {
        self.items
            .as_deref()
            .unwrap_or_default()
            .iter()
            .map(|item| item.get())
    }

    /// The items, each with its `apiVersion` and `kind`.
    pub fn into_objects(self) -> impl Iterator<Item = Result<Value, Error>> + Send {
        self.into_readable()
            .map(|item| item.map_err(|unreadable| Error::Reply(unreadable.to_string())))
    }

    /// As [`Self::into_objects`], for a caller that goes on past an item that cannot be read.
    #[doc(hidden)]
    pub fn into_readable(self) -> impl Iterator<Item = Result<Value, Unreadable>> + Send {
        self.into_items(|text, api_version, kind| {
            let mut object = Value::Object(serde_json::from_str(text)?);
            add_type(&mut object, api_version, kind);
            Ok(object)
        })
    }

    /// `read` is given an item's text, and the `apiVersion` and `kind` that the list implies.
    pub(crate) fn into_items<T>(
        self,
        read: fn(&str, &str, &str) -> serde_json::Result<T>,
    ) -> impl Iterator<Item = Result<T, Unreadable>> + Send {
        let Self {
            api_version,
            kind,
            items,
            ..
        } = self;
        items.unwrap_or_default().into_iter().map(move |item| {
            let kind = kind.strip_suffix("List").unwrap_or(&kind);
            read(item.get(), &api_version, kind)
                .map_err(|error| Unreadable::of(item.get(), &error).or_kind(kind))
        })
    }
}

pub(crate) fn add_type(object: &mut Value, api_version: &str, kind: &str) {
    if let Some(fields) = object.as_object_mut() {
        fields
            .entry("apiVersion")
            .or_insert_with(|| api_version.into());
        fields.entry("kind").or_insert_with(|| kind.into());
    }
}

/// A list in pages, all from one moment.
#[derive(Debug)]
pub struct Pages {
    client: Client,
    next: Option<Request>,
}

impl Pages {
    pub async fn next(&mut self) -> Result<Option<Page>, Error> {
        let Some(request) = self.next.clone() else {
            return Ok(None);
        };
        let reply = self.client.send_retrying(request).await?;
        self.turn(&reply)
    }

    /// Reports a failure to get the first page at once; later pages are worth retrying.
    #[doc(hidden)]
    pub async fn next_failing_fast(&mut self) -> Result<Option<Page>, Error> {
        match self
            .next
            .clone()
            .filter(|request| request.query.iter().all(|(key, _)| *key != "continue"))
        {
            Some(first) => {
                let reply = self.client.send_raw(first).await?;
                self.turn(&reply)
            }
            None => self.next().await,
        }
    }

    fn turn(&mut self, reply: &[u8]) -> Result<Option<Page>, Error> {
        let page: Page = serde_json::from_slice(reply)?;
        let token = &page.metadata.r#continue;
        self.next = self
            .next
            .take()
            .filter(|_| !token.is_empty())
            .map(|mut request| {
                // The token carries the version, and the server refuses to be given both.
                request
                    .query
                    .retain(|(key, _)| !key.starts_with("resourceVersion"));
                request.query("continue", token)
            });
        Ok(Some(page))
    }
}

impl Client {
    /// Pages through a [`Request::list`], 500 items at a time unless it has a `limit`.
    pub fn pages(&self, list: Request) -> Pages {
        let limited = list.query.iter().any(|(key, _)| *key == "limit");
        let list = if limited {
            list
        } else {
            list.query("limit", PAGE_SIZE)
        };
        Pages {
            client: self.clone(),
            next: Some(list.for_list()),
        }
    }

    /// Every object of a [`Request::list`], held in memory at once.
    pub async fn list(&self, list: Request) -> Result<Vec<Value>, Error> {
        let mut pages = self.pages(list);
        let mut objects = Vec::new();
        while let Some(page) = pages.next().await? {
            for object in page.into_objects() {
                objects.push(object?);
            }
        }
        Ok(objects)
    }
}
