//! One process: a task that sends to each node, itself included, and one that reads.
//!
//! A node that restarts has lost all that it had read. So a sender starts over whenever it loses a
//! peer, and a reader skips each batch that is not the next from its sender.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::pending;

use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::sync::watch;
use tokio::task::JoinSet;
use ucx::mesh::{Event, Mesh};
use ucx::{ErrorKind, Shared};

use crate::Options;
use crate::batch::{Batch, Header};
use crate::common::Result;

/// Small, so that a job of the default size meets backpressure.
const WINDOW: usize = 2 << 20;
const SEND_LIMIT: usize = 2 << 20;

pub fn run(id: u64, options: Options) -> Result {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build()?;
    let result = runtime.block_on(take_part(id, options));
    // Dropping the runtime would wait for its read of standard input.
    runtime.shutdown_background();
    result
}

async fn take_part(id: u64, options: Options) -> Result {
    let worker =
        options.network.builder().build()?.worker_builder().client_id(id).build_shared()?;
    let settings =
        Mesh::builder().window(WINDOW).send_limit(SEND_LIMIT).send_timeout(options.patience());
    let mesh = settings.listen(&worker, options.listen.unwrap_or(options.network.any_port()))?;
    println!("listening {}", mesh.local_addr());

    let mut orders = BufReader::new(stdin()).lines();
    let addresses = orders.next_line().await?.ok_or("the launcher has gone")?;
    let (mut senders, mut losses) = (JoinSet::new(), Vec::new());
    for (peer, address) in (1..).zip(addresses.split(' ')) {
        mesh.add_peer(peer, address)?;
        let (lost, on_loss) = watch::channel(());
        losses.push(lost);
        senders.spawn(keep_sending(mesh.clone(), peer, on_loss, options.clone()));
    }
    let mut reader = tokio::spawn(read(mesh.clone(), options));

    // A peer may need its batches again until the launcher has every node's result.
    let job = async {
        tokio::select! {
            failed = announce_losses(&mesh, losses) => match failed? {},
            Some(failed) = senders.join_next() => failed??,
            order = orders.next_line() => drop(order?.ok_or("the launcher has gone")?),
        }
        while let Some(ended) = senders.join_next().await {
            ended??;
        }
        Result::Ok(())
    };
    tokio::select! {
        failed = &mut reader => match failed?? {},
        ended = job => ended?,
    }
    let stats = mesh.stats();
    stats.to_string().lines().for_each(|line| println!("table {line}"));
    // A peer that was lost has had some batches twice.
    let unbroken = stats.peers.iter().filter(|peer| peer.losses == 0);
    let sent = Vec::from_iter(unbroken.map(|peer| peer.messages_sent.to_string()));
    println!("sent {}", sent.join(" "));

    // Peers must stay until all have reported.
    orders.next_line().await?;
    Ok(mesh.close().await?)
}

/// Tells each peer's sending task when that peer is lost.
async fn announce_losses(
    mesh: &Mesh<Shared>,
    losses: Vec<watch::Sender<()>>,
) -> Result<Infallible> {
    loop {
        if let Event::Lost { peer, .. } = mesh.next_event().await?
            && let Some(lost) = losses.get(peer as usize - 1)
        {
            lost.send_replace(());
        }
    }
}

/// Sends `peer` its batches, and does so again after each loss of it, while losses are announced.
async fn keep_sending(
    mesh: Mesh<Shared>,
    peer: u64,
    mut on_loss: watch::Receiver<()>,
    options: Options,
) -> Result {
    loop {
        match send_batches(&mesh, peer, &options).await {
            Err(error) if error.kind() != ErrorKind::PeerLost => return Err(error.into()),
            result => {
                if on_loss.changed().await.is_err() {
                    return Ok(result?);
                }
            }
        }
    }
}

async fn send_batches(mesh: &Mesh<Shared>, peer: u64, options: &Options) -> ucx::Result<()> {
    let mut sends = VecDeque::new();
    for number in 0..options.batches {
        let batch = options.job().batch(mesh.id(), number, peer);
        let header = batch.header(number).to_bytes();
        // This is the backpressure: the next batch is not made until this one is within the limit.
        sends.push_back(mesh.send_when_room(peer, &header, batch.into_buffers()).await);
        // A send that has ended holds its columns until it is awaited.
        while sends.front().is_some_and(|send| send.is_finished())
            && let Some(send) = sends.pop_front()
        {
            send.await?;
        }
    }
    for send in sends {
        send.await?;
    }
    Ok(())
}

/// What has come from one sender.
#[derive(Clone, Default)]
struct Progress {
    next_batch: u32,
    has_had_gap: bool,
}

async fn read(mesh: Mesh<Shared>, options: Options) -> Result<Infallible> {
    let mut senders = vec![Progress::default(); options.nodes as usize];
    let all = options.nodes * u64::from(options.batches);
    let (mut taken, mut checksum) = (0, 0u64);
    loop {
        // Every peer is connected by then, so the kill is a loss to each.
        let has_heard_all = || senders.iter().all(|sender| sender.next_batch > 0);
        if options.doomed && taken >= all / 2 && has_heard_all() {
            println!("halfway");
            return pending().await;
        }
        let mut message = mesh.incoming().await?;
        let Header { number, rows } = Header::parse(message.header())?;
        let sender = senders.get_mut(message.sender() as usize - 1).ok_or("a stranger has sent")?;
        sender.has_had_gap |= message.follows_gap();
        if number > sender.next_batch && !sender.has_had_gap {
            return Err(format!("a batch before {message:?} is missing unannounced").into());
        } else if number != sender.next_batch {
            continue;
        }
        match Batch::receive(&mut message, rows).await {
            Ok(batch) => checksum = checksum.wrapping_add(batch.checksum()),
            // Its sender starts over.
            Err(error) if error.kind() == ErrorKind::PeerLost => continue,
            Err(error) => return Err(error.into()),
        }
        sender.next_batch += 1;
        taken += 1;
        println!("progress");
        if taken == all {
            println!("checksum {checksum}");
        }
    }
}
