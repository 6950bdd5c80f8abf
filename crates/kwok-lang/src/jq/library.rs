//! The functions that a jq program may call.
//!
//! One that is written in jq pays step by step. A native one of jaq's is offered only if [`COSTS`]
//! says what it costs, so one that a newer jaq brings is unknown until someone has read it.

use std::sync::LazyLock;

use jaq_core::box_iter::box_once;
use jaq_core::load::parse::{BinaryOp, Def, Term};
use jaq_core::native::{self, Fun, v};
use jaq_core::{Bind, RunPtr};
use jaq_json::Val;
use jaq_std::ValT as _;

use super::meter::{enforce, pay, spend};
use super::natives;
use super::run::Data;
use crate::limits::{Cost, STEP, check_size};

#[derive(Clone, Copy)]
pub(super) enum Native {
    /// Its work is at most a step, plus a pass over what it takes out of [metered](super::value) values.
    Metered,
    /// It does more, so this first pays for its input and first argument.
    Prepaid(fn(&Val, &Val)),
    /// It reaches outside the program, or loops without paying. Ours of that name, if any, is used.
    Withheld,
}

pub(super) const COSTS: &[(&str, Native)] = &[
    (
        "error_empty path path_value keys_unsorted key_values first last limit skip \
         floor round ceil utf8bytelength explode implode ascii_downcase ascii_upcase reverse \
         sort sort_by group_by min_by_or_empty max_by_or_empty \
         startswith endswith ltrimstr rtrimstr trim ltrim rtrim encode_base64 decode_base64 \
         debug_empty stderr_empty \
         acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp10 exp2 expm1 fabs frexp ilogb \
         j0 j1 lgamma log log10 log1p log2 modf nearbyint rint sin sinh sqrt tan tanh tgamma trunc y0 y1 \
         atan2 copysign fdim fmax fmin fmod hypot ldexp nextafter pow remainder scalbln fma",
        Native::Metered,
    ),
    (
        "escape_sh encode_uri decode_uri fromdateiso8601 todateiso8601 gmtime localtime mktime",
        Native::Prepaid(|input, _| pay(Cost::Parse, text_length(input), 8)),
    ),
    (
        // Each call builds a searcher.
        "escape_html unescape_html",
        Native::Prepaid(|input, _| pay(Cost::Parse, text_length(input), 400)),
    ),
    (
        "strftime strflocaltime strptime",
        Native::Prepaid(|input, format| {
            // A directive can ask for 255 characters of padding.
            let directives = format
                .as_bytes()
                .unwrap_or_default()
                .iter()
                .filter(|byte| **byte == b'%');
            enforce(check_size(directives.count() * 256));
            pay(Cost::Slow, text_length(input) + text_length(format), 8);
        }),
    ),
    (
        // These loop once for each order.
        "jn yn",
        Native::Prepaid(|_, order| {
            spend(
                order
                    .as_isize()
                    .unwrap_or(0)
                    .unsigned_abs()
                    .saturating_mul(STEP / 4),
            )
        }),
    ),
    (
        "env halt now range matches split_matches split_",
        Native::Withheld,
    ),
];

fn text_length(value: &Val) -> usize {
    value.as_bytes().map_or(0, <[u8]>::len)
}

/// All of jaq's natives, whether or not they are offered.
pub(super) fn of_jaq() -> impl Iterator<Item = Fun<Data>> {
    jaq_core::funs().chain(jaq_std::funs())
}

fn row_of(name: &str) -> Option<usize> {
    COSTS
        .iter()
        .position(|(names, _)| names.split_whitespace().any(|known| known == name))
}

/// A prepaid native. It is registered under a name that no program can spell.
struct Prepaid {
    name: &'static str,
    hidden_name: String,
    arity: usize,
    row: String,
}

static PREPAID: LazyLock<Vec<Prepaid>> = LazyLock::new(|| {
    let prepaid = |(name, args, _): Fun<Data>| {
        let row = row_of(name).filter(|row| matches!(COSTS[*row].1, Native::Prepaid(_)))?;
        Some(Prepaid {
            name,
            hidden_name: format!("!{name}"),
            arity: args
                .iter()
                .filter(|arg| matches!(arg, Bind::Var(())))
                .count(),
            row: row.to_string(),
        })
    };
    of_jaq().filter_map(prepaid).collect()
});

impl Prepaid {
    /// `def name($a; $b): !pay(row; $a) | !name($a; $b);`
    fn definition(&'static self) -> Def {
        let args: Vec<_> = ["$a", "$b"].into_iter().take(self.arity).collect();
        let variables: Vec<_> = args.iter().copied().map(Term::Var).collect();
        let first = variables.first().cloned().unwrap_or(Term::Id);
        let pay = Term::Call("!pay", vec![Term::Num(self.row.as_str()), first]);
        let call = Term::Call(self.hidden_name.as_str(), variables);
        Def {
            name: self.name,
            args,
            body: Term::BinOp(Box::new(pay), BinaryOp::Pipe(None), Box::new(call)),
        }
    }
}

pub(super) fn natives() -> impl Iterator<Item = Fun<Data>> {
    let pay: native::Filter<RunPtr<Data>> = ("!pay", v(2), |mut cv| {
        let (argument, row) = (cv.0.pop_var(), cv.0.pop_var());
        if let Some((_, Native::Prepaid(pay))) =
            row.as_isize().and_then(|row| COSTS.get(row.unsigned_abs()))
        {
            pay(&cv.1.0, &argument.0);
        }
        box_once(Ok(cv.1))
    });
    let offered = of_jaq().filter_map(|(name, args, run)| match COSTS[row_of(name)?].1 {
        Native::Metered => Some((name, args, run)),
        Native::Prepaid(_) => {
            let prepaid = PREPAID.iter().find(|prepaid| prepaid.name == name)?;
            Some((prepaid.hidden_name.as_str(), args, run))
        }
        Native::Withheld => None,
    });
    offered.chain(
        natives::all()
            .into_iter()
            .chain([pay])
            .map(native::run::<Data>),
    )
}

pub(super) static DEFINITIONS: LazyLock<Vec<Def>> = LazyLock::new(|| {
    let parse = |code| {
        jaq_core::load::parse(code, |parser| parser.defs()).expect("the prelude is valid jq")
    };
    let range = parse(
        "def range($from; $to; $by): def go: if ($by > 0 and . < $to) or ($by < 0 and . > $to) then ., (. + $by | go) else [][] end; $from | go;",
    );
    let jaq = jaq_core::defs()
        .chain(jaq_std::defs())
        .chain(jaq_json::defs())
        .filter(|def| !def.name.starts_with("halt"));
    PREPAID
        .iter()
        .map(Prepaid::definition)
        .chain(range)
        .chain(jaq)
        .chain(parse(include_str!("prelude.jq")))
        .collect()
});

/// The name and the number of arguments of everything that a program can call.
pub(super) fn signatures() -> impl Iterator<Item = (&'static str, usize)> {
    let definitions = DEFINITIONS.iter().map(|def| (def.name, def.args.len()));
    let natives = natives().map(|(name, args, _)| (name, args.len()));
    definitions
        .chain(natives)
        .filter(|(name, _)| !name.starts_with('!'))
}
