//! The thread that commits. Whatever has queued up while one commit was syncing shares the next.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::file::StoreFile;
use crate::{Error, Result, Tx};

/// How long a deferred change waits for a commit to share.
const DEFERRAL: Duration = Duration::from_millis(50);

/// Bounds the memory of one commit, and how long other processes wait for it.
const LARGEST_GROUP: usize = 512;

/// A change, and whoever waits to hear how it went.
trait Job: Send {
    fn apply(&mut self, tx: &mut Tx<'_>);
    fn answer(self: Box<Self>, commit: &Result<()>);
}

struct Pending<C, A, T> {
    change: Option<C>,
    outcome: Option<Result<T>>,
    answer: A,
}

impl<C, A, T> Job for Pending<C, A, T>
where
    C: FnOnce(&mut Tx<'_>) -> Result<T> + Send,
    A: FnOnce(Result<T>) + Send,
    T: Send,
{
    fn apply(&mut self, tx: &mut Tx<'_>) {
        self.outcome = self.change.take().map(|change| tx.isolated(change));
    }

    fn answer(self: Box<Self>, commit: &Result<()>) {
        match (commit, self.outcome) {
            (Err(error), _) => (self.answer)(Err(error.clone())),
            (Ok(()), Some(outcome)) => (self.answer)(outcome),
            (Ok(()), None) => unreachable!("every job of a commit is applied"),
        }
    }
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Box<dyn Job>>,
    /// When the next commit has to start.
    due: Option<Instant>,
    closing: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    sooner: Condvar,
}

pub(crate) struct Writer {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Clone, Copy)]
pub(crate) enum When {
    Now,
    Soon,
}

impl Writer {
    pub(crate) fn start(file: Arc<StoreFile>) -> Result<Self> {
        let shared = Arc::<Shared>::default();
        let (queue, path) = (shared.clone(), file.path.clone());
        let thread = std::thread::Builder::new().name("store".into()).spawn(move || {
            while let Some(mut group) = queue.next_group() {
                let commit = file.write(|tx| group.iter_mut().for_each(|job| job.apply(tx)));
                // The hook has reported a panic in one answer, and the others are still owed.
                group.into_iter().for_each(|job| _ = catch_unwind(AssertUnwindSafe(|| job.answer(&commit))));
            }
        });
        Ok(Self { shared, thread: Some(thread.map_err(|error| Error::io(&path, &error))?) })
    }

    pub(crate) fn submit<T: Send + 'static>(
        &self,
        when: When,
        change: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
        answer: impl FnOnce(Result<T>) + Send + 'static,
    ) {
        let due = match when {
            When::Now => Instant::now(),
            When::Soon => Instant::now() + DEFERRAL,
        };
        let mut queue = self.shared.queue.lock();
        queue.jobs.push_back(Box::new(Pending { change: Some(change), outcome: None, answer }));
        if queue.due.is_none_or(|planned| due < planned) {
            queue.due = Some(due);
            drop(queue);
            self.shared.sooner.notify_one();
        }
    }
}

impl Shared {
    fn next_group(&self) -> Option<Vec<Box<dyn Job>>> {
        let mut queue = self.queue.lock();
        loop {
            match queue.due {
                Some(due) if queue.closing || due <= Instant::now() => break,
                Some(due) => _ = self.sooner.wait_until(&mut queue, due),
                None if queue.closing => return None,
                None => self.sooner.wait(&mut queue),
            }
        }
        let size = queue.jobs.len().min(LARGEST_GROUP);
        let group = queue.jobs.drain(..size).collect();
        if queue.jobs.is_empty() {
            queue.due = None;
        }
        Some(group)
    }
}

impl Drop for Writer {
    /// Commits what was deferred.
    fn drop(&mut self) {
        self.shared.queue.lock().closing = true;
        self.shared.sooner.notify_one();
        // A change that owned the last handle drops it on the writer's own thread, which cannot join itself.
        if let Some(thread) = self.thread.take().filter(|thread| thread.thread().id() != std::thread::current().id()) {
            _ = thread.join();
        }
    }
}
