//! Keeps a caller's copy of a collection true across lists.

use std::collections::{BTreeSet, btree_set};
use std::iter::{Chain, Map};

use crate::{Followed, Update};

type Updates<T> =
    Chain<Map<btree_set::IntoIter<String>, fn(String) -> Update<T>>, std::iter::Once<Update<T>>>;

/// Works out what was deleted while no watch was open. The caller keeps the objects, in whatever
/// form it likes, so that between lists this costs no memory.
#[derive(Debug, Default)]
pub struct Mirror {
    /// What the caller held when the list under way began, and the list has not shown yet.
    unlisted: Option<BTreeSet<String>>,
    has_listed: bool,
}

impl Mirror {
    /// Passes `update` on. Before a list's end comes a `Gone`, in order of keys, for whatever the list lacked.
    /// `held` gives the keys of the caller's objects, and is read only when a list starts.
    pub fn apply<T: Followed>(
        &mut self,
        update: Update<T>,
        held: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Updates<T> {
        let mut gone = BTreeSet::new();
        match (&update, &mut self.unlisted) {
            (Update::ListStarted, unlisted) => {
                let keys = held.into_iter().map(|key| key.as_ref().to_owned());
                *unlisted = Some(keys.collect());
            }
            (Update::Applied(object), Some(unlisted)) if !unlisted.is_empty() => {
                unlisted.remove(&object.key());
            }
            (Update::Unreadable(object), Some(unlisted)) => {
                unlisted.remove(&object.key());
            }
            (Update::ListEnded, unlisted) => {
                gone = unlisted.take().unwrap_or_default();
                self.has_listed = true;
            }
            _ => {}
        }
        gone.into_iter()
            .map(Update::Gone as fn(_) -> _)
            .chain(std::iter::once(update))
    }

    /// Whether a list has started and not yet ended.
    pub fn is_listing(&self) -> bool {
        self.unlisted.is_some()
    }

    /// Whether any list has ended.
    pub fn has_listed(&self) -> bool {
        self.has_listed
    }
}
