//! Finds unknown names, fields and functions, and plain type errors, before anything runs.

use ::cel::IdedExpr;
use ::cel::common::ast::{CallExpr, EntryExpr, Expr, operators as op};

use super::eval::{literal, type_named};
use super::functions::SIGNATURES;
use super::value::{Value, field_schema};
use crate::error::{Error, Result, bail, did_you_mean};
use crate::limits::deeper;
use crate::schema::Schema;

#[derive(Clone, Copy)]
enum Type {
    /// Read from the data. `Schema::Any` stands for every type that is not known.
    Data(&'static Schema),
    Named(&'static str),
}

const UNKNOWN: Type = Type::Data(&Schema::Any);

impl Type {
    fn name(self) -> Option<&'static str> {
        match self {
            Self::Data(Schema::Any) | Self::Named("") => None,
            Self::Data(schema) => Some(Value::view(&serde_json::Value::Null, schema).type_name()),
            Self::Named(name) => Some(name),
        }
    }
}

struct Checker<'a> {
    scope: Vec<(&'a str, Type)>,
    supplied: &'a [&'a str],
}

/// The name of the result's type, where it is known.
pub(super) fn check(
    tree: &IdedExpr,
    variables: &[(&'static str, &'static Schema)],
    supplied: &[&str],
) -> Result<Option<&'static str>> {
    let scope = variables
        .iter()
        .map(|(name, schema)| (*name, Type::Data(schema)))
        .collect();
    Checker { scope, supplied }.type_of(tree, 0).map(Type::name)
}

impl<'a> Checker<'a> {
    fn type_of(&mut self, tree: &'a IdedExpr, depth: usize) -> Result<Type> {
        let depth = deeper(depth)?;
        Ok(match &tree.expr {
            Expr::Literal(value) => Type::Named(literal(value).type_name()),
            Expr::Ident(name) => match self.scope.iter().rfind(|(known, _)| known == name) {
                Some((_, found)) => *found,
                None if type_named(name).is_some() => Type::Named("type"),
                None => {
                    let known: Vec<&str> = self
                        .scope
                        .iter()
                        .map(|(name, _)| *name)
                        .filter(|name| !name.contains(['@', '_']))
                        .collect();
                    bail!(
                        "unknown name `{name}`; the variables here are: {}",
                        known.join(", ")
                    )
                }
            },
            Expr::Select(select) => {
                let field = match self.type_of(&select.operand, depth)? {
                    Type::Data(schema) => Type::Data(field_schema(schema, &select.field)?),
                    Type::Named(_) => UNKNOWN,
                };
                if select.test {
                    Type::Named("bool")
                } else {
                    field
                }
            }
            Expr::List(list) => {
                list.elements
                    .iter()
                    .try_for_each(|item| self.type_of(item, depth).map(drop))?;
                Type::Named("list")
            }
            Expr::Map(map) => {
                for entry in &map.entries {
                    if let EntryExpr::MapEntry(entry) = &entry.expr {
                        self.type_of(&entry.key, depth)
                            .and(self.type_of(&entry.value, depth))?;
                    }
                }
                Type::Named("map")
            }
            Expr::Comprehension(each) => {
                let member = match self.type_of(&each.iter_range, depth)? {
                    _ if each.iter_var2.is_some() => bail!("a macro takes one variable"),
                    Type::Data(Schema::List(items)) => Type::Data(items),
                    Type::Data(Schema::Map(_)) => Type::Named("string"),
                    _ => UNKNOWN,
                };
                let accumulator = self.type_of(&each.accu_init, depth)?;
                self.scope.extend([
                    (each.accu_var.as_str(), accumulator),
                    (each.iter_var.as_str(), member),
                ]);
                self.type_of(&each.loop_step, depth)?;
                let result = self.type_of(&each.result, depth)?;
                self.scope.truncate(self.scope.len() - 2);
                result
            }
            Expr::Call(call) => self.call(call, depth)?,
            Expr::Struct(_) | Expr::Unspecified => bail!("messages cannot be constructed"),
        })
    }

    fn call(&mut self, call: &'a CallExpr, depth: usize) -> Result<Type> {
        let args = call
            .target
            .as_deref()
            .into_iter()
            .chain(&call.args)
            .map(|arg| self.type_of(arg, depth));
        let args = args.collect::<Result<Vec<_>>>()?;
        let name = call.func_name.as_str();
        Ok(match (name, args.as_slice()) {
            (
                op::EQUALS
                | op::NOT_EQUALS
                | op::LESS
                | op::LESS_EQUALS
                | op::GREATER
                | op::GREATER_EQUALS,
                [left, right],
            ) => {
                let family = |side: &Type| {
                    side.name().filter(|name| *name != "null_type").map(|name| {
                        if matches!(name, "int" | "uint" | "double") {
                            "a number"
                        } else {
                            name
                        }
                    })
                };
                match family(left).zip(family(right)) {
                    Some((left, right)) if left != right => {
                        bail!("cannot compare {left} with {right}")
                    }
                    _ => Type::Named("bool"),
                }
            }
            (op::LOGICAL_AND | op::LOGICAL_OR | op::LOGICAL_NOT, _) => {
                args.iter().try_for_each(|arg| expect_bool(*arg))?;
                Type::Named("bool")
            }
            (op::IN | op::NOT_STRICTLY_FALSE, _) => Type::Named("bool"),
            (op::CONDITIONAL, [condition, yes, no]) => expect_bool(*condition).map(|()| {
                if yes.name() == no.name() {
                    *yes
                } else {
                    UNKNOWN
                }
            })?,
            (op::INDEX, [Type::Data(Schema::List(members) | Schema::Map(members)), _]) => {
                Type::Data(members)
            }
            (
                op::INDEX
                | op::ADD
                | op::SUBSTRACT
                | op::MULTIPLY
                | op::DIVIDE
                | op::MODULO
                | op::NEGATE,
                _,
            ) => UNKNOWN,
            _ if self.supplied.contains(&name) => Type::Named("double"),
            _ => {
                let known = SIGNATURES
                    .iter()
                    .map(|(name, ..)| *name)
                    .chain(self.supplied.iter().copied());
                let signature = SIGNATURES.iter().find(|(known, ..)| *known == name);
                let (_, arity, result, _) = signature.ok_or_else(|| {
                    Error::new(format!(
                        "unknown function `{name}`{}",
                        did_you_mean(name, known)
                    ))
                })?;
                if !arity.contains(&args.len()) {
                    bail!("wrong number of arguments for `{name}`");
                }
                Type::Named(result)
            }
        })
    }
}

fn expect_bool(found: Type) -> Result<()> {
    match found.name() {
        None | Some("bool") => Ok(()),
        Some(other) => bail!("expected a bool, found {other}"),
    }
}
