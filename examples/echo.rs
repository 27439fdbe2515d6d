//! An echo server and client on multi-threaded tokio.

#![forbid(unsafe_code)]

mod common;

use std::net::SocketAddr;
use std::process::ExitCode;

use clap::Parser;
use common::{Devices, Result};
use tokio::io::{self, AsyncWriteExt};
use ucx::{Context, Endpoint, Shared};

/// Sends every client's bytes back to it.
#[derive(Parser)]
struct Arguments {
    /// HOST:PORT to listen on; port 0 picks a free one
    addr: String,
    /// Be the client: copy standard input through the server at ADDR to standard output
    #[arg(long)]
    connect: bool,
    #[command(flatten)]
    devices: Devices,
}

fn main() -> ExitCode {
    let Arguments { addr, connect, devices } = Arguments::parse();
    common::exit_code(tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let (context, address) = devices.context_for(&addr)?;
        let result = runtime.block_on(async {
            if connect { client(&context, address).await } else { server(&context, address).await }
        });
        // A read of standard input cannot be interrupted, and must not delay the exit.
        runtime.shutdown_background();
        result
    }))
}

async fn server(context: &Context, address: SocketAddr) -> Result {
    let listener = context.shared_worker()?.listen(address)?;
    println!("listening on {}", listener.local_addr());
    loop {
        let accepted = listener.accept().await;
        tokio::spawn(async move {
            if let Err(error) = async { echo(accepted?).await }.await {
                eprintln!("dropped a client: {error}");
            }
        });
    }
}

async fn echo(client: Endpoint<Shared>) -> Result {
    let (reader, mut writer) = io::split(client.stream()?);
    io::copy_buf(&mut io::BufReader::with_capacity(256 << 10, reader), &mut writer).await?;
    Ok(writer.shutdown().await?)
}

async fn client(context: &Context, address: SocketAddr) -> Result {
    let server = context.shared_worker()?.connect(address).await?;
    let (reader, mut writer) = io::split(server.stream()?);
    let send = async {
        io::copy_buf(&mut io::BufReader::with_capacity(256 << 10, io::stdin()), &mut writer)
            .await?;
        writer.shutdown().await
    };
    let receive = async {
        io::copy_buf(&mut io::BufReader::with_capacity(256 << 10, reader), &mut io::stdout()).await
    };
    tokio::try_join!(send, receive)?;
    Ok(server.close().await?)
}
