//! The groups and examples of `--help`.

use std::fmt::Write;

use clap::Command;

pub(crate) const GROUPS: [(&str, &str); 7] = [
    (
        "Run a cluster",
        "create start stop delete status get kubectl",
    ),
    ("Fill it, and save it", "scale snapshot"),
    ("Skip ahead, and compare", "time run"),
    ("Break it", "fail heal"),
    ("Test an operator", "with reset route proxy explore"),
    ("Look inside", "logs export port-forward etcdctl kectl"),
    ("Set up", "config stage completion"),
];

/// One for each command that can be run. Its first words say whose it is.
const EXAMPLES: &[&str] = &[
    "create cluster --clock virtual --nodes 3",
    "start cluster",
    "stop cluster",
    "delete cluster --all",
    "get clusters -o wide",
    "get components -o wide",
    "get kubeconfig --user alice --group developers",
    "get artifacts --runtime binary",
    "get manifests --stages fast",
    "kubectl get pods --all-namespaces",
    "scale node --replicas 1000",
    "snapshot save --path saved.db",
    "snapshot restore --path saved.db",
    "snapshot export --kubeconfig production.yaml --path incident.yaml",
    "snapshot record --path day.yaml",
    "snapshot replay --path day.yaml --speed 10",
    "status --watch",
    "with --nodes 3 -- make test",
    "reset --mark",
    "route service/web -n default --to 127.0.0.1:9443 --cert-dir certs",
    "proxy --write-kubeconfig faulty.yaml --faults errors=10%,lost-replies=5% --seed 1",
    "explore --controller ./my-operator --apply sample.yaml",
    "kectl get nodes -o yaml",
    "kectl put --path node.yaml",
    "kectl delete pod web -n default",
    "kectl snapshot record --path day.yaml",
    "kectl snapshot replay --path day.yaml",
    "time -o json",
    "time advance 2h --until job/train:condition=Complete",
    "time run --speed 20",
    "time exec -- ./my-operator",
    "time hold -- ./check.sh",
    "run scenario.yaml --repeat 5 --out results",
    "fail node --share 10% --as shutdown --for 20m",
    "heal --all",
    "logs kube-scheduler --follow",
    "export logs artifacts",
    "port-forward etcd 2379:http",
    "etcdctl get /registry/minions --prefix --keys-only",
    "config view",
    "config tidy --config more.yaml",
    "config reset",
    "config convert --write old.yaml",
    "config schema scenario",
    "stage lint stages.yaml",
    "stage test pod.yaml --config stages.yaml",
    "stage explain pod/web",
    "stage list",
    "stage show general",
    "completion bash",
];

pub(crate) fn example(path: &str) -> Option<String> {
    let found = EXAMPLES
        .iter()
        .find(|example| format!("{example} ").starts_with(&format!("{path} ")));
    found.map(|example| format!("kwokctl {example}"))
}

/// clap can put flags under headings, but not commands.
pub(crate) fn arranged(root: Command) -> Command {
    let styles = root.get_styles();
    let (header, literal) = (styles.get_header(), styles.get_literal());
    let mut template = "{about-with-newline}\n{usage-heading} {usage}\n".to_owned();
    for (heading, names) in GROUPS {
        let _ = writeln!(template, "\n{header}{heading}:{header:#}");
        for command in names
            .split(' ')
            .filter_map(|name| root.find_subcommand(name))
        {
            let (name, about) = (
                command.get_name(),
                command.get_about().cloned().unwrap_or_default(),
            );
            let _ = writeln!(template, "  {literal}{name:14}{literal:#}{about}");
        }
    }
    let _ = write!(
        template,
        "\n{header}Options:{header:#}\n{{options}}{{after-help}}"
    );
    root.help_template(template)
        .mut_subcommands(|command| with_examples("", command))
}

fn with_examples(parent: &str, command: Command) -> Command {
    let path = format!("{parent}{}", command.get_name());
    let header = *command.get_styles().get_header();
    let command = match example(&path) {
        Some(example) => command.after_help(format!("{header}Example:{header:#}\n  {example}")),
        None => command,
    };
    command.mut_subcommands(|inner| with_examples(&format!("{path} "), inner))
}
