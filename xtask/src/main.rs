//! Project chores: tests, benchmarks, images and generated pages.

mod bench;
mod cargo;
mod check;
mod debian;
mod dist;
mod image;
mod matrix;
mod test;
mod tools;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Get the real components and run every test
    Test(test::Args),
    /// Check dependencies, workflows, other platforms, and that code written against the release still compiles
    Check,
    /// Run the main job on each supported Kubernetes and etcd
    Matrix(matrix::Args),
    /// Build the `kwok` image and the all-in-one cluster image
    Image(image::Args),
    /// Write everything that a release holds to target/dist
    Dist(dist::Args),
    /// Measure speed and scale on release builds, against the targets
    Bench(bench::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Test(args) => test::run(args),
        Task::Check => check::run(),
        Task::Image(args) => image::run(args),
        Task::Dist(args) => dist::run(args),
        Task::Bench(args) => bench::run(args),
        Task::Matrix(args) => matrix::run(args),
    }
}
