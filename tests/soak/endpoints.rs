//! Tags, active messages, streams and RMA, from local workers to a shared one that echoes.
//!
//! Each exchange waits for its answer with no deadline of its own, so an unreported loss is a hang.

use std::pin::pin;
use std::thread;

use futures::future::{Either, select};
use futures::{AsyncReadExt, AsyncWriteExt, join, try_join};
use ucx::{
    AmEnvelope, Context, Descriptor, Endpoint, Error, ErrorKind, Inbox, RemoteRegion, Result,
    Shared, Stream, TagFilter, Threading, Worker,
};
use ucx_test_support::pattern;

use crate::node::*;

const CALL: u16 = 1;
const ANSWER: u16 = 2;

pub fn start(node: &'static Node, layer: usize) {
    let context = Context::new().unwrap();
    let worker = context.shared_worker().unwrap();
    let region = context.expose(PLACES_LEN).unwrap();
    region.write(0, &vec![0; PLACES_LEN]).unwrap();
    let listener = worker.listen(node.address(layer, node.number)).unwrap();
    let calls = worker.am_inbox(CALL).unwrap();
    thread::spawn(move || {
        loop {
            let call = calls.recv().wait().unwrap();
            let (caller, header) = (call.sender(), call.header().to_vec());
            if let (Some(caller), Ok(data)) = (caller, call.recv_vec().wait()) {
                drop(caller.am_send(AmEnvelope::new(ANSWER).header(&header), data));
            }
        }
    });
    thread::spawn(move || {
        for tag in node.life << 32.. {
            match listener.accept().wait() {
                Ok(client) => {
                    let greeting = [encode(&[tag]), region.descriptor().to_bytes()].concat();
                    thread::spawn(move || echo(client, tag, greeting));
                }
                Err(error) => assert!(is_expected(&error), "{error:?}"),
            }
        }
    });
    node.start_flows(layer, move |flow| {
        let worker = context.worker().unwrap();
        let answers = worker.am_inbox(ANSWER).unwrap();
        for number in 0.. {
            if let Err(error) = session(&flow, &worker, &answers, number) {
                flow.failed(&error, is_expected(&error));
            }
            discard_strays(&worker, TagFilter::masked(0, 0));
        }
    });
}

/// UCX keeps a tagged message until it is received, even if its sender is gone.
fn discard_strays<M: Threading>(worker: &Worker<M>, filter: TagFilter) {
    while worker.tag_peek(filter).unwrap().is_some() {
        drop(worker.tag_probe(filter).wait());
    }
}

fn echo(client: Endpoint<Shared>, tag: u64, greeting: Vec<u8>) {
    let tags = async {
        while let Ok(message) = client.tag_recv(tag, Vec::with_capacity(LARGEST)).await {
            drop(client.tag_send(tag, message.buffer));
        }
    };
    let bytes = async {
        let (reader, mut writer) = client.stream()?.split();
        writer.write_all(&[encode(&[greeting.len() as u64]), greeting].concat()).await?;
        futures::io::copy(reader, &mut writer).await
    };
    _ = futures::executor::block_on(async { join!(tags, bytes) });
    discard_strays(client.worker(), tag.into());
}

struct Session<'a> {
    server: Endpoint,
    stream: Stream,
    tag: u64,
    remote: RemoteRegion,
    place: usize,
    answers: &'a Inbox,
}

fn from_io(error: std::io::Error) -> Error {
    error.downcast().unwrap_or_else(|end| Error::new(ErrorKind::Closed, end.to_string()))
}

fn session(flow: &Flow, worker: &Worker, answers: &Inbox, number: u64) -> Result<()> {
    let server = worker.connect_timeout(flow.peer_address(), TIMEOUT).wait_timeout(PATIENCE);
    let server = server.expect("connecting hangs")?;
    let greet = async {
        let server = server.clone();
        let (mut stream, mut len) = (server.stream()?, [0; 8]);
        stream.read_exact(&mut len).await.map_err(from_io)?;
        let mut greeting = vec![0; decode::<1>(&len)[0] as usize];
        stream.read_exact(&mut greeting).await.map_err(from_io)?;
        let ([tag], place) = (decode(&greeting), flow.place(number));
        let remote = server.attach(&Descriptor::from_bytes(&greeting[8..])?)?;
        Ok::<_, Error>(Session { server, stream, tag, remote, place, answers })
    };
    let mut session = worker
        .block_on_timeout(greet, PATIENCE)
        .unwrap_or_else(|_| panic!("no greeting comes on {server:?}"))?;
    drop(server);
    for _ in 0..fastrand::u8(..) {
        let (way, data) = (fastrand::u8(..4), pattern(fastrand::u64(..), size()));
        let echoed = worker.block_on_timeout(session.exchange(way, &data), PATIENCE);
        let echoed =
            echoed.unwrap_or_else(|_| panic!("way {way} hangs with {} bytes", data.len()))?;
        assert!(echoed == data, "way {way} has changed {} bytes", data.len());
        flow.verified();
    }
    match fastrand::u8(..3) {
        0 => session.server.close().wait_timeout(PATIENCE).expect("closing hangs")?,
        1 => session.server.abort(),
        _ => {}
    }
    Ok(())
}

impl Session<'_> {
    /// Takes `data` to the server and back.
    async fn exchange(&mut self, way: u8, data: &[u8]) -> Result<Vec<u8>> {
        let (server, mut space) = (&self.server, vec![0; data.len()]);
        match way {
            0 => {
                server.tag_send(self.tag, data.to_vec()).await?;
                Ok(server.tag_recv(self.tag, space).await?.buffer)
            }
            1 => {
                let header = encode(&[fastrand::u64(..)]);
                let envelope = AmEnvelope::new(CALL).header(&header).reply(true);
                server.am_send(envelope, data.to_vec()).await?;
                loop {
                    // An answer with another header is for a session that failed.
                    match select(pin!(self.answers.recv()), pin!(server.closed())).await {
                        Either::Left((Ok(answer), _)) if answer.header() != header => {}
                        Either::Left((answer, _)) => return Ok(answer?.recv_vec().await?),
                        Either::Right((error, _)) => return Err(error),
                    }
                }
            }
            2 => {
                let (mut reader, mut writer) = (&mut self.stream).split();
                try_join!(writer.write_all(data), reader.read_exact(&mut space))
                    .map_err(from_io)?;
                Ok(space)
            }
            _ => {
                self.remote.put(self.place, data.to_vec()).await?;
                server.flush().await?;
                Ok(self.remote.get(self.place, data.len(), space).await?)
            }
        }
    }
}
