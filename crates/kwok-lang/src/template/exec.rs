//! Runs a template's tree.

use std::fmt::Write;

use jiff::Timestamp;
use rand::RngCore;
use serde_json::Value;

use super::function::Call;
use super::tree::{Callee, Expr, Node, Pipeline};
use super::value::{Dict, Extent, Val};
use super::{Functions, Template, sprig};
use crate::error::{Error, Result, bail};
use crate::limits::{Budget, Cost, check_size, deeper};
use crate::regex::Regexes;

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
    regexes: Regexes,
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
        budget: Budget::default(),
        regexes: Regexes::default(),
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
                self.budget.pay(Cost::Scan, name.len(), 0)?;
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
                value.pay(Cost::Copy, &self.budget)?;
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
        let key_bytes = match value {
            Val::Dict(dict) => dict.borrow().keys().map(String::len).sum(),
            Val::JsonMap(fields) => fields.keys().map(String::len).sum(),
            _ => 0,
        };
        let cost = if value.is_map() {
            Cost::Copy
        } else {
            Cost::Lookup
        };
        self.budget
            .pay(cost, key_bytes, 2 * value.len().unwrap_or(0))?;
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
            self.budget.pay(
                Cost::Lookup,
                0,
                4 * slot.saturating_sub(self.variables.len()),
            )?;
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
            Expr::Fields(base, names) => {
                names
                    .iter()
                    .try_fold(self.evaluate(base, dot, None, depth)?, |value, name| {
                        self.budget.pay(Cost::Copy, name.len(), 1)?;
                        field(&value, name)
                    })?
            }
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
        let (result, cost) = match callee {
            Callee::StopAt(_) => return Ok(args.pop().unwrap_or_default()),
            Callee::Library(function) => {
                Extent::of(&args, function.cost)?.pay(function.cost, &self.budget)?;
                let mut call = Call {
                    args: &args,
                    now: self.now,
                    rng: self.rng,
                    budget: &self.budget,
                    regexes: &self.regexes,
                    changed: &mut self.changed,
                };
                let result =
                    (function.run)(&mut call).map_err(|error| error.within(function.name()))?;
                (result, function.cost.min(Cost::Copy))
            }
            Callee::Supplied(name) => {
                Extent::of(&args, Cost::Scan)?.pay(Cost::Scan, &self.budget)?;
                let args: Vec<Value> = args.iter().map(Val::to_json).collect();
                let result = (self.functions)(name, &args)
                    .map_err(|message| Error::new(message).within(name))?;
                (Val::copied(&result), Cost::Copy)
            }
        };
        result.pay(cost, &self.budget)?;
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
