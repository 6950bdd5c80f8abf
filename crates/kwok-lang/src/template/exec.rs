//! Runs a template's tree.

use std::fmt::Write;

use jiff::Timestamp;
use rand::RngCore;
use serde_json::Value;

use super::function::Call;
use super::tree::{Callee, Expr, Node, Pipeline};
use super::value::{Dict, Val};
use super::{Functions, Template, sprig};
use crate::error::{Error, Result, bail};
use crate::limits::{Budget, check_size, deeper};

enum Flow {
    Next,
    Break,
    Continue,
}

struct Run<'a, 'r, 'f> {
    template: &'a Template,
    functions: &'r mut Functions<'f>,
    now: Timestamp,
    rng: &'r mut dyn RngCore,
    budget: Budget,
    variables: Vec<Val<'a>>,
    /// Every map that a function changed. Only these can form cycles or grow deep unmeasured.
    changed: Vec<Dict<'a>>,
    out: String,
}

pub(super) fn render(
    template: &Template,
    data: &Value,
    functions: &mut Functions,
    now: Timestamp,
    rng: &mut dyn RngCore,
) -> Result<String> {
    let dot = if template.mutates {
        Val::copied(data)
    } else {
        Val::borrowed(data)
    };
    let mut run = Run {
        template,
        functions,
        now,
        rng,
        budget: Budget::new(),
        variables: vec![dot.clone()],
        changed: Vec::new(),
        out: String::with_capacity(1024),
    };
    let outcome = run.nodes(&template.body, &dot, 0);
    for dict in &run.changed {
        drop(dict.take());
    }
    outcome.map(|_| run.out)
}

impl<'a> Run<'a, '_, '_> {
    fn nodes(&mut self, nodes: &'a [Node], dot: &Val<'a>, depth: usize) -> Result<Flow> {
        let depth = deeper(depth)?;
        self.budget.step()?;
        for node in nodes {
            let flow = self.node(node, dot, depth)?;
            check_size(self.out.len())?;
            if !matches!(flow, Flow::Next) {
                return Ok(flow);
            }
        }
        Ok(Flow::Next)
    }

    fn node(&mut self, node: &'a Node, dot: &Val<'a>, depth: usize) -> Result<Flow> {
        match node {
            Node::Text(text) => self.out.push_str(text),
            Node::Action(pipeline) => {
                let value = self.pipeline(pipeline, dot, depth)?;
                if pipeline.targets.is_empty() {
                    self.print(&value)
                        .map_err(|error| error.at_line(pipeline.line))?;
                }
            }
            Node::Branch { arms, otherwise } => {
                for arm in arms {
                    let value = self.pipeline(&arm.condition, dot, depth)?;
                    if value.is_true() {
                        return self.nodes(
                            &arm.body,
                            if arm.sets_dot { &value } else { dot },
                            depth,
                        );
                    }
                }
                return self.nodes(otherwise, dot, depth);
            }
            Node::Range {
                over,
                body,
                otherwise,
            } => {
                let value = self.pipeline(over, dot, depth)?;
                if !self
                    .range(&value, &over.targets, body, depth)
                    .map_err(|error| error.at_line(over.line))?
                {
                    return self.nodes(otherwise, dot, depth);
                }
            }
            Node::Include {
                name,
                dot: pipeline,
            } => {
                let dot = self.pipeline(pipeline, dot, depth)?;
                let outer = std::mem::replace(&mut self.variables, vec![dot.clone()]);
                self.nodes(&self.template.definitions[name], &dot, depth)
                    .map_err(|error| error.at_line(pipeline.line))?;
                self.variables = outer;
            }
            Node::Break => return Ok(Flow::Break),
            Node::Continue => return Ok(Flow::Continue),
        }
        Ok(Flow::Next)
    }

    fn print(&mut self, value: &Val) -> Result<()> {
        match value.as_str() {
            Some(text) => self.out.push_str(text),
            None if value.is_absent() => self.out.push_str("<no value>"),
            None => {
                self.budget.spend(value.size()?)?;
                let _ = write!(self.out, "{value}");
            }
        }
        Ok(())
    }

