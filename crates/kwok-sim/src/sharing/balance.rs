//! Works out who gives how many nodes to whom. Every instance comes to the same answer.

/// Loads may differ by a twentieth of a share, so that nodes do not move whenever one comes or goes.
const SLACK_DIVISOR: usize = 20;

/// What the instance at `giver` is to hand to each of the others, by their positions in `loads`.
pub(super) fn transfers(loads: &[usize], giver: usize) -> Vec<(usize, usize)> {
    let mut by_load: Vec<usize> = (0..loads.len()).collect();
    by_load.sort_by_key(|&index| std::cmp::Reverse(loads[index]));
    let [most, .., least] = by_load[..] else {
        return Vec::new();
    };
    let total: usize = loads.iter().sum();
    let (share, left_over) = (total / loads.len(), total % loads.len());
    if loads[most] - loads[least] <= (share / SLACK_DIVISOR).max(1) {
        return Vec::new();
    }
    let (mut spare, mut wanted) = (Vec::new(), Vec::new());
    for (rank, &index) in by_load.iter().enumerate() {
        let due = share + usize::from(rank < left_over);
        spare.push((index, loads[index].saturating_sub(due)));
        wanted.push((index, due.saturating_sub(loads[index])));
    }
    let mut ours = Vec::new();
    for (from, mut count) in spare {
        for (to, room) in &mut wanted {
            let moved = count.min(*room);
            (count, *room) = (count - moved, *room - moved);
            if from == giver && moved > 0 {
                ours.push((*to, moved));
            }
        }
    }
    ours
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(loads: &[usize]) -> Vec<usize> {
        let mut after = loads.to_vec();
        for giver in 0..loads.len() {
            for (to, count) in transfers(loads, giver) {
                after[giver] -= count;
                after[to] += count;
            }
        }
        after
    }

    #[test]
    fn one_round_evens_the_loads_and_small_differences_stay() {
        assert_eq!(after(&[300, 0, 0]), [100, 100, 100]);
        assert_eq!(after(&[0, 151, 0, 150]), [75, 76, 75, 75]);
        assert_eq!(after(&[0, 2, 0]), [1, 1, 0]);
        for even_enough in [&[7][..], &[1, 0], &[103, 98, 99], &[0, 0]] {
            assert_eq!(after(even_enough), even_enough);
        }
    }
}
