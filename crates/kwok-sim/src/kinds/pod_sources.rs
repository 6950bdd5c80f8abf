//! Finds out whether the ConfigMaps, Secrets and claims that strict pods need exist.
//!
//! Each is read when a pod is about to start, so no answer is older than its pod. A kind is watched,
//! by metadata, only while some pod lacks an object of it, and only to know when to read again.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::task::{self, Poll};

use futures::future::BoxFuture;
use futures::stream::{BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use kwok_api::object;
use kwok_client::{Error, MissingRight, Request, Resource, Update};
use kwok_engine::kubelet::{Found, Need, Source};
use serde_json::Value;

use crate::agents;
use crate::context::Context;
use crate::reader::named;

/// Pods that ask for an object while its read is queued share that read.
const READS_AT_ONCE: usize = 8;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Subject {
    source: Source,
    key: String,
    /// The keys of its data matter. Otherwise no data is fetched.
    with_keys: bool,
}

#[derive(Clone, PartialEq)]
enum Answer {
    Absent,
    Unbound,
    /// A claim whose volume must be attached, with the name under which a node then lists it.
    Attachable(Box<str>),
    /// With the keys of its data, where they are known.
    Present(Option<Arc<[String]>>),
}

#[derive(Default)]
struct Asker {
    answer: Option<Answer>,
    is_held_up: bool,
}

#[derive(Default)]
struct Question {
    askers: HashMap<Arc<str>, Asker>,
    needs_read: bool,
    is_being_read: bool,
}

/// For the pods that had asked when the read began.
type Read = (Subject, Vec<Arc<str>>, Result<Answer, Error>);

pub(super) struct Sources {
    context: Arc<Context>,
    questions: HashMap<Subject, Question>,
    of_pod: HashMap<Arc<str>, Vec<Subject>>,
    unread: VecDeque<Subject>,
    reads: FuturesUnordered<BoxFuture<'static, Read>>,
    /// Each with the number of askers that are held up by its kind.
    watches: BTreeMap<Source, (usize, BoxStream<'static, Update>)>,
}

fn resource(source: Source) -> Resource {
    match source {
        Source::ConfigMap => Resource::namespaced("v1", "ConfigMap", "configmaps"),
        Source::Secret => Resource::namespaced("v1", "Secret", "secrets"),
        Source::Claim => {
            Resource::namespaced("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
        }
    }
}

impl Sources {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            questions: HashMap::new(),
            of_pod: HashMap::new(),
            unread: VecDeque::new(),
            reads: FuturesUnordered::new(),
            watches: BTreeMap::new(),
        }
    }

    /// What is known so far. [`Self::poll`] names the pod when that changes.
    /// `attached` are the volumes of its node.
    pub(super) fn look_up(&mut self, pod: &str, need: Need<'_>, attached: &[Box<str>]) -> Found {
        let subject = Subject {
            source: need.source,
            key: object::join_key(object::split_key(pod).0, need.name),
            with_keys: need.key.is_some(),
        };
        let askers = &mut self.questions.entry(subject.clone()).or_default().askers;
        let Some(asker) = askers.get_mut(pod) else {
            askers.insert(pod.into(), Asker::default());
            self.read_again(&subject);
            self.of_pod.entry(pod.into()).or_default().push(subject);
            return Found::NotYet;
        };
        let found = match (&asker.answer, need.key) {
            (None, _) => return Found::NotYet,
            (Some(Answer::Absent), _) => Found::NoObject,
            (Some(Answer::Unbound), _) => Found::Unbound,
            (Some(Answer::Attachable(volume)), _) if attached.contains(volume) => {
                return Found::Yes;
            }
            (Some(Answer::Attachable(_)), _) => return Found::Unattached,
            (Some(Answer::Present(Some(keys))), Some(key)) if !keys.iter().any(|it| it == key) => {
                Found::NoKey
            }
            (Some(Answer::Present(_)), _) => return Found::Yes,
        };
        if !std::mem::replace(&mut asker.is_held_up, true) {
            let list = || Request::list(&resource(need.source), "").metadata_only();
            let watch = || (0, self.context.client.updates(list()));
            self.watches.entry(need.source).or_insert_with(watch).0 += 1;
        }
        found
    }

    pub(super) fn is_asked_by(&self, pod: &str) -> bool {
        self.of_pod.contains_key(pod)
    }

    /// The pod needs nothing any more.
    pub(super) fn release(&mut self, pod: &str) {
        if self.of_pod.is_empty() {
            return;
        }
        for subject in self.of_pod.remove(pod).unwrap_or_default() {
            let Some(question) = self.questions.get_mut(&subject) else {
                continue;
            };
            if question
                .askers
                .remove(pod)
                .is_some_and(|asker| asker.is_held_up)
                && let Some((held_up, _)) = self.watches.get_mut(&subject.source)
            {
                *held_up -= 1;
            }
            if question.askers.is_empty() {
                self.questions.remove(&subject);
            }
        }
        self.watches.retain(|_, (held_up, _)| *held_up > 0);
    }

    fn read_again(&mut self, subject: &Subject) {
        if let Some(question) = self.questions.get_mut(subject)
            && !std::mem::replace(&mut question.needs_read, true)
            && !question.is_being_read
        {
            self.unread.push_back(subject.clone());
        }
    }

    /// Adds the pods that have a new answer to `woken`.
    pub(super) fn poll(&mut self, cx: &mut task::Context<'_>, woken: &mut VecDeque<Arc<str>>) {
        while let Some((source, update)) =
            self.watches.iter_mut().find_map(|(source, (_, watch))| {
                match watch.poll_next_unpin(cx) {
                    Poll::Ready(update) => Some((*source, update?)),
                    Poll::Pending => None,
                }
            })
        {
            self.watched(source, update);
        }
        loop {
            while self.reads.len() < READS_AT_ONCE
                && let Some(subject) = self.unread.pop_front()
            {
                self.begin_read(subject);
            }
            if self.reads.is_empty() {
                return;
            }
            let Poll::Ready(Some(read)) = self.reads.poll_next_unpin(cx) else {
                return;
            };
            self.finish_read(read, woken);
        }
    }

    fn watched(&mut self, source: Source, update: Update) {
        let key = match update {
            Update::Applied(object) | Update::Deleted(object) => object::key(&object),
            Update::Unreadable(object) => object.key(),
            Update::Gone(key) => key,
            Update::ListStarted | Update::ListEnded => return,
            // The watch is tried again within seconds, so without the right to it this is a poll.
            Update::Failed(error) => {
                (self.context.stats)
                    .warn_retrying("What pods lack is polled and not watched", &error);
                let subjects = self
                    .questions
                    .keys()
                    .filter(|subject| subject.source == source);
                for subject in subjects.cloned().collect::<Vec<_>>() {
                    self.read_again(&subject);
                }
                return;
            }
        };
        let mut subject = Subject {
            source,
            key,
            with_keys: false,
        };
        self.read_again(&subject);
        subject.with_keys = true;
        self.read_again(&subject);
    }

    fn begin_read(&mut self, subject: Subject) {
        let Some(question) = self.questions.get_mut(&subject).filter(|it| it.needs_read) else {
            return;
        };
        (question.needs_read, question.is_being_read) = (false, true);
        let (askers, context) = (
            question.askers.keys().cloned().collect(),
            self.context.clone(),
        );
        self.reads.push(
            async move {
                let answer = read(&context, &subject).await;
                (subject, askers, answer)
            }
            .boxed(),
        );
    }

    fn finish_read(&mut self, (subject, pods, answer): Read, woken: &mut VecDeque<Arc<str>>) {
        let Some(question) = self.questions.get_mut(&subject) else {
            return;
        };
        match answer {
            Ok(answer) => woken.extend(pods.into_iter().filter(|pod| {
                let asker = question.askers.get_mut(pod);
                asker.is_some_and(|asker| {
                    asker.answer.replace(answer.clone()).as_ref() != Some(&answer)
                })
            })),
            Err(error) => {
                (self.context.stats)
                    .warn_retrying("Cannot read an object that a pod needs", &error);
                question.needs_read = true;
            }
        }
        question.is_being_read = false;
        if question.needs_read {
            self.unread.push_back(subject);
        }
    }
}

/// A role may allow `list` and not `get`.
async fn fetch(context: &Context, subject: &Subject) -> Result<Option<Value>, Error> {
    let (resource, (namespace, name)) = (resource(subject.source), object::split_key(&subject.key));
    let narrowed = |request: Request| match subject.with_keys || subject.source == Source::Claim {
        true => request,
        false => request.metadata_only(),
    };
    match context
        .client
        .send(narrowed(Request::get(&resource, namespace, name)))
        .await
    {
        Err(error) if error.is_not_found() => Ok(None),
        Err(error) if error.code() == Some(403) => {
            let list = Request::list(&resource, namespace).query("fieldSelector", named(name));
            let page = context
                .client
                .pages(narrowed(list))
                .next_failing_fast()
                .await?;
            Ok(page.and_then(|page| page.into_readable().find_map(Result::ok)))
        }
        reply => reply.map(Some),
    }
}

/// What may not be read counts as present. An error is worth another try.
async fn read(context: &Context, subject: &Subject) -> Result<Answer, Error> {
    match examine(context, subject).await {
        Err(error) if error.is_transient() => {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            Err(error)
        }
        Err(error) => {
            const WHAT: &str = "Strict pods start without a look at what they need";
            match MissingRight::named_in(&error.to_string()) {
                Some(right) => context.stats.name_missing_right(WHAT, &right),
                None => tracing::warn!(%error, "{WHAT}"),
            }
            Ok(Answer::Present(None))
        }
        answer => answer,
    }
}

async fn examine(context: &Context, subject: &Subject) -> Result<Answer, Error> {
    let Some(found) = fetch(context, subject).await? else {
        return Ok(Answer::Absent);
    };
    if subject.source == Source::Claim {
        if object::phase(&found) != "Bound" {
            return Ok(Answer::Unbound);
        }
        let volume = agents::name_when_attached(context, &found).await?;
        return Ok(volume.map_or(Answer::Present(None), |it| Answer::Attachable(it.into())));
    }
    let maps = [&found["data"], &found["binaryData"]]
        .into_iter()
        .filter_map(Value::as_object);
    Ok(Answer::Present(subject.with_keys.then(|| {
        maps.flat_map(|map| map.keys().cloned()).collect()
    })))
}
