//! A process that serves every kind of connection, and the checks that a client makes on it.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use ucx::{Address, Context, Descriptor, Endpoint, Listener, Shared, Worker};
use ucx_test_support::{Channel, pattern};

pub const PATIENCE: Duration = Duration::from_secs(20);
pub const ECHO: u16 = 1;
const ANSWER: u16 = 2;

/// Accepts every client, and answers each message on `ECHO` to its sender.
pub struct Server {
    pub worker: Worker<Shared>,
    pub listener: Listener<Shared>,
}

impl Server {
    pub fn start(context: &Context, host: &str) -> Server {
        let worker = context.shared_worker().unwrap();
        let (listener, calls) = (worker.listen((host, 0)).unwrap(), worker.am_inbox(ECHO).unwrap());
        let accepting = listener.clone();
        thread::spawn(move || {
            let mut clients = Vec::<Endpoint<Shared>>::new();
            loop {
                clients.extend(accepting.accept().wait());
                clients.retain(|client| client.error().is_none());
            }
        });
        let echoing = worker.clone();
        thread::spawn(move || {
            let mut by_address = Vec::new();
            while let Ok(call) = calls.recv().wait() {
                // A client by worker address says where to answer.
                let client = call.sender().unwrap_or_else(|| {
                    let address = Address::from_bytes(call.header()).unwrap();
                    if by_address.iter().all(|(known, _)| *known != address) {
                        by_address
                            .push((address.clone(), echoing.connect_worker(&address).unwrap()));
                    }
                    by_address.iter().find(|(known, _)| *known == address).unwrap().1.clone()
                });
                if let Ok(bytes) = call.recv_vec().wait() {
                    drop(client.am_send(ANSWER, bytes));
                }
            }
        });
        Server { worker, listener }
    }

    pub fn announce(&self, channel: &mut Channel) {
        channel.send(self.listener.local_addr().to_string().as_bytes());
        channel.send(&self.worker.address().unwrap().to_bytes());
    }
}

/// Where a [`Server`] is.
pub fn hear_of_server(channel: &mut Channel) -> (SocketAddr, Address) {
    let socket = String::from_utf8(channel.recv()).unwrap().parse().unwrap();
    (socket, Address::from_bytes(&channel.recv()).unwrap())
}

pub fn pass_on(count: usize, from: &mut Channel, to: &mut Channel) {
    (0..count).for_each(|_| to.send(&from.recv()));
}

/// Connections to a [`Server`], by socket and by worker address.
pub struct Client {
    pub endpoints: [Endpoint<Shared>; 2],
    answers: ucx::Inbox<Shared>,
}

impl Client {
    pub fn connect(context: &Context, (socket, address): &(SocketAddr, Address)) -> Client {
        let worker = context.shared_worker().unwrap();
        let answers = worker.am_inbox(ANSWER).unwrap();
        let endpoints =
            [worker.connect(socket).wait().unwrap(), worker.connect_worker(address).unwrap()];
        let client = Client { endpoints, answers };
        client.echo(300_000);
        client
    }

    /// Returns the longer of the two round trips.
    pub fn echo(&self, len: usize) -> Duration {
        let own = self.endpoints[0].worker().address().unwrap().to_bytes();
        let envelopes =
            [ucx::AmEnvelope::new(ECHO).reply(true), ucx::AmEnvelope::new(ECHO).header(&own)];
        let round_trip = |(endpoint, envelope): (&Endpoint<Shared>, _)| {
            let (bytes, start) = (pattern(len as u64, len), Instant::now());
            drop(endpoint.am_send(envelope, bytes.clone()));
            let answer = self.answers.recv().wait_timeout(PATIENCE).unwrap().unwrap();
            assert!(answer.recv_vec().wait_timeout(PATIENCE).unwrap().unwrap() == bytes);
            start.elapsed()
        };
        self.endpoints.iter().zip(envelopes).map(round_trip).max().unwrap()
    }

    /// Checks that both connections report their peer's loss within `limit` from now.
    #[track_caller]
    pub fn assert_lost_within(&self, limit: Duration) {
        let end = Instant::now() + limit;
        for endpoint in &self.endpoints {
            let left = end.saturating_duration_since(Instant::now());
            let error = endpoint.closed().wait_timeout(left).expect("the loss is noticed");
            assert_eq!(error.kind(), ucx::ErrorKind::PeerLost, "{error}");
        }
    }
}

/// Announces a server and a region, and uses those that it hears of. The first release runs this too.
pub fn serve_and_call(test: &mut Channel) {
    let (context, host) = (Context::new().unwrap(), String::from_utf8(test.recv()).unwrap());
    let (server, region) = (Server::start(&context, &host), context.expose(4096).unwrap());
    server.announce(test);
    test.send(&region.descriptor().to_bytes());
    let client = Client::connect(&context, &hear_of_server(test));
    let theirs = Descriptor::from_bytes(&test.recv()).unwrap();
    for (seed, endpoint) in client.endpoints.iter().enumerate() {
        let (remote, bytes) = (endpoint.attach(&theirs).unwrap(), pattern(seed as u64, 4096));
        remote.put(0, bytes.clone()).wait().unwrap();
        endpoint.flush().wait().unwrap();
        assert!(remote.get_vec(0, 4096).wait().unwrap() == bytes);
    }
    test.send(b"done");
    test.recv_unless_gone();
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let end = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < end, "{what} did not come");
        thread::sleep(Duration::from_millis(20));
    }
}
