//! The workloads and the timeline, merged in the order of time.

use std::iter::Peekable;

use kwok::Result;

use crate::input::Plan;
use crate::input::source::{Source, Stream};
use crate::input::timeline::Entry;
use crate::input::work::Work;

pub(super) enum Item<'a> {
    Work(&'a Source, Work),
    Entry(&'a Entry),
}

type Items<'a> = Peekable<Box<dyn Iterator<Item = Result<(f64, Item<'a>)>> + 'a>>;

pub(super) struct Agenda<'a>(Vec<Items<'a>>);

impl<'a> Agenda<'a> {
    /// At one time, manifests go first, since the rest may need them; then the timeline; then jobs.
    pub(super) fn new(plan: &'a Plan, seed: u64) -> Self {
        let boxed = |items: Box<dyn Iterator<Item = _> + 'a>| items.peekable();
        let of_source = |source: &'a Source| {
            let work: Stream<'a> = source.work(seed);
            boxed(Box::new(work.map(move |item| {
                item.map(|(at, work)| (at, Item::Work(source, work)))
            })))
        };
        let (manifests, others): (Vec<_>, Vec<_>) =
            plan.sources.iter().partition(|it| it.is_manifests());
        let timeline = plan
            .timeline
            .iter()
            .map(|entry| Ok((entry.at, Item::Entry(entry))));
        let streams = (manifests.into_iter().map(of_source))
            .chain([boxed(Box::new(timeline))])
            .chain(others.into_iter().map(of_source));
        Self(streams.collect())
    }

    fn earliest(&mut self) -> Option<(f64, &mut Items<'a>)> {
        let heads = self.0.iter_mut().filter_map(|items| {
            // An error comes out at once.
            let at = items.peek()?.as_ref().map_or(0.0, |(at, _)| *at);
            Some((at, items))
        });
        heads.min_by(|a, b| a.0.total_cmp(&b.0))
    }

    pub(super) fn next_time(&mut self) -> Option<f64> {
        self.earliest().map(|(at, _)| at)
    }

    pub(super) fn take_due(&mut self, time: f64) -> Option<Result<(f64, Item<'a>)>> {
        self.earliest().filter(|(at, _)| *at <= time)?.1.next()
    }
}
