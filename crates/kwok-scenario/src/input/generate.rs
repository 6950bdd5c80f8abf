//! Jobs drawn from distributions. A seed gives the same jobs in every variant and on every machine.

use kwok::Result;
use kwok_api::Quantity;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::file::File;
use super::spec::{Distribution, Generator, Size};
use super::units::LONGEST;
use super::work::{HIGHEST_PRIORITY, MOST_REPLICAS, Row};

impl Distribution {
    fn draw(self, rng: &mut impl Rng) -> f64 {
        // Never 0, whose logarithm is infinite.
        let mut chance = || 1.0 - rng.random::<f64>();
        let seconds = match self {
            Self::Constant(time) => time.0,
            Self::Exponential { mean } => mean.0 * chance().ln().abs(),
            Self::Uniform { min, max } => min.0 + (max.0 - min.0) * chance(),
            Self::LogNormal { median, sigma } => {
                let radius = (-2.0 * chance().ln()).sqrt();
                median.0 * (sigma * radius * (std::f64::consts::TAU * chance()).cos()).exp()
            }
            Self::Pareto { min, max, shape } => {
                let beyond = (min.0 / max.0).powf(shape);
                min.0 / (beyond + (1.0 - beyond) * chance()).powf(shape.recip())
            }
        };
        (seconds.min(LONGEST) * 1000.0).round() / 1000.0
    }

    fn flaw(self) -> Option<&'static str> {
        match self {
            Self::Uniform { min, max } | Self::Pareto { min, max, .. } if min.0 > max.0 => {
                Some("min must not be above max")
            }
            Self::LogNormal { sigma, .. } if !(0.0..=10.0).contains(&sigma) => {
                Some("sigma must be from 0 to 10")
            }
            Self::Pareto { min, shape, .. } if min.0 == 0.0 || shape <= 0.0 => {
                Some("min and shape must be above 0")
            }
            _ => None,
        }
    }
}

impl Size {
    fn weight(&self) -> f64 {
        self.weight.unwrap_or(1.0)
    }

    fn flaw(&self) -> Option<String> {
        let mut amounts = [self.cpu, self.memory].into_iter().flatten();
        if self.weight() <= 0.0 || amounts.any(|amount| amount < Quantity::ZERO) {
            Some("the weight must be above 0, and no resource below 0".to_owned())
        } else if !(1..=MOST_REPLICAS).contains(&self.replicas.unwrap_or(1).into()) {
            Some(format!("replicas must be from 1 to {MOST_REPLICAS}"))
        } else {
            (i64::from(self.priority) > HIGHEST_PRIORITY)
                .then(|| format!("the priority must be at most {HIGHEST_PRIORITY}"))
        }
    }
}

impl Generator {
    const MOST_JOBS: u64 = 10_000_000;

    pub(super) fn check(&self, file: &File, field: &str) -> Result<()> {
        let jobs = (!(1..=Self::MOST_JOBS).contains(&self.jobs))
            .then(|| format!("jobs must be from 1 to {}", Self::MOST_JOBS));
        let mut flaws = vec![("jobs".to_owned(), jobs)];
        for (name, distribution) in [("arrival", self.arrival), ("duration", Some(self.duration))] {
            let flaw = distribution.and_then(Distribution::flaw);
            flaws.push((name.to_owned(), flaw.map(str::to_owned)));
        }
        let sizes = self.sizes.iter().enumerate();
        flaws.extend(sizes.map(|(index, size)| (format!("sizes[{index}]"), size.flaw())));
        match flaws
            .into_iter()
            .find_map(|(name, flaw)| Some((name, flaw?)))
        {
            Some((name, flaw)) => Err(file.mistake(&format!("{field}.{name}"), flaw, "correct it")),
            None => Ok(()),
        }
    }

    /// `workload` keeps the generators of one scenario from drawing the same numbers.
    pub(super) fn rows(&self, seed: u64, workload: usize) -> impl Iterator<Item = (f64, Row)> {
        // A stream for each, so that a change of the durations leaves the arrivals as they were.
        let [mut arrivals, mut durations, mut sizes] = [0, 1, 2].map(|part| {
            let mut rng = ChaCha8Rng::seed_from_u64(seed);
            rng.set_stream(workload as u64 * 3 + part);
            rng
        });
        let weights: f64 = self.sizes.iter().map(Size::weight).sum();
        let mut next = 0.0;
        (0..self.jobs).map(move |serial| {
            let time = next;
            next += self.arrival.map_or(0.0, |gap| gap.draw(&mut arrivals));
            let mut left = weights * sizes.random::<f64>();
            let size = self.sizes.iter().find(|size| {
                left -= size.weight();
                left < 0.0
            });
            let size = size.or(self.sizes.last()).cloned().unwrap_or_default();
            let row = Row {
                name: format!("w{workload}-job-{serial}"),
                duration: self.duration.draw(&mut durations),
                cpu: size.cpu.unwrap_or_default(),
                memory: size.memory.unwrap_or_default(),
                gpu: size.gpu,
                replicas: size.replicas.unwrap_or(1),
                priority: size.priority,
                ..Row::default()
            };
            (time, row)
        })
    }
}
