//! Random histories of changes, saves and restores, checked against what a restore promises.
//!
//! `KWOK_TEST_SEED` chooses another history, and `KWOK_TEST_ROUNDS` a longer one.

use std::collections::HashMap;

use futures::StreamExt;
use kwok_api::object::{is_deleting, items, text, uid, version};
use kwok_client::{Method, Request};
use kwok_tests::{Cluster, block_on};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::Value;

use super::world::{World, addresses, changes, essence, observe, settled, unfinished};
use super::{restore, save, versions};

/// The flags of each round's restore, in turn; `None` for the etcd format.
const RESTORES: [Option<&str>; 6] = [
    Some(""),
    Some("--direct"),
    Some(""),
    Some("--direct --replace"),
    None,
    None,
];

#[test]
fn every_history_keeps_the_promises_of_a_restore() {
    let setting =
        |name, default| std::env::var(name).map_or(default, |it: String| it.parse().unwrap());
    let mut random = StdRng::seed_from_u64(setting("KWOK_TEST_SEED", 1));
    let cluster = Cluster::create("");
    let mut saves = Vec::new();
    for round in 0..setting("KWOK_TEST_ROUNDS", RESTORES.len() as u64) as usize {
        saves.push(changes(&cluster, &mut random));
        save(&cluster, &format!("{round}.yaml"));
        if round == 0 {
            cluster.kwokctl("snapshot save --path 0.db").ok();
        }
        let before = changes(&cluster, &mut random);
        let (chosen, flags) = (
            random.random_range(0..=round),
            RESTORES[round % RESTORES.len()],
        );
        println!("round {round}: restoring the save of round {chosen} with {flags:?}");
        match flags {
            Some(flags) => restore_yaml(
                &cluster,
                &format!("{chosen}.yaml"),
                flags,
                &saves[chosen],
                &before,
            ),
            // Always the same file, as before each of a user's tests.
            None => restore_etcd(&cluster, "0.db", &saves[0]),
        }
    }
}

fn restore_yaml(cluster: &Cluster, file: &str, flags: &str, saved: &World, before: &World) {
    let run = |flags: &str| {
        let output = restore(cluster, file).words("--wait 1s").words(flags).run();
        println!("{flags}: {output}");
        output
    };
    // The objects that a restore may have to delete in order to bring them back.
    let is_stuck = |path: &str| {
        saved
            .get(path)
            .zip(before.get(path))
            .is_some_and(|(saved, live)| {
                let is_fixed =
                    live["kind"] == "Pod" || live["immutable"] == true || is_deleting(live);
                is_fixed
                    && !is_deleting(saved)
                    && (essence(saved) != essence(live) || saved["status"] != live["status"])
            })
    };
    let mut flags = flags.to_owned();
    let first = run(&flags);
    if first.code != Some(0) {
        assert!(
            !flags.contains("--replace") && saved.keys().any(|path| is_stuck(path)),
            "it failed for no reason"
        );
        assert!(
            first.stderr.contains("add --replace"),
            "it names no way back"
        );
        nothing_is_lost(before, &observe(cluster), |_| false);
        flags += " --replace";
        run(&flags).success();
    }
    let replaces = flags.contains("--replace");
    let at_once = observe(cluster);
    // Before the simulator can mend anything.
    nothing_is_shared(&at_once);
    for (path, object) in &at_once {
        let doom = unfinished(&at_once, object).filter(|what| what.ends_with("is absent"));
        assert_eq!(doom, None, "{path} is left for a garbage collector");
    }
    let after = settled(cluster);
    nothing_is_lost(before, &after, |path| replaces && is_stuck(path));
    let updates = replaces || !flags.contains("--direct");
    what_was_saved_is_back(saved, before, &after, updates);
    nothing_is_shared(&after);
    for (path, live) in before {
        let is_equal = |saved: &Value| {
            let owners = |it: &Value| items(&it["metadata"]["ownerReferences"]).to_vec();
            essence(saved) == essence(live)
                && saved["status"] == live["status"]
                && owners(saved) == owners(live)
        };
        let is_rule = !matches!(text(&live["kind"]), "ConfigMap" | "Pod" | "Service");
        if saved.get(path).is_none_or(is_equal) || !updates {
            // A rule may have been set aside, and put back.
            let stays = |it: &Value| {
                if is_rule {
                    essence(it) == essence(live)
                } else {
                    version(it) == version(live)
                }
            };
            assert!(
                after.get(path).is_none_or(stays),
                "{path} was written for no reason"
            );
        }
    }

    run(&flags).success();
    let repeated = settled(cluster);
    assert!(
        repeated.keys().eq(after.keys()),
        "a repeat changed which objects exist"
    );
    // A quota's count of what is used is the controller's.
    for (path, object) in after.iter().filter(|(_, it)| it["kind"] != "ResourceQuota") {
        assert_eq!(&repeated[path], object, "a repeat wrote {path}");
    }
}

