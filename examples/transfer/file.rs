//! Sends a file as tagged messages: its chunks, an empty one, and its checksum. The receiver
//! answers once the file is in place.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use ucx::{Endpoint, Local, Operation, Request};

use crate::common::{Devices, Result};

const CHUNK: usize = 4 << 20;
/// How many chunks are under way, which bounds the memory on both sides.
const WINDOW: usize = 4;

const SIZE: u64 = 1;
const DATA: u64 = 2;
const CHECKSUM: u64 = 3;
const STORED: u64 = 4;

pub fn send(devices: &Devices, address: &str, path: &Path, patience: Duration) -> Result {
    let unreadable = |error| format!("cannot read {}: {error}", path.display());
    let mut file = File::open(path).map_err(unreadable)?;
    let mut next_chunk = |mut chunk: Vec<u8>| {
        chunk.clear();
        (&mut file).take(CHUNK as u64).read_to_end(&mut chunk).map(|_| chunk).map_err(unreadable)
    };
    // Reading first keeps an unreadable file from using the listener up.
    let mut chunk = next_chunk(Vec::with_capacity(CHUNK))?;
    let size = fs::metadata(path).map_or(0, |metadata| metadata.len());

    let (context, address) = devices.context_for(address)?;
    let link = Link { peer: context.worker()?.connect(address).wait()?, patience };
    link.finish(link.peer.tag_send(SIZE, size.to_le_bytes().to_vec()))??;
    let (bar, mut checksum, mut sends) =
        (progress_bar(size), crc32fast::Hasher::new(), VecDeque::new());
    while !chunk.is_empty() {
        checksum.update(&chunk);
        bar.inc(chunk.len() as u64);
        sends.push_back(link.peer.tag_send_sync(DATA, chunk));
        let oldest = if sends.len() == WINDOW { sends.pop_front() } else { None };
        chunk = next_chunk(match oldest {
            Some(send) => link.finish(send)??,
            None => Vec::with_capacity(CHUNK),
        })?;
    }
    link.finish(link.peer.tag_send(DATA, chunk))??;
    link.finish(link.peer.tag_send(CHECKSUM, checksum.finalize().to_le_bytes().to_vec()))??;
    link.finish(link.peer.tag_recv(STORED, Vec::new()))??;
    bar.finish_and_clear();
    println!("sent {} bytes, verified", bar.position());
    // The answer has proved the delivery, so how the connection ends no longer matters.
    _ = link.peer.close().wait();
    Ok(())
}

pub fn listen(devices: &Devices, address: &str, out: &Path, patience: Duration) -> Result {
    let unwritable = |error| format!("cannot write {}: {error}", out.display());
    // Fail before a sender comes, but leave nothing behind while waiting for one.
    drop(Draft::create(out).map_err(unwritable)?);
    let (context, address) = devices.context_for(address)?;
    let listener = context.worker()?.listen(address)?;
    println!("listening on {}", listener.local_addr());
    let link = Link { peer: listener.accept().wait()?, patience };
    drop(listener);

    let mut draft = Draft::create(out).map_err(unwritable)?;
    let size = link.finish(link.peer.tag_recv(SIZE, Box::new([0; 8])))??;
    let (bar, mut checksum) =
        (progress_bar(u64::from_le_bytes(*size.buffer)), crc32fast::Hasher::new());
    let mut receives = VecDeque::from_iter(
        (0..WINDOW).map(|_| link.peer.tag_recv(DATA, Vec::with_capacity(CHUNK))),
    );
    while let Some(receive) = receives.pop_front() {
        let chunk = link.finish(receive)??.buffer;
        if chunk.is_empty() {
            break;
        }
        draft.file.write_all(&chunk).map_err(unwritable)?;
        checksum.update(&chunk);
        bar.inc(chunk.len() as u64);
        receives.push_back(link.peer.tag_recv(DATA, chunk));
    }
    if *link.finish(link.peer.tag_recv(CHECKSUM, Box::new([0; 4])))??.buffer
        != checksum.finalize().to_le_bytes()
    {
        return Err("the file was damaged on its way".into());
    }
    fs::rename(&draft.path, out).map_err(unwritable)?;
    bar.finish_and_clear();
    println!("received {} bytes, verified", bar.position());
    _ = link.peer.tag_send(STORED, "").wait();
    _ = link.peer.close().wait();
    Ok(())
}

struct Link {
    peer: Endpoint,
    patience: Duration,
}

impl Link {
    /// Waits for `request`. Older UCX never ends a receive whose sender died in mid-message, so
    /// this watches the endpoint too.
    fn finish<O: Operation<Local>>(&self, mut request: Request<O>) -> Result<O::Output> {
        let start = Instant::now();
        loop {
            let error = self.peer.error();
            match request.wait_timeout(Duration::from_millis(200)) {
                Ok(output) => return Ok(output),
                Err(late) => request = late.into_request(),
            }
            if let Some(error) = error {
                return Err(error.into());
            }
            if start.elapsed() >= self.patience {
                return Err(format!("{} was silent for {:?}", self.peer, self.patience).into());
            }
        }
    }
}

/// A file beside OUT that becomes OUT only when it is whole.
struct Draft {
    file: File,
    path: PathBuf,
}

impl Draft {
    fn create(out: &Path) -> std::io::Result<Draft> {
        if fs::metadata(out).is_ok_and(|metadata| !metadata.is_file()) {
            return Err(std::io::Error::other("it is not a regular file"));
        }
        let path = out.with_file_name(format!(".transfer-{}.part", std::process::id()));
        Ok(Draft { file: File::create(&path)?, path })
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

/// It draws only on a terminal.
fn progress_bar(size: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}");
    ProgressBar::new(size).with_style(style.expect("the template is valid"))
}
