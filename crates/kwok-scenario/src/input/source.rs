//! A workload of any kind, as a stream of work in the order of time.

use std::collections::BTreeSet;

use kwok::{Error, ErrorKind, Result};
use kwok_lang::Template;
use serde_json::Value;

use super::file::File;
use super::objects::{Pods, Recipe};
use super::spec::{Generator, Workload};
use super::trace::Trace;
use super::work::{Demand, Row, Work};

pub(crate) struct Source {
    /// Its file and line.
    pub(crate) place: String,
    /// Those that its jobs can have, but for 0.
    pub(crate) priorities: BTreeSet<i32>,
    /// With the scenario's own seed.
    pub(crate) demand: Demand,
    /// Whatever the seed.
    pub(crate) jobs: u64,
    index: usize,
    begins: f64,
    content: Content,
    recipe: Recipe,
}

enum Content {
    Trace(Trace),
    Generator(Generator),
    Manifests(Vec<Value>),
}

pub(crate) type Stream<'a> = Box<dyn Iterator<Item = Result<(f64, Work)>> + 'a>;

impl Source {
    pub(super) fn read(file: &File, index: usize, spec: &Workload, seed: u64) -> Result<Self> {
        let field = &format!("spec.workloads[{index}]");
        let mut priorities = BTreeSet::new();
        let content = match (&spec.trace, &spec.generate, &spec.manifests) {
            (Some(trace), None, None) => {
                let field = format!("{field}.trace");
                Content::Trace(Trace::read(file, &field, trace, spec.template.is_some())?)
            }
            (None, Some(generator), None) => {
                generator.check(file, &format!("{field}.generate"))?;
                priorities.extend(generator.sizes.iter().map(|size| size.priority));
                Content::Generator(generator.clone())
            }
            (None, None, Some(manifests)) => {
                Content::Manifests(file.manifests(&format!("{field}.manifests"), manifests)?)
            }
            _ => {
                let message = "a workload has one of trace, generate and manifests";
                return Err(file.mistake(field, message, "list each as a workload of its own"));
            }
        };
        let recipe_field = match spec.template {
            Some(_) => format!("{field}.template"),
            None => format!("{field}.patch"),
        };
        let wrong = |error: kwok_lang::Error, context: &str| {
            let message = format!("{}{context}", error.message());
            file.mistake_in_text(&recipe_field, error.line().unwrap_or(1), &message)
        };
        let recipe = match (&spec.template, &spec.patch) {
            (None, patch) => Recipe::Job(patch.clone()),
            (Some(text), None) => {
                Recipe::Template(Template::compile(text, &[]).map_err(|error| wrong(error, ""))?)
            }
            (Some(_), Some(_)) => {
                let message = "a workload has a template or a patch, not both";
                return Err(file.mistake(&recipe_field, message, "put the change in the template"));
            }
        };
        let mut source = Self {
            place: file.place(field),
            priorities: BTreeSet::new(),
            demand: Demand::default(),
            jobs: 0,
            index,
            begins: spec.at.0,
            content,
            recipe,
        };
        let is_plain = matches!(source.recipe, Recipe::Job(None));
        let (mut jobs, mut demand) = (0, Demand::default());
        for item in source.work(seed) {
            if let (at, Work::Job(row)) = item? {
                demand.add(at, &row);
                jobs += 1;
                priorities.insert(row.priority);
                if !is_plain {
                    let context = || format!(", for the job {:?}", row.name);
                    source
                        .recipe
                        .make(&row, jobs)
                        .map_err(|error| wrong(error, &context()))?;
                }
            }
        }
        if jobs == 0 && !is_plain {
            let message = "this workload is objects already, and has no rows to make them from";
            return Err(file.mistake(&recipe_field, message, "remove it"));
        }
        priorities.remove(&0);
        (source.priorities, source.jobs, source.demand) = (priorities, jobs, demand);
        Ok(source)
    }

    /// It is rows, which become Jobs unchanged.
    pub(super) fn is_plain(&self) -> bool {
        self.jobs > 0 && matches!(self.recipe, Recipe::Job(None))
    }

    /// How it was read, unless it is plain objects.
    pub(crate) fn summary(&self) -> Option<String> {
        match &self.content {
            _ if self.jobs > 0 => Some(format!("{} jobs with {}", self.jobs, self.demand)),
            Content::Trace(trace) => trace.summary.clone(),
            _ => None,
        }
    }

    pub(crate) fn is_manifests(&self) -> bool {
        matches!(self.content, Content::Manifests(_))
    }

    pub(crate) fn work(&self, seed: u64) -> Stream<'_> {
        let work: Stream<'_> = match &self.content {
            Content::Trace(trace) => Box::new(trace.work()),
            Content::Generator(generator) => {
                let rows = generator.rows(seed, self.index);
                Box::new(rows.map(|(time, row)| Ok((time, Work::Job(row)))))
            }
            Content::Manifests(objects) => {
                Box::new(objects.iter().map(|it| Ok((0.0, Work::Apply(it.clone())))))
            }
        };
        Box::new(work.map(|item| item.map(|(time, work)| (self.begins + time, work))))
    }

    pub(crate) fn objects(&self, row: &Row, serial: u64) -> Result<(Vec<Value>, Pods)> {
        let made = self.recipe.make(row, serial);
        made.map_err(|error| Error::of(ErrorKind::Input, error.to_string()))
    }
}
