//! Rewrites the UIDs in a saved object for this cluster.
//!
//! Kubernetes deletes what names an absent UID: the garbage collector a dependent, the volume
//! controller a volume, the token controller a Secret. So no such reference is ever written.

use kwok_api::ErrorKind;
use kwok_api::object::{is_deleting, items, phase, remove, text};
use kwok_client::Request;
use serde_json::Value;

use super::state::{Live, Outcome, Restore};
use crate::Error;
use crate::snapshot::format::{is_token_secret, type_of};
use crate::snapshot::uids::{self, Place};

const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";

pub(super) struct Linked {
    pub(super) object: Value,
    /// Nothing that it refers to is still to be made.
    pub(super) is_complete: bool,
}

/// Reads an object of the file. `live` is its namesake in the cluster.
pub(super) async fn linked(
    restore: &Restore<'_>,
    at: usize,
    live: Option<&Value>,
) -> Result<Linked, Error> {
    let entry = restore.entries[at];
    let mut object = restore.archive.object(entry)?;
    if restore.resource(at)?.namespaced {
        object["metadata"]["namespace"] = entry.namespace().into();
    }
    let (mut owners, mut is_complete) = (Vec::new(), true);
    for owner in items(&object["metadata"]["ownerReferences"]) {
        match judge_owner(restore, at, owner, live).await? {
            Reference::Keep => owners.push(owner.clone()),
            Reference::Later => is_complete = false,
            Reference::Drop(why) => {
                restore.note(
                    at,
                    format!("{} {why}, so the reference is dropped", label(owner)),
                );
            }
        }
    }
    if let Some(references) = object["metadata"].get_mut("ownerReferences") {
        *references = owners.into();
    }
    match type_of(&object) {
        ("", "PersistentVolume") => unlink_absent_claim(restore, at, &mut object, live),
        _ if is_token_secret(&object) => keep_token(&mut object, live),
        _ => {}
    }

    let state = restore.state();
    uids::visit(&mut object, &mut |uid, place| {
        let is_own = *uid == entry.uid && !uid.is_empty();
        let named = is_own
            .then_some(at)
            .or_else(|| restore.index.by_uid(uid, entry));
        let Some(named) = named else {
            if let Some(Some(namesake)) = state.outside.get(uid) {
                uid.clone_from(&namesake.uid);
            }
            return;
        };
        if place == Place::JobLabel && restore.entries[named].has_manual_selector {
            return;
        }
        let slot = &state.slots[named];
        if let Some(namesake) = &slot.live {
            uid.clone_from(&namesake.uid);
        }
        let may_get_new_uid = slot.live.is_none() || restore.choices.replace;
        is_complete &= is_own || slot.outcome != Outcome::Pending || !may_get_new_uid;
    });
    Ok(Linked {
        object,
        is_complete,
    })
}

enum Reference {
    Keep,
    /// The owner is still to be made, in a cycle.
    Later,
    Drop(&'static str),
}

fn label(owner: &Value) -> String {
    format!(
        "its owner {} {}",
        text(&owner["kind"]),
        text(&owner["name"])
    )
}

async fn judge_owner(
    restore: &Restore<'_>,
    at: usize,
    owner: &Value,
    live: Option<&Value>,
) -> Result<Reference, Error> {
    let namesake = match restore
        .index
        .by_uid(text(&owner["uid"]), restore.entries[at])
    {
        None => find_outside(restore, owner, restore.entries[at].namespace()).await?,
        Some(position) => {
            let slot = &restore.state().slots[position];
            if slot.outcome.is_failure() {
                let message = format!("{} was not restored", label(owner));
                return Err(kwok_api::Error::of(ErrorKind::Incomplete, message).into());
            }
            if slot.outcome == Outcome::Pending && slot.live.is_none() {
                return Ok(Reference::Later);
            }
            let will_be_deleted = slot.is_created && restore.entries[position].is_deleting;
            slot.live.clone().map(|owner| Live {
                is_deleting: owner.is_deleting || will_be_deleted,
                ..owner
            })
        }
    };
    let Some(namesake) = namesake else {
        return Ok(Reference::Drop("is missing"));
    };
    // An object of the cluster's own is not handed to an owner that would take it along.
    let is_ours = restore.state().slots[at].is_created;
    let is_at_stake = live.is_some_and(|live| {
        let mut owners = items(&live["metadata"]["ownerReferences"]).iter();
        !is_ours && !is_deleting(live) && owners.all(|owner| owner["uid"] != *namesake.uid)
    });
    Ok(match namesake.is_deleting && is_at_stake {
        true => Reference::Drop("is being deleted"),
        false => Reference::Keep,
    })
}

async fn find_outside(
    restore: &Restore<'_>,
    owner: &Value,
    namespace: &str,
) -> Result<Option<Live>, Error> {
    let uid = text(&owner["uid"]);
    if let Some(known) = restore.state().outside.get(uid) {
        return Ok(known.clone());
    }
    let mut found = None;
    let (version, kind) = (text(&owner["apiVersion"]), text(&owner["kind"]));
    if let Some(resource) = restore.discovery.by_kind(version, kind) {
        let get = Request::get(resource, namespace, text(&owner["name"])).metadata_only();
        found = match restore.client.send_retrying(get).await {
            Ok(reply) => Some(Live::of(&serde_json::from_slice(&reply)?)),
            Err(error) if error.is_not_found() => None,
            Err(error) => return Err(error.into()),
        };
    }
    restore
        .state()
        .outside
        .insert(uid.to_owned(), found.clone());
    Ok(found)
}

/// A volume whose claim has not come back stays with the claim that it has, or is reserved by name.
fn unlink_absent_claim(restore: &Restore<'_>, at: usize, volume: &mut Value, live: Option<&Value>) {
    let saved = &volume["spec"]["claimRef"];
    let Some(uid) = saved["uid"].as_str() else {
        return;
    };
    let claim = restore.index.by_uid(uid, restore.entries[at]);
    if claim.is_some_and(|claim| restore.exists(claim) && !restore.entries[claim].is_deleting) {
        return;
    }
    match live.map(|live| &live["spec"]["claimRef"]) {
        Some(now) if now.is_object() => {
            if ["namespace", "name"]
                .iter()
                .any(|key| now[key] != saved[key])
            {
                restore.note(
                    at,
                    "its claim is missing, so it stays with the one that it has",
                );
            }
            volume["spec"]["claimRef"] = now.clone();
        }
        // As saved, it goes with its claim.
        None if phase(volume) != "Bound" || claim.is_some_and(|claim| restore.exists(claim)) => {}
        _ => drop(remove(volume, "/spec/claimRef", "uid")),
    }
}

/// A token is good only in the cluster that signed it, whose controller also fills in the account's UID.
fn keep_token(secret: &mut Value, live: Option<&Value>) {
    remove(secret, "", "data");
    remove(secret, "/metadata/annotations", ACCOUNT_UID);
    if let Some(live) = live.filter(|live| is_token_secret(live)) {
        if let Some(data) = live.get("data") {
            secret["data"] = data.clone();
        }
        if let Some(uid) = live["metadata"]["annotations"].get(ACCOUNT_UID) {
            secret["metadata"]["annotations"][ACCOUNT_UID] = uid.clone();
        }
    }
}
