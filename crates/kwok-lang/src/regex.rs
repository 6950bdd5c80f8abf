//! Regular expressions for all three languages, paid for as they are compiled and searched.
//!
//! One search is linear, but in the pattern's size as well as the text's, and repeated searches
//! may each read to the end. So a lazy DFA is stepped by hand, which shows how far a search reads
//! and how much of the automaton it builds. Only then are the groups of a match looked for.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::error::Error as _;
use std::rc::Rc;

use regex_automata::Input;
use regex_automata::hybrid::{LazyStateID, dfa};
use regex_automata::nfa::thompson::{self, pikevm};
use regex_automata::util::captures::Captures;
pub(crate) use regex_automata::util::syntax::Config as Flags;

use crate::error::{Error, Result};
use crate::limits::{Budget, STEP, check_program_length};

const MAX_COMPILED_SIZE: usize = 1 << 20;
const MAX_DFA_SIZE: usize = 16 << 20;
/// Reading one byte in the DFA, and in one state of the NFA.
const DFA_BYTE: usize = 64;
const NFA_BYTE: usize = 16;
/// One NFA state's share in working out a new DFA transition.
const NEW_TRANSITION: usize = 256;

/// The patterns that one run has compiled.
#[derive(Default)]
pub(crate) struct Regexes(RefCell<HashMap<PatternAndFlags, Rc<Regex>>>);

type PatternAndFlags = (String, [bool; 5]);

pub(crate) struct Regex {
    dfa: dfa::DFA,
    groups: pikevm::PikeVM,
    scratch: RefCell<Scratch>,
}

struct Scratch {
    dfa: dfa::Cache,
    groups: pikevm::Cache,
    /// The transitions taken out of match states, of which the DFA does not say whether they are new.
    taken: HashSet<(LazyStateID, Option<u8>)>,
}

impl Regexes {
    pub(crate) fn get(&self, pattern: &str, flags: Flags, budget: &Budget) -> Result<Rc<Regex>> {
        check_program_length(pattern)?;
        budget.spend(STEP + pattern.len() * 16)?;
        let switches = [
            flags.get_case_insensitive(),
            flags.get_multi_line(),
            flags.get_dot_matches_new_line(),
            flags.get_swap_greed(),
            flags.get_ignore_whitespace(),
        ];
        let key = (pattern.to_owned(), switches);
        if let Some(regex) = self.0.borrow().get(&key) {
            return Ok(regex.clone());
        }
        let regex = Rc::new(Regex::compile(pattern, flags, budget)?);
        self.0.borrow_mut().insert(key, regex.clone());
        Ok(regex)
    }
}

impl Regex {
    fn compile(pattern: &str, flags: Flags, budget: &Budget) -> Result<Self> {
        budget.spend(parsing_cost(pattern, flags))?;
        let invalid = |error: &dyn std::fmt::Display| {
            let text = error.to_string();
            let cause = text.lines().last().unwrap_or_default();
            let cause = cause.trim_start_matches("error: ");
            Error::new(format!("invalid regular expression {pattern:?}: {cause}"))
        };
        let nfa = thompson::Compiler::new()
            .syntax(flags)
            .configure(thompson::Config::new().nfa_size_limit(Some(MAX_COMPILED_SIZE)))
            .build(&with_ascii_classes(pattern))
            .map_err(|error| match (error.size_limit(), error.source()) {
                (Some(_), _) => Error::limit("1 MiB for a compiled regular expression"),
                (None, Some(cause)) => invalid(&cause),
                (None, None) => invalid(&error),
            })?;
        let slots = nfa.states().len() * nfa.group_info().slot_len();
        budget.spend(nfa.memory_usage() * 64 + slots * 16)?;
        let config = dfa::Config::new()
            .cache_capacity(MAX_DFA_SIZE)
            .minimum_cache_clear_count(Some(0));
        let dfa = dfa::Builder::new()
            .configure(config)
            .build_from_nfa(nfa.clone())
            .map_err(|error| invalid(&error))?;
        let groups = pikevm::PikeVM::new_from_nfa(nfa).map_err(|error| invalid(&error))?;
        let scratch = RefCell::new(Scratch {
            dfa: dfa.create_cache(),
            groups: groups.create_cache(),
            taken: HashSet::new(),
        });
        Ok(Self {
            dfa,
            groups,
            scratch,
        })
    }

    pub(crate) fn is_match(&self, text: &[u8], budget: &Budget) -> Result<bool> {
        let end = self.match_end(&Input::new(text).earliest(true), budget)?;
        Ok(end.is_some())
    }