    /// Whether there was anything to iterate over.
    fn range(
        &mut self,
        value: &Val<'a>,
        targets: &[usize],
        body: &'a [Node],
        depth: usize,
    ) -> Result<bool> {
        let pairs: Box<dyn Iterator<Item = (Val<'a>, Val<'a>)>> = match value {
            Val::Int(count) => Box::new((0..*count).map(|index| (index.into(), index.into()))),
            _ if value.is_list() => Box::new((0i64..).map(Val::from).zip(value.items()?)),
            _ if value.is_map() || value.is_absent() => Box::new(
                value
                    .entries()?
                    .into_iter()
                    .map(|(key, item)| (key.into(), item)),
            ),
            other => bail!("range cannot iterate over {}", other.describe()),
        };
        self.budget
            .spend(value.len().unwrap_or(0) * crate::limits::ITEM_SIZE)?;
        let mut any = false;
        for (key, item) in pairs {
            any = true;
            for (slot, value) in targets.iter().rev().zip([item.clone(), key]) {
                self.store(*slot, value);
            }
            if matches!(self.nodes(body, &item, depth)?, Flow::Break) {
                break;
            }
        }
        Ok(any)
    }

    fn store(&mut self, slot: usize, value: Val<'a>) {
        if self.variables.len() <= slot {
            self.variables.resize(slot + 1, Val::Missing);
        }
        self.variables[slot] = value;
    }

    fn pipeline(&mut self, pipeline: &'a Pipeline, dot: &Val<'a>, depth: usize) -> Result<Val<'a>> {
        let mut value = None;
        for command in &pipeline.commands {
            value = Some(
                self.evaluate(command, dot, value, depth)
                    .map_err(|error| error.at_line(pipeline.line))?,
            );
        }
        let value = value.unwrap_or_default();
        for slot in &pipeline.targets {
            self.store(*slot, value.clone());
        }
        Ok(value)
    }

    fn evaluate(
        &mut self,
        expr: &'a Expr,
        dot: &Val<'a>,
        piped: Option<Val<'a>>,
        depth: usize,
    ) -> Result<Val<'a>> {
        self.budget.step()?;
        Ok(match expr {
            Expr::Dot => dot.clone(),
            Expr::Nil => Val::Nil,
            Expr::Bool(flag) => Val::Bool(*flag),
            Expr::Int(number) => Val::Int(*number),
            Expr::Float(number) => Val::Float(*number),
            Expr::String(text) => Val::Str(text),
            Expr::Variable(slot) => self.variables.get(*slot).cloned().unwrap_or_default(),
            Expr::Fields(base, names) => names
                .iter()
                .try_fold(self.evaluate(base, dot, None, depth)?, |value, name| {
                    field(&value, name)
                })?,
            Expr::Group(pipeline) => self.pipeline(pipeline, dot, deeper(depth)?)?,
            Expr::Call(callee, arguments) => self.call(callee, arguments, dot, piped, depth)?,
        })
    }

    fn call(
        &mut self,
        callee: &Callee,
        arguments: &'a [Expr],
        dot: &Val<'a>,
        piped: Option<Val<'a>>,
        depth: usize,
    ) -> Result<Val<'a>> {
        let mut args = Vec::with_capacity(arguments.len() + 1);
        for argument in arguments {
            let value = self.evaluate(argument, dot, None, depth)?;
            if matches!(callee, Callee::StopAt(truth) if value.is_true() == *truth) {
                return Ok(value);
            }
            args.push(value);
        }
        args.extend(piped);
        let measure = |args: &[Val]| {
            self.budget
                .value(args.iter().map(Val::size).sum::<Result<usize>>()?)
        };
        let result = match callee {
            Callee::StopAt(_) => return Ok(args.pop().unwrap_or_default()),
            Callee::Library(function) => {
                measure(&args)?;
                let mut call = Call {
                    args: &args,
                    now: self.now,
                    rng: self.rng,
                    budget: &self.budget,
                    changed: &mut self.changed,
                };
                (function.run)(&mut call).map_err(|error| error.within(function.name()))?
            }
            Callee::Supplied(name) => {
                // As one list, so that data which is about to be copied is measured in full.
                measure(&[args.iter().cloned().collect()])?;
                let args: Vec<Value> = args.iter().map(Val::to_json).collect();
                Val::copied(
                    &(self.functions)(name, &args)
                        .map_err(|message| Error::new(message).within(name))?,
                )
            }
        };
        self.budget.spend(result.size()?)?;
        Ok(result)
    }
}

fn field<'a>(value: &Val<'a>, name: &str) -> Result<Val<'a>> {
    match value {
        Val::Missing => Ok(Val::Missing),
        Val::Dict(_) | Val::JsonMap(_) => Ok(value.get(name).unwrap_or_default()),
        Val::Time(time) => sprig::time_method(*time, name),
        other => bail!("cannot read the field `{name}` of {}", other.describe()),
    }
}
