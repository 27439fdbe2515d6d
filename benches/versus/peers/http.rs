//! An HTTP/1 echo service with hyper, written the ordinary way: a runtime of two threads in each
//! process, a task for each connection, and one shared worker. Only the kind of stream differs.
//!
//! The operation is `http_STREAM_CONNECTIONS_FIGURE`, such as `http_unix_16_p99`.

use std::convert::Infallible;
use std::os::linux::net::SocketAddrExt;
use std::time::Instant;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::runtime::Runtime;

use super::{Harness, Result, Task, counting};

type Client = SendRequest<Full<Bytes>>;

pub fn serve(task: &Task) -> Result {
    let [_, stream, connections, figure] = Vec::from_iter(task.operation.split('_'))[..] else {
        return Err("the operation has the wrong form".into());
    };
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let _context = runtime.enter();
    let service = Service { runtime: &runtime, task, connections: connections.parse()?, figure };
    match stream {
        "ucx" => {
            let worker = ucx::Context::new()?.shared_worker()?;
            let listener = worker.listen("127.0.0.1:0")?;
            service.run(listener.local_addr().to_string(), async |server| {
                let endpoint = match server {
                    Some(address) => worker.connect(address).await?,
                    None => listener.accept().await?,
                };
                Ok((endpoint.stream()?, endpoint.transports()?[0].name().to_owned()))
            })
        }
        "tcp" => {
            let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
            service.run(listener.local_addr()?.to_string(), async |server| {
                let socket = match server {
                    Some(address) => TcpStream::connect(address).await?,
                    None => listener.accept().await?.0,
                };
                socket.set_nodelay(true)?;
                Ok((socket, stream.to_owned()))
            })
        }
        _ => {
            // A name that starts with a zero byte needs no file.
            let name = format!("versus-{}", std::process::id());
            let address = std::os::unix::net::SocketAddr::from_abstract_name(&name)?;
            let listener = UnixListener::bind_addr(&address.into())?;
            service.run(format!("\0{name}"), async |server| {
                let socket = match server {
                    Some(name) => UnixStream::connect(name).await?,
                    None => listener.accept().await?.0,
                };
                Ok((socket, stream.to_owned()))
            })
        }
    }
}

struct Service<'a> {
    runtime: &'a Runtime,
    task: &'a Task,
    connections: usize,
    figure: &'a str,
}

impl Service<'_> {
    /// `open` connects to the address that it is given, or else accepts. It names the transport.
    fn run<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        &self,
        own_address: String,
        open: impl AsyncFn(Option<&str>) -> Result<(S, String)>,
    ) -> Result {
        let (mut harness, theirs) = Harness::exchange(own_address.as_bytes());
        let server = self.task.is_initiator.then_some(str::from_utf8(&theirs)?);
        let (mut clients, mut transport) = (Vec::new(), String::new());
        for _ in 0..self.connections {
            let stream;
            (stream, transport) = self.runtime.block_on(open(server))?;
            let stream = TokioIo::new(stream);
            if self.task.is_initiator {
                let (client, connection) =
                    self.runtime.block_on(hyper::client::conn::http1::handshake(stream))?;
                tokio::spawn(connection);
                clients.push(client);
            } else {
                let server = hyper::server::conn::http1::Builder::new();
                tokio::spawn(server.serve_connection(stream, service_fn(echo)));
            }
        }

        let body = Bytes::from(counting(self.task.size));
        harness.obey(&transport, |count| {
            let (start, mut latencies) = (Instant::now(), Vec::new());
            let each = count.div_ceil(self.connections as u64);
            let tasks =
                clients.drain(..).map(|client| tokio::spawn(call(client, body.clone(), each)));
            for task in Vec::from_iter(tasks) {
                let (client, own) = self.runtime.block_on(task)??;
                clients.push(client);
                latencies.extend(own);
            }
            if self.figure != "p99" || latencies.is_empty() {
                return Ok(
                    start.elapsed().as_secs_f64() * count as f64 / latencies.len().max(1) as f64
                );
            }
            latencies.sort_by(f64::total_cmp);
            Ok(latencies[latencies.len() * 99 / 100])
        })?;
        // Each answer was checked as it came.
        harness.finish(true)
    }
}

async fn echo(request: Request<Incoming>) -> std::result::Result<Response<Incoming>, Infallible> {
    Ok(Response::new(request.into_body()))
}

/// Makes `count` calls, one after the other, and gives the seconds that each took.
async fn call(mut client: Client, body: Bytes, count: u64) -> hyper::Result<(Client, Vec<f64>)> {
    let mut latencies = Vec::with_capacity(count as usize);
    for _ in 0..count {
        let start = Instant::now();
        client.ready().await?;
        let request = Request::post("/").body(Full::new(body.clone())).expect("it is well formed");
        let (mut answer, mut expected) = (client.send_request(request).await?.into_body(), &*body);
        while let Some(frame) = answer.frame().await {
            let data = frame?.into_data().unwrap_or_default();
            expected = expected.strip_prefix(&*data).expect("the echo has the right data");
        }
        assert!(expected.is_empty(), "the echo is too short");
        latencies.push(start.elapsed().as_secs_f64());
    }
    Ok((client, latencies))
}
