//! A one-sided key-value store: clients find, add and update entries with no code at the server.
//!
//! The table is a region of slots, each a key's hash and a count. A client claims a slot with a
//! compare-and-swap, counts with an atomic add, and looks a key up with gets.

#![forbid(unsafe_code)]

mod common;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::SocketAddr;
use std::process::ExitCode;
use std::thread;

use clap::Parser;
use common::{Network, Result, exit_code};
use ucx::{Atomic, Context, Descriptor, ErrorMode, Features, Listener, RemoteRegion, Shared};

const SLOTS: usize = 64;
const SLOT_LEN: usize = 16;
const FREE: u64 = 0;
const DESCRIPTOR_TAG: u64 = 1;

/// Has three clients count the same words in one table, and prints the counts.
#[derive(Parser)]
struct Arguments {
    /// At most 64 different ones
    #[arg(default_values = ["to", "be", "or", "not", "to", "be"])]
    words: Vec<String>,
    #[command(flatten)]
    network: Network,
}

fn main() -> ExitCode {
    exit_code(run(&Arguments::parse()))
}

fn run(Arguments { words, network }: &Arguments) -> Result {
    // From UCX 1.16 on, atomics work only without failure detection.
    let context = network
        .builder()
        .features(Features::default() | Features::ATOMIC)
        .error_mode(ErrorMode::None)
        .build()?;
    let table = context.expose(SLOTS * SLOT_LEN)?;
    // Over TCP the server's worker serves each access, and a shared one does that by itself.
    let listener = context.shared_worker()?.listen(network.any_port())?;
    let (address, descriptor) = (listener.local_addr(), table.descriptor());
    thread::spawn(move || hand_out(&listener, &descriptor));

    let count_all = || -> Result {
        let store = Store::connect(&context, address)?;
        words.iter().try_for_each(|word| store.add(word, 1))?;
        store.close()
    };
    thread::scope(|scope| {
        let clients = [(); 3].map(|()| scope.spawn(count_all));
        clients.into_iter().try_for_each(|client| client.join().expect("a client panicked"))
    })?;

    let store = Store::connect(&context, address)?;
    for word in words {
        println!("{word}: {}", store.get(word)?.unwrap_or(0));
    }
    store.close()
}

/// All that the server does. It keeps each endpoint, since dropping one closes it.
fn hand_out(listener: &Listener<Shared>, descriptor: &Descriptor) {
    let mut clients = Vec::new();
    loop {
        let Ok(client) = listener.accept().wait() else { continue };
        // If the send fails, the client has left.
        _ = client.tag_send(DESCRIPTOR_TAG, descriptor.to_bytes()).wait();
        clients.push(client);
        clients.retain(|client| client.error().is_none());
    }
}

struct Store(RemoteRegion);

impl Store {
    fn connect(context: &Context, address: SocketAddr) -> Result<Store> {
        let server = context.worker()?.connect(address).wait()?;
        let message = server.tag_recv_vec(DESCRIPTOR_TAG).wait()?;
        Ok(Store(server.attach(&Descriptor::from_bytes(&message.buffer)?)?))
    }

    fn add(&self, key: &str, amount: u64) -> Result {
        let (hash, offsets) = places(key);
        for offset in offsets {
            let claim = Atomic::CompareAndSwap { expected: FREE, new: hash };
            if [FREE, hash].contains(&self.0.fetch_atomic(offset, claim).wait()?) {
                return Ok(self.0.atomic(offset + 8, Atomic::Add(amount)).wait()?);
            }
        }
        Err(format!("the table is full: it holds {SLOTS} keys").into())
    }

    fn get(&self, key: &str) -> Result<Option<u64>> {
        let (hash, offsets) = places(key);
        for offset in offsets {
            let slot = self.0.get_vec(offset, SLOT_LEN).wait()?;
            let word = |index: usize| u64::from_ne_bytes(slot.as_chunks().0[index]);
            if word(0) == hash {
                return Ok(Some(word(1)));
            } else if word(0) == FREE {
                break;
            }
        }
        Ok(None)
    }

    /// An addition has taken effect only after a flush, which a close includes.
    fn close(self) -> Result {
        Ok(self.0.endpoint().close().wait()?)
    }
}

/// A key's hash, which stands for it, and the slots that it may be in.
fn places(key: &str) -> (u64, impl Iterator<Item = usize>) {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(key).max(FREE + 1);
    (hash, (0..SLOTS).map(move |step| (hash as usize % SLOTS + step) % SLOTS * SLOT_LEN))
}