    /// The matches from left to right. An empty one directly after another is left out, as in Go.
    pub(crate) fn matches<'a>(
        &'a self,
        text: &'a [u8],
        budget: &'a Budget,
    ) -> impl Iterator<Item = Result<Match>> + 'a {
        let (mut from, mut last_end) = (0, None);
        let mut next = move || {
            while from <= text.len() {
                let Some(end) = self.match_end(&Input::new(text).range(from..), budget)? else {
                    break;
                };
                let found = self.groups_of(&Input::new(text).range(from..end), budget)?;
                let is_empty = found.as_ref().is_none_or(|found| found.range.is_empty());
                from = end;
                if is_empty {
                    from += 1 + text
                        .iter()
                        .skip(end + 1)
                        .take_while(|byte| is_continuation(**byte))
                        .count();
                }
                let follows_another = last_end.replace(end) == Some(end);
                if found.is_some() && !follows_another {
                    return Ok(found);
                }
            }
            from = usize::MAX;
            Ok(None)
        };
        std::iter::from_fn(move || next().transpose())
    }

    /// Where the leftmost match ends.
    fn match_end(&self, input: &Input, budget: &Budget) -> Result<Option<usize>> {
        fn full<E>(_: E) -> Error {
            Error::limit("16 MiB for searching with a regular expression")
        }
        budget.step()?;
        let Scratch {
            dfa: cache, taken, ..
        } = &mut *self.scratch.borrow_mut();
        let new_transition = STEP + self.dfa.get_nfa().states().len() * NEW_TRANSITION;
        let mut state = self.dfa.start_state_forward(cache, input).map_err(full)?;
        let mut end = None;
        // The DFA shows a match one byte late, so the end of the text is a step too.
        for at in input.start()..=input.end() {
            let byte = input.haystack().get(at).copied();
            let cost = match byte.filter(|_| !state.is_tagged()) {
                Some(byte)
                    if self
                        .dfa
                        .next_state_untagged(cache, state, byte)
                        .is_unknown() =>
                {
                    new_transition
                }
                Some(_) => DFA_BYTE,
                None if taken.insert((state, byte)) => new_transition,
                None => 4 * DFA_BYTE,
            };
            budget.spend(cost)?;
            state = match byte {
                Some(byte) => self.dfa.next_state(cache, state, byte),
                None => self.dfa.next_eoi_state(cache, state),
            }
            .map_err(full)?;
            if state.is_match() {
                end = Some(at);
            }
            if state.is_dead() || end.is_some() && input.get_earliest() {
                break;
            }
        }
        Ok(end)
    }

    fn groups_of(&self, input: &Input, budget: &Budget) -> Result<Option<Match>> {
        let nfa = self.groups.get_nfa();
        let per_byte = nfa.states().len() * (NFA_BYTE + nfa.group_info().slot_len());
        budget.spend(STEP + (input.get_span().len() + 1).saturating_mul(per_byte))?;
        let mut groups = self.groups.create_captures();
        self.groups
            .search(&mut self.scratch.borrow_mut().groups, input, &mut groups);
        let range = groups.get_match().map(|found| found.range());
        Ok(range.map(|range| Match { range, groups }))
    }
}

pub(crate) struct Match {
    pub(crate) range: std::ops::Range<usize>,
    pub(crate) groups: Captures,
}

/// Whether the byte is in the middle of a UTF-8 character.
pub(crate) fn is_continuation(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

/// An upper bound from the text alone, since parsing cannot be interrupted.
fn parsing_cost(pattern: &str, flags: Flags) -> usize {
    let count =
        |parts: &[&str]| -> usize { parts.iter().map(|part| pattern.matches(part).count()).sum() };
    let sets_i = |group: &str| {
        let mut letters = group.chars().take_while(char::is_ascii_alphabetic);
        letters.any(|letter| letter == 'i')
    };
    let ignores_case = flags.get_case_insensitive() || pattern.split("(?").skip(1).any(sets_i);
    let properties = count(&[r"\p", r"\P"]);
    let is_wide = !pattern.is_ascii()
        || properties + count(&[r"\x", r"\u", r"\U", r"\D", r"\S", r"\W", "[^", "[:^"]) > 0;
    // Ignoring case visits every character of a class, which can be all of Unicode.
    let folded_classes = match ignores_case && is_wide {
        true => properties + count(&["[", "&&", "--", "~~"]),
        false => 0,
    };
    (400 + pattern.len() * 2 + properties * 500 + folded_classes * 10_000) * STEP
        + pattern.len().pow(2)
}

/// In Go `\d`, `\s`, `\w` and `\b` know only ASCII. That also keeps their automata small.
fn with_ascii_classes(pattern: &str) -> String {
    let mut out = String::with_capacity(pattern.len());
    let mut chars = pattern.chars();
    while let Some(character) = chars.next() {
        if character != '\\' {
            out.push(character);
            continue;
        }
        match chars.next() {
            Some('d') => out.push_str("[[:digit:]]"),
            Some('D') => out.push_str("[[:^digit:]]"),
            Some('s') => out.push_str("[[:space:]]"),
            Some('S') => out.push_str("[[:^space:]]"),
            Some('w') => out.push_str("[[:word:]]"),
            Some('W') => out.push_str("[[:^word:]]"),
            Some(boundary @ ('b' | 'B' | '<' | '>')) => {
                out.push_str(&format!(r"(?-u:\{boundary})"))
            }
            other => out.extend(['\\'].into_iter().chain(other)),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded(300))]

        #[test]
        fn the_search_agrees_with_the_regex_crate(
            pattern in r"((a|b|é|\.|\[\^a\]|\(a\|ab\)|\(b\*\)|\\d)(\*|\+|\?|\*\?)?|\||\^|\$){0,5}",
            text in "[abé1 ]{0,8}",
        ) {
            let (budget, theirs) = (Budget::default(), regex::Regex::new(&pattern).unwrap());
            let ours = Regexes::default().get(&pattern, Flags::new(), &budget).unwrap();
            let found: Vec<Vec<_>> = ours
                .matches(text.as_bytes(), &budget)
                .map(|found| found.unwrap().groups.iter().map(|span| Some(span?.range())).collect())
                .collect();
            let expected: Vec<Vec<_>> = theirs
                .captures_iter(&text)
                .map(|groups| groups.iter().map(|span| Some(span?.range())).collect())
                .collect();
            assert_eq!(found, expected, "{pattern} in {text}");
            assert_eq!(ours.is_match(text.as_bytes(), &budget), Ok(theirs.is_match(&text)));
        }
    }
}
