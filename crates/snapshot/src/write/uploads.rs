//! Writes packs in the background, from a bounded pool of buffers.

use std::{
    sync::Arc,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use crossbeam_channel::Sender;
use parking_lot::{Condvar, Mutex};

use crate::{Error, Result, buffer::Buffer, store::Store};

pub const PACK: usize = 8 << 20;
/// Packs that can wait for the store. They let a frozen job go on before a burst of changes is written.
const QUEUE: usize = 12;

pub struct Uploads {
    queue: Option<Sender<(String, Buffer, usize)>>,
    threads: Vec<JoinHandle<()>>,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
struct State {
    spare: Vec<Buffer>,
    may_allocate: usize,
    in_flight: usize,
    busy_since: Option<Instant>,
    busy: Duration,
    bytes: u64,
    failure: Option<String>,
}

impl Uploads {
    pub fn start(store: &Arc<dyn Store>, workers: usize) -> Self {
        let state = State { may_allocate: workers + store.parallelism().max(QUEUE), ..State::default() };
        let shared = Arc::new((Mutex::new(state), Condvar::new()));
        let (queue, packs) = crossbeam_channel::unbounded::<(String, Buffer, usize)>();
        let spawn = |_| {
            let (store, shared, packs) = (store.clone(), shared.clone(), packs.clone());
            std::thread::spawn(move || {
                for (key, buffer, len) in packs {
                    let wanted = shared.0.lock().failure.is_none();
                    let result = if wanted { store.put(&key, &buffer[..len]) } else { Ok(()) };
                    shared.0.lock().complete(buffer, len, result);
                    shared.1.notify_all();
                }
            })
        };
        Self { queue: Some(queue), threads: (0..store.parallelism()).map(spawn).collect(), shared }
    }

    /// Waits while every buffer is in use: this is how a slow store slows the session down.
    pub fn buffer(&self) -> Result<Buffer> {
        let mut state = self.shared.0.lock();
        self.shared.1.wait_while(&mut state, |state| state.spare.is_empty() && state.may_allocate == 0);
        state.check()?;
        state.spare.pop().map_or_else(
            || {
                state.may_allocate -= 1;
                Buffer::new(PACK)
            },
            Ok,
        )
    }

    /// Whether packs are made faster than they are written.
    pub fn is_behind(&self) -> bool {
        self.shared.0.lock().in_flight > QUEUE / 2
    }

    pub fn send(&self, key: String, buffer: Buffer, len: usize) {
        let mut state = self.shared.0.lock();
        state.in_flight += 1;
        state.busy_since.get_or_insert_with(Instant::now);
        self.queue
            .as_ref()
            .and_then(|queue| queue.send((key, buffer, len)).ok())
            .expect("the threads outlive the queue");
    }

    /// Waits until every pack sent is durable. Returns the bytes written so far, and how long the store was busy.
    pub fn finish(&self, store: &dyn Store) -> Result<(u64, Duration)> {
        let mut state = self.shared.0.lock();
        self.shared.1.wait_while(&mut state, |state| state.in_flight > 0);
        state.check()?;
        let started = Instant::now();
        // A second sync could succeed though the first has lost data.
        store.sync().inspect_err(|error| state.failure = Some(error.to_string()))?;
        state.busy += started.elapsed();
        Ok((state.bytes, state.busy))
    }

    /// Drops the packs that still wait, and lets those being written end.
    pub fn abandon(&mut self) {
        self.shared.0.lock().failure.get_or_insert_with(|| "the session has ended".into());
        self.queue = None;
        for thread in self.threads.drain(..) {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
    }
}

impl State {
    fn complete(&mut self, buffer: Buffer, len: usize, result: Result<()>) {
        match result {
            Ok(()) => self.bytes += len as u64,
            Err(Error::Store(cause)) => self.failure = Some(cause),
            Err(other) => self.failure = Some(other.to_string()),
        }
        self.spare.push(buffer);
        self.in_flight -= 1;
        if let Some(since) = self.busy_since.take_if(|_| self.in_flight == 0) {
            self.busy += since.elapsed();
        }
    }

    fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), |cause| Err(Error::Store(cause)))
    }
}
