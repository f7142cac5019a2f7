//! The keeper's current orders, and the one place where it waits.

use std::{sync::Arc, thread, time::Duration};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};
use parking_lot::RwLock;

use crate::mailbox::{self, Mailbox, Orders};

pub struct Inbox {
    orders: Arc<RwLock<Orders>>,
    waker: Sender<()>,
    woken: Receiver<()>,
}

impl Inbox {
    pub fn open(mailbox: &Mailbox, orders: Orders) -> Result<Self> {
        let (waker, woken) = crossbeam_channel::bounded(1);
        let inbox = Self { orders: Arc::new(RwLock::new(orders)), waker, woken };
        let bell = mailbox::listen(&mailbox.dir)?;
        bell.set_read_timeout(Some(Duration::from_secs(1)))?;
        let (mailbox, current, wake) = (mailbox.clone(), inbox.orders.clone(), inbox.waker());
        thread::spawn(move || {
            loop {
                if let Some(orders) = mailbox.orders().ok().filter(|orders| *orders != *current.read()) {
                    *current.write() = orders;
                    wake();
                }
                // A ring and a timeout mean the same: look again.
                let _ = bell.recv(&mut [0]);
            }
        });
        Ok(inbox)
    }

    pub fn with<T>(&self, look: impl FnOnce(&Orders) -> T) -> T {
        look(&self.orders.read())
    }

    /// Returns early when the orders change, or a waker is called.
    pub fn wait(&self, most: Duration) {
        let _ = self.woken.recv_timeout(most);
    }

    pub fn waker(&self) -> impl Fn() + Send + use<> {
        let waker = self.waker.clone();
        // Full means that the keeper is woken already.
        move || waker.try_send(()).unwrap_or(())
    }
}
