//! Project chores: tests, benchmarks, images and generated pages.

fn main() {}
