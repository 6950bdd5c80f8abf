//! A level over time, in a fixed amount of memory.

/// The integral of a level in buckets of time, which double in width as the run grows.
#[derive(Clone, Debug)]
pub(super) struct Series {
    most_buckets: usize,
    width: f64,
    sums: Vec<f32>,
    level: f64,
    since: f64,
}

impl Series {
    pub(super) fn new(most_buckets: usize) -> Self {
        Self {
            most_buckets,
            width: 0.125,
            sums: Vec::new(),
            level: 0.0,
            since: 0.0,
        }
    }

    pub(super) fn set(&mut self, at: f64, level: f64) {
        if level != self.level {
            self.extend_to(at);
            self.level = level;
        }
    }

    fn extend_to(&mut self, at: f64) {
        while at > self.width * self.most_buckets as f64 {
            self.sums = self.sums.chunks(2).map(|pair| pair.iter().sum()).collect();
            self.width *= 2.0;
        }
        if self.level != 0.0 && at > self.since {
            let buckets = (self.since / self.width) as usize..(at / self.width).ceil() as usize;
            self.sums.resize(buckets.end.max(self.sums.len()), 0.0);
            for bucket in buckets {
                let begins = bucket as f64 * self.width;
                let covered = at.min(begins + self.width) - self.since.max(begins);
                self.sums[bucket] += (self.level * covered) as f32;
            }
        }
        self.since = self.since.max(at);
    }

    /// The start of each bucket up to `end`, and the mean level in it.
    pub(super) fn points(mut self, end: f64) -> Vec<(f64, f64)> {
        self.extend_to(end);
        self.sums.resize((end / self.width).ceil() as usize, 0.0);
        let point = |(bucket, sum): (usize, &f32)| {
            let begins = bucket as f64 * self.width;
            (begins, f64::from(*sum) / self.width.min(end - begins))
        };
        self.sums.iter().enumerate().map(point).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_widen_and_keep_the_means() {
        let mut series = Series::new(4);
        for (at, level) in [(0.0, 2.0), (1.0, 4.0), (2.0, 0.0), (5.0, 1.0)] {
            series.set(at, level);
        }
        assert_eq!(
            series.points(7.0),
            [(0.0, 3.0), (2.0, 0.0), (4.0, 0.5), (6.0, 1.0)]
        );
    }
}
