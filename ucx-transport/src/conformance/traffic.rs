//! Checks of the whole transport, through UCX.

use std::io;
use std::time::Duration;

use super::port::Port;
use super::{TIMEOUT, ensure, pattern, wait_for, wait_until};
use crate::Fabric;
use crate::ring_format::{MAX_PAYLOAD, SLOTS};

type Check<F> = fn(&Port<F>, Port<F>) -> io::Result<()>;

pub fn checks<F: Fabric>() -> [(&'static str, Check<F>); 7] {
    [
        ("messages", |sender, receiver| messages(sender, &receiver)),
        ("connecting to itself", |port, _| messages(port, port)),
        ("a full ring", full_ring),
        ("waking a receiver", waking_a_receiver),
        ("waking a sender", waking_a_sender),
        ("closing", closing),
        ("losing a peer", losing_a_peer),
    ]
}

/// Sends one message and sees it land, with both sides making progress.
fn send<F: Fabric>(sender: &Port<F>, receiver: &Port<F>, message: &[u8]) -> io::Result<()> {
    wait_for("room to send", || {
        let sent = sender.send(message)?;
        if !sent {
            _ = (sender.arm(), receiver.arm());
        }
        Ok(sent.then_some(()))
    })?;
    wait_until("a flush", || sender.is_flushed() || (sender.arm() && sender.is_flushed()))
}

fn expect<F: Fabric>(receiver: &Port<F>, expected: &[Vec<u8>]) -> io::Result<()> {
    let arrived = &receiver.events.messages;
    wait_until("the messages", || {
        receiver.progress() == 0 && arrived.borrow().len() >= expected.len()
    })?;
    ensure(arrived.take() == expected, "messages were damaged, repeated or reordered")
}

/// Connects, and waits until the connection carries messages.
fn establish<F: Fabric>(sender: &Port<F>, receiver: &Port<F>) -> io::Result<()> {
    sender.connect(receiver)?;
    send(sender, receiver, &[])?;
    expect(receiver, &[Vec::new()])
}

/// Sends until the ring is full, while the receiver does nothing.
fn fill<F: Fabric>(sender: &Port<F>, len: usize) -> io::Result<Vec<Vec<u8>>> {
    let mut sent = Vec::new();
    loop {
        let message = pattern(sent.len(), len);
        // A refusal can also mean that a link error has held up the last message.
        wait_until("a flush", || sender.is_flushed() || (sender.arm() && sender.is_flushed()))?;
        if !sender.send(&message)? {
            return Ok(sent);
        }
        sent.push(message);
        ensure(sent.len() as u64 <= SLOTS, "a full ring did not push back")?;
    }
}

fn messages<F: Fabric>(sender: &Port<F>, receiver: &Port<F>) -> io::Result<()> {
    sender.connect(receiver)?;
    // Enough to go round the slots and the bulk area more than once.
    let lengths = (0..600).chain((600..MAX_PAYLOAD).step_by(509)).chain([MAX_PAYLOAD]);
    let sent: Vec<_> = lengths.map(|len| pattern(len, len)).collect();
    sent.iter().try_for_each(|message| send(sender, receiver, message))?;
    expect(receiver, &sent)
}

fn full_ring<F: Fabric>(sender: &Port<F>, receiver: Port<F>) -> io::Result<()> {
    for len in [8, 1000, MAX_PAYLOAD] {
        establish(sender, &receiver)?;
        let sent = fill(sender, len)?;
        sender.events.dispatched.set(0);
        sender.add_pending()?;
        sender.progress();
        ensure(sender.events.dispatched.get() == 0, "a pending request ran without room")?;
        expect(&receiver, &sent)?;
        wait_until("the pending request", || {
            _ = (sender.arm(), receiver.arm());
            sender.events.dispatched.get() == 1
        })?;
    }
    Ok(())
}

/// Puts `sleeper` to sleep, and checks that `cause` wakes it well before its own timer does.
fn wakes<F: Fabric>(
    sleeper: &Port<F>,
    waker: &Port<F>,
    cause: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    wait_until("an idle interface to sleep", || {
        sleeper.arm() && !sleeper.is_woken(Duration::ZERO)
    })?;
    cause()?;
    let woken = (0..500).any(|_| {
        // The waker may have a doorbell to try again.
        waker.arm();
        sleeper.is_woken(Duration::from_millis(1))
    });
    ensure(woken, "the doorbell did not wake a sleeper")
}

fn waking_a_receiver<F: Fabric>(sender: &Port<F>, receiver: Port<F>) -> io::Result<()> {
    establish(sender, &receiver)?;
    (0..20).try_for_each(|round| {
        let message = pattern(round, 8);
        wakes(&receiver, sender, || send(sender, &receiver, &message))?;
        expect(&receiver, &[message])
    })
}

fn waking_a_sender<F: Fabric>(sender: &Port<F>, receiver: Port<F>) -> io::Result<()> {
    (0..5).try_for_each(|_| {
        establish(sender, &receiver)?;
        let sent = fill(sender, 4096)?;
        sender.add_pending()?;
        wakes(sender, &receiver, || expect(&receiver, &sent))
    })
}

fn closing<F: Fabric>(sender: &Port<F>, receiver: Port<F>) -> io::Result<()> {
    establish(sender, &receiver)?;
    let sent = fill(sender, 100)?;
    sender.disconnect();
    expect(&receiver, &sent)?;
    // A connection that is given up while the receiver accepts it must leave nothing either.
    sender.connect(&receiver)?;
    receiver.arm();
    sender.disconnect();
    wait_until("the rings to be freed", || {
        sender.arm() & receiver.arm() && receiver.ring_count() == 0
    })
}

fn losing_a_peer<F: Fabric>(survivor: &Port<F>, peer: Port<F>) -> io::Result<()> {
    establish(survivor, &peer)?;
    establish(&peer, survivor)?;
    send(&peer, survivor, b"last words")?;
    drop(peer);
    wait_for("the endpoint to fail", || {
        let asleep = survivor.arm();
        let failed = survivor.events.failures.get() != 0;
        ensure(failed || !asleep || survivor.is_woken(TIMEOUT), "the loss did not wake a sleeper")?;
        Ok(failed.then_some(()))
    })?;
    ensure(survivor.events.messages.take() == [b"last words"], "the peer's last message was lost")?;
    ensure(survivor.send(&[]).is_err(), "a failed endpoint took a message")?;
    wait_until("the ring to be freed", || survivor.arm() && survivor.ring_count() == 0)?;
    ensure(survivor.events.failures.get() == 1, "the failure was reported more than once")
}
