//! Stands between an agent and a server on loopback, to slow the server's replies, make it hang or cut it off.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use parking_lot::Mutex;

/// More than a page fault asks for. So a slowed relay holds up the prefetch, and not the job.
const PROMPT: usize = 512 << 10;

#[derive(Clone, Copy, Default)]
struct Conditions {
    /// For each connection, once a reply has passed [`PROMPT`].
    reply_bytes_per_second: Option<u64>,
    cut: bool,
    hangs: bool,
}

pub struct Relay {
    pub port: u16,
    conditions: Arc<Mutex<Conditions>>,
}

impl Relay {
    pub fn to(server: u16) -> Self {
        Self::between(TcpListener::bind("127.0.0.1:0").expect("loopback has a free port"), server)
    }

    /// The listener may be in another network namespace.
    pub fn between(listener: TcpListener, server: u16) -> Self {
        let relay = Self { port: listener.local_addr().expect("it is bound").port(), conditions: Arc::default() };
        let conditions = Arc::downgrade(&relay.conditions);
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| conditions.strong_count() > 0) {
                let conditions = conditions.clone();
                thread::spawn(move || -> io::Result<()> {
                    let server = TcpStream::connect(("127.0.0.1", server))?;
                    [&client, &server].iter().try_for_each(|stream| stream.set_nodelay(true))?;
                    let replied = AtomicUsize::new(0);
                    thread::scope(|scope| {
                        scope.spawn(|| pass(&client, &server, &conditions, &replied, false));
                        pass(&server, &client, &conditions, &replied, true);
                    });
                    Ok(())
                });
            }
        });
        relay
    }

    pub fn limit_replies(&self, bytes_per_second: Option<u64>) {
        self.conditions.lock().reply_bytes_per_second = bytes_per_second;
    }

    pub fn hang(&self, hangs: bool) {
        self.conditions.lock().hangs = hangs;
    }

    pub fn cut(&self, cut: bool) {
        self.conditions.lock().cut = cut;
    }
}

fn pass(
    mut from: &TcpStream,
    mut to: &TcpStream,
    conditions: &Weak<Mutex<Conditions>>,
    replied: &AtomicUsize,
    is_reply: bool,
) {
    let mut buffer = vec![0; 64 << 10];
    while let (Ok(len @ 1..), Some(conditions)) = (from.read(&mut buffer), conditions.upgrade()) {
        while conditions.lock().hangs {
            thread::sleep(Duration::from_millis(50));
        }
        let Conditions { reply_bytes_per_second, cut, .. } = *conditions.lock();
        let so_far =
            if is_reply { replied.fetch_add(len, Ordering::Relaxed) } else { replied.swap(0, Ordering::Relaxed) };
        if cut || to.write_all(&buffer[..len]).is_err() {
            break;
        }
        if let Some(rate) = reply_bytes_per_second.filter(|_| is_reply && so_far > PROMPT) {
            thread::sleep(Duration::from_secs_f64(len as f64 / rate as f64));
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}

impl Drop for Relay {
    /// Wakes the listening thread, so that it ends.
    fn drop(&mut self) {
        self.conditions = Arc::default();
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
