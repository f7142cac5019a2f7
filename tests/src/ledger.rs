//! The outside world of `ledgered.py`: it judges tasks by what they tell it themselves, and not by opcenter's records.
//!
//! Each message trades a ticket for the next. A task that was rolled back shows one that has been traded before.
//! One that was never traded, and is not the newest, was held by a copy that was alive while another was heard.

use std::{
    collections::{HashMap, HashSet},
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::Duration,
};

use parking_lot::Mutex;

use crate::{Deployment, JobHandle, Witness, until};

/// What one task does.
#[derive(Clone, Copy)]
pub struct Work {
    pub steps: u32,
    /// Of arithmetic in each step. Five million take Python about a second.
    pub rounds: u32,
    pub mib: u32,
}

impl Work {
    pub const LIGHT: Self = Self { steps: 2, rounds: 1000, mib: 1 };

    fn output(self, index: u32, token: &str) -> String {
        let next = |value: u64, _| value.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let result = (0..self.steps * self.rounds).fold(u64::from(index), next);
        let steps: String = (0..self.steps).map(|step| format!("step {step}\n")).collect();
        format!("token {token}\n{steps}result {result}\ntoken {token}\n")
    }
}

/// All that has been heard of one index.
#[derive(Clone, Debug, Default)]
pub struct Account {
    pub messages: u64,
    /// A token for each start from the beginning.
    pub runs: Vec<String>,
    pub overlaps: u32,
    /// The token of the last run to say that it has ended.
    pub ended_as: Option<String>,
    traded: HashSet<u64>,
}

impl Account {
    /// Returns the next ticket.
    fn hear(&mut self, token: &str, ticket: u64, what: &str) -> u64 {
        let is_untraded = self.traded.insert(ticket) && ticket != 0;
        self.overlaps += u32::from(is_untraded && ticket != self.messages);
        if !self.runs.iter().any(|run| run == token) {
            self.runs.push(token.into());
        }
        self.ended_as = (what == "end").then(|| token.into()).or(self.ended_as.take());
        self.messages += 1;
        self.messages
    }
}

#[derive(Default)]
struct Books {
    accounts: HashMap<(String, u32), Account>,
    work: HashMap<String, Work>,
    is_holding: bool,
}

impl Books {
    fn answer(&mut self, line: &str) -> Option<String> {
        let [job, index, token, ticket, what] = line.strip_suffix('\n')?.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let account = self.accounts.entry((job.into(), index.parse().ok()?)).or_default();
        let next = account.hear(token, ticket.parse().ok()?, what);
        Some(format!("{next} {}", if self.is_holding { "wait" } else { "go" }))
    }
}

pub struct Ledger {
    pub port: u16,
    books: Arc<Mutex<Books>>,
}

impl Ledger {
    /// Tasks do their work and then wait, until [`Ledger::release`].
    pub fn holding(deployment: &Deployment) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
        let ledger = Self { port: listener.local_addr().expect("it is bound").port(), books: Arc::default() };
        let books = Arc::downgrade(&ledger.books);
        thread::spawn(move || {
            for mut task in listener.incoming().flatten() {
                let Some(books) = books.upgrade() else { return };
                // A task that is frozen in mid-sentence must hold up no other.
                thread::spawn(move || {
                    let mut line = String::new();
                    task.set_read_timeout(Some(Duration::from_secs(5)))?;
                    BufReader::new(&task).read_line(&mut line)?;
                    let answer = books.lock().answer(&line);
                    task.write_all(answer.unwrap_or_default().as_bytes())
                });
            }
        });
        deployment.set("allow_machine_ports=true");
        ledger.hold();
        ledger
    }

    pub fn hold(&self) {
        self.books.lock().is_holding = true;
    }

    pub fn release(&self) {
        self.books.lock().is_holding = false;
    }

    /// `options` are separated by spaces.
    #[track_caller]
    pub fn submit<'a>(&self, deployment: &'a Deployment, options: &str, work: Work) -> JobHandle<'a> {
        let Work { steps, rounds, mib } = work;
        let command = format!("python3 -S ledgered.py {} {} {steps} {rounds} {mib}", Witness::HOST, self.port);
        let options: Vec<&str> = ["--memory", "128M"].into_iter().chain(options.split_whitespace()).collect();
        let job = deployment.submit_file("ledgered.py", &options, &command.split(' ').collect::<Vec<_>>());
        self.books.lock().work.insert(job.id.clone(), work);
        job
    }

    pub fn account(&self, job: &JobHandle<'_>, index: u32) -> Account {
        self.books.lock().accounts.get(&(job.id.clone(), index)).cloned().unwrap_or_default()
    }

    /// How many of the job's indices have been heard from.
    pub fn started(&self, job: &JobHandle<'_>) -> usize {
        self.books.lock().accounts.keys().filter(|(id, _)| *id == job.id).count()
    }

    #[track_caller]
    pub fn await_started(&self, job: &JobHandle<'_>, tasks: usize) {
        job.await_with(&format!("{tasks} tasks to start"), |_| (self.started(job) >= tasks).then_some(()));
        // A task can be heard here before opcenter knows that it runs.
        job.await_event("task.started", tasks);
    }

    /// Each is a tenth of a second or more after the last.
    pub fn await_messages(&self, job: &JobHandle<'_>, index: u32, more: u64) {
        let before = self.account(job, index).messages;
        until("the task to be heard again", || self.account(job, index).messages >= before + more);
    }

    /// Checks that every index has run alone, and has exactly one result, which is right.
    /// Returns the indices that have started from the beginning more than once.
    #[track_caller]
    pub fn audit(&self, job: &JobHandle<'_>) -> Vec<u32> {
        job.await_success();
        let (tasks, work) = (job.show().spec.array.unwrap_or(1), self.books.lock().work[&job.id]);
        assert_eq!(self.started(job), tasks as usize, "indices were skipped, or made up");
        let check = |index: &u32| {
            let account = self.account(job, *index);
            assert_eq!(account.overlaps, 0, "task {index} of {} has run twice at once", job.id);
            let expected = account.ended_as.map(|token| work.output(*index, &token));
            assert_eq!(Some(job.afloat("logs", &["--task", &index.to_string()])), expected, "task {index}");
            account.runs.len() > 1
        };
        (0..tasks).filter(check).collect()
    }

    /// Also lets the job end, and checks that no task has started over.
    #[track_caller]
    pub fn conclude(&self, job: &JobHandle<'_>) {
        self.release();
        assert_eq!(self.audit(job), [0; 0], "these tasks have started over");
    }
}

impl Drop for Ledger {
    /// Wakes the listening thread, so that it ends.
    fn drop(&mut self) {
        self.books = Arc::default();
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

#[cfg(test)]
mod tests {
    fn overlaps(tickets: &[u64]) -> u32 {
        let mut account = super::Account::default();
        for ticket in tickets {
            account.hear("t", *ticket, "step");
        }
        account.overlaps
    }

    #[test]
    fn a_rollback_or_a_lost_reply_is_no_overlap_and_two_copies_are() {
        assert_eq!([overlaps(&[0, 1, 2, 1, 4]), overlaps(&[0, 1, 1, 3]), overlaps(&[0, 1, 0, 3])], [0; 3]);
        assert_eq!([overlaps(&[0, 1, 1, 2]), overlaps(&[0, 0, 1])], [1; 2]);
    }
}
