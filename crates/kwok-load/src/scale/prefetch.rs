//! Rendering objects many at a time, with warm caches, takes much less CPU than one between each two requests.

use std::collections::VecDeque;

const AT_A_TIME: usize = 64;

/// The same items, computed before they are asked for.
pub(super) struct Prefetch<I: Iterator> {
    ready: VecDeque<I::Item>,
    rest: I,
}

impl<I: ExactSizeIterator> Prefetch<I> {
    pub(super) fn of(rest: I) -> Self {
        Self {
            ready: VecDeque::new(),
            rest,
        }
    }
}

impl<I: ExactSizeIterator> Iterator for Prefetch<I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        if self.ready.is_empty() {
            self.ready.extend(self.rest.by_ref().take(AT_A_TIME));
        }
        self.ready.pop_front()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.ready.len() + self.rest.len();
        (left, Some(left))
    }
}

impl<I: ExactSizeIterator> ExactSizeIterator for Prefetch<I> {}
