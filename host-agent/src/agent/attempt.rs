//! The agent's care for one attempt: a keeper that runs, orders that are current, and facts that go out.

use std::{sync::Arc, time::Duration};

use afloat_model::{
    checkpoint::{Stream, Trigger},
    protocol::{AttemptOrder, Begin, Fact, Failure, FailureKind, Journal, MAX_OUTPUT_CHUNK, StoreLocation},
};
use anyhow::Result;
use tokio::{sync::watch, task::block_in_place, time::sleep};
use tracing::warn;

use super::{Agent, RETRY, logs::Tail, output, store_keys, usage::Meter};
use crate::mailbox::{KEEPER_LOG, Mailbox, Orders};

/// How soon a keeper's death is noticed.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// Runs until opcenter no longer assigns the attempt, and then leaves nothing of it.
pub async fn tend(agent: Arc<Agent>, mut orders: watch::Receiver<AttemptOrder>) {
    let id = orders.borrow().id.clone();
    let mailbox = Mailbox::of(&agent.attempts_dir, &id);
    let ringer = agent.bells.lock().entry(mailbox.name()).or_default().clone();
    let shipping = tokio::spawn(output::ship(agent.clone(), mailbox.clone(), id.clone(), ringer.clone()));
    agent.outbox.lock().insert(id.clone(), Journal { attempt: id.clone(), skipped: 0, facts: Vec::new() });
    agent.addresses.lock().insert(id.clone(), orders.borrow().address);
    let (mut cloud, mut bell) = (agent.cloud.subscribe(), ringer.subscribe());
    let renewing = tokio::spawn(store_keys::renew(agent.clone(), mailbox.clone(), id.task_id.clone()));
    let (mut sent, mut meter) = (mailbox.orders().ok(), Meter::new(id.clone(), mailbox.cgroups(&agent.settings).job));
    let mut tail = Tail::new();
    loop {
        let current = Orders {
            attempt: orders.borrow_and_update().clone(),
            cloud: *cloud.borrow_and_update(),
            host: agent.settings.clone(),
        };
        let tended = async {
            if sent.as_ref() != Some(&current) {
                deliver(&agent, &mailbox, sent.as_ref(), &current).await?;
                sent = Some(current.clone());
            }
            block_in_place(|| keep_a_keeper(&agent, &mailbox))
        };
        let tended = tended.await;
        // Also when the host is too full to take orders, which a fact may be about.
        let forwarded = forward_facts(&agent, &mailbox, &current, &mut tail, shipping.is_finished());
        if let Err(error) = tended.and(forwarded) {
            warn!("cannot tend {}: {error:#}", mailbox.name());
        }
        meter.look(&agent, &mailbox);
        tokio::select! {
            changed = orders.changed() => if changed.is_err() { break },
            _ = cloud.changed() => {}
            _ = bell.changed() => {}
            () = sleep(LOOK_AGAIN) => {}
        }
    }

    shipping.abort();
    renewing.abort();
    agent.outbox.lock().remove(&id);
    agent.addresses.lock().remove(&id);
    agent.bells.lock().remove(&mailbox.name());
    while let Err(error) = block_in_place(|| mailbox.cgroups(&agent.settings).destroy().and_then(|()| mailbox.remove()))
    {
        warn!("cannot yet remove {}: {error:#}", mailbox.name());
        sleep(RETRY).await;
    }
}

async fn deliver(agent: &Agent, mailbox: &Mailbox, before: Option<&Orders>, orders: &Orders) -> Result<()> {
    let starts = |orders: &Orders| orders.attempt.begin == Some(Begin::Fresh);
    if starts(orders) && !before.is_some_and(starts) && !orders.attempt.spec.files.is_empty() {
        mailbox.send_inputs(&agent.client.input_files(&orders.attempt.id.task_id).await?)?;
    }
    if before.is_none() {
        match fetch_keys(agent, mailbox, &orders.attempt).await {
            // The keeper has not begun, so nobody else would tell the user.
            Err(error) if matches!(error.downcast_ref().and_then(afloat_client::Error::status), Some(409 | 422)) => {
                let failure = Failure { kind: FailureKind::StoreUnavailable, cause: error.to_string() };
                std::fs::create_dir_all(&mailbox.dir)?;
                mailbox.open_journal()?.record(&Fact::Stopped { failure: Some(failure) })?;
            }
            other => other?,
        }
    }
    mailbox.send_orders(orders)
}

