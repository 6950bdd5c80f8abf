//! Rewrites a program so that jaq accounts for the values it builds, and assigns as jq does.
//!
//! The helpers named here are in `prelude.jq` and `general.rs`.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Def, Pattern, Term};
use jaq_core::ops::Math;
use jaq_core::path::Part;

type T<'s> = Term<&'s str>;

/// Whose code is being rewritten. jaq's library relies on its own rules for assignment.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Author {
    User,
    Library,
}

/// Native functions whose result can be larger than their input, or whose work grows with it.
const MEASURED: &str = "tojson fromjson tobytes explode implode indices matches split_matches split_ strftime strflocaltime \
    escape_sh escape_html encode_uri encode_base64 decode_base64 sort sort_by group_by reverse keys_unsorted key_values \
    ascii_downcase ascii_upcase";

pub(super) fn definition(def: &mut Def<&str>, author: Author) {
    rewrite(&mut def.body, author);
}

fn rewrite(term: &mut T, author: Author) {
    for_each_child(term, &mut |child| rewrite(child, author));
    let call = |name, args| Term::Call(name, args);
    *term = match std::mem::take(term) {
        Term::BinOp(left, BinaryOp::Math(Math::Mul), right) => {
            measured(call("_multiply", vec![*left, *right]))
        }
        Term::BinOp(left, BinaryOp::Cmp(cmp), right) => {
            binary(measured(*left), BinaryOp::Cmp(cmp), measured(*right))
        }
        Term::BinOp(path, BinaryOp::Update, right) if author == Author::User => measured(pipe(
            call("_make_parents", vec![(*path).clone()]),
            binary(*path, BinaryOp::Update, *right),
        )),
        Term::BinOp(
            path,
            operator @ (BinaryOp::Assign | BinaryOp::UpdateMath(_) | BinaryOp::UpdateAlt),
            right,
        ) if author == Author::User => {
            let value = Term::Var("$_value");
            let assignment = match operator {
                BinaryOp::UpdateMath(Math::Mul) => binary(
                    (*path).clone(),
                    BinaryOp::Update,
                    call("_multiply", vec![Term::Id, value]),
                ),
                _ => binary((*path).clone(), operator, value),
            };
            let assignment = pipe(call("_make_parents", vec![*path]), assignment);
            measured(binary(
                *right,
                BinaryOp::Pipe(Some(Pattern::Var("$_value"))),
                assignment,
            ))
        }
        // One step for each value that comes out of a container.
        Term::Path(base, path)
            if path
                .0
                .iter()
                .any(|(part, _)| matches!(part, Part::Range(..))) =>
        {
            pipe(Term::Path(base, path), Term::Id)
        }
        Term::Recurse => pipe(Term::Recurse, Term::Id),
        // Items are paid for as they arrive, before the list that holds them is complete.
        Term::Arr(Some(items)) => measured(Term::Arr(Some(Box::new(measured(*items))))),
        term if builds_value(&term) => measured(term),
        term => term,
    };
}

fn builds_value(term: &T) -> bool {
    match term {
        Term::Obj(entries) => !entries.is_empty(),
        Term::Str(_, parts) => parts.iter().any(|part| matches!(part, StrPart::Term(_))),
        Term::Call(name, _) => MEASURED.split(' ').any(|native| native == *name),
        Term::BinOp(_, operator, _) => {
            matches!(
                operator,
                BinaryOp::Math(_)
                    | BinaryOp::Assign
                    | BinaryOp::Update
                    | BinaryOp::UpdateMath(_)
                    | BinaryOp::UpdateAlt
            )
        }
        _ => false,
    }
}

fn binary<'s>(left: T<'s>, operator: BinaryOp<&'s str>, right: T<'s>) -> T<'s> {
    Term::BinOp(Box::new(left), operator, Box::new(right))
}

fn pipe<'s>(left: T<'s>, right: T<'s>) -> T<'s> {
    binary(left, BinaryOp::Pipe(None), right)
}

fn measured(term: T) -> T {
    pipe(term, Term::Call("_measure", Vec::new()))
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
