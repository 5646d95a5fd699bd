use crate::support::Sandbox;

#[test]
fn the_demo_accounts_for_every_job_through_a_failover() {
    let sandbox = Sandbox::new();
    let printed = sandbox.run("demo").ok();
    let count = |name: &str| -> usize {
        let line = printed.lines().find_map(|line| line.strip_prefix(name)).expect(name);
        line.trim().parse().unwrap()
    };
    assert!(printed.contains("stopped broker"), "{printed}");
    let names =
        ["jobs confirmed to the producer", "accepted", "moved to the dead-letter topic", "lost"];
    assert_eq!(names.map(count), [3000, 2999, 1, 0]);
    assert_eq!(count("delivered after a confirmed accept"), 0);
    // A try that the failover cuts short is not counted against the limit of five.
    assert!((5..=6).contains(&count("tries of the failing job")), "{printed}");
    assert_eq!(sandbox.temporary_files(), 0);
}
