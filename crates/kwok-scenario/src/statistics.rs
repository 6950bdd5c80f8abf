//! Means, percentiles and confidence intervals.

/// 0 for no values.
pub(crate) fn mean(values: &[f64]) -> f64 {
    ratio(values.iter().sum(), values.len() as f64)
}

/// 0 for a share of nothing.
pub(crate) fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// The least of `sorted` that this share of them does not exceed.
pub(crate) fn percentile(sorted: &[f64], share: f64) -> f64 {
    let rank = (share * sorted.len() as f64 - 1e-9).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or(0.0)
}

/// Half the width of the 95% confidence interval of the mean; 0 for one value.
pub(crate) fn margin(values: &[f64]) -> f64 {
    if values.len() < 2 {
        return 0.0;
    }
    let (count, mean) = (values.len() as f64, mean(values));
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    student(values.len() - 1) * (squares / (count - 1.0) / count).sqrt()
}

/// The 97.5th percentile of Student's t distribution.
fn student(freedom: usize) -> f64 {
    const SMALL: [f64; 9] = [
        12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262,
    ];
    let n = freedom as f64;
    // Fisher's expansion around the normal distribution.
    let large = 1.959_964 + 2.372_272 / n + 2.822_499 / n.powi(2) + 2.555_850 / n.powi(3);
    SMALL.get(freedom - 1).copied().unwrap_or(large)
}

/// To a millionth, which keeps the noise of arithmetic out of files.
pub(crate) fn rounded(value: f64) -> f64 {
    (value * 1e6).round() / 1e6 + 0.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let twenty: Vec<f64> = (1..=20).map(f64::from).collect();
        let found = [0.0, 0.5, 0.95, 0.96, 1.0].map(|share| percentile(&twenty, share));
        assert_eq!(found, [1.0, 10.0, 19.0, 20.0, 20.0]);
    }

    #[test]
    fn intervals_follow_the_tables_of_t() {
        for (freedom, t) in [(10, 2.228), (20, 2.086), (60, 2.000)] {
            assert!((student(freedom) - t).abs() < 0.001, "{freedom}");
        }
        assert!((margin(&[1.0, 2.0, 3.0]) - 2.484).abs() < 0.001);
    }
}
