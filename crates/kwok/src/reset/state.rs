//! A cluster's objects at one moment, and the file that keeps the mark.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use kwok_client::etcd::Entry;

use super::rules;

const HEADER: &[u8] = b"kwok-rs mark 1\n";

pub(super) type Objects = BTreeMap<String, Bytes>;
pub(super) type Live = BTreeMap<String, Entry>;

/// A cluster's objects at one moment, for [`Cluster::reset_to`](crate::Cluster::reset_to). It is cheap to clone.
#[derive(Clone)]
pub struct State {
    pub(super) cluster_id: String,
    pub(super) objects: Arc<Objects>,
}

impl std::fmt::Debug for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut state = f.debug_struct("State");
        state
            .field("objects", &self.objects.len())
            .finish_non_exhaustive()
    }
}

pub(super) fn objects_of(live: &Live) -> Objects {
    let kept = |(key, entry): (&String, &Entry)| match rules::comes_back(key) {
        true => (key.clone(), entry.value.clone()),
        false => (key.clone(), Bytes::new()),
    };
    live.iter().map(kept).collect()
}

/// The header, the count, and each key and value after its length.
pub(super) fn encode(objects: &Objects) -> Vec<u8> {
    let mut file = [HEADER, &(objects.len() as u64).to_be_bytes()].concat();
    for part in (objects.iter()).flat_map(|(key, value)| [key.as_bytes(), &value[..]]) {
        file.extend((part.len() as u64).to_be_bytes());
        file.extend_from_slice(part);
    }
    file
}

pub(super) fn decode(mut file: Bytes) -> Option<Objects> {
    fn part(file: &mut Bytes) -> Option<Bytes> {
        let length = usize::try_from(file.try_get_u64().ok()?).ok()?;
        (length <= file.len()).then(|| file.split_to(length))
    }
    file.starts_with(HEADER)
        .then(|| file.advance(HEADER.len()))?;
    let mut objects = Objects::new();
    for _ in 0..file.try_get_u64().ok()? {
        let key = String::from_utf8(part(&mut file)?.to_vec()).ok()?;
        objects.insert(key, part(&mut file)?);
    }
    // To reset to less than a cluster would be to empty it.
    (file.is_empty() && objects.contains_key("namespaces/kube-system")).then_some(objects)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_mark_is_read() {
        let pairs = [("namespaces/kube-system", "\0value"), ("pods/a/b", "")];
        let objects = Objects::from(pairs.map(|(key, value)| (key.into(), value.into())));
        let file = Bytes::from(encode(&objects));
        assert_eq!(decode(file.clone()), Some(objects));
        assert!((0..file.len()).all(|length| decode(file.slice(..length)).is_none()));
        assert_eq!(decode(encode(&Objects::new()).into()), None);
    }
}
