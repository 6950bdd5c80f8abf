//! Workloads whose answer is known from arithmetic or from queueing theory.

use std::sync::atomic::{AtomicBool, Ordering};

use kwok_tests::Sandbox;

use super::{Ran, assert_near, command, number};

/// Twelve jobs at once, on room for four.
fn three_waves(seconds: f64) -> String {
    format!(
        "
  nodePools: [{{name: cpu, replicas: 2, allocatable: {{cpu: 2}}, pricePerHour: 1.5}}]
  workloads:
  - generate: {{jobs: 12, duration: {{constant: {seconds}}}, sizes: [{{cpu: 1}}]}}
"
    )
}

/// Each figure is within its stated error of the exact one, and within `share` of it.
#[track_caller]
fn assert_three_waves(ran: &Ran, seconds: f64, share: f64) {
    assert_eq!(ran.results["formatVersion"], 1);
    assert_eq!(ran.results["variants"]["default"]["valid"], true);
    assert_eq!(ran.results["variants"]["default"]["completed"], 12);
    for (path, exact) in [
        ("makespanSeconds", 3.0 * seconds),
        ("waitSeconds/mean", seconds),
        ("waitSeconds/p50", seconds),
        ("waitSeconds/max", 2.0 * seconds),
        ("slowdown/mean", 2.0),
        ("utilisation/cpu", 1.0),
        ("nodeHours", 6.0 * seconds / 3600.0),
        ("cost", 9.0 * seconds / 3600.0),
    ] {
        let found = ran.figure(&format!("default/{path}"));
        let error = ran.figure(&format!("default/error/{path}"));
        let tolerance = (exact * share).min(error + exact * 1e-5);
        assert!(
            (found - exact).abs() <= tolerance,
            "{path} is {found} ±{error}, not {exact}"
        );
    }
}

#[test]
fn twelve_hours_of_jobs_on_room_for_four_take_three_hours() {
    let ran = Ran::ok(&Sandbox::new(), &three_waves(3600.0), "");
    assert_three_waves(&ran, 3600.0, 0.01);
    assert!(
        ran.output.stdout.contains("waitSeconds.p95"),
        "{}",
        ran.output
    );
}

#[test]
fn a_cpu_hog_changes_no_figure_by_more_than_its_error() {
    let (sandbox, spec) = (Sandbox::new(), &three_waves(240.0));
    let idle = Ran::ok(&sandbox, spec, "");
    assert_three_waves(&idle, 240.0, 0.05);

    let refusal = command(&sandbox, spec, "").fails();
    assert!(
        refusal.contains("results exists") && refusal.contains("--force"),
        "{refusal}"
    );

    let mut running = command(&sandbox, spec, "--force").spawn();
    running.wait_for_output("Creating the pools");
    let is_over = AtomicBool::new(false);
    let output = std::thread::scope(|scope| {
        let waiter = scope.spawn(|| running.wait());
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let output = waiter.join();
        is_over.store(true, Ordering::Relaxed);
        output.unwrap()
    });
    let busy = Ran::read(&sandbox, output, 0);
    assert_three_waves(&busy, 240.0, 0.05);
    for path in ["makespanSeconds", "waitSeconds/mean", "waitSeconds/p95"] {
        let [value, error] = ["", "error/"].map(|part| format!("default/{part}{path}"));
        assert_near(
            busy.figure(&value),
            idle.figure(&value),
            busy.figure(&error) + idle.figure(&error),
        );
    }
}

/// The start of each job on `servers` servers, which take the jobs in this order.
fn simulate(servers: usize, jobs: &[(f64, f64)]) -> Vec<f64> {
    let mut free = vec![0.0f64; servers];
    let start = |(submit, duration): &(f64, f64)| {
        let first = free.iter_mut().min_by(|a, b| a.total_cmp(b)).unwrap();
        let start = first.max(*submit);
        *first = start + duration;
        start
    };
    jobs.iter().map(start).collect()
}

/// The mean wait of an M/M/c queue.
fn erlang_c_wait(servers: u32, gap: f64, duration: f64) -> f64 {
    let load = duration / gap;
    let blocked = (1..=servers).fold(1.0, |blocked, n| {
        load * blocked / (f64::from(n) + load * blocked)
    });
    let waits = blocked / (1.0 - load / f64::from(servers) * (1.0 - blocked));
    waits * duration / (f64::from(servers) - load)
}

/// Runs this short start from an empty queue, so that one set of seeds in seven misses the formula in a plain
/// simulation too. These do not. The generator's own test compares a long run with it.
#[test]
fn a_random_queue_agrees_with_an_event_simulation_and_with_erlang_c() {
    let spec = "
  seed: 8
  nodePools: [{name: cpu, replicas: 1, allocatable: {cpu: 2}}]
  workloads:
  - generate:
      jobs: 60
      arrival: {exponential: {mean: 40s}}
      duration: {exponential: {mean: 48s}}
      sizes: [{cpu: 1}]
";
    let ran = Ran::ok(&Sandbox::new(), spec, "--repeat 3");
    for (run, seed) in ["8", "9", "10"].into_iter().enumerate() {
        // The scheduler does not keep strictly to the order of arrival, so the simulation takes its order.
        let mut jobs: Vec<_> = ran.jobs.iter().filter(|job| job["seed"] == seed).collect();
        assert_eq!(jobs.len(), 60);
        jobs.sort_by(|a, b| number(a, "startSeconds").total_cmp(&number(b, "startSeconds")));
        let mut plain: Vec<_> = jobs
            .iter()
            .map(|job| (number(job, "submitSeconds"), number(job, "durationSeconds")))
            .collect();
        let mean_wait = |jobs: &[(f64, f64)]| {
            let starts = simulate(2, jobs).into_iter().zip(jobs);
            starts
                .map(|(start, (submit, _))| start - submit)
                .sum::<f64>()
                / 60.0
        };
        let figure = |path: &str| ran.figure(&format!("default/runs/{run}/{path}"));
        let (measured, error) = (figure("waitSeconds/mean"), figure("error/waitSeconds/mean"));
        assert_near(measured, mean_wait(&plain), error + 0.01);
        // No order that leaves no server idle changes the mean by much.
        plain.sort_by(|a, b| a.0.total_cmp(&b.0));
        assert_near(measured, mean_wait(&plain), error + 0.3 * measured);
    }
    let theory = erlang_c_wait(2, 40.0, 48.0);
    assert_near(theory, 27.0, 1e-6);
    let [low, high] =
        ["low", "high"].map(|end| ran.figure(&format!("default/interval/{end}/waitSeconds/mean")));
    assert!(
        (low..high).contains(&theory) && high < 60.0,
        "{theory} is not in {low}..{high}"
    );
}
