//! `afloat exec`.

use std::{
    io::{self, IsTerminal, Read, Write},
    process::ExitCode,
};

use afloat_client::{Client, Tunnel};
use afloat_model::service::{MAX_FRAME, ShellMessage, Terminal};
use anyhow::{Context, Result, bail};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, ReadHalf},
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

use crate::args::Target;

/// Passes every key on as it is, until it is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

fn terminal() -> Option<Terminal> {
    let size = tcgetwinsize(io::stdout()).ok().filter(|_| io::stdin().is_terminal())?;
    Some(Terminal { kind: std::env::var("TERM").unwrap_or("xterm".into()), rows: size.ws_row, columns: size.ws_col })
}

pub async fn run(client: &Client, target: &Target, command: Vec<String>) -> Result<ExitCode> {
    // This finds a replica that answers.
    client.job(&target.id).await?;
    let (from_job, mut to_job) = tokio::io::split(client.exec(&target.id, target.task).await?);
    let _raw = terminal().map(|_| RawMode::enter()).transpose()?;
    to_job.write_all(&ShellMessage::Start { command, terminal: terminal() }.frame()).await?;

    let (sender, mut typed) = mpsc::channel(4);
    // A thread, since a read of standard input cannot be called off.
    std::thread::spawn(move || {
        let mut bytes = [0; 32 << 10];
        loop {
            let len = io::stdin().read(&mut bytes).unwrap_or(0);
            if sender.blocking_send(ShellMessage::Stdin(bytes[..len].into())).is_err() || len == 0 {
                return;
            }
        }
    });
    let mut resized = signal(SignalKind::window_change())?;
    tokio::spawn(async move {
        loop {
            let message = tokio::select! {
                Some(message) = typed.recv() => Some(message),
                _ = resized.recv() => terminal().map(ShellMessage::Resize),
            };
            if to_job.write_all(&message.map(|it| it.frame()).unwrap_or_default()).await.is_err() {
                return;
            }
        }
    });
    show(from_job).await
}

async fn show(mut from_job: ReadHalf<Tunnel>) -> Result<ExitCode> {
    let gone = "the shell has ended with the connection: the job has floated or stopped, or opcenter has gone";
    loop {
        let mut frame = vec![0; (from_job.read_u32().await.ok().context(gone)? as usize).min(MAX_FRAME)];
        from_job.read_exact(&mut frame).await.ok().context(gone)?;
        match serde_json::from_slice(&frame)? {
            ShellMessage::Stdout(bytes) => io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())?,
            ShellMessage::Stderr(bytes) => io::stderr().write_all(&bytes)?,
            ShellMessage::Exit(code) => return Ok(ExitCode::from(code as u8)),
            ShellMessage::Failure(cause) => bail!(cause),
            _ => {}
        }
    }
}
