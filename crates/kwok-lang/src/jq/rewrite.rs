//! Rewrites a program so that it assigns as jq does, creating the parents of a path.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern, Term};
use jaq_core::path::Part;

type T<'s> = Term<&'s str>;

/// Every assignment becomes a call of `_update`, which is in `prelude.jq`.
pub(super) fn assignments(term: &mut T) {
    for_each_child(term, &mut assignments);
    let Term::BinOp(path, operator, right) = term else {
        return;
    };
    let value = Term::Var("$_value");
    let change = match operator {
        BinaryOp::Update => None,
        BinaryOp::Assign => Some(value),
        BinaryOp::UpdateMath(math) => Some(binary(Term::Id, BinaryOp::Math(*math), value)),
        BinaryOp::UpdateAlt => Some(binary(Term::Id, BinaryOp::Alt, value)),
        _ => return,
    };
    let (path, right) = (std::mem::take(&mut **path), std::mem::take(&mut **right));
    let update = |change| Term::Call("_update", vec![path, change]);
    *term = match change {
        Some(change) => binary(
            right,
            BinaryOp::Pipe(Some(Pattern::Var("$_value"))),
            update(change),
        ),
        None => update(right),
    };
}

fn binary<'s>(left: T<'s>, operator: BinaryOp<&'s str>, right: T<'s>) -> T<'s> {
    Term::BinOp(Box::new(left), operator, Box::new(right))
}

pub(super) fn for_each_child<'s>(term: &mut T<'s>, visit: &mut dyn FnMut(&mut T<'s>)) {
    match term {
        Term::Id
        | Term::Recurse
        | Term::Num(_)
        | Term::Break(_)
        | Term::Var(_)
        | Term::Arr(None) => {}
        Term::Arr(Some(inner)) | Term::Neg(inner) | Term::Label(_, inner) => visit(inner),
        Term::Str(_, parts) => parts.iter_mut().for_each(|part| {
            if let StrPart::Term(inner) = part {
                visit(inner);
            }
        }),
        Term::Obj(entries) => entries
            .iter_mut()
            .flat_map(|(key, value)| [Some(key), value.as_mut()])
            .flatten()
            .for_each(visit),
        Term::BinOp(left, operator, right) => {
            if let BinaryOp::Pipe(Some(pattern)) = operator {
                for_each_key(pattern, visit);
            }
            visit(left);
            visit(right);
        }
        Term::Fold(_, source, pattern, args) => {
            for_each_key(pattern, visit);
            args.iter_mut().chain([&mut **source]).for_each(visit);
        }
        Term::TryCatch(body, handler) => handler
            .iter_mut()
            .chain([body])
            .for_each(|inner| visit(inner)),
        Term::IfThenElse(arms, otherwise) => {
            arms.iter_mut()
                .flat_map(|(condition, result)| [condition, result])
                .chain(otherwise.as_deref_mut())
                .for_each(visit);
        }
        Term::Def(defs, body) => defs
            .iter_mut()
            .map(|def| &mut def.body)
            .chain([&mut **body])
            .for_each(visit),
        Term::Call(_, args) => args.iter_mut().for_each(visit),
        Term::Path(base, path) => {
            visit(base);
            for (part, _) in &mut path.0 {
                match part {
                    Part::Index(index) => visit(index),
                    Part::Range(from, to) => from.iter_mut().chain(to).for_each(&mut *visit),
                }
            }
        }
    }
}

fn for_each_key<'s>(pattern: &mut Pattern<&'s str>, visit: &mut dyn FnMut(&mut T<'s>)) {
    match pattern {
        Pattern::Var(_) => {}
        Pattern::Arr(items) => items.iter_mut().for_each(|item| for_each_key(item, visit)),
        Pattern::Obj(entries) => entries.iter_mut().for_each(|(key, inner)| {
            visit(key);
            for_each_key(inner, visit);
        }),
    }
}