fn nothing_is_lost(before: &World, after: &World, may_be_replaced: impl Fn(&str) -> bool) {
    for (path, was) in before
        .iter()
        .filter(|(path, it)| !is_deleting(it) && !may_be_replaced(path))
    {
        let is_there = after
            .get(path)
            .is_some_and(|is| uid(is) == uid(was) && !is_deleting(is));
        assert!(is_there, "{path} was deleted");
    }
}

fn what_was_saved_is_back(saved: &World, before: &World, after: &World, updates: bool) {
    let taken: Vec<String> = before.values().flat_map(addresses).collect();
    for (path, object) in saved.iter().filter(|(_, it)| !is_deleting(it)) {
        let is_new = !before.contains_key(path);
        if is_new || updates {
            assert_eq!(
                after.get(path).map(essence),
                Some(essence(object)),
                "{path} is not as saved"
            );
        }
        let node = format!("/api/v1/nodes/{}", text(&object["spec"]["nodeName"]));
        let has_moved = saved
            .get(&node)
            .is_some_and(|it| addresses(it) != addresses(&after[&node]));
        if is_new && !has_moved && addresses(object).iter().all(|it| !taken.contains(it)) {
            assert_eq!(
                addresses(&after[path]),
                addresses(object),
                "{path} lost an address that was free"
            );
        }
    }
}

fn nothing_is_shared(world: &World) {
    let mut holders = HashMap::new();
    for (path, object) in world {
        for name in addresses(object)
            .into_iter()
            .chain([uid(object).to_owned()])
        {
            let other = holders.insert(name.clone(), path);
            assert_eq!(other, None, "{name} also means {path}");
        }
    }
}

fn restore_etcd(cluster: &Cluster, file: &str, saved: &World) {
    let namespace = cluster.namespace("held");
    let held = versions(
        cluster,
        &[&format!("/api/v1/namespaces/{namespace}/serviceaccounts")],
    );
    let held = held.values().next().unwrap();
    cluster
        .kwokctl("snapshot restore --wait 5m --path")
        .arg(file)
        .ok();
    let identities =
        |world: &World| Vec::from_iter(world.values().map(|it| (uid(it).to_owned(), essence(it))));
    assert_eq!(identities(&settled(cluster)), identities(saved));

    let watch = Request::raw(Method::GET, "/api/v1/serviceaccounts")
        .query("watch", true)
        .query("timeoutSeconds", 10)
        .query("resourceVersion", held);
    let client = cluster.client();
    let answer = block_on(async { client.open(watch).await?.next().await.transpose() });
    let is_expired = match &answer {
        Ok(event) => event
            .as_ref()
            .is_some_and(|event| String::from_utf8_lossy(event).contains(r#""code":410"#)),
        Err(error) => error.code() == Some(410),
    };
    assert!(
        is_expired,
        "a watch held from {held} is not told to list again: {answer:?}"
    );
}
