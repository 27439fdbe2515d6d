//! A remote procedure call over active messages.
//!
//! A call's header is its number, which the answer repeats, so many calls can be under way at once.

#![forbid(unsafe_code)]

mod common;

use std::net::SocketAddr;
use std::time::Duration;

use clap::Parser;
use common::Network;
use ucx::{AmEnvelope, Context, Inbox, Listener, Result, Shared};

const CALL: u16 = 1;
const ANSWER: u16 = 2;

/// Has a server in this process turn words into upper case.
#[derive(Parser)]
struct Arguments {
    /// One call is made for each
    #[arg(default_values = ["safe", "and", "fast"])]
    words: Vec<String>,
    #[command(flatten)]
    network: Network,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { words, network } = Arguments::parse();
    let context = network.builder().build()?;
    let server = context.shared_worker()?;
    let listener = server.listen(network.any_port())?;
    let address = listener.local_addr();
    tokio::spawn(serve(server.am_inbox(CALL)?));
    tokio::spawn(keep_clients(listener));
    call(&context, address, words).await
}

/// An endpoint closes when it is dropped, so each client's is kept until the client leaves.
async fn keep_clients(listener: Listener<Shared>) {
    loop {
        if let Ok(client) = listener.accept().await {
            tokio::spawn(async move { client.closed().await });
        }
    }
}

async fn serve(calls: Inbox<Shared>) -> Result<()> {
    loop {
        let call = calls.recv().await?;
        let Some(client) = call.sender() else { continue };
        tokio::spawn(async move {
            let number = call.header().to_vec();
            let word = call.recv_vec().await?;
            client.am_send(AmEnvelope::new(ANSWER).header(&number), word.to_ascii_uppercase()).await
        });
    }
}

async fn call(context: &Context, address: SocketAddr, words: Vec<String>) -> Result<()> {
    let worker = context.shared_worker()?;
    let answers = worker.am_inbox(ANSWER)?;
    let server = worker.connect(address).await?;
    for (number, word) in words.iter().enumerate() {
        server
            .am_send(AmEnvelope::new(CALL).header(&number.to_le_bytes()).reply(true), word.clone())
            .await?;
    }
    for _ in &words {
        let answer = answers.recv().timeout(Duration::from_secs(10)).await??;
        let number = usize::from_le_bytes(
            answer.header().try_into().expect("the server repeats the header"),
        );
        println!("{} -> {}", words[number], String::from_utf8_lossy(&answer.recv_vec().await?));
    }
    server.close().await
}
