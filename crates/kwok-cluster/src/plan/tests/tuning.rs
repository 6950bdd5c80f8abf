//! What is tuned, where, and how a user undoes it.

use super::*;

fn on_host(config: &str, kube: &str) -> Plan {
    try_plan(config, &Isolation::None, kube, "3.5.16").unwrap()
}

#[test]
fn our_gates_go_only_to_an_apiserver_that_knows_them_and_yield_to_the_users() {
    let ours = "DetectCacheInconsistency=false,SizeBasedListCostEstimate=false";
    let emulating = "componentsPatches: [{name: kube-apiserver, extraArgs: [{key: emulated-version, value: '1.33'}]}]";
    for (config, kube, expected) in [
        ("", "1.34.3", ours),
        ("", "1.33.1", ""),
        ("", "1.35.0", ""),
        (emulating, "1.34.3", ""),
        (
            "options: {kubeFeatureGates: DetectCacheInconsistency=true}",
            "1.34.3",
            "SizeBasedListCostEstimate=false,DetectCacheInconsistency=true",
        ),
        (
            "options: {kubeFeatureGates: AllBeta=true}",
            "1.34.3",
            "AllBeta=true",
        ),
    ] {
        let plan = on_host(config, kube);
        let gates = |component| args_of(&plan, component, "--feature-gates").concat();
        assert_eq!(gates(APISERVER).replace("--feature-gates=", ""), expected);
        assert!(!gates(SCHEDULER).contains("=false"), "{config}");
    }
}

#[test]
fn streamed_lists_are_off_only_where_etcd_cannot_serve_them() {
    for (kube, etcd, is_off) in [
        ("1.34.3", "3.4.16", true),
        ("1.32.1", "3.5.12", true),
        ("1.34.3", "3.4.31", false),
        ("1.34.3", "3.5.13", false),
        ("1.33.1", "3.4.16", false),
    ] {
        let plan = try_plan("", &Isolation::None, kube, etcd).unwrap();
        let gates = args_of(&plan, APISERVER, "--feature-gates").concat();
        assert_eq!(gates.contains("WatchList=false"), is_off, "{kube} {etcd}");
    }
}

#[test]
fn only_a_virtual_clock_gives_up_fsync_and_timed_collection() {
    for (clock, etcd, unsynced, variables) in [
        ("real", "3.5.16", 0, ["400", "3072MiB"]),
        ("virtual", "3.5.16", 1, ["off", "768MiB"]),
        ("virtual", "3.4.16", 1, ["400", "3072MiB"]),
        ("virtual", "3.4.13", 0, ["400", "3072MiB"]),
    ] {
        let config = format!("options: {{clock: {clock}}}");
        let plan = try_plan(&config, &Isolation::None, "1.34.3", etcd).unwrap();
        assert_eq!(args_of(&plan, ETCD, "--unsafe-no-fsync").len(), unsynced);
        let etcd = plan.config.components[0].envs.iter();
        assert_eq!(etcd.map(|it| &it.value).collect::<Vec<_>>(), variables);
    }
}

#[test]
fn no_component_takes_the_clocks_directory() {
    let plan = |clock| {
        let own = "components: [{name: own, binary: /bin/own, files: {clock: text}}]";
        let config = format!("options: {{clock: {clock}}}\n{own}");
        try_plan(&config, &Isolation::None, "1.34.3", "3.5.16").map(drop)
    };
    assert!(plan("real").is_ok());
    let refusal = plan("virtual").unwrap_err().to_string();
    assert!(refusal.contains("is taken"), "{refusal}");
}
