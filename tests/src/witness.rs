//! The outside world of `witnessed.py`. Unlike the job's log, what it has heard is never rolled back.

use std::{
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::Duration,
};

use parking_lot::Mutex;

use crate::{Deployment, JobHandle, until};

#[derive(Default)]
struct Record {
    /// Each with the token of the run that said it.
    heard: Vec<(String, String)>,
    stop: bool,
}

pub struct Witness {
    port: u16,
    record: Arc<Mutex<Record>>,
}

impl Witness {
    /// Where a job finds the machine's loopback.
    pub const HOST: &str = "198.18.0.2";

    /// Starts the job, and returns once it runs.
    pub fn watch<'a>(deployment: &'a Deployment, options: &[&str], mib: u32) -> (Self, JobHandle<'a>) {
        let listener = TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
        let witness = Self { port: listener.local_addr().expect("it is bound").port(), record: Arc::default() };
        let record = Arc::downgrade(&witness.record);
        thread::spawn(move || {
            for mut job in listener.incoming().flatten() {
                let (Some(record), mut line) = (record.upgrade(), String::new()) else { return };
                // A job that is frozen or gone in mid-sentence must not hold up the next.
                let _ = job
                    .set_read_timeout(Some(Duration::from_millis(500)))
                    .and_then(|()| BufReader::new(&job).read_line(&mut line));
                if let Some((token, message)) = line.strip_suffix('\n').and_then(|line| line.split_once(' ')) {
                    let mut record = record.lock();
                    record.heard.push((token.into(), message.into()));
                    let _ = job.write_all(if record.stop { b"s" } else { b"g" });
                }
            }
        });
        deployment.set("allow_machine_ports=true");
        let command = ["python3", "witnessed.py", Self::HOST, &witness.port.to_string(), "--mib", &mib.to_string()];
        let job = deployment.submit_file("witnessed.py", options, &command);
        job.await_output("step 2");
        (witness, job)
    }

    pub fn steps(&self) -> Vec<u64> {
        self.record.lock().heard.iter().filter_map(|(_, message)| message.parse().ok()).collect()
    }

    /// How often the job has started from the beginning.
    pub fn runs(&self) -> usize {
        self.record.lock().heard.chunk_by(|a, b| a.0 == b.0).count()
    }

    /// How often the steps went backwards. Two copies running at once would show as many.
    pub fn rollbacks(&self) -> usize {
        self.steps().windows(2).filter(|pair| pair[1] < pair[0]).count()
    }

    pub fn await_progress(&self) {
        let heard = self.steps().len();
        until("the job to take more steps", || self.steps().len() >= heard + 5);
    }

    pub fn release(&self) {
        self.record.lock().stop = true;
    }

    pub fn has_seen_the_end(&self) -> bool {
        self.record.lock().heard.iter().any(|(_, message)| message == "end")
    }

    /// Lets the job end, and checks that its memory, files and log were right throughout.
    #[track_caller]
    pub fn conclude(&self, job: &JobHandle<'_>) {
        self.release();
        let log = job.await_success();
        let token = self.record.lock().heard.last().map(|(token, _)| format!("token {token}\n")).unwrap_or_default();
        let steps: String =
            (0..=self.steps().last().copied().unwrap_or(0)).map(|step| format!("step {step}\n")).collect();
        assert_eq!(log, format!("{token}{steps}{token}"));
        assert!(self.has_seen_the_end() && self.record.lock().heard.iter().all(|(_, message)| message != "wrong"));
    }

    /// Also checks that it ran once, and never went back.
    #[track_caller]
    pub fn conclude_without_loss(&self, job: &JobHandle<'_>) {
        self.conclude(job);
        assert_eq!((self.runs(), self.rollbacks(), job.count("work.lost")), (1, 0, 0), "{:?}", self.steps());
    }
}

impl Drop for Witness {
    /// Wakes the listening thread, so that it ends.
    fn drop(&mut self) {
        self.record = Arc::default();
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
