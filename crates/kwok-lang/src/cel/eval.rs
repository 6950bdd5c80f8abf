//! Walks a checked expression. The check has bounded its depth.

use ::cel::IdedExpr;
use ::cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators as op,
};
use jiff::Timestamp;
use rand::RngCore;

use super::value::Value;
use super::{Functions, functions, operators};
use crate::error::{Error, Result, bail};
use crate::limits::{Budget, STEP};
use crate::regex::Regexes;

/// A supplied function may add up the usage of every container on a node.
const SUPPLIED_CALL: usize = 500 * STEP;

struct Run<'a, 'r, 'f> {
    scope: Vec<(&'a str, Value<'a>)>,
    supplied: &'r mut Functions<'f>,
    now: Timestamp,
    rng: &'r mut dyn RngCore,
    budget: Budget,
    regexes: Regexes,
}

pub(super) fn evaluate<'a>(
    tree: &'a IdedExpr,
    scope: Vec<(&'a str, Value<'a>)>,
    supplied: &mut Functions,
    now: Timestamp,
    rng: &mut dyn RngCore,
) -> Result<Value<'a>> {
    Run {
        scope,
        supplied,
        now,
        rng,
        budget: Budget::default(),
        regexes: Regexes::default(),
    }
    .value(tree)
}

pub(super) fn literal(literal: &LiteralValue) -> Value<'_> {
    match literal {
        LiteralValue::Null => Value::Null,
        LiteralValue::Boolean(flag) => Value::Bool(*flag.inner()),
        LiteralValue::Int(number) => Value::Int(*number.inner()),
        LiteralValue::UInt(number) => Value::Uint(*number.inner()),
        LiteralValue::Double(number) => Value::Double(*number.inner()),
        LiteralValue::String(text) => Value::String(text.inner().into()),
        LiteralValue::Bytes(bytes) => Value::Bytes(bytes.inner().into()),
    }
}

pub(super) fn type_named(name: &str) -> Option<&'static str> {
    [
        "bool",
        "int",
        "uint",
        "double",
        "string",
        "bytes",
        "list",
        "map",
        "null_type",
        "type",
    ]
    .into_iter()
    .find(|known| *known == name)
}

impl<'a> Run<'a, '_, '_> {
    fn value(&mut self, tree: &'a IdedExpr) -> Result<Value<'a>> {
        self.budget.step()?;
        let value = match &tree.expr {
            Expr::Literal(value) => literal(value),
            Expr::Ident(name) => match self.scope.iter().rfind(|(known, _)| known == name) {
                Some((_, value)) => value.clone(),
                None => type_named(name)
                    .map(Value::Type)
                    .ok_or_else(|| Error::new(format!("`{name}` is not set here")))?,
            },
            Expr::Select(select) => {
                let (operand, key) = (
                    self.value(&select.operand)?,
                    Value::String(select.field.as_str().into()),
                );
                if select.test {
                    Value::Bool(operand.has(&key, &self.budget)?)
                } else {
                    operand.get(&key, &self.budget)?
                }
            }
            Expr::List(list) => Value::List(
                list.elements
                    .iter()
                    .map(|item| self.value(item))
                    .collect::<Result<_>>()?,
            )
            .paid(&self.budget)?,
            Expr::Map(map) => {
                let entry = |entry: &'a EntryExpr| match entry {
                    EntryExpr::MapEntry(entry) => {
                        Ok((self.value(&entry.key)?, self.value(&entry.value)?))
                    }
                    EntryExpr::StructField(_) => bail!("messages cannot be constructed"),
                };
                Value::Map(
                    map.entries
                        .iter()
                        .map(|entry| &entry.expr)
                        .map(entry)
                        .collect::<Result<_>>()?,
                )
                .paid(&self.budget)?
            }
            Expr::Comprehension(each) => {
                let scope = self.scope.len();
                let result = self.comprehension(each);
                self.scope.truncate(scope);
                result?
            }
            Expr::Call(call) => self.call(call)?,
            Expr::Struct(_) | Expr::Unspecified => bail!("messages cannot be constructed"),
        };
        self.budget.value(value.text_size()).map(|()| value)
    }

    fn truth(&mut self, tree: &'a IdedExpr) -> Result<bool> {
        match self.value(tree)? {
            Value::Bool(flag) => Ok(flag),
            other => bail!("expected a bool, found {}", other.type_name()),
        }
    }

    fn comprehension(&mut self, each: &'a ComprehensionExpr) -> Result<Value<'a>> {
        let members = self.value(&each.iter_range)?.members(&self.budget)?;
        let (accumulator, slot) = (self.value(&each.accu_init)?, self.scope.len());
        self.scope.extend([
            (each.accu_var.as_str(), accumulator),
            (each.iter_var.as_str(), Value::Null),
        ]);
        // `all` and `exists` forgive an error if another member decides the result.
        let mut failure = None;
        for member in members {
            if !self.truth(&each.loop_cond)? {
                break;
            }
            self.scope[slot + 1].1 = member;
            match self.value(&each.loop_step) {
                Ok(next) => self.scope[slot].1 = next,
                Err(error) if error.is_limit() => return Err(error),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        match failure {
            Some(error) if self.truth(&each.loop_cond)? => Err(error),
            _ => self.value(&each.result),
        }
    }

    fn call(&mut self, call: &'a CallExpr) -> Result<Value<'a>> {
        let name = call.func_name.as_str();
        match (name, call.args.as_slice()) {
            (op::CONDITIONAL, [condition, yes, no]) => {
                let chosen = if self.truth(condition)? { yes } else { no };
                return self.value(chosen);
            }
            (op::LOGICAL_AND | op::LOGICAL_OR, [left, right]) => {
                return self
                    .logic(name == op::LOGICAL_OR, left, right)
                    .map(Value::Bool);
            }
            _ => {}
        }
        let args = call
            .target
            .as_deref()
            .into_iter()
            .chain(&call.args)
            .map(|arg| self.value(arg))
            .collect::<Result<Vec<_>>>()?;
        if !name.starts_with(char::is_alphabetic) {
            return operators::apply(name, &args, &self.budget);
        }
        let bytes = args.iter().map(Value::text_size).sum();
        match functions::SIGNATURES
            .iter()
            .find(|(known, ..)| *known == name)
        {
            Some((.., cost)) => {
                self.budget.pay(*cost, bytes, args.len())?;
                functions::call(name, &args, self.now, self.rng, &self.budget, &self.regexes)
            }
            None => {
                self.budget.spend(SUPPLIED_CALL + bytes * STEP)?;
                (self.supplied)(name, &args, self.rng).map(Value::Double)
            }
        }
    }

    /// Either side may decide the result, even if the other fails.
    fn logic(&mut self, deciding: bool, left: &'a IdedExpr, right: &'a IdedExpr) -> Result<bool> {
        match self.truth(left) {
            Ok(left) if left == deciding => Ok(deciding),
            Ok(_) => self.truth(right),
            Err(error) if error.is_limit() => Err(error),
            Err(error) => match self.truth(right) {
                Ok(right) if right == deciding => Ok(deciding),
                Err(limit) if limit.is_limit() => Err(limit),
                _ => Err(error),
            },
        }
    }
}
