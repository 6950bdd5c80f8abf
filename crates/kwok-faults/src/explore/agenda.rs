//! Which faults to try, and in what order.

use std::collections::HashMap;

use rand::Rng;
use rand::seq::IndexedRandom;

use super::fault::{Fault, Write};

/// Every fault on its own. The families take turns, and in each the first write of a verb and kind
/// comes before the others, so that a short budget tries a little of everything.
pub(super) fn singles(writes: &[Write], last_step: usize) -> Vec<Fault> {
    let mut seen: HashMap<_, usize> = HashMap::new();
    let rank = |write: &Write| {
        let rank = seen
            .entry((write.verb.clone(), write.target.clone()))
            .or_default();
        *rank += 1;
        (*rank, write.clone())
    };
    let mut ranked: Vec<(usize, Write)> = writes.iter().map(rank).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    let writes = || ranked.iter().map(|(_, write)| write.clone());
    let hidden = (1..=last_step)
        .map(Fault::Hide)
        .chain((1..last_step).map(Fault::HideBoth));
    let at_distance = |back| {
        (back + 1..=last_step).rev().map(move |step| Fault::Stale {
            step,
            view: step - back,
        })
    };
    let stale = (1..last_step).flat_map(at_distance);
    let families: [Vec<Fault>; 4] = [
        writes().map(Fault::Kill).collect(),
        writes().map(Fault::Lose).collect(),
        hidden.chain(writes().map(Fault::HideAfter)).collect(),
        stale.chain((1..=last_step).map(Fault::Restart)).collect(),
    ];
    let turns = families.iter().map(Vec::len).max().unwrap_or_default();
    let turn = |turn: usize| {
        families
            .iter()
            .filter_map(move |family| family.get(turn).cloned())
    };
    (0..turns).flat_map(turn).collect()
}

/// Several of the faults that did no harm on their own.
pub(super) fn combination(harmless: &[Fault], random: &mut impl Rng) -> Vec<Fault> {
    let (blinding, others): (Vec<Fault>, Vec<Fault>) =
        harmless.iter().cloned().partition(Fault::blinds);
    let mut chosen: Vec<Fault> = others.choose_multiple(random, 3).cloned().collect();
    chosen.extend(blinding.choose(random).cloned());
    chosen
}
