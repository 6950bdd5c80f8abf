//! A compiled Metric, and the paths at which it is served.

use kwok_api::metrics::{self as api, MetricSpec};
use kwok_api::pod_rules::RuleObject;
use kwok_api::{Diagnostic, Document};
use kwok_lang::cel::Program;

use super::{Compiler, Dimension, Gives, message_about};

const NODE_NAME: &str = "{nodeName}";
/// What a scrape answers, besides CEL's own functions.
const FUNCTIONS: &[&str] = &[
    "Usage",
    "CumulativeUsage",
    "StartedContainersTotal",
    "startedContainersTotal",
];

pub struct Metric {
    pub(super) name: String,
    path: String,
    pub(super) families: Vec<Family>,
}

pub(super) struct Family {
    pub(super) name: String,
    pub(super) help: String,
    pub(super) kind: String,
    pub(super) dimension: Dimension,
    /// Sorted by name.
    pub(super) labels: Vec<(String, Program)>,
    pub(super) samples: Samples,
}

pub(super) enum Samples {
    One(Program),
    /// Sorted by bound.
    Histogram(Vec<Bucket>),
}

pub(super) struct Bucket {
    pub(super) bound: f64,
    pub(super) count: Program,
    pub(super) hidden: bool,
}

impl Metric {
    /// Adds to `warnings` any fields that it does not know.
    pub fn compile(
        document: &Document,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<Self, Diagnostic> {
        let (RuleObject::<MetricSpec> { spec, .. }, unknown) = document.decode_warning()?;
        warnings.extend(unknown);
        if !spec.path.starts_with("/metrics") || spec.path == "/metrics" {
            let message = "the path must start with /metrics, and go on: /metrics itself has the simulator's own";
            return Err(document
                .error("spec.path", message_about(document, message))
                .hint("write it like /metrics/nodes/{nodeName}/mine"));
        }
        let mut families: Vec<Family> = Vec::new();
        for (index, given) in spec.metrics.into_iter().enumerate() {
            let path = format!("spec.metrics[{index}]");
            if families
                .iter()
                .any(|earlier| earlier.name == given.name && earlier.kind != given.kind)
            {
                return Err(document.error(
                    path,
                    message_about(document, format!("{} is given with two kinds", given.name)),
                ));
            }
            families.push(family(given, &path, document)?);
        }
        // Entries of one name are one family, whose series must be written together.
        families.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self {
            name: document.name().to_owned(),
            path: spec.path,
            families,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether its path names a node. If not, it is about the node that has its own name.
    pub fn is_per_node(&self) -> bool {
        self.path.contains(NODE_NAME)
    }

    pub fn path_for(&self, node: &str) -> String {
        self.path.replace(NODE_NAME, node)
    }

    /// The node that a request is about, if the path is this Metric's.
    pub fn node_in<'a>(&'a self, path: &'a str) -> Option<&'a str> {
        let Some((before, after)) = self.path.split_once(NODE_NAME) else {
            return (path == self.path).then_some(&self.name);
        };
        path.strip_prefix(before)?
            .strip_suffix(after)
            .filter(|node| !node.is_empty() && !node.contains('/'))
    }
}

fn family(given: api::Family, path: &str, document: &Document) -> Result<Family, Diagnostic> {
    let refuse = |field: &str, message: String| {
        document.error(format!("{path}.{field}"), message_about(document, message))
    };
    if !is_identifier(&given.name.replace(':', "_")) {
        return Err(refuse(
            "name",
            format!(
                "{:?} is not a metric name; use letters, digits, `_` and `:`",
                given.name
            ),
        ));
    }
    let dimension = match given.dimension.as_str() {
        "" | "node" => Dimension::Node,
        "pod" => Dimension::Pod,
        "container" => Dimension::Container,
        other => {
            return Err(refuse(
                "dimension",
                format!("unknown dimension `{other}`; use node, pod or container"),
            ));
        }
    };
    let compiler = Compiler {
        document,
        dimension,
        functions: FUNCTIONS,
    };

    let mut labels: Vec<(String, Program)> = Vec::new();
    for (index, api::Label { name, value }) in given.labels.into_iter().enumerate() {
        let is_taken = labels.iter().any(|(earlier, _)| *earlier == name)
            || name == "le" && given.kind == "histogram";
        if is_taken || !is_identifier(&name) || name.starts_with("__") {
            return Err(refuse(
                &format!("labels[{index}].name"),
                format!("{name:?} is taken or is not a label name; use letters, digits and `_`"),
            ));
        }
        labels.push((
            name,
            compiler.program(
                &format!("{path}.labels[{index}].value"),
                &value,
                Gives::Text,
            )?,
        ));
    }
    labels.sort_by(|(a, _), (b, _)| a.cmp(b));

    let samples = match given.kind.as_str() {
        "counter" | "gauge" => {
            Samples::One(compiler.program(&format!("{path}.value"), &given.value, Gives::Number)?)
        }
        "histogram" => {
            let mut buckets: Vec<Bucket> = Vec::new();
            for (index, api::Bucket { le, value, hidden }) in given.buckets.into_iter().enumerate()
            {
                if !le.is_finite()
                    || le < 0.0
                    || !hidden
                        && buckets
                            .iter()
                            .any(|earlier| !earlier.hidden && earlier.bound == le)
                {
                    return Err(refuse(
                        &format!("buckets[{index}].le"),
                        format!("the bound {le} is negative, infinite or repeated"),
                    ));
                }
                let count = compiler.program(
                    &format!("{path}.buckets[{index}].value"),
                    &value,
                    Gives::Number,
                )?;
                buckets.push(Bucket {
                    bound: le,
                    count,
                    hidden,
                });
            }
            buckets.sort_by(|a, b| a.bound.total_cmp(&b.bound).then(b.hidden.cmp(&a.hidden)));
            Samples::Histogram(buckets)
        }
        other => {
            return Err(refuse(
                "kind",
                format!("unknown kind `{other}`; use counter, gauge or histogram"),
            ));
        }
    };
    Ok(Family {
        name: given.name,
        help: given.help,
        kind: given.kind,
        dimension,
        labels,
        samples,
    })
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