async fn fetch_keys(agent: &Agent, mailbox: &Mailbox, order: &AttemptOrder) -> Result<()> {
    if !order.spec.secret_names().is_empty() {
        mailbox.send_secrets(&agent.client.secrets(&order.id.task_id).await?)?;
    }
    if matches!(order.store, StoreLocation::S3(_)) {
        store_keys::fetch(agent, mailbox, &order.id.task_id).await?;
    }
    Ok(())
}

/// Starts the keeper, or ends the attempt in its name if it has died. It is never started twice.
fn keep_a_keeper(agent: &Agent, mailbox: &Mailbox) -> Result<()> {
    let Some(vacancy) = mailbox.vacancy()? else { return Ok(()) };
    match mailbox.facts()? {
        None if agent.settings.lease.as_ref().is_some_and(|lease| !lease.is_held()) => {}
        None => {
            let mut keeper = mailbox.keeper_command(vacancy)?;
            let log = std::fs::File::options().create(true).append(true).open(mailbox.dir.join(KEEPER_LOG))?;
            keeper.envs([agent.logging.for_children()]).stderr(log);
            tokio::process::Command::from(keeper).spawn()?;
        }
        Some(facts) if matches!(facts.last(), Some(Fact::Stopped { .. })) => {}
        Some(_) => {
            mailbox.cgroups(&agent.settings).destroy()?;
            let (kind, cause) = match mailbox.is_fenced() {
                true => (FailureKind::Fenced, "the machine did not hear from opcenter within its lease"),
                false => (FailureKind::Host, "the agent's process that held the job has died"),
            };
            mailbox.open_journal()?.record(&Fact::Stopped { failure: Some(Failure { kind, cause: cause.into() }) })?;
        }
    }
    Ok(())
}

fn forward_facts(
    agent: &Agent,
    mailbox: &Mailbox,
    orders: &Orders,
    tail: &mut Tail,
    output_refused: bool,
) -> Result<()> {
    let mut facts = mailbox.facts()?.unwrap_or_default();
    tail.look(agent, mailbox, &orders.attempt.id.task_id);
    if matches!(facts.last(), Some(Fact::Stopped { .. })) && !output_refused && output_comes_first(mailbox, &facts)? {
        facts.pop();
    }
    let mut outbox = agent.outbox.lock();
    let Some(journal) = outbox.get_mut(&orders.attempt.id) else { return Ok(()) };
    let new = facts.get(journal.skipped + journal.facts.len()..).unwrap_or_default();
    if !new.is_empty() {
        journal.facts.extend_from_slice(new);
        agent.report_now.notify_one();
    }
    Ok(())
}

/// Once it knows that the attempt has stopped, opcenter takes no more of its output.
fn output_comes_first(mailbox: &Mailbox, facts: &[Fact]) -> Result<bool> {
    let (Some(shipped), spooled) = (mailbox.shipped()?, mailbox.spooled()) else { return Ok(false) };
    let backlog: u64 = Stream::BOTH.iter().map(|stream| spooled[*stream].saturating_sub(shipped[*stream])).sum();
    // A last checkpoint carries the backlog with it, and a float should not wait for a long one.
    let parked =
        facts.iter().any(|fact| matches!(fact, Fact::Checkpointed { info, .. } if info.trigger == Trigger::Final));
    Ok(backlog > 0 && !(parked && backlog > MAX_OUTPUT_CHUNK as u64))
}
