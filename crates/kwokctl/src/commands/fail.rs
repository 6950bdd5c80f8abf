//! `kwokctl fail` and `heal`

use std::path::PathBuf;
use std::time::Duration;

use kwok::{Error, ErrorKind, Failure, FailureKind, Heal, Hit, Result};
use kwok_api::duration;

use crate::context::Context;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    #[value(aliases = ["nodes", "no"])]
    Node,
    #[value(aliases = ["pods", "po"])]
    Pod,
}

#[derive(clap::Args)]
struct Selectors {
    /// The nodes or pods, by name
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Those with these labels, such as app=web
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Vec<String>,
    /// The nodes of this pool or `scale` set, or their pods
    #[arg(long)]
    pool: Option<String>,
    /// The nodes of this zone, or their pods
    #[arg(long)]
    zone: Option<String>,
    /// All of them
    #[arg(long, conflicts_with = "names")]
    all: bool,
    /// The pods' namespace [default: default]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Pods of every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Act on the cluster of this kubeconfig's current context, which kwokctl need not have made
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// How long the simulator may take to act [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    wait: Option<Duration>,
}

#[derive(clap::Args)]
pub(crate) struct FailArgs {
    /// What is to fail
    kind: Kind,
    #[command(flatten)]
    selectors: Selectors,
    /// For nodes: silent (the default), not-ready, shutdown, reboot, reclaim, memory-pressure, disk-pressure, device-loss. For pods: crash (the default), oom, unready, hang-on-stop
    #[arg(long = "as", value_name = "FAILURE")]
    failure: Option<FailureKind>,
    /// End it after this long on the cluster's clock [default: when it is healed]
    #[arg(long = "for", value_name = "DURATION", value_parser = duration::parse)]
    lasting: Option<Duration>,
    /// For reclaim, the time until the shutdown [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    notice: Option<Duration>,
    /// Only this share of those that are selected and not failing yet, such as 10%
    #[arg(long, value_parser = Failure::parse_share)]
    share: Option<f64>,
    /// Only this many of them
    #[arg(long)]
    count: Option<usize>,
    /// Decides which ones --share or --count takes [default: 0]
    #[arg(long)]
    seed: Option<u64>,
}

#[derive(clap::Args)]
pub(crate) struct HealArgs {
    /// What to heal [default: with --all, both]
    kind: Option<Kind>,
    #[command(flatten)]
    selectors: Selectors,
}

impl Selectors {
    fn narrow(&self) -> bool {
        !self.names.is_empty()
            || !self.selector.is_empty()
            || self.pool.is_some()
            || self.zone.is_some()
    }

    fn of(&self, kind: Kind) -> Failure {
        let mut failure = match kind {
            Kind::Node => Failure::nodes(),
            Kind::Pod => Failure::pods(),
        };
        failure = self.names.iter().fold(failure, Failure::name);
        failure = self.selector.iter().fold(failure, Failure::labels);
        failure = self.pool.iter().fold(failure, Failure::pool);
        failure = self.zone.iter().fold(failure, Failure::zone);
        failure = self.namespace.iter().fold(failure, Failure::namespace);
        match self.all_namespaces {
            true => failure.all_namespaces(),
            false => failure,
        }
    }

    /// As elsewhere, 0 stands for the default.
    fn wait(&self) -> Option<Duration> {
        self.wait.filter(|wait| !wait.is_zero())
    }
}

fn unselected(hint: &str) -> Error {
    Error::of(ErrorKind::Input, "nothing is selected").hint(hint)
}

pub(crate) async fn fail(args: FailArgs, context: &Context) -> Result<()> {
    let selectors = &args.selectors;
    let is_drawn = args.share.is_some() || args.count.is_some();
    if !selectors.narrow() && !selectors.all && !is_drawn {
        return Err(unselected(
            "give names, -l, --pool, --zone, --share, --count or --all",
        ));
    }
    if args.seed.is_some() && !is_drawn {
        return Err(Error::of(
            ErrorKind::Input,
            "--seed needs --share or --count",
        ));
    }
    let mut failure = selectors.of(args.kind).dry_run(context.dry_run);
    failure = args.failure.into_iter().fold(failure, Failure::kind);
    failure = args.lasting.into_iter().fold(failure, Failure::lasting);
    failure = args.notice.into_iter().fold(failure, Failure::notice);
    failure = args.share.into_iter().fold(failure, Failure::share);
    failure = args.count.into_iter().fold(failure, Failure::count);
    failure = args.seed.into_iter().fold(failure, Failure::seed);
    failure = selectors.wait().into_iter().fold(failure, Failure::wait);
    let hits = match &selectors.kubeconfig {
        Some(path) => context.environment.external(path).fail(&failure).await?,
        None => context.cluster.fail(&failure).await?,
    };
    let time = args
        .lasting
        .map(|time| format!(" for {}", duration::format(time)));
    let time = time.unwrap_or_default();
    list(&hits, context, |hit| match context.dry_run {
        true => format!("Fail {hit} as {}{time}", hit.kind),
        false => format!("{hit} fails as {}{time}", hit.kind),
    });
    Ok(())
}

pub(crate) async fn heal(args: HealArgs, context: &Context) -> Result<()> {
    let selectors = &args.selectors;
    let heal = match args.kind {
        Some(kind) if selectors.all || selectors.narrow() => Heal::selected(&selectors.of(kind)),
        Some(_) => return Err(unselected("give names, -l, --pool, --zone or --all")),
        None if selectors.narrow() || selectors.namespace.is_some() => {
            let error = Error::of(ErrorKind::Input, "a selector needs the word node or pod");
            return Err(error.hint("as in `kwokctl heal node --zone a`"));
        }
        None if selectors.all => Heal::all(),
        None => {
            return Err(unselected(
                "use `kwokctl heal --all`, or name a node or pod",
            ));
        }
    };
    let heal = selectors
        .wait()
        .into_iter()
        .fold(heal, Heal::wait)
        .dry_run(context.dry_run);
    let hits = match &selectors.kubeconfig {
        Some(path) => context.environment.external(path).heal(&heal).await?,
        None => context.cluster.heal(&heal).await?,
    };
    if hits.is_empty() {
        context.printer.info("There is no failure to heal");
    }
    list(&hits, context, |hit| match context.dry_run {
        true => format!("Heal {hit} of {}", hit.kind),
        false => format!("{hit} is healed of {}", hit.kind),
    });
    Ok(())
}

fn list(hits: &[Hit], context: &Context, line: impl Fn(&Hit) -> String) {
    for line in hits.iter().map(line) {
        match context.dry_run {
            true => context.printer.comment(line),
            false => context.printer.data(format!("{line}\n")),
        }
    }
}
