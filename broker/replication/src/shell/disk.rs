//! The threads that write and sync. Each takes all that waits for one log, and syncs once.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::thread::JoinHandle;

use guichet_log::{Log, LogReader};
use guichet_model::{LogId, ReplicaId};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::HostRef;
use crate::io::{DiskJob, Input};

/// A sync mostly waits, so this follows the disk's queue depth rather than the number of cores.
const THREADS: usize = 8;

pub struct Disks {
    shared: Arc<Shared>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    work_arrived: Condvar,
    writer_returned: Condvar,
}

#[derive(Default)]
struct State {
    slots: HashMap<LogId, Slot>,
    /// Logs that have jobs and whose writer is free, in the order of their arrival.
    due: VecDeque<LogId>,
    closed: bool,
}

struct Slot {
    replica: ReplicaId,
    reader: LogReader,
    /// `None` while a thread has it.
    writer: Option<Log>,
    jobs: Vec<DiskJob>,
}

impl Disks {
    pub(super) fn start(host: HostRef) -> Self {
        let shared = Arc::new(Shared::default());
        let spawn = |_| {
            let (shared, host) = (Arc::clone(&shared), host.clone());
            let thread = std::thread::Builder::new().name("disk".into());
            thread.spawn(move || shared.work(&host)).expect("a few threads can be started")
        };
        Self { threads: Mutex::new((0..THREADS).map(spawn).collect()), shared }
    }

    pub fn attach(&self, log: LogId, replica: ReplicaId, writer: Log) {
        let slot =
            Slot { replica, reader: writer.reader(), writer: Some(writer), jobs: Vec::new() };
        self.shared.state.lock().slots.insert(log, slot);
    }

    /// Drops a stopped replica's writer and jobs. Blocks while a thread is still using its files.
    pub fn detach(&self, log: LogId) {
        let mut state = self.shared.state.lock();
        let in_use = |state: &mut State| {
            state.slots.get_mut(&log).is_some_and(|slot| {
                slot.jobs.clear();
                slot.writer.is_none()
            })
        };
        self.shared.writer_returned.wait_while(&mut state, in_use);
        state.slots.remove(&log);
    }

    /// The log's replica on this disk, and a way to read it.
    pub fn reader(&self, log: LogId) -> Option<(ReplicaId, LogReader)> {
        self.shared.state.lock().slots.get(&log).map(|slot| (slot.replica, slot.reader.clone()))
    }

    pub(super) fn submit(&self, log: LogId, job: DiskJob) {
        let mut state = self.shared.state.lock();
        let Some(slot) = state.slots.get_mut(&log) else { return };
        slot.jobs.push(job);
        if slot.jobs.len() == 1 && slot.writer.is_some() {
            state.due.push_back(log);
            self.shared.work_arrived.notify_one();
        }
    }

    /// Finishes the jobs that were submitted, and closes every log. Blocks.
    pub fn close(&self) {
        self.shared.state.lock().closed = true;
        self.shared.work_arrived.notify_all();
        for thread in self.threads.lock().drain(..) {
            thread.join().expect("a disk thread does not panic");
        }
        self.shared.state.lock().slots.clear();
    }
}

impl Shared {
    fn work(&self, host: &HostRef) {
        let mut state = self.state.lock();
        loop {
            self.work_arrived.wait_while(&mut state, |state| state.due.is_empty() && !state.closed);
            let Some(log) = state.due.pop_front() else { return };
            let Some(slot) = state.slots.get_mut(&log) else { continue };
            let Some(mut writer) = slot.writer.take() else { continue };
            let (replica, jobs) = (slot.replica, std::mem::take(&mut slot.jobs));

            // Reported while the writer is still taken, so that reports keep their order, and so
            // that the write which this one sets off stays on this thread.
            MutexGuard::unlocked(&mut state, || {
                let synced = run_jobs(&mut writer, jobs).unwrap_or_else(|error| {
                    // After a failed write or sync the page cache cannot be trusted. Only a restart,
                    // which reads back what is really stored, makes this broker safe to use again.
                    tracing::error!(%log, "stopping, because the disk failed: {error}");
                    std::process::exit(1)
                });
                let first_index = writer.reader().first_index();
                host.deliver(Input::DiskDone { log, replica, synced, first_index });
            });

            let slot = state.slots.get_mut(&log).expect("a slot stays until its writer is back");
            slot.writer = Some(writer);
            if !slot.jobs.is_empty() {
                state.due.push_back(log);
            }
            self.writer_returned.notify_all();
        }
    }
}

/// Returns the number of the last write, once all of them are synced.
pub fn run_jobs(writer: &mut Log, jobs: Vec<DiskJob>) -> Result<Option<u64>, guichet_log::Error> {
    let mut last_write = None;
    let mut unsynced = false;
    for job in jobs {
        match job {
            DiskJob::Write { number, vote, snapshot, entries } => {
                if let Some(vote) = vote {
                    writer.save_vote(vote)?;
                }
                if let Some(snapshot) = snapshot {
                    writer.install(snapshot)?;
                }
                if !entries.is_empty() {
                    writer.append(&entries)?;
                    unsynced = true;
                }
                last_write = Some(number);
            }
            DiskJob::NoteCommit(index) => writer.note_commit(index)?,
            DiskJob::Checkpoint(checkpoint) => writer.save_checkpoint(&checkpoint)?,
            DiskJob::Run(task) => {
                if std::mem::take(&mut unsynced) {
                    writer.sync()?;
                }
                task(writer)?;
            }
        }
    }
    if unsynced {
        writer.sync()?;
    }
    Ok(last_write)
}
