//! Fails a run whose step never ends. The simulated clock stands still then, so no other check would.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// Of real time. A step takes milliseconds.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Watchdog {
    steps: Arc<AtomicU64>,
}

impl Watchdog {
    pub fn start() -> Self {
        let steps = Arc::new(AtomicU64::new(0));
        let watched = Arc::clone(&steps);
        std::thread::spawn(move || {
            loop {
                let step = watched.load(Ordering::Relaxed);
                std::thread::sleep(PATIENCE);
                if watched.load(Ordering::Relaxed) == step {
                    println!("endless loop: step {step} does not end");
                    std::process::exit(1);
                }
            }
        });
        Self { steps }
    }

    pub fn note_step(&self) {
        self.steps.fetch_add(1, Ordering::Relaxed);
    }
}
